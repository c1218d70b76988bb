"""The torch.distributed back end "slimwire".

`group` is what PyTorch calls. `rules` says what may be compressed, and `jobs` turns such a collective into calls on a
communicator, which a lane of `lanes` runs. Sends and receives need no communicator, and are in `pairwise`.
"""

import torch.distributed as dist

from .group import NAME, Group
from .rules import BackendOptions, use_codec

__all__ = ["BackendOptions", "Group", "register", "use_codec"]


def register() -> None:
    """Also the package's entry point, by which a recent PyTorch finds the back end with no import."""
    dist.Backend.register_backend(NAME, Group, extended_api=True, devices=["cpu", "cuda"])
