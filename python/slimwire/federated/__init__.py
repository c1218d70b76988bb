"""Rounds between sites, with bytes that the caller carries. It needs only NumPy.

A model or update is a dict of arrays or tensors, such as a `state_dict()`. Results are NumPy arrays, with
bfloat16 as float32, though it travels in two bytes. NumPy lacks 8-bit floats, so those come as their bits, in
a field of the type's name.

Every message is a packed file, which `slimwire inspect` lists. A NaN or Inf in an update reaches the mean,
and never a residual. Checksums catch damage, not forgery: authenticate clients in the transport.
"""

from .average import Mean, mean
from .download import Publisher, Replica
from .update import Encoder, decode

__all__ = ["Encoder", "Mean", "Publisher", "Replica", "decode", "mean"]
