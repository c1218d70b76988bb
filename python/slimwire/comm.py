"""Communicators and their collectives."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _abi, _convert, _nccl
from ._abi import core, cuda
from ._buffer import Array, Buffer, as_numpy
from ._comm_handle import CommHandle
from ._ffi import Function, checked
from ._group import Group
from ._refusal import collective, pairwise
from .errors import ArgumentError, Error
from .feedback import Feedback, handle_of
from .profile import Profile
from .report import Report
from .request import Call, Request
from .transport import Bridge, Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CommOptions(TypedDict, total=False):
    """The keyword arguments of every function that makes a communicator."""

    timeout: float | None
    """Seconds that a peer may make no progress. By default `SLW_TIMEOUT`, or else 600."""
    profile: Profile | str | os.PathLike[str] | None
    """Rank 0's is used by all. By default the file `SLW_PROFILE`, or else the links are measured."""
    node_name: str | None
    """Ranks that give the same name share a node. By default the host name."""
    chunk_bytes: int
    """The size of message that calls are cut into. By default the link model chooses."""
    progress_thread: bool
    """Whether a thread moves requests along while the program computes. By default it does, unless MPI lacks
    THREAD_MULTIPLE."""


class CallOptions(TypedDict, total=False):
    """The keyword arguments of every collective, send and receive."""

    codec: str | None
    """A codec, a list "a/b/c", "auto" or "auto:error=E". By default "none"."""
    algorithm: str | None
    """By default the link model chooses."""
    intra_codec: str | None
    """For sums within a node under "hierarchical". By default "none"."""
    feedback: Feedback | None
    """This array's residual, with as many values as the input."""
    token_width: int
    """For activations, the values in each token. No block then spans two, and "auto" ends in "rot8"."""


class Comm:
    """A set of ranks. Each makes the same collective calls in the same order, starting with the constructor.

    ```python
    feedback = slimwire.Feedback(x.size)
    with comm.group(wait=False) as request:  # fused, and only started
        comm.allreduce(x, out=x, codec="topk_int8:ratio=0.01", feedback=feedback)
        comm.allreduce(y, "max", out=y)
    request.wait()
    ```

    A call returns `out`, which may have any shape of the right size, or else a new array of its input's kind.
    `out=array` works in place. Calls on CUDA tensors are enqueued on torch's current stream. If only some
    ranks have a collective refused, their next one raises `MismatchError` on all.

    Calls that only move values take any type of a fixed size, such as fp8, bool or complex, and move it
    exactly. A list or "auto" then means "none", and a single lossy codec is refused. Ranks must agree on the
    type, but one may hold it in torch and another in NumPy.

    **Signals.** An exception from a signal handler, such as Ctrl-C's, comes out of the call as itself, once
    any wait inside MPI, NCCL or Gloo has returned. The output is then undefined, and further calls raise
    `TransportError`: make a new communicator on all ranks. Residuals and `profile` can still be read, for a
    last checkpoint. A handler that calls the communicator which it interrupts gets `ArgumentError`.

    **Forks.** In a forked child, such as a `DataLoader` worker, calls raise `ArgumentError`, and closing
    leaves the parent's connections alone. The child may make a communicator of its own.
    """

    def __init__(self, transport: Transport[Any], **options: Unpack[CommOptions]) -> None:
        bridge = Bridge(transport)
        bridge.attach(lambda: self._open(core.comm_from_transport, bridge.table, needs=[bridge], **options))

    @classmethod
    def from_mpi(cls, mpi: Any = None, **options: Unpack[CommOptions]) -> Comm:
        """Works on a duplicate of an mpi4py communicator, by default MPI.COMM_WORLD.

        If the package was built with another MPI than mpi4py's, or with none, it uses mpi4py's own calls.
        """
        from . import _mpi

        mpi = _mpi.check(mpi)
        options["progress_thread"] = _mpi.allows_thread(options.get("progress_thread"))
        handle = _mpi.native_handle(mpi)
        if handle is None:
            return cls(_mpi.Mpi4pyTransport(mpi), **options)
        return cls.__new__(cls)._open(_abi.mpi.comm_from_mpi, handle, **options)

    @classmethod
    def from_unique_id(cls, unique_id: bytes, rank: int, ranks: int, **options: Unpack[CommOptions]) -> Comm:
        """Works over NCCL, on this thread's current GPU. One rank gets the id from `cuda.unique_id()`."""
        if not isinstance(unique_id, bytes) or len(unique_id) != _abi.UNIQUE_ID_SIZE:
            raise ArgumentError(
                f"the id must be the {_abi.UNIQUE_ID_SIZE} bytes of slimwire.cuda.unique_id()"
            )
        _nccl.load()
        return cls.__new__(cls)._open(cuda.comm_from_unique_id, unique_id, rank, ranks, **options)._find_gpu()

    @classmethod
    def from_nccl(cls, nccl: int, **options: Unpack[CommOptions]) -> Comm:
        """Works over the ncclComm_t whose value is `nccl`, which must outlive the communicator."""
        return cls.__new__(cls)._open(cuda.comm_from_nccl, nccl, **options)._find_gpu()

    def _open(
        self,
        create: Callable[..., Any],
        *arguments: Any,
        needs: Sequence[Any] = (),
        timeout: float | None = None,
        profile: Profile | str | os.PathLike[str] | None = None,
        node_name: str | None = None,
        chunk_bytes: int = 0,
        progress_thread: bool = True,
    ) -> Comm:
        source = {"profile": profile._handle} if isinstance(profile, Profile) else {"profile_path": profile}
        options = _abi.CommOptions(
            timeout_seconds=timeout or 0,
            node_name=node_name,
            chunk_bytes=chunk_bytes,
            progress_thread=bool(progress_thread),
            **source,
        )
        self._handle = self._comm_handle = CommHandle(
            "communicator", core.comm_destroy, create, *arguments, options, needs=needs
        )
        self.rank: int = core.comm_rank(self._handle)
        self.ranks: int = core.comm_ranks(self._handle)
        self.nodes: int = core.comm_nodes(self._handle)
        self.device: int | None = None
        """The GPU whose arrays the communicator takes, if any."""
        self._has_nccl = False
        self._group: Request | None = None
        self._report: Any = None
        return self

    def _find_gpu(self) -> Comm:
        info = _abi.CudaInfo()
        cuda.comm_get_cuda_info(self._handle, info)
        self.device = info.device
        self._has_nccl = _abi.CUDA_TRANSPORTS[info.transport] == "nccl"
        self._handle.has_gpu = True
        return self

    @collective
    def attach_cuda(self, transport: str = "auto") -> None:
        """Takes arrays on this thread's current GPU too, over "nccl" or "staged" through the host. Collective."""
        code = _convert.choice("transport", transport, _abi.CUDA_TRANSPORTS)
        if transport != "staged":
            _nccl.load()
        self._issue(cuda.comm_attach_cuda, _abi.CudaOptions(transport=code, use_current_device=True))
        self._find_gpu()

    def synchronize(self, stream: int | None = None) -> None:
        """Waits for the calls on a GPU, and for the cudaStream_t `stream`. Raises if they fail or time out."""
        if self.device is not None:
            with self._handle.lock:
                cuda.comm_synchronize(self._handle, stream)

    def _wait_for_gpu(self) -> None:
        """As `synchronize()`, but raises only a failure that no call or wait has raised yet."""
        if self.device is None:
            return
        try:
            # An empty group sends nothing, and is refused only after a failure that has been reported.
            with self.group():
                pass
        except Error:
            return
        self.synchronize()

    def abort(self) -> None:
        """Gives up the unfinished calls over NCCL, so that `close()` need not wait for them.

        Any thread may call it, also while another waits. The calls' outputs are undefined, their residuals
        stay as they were, and later calls raise `TransportError`. Without NCCL it does nothing.
        """
        self._handle.abort()

    def close(self) -> None:
        """Frees the communicator. Calls that are enqueued over NCCL are finished first, within the timeout.

        It raises their failure, unless a call or wait already has. A `with` block ends in the same way, but
        aborts first if it ends in `KeyboardInterrupt`. A communicator that is collected, or still open when
        the program exits with status 0, finishes its calls too, and prints a failure on stderr.

        On the host it never waits for peers: unfinished requests are abandoned, with their residuals as before.
        """
        try:
            self._handle.finish()
        finally:
            self._handle.close()

    def __enter__(self) -> Comm:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.abort()
            self._handle.close()
        else:
            self.close()

    @property
    def profile(self) -> Profile:
        """The profile that all ranks choose by."""
        with self._handle.lock:
            return Profile._make(core.profile_copy, core.comm_profile(self._handle))

    @collective
    def set_profile(self, profile: Profile) -> None:
        """Replaces the profile by rank 0's, as when resuming from a checkpoint. Collective."""
        self._issue(core.comm_set_profile, profile._handle)

    @collective
    def probe(self, seconds: float = 0.5) -> None:
        """Measures the links and codecs again. Collective."""
        self._issue(core.comm_probe, checked(_abi.Double, seconds, "seconds"))

    @property
    def last_report(self) -> Report | None:
        """What the last call outside a group did. A group's are in its request."""
        return None if self._report is None else _convert.read(Report, self._report)

    @collective
    def allreduce(
        self, array: Array, op: str = "sum", *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        """Combines the ranks' arrays by "sum", "avg", "max" or "min"."""
        send = Buffer(array)
        return self._collect(core.allreduce, send, out, send.shape, [send.count, _convert.op(op)], options)

    @collective
    def reduce_scatter(
        self, array: Array, op: str = "sum", *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        """Combines the ranks' arrays, and gives each rank its equal part of the first dimension."""
        send = Buffer(array)
        count = self._share(send, by_rows=out is None)
        shape = (send.shape[0] // self.ranks, *send.shape[1:]) if out is None else (count,)
        return self._collect(core.reduce_scatter, send, out, shape, [count, _convert.op(op)], options)

    @collective
    def allgather(self, array: Array, *, out: Array | None = None, **options: Unpack[CallOptions]) -> Array:
        """Stacks the ranks' arrays along a new first dimension. All get the same bits."""
        send = Buffer(array, any_type=True)
        return self._collect(core.allgather, send, out, (self.ranks, *send.shape), [send.count], options)

    @collective
    def alltoall(self, array: Array, *, out: Array | None = None, **options: Unpack[CallOptions]) -> Array:
        """Sends each rank its equal part of the first dimension, and puts that rank's in its place."""
        send = Buffer(array, any_type=True)
        return self._collect(core.alltoall, send, out, send.shape, [self._share(send, out is None)], options)

    @collective
    def alltoallv(
        self,
        array: Array,
        send_counts: Any,
        recv_counts: Any,
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        """Sends rank r the next `send_counts[r]` rows, and joins the `recv_counts[r]` that come from each.

        Rows are along the first dimension. `alltoall(send_counts)` gives the `recv_counts`:

        ```python
        recv_counts = comm.alltoall(send_counts)
        arrived = comm.alltoallv(tokens, send_counts, recv_counts, codec="auto", token_width=hidden)
        results = comm.alltoallv(experts(arrived), recv_counts, send_counts)
        ```
        """
        send = Buffer(array, any_type=True)
        sent, received = self._counts(send_counts, "send_counts"), self._counts(recv_counts, "recv_counts")
        if send.shape[:1] != (sum(sent),):
            raise ArgumentError(f"the array's shape is {send.shape}, but send_counts has {sum(sent)} rows")
        recv = send.output(out, (sum(received), *send.shape[1:]))
        row = math.prod(send.shape[1:]) * send.scale
        sizes = [np.array([count * row for count in counts], np.uintp) for counts in (sent, received)]
        # C tells by an address whether a rank with nothing to move is on the host or on a GPU.
        nowhere = None if send.on_gpu else sizes[0]
        source, target = (buffer.pointer if buffer.count else nowhere for buffer in (send, recv))
        self._submit(
            core.alltoallv, (source, sizes[0], target, sizes[1], send.dtype), [send, recv], **options
        )
        result: Array = recv.array
        return result

    @collective
    def barrier(self) -> None:
        """Completes once every rank has called it. It does not stand in for `synchronize()`."""
        self._run_or_record(Call(core.barrier, (), [], None, _abi.Report(codec=b"none")))

    @collective
    def broadcast(
        self, array: Array, root: int = 0, *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        """Gives every rank, `root` too, the same decoded copy of `root`'s array. Others' give only the shape."""
        send, root = Buffer(array, any_type=True), checked(_abi.Int, root, "root")
        return self._collect(core.broadcast, send, out, send.shape, [send.count, root], options)

    @pairwise
    def send(self, array: Any, peer: int, **options: Unpack[CallOptions]) -> None:
        """Completes once `peer` receives with the same count, type and codec. So exchanges need a group."""
        self._move(core.send, Buffer(array, any_type=True), peer, options)

    @pairwise
    def recv(self, out: Array, peer: int, **options: Unpack[CallOptions]) -> Array:
        """Fills `out` with what `peer` sends."""
        self._move(core.recv, Buffer(out, "out", write=True, any_type=True), peer, options)
        return out

    def group(self, *, wait: bool = True) -> AbstractContextManager[Request]:
        """Runs the calls inside it at its end, fused into shared messages. Each gets the bits it would alone.

        With `wait=False` they only start, and the request completes them. If the block raises, or a call in it
        is refused, nothing runs.
        """
        return Group(self, wait)

    def _issue(self, function: Function, argument: Any) -> None:
        self._handle.is_accepted = True
        function(self._handle, argument)

    def _counts(self, given: Any, name: str) -> list[int]:
        counts = as_numpy(given, np.uint64, name)
        if counts.shape != (self.ranks,):
            raise ArgumentError(f"{name} has the shape {counts.shape}, but there are {self.ranks} ranks")
        return [int(count) for count in counts]

    def _share(self, send: Buffer, by_rows: bool) -> int:
        if send.count % self.ranks or (by_rows and (not send.shape or send.shape[0] % self.ranks)):
            raise ArgumentError(f"the array's shape is {send.shape}, which {self.ranks} ranks cannot share")
        return send.count // self.ranks

    def _collect(
        self,
        function: Function,
        send: Buffer,
        out: Array | None,
        shape: tuple[int, ...],
        arguments: list[int],
        options: CallOptions,
    ) -> Array:
        recv = send.output(out, shape)
        count, *rest = arguments
        given = send.pointer, recv.pointer, count * send.scale, send.dtype, *rest
        self._submit(function, given, [send, recv], **options)
        result: Array = recv.array
        return result

    def _move(self, function: Function, buffer: Buffer, peer: int, options: CallOptions) -> None:
        arguments = buffer.pointer, buffer.count * buffer.scale, buffer.dtype, checked(_abi.Int, peer, "peer")
        self._submit(function, arguments, [buffer], **options)

    def _submit(
        self,
        function: Function,
        arguments: tuple[Any, ...],
        buffers: list[Buffer],
        *,
        codec: str | None = None,
        algorithm: str | None = None,
        intra_codec: str | None = None,
        token_width: int = 0,
        feedback: Feedback | None = None,
    ) -> None:
        for buffer in buffers:
            if buffer.on_gpu and self.device is None:
                raise ArgumentError("the array is on a GPU, but the communicator has none: see attach_cuda()")
            if buffer.device not in (None, self.device):
                raise ArgumentError(
                    f"the array is on GPU {buffer.device}, but the communicator on {self.device}"
                )
        first, residual, report = buffers[0], handle_of(feedback), _abi.Report()
        # Values that go as bytes are exact, and an exact call leaves a residual alone.
        if first.element_type and function is not core.alltoallv:
            residual = None
        options = _abi.Call(
            codec=codec,
            algorithm=algorithm,
            intra_codec=intra_codec,
            token_width=checked(_abi.Size, token_width, "token_width") * first.scale,
            element_type=first.element_type,
            feedback=residual,
            stream=first.stream,
            report=report,
        )
        self._run_or_record(Call(function, arguments, buffers, options, report))

    def _run_or_record(self, call: Call) -> None:
        self._handle.is_accepted = True
        if self._group is not None:
            self._group._calls.append(call)
            return
        call.issue(self._handle)
        self._report = call.report
        call.finish()

    def __repr__(self) -> str:
        return f"<slimwire.Comm: rank {self.rank} of {self.ranks}>"
