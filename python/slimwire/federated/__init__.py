"""Rounds between sites, with bytes that the caller carries. A model or update is a dict of arrays."""

from .average import Mean, mean
from .download import Publisher, Replica
from .update import Encoder, decode

__all__ = ["Encoder", "Mean", "Publisher", "Replica", "decode", "mean"]
