"""Turns a dict of arrays into bytes and back, on its own or as a change from a base."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._buffer import Bytes
from ..codec import encode, frame_info, frame_size
from ..errors import ArgumentError, FormatError, MismatchError
from ..feedback import Feedback
from . import _file
from ._file import Arrays, Entry

NAMES = "slimwire.names"
"""Marks a change, and lists all its arrays. An exact entry is a new value, a lossy one a difference."""

# BatchNorm's, in PyTorch and Keras. A variance that a codec took below zero would make the model give NaN.
_STATISTICS = "running_mean", "running_var", "moving_mean", "moving_variance"


class Compressor:
    """Decides which arrays are compressed, and which stay exact."""

    def __init__(self, codec: str, exact: str | Iterable[str]) -> None:
        self.codec = frame_info(encode(np.zeros(0, np.float32), codec)).codec
        self.exact = [exact] if isinstance(exact, str) else list(exact)
        wire_type = self.codec.partition(":")[0].removeprefix("topk_")
        self._largest = 65504.0 if wire_type == "float16" else 3e38

    def check_patterns(self, names: Iterable[str]) -> None:
        for pattern in self.exact:
            if not any(_matches(name, pattern) for name in names):
                raise ArgumentError(f'the pattern "{pattern}" in `exact` matches no array')

    def lossy_values(self, name: str, array: NDArray[Any], base: Arrays | None) -> NDArray[Any] | None:
        """What goes through the codec, or None if the array stays exact."""
        if array.dtype.kind != "f" or any(word in name for word in _STATISTICS):
            return None
        if any(_matches(name, pattern) for pattern in self.exact):
            return None
        if frame_size(self.codec, array.size, array.dtype) >= frame_size("none", array.size, array.dtype):
            return None
        if base is not None:
            if not is_float_like(base.get(name), array.shape):
                return None
            array = combine(np.subtract, array, base[name], array.dtype)
        fits = -self._largest <= float(array.min()) and float(array.max()) <= self._largest
        return array if fits else None


class Encoder:
    """One client's codec and residuals. It can be pickled.

    These arrays stay exact: all but floats; BatchNorm's statistics; those that a shell pattern in `exact`
    names; those that the codec would not shrink; and those that hold NaN or Inf, or would overflow the codec.
    `decay` is the fraction of the residual that is forgotten each round.
    """

    def __init__(self, codec: str, *, exact: str | Iterable[str] = (), decay: float = 0.0) -> None:
        self._compressor = Compressor(codec, exact)
        self._decay = Feedback(0, decay=decay).decay
        # Checkpoints never change, so a failed round touches neither of these.
        self._residuals: dict[str, bytes] = {}
        self._previous: dict[str, bytes] = {}

    def encode(self, arrays: Mapping[str, Any], *, base: Mapping[str, Any] | None = None) -> bytes:
        """Encodes an update. With `base`, encodes a model as its change from that, for `decode(base=)`."""
        self._previous = self._residuals
        arrays = _file.host_arrays(arrays)
        self._compressor.check_patterns(arrays)
        start = None if base is None else _file.host_arrays(base)
        entries, residuals = {}, dict(self._residuals)
        for name, array in arrays.items():
            if start is not None and name not in residuals and is_same(array, start.get(name)):
                continue
            values = self._compressor.lossy_values(name, array, start)
            if values is None:
                entries[name] = Entry.of(array)
                continue
            feedback = Feedback(array.size, decay=self._decay)
            if name in residuals:
                # An array whose size has changed starts afresh.
                with suppress(ArgumentError):
                    feedback.restore(residuals[name])
            entries[name] = Entry.of(values, self._compressor.codec, feedback)
            residuals[name] = feedback.save()
        data = _file.write(entries, None if base is None else {NAMES: json.dumps(list(arrays))})
        self._residuals = residuals
        return data

    def rollback(self) -> None:
        """Undoes the last `encode()`, whose bytes the server dropped. Changes nothing if it failed."""
        self._residuals = self._previous

    def reset(self) -> None:
        self._residuals, self._previous = {}, {}

    def save(self) -> bytes:
        """The residuals, and what `rollback()` would bring back, but not the constructor's arguments."""
        parts = {"residual": self._residuals, "previous": self._previous}
        entries = {
            f"{part}/{name}": Entry.of(np.frombuffer(checkpoint, np.uint8))
            for part, checkpoints in parts.items()
            for name, checkpoint in checkpoints.items()
        }
        return _file.write(entries, {"slimwire.state": "encoder"})

    def restore(self, saved: Bytes) -> None:
        """Takes what `save()` gave. On failure nothing changes."""
        entries, metadata = _file.read(saved)
        if metadata.get("slimwire.state") != "encoder":
            raise FormatError("these bytes are not the saved state of an Encoder")
        parts: dict[str, dict[str, bytes]] = {"residual": {}, "previous": {}}
        with _file.reading("the saved state"):
            for key, entry in entries.items():
                part, name = key.split("/", 1)
                parts[part][name] = _checkpoint(entry)
        self._residuals, self._previous = parts["residual"], parts["previous"]


def decode(data: Bytes, *, base: Mapping[str, Any] | None = None) -> Arrays:
    """The arrays that an `Encoder` or `slimwire encode` was given. `base` must be what the encoder had."""
    entries, metadata = _file.read(data)
    if (NAMES in metadata) != (base is not None):
        raise MismatchError(f"the arrays were encoded {'with' if base is None else 'without'} a base")
    if base is None:
        return {name: entry.decode() for name, entry in entries.items()}
    arrays = apply(entries, metadata, _file.host_arrays(base))
    return {name: array if name in entries else array.copy() for name, array in arrays.items()}


def apply(entries: Mapping[str, Entry], metadata: Mapping[str, str], base: Arrays) -> Arrays:
    """The model after a change. It shares the arrays that stay the same with `base`."""
    with _file.reading("the list of arrays"):
        names = json.loads(metadata[NAMES])
        if not isinstance(names, list) or not all(map(_file.is_name, names)):
            raise FormatError("it is not a list of names")
        if missing := entries.keys() - names:
            raise FormatError(f'it lacks "{min(missing)}"')
    arrays = {}
    for name in names:
        entry = entries.get(name)
        if entry is None and name in base:
            arrays[name] = base[name]
        elif entry is not None and entry.is_exact:
            arrays[name] = entry.decode()
        elif entry is not None and is_float_like(base.get(name), entry.shape):
            arrays[name] = combine(np.add, base[name], entry.decode(), entry.dtype)
        else:
            raise MismatchError(
                f'array "{name}" is missing from the base, or has another shape or type there'
            )
    return arrays


def changed(arrays: Arrays, base: Arrays) -> Arrays:
    return {name: a for name, a in arrays.items() if not is_same(a, base.get(name))}


def is_same(array: NDArray[Any], other: NDArray[Any] | None) -> bool:
    if other is None or (array.dtype, array.shape) != (other.dtype, other.shape):
        return False
    return np.array_equal(array.reshape(-1).view(np.uint8), other.reshape(-1).view(np.uint8))


def is_float_like(array: NDArray[Any] | None, shape: tuple[int, ...]) -> bool:
    return array is not None and array.dtype.kind == "f" and array.shape == shape


def combine(operation: np.ufunc, a: NDArray[Any], b: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Works in at least float32 and rounds once, so that every site gets the same bits."""
    with np.errstate(all="ignore"):
        return np.asarray(operation(a, b, dtype=np.result_type(np.float32, a.dtype, b.dtype)), dtype)


def _checkpoint(entry: Entry) -> bytes:
    """Checked now, so that it cannot fail a later round."""
    checkpoint = entry.decode().tobytes()
    Feedback(max(len(checkpoint) - len(Feedback(0).save()), 0) // 4).restore(checkpoint)
    return checkpoint


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
