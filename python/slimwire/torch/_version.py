"""Refuses an old PyTorch, before an import of what it lacks fails obscurely."""

import torch

from ..errors import UnsupportedError

# Builds from source, as in NVIDIA's containers, have versions like "2.9.0a0+145a3a7".
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 9):
    raise UnsupportedError(f"slimwire.torch needs PyTorch 2.9 or later, but this is {torch.__version__}")
