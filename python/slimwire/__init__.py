"""Compressed collectives for links too slow for the job."""

from . import _abi, cuda, plain
from .codec import (
    CodecInfo,
    FrameInfo,
    check_frame,
    codec_info,
    decode,
    decode_add,
    encode,
    frame_info,
    frame_size,
)
from .comm import Comm
from .cost import CostTable
from .errors import (
    AllocationError,
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    MismatchError,
    PeerTimeoutError,
    RowError,
    TransportError,
    UnsupportedError,
)
from .feedback import Feedback
from .profile import Link, Profile
from .report import Candidate, Report, explain
from .request import Request
from .sample import NO_TOKEN, Codebooks, Sampler
from .sampling import MT19937, Sampling
from .sched import Forecast, Scheduler, survival
from .transport import Transport
from .worker import Worker, WorkerStats

__version__: str = _abi.core.version()


def cpu_name() -> str:
    """The instruction set in use: the best that this CPU has, capped by `SLW_CPU`."""
    return str(_abi.core.cpu_name())


__all__ = [
    "AllocationError",
    "ArgumentError",
    "Candidate",
    "Codebooks",
    "CodecInfo",
    "Comm",
    "CostTable",
    "DeviceError",
    "Error",
    "Feedback",
    "FileError",
    "Forecast",
    "FormatError",
    "FrameInfo",
    "Link",
    "MT19937",
    "MismatchError",
    "NO_TOKEN",
    "PeerTimeoutError",
    "Profile",
    "Report",
    "Request",
    "RowError",
    "Sampler",
    "Sampling",
    "Scheduler",
    "Transport",
    "TransportError",
    "UnsupportedError",
    "Worker",
    "WorkerStats",
    "check_frame",
    "codec_info",
    "cpu_name",
    "cuda",
    "decode",
    "decode_add",
    "encode",
    "explain",
    "frame_info",
    "frame_size",
    "plain",
    "survival",
]
