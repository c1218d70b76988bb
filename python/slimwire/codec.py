"""Frames: compressed arrays that decode with no other knowledge."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from ._abi import core, cuda
from ._buffer import Array, Buffer, Bytes, Shape, as_bytes, as_shape, dtype_code
from ._ffi import text
from .errors import ArgumentError, FormatError
from .feedback import Feedback, handle_of

MAX_UNASKED_COUNT = 1 << 32


@dataclass(frozen=True)
class FrameInfo:
    codec: str
    dtype: str
    count: int
    size: int
    """Bytes in the whole frame."""


def frame_size(codec: str, count: int, dtype: Any = "float32") -> int:
    """The exact size of the frame of `count` values, whatever they are."""
    return _convert.result(_abi.Size, core.frame_size, codec, count, dtype_code(dtype))


def frame_info(frame: Bytes) -> FrameInfo:
    """Reads a frame's header, for which 32 bytes are enough. The checksum is left for decoding to check."""
    info = _abi.FrameInfo()
    core.frame_inspect(*as_bytes(frame), info)
    return FrameInfo(text(info.codec), _abi.DTYPES[info.dtype], info.count, info.size)


def encode(array: Any, codec: str, *, feedback: Feedback | None = None) -> bytes:
    """Compresses an array or tensor with a single codec, such as "int8" or "topk_int8:ratio=0.01"."""
    source = Buffer(array)
    residual = handle_of(feedback)
    # Nobody else has seen these bytes yet, so C may fill them.
    frame = bytes(_convert.result(_abi.Size, core.frame_size, codec, source.count, source.dtype))
    call = _abi.Call(codec=codec, feedback=residual, stream=source.stream)
    function = cuda.cuda_encode if source.on_gpu else core.encode
    with source.on_device(), residual.lock if residual else nullcontext():
        function(source.pointer, source.count, source.dtype, frame, len(frame), None, call)
    return frame


@overload
def decode(frame: Bytes, shape: Shape | None = None, *, dtype: Any = None) -> NDArray[Any]: ...
@overload
def decode(frame: Bytes, *, out: Array) -> Array: ...
def decode(frame: Bytes, shape: Shape | None = None, *, dtype: Any = None, out: Any = None) -> Any:
    """Checks a frame and decodes it into `out`, which may be a tensor, or else into a new NumPy array.

    Floats decode to any float type. By default they keep theirs, but bfloat16 becomes float32.
    A small frame can claim a huge count, so give `shape` or `out` for frames from strangers.
    """
    if out is None:
        out = _allocate(frame, shape, dtype)
    elif shape is not None or dtype is not None:
        raise TypeError("decode() takes the shape and type from `out`, so give it alone")
    target, data, size = _open(frame, out)
    if target.on_gpu:
        with target.on_device():
            cuda.cuda_decode(data, size, target.pointer, target.count, target.dtype, target.stream)
    else:
        core.decode(data, size, target.pointer, target.count, target.dtype)
    target.finish()
    return out


def decode_add(frame: Bytes, out: Array, weight: float = 1.0) -> Array:
    """Adds `weight` times a frame to the float32 values of `out`. Top-k touches only the values it holds."""
    target, data, size = _open(frame, out)
    if target.type_name != "float32":
        raise TypeError(f"out holds {target.type_name}, but sums are made in float32")
    core.decode_add(data, size, weight, target.on_host().pointer, target.count)
    target.finish()
    return out


def _open(frame: Bytes, out: Any) -> tuple[Buffer, Any, int]:
    target = Buffer(out, "out", write=True)
    data, size = as_bytes(frame)
    if target.overlaps(data, size):
        raise ArgumentError("out shares memory with the frame")
    return target, data, size


def _allocate(frame: Bytes, shape: Shape | None, dtype: Any) -> NDArray[Any]:
    info = frame_info(frame)
    size = as_bytes(frame)[1]
    if size != info.size:
        fault = "cut short" if size < info.size else "too long"
        raise FormatError(f"the frame is {fault}: it has {size} bytes, but its header calls for {info.size}")
    if shape is None and info.count > MAX_UNASKED_COUNT:
        raise FormatError(f"the frame holds {info.count} values; to decode so many, give `shape` or `out`")
    shape = as_shape(info.count if shape is None else shape)
    if math.prod(shape) != info.count:
        raise ArgumentError(f"the frame holds {info.count} values, but the shape is {shape}")
    if dtype is None:
        dtype = "float32" if info.dtype == "bfloat16" else info.dtype
    elif isinstance(dtype, str):
        dtype = _abi.DTYPES[dtype_code(dtype)]
    try:
        return np.empty(shape, dtype)
    except TypeError:
        raise TypeError(f"NumPy has no type {dtype}: pass a tensor of that type as `out`") from None
