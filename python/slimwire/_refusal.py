"""Tells C of the calls that Python refuses.

C numbers its collectives, refused ones too, so that a rank's next call cannot meet its peers' earlier one. It
also notes that a refused call's feedback has nothing to roll back. So each such call gets a stand-in that C
refuses in its turn.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, cast

from . import _abi
from ._abi import core
from ._comm_handle import CommHandle, Method
from ._signals import unbroken
from .errors import Error
from .feedback import Feedback
from .request import Call


def _stand_in(is_collective: bool, feedback: object = None) -> Call:
    """A call on one value that has no buffer."""
    is_open = isinstance(feedback, Feedback) and feedback._handle._pointer
    options = _abi.Call(feedback=cast(Feedback, feedback)._handle if is_open else None)
    if is_collective:
        return Call(core.allreduce, (None, None, 1, 0, 0), [], options, None)
    return Call(core.send, (None, 1, 0, 0), [], options, None)


def refuse(handle: CommHandle, calls: Sequence[Call]) -> None:
    """Gives C the calls in a group that it refuses, so that none runs."""
    with suppress(Error):  # The communicator is closed.
        calls = [_stand_in(is_collective=False), *calls]
        steps = [
            core.group_start.bind(handle),
            *[call.function.bind(*call.arguments, handle, call.options) for call in calls],
            core.group_end.bind(handle, None),
        ]
        deque(unbroken(steps), maxlen=0)


def _guard(is_collective: bool, method: Method) -> Method:
    def attempt(self: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        handle: CommHandle = self._comm_handle
        handle.is_accepted = False
        try:
            return method(self, *arguments, **options)
        except Exception as error:
            if not handle.is_accepted:
                stand_in = _stand_in(is_collective, options.get("feedback"))
                if handle.refusals is None:
                    refuse(handle, [stand_in])
                else:
                    handle.refusals.append((error, stand_in))
            raise

    @wraps(method)
    def guarded(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return self._comm_handle.in_step(partial(attempt, self, arguments, options))

    return cast(Method, guarded)


def collective(method: Method) -> Method:
    """As `in_step`, for a method that sets its handle's `is_accepted` once it has checked its arguments."""
    return _guard(True, method)


def pairwise(method: Method) -> Method:
    """The same for a send or receive, which C does not number."""
    return _guard(False, method)
