"""One exception for each status of the C library. Each is also the built-in exception of its kind."""

from typing import Any


class Error(Exception):
    """The base of slimwire's exceptions. Each is also the built-in exception of its kind."""


class ArgumentError(Error, ValueError):
    """An argument or setting is wrong. Nothing was done."""


class RowError(ArgumentError):
    """A row of a batch could not be sampled. `result` is what the call gives for the other rows."""

    result: Any


class FormatError(Error, ValueError):
    """Stored or received bytes are damaged, malformed or too large."""


class MismatchError(Error, RuntimeError):
    """Ranks disagree about a call, or sites about a model's version."""


class PeerTimeoutError(Error, TimeoutError):
    """A peer made no progress."""


class AllocationError(Error, MemoryError):
    """An allocation failed."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class TransportError(Error, RuntimeError):
    """MPI, NCCL or a custom transport failed. A transport's own exception is the `__cause__`."""


class DeviceError(Error, RuntimeError):
    """CUDA failed."""


class UnsupportedError(Error, RuntimeError):
    """This build or machine lacks what the call needs."""
