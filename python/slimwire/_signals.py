"""Tells an interrupt from a failure.

Python runs a signal's handler between any two steps of the main thread's Python code, so its exception can
come out of any line. It cannot come between the steps of a built-in function.
"""

from __future__ import annotations

import inspect
import operator
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from types import FrameType
from typing import Any

from .errors import Error

_call = operator.methodcaller("__call__")


def unbroken(steps: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    """Each step's result. If the steps and the consumer are built-in, no handler runs between them."""
    return map(_call, steps)


def is_interrupt(error: BaseException) -> bool:
    """Whether `error` is like KeyboardInterrupt or came from a signal's handler, and so must not be wrapped."""
    if not isinstance(error, Exception):
        return True
    if isinstance(error, Error):
        return False
    installed = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code in installed or _was_given(frame, below) for below, frame in pairwise(frames))


def pass_interrupt(error: BaseException) -> None:
    """For an `except` clause that would otherwise wrap or drop it."""
    if is_interrupt(error):
        raise error


def _was_given(frame: FrameType, below: FrameType) -> bool:
    """A handler is given the frame that it interrupts. That marks one that is wrapped or no longer installed."""
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    return any(
        value is below for value in (*map(values.get, names), *(extra if type(extra) is tuple else ()))
    )
