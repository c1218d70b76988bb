"""Keeps a communicator safe from forked children, and from signal handlers, which run inside its calls."""

from __future__ import annotations

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

from ._abi import cuda
from ._ffi import Handle
from ._signals import is_interrupt
from .errors import ArgumentError, Error, TransportError

Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])


class CommHandle(Handle):
    is_interrupted = False
    """Nobody knows whether an interrupted call was made. A further one might meet a peer's earlier or later
    call, and sum the wrong arrays."""
    is_accepted = False
    """Whether the current call has passed Python's checks. See `_refusal`."""
    refusals: list[tuple[Exception, Any]] | None = None
    """While a group is open, the error and the stand-in of each call in it that Python has refused."""
    has_gpu = False
    _is_in_call = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._abort_lock = threading.RLock()
        """Keeps the communicator open during an abort, which cannot wait for `lock`."""
        super().__init__(*arguments, **options)

    def alone(self, function: Callable[..., Result], /, *arguments: Any) -> Result:
        """Runs `function` under the lock, and keeps out a handler, which would get the lock too."""
        with self.lock:
            if self.is_inherited:
                raise ArgumentError("the communicator was made before a fork, so only the parent may use it")
            if self._is_in_call:
                raise ArgumentError("the communicator is in a call, so a signal handler cannot use it")
            try:
                self._is_in_call = True
                return function(*arguments)
            finally:
                self._is_in_call = False

    def in_step(self, call: Callable[[], Result]) -> Result:
        """The same for a call that peers count on, which is refused once one has been interrupted."""
        if self.is_interrupted:
            raise TransportError("the communicator refuses calls, because an earlier one was interrupted")
        try:
            return self.alone(call)
        except Error:
            raise
        except BaseException as error:
            # Set first, since a second signal may interrupt the test.
            was_interrupted, self.is_interrupted = self.is_interrupted, True
            self.is_interrupted = was_interrupted or is_interrupt(error)
            raise

    def close_at_exit_if_busy(self) -> None:
        _with_requests.add(self)

    def _has_open_gpu(self) -> bool:
        return self.has_gpu and bool(self._pointer) and not self.is_inherited

    def finish(self) -> None:
        with self.lock:
            if self._has_open_gpu() and not self._is_in_call:
                cuda.comm_finish(self)

    def abort(self) -> None:
        with self._abort_lock:
            if self._has_open_gpu():
                cuda.comm_abort(self)

    def close(self) -> None:
        with self.lock:
            if self._is_in_call and not self.is_inherited:
                # A handler is closing it while C still uses it. A later close, or collection, frees it.
                self.is_interrupted = True
            elif self._has_open_gpu():
                with self._abort_lock:
                    super().close()
            else:
                super().close()


_with_requests: weakref.WeakSet[CommHandle] = weakref.WeakSet()


@atexit.register
def _stop_progress_threads() -> None:
    """One that is still at work would outlive the interpreter and MPI. A request's calls are a list in `needs`."""
    for handle in list(_with_requests):
        if any(isinstance(need, list) for need in handle.needs) and handle.lock.acquire(blocking=False):
            # After an uncaught exception, the peers may never join the calls.
            if hasattr(sys, "last_value"):
                handle.abort()
            handle.close()
            handle.lock.release()


def in_step(method: Method) -> Method:
    """Runs a method through `CommHandle.in_step()`, on its object's `_comm_handle`."""

    @wraps(method)
    def guarded(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return self._comm_handle.in_step(partial(method, self, *arguments, **options))

    return cast(Method, guarded)
