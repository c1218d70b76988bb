"""Compressed collectives for links too slow for the job."""

from . import _abi, cuda, plain
from .codec import FrameInfo, decode, decode_add, encode, frame_info, frame_size
from .comm import Comm
from .errors import (
    AllocationError,
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    MismatchError,
    PeerTimeoutError,
    TransportError,
    UnsupportedError,
)
from .feedback import Feedback
from .profile import Link, Profile
from .report import Candidate, Report, explain
from .request import Request
from .transport import Transport

__version__: str = _abi.core.version()


def cpu_name() -> str:
    """The instruction set in use: the best that this CPU has, capped by `SLW_CPU`."""
    return str(_abi.core.cpu_name())


__all__ = [
    "AllocationError",
    "ArgumentError",
    "Candidate",
    "Comm",
    "DeviceError",
    "Error",
    "Feedback",
    "FileError",
    "FormatError",
    "FrameInfo",
    "Link",
    "MismatchError",
    "PeerTimeoutError",
    "Profile",
    "Report",
    "Request",
    "Transport",
    "TransportError",
    "UnsupportedError",
    "cpu_name",
    "cuda",
    "decode",
    "decode_add",
    "encode",
    "explain",
    "frame_info",
    "frame_size",
    "plain",
]
