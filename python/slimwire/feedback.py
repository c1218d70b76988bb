"""Error feedback: what a codec loses in one call is sent in later ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _abi
from ._abi import core
from ._buffer import Bytes, as_bytes
from ._ffi import Handle


class Feedback:
    """A residual of `count` fp32 values, for one tensor on one rank. It can be pickled.

    A call that is given it adds it to the input, and leaves in it what the codec lost. `decay` is the
    fraction that is forgotten before each call. With `rollback`, it takes twice the memory.
    """

    def __init__(self, count: int, *, decay: float = 0.0, rollback: bool = False) -> None:
        options = _abi.FeedbackOptions(decay=decay, rollback=bool(rollback))
        self._handle = Handle("feedback", core.feedback_destroy, core.feedback_create, count, options)
        self._count, self._decay, self._rollback = int(count), float(decay), bool(rollback)

    @property
    def count(self) -> int:
        return self._count

    @property
    def decay(self) -> float:
        return self._decay

    @decay.setter
    def decay(self, decay: float) -> None:
        self._call(core.feedback_set_decay, decay)
        self._decay = float(decay)

    def read(self) -> NDArray[np.float32]:
        """A flat copy of the residual."""
        values = np.empty(self._count, np.float32)
        self._call(core.feedback_read, values, values.size)
        return values

    def write(self, values: ArrayLike) -> None:
        """Replaces the residual by `count` finite values, of any shape. On failure it is unchanged."""
        array = np.ascontiguousarray(values, np.float32)
        self._call(core.feedback_write, array, array.size)

    def rollback(self) -> None:
        """Undoes the last call's effect. Changes nothing if that call failed or is already undone."""
        self._call(core.feedback_rollback)

    def scale(self, factor: float) -> None:
        """Multiplies the residual, and what a rollback would bring back, as to follow a loss scale."""
        self._call(core.feedback_scale, factor)

    def reset(self) -> None:
        """Sets the residual to zero."""
        self._call(core.feedback_reset)

    def save(self) -> bytes:
        """The residual, but not the options, as a versioned and checksummed checkpoint."""
        checkpoint = bytes(core.feedback_checkpoint_size(self._handle))
        self._call(core.feedback_save, checkpoint, len(checkpoint), None)
        return checkpoint

    def restore(self, checkpoint: Bytes) -> None:
        """Replaces the residual by what `save()` gave. On failure it is unchanged."""
        self._call(core.feedback_restore, *as_bytes(checkpoint))

    def _call(self, function: Any, *arguments: Any) -> None:
        with self._handle.lock:
            function(self._handle, *arguments)

    def __getstate__(self) -> tuple[int, float, bool, bytes]:
        return self._count, self._decay, self._rollback, self.save()

    def __setstate__(self, state: tuple[int, float, bool, bytes]) -> None:
        count, decay, rollback, checkpoint = state
        Feedback.__init__(self, count, decay=decay, rollback=rollback)
        self.restore(checkpoint)

    def __repr__(self) -> str:
        return f"Feedback({self._count}, decay={self._decay}, rollback={self._rollback})"


def handle_of(feedback: Feedback | None) -> Handle | None:
    if feedback is not None and not isinstance(feedback, Feedback):
        raise TypeError(f"feedback must be a slimwire.Feedback, not {type(feedback).__name__}")
    return None if feedback is None else feedback._handle
