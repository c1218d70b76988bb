"""Calls that are recorded, under way or complete."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _convert
from ._abi import core
from ._buffer import Buffer
from ._comm_handle import CommHandle
from ._ffi import Callbacks, Function, error_of, take_caught
from ._signals import unbroken
from .errors import ArgumentError
from .report import Report


@dataclass
class Call:
    """One call into C, with all that it points to."""

    function: Function
    arguments: tuple[Any, ...]
    buffers: Sequence[Buffer]
    options: Any
    report: Any

    def issue(self, comm: CommHandle) -> None:
        self.function(*self.arguments, comm, self.options)

    def finish(self) -> None:
        for buffer in self.buffers:
            buffer.finish()


class Request:
    """The calls of one `Comm.group()`. Until it is complete, their arrays and feedback are the library's.

    The communicator's progress thread moves the data meanwhile. Without one, call `test()` now and then.
    """

    def __init__(self, comm: CommHandle) -> None:
        self._comm = comm
        self._calls: list[Call] = []
        # These three change only in `_run()`, so that an interrupt cannot put them out of step with C.
        self._pointer = ctypes.c_void_p()
        self._done = ctypes.c_int()
        self._last_status: deque[int] = deque(maxlen=1)
        self._cause: BaseException | None = None
        self._error: BaseException | None = None
        self._reports: list[Any] | None = None

    def wait(self) -> None:
        """Completes the calls, or raises their error.

        It may be called again, also after a signal's exception. It then gives the right result, or
        `TransportError` if the signal broke a transfer.
        """
        self._comm.alone(self._advance, True)

    def test(self) -> bool:
        """Does what it can without waiting, and says whether all is done.

        Over a transport that cannot poll, it waits unless the progress thread is running the calls.
        """
        return self._comm.alone(self._advance, False)

    @property
    def reports(self) -> list[Report]:
        """What each call did, in order."""
        if self._reports is None:
            raise ArgumentError("the request is not complete")
        return [_convert.read(Report, report) for report in self._reports]

    def _start(self, wait: bool) -> None:
        comm = self._comm
        # The end of the group gives a refused call's error again, and runs nothing.
        steps = [
            core.group_start.bind(comm),
            *[call.function.bind(*call.arguments, comm, call.options) for call in self._calls],
            core.group_end.bind(comm, None if wait else ctypes.byref(self._pointer)),
        ]
        if not wait:
            comm.needs.append(self._calls)
            comm.close_at_exit_if_busy()
        self._run(steps)
        if not self._pointer:
            self._finish()

    def _advance(self, wait: bool) -> bool:
        if not self._last_status:
            raise ArgumentError("the request has not started: its group is still open, or failed")
        if self._is_under_way():
            self._comm.check()
            if wait:
                release = partial(setattr, self._done, "value", 1)
                self._run([release, core.request_wait.bind(self._pointer)])
            else:
                self._run([core.request_test.bind(self._pointer, ctypes.byref(self._done))])
        if self._is_under_way():
            return False
        self._finish()
        return True

    def _run(self, steps: list[Callable[[], Any]]) -> None:
        try:
            self._last_status.extend(unbroken(steps))
        finally:
            if Callbacks.caught:
                self._cause = take_caught(self._comm.needs) or self._cause

    def _is_under_way(self) -> bool:
        return bool(self._pointer and not self._done and not self._last_status[0])

    def _finish(self) -> None:
        """Raises the calls' error, or delivers their results. If it is interrupted, it can be run again."""
        if self._last_status[0] and self._error is None:
            self._error = error_of(self._last_status[0], self._cause)
        self._comm.needs[:] = [need for need in self._comm.needs if need is not self._calls]
        if self._error is not None:
            raise self._error
        if self._reports is None:
            for call in self._calls:
                call.finish()
            self._reports = [call.report for call in self._calls]
        self._calls = []
