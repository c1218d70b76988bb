"""The `with` block of `Comm.group()`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ._refusal import refuse
from ._signals import is_interrupt, unbroken
from .errors import Error
from .request import Request

if TYPE_CHECKING:
    from .comm import Comm


class _WatchedExit:
    """An `__exit__` that notices when it is skipped, as it is if a signal handler raises at its first step.

    The group would stay open, so later calls would be recorded and return without running. Only the `with`
    statement holds the function that this gives out, so that function dies with the statement, however it ends.
    """

    def __get__(self, group: Group | None, owner: object = None) -> Callable[..., None]:
        if group is None:
            return Group._exit
        bound = partial(Group._exit, group)
        if not group._holds_lock and group._request is None:
            group._watch = weakref.ref(bound, group._abandon)
        return bound


class Group:
    __exit__ = _WatchedExit()

    def __init__(self, comm: Comm, wait: bool) -> None:
        self._comm, self._wait, self._lock = comm, wait, comm._handle.lock
        self._holds_lock: list[bool] = []
        self._watch: weakref.ref[Any] | None = None
        self._request: Request | None = None
        """Only the outermost of nested groups has one."""

    def __enter__(self) -> Request:
        self._holds_lock.extend(unbroken([self._lock.acquire]))
        if self._comm._group is None:
            self._comm._group = self._request = Request(self._comm._handle)
            self._comm._handle.refusals = []
        return self._comm._group

    def _exit(self, kind: object, error: BaseException | None, traceback: object) -> None:
        handle = self._comm._handle
        try:
            if self._request is not None:
                self._end(self._request, error)
        except BaseException as failure:
            error = failure
            raise
        finally:
            if error is not None and is_interrupt(error):
                handle.is_interrupted = True
            self._leave()

    def _end(self, request: Request, error: BaseException | None) -> None:
        handle = self._comm._handle
        refusals = handle.refusals or []
        if error is None and not refusals:
            handle.in_step(partial(request._start, self._wait))
            return
        with suppress(Error):
            handle.in_step(partial(refuse, handle, [*request._calls, *(call for _, call in refusals)]))
        if error is None:
            raise refusals[0][0]

    def _abandon(self, watch: object) -> None:
        if self._holds_lock or self._request is not None:
            self._comm._handle.is_interrupted = True
        self._leave()

    def _leave(self) -> None:
        if self._comm._group is self._request:
            self._comm._group = self._comm._handle.refusals = None
        if self._holds_lock:
            self._holds_lock = []
            self._lock.release()
        self._watch = None
