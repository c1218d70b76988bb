"""A *lane* runs a group's compressed calls for one device in order, on a communicator that the first call makes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial

import torch
import torch.distributed as dist

from ...comm import Comm
from ...errors import TransportError
from .jobs import Job, run
from .work import Work, too_late

_POLL_SECONDS = 0.001


def _only_once(connect: Callable[[], Comm]) -> Callable[[], Comm]:
    """Refuses to connect again after a failure.

    A second try could meet a late peer's first, and the ranks would then sum the tensors of different calls.
    """
    has_tried = False

    def connect_once() -> Comm:
        nonlocal has_tried
        if has_tried:
            raise TransportError("the process group refuses calls to compress, because it failed to connect")
        has_tried = True
        return connect()

    return connect_once


class _HostWork(Work):
    def __init__(self, outputs: Sequence[torch.Tensor], outcome: futures.Future[None]) -> None:
        super().__init__(outputs)
        self._outcome = outcome

    def _finish(self, seconds: float | None) -> None:
        try:
            error = self._outcome.exception(seconds)
        except futures.TimeoutError:
            raise too_late(seconds) from None
        except futures.CancelledError:
            raise TransportError("the process group was aborted before the call could start") from None
        if error is not None:
            raise error

    def is_completed(self) -> bool:
        return self._outcome.done()


class HostLane:
    """Has a thread for async calls. That thread also connects, so an async call never waits for a peer."""

    def __init__(self, connect: Callable[[], Comm]) -> None:
        self._connect = _only_once(connect)
        self._comm: Comm | None = None
        self._lock = threading.Lock()
        self._thread = futures.ThreadPoolExecutor(1, "slimwire-backend")
        self._last: futures.Future[None] = futures.Future()
        self._last.set_result(None)
        self._is_closed = False

    def start(self, jobs: Sequence[Job], outputs: Sequence[torch.Tensor], is_async: bool) -> Work:
        if self._is_closed:
            raise TransportError("the process group is closed: it was destroyed or aborted")
        if is_async or not self._last.done():
            self._last = self._thread.submit(self._run, jobs)
            return _HostWork(outputs, self._last)
        # The caller would only wait, so running the call on its thread saves two context switches.
        outcome: futures.Future[None] = futures.Future()
        try:
            self._run(jobs)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)
        return _HostWork(outputs, outcome)

    def unfinished(self) -> Work | None:
        """A work that completes once all the calls so far have, or None if they already have."""
        return None if self._last.done() else _HostWork([], self._last)

    def close(self, *, abort: bool) -> None:
        """A running call cannot be stopped, so an abort leaves the communicator open for the garbage collector."""
        self._is_closed = True
        self._thread.shutdown(wait=not abort, cancel_futures=abort)
        if self._comm is not None and not abort:
            self._comm.close()

    def _run(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            if self._comm is None:
                self._comm = self._connect()
            run(jobs, self._comm)


class _GpuWork(Work):
    """Its wait() blocks the host, unlike NCCL's. Otherwise the program would use the output of a failed call."""

    def __init__(
        self, outputs: Sequence[torch.Tensor], end: torch.cuda.Event, synchronize: Callable[[], None]
    ) -> None:
        super().__init__(outputs)
        self._end, self._synchronize = end, synchronize

    def _finish(self, seconds: float | None) -> None:
        if torch.cuda.is_current_stream_capturing():
            self._end.wait()
            return
        start = time.monotonic()
        while seconds is not None and not self.is_completed():
            if time.monotonic() - start > seconds:
                raise too_late(seconds)
            time.sleep(_POLL_SECONDS)
        self._synchronize()

    def is_completed(self) -> bool:
        return bool(self._end.query())  # type: ignore[no-untyped-call]


class GpuLane:
    """Enqueues on a stream of its own, but from the caller's thread: NCCL needs one order across communicators.

    For the same reason its calls take turns with the group's exact ones, which are on PyTorch's communicator.
    """

    def __init__(self, connect: Callable[[], Comm], device: torch.device) -> None:
        self._connect, self._device = _only_once(connect), device
        self._comm: Comm | None = None
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        self._last: _GpuWork | None = None
        self._last_exact: torch.futures.Future[object] | None = None

    def start(self, jobs: Sequence[Job], outputs: Sequence[torch.Tensor], is_async: bool) -> Work:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            if self._last_exact is not None:
                self._last_exact.wait()
                self._last_exact = None
            if self._comm is None:
                self._comm = self._connect()
            run(jobs, self._comm)
        for job in jobs:
            for tensor in (*job.inputs, *job.outputs):
                tensor.record_stream(self._stream)
        ending = self._stream.record_event(), partial(self._comm.synchronize, self._stream.cuda_stream)
        self._last = _GpuWork([], *ending)
        return _GpuWork(outputs, *ending)

    def in_turn(self, exact_call: Callable[[], dist.Work | None]) -> dist.Work | None:
        if self._last is not None:
            torch.cuda.current_stream(self._device).wait_stream(self._stream)
        work = exact_call()
        # Unlike the work's wait(), its future's does not release the tensors that NCCL holds for the caller.
        self._last_exact = None if work is None else work.get_future()
        return work

    def unfinished(self) -> Work | None:
        return self._last

    def close(self, *, abort: bool) -> None:
        if self._comm is not None:
            if abort:
                self._comm.abort()
            self._comm.close()
