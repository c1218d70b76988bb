"""Calls that are recorded, under way or complete."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import _convert
from ._abi import core
from ._buffer import Buffer
from ._ffi import Handle
from .errors import ArgumentError, Error
from .report import Report


@dataclass
class Call:
    """One call into C, with all that it points to."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    buffers: Sequence[Buffer]
    options: Any
    report: Any

    def issue(self, comm: Handle) -> None:
        self.function(*self.arguments, comm, self.options)

    def finish(self) -> None:
        for buffer in self.buffers:
            buffer.finish()


class Request:
    """The calls of one `Comm.group()`. Until it is complete, their arrays and feedback are the library's.

    Data moves only inside slimwire's calls, so call `test()` now and then, or `wait()` on another thread.
    """

    def __init__(self, comm: Handle) -> None:
        self._comm = comm
        self._calls: list[Call] = []
        self._started = False
        self._pointer = ctypes.c_void_p()
        self._error: BaseException | None = None
        self._reports: list[Any] | None = None

    def wait(self) -> None:
        """Completes the calls, or raises their error. It may be called again."""
        self._advance(wait=True)

    def test(self) -> bool:
        """Does what it can without waiting, and says whether all is done. Waits if the transport cannot poll."""
        return self._advance(wait=False)

    @property
    def reports(self) -> list[Report]:
        """What each call did, in order."""
        if self._reports is None:
            raise ArgumentError("the request is not complete")
        return [_convert.read(Report, report) for report in self._reports]

    def _start(self, wait: bool) -> None:
        core.group_start(self._comm)
        try:
            # The end of the group gives a refused call's error again, and runs nothing.
            with suppress(Error):
                for call in self._calls:
                    call.issue(self._comm)
        finally:
            core.group_end(self._comm, None if wait else ctypes.byref(self._pointer))
        self._started = True
        if self._pointer:
            self._comm.needs.append(self._calls)
        else:
            self._finish()

    def _advance(self, wait: bool) -> bool:
        with self._comm.lock:
            if not self._started:
                raise ArgumentError("the request has not started: its group is still open, or failed")
            if self._pointer:
                self._comm.check()
                done = ctypes.c_int(1)
                try:
                    if wait:
                        core.request_wait(self._pointer)
                    else:
                        core.request_test(self._pointer, ctypes.byref(done))
                except BaseException as error:
                    self._error = error
                if not done and not self._error:
                    return False
                self._pointer.value = None
                self._comm.needs[:] = [need for need in self._comm.needs if need is not self._calls]
                if not self._error:
                    self._finish()
            if self._error:
                raise self._error
            return True

    def _finish(self) -> None:
        for call in self._calls:
            call.finish()
        self._reports = [call.report for call in self._calls]
        self._calls = []
