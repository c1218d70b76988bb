"""The server's weighted mean, taken straight from frames."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._buffer import Bytes
from ..codec import MAX_UNASKED_COUNT, decode_add
from ..errors import ArgumentError, FormatError, MismatchError
from . import _file
from ._arrays import Arrays, host_arrays, type_name, widen, widened_type
from ._change import NAMES, TO
from ._file import Entry


class Mean:
    """A weighted mean of updates, in the memory of one model however many there are.

    Frames are added straight into one fp32 sum, or fp64 for fp64 arrays.

    All must have the names and shapes of `like`, or else of the first. Give `like` if clients are strangers,
    since a small update can claim huge arrays. Integers and bools keep their types: their mean is rounded,
    and is exact where the clients agree.
    """

    def __init__(self, like: Mapping[str, Any] | None = None) -> None:
        self._sums: dict[str, _Sum] | None = None
        if like is not None:
            self._sums = {name: _Sum(a.shape, a.dtype) for name, a in host_arrays(like).items()}
        self._unit = self._total = 0.0

    def add(self, update: Bytes, weight: float = 1.0) -> None:
        """An update that is refused leaves the mean as it was."""
        weight = float(weight)
        # Weights count in units of the first, so that their own size cannot overflow a sum.
        unit = self._unit or weight or 1.0
        if not (weight >= 0 and weight / unit < 1e30):
            raise ArgumentError(f"the weight is {weight}, but must be from 0 to 1e30 times the first")
        entries, metadata = _file.read(update)
        if NAMES in metadata or TO in metadata:
            raise MismatchError("the update was encoded with a base, but a mean takes only updates without")
        sums = _new_sums(entries) if self._sums is None else self._sums
        if entries.keys() != sums.keys():
            name = min(entries.keys() ^ sums.keys())
            raise MismatchError(
                f'the update {"lacks the" if name in sums else "has an unknown"} array "{name}"'
            )
        for name, entry in entries.items():
            sums[name].check(name, entry)
        share = float(np.float32(weight / unit))
        if share:
            for name, entry in entries.items():
                sums[name].add(entry, share)
            self._sums, self._unit = sums, unit
            self._total += share

    def result(self) -> Arrays:
        if self._sums is None or not self._total:
            raise ArgumentError("there is no mean yet: no update with a weight above 0 was added")
        return {name: total.mean(self._total) for name, total in self._sums.items()}


def mean(
    updates: Iterable[Bytes], weights: Iterable[float] | None = None, *, like: Mapping[str, Any] | None = None
) -> Arrays:
    """The weighted mean of what `Encoder.encode()` gave."""
    total = Mean(like)
    for pair in zip(updates, strict=False) if weights is None else zip(updates, weights, strict=True):
        total.add(*pair)
    return total.result()


class _Sum:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        dtype = widened_type(dtype)
        if dtype.names:
            raise ArgumentError(f"arrays of {type_name(dtype)} cannot be averaged: send them in a wider type")
        self._shape, self._dtype = shape, dtype
        self._is_whole = dtype.kind in "biu"
        self._sum = np.zeros(math.prod(shape), float if self._is_whole else np.result_type(np.float32, dtype))
        self._first: NDArray[np.uint64] | None = None

    def check(self, name: str, entry: Entry) -> None:
        same_type = entry.dtype == self._dtype or widened_type(entry.dtype).kind == self._dtype.kind == "f"
        if entry.shape != self._shape or not same_type:
            raise MismatchError(
                f'array "{name}" is {type_name(entry.dtype)} of shape {entry.shape} in the update, '
                f"but should be {self._dtype} of shape {self._shape}"
            )

    def add(self, entry: Entry, weight: float) -> None:
        if self._sum.dtype == np.float32:
            decode_add(entry.frame, self._sum, weight)
            return
        values = widen(entry.decode()).reshape(-1)
        if self._is_whole:
            # float64 cannot hold every integer, so only the distances from the first client's are summed.
            values = values.astype(np.uint64) ^ self._sign()
            self._first = first = values if self._first is None else self._first
            values = np.where(
                values >= first, (values - first).astype(float), -(first - values).astype(float)
            )
        with np.errstate(all="ignore"):
            self._sum += values * self._sum.dtype.type(weight)

    def mean(self, total: float) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            values: NDArray[Any] = self._sum / total
            if self._first is not None:
                steps = np.minimum(np.rint(np.abs(values)), np.nextafter(2.0**64, 0)).astype(np.uint64)
                down, up = np.minimum(steps, self._first), np.minimum(steps, ~self._first)
                values = np.where(values < 0, self._first - down, self._first + up) ^ self._sign()
            return values.astype(self._dtype, copy=False).reshape(self._shape)

    def _sign(self) -> np.uint64:
        """Flipping this bit orders signed integers as unsigned ones."""
        return np.uint64(1 << 63 if self._dtype.kind == "i" else 0)


def _new_sums(entries: Mapping[str, Entry]) -> dict[str, _Sum]:
    count = sum(math.prod(entry.shape) for entry in entries.values())
    if count > MAX_UNASKED_COUNT:
        raise FormatError(f"the update holds {count} values; to take so many, give `like`")
    return {name: _Sum(entry.shape, entry.dtype) for name, entry in entries.items()}
