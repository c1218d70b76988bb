"""Turns a dict of arrays into bytes and back, on its own or as a change from a base."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._buffer import Bytes
from ..codec import codec_info
from ..errors import ArgumentError, MismatchError
from . import _change, _file, _memory
from ._arrays import Arrays, combine, dot, host_arrays, is_float, is_float_like, is_same, narrow, widen
from ._change import NAMES, TO, Change
from ._compressor import Compressor
from ._file import Entry
from ._memory import Memory

_ZERO = np.zeros((), np.float32)
_ROUNDING = 2.0**-21
"""What fp32's rounding alone can add to a squared norm."""


class Encoder:
    """One client's codec and residuals. It can be pickled.

    The same arrays stay exact as in `slimwire encode`, and so do those that a shell pattern in `exact` names.
    `decay` is the fraction of the residual that is forgotten each round. By default top-k forgets the part
    that local training is measured to repeat, and other codecs forget nothing.

    A decoded update's L2 norm is never above that of the longest update so far, so clipping survives. The
    excess waits in the residual.
    """

    def __init__(self, codec: str, *, exact: str | Iterable[str] = (), decay: float | None = None) -> None:
        if decay is not None and not 0 <= decay <= 1:
            raise ArgumentError(f"decay is {decay}, but must be from 0 to 1")
        self._compressor = Compressor(codec, exact)
        self._decay = decay
        self._memory = self._previous = Memory()

    def encode(
        self, arrays: Mapping[str, Any], *, base: Mapping[str, Any] | None = None, max_norm: float = math.inf
    ) -> bytes:
        """Encodes an update. With `base`, encodes a model as its change from that, for `decode(base=)`.

        Arrays that equal the base's are left out, unless they have a residual to send.

        If you clip to a norm that falls over time, give this round's as `max_norm`. It never cuts a decoded
        update below the norm of the update itself.
        """
        memory = self._previous = self._memory
        if not max_norm >= 0:
            raise ArgumentError(f"max_norm is {max_norm}, but must be from 0 up")
        arrays, start = host_arrays(arrays), None if base is None else host_arrays(base)
        model = {**(start or {}), **arrays}
        if not memory.longest:
            self._compressor.check_patterns(model)
        changed = {
            name: array
            for name, array in arrays.items()
            if not (start and name in start and is_same(widen(array), widen(start[name])))
        }
        updates = _updates({n: a for n, a in arrays.items() if n in changed or n in memory.residuals}, start)
        exact = self._compressor.exact_names(model)
        totals = self._add_residuals(
            {
                name: update
                for name, update in updates.items()
                if name not in exact and (start is None or is_float_like(start[name], update.shape))
            },
            arrays,
        )

        squares = {name: size for name, u in updates.items() if math.isfinite(size := dot(u, u))}
        lossy = sum(size for name, size in squares.items() if name in totals)
        rest = sum(size for name, size in squares.items() if name not in totals)
        allowed = max(min(memory.longest, max_norm * max_norm) - rest, lossy)
        frames, decoded = self._encode_within(totals, arrays, allowed)

        entries = {n: frames.get(n) or Entry.of(a) for n, a in arrays.items() if n in frames or n in changed}
        data = _file.write(entries, None if base is None else {NAMES: _change.list_names(arrays, {})})
        residuals = {n: np.asarray(totals[n] - decoded[n], np.float32).reshape(-1) for n in totals}
        sent = frames if codec_info(self._compressor.codec).is_sparse else {}
        overlap = sum(dot(decoded[name], updates[name]) for name in sent)
        longest = min(max(memory.longest, lossy + rest), np.finfo(float).max)
        self._memory = Memory(memory.residuals | residuals, float(longest), sent, overlap)
        return data

    def rollback(self) -> None:
        """Undoes the last `encode()`, whose bytes the server dropped. Changes nothing if it failed."""
        self._memory = self._previous

    def reset(self) -> None:
        self._memory = self._previous = Memory()

    def save(self) -> bytes:
        """The residuals, and what `rollback()` would bring back, but not the constructor's arguments."""
        return _memory.save(self._memory, self._previous)

    def restore(self, saved: Bytes) -> None:
        """Takes what `save()` gave. On failure nothing changes."""
        self._memory, self._previous = _memory.restore(saved)

    def _add_residuals(self, updates: Arrays, arrays: Arrays) -> Arrays:
        """Leaves out the sums that are outside the codec's range."""
        decay = self._memory.measure_decay(updates) if self._decay is None else self._decay
        totals = {}
        for name, total in updates.items():
            residual = self._memory.residuals.get(name)
            # An array whose size has changed starts afresh.
            if residual is not None and residual.size == total.size:
                total = combine(np.add, total, np.float32(1 - decay) * residual.reshape(total.shape))
            if self._compressor.is_in_range(narrow(total, arrays[name].dtype)):
                totals[name] = total
        return totals

    def _encode_within(
        self, totals: Arrays, arrays: Arrays, allowed: float
    ) -> tuple[dict[str, Entry], Arrays]:
        """The frames and what they decode to, scaled down if need be to a squared norm of `allowed`."""
        scale, margin = 1.0, _ROUNDING
        while True:
            frames = {
                name: Entry.of(narrow(total * scale, arrays[name].dtype), self._compressor.codec)
                for name, total in totals.items()
            }
            decoded = {name: widen(frame.decode()) for name, frame in frames.items()}
            squares = sum(dot(values, values) for values in decoded.values())
            if not squares > allowed * (1 + _ROUNDING):
                return frames, decoded
            # A codec may round the scaled values up again, so each try leaves more room.
            scale *= math.sqrt(allowed / squares) * (1 - margin)
            margin = min(8 * margin, 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_residuals" in state:
            # As version 0.1.0 pickled it.
            state["_memory"] = Memory.of_checkpoints(state.pop("_residuals"))
            state["_previous"] = Memory.of_checkpoints(state["_previous"])
        self.__dict__.update(state)


def decode(data: Bytes, *, base: Mapping[str, Any] | None = None) -> Arrays:
    """The arrays that an `Encoder` or `slimwire encode` was given. `base` must be what the encoder had."""
    entries, metadata = _file.read(data)
    if TO in metadata:
        raise MismatchError("these bytes are from a Publisher, so only a Replica can apply them")
    if (NAMES in metadata) != (base is not None):
        raise MismatchError(f"the arrays were encoded {'with' if base is None else 'without'} a base")
    if base is None:
        return {name: widen(entry.decode()) for name, entry in entries.items()}
    start = host_arrays(base)
    arrays = _change.read(entries, metadata, Change(_change.layout_of(start))).applied_to(start)
    return {
        name: np.require(widen(a) if name in entries else widen(a).copy(), None, "W")
        for name, a in arrays.items()
    }


def _updates(arrays: Arrays, start: Arrays | None) -> Arrays:
    """How far each float array has moved, in at least float32."""
    updates = {}
    for name, array in arrays.items():
        old = _ZERO if start is None else start.get(name)
        if not is_float(array.dtype) or old is None:
            continue
        if start is None or old.shape == array.shape and widen(old).dtype.kind in "biuf":
            updates[name] = combine(np.subtract, array, old)
    return updates
