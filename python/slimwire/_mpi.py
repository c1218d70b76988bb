"""Joins mpi4py's MPI: directly if libslimwire_mpi uses the same one, and otherwise through mpi4py."""

from __future__ import annotations

import ctypes
import time
from typing import Any

from mpi4py import MPI

from . import _abi
from ._signals import pass_interrupt
from .errors import ArgumentError, UnsupportedError
from .transport import Transport

# A probe may miss a message that has arrived: over UCX, Open MPI looks at the network in one of 100.
_PROBES = 256


def check(mpi: Any) -> MPI.Intracomm:
    if mpi is None:
        mpi = MPI.COMM_WORLD
    if not isinstance(mpi, MPI.Comm):
        raise TypeError(f"the communicator must be an mpi4py.MPI.Comm, not {type(mpi).__name__}")
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise ArgumentError("Comm.from_mpi() must come between MPI.Init() and MPI.Finalize()")
    if mpi == MPI.COMM_NULL or mpi.Is_inter():
        raise ArgumentError("the MPI communicator must be an intracommunicator, and not MPI.COMM_NULL")
    return MPI.Intracomm(mpi)


def allows_thread(wanted: bool | None) -> bool:
    allows = bool(MPI.Query_thread() == MPI.THREAD_MULTIPLE)
    if wanted and not allows:
        raise UnsupportedError(
            'a progress thread needs MPI_THREAD_MULTIPLE: set mpi4py.rc.thread_level = "multiple"'
        )
    return allows if wanted is None else wanted


def native_handle(mpi: MPI.Comm) -> int | None:
    """The MPI_Comm, or None if libslimwire_mpi is missing or would not understand it."""
    try:
        functions = _abi.mpi.open().PMPI_Comm_dup, ctypes.CDLL(MPI.__file__).PMPI_Comm_dup
    except (UnsupportedError, OSError, AttributeError) as error:
        pass_interrupt(error)
        return None
    ours, theirs = (ctypes.cast(function, ctypes.c_void_p).value for function in functions)
    kind = ctypes.c_uint32 if MPI._sizeof(mpi) == 4 else ctypes.c_uint64
    return kind.from_address(MPI._addressof(mpi)).value if ours == theirs else None


class Mpi4pyTransport(Transport[MPI.Request]):
    def __init__(self, mpi: MPI.Intracomm) -> None:
        self._mpi = mpi.Dup()
        self.rank, self.ranks = mpi.rank, mpi.size

    def send(self, data: memoryview, peer: int, tag: int) -> MPI.Request:
        return self._mpi.Isend([data, MPI.BYTE], peer, tag)

    def recv(self, data: memoryview, peer: int, tag: int) -> MPI.Request:
        return self._mpi.Irecv([data, MPI.BYTE], peer, tag)

    def test(self, transfer: MPI.Request) -> bool:
        return transfer.Test()

    def wait(self, transfer: MPI.Request, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not transfer.Test():
            if time.monotonic() > deadline:
                raise TimeoutError

    def close(self, failed: bool) -> None:
        # Late messages would reach the next communicator that MPI gave this one's identity.
        if not (failed or MPI.Is_finalized() or any(self._mpi.Iprobe() for _ in range(_PROBES))):
            self._mpi.Free()
