"""NVIDIA GPUs. libslimwire_cuda is opened by the first call that needs it."""

from __future__ import annotations

from . import _abi, _convert, _nccl
from .errors import UnsupportedError

__all__ = ["device_count", "is_available", "unique_id"]


def device_count() -> int:
    """How many GPUs this process can use. Raises UnsupportedError, with the cause, if there are none."""
    return _convert.result(_abi.Int, _abi.cuda.cuda_device_count)


def is_available() -> bool:
    try:
        return device_count() > 0
    except UnsupportedError:
        return False


def unique_id() -> bytes:
    """One rank calls this, and passes the id to the others for one `Comm.from_unique_id()`."""
    data = bytes(_abi.UNIQUE_ID_SIZE)
    _nccl.load()
    _abi.cuda.unique_id_create(data)
    return data
