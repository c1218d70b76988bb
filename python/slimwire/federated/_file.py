"""Named frames, in the encoded file of docs/files.md: a safetensors file with a checksummed manifest."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _abi
from .._buffer import Bytes, as_bytes, is_tensor
from ..codec import check_frame, decode, encode, frame_info
from ..errors import ArgumentError, Error, FormatError
from ..feedback import Feedback

Arrays: TypeAlias = dict[str, NDArray[Any]]

_MANIFEST, _VERSION_KEY, _VERSION = "__slimwire__", "slimwire.version", "1"
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")
_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"complex{bits}": f"C{bits}" for bits in (64, 128)},
}
_TYPES = {"BF16": "bfloat16", **{code: name for name, code in _CODES.items()}}


def is_name(name: Any) -> bool:
    """Whether the file can hold it: the command's reader takes only Unicode without zero bytes."""
    return isinstance(name, str) and name not in (_MANIFEST, "__metadata__") and not _NO_TEXT.search(name)


def host_arrays(arrays: Mapping[str, Any]) -> Arrays:
    """Contiguous NumPy arrays, which may share memory with `arrays`. bfloat16 becomes float32."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"the arrays must be a dict with a name for each, not {type(arrays).__name__}")
    converted = {}
    for name, array in arrays.items():
        if not is_name(name):
            raise ArgumentError(f"{name!r} cannot be the name of an array")
        if is_tensor(array):
            array = (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy(force=True)
        array = np.asarray(array)
        dtype = "float32" if array.dtype.name == "bfloat16" else array.dtype.name
        if dtype not in _CODES:
            raise TypeError(f'array "{name}" holds {array.dtype}, but must hold numbers or bools')
        converted[name] = np.asarray(array, dtype, order="C")
    return converted


@dataclass(frozen=True)
class Entry:
    """One array's frame. A type that frames lack is stored as its bytes."""

    type_name: str
    shape: tuple[int, ...]
    frame: Bytes

    @classmethod
    def of(cls, array: NDArray[Any], codec: str = "none", feedback: Feedback | None = None) -> Entry:
        flat = array.reshape(-1)
        values = flat if array.dtype.name in _abi.DTYPES else flat.view(np.uint8)
        return cls(array.dtype.name, array.shape, encode(values, codec, feedback=feedback))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.type_name == "bfloat16" else self.type_name)

    @property
    def is_exact(self) -> bool:
        return frame_info(self.frame).codec == "none"

    def decode(self) -> NDArray[Any]:
        values = decode(self.frame).reshape(-1)
        if self.type_name == "bool":
            values = values != 0
        return values.view(self.dtype).reshape(self.shape)


def write(entries: Mapping[str, Entry], metadata: Mapping[str, str] | None = None) -> bytes:
    tensors = {name: {"dtype": _CODES[e.type_name], "shape": e.shape} for name, e in entries.items()}
    manifest = _json({"source": "safetensors", "metadata": metadata, "tensors": tensors})
    frames = {_MANIFEST: encode(manifest, "none"), **{name: e.frame for name, e in entries.items()}}
    header: dict[str, Any] = {"__metadata__": {_VERSION_KEY: _VERSION}}
    end = 0
    for name, frame in frames.items():
        start, end = end, end + len(frame)
        header[name] = {"dtype": "U8", "shape": [len(frame)], "data_offsets": [start, end]}
    text = _json(header)
    return b"".join([len(text).to_bytes(8, "little"), text, *frames.values()])  # type: ignore[list-item]


def read(data: Bytes) -> tuple[dict[str, Entry], dict[str, str]]:
    """The entries, which point into `data`, and the metadata. Everything is checked, every frame included."""
    view = memoryview(as_bytes(data)[0])
    start = 8 + int.from_bytes(view[:8], "little")
    if len(view) < start:
        raise FormatError(f"these {len(view)} bytes are cut short, or are not encoded arrays")
    with reading("the header"):
        header = json.loads(str(view[8:start], "utf-8"))
        version = header.pop("__metadata__")[_VERSION_KEY]
        if version != _VERSION:
            raise FormatError(f"it has version {version!r}, but this slimwire reads version {_VERSION}")
        frames, end = {}, 0
        for (first, last), name in sorted((entry["data_offsets"], name) for name, entry in header.items()):
            if first != end or last < first:
                raise FormatError(f'array "{name}" does not start where the one before it ends')
            frames[name], end = view[start + first : start + last], last
    if start + end != len(view):
        fault = "cut short" if start + end > len(view) else "too long"
        raise FormatError(f"the data is {fault}: it has {len(view)} bytes, but should have {start + end}")

    with reading("the manifest"):
        text = frames.pop(_MANIFEST)
        if frame_info(text).dtype != "uint8":
            raise FormatError("it is not text")
        manifest = json.loads(decode(text).tobytes())
        described, metadata = dict(manifest["tensors"]), dict(manifest["metadata"] or {})
        if described.keys() != frames.keys():
            raise FormatError(f'it disagrees with the header about "{min(described.keys() ^ frames.keys())}"')
        if not all(isinstance(value, str) for value in metadata.values()):
            raise FormatError("its metadata is not text")
    return {name: _entry(name, entry, frames[name]) for name, entry in described.items()}, metadata


def _entry(name: str, described: Any, frame: memoryview) -> Entry:
    if not is_name(name):
        raise FormatError(f"cannot read the arrays: {name!r} cannot be the name of one")
    with reading(f'array "{name}"'):
        entry = Entry(_TYPES[described["dtype"]], tuple(described["shape"]), frame)
        np.broadcast_to(np.zeros((), entry.dtype), entry.shape)
        count, info = math.prod(entry.shape), frame_info(frame)
        want = (entry.type_name, count)
        if entry.type_name not in _abi.DTYPES:
            want = ("uint8", count * entry.dtype.itemsize)
        if (info.dtype, info.count) != want:
            raise FormatError(f"its frame holds {info.count} {info.dtype} values, not {want[1]} {want[0]}")
        check_frame(frame)
    return entry


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise FormatError(f"cannot read {what}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"cannot read {what}, which is damaged or malformed: {error!r}") from None


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
