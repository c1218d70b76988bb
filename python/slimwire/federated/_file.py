"""Named frames, to and from a packed file. The library writes, reads and checks it."""

from __future__ import annotations

import ctypes
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _convert
from .._abi import core
from .._buffer import Bytes, as_bytes
from .._ffi import Handle
from ..codec import MAX_UNASKED_COUNT, frame_info
from ..errors import Error, FormatError
from ._arrays import TYPES, type_name


@dataclass(frozen=True)
class Entry:
    """One array's frame."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    frame: Bytes

    @classmethod
    def of(cls, array: NDArray[Any], codec: str = "none") -> Entry:
        values = frame_values(array)
        frame = np.empty(_convert.result(_abi.Size, core.frame_size, codec, *values[1:]), np.uint8)
        core.encode(*values, frame, frame.size, None, _abi.Call(codec=codec))
        return cls(array.dtype, array.shape, frame)

    @property
    def is_exact(self) -> bool:
        return frame_info(self.frame).codec == "none"

    def decode(self) -> NDArray[Any]:
        count = math.prod(self.shape)
        if count > max(MAX_UNASKED_COUNT, 8 * len(self.frame)):
            raise FormatError(f"a frame of {len(self.frame)} bytes claims {count} values, which is too many")
        array = np.empty(self.shape, self.dtype)
        core.decode(*as_bytes(self.frame), *frame_values(array))
        return np.asarray(array.view(np.uint8) != 0) if self.dtype.kind == "b" else array


def frame_values(array: NDArray[Any]) -> tuple[NDArray[Any], int, int]:
    """A contiguous array as the library's values, count and type. A type that frames lack goes as bytes."""
    name = type_name(array.dtype)
    if name in _abi.DTYPES:
        return array, array.size, _abi.DTYPES.index(name)
    return array, array.nbytes, _abi.DTYPES.index("uint8")


@contextmanager
def c_tensors(items: Iterable[tuple[str, NDArray[Any] | Entry]]) -> Iterator[tuple[Any, int]]:
    """A C array of slw_tensor and its length, which are valid inside the block."""
    structs = []
    for name, item in items:
        data = np.frombuffer(item.frame, np.uint8) if isinstance(item, Entry) else item
        shape = np.array(item.shape, np.uintp)
        struct = _abi.Tensor(
            type=type_name(item.dtype), dims=shape.size, shape=shape, data=data, size=data.nbytes
        )
        # Not in the file system's encoding, as other text is.
        struct.name = name.encode()
        structs.append(struct)
    yield (_abi.Tensor * len(structs))(*structs), len(structs)


def write(entries: Mapping[str, Entry], metadata: Mapping[str, str] | None = None) -> bytes:
    text = None if metadata is None else json.dumps(metadata)
    with c_tensors(entries.items()) as tensors:
        # Nobody else has seen these bytes yet, so C may fill them.
        data = bytes(_convert.result(_abi.Size, core.packed_write, *tensors, text, None, 0))
        _convert.result(_abi.Size, core.packed_write, *tensors, text, data, len(data))
    return data


def read(data: Bytes) -> tuple[dict[str, Entry], dict[str, str]]:
    """The entries, which point into `data`, and the metadata. Everything is checked, every frame included."""
    whole = np.frombuffer(as_bytes(data)[0], np.uint8)
    entries, found = {}, _abi.Tensor()
    with closing(Handle("packed file", core.packed_destroy, core.packed_open, whole, whole.size)) as packed:
        for index in range(core.packed_count(packed)):
            core.packed_get(packed, index, found)
            name, start = found.name.decode(), found.data - whole.ctypes.data
            shape = tuple((ctypes.c_size_t * found.dims).from_address(found.shape))
            entry = entries[name] = Entry(TYPES[found.type.decode()], shape, whole[start:][: found.size])
            with reading(f'array "{name}"'):
                np.broadcast_to(np.zeros((), entry.dtype), shape)
        return entries, json.loads(core.packed_metadata(packed))


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise FormatError(f"cannot read {what}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"cannot read {what}, which is damaged or malformed: {error!r}") from None
