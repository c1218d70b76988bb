"""Frames: compressed arrays that decode with no other knowledge."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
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
    """What a frame's header says."""

    codec: str
    dtype: str
    count: int
    size: int
    """Bytes in the whole frame."""


@dataclass(frozen=True)
class CodecInfo:
    """A codec's traits, for float32 input."""

    codec: str
    """In its canonical spelling."""
    bits: float
    """For each value of a long array, with scales and indices."""
    expected_error: float
    """The relative L2 error of one encoding, for Gaussian or heavy-tailed values, whichever is worse."""
    error_bound: float
    bound_kind: str
    """What the bound is a fraction of: each "value", its block's "peak", or the norm of a "block"."""
    overflows_from: float
    """The least magnitude that becomes infinite, or infinity."""
    needs_feedback: bool
    """It loses too much of a gradient to train without a residual."""
    is_sparse: bool


def codec_info(codec: str) -> CodecInfo:
    """The traits of a single codec, such as "rot4" or "topk_int8:ratio=0.01"."""
    info = _abi.CodecInfo()
    core.codec_inspect(codec, info)
    return replace(
        _convert.read(CodecInfo, info),
        bound_kind=_abi.BOUND_KINDS[info.bound_kind],
        needs_feedback=bool(info.needs_feedback),
        is_sparse=bool(info.is_sparse),
    )


def frame_size(codec: str, shape: Shape, dtype: Any = "float32") -> int:
    """The exact size of the frame of an array with this shape or count, whatever its values."""
    return _frame_size(codec, as_shape(shape), dtype_code(dtype))


def _frame_size(codec: str, shape: tuple[int, ...], dtype: int) -> int:
    size = _convert.result(_abi.Size, core.frame_size, codec, math.prod(shape), dtype)
    return size if len(shape) == 1 else size + 8 * len(shape)


def check_frame(frame: Bytes) -> None:
    """Raises FormatError if decoding would."""
    core.frame_check(*as_bytes(frame))


def frame_info(frame: Bytes) -> FrameInfo:
    """Reads a frame's header, for which 32 bytes are enough. The checksum is left for decoding to check."""
    info = _abi.FrameInfo()
    core.frame_inspect(*as_bytes(frame), info)
    return FrameInfo(text(info.codec), _abi.DTYPES[info.dtype], info.count, info.size)


def encode(array: Any, codec: str, *, feedback: Feedback | None = None) -> bytes:
    """Compresses an array or tensor with a single codec, such as "int8" or "topk_int8:ratio=0.01".

    The frame holds the shape too, unless the array is flat.
    """
    source = Buffer(array)
    if len(source.shape) > _abi.FRAME_MAX_DIMS:
        raise ArgumentError(
            f"the array has {len(source.shape)} dimensions, but a frame at most {_abi.FRAME_MAX_DIMS}"
        )
    residual = handle_of(feedback)
    # Nobody else has seen these bytes yet, so C may fill them.
    frame = bytes(_frame_size(codec, source.shape, source.dtype))
    size = np.zeros(1, np.uintp)
    call = _abi.Call(codec=codec, feedback=residual, stream=source.stream)
    function = cuda.cuda_encode if source.on_gpu else core.encode
    with source.on_device(), residual.lock if residual else nullcontext():
        function(source.pointer, source.count, source.dtype, frame, len(frame), size, call)
    if len(source.shape) != 1:
        core.frame_add_shape(frame, len(frame), size, np.array(source.shape, np.uintp), len(source.shape))
    return frame


@overload
def decode(frame: Bytes, shape: Shape | None = None, *, dtype: Any = None) -> NDArray[Any]: ...
@overload
def decode(frame: Bytes, *, out: Array) -> Array: ...
def decode(frame: Bytes, shape: Shape | None = None, *, dtype: Any = None, out: Any = None) -> Any:
    """Checks a frame and decodes it into `out`, which may be a tensor, or else into a new NumPy array.

    The shape is by default the one that was encoded. So is the type, but bfloat16 becomes float32; floats
    decode to any float type. A small frame can claim a huge count, so for frames from strangers give
    `shape` or `out`. Without either, more than 2^32 values are refused.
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
    """Adds `weight` times a frame to float32 values in host memory. Top-k touches only those it holds."""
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
    stored = np.zeros(_abi.FRAME_MAX_DIMS, np.uintp)
    dims = _convert.result(_abi.Int, core.frame_shape, *as_bytes(frame), stored)
    if shape is None and info.count > MAX_UNASKED_COUNT:
        raise FormatError(f"the frame holds {info.count} values; to decode so many, give `shape` or `out`")
    shape = as_shape(stored[:dims].tolist() if shape is None else shape)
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
    except ValueError as error:
        raise FormatError(f"NumPy cannot hold the frame's shape {shape}: {error}") from None
