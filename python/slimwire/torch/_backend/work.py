"""What the back end's calls return. PyTorch's own wrapper around a future would drop their errors."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from ...errors import PeerTimeoutError
from .._gloo import duration


class CallTimeoutError(PeerTimeoutError, RuntimeError):
    """Programs that were written for Gloo or NCCL catch a timeout as a RuntimeError."""


def too_late(seconds: float | None) -> PeerTimeoutError:
    """For a wait that ends before its call does. The call goes on, and may be waited for again."""
    return PeerTimeoutError(f"the call is not complete after {seconds:g} s")


class Work(dist.Work):
    default_timeout: timedelta | None = None
    """The timeout in the call's options, which holds for a wait() that is given none."""

    def __init__(self, outputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._outputs = list(outputs)
        self._future: torch.futures.Future[list[torch.Tensor]] | None = None

    def _finish(self, seconds: float | None) -> None:
        """Waits, and raises the call's error. It may be called again, and by several threads."""
        raise NotImplementedError

    def is_completed(self) -> bool:
        raise NotImplementedError

    def wait(self, timeout: timedelta | None = None) -> bool:
        # To PyTorch, a timeout that is not positive means none.
        limits = (limit.total_seconds() for limit in (timeout, self.default_timeout) if limit is not None)
        try:
            self._finish(next((seconds for seconds in limits if seconds > 0), None))
        except PeerTimeoutError as error:
            raise CallTimeoutError(*error.args) from error.__cause__
        return True

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        if self._future is None:
            start: torch.futures.Future[None] = torch.futures.Future()
            # Only an exception from a callback is an error to C++, and so to DDP. set_exception() stores a value.
            self._future = start.then(lambda _: self.result())
            # A thread for each, since a future's callback may make another call and wait for it, as PowerSGD's do.
            threading.Thread(target=start.set_result, args=[None], name="slimwire-future").start()
        return self._future


class Joined(Work):
    """Several works as one. `then` runs once they are complete, on the first thread that waits."""

    def __init__(
        self,
        parts: Iterable[dist.Work | None],
        outputs: Sequence[torch.Tensor] = (),
        then: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(outputs)
        # NCCL gives no work for a blocking call.
        self._parts = [part for part in parts if part is not None]
        # Gloo takes a second wait on a send or receive as a wait for another message.
        self._unfinished = deque(self._parts)
        self._then = then
        self._lock = threading.Lock()

    def _finish(self, seconds: float | None) -> None:
        deadline = None if seconds is None else time.monotonic() + seconds
        if not self._lock.acquire(timeout=-1 if seconds is None else min(seconds, threading.TIMEOUT_MAX)):
            raise too_late(seconds)
        try:
            while self._unfinished:
                limit = () if deadline is None else (duration(deadline - time.monotonic()),)
                self._unfinished[0].wait(*limit)
                self._unfinished.popleft()
            if self._then is not None:
                self._then()
                self._then = None
        finally:
            self._lock.release()

    def is_completed(self) -> bool:
        if not all(part.is_completed() for part in tuple(self._unfinished)):
            return False
        # The outputs are not ready until `then` has run. An error is left for wait() to raise.
        with suppress(Exception):
            self._finish(None)
        return True

    def _source_rank(self) -> int:
        return self._parts[0]._source_rank()

    source_rank = _source_rank
