"""Exact changes to a few of an array's values. docs/format.md gives the layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _convert
from .._abi import core
from ..errors import FormatError
from ._arrays import bits

_HEADER = np.dtype([("place", "<u4"), ("k", "<u8")])


@dataclass(frozen=True)
class Patch:
    indices: NDArray[np.uintp]
    values: NDArray[Any]

    def applied_to(self, array: NDArray[Any]) -> NDArray[Any]:
        patched = array.copy()
        bits(patched)[self.indices] = bits(self.values)
        return patched


def encode(place: int, old: NDArray[Any], new: NDArray[Any]) -> bytes | None:
    """The record for the array at `place` in the model, which has changed. None if it should go whole."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return None
    differs = bits(old) != bits(new)
    k = int(np.count_nonzero(differs))
    size = _index_bytes(k, new.size)
    if size + k * new.itemsize >= new.nbytes:
        return None
    indices, packed = np.flatnonzero(differs), np.empty(size, np.uint8)
    core.indices_encode(indices, k, new.size, packed, size)
    return b"".join(part.tobytes() for part in (np.array((place, k), _HEADER), bits(new)[indices], packed))


def next_place(records: NDArray[np.uint8]) -> int:
    return int(np.frombuffer(records, _HEADER, 1)["place"][0])


def decode(
    records: NDArray[np.uint8], dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[Patch, NDArray[np.uint8]]:
    """The first record, which is for an array of this type and shape, and the records after it."""
    k, count = int(np.frombuffer(records, _HEADER, 1)["k"][0]), math.prod(shape)
    middle = _HEADER.itemsize + k * dtype.itemsize
    end = middle + _index_bytes(k, count)
    if end > records.size:
        raise FormatError(f"a patch of {k} values is cut short")
    indices, values = np.empty(k, np.uintp), records[_HEADER.itemsize : middle]
    core.indices_decode(records[middle:], end - middle, indices, k, count)
    return Patch(indices, values != 0 if dtype.kind == "b" else values.view(dtype)), records[end:]


def _index_bytes(k: int, count: int) -> int:
    return int(_convert.result(_abi.Size, core.indices_size, k, count))
