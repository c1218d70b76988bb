"""Compressed collectives for links too slow for the job: a thin, typed layer over the C library.

```python
frame = slimwire.encode(x, "int8")  # bytes, about a quarter of x.nbytes
y = slimwire.decode(frame)          # the same shape and type

with slimwire.Comm.from_mpi() as comm:  # under mpirun, with mpi4py
    mean = comm.allreduce(x, "avg", codec="auto")
```

Calls take NumPy arrays, torch tensors on the CPU or a GPU, and arrays with `__cuda_array_interface__`. Codecs
and sums take float16, bfloat16 (torch's or `ml_dtypes`'), float32, float64, int32, int64 and uint8.

- A contiguous array is never copied. Any other gives what its contiguous copy would, and as `out` is written
  back.
- A GPU call goes on torch's current stream, or on the stream that `__cuda_array_interface__` names. An array
  of the second kind must be contiguous, and its calls need `out`.
- Every call releases the GIL. Threads that share an object take turns.
- Autograd does not see these calls.
- A failure raises a subclass of `Error` with the C library's message. An argument of the wrong type is a
  plain `TypeError`.
"""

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
from .gpu_worker import GpuSettings, GpuWorker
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
    "GpuSettings",
    "GpuWorker",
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
