"""Named arrays on the host, each in its own type, and arithmetic that gives the same bits at every site.

A type that NumPy lacks is held as its bits, in a structured type whose one field has the type's name.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _abi
from .._buffer import is_tensor
from ..codec import encode
from ..errors import ArgumentError

Arrays: TypeAlias = dict[str, NDArray[Any]]

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
_FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
_NATIVE = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)
TYPES: dict[str, np.dtype[Any]] = {
    "bfloat16": BFLOAT16,
    **{name: np.dtype([(name, np.uint8)]) for name in _FLOAT8},
    **{name: np.dtype(name) for name in _NATIVE.split()},
}

_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")


def is_name(name: Any) -> bool:
    """Whether a packed file can hold it."""
    return (
        isinstance(name, str) and name not in ("__slimwire__", "__metadata__") and not _NO_TEXT.search(name)
    )


def type_name(dtype: np.dtype[Any]) -> str:
    return dtype.names[0] if dtype.names and dtype == TYPES.get(dtype.names[0]) else dtype.name


def host_arrays(arrays: Mapping[str, Any]) -> Arrays:
    """Contiguous arrays, which may share memory with `arrays`."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"the arrays must be a dict with a name for each, not {type(arrays).__name__}")
    return {name: host_array(name, array) for name, array in arrays.items()}


def host_array(name: str, array: Any) -> NDArray[Any]:
    if not is_name(name):
        raise ArgumentError(f"{name!r} cannot be the name of an array")
    if is_tensor(array):
        dtype = tensor_type(name, array)
        if dtype.names:
            torch = sys.modules["torch"]
            words = torch.int16 if dtype.itemsize == 2 else torch.uint8
            array = array.detach().resolve_neg().view(words).numpy(force=True).view(dtype)
        else:
            array = array.numpy(force=True)
    array = np.asarray(array)
    own = TYPES.get(type_name(array.dtype))
    if own is None:
        raise TypeError(f'array "{name}" holds {array.dtype}, but must hold numbers or bools')
    return np.asarray(array.view(own) if own.names else array, own, order="C")


def tensor_type(name: str, tensor: Any) -> np.dtype[Any]:
    # Gathering here would hang, since usually one rank alone publishes.
    if hasattr(tensor, "to_local") or hasattr(tensor, "local_shards"):
        raise TypeError(
            f'array "{name}" is a {type(tensor).__name__}, of which this rank holds only a part. On every rank, '
            "call torch.distributed.checkpoint.state_dict.get_model_state_dict(model, "
            "options=StateDictOptions(full_state_dict=True, cpu_offload=True)), and use rank 0's result"
        )
    dtype = TYPES.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None:
        raise TypeError(f'array "{name}" holds {tensor.dtype}, but must hold numbers or bools')
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether lossy codecs take the type."""
    return dtype.kind == "f" or dtype == BFLOAT16


def is_float_like(array: NDArray[Any] | None, shape: tuple[int, ...]) -> bool:
    return array is not None and is_float(array.dtype) and array.shape == shape


def widened_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == BFLOAT16 else dtype


def widen(array: NDArray[Any]) -> NDArray[Any]:
    """bfloat16 as float32, and any other array as it is."""
    if array.dtype != BFLOAT16:
        return array
    return np.asarray(np.left_shift(bits(array), 16, dtype=np.uint32)).view(np.float32).reshape(array.shape)


def narrow(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Rounds floats to `dtype`."""
    with np.errstate(all="ignore"):
        array = np.asarray(values, widened_type(dtype), order="C")
    if dtype != BFLOAT16:
        return array
    frame = encode(array.reshape(-1), "bfloat16")
    return np.frombuffer(frame, BFLOAT16, array.size, _abi.FRAME_HEADER_SIZE).reshape(array.shape)


def combine(operation: np.ufunc, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Works in float32, or in float64 if either side is."""
    a, b = widen(a), widen(b)
    with np.errstate(all="ignore"):
        return np.asarray(operation(a, b, dtype=np.result_type(np.float32, a.dtype, b.dtype)))


def dot(a: NDArray[Any], b: NDArray[Any]) -> float:
    with np.errstate(all="ignore"):
        return float(np.einsum("i,i->", a.reshape(-1), b.reshape(-1), dtype=np.float64))


def bits(array: NDArray[Any]) -> NDArray[Any]:
    """A flat view whose items are equal just where their bits are."""
    return array.reshape(-1).view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def is_same(array: NDArray[Any], other: NDArray[Any] | None) -> bool:
    if other is None or (array.dtype, array.shape) != (other.dtype, other.shape):
        return False
    return np.array_equal(bits(array), bits(other))
