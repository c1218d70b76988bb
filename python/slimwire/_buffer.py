"""NumPy arrays, torch tensors and CUDA arrays, as the pointers that the C library takes."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from .errors import ArgumentError

Array = TypeVar("Array")
"""A NumPy array, a torch tensor, or an array with `__cuda_array_interface__`."""

Bytes: TypeAlias = "bytes | bytearray | memoryview | NDArray[np.uint8]"
Shape: TypeAlias = int | Sequence[int]

FLOATS = _abi.DTYPES[:4]
_CODES = {name: code for code, name in enumerate(_abi.DTYPES)}
_NUMPY_NAMES = {np.dtype(name): name for name in _abi.DTYPES if name != "bfloat16"}


def is_tensor(value: Any) -> bool:
    # A program that has not imported torch has no tensors.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_code(dtype: Any) -> int:
    """The slw_dtype of a name, or of a NumPy or torch type."""
    if not isinstance(dtype, str):
        is_torch = str(dtype).startswith("torch.")
        dtype = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    return _convert.result(_abi.Int, _abi.core.dtype_parse, dtype)


def as_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"the shape is {sizes}, but no size may be negative")
    return sizes


def as_bytes(data: Bytes) -> tuple[Any, int]:
    """A pointer that keeps `data` alive, and its size."""
    if isinstance(data, bytes):
        return data, len(data)
    view = memoryview(data)  # type: ignore[arg-type]
    array = np.frombuffer(view if view.c_contiguous and view.nbytes else view.tobytes(), np.uint8)
    return array, array.size


def as_numpy(value: Any, dtype: Any, name: str) -> NDArray[Any]:
    """A contiguous host array of `dtype`, for small arguments. Refuses integers that would change."""
    if is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    given = np.asarray(value)
    is_integer = np.dtype(dtype).kind in "iu"
    if given.size and given.dtype.kind not in ("iu" if is_integer else "biuf"):
        if is_integer or given.dtype.name != "bfloat16":
            raise TypeError(f"{name} must hold {'integers' if is_integer else 'reals'}, not {given.dtype}")
    with np.errstate(over="ignore"):
        array = np.require(given, dtype, ["C", "A"])
    if is_integer and array is not given and not np.array_equal(array, given):
        raise ArgumentError(f"{name} holds {given[array != given].flat[0]}, which does not fit {array.dtype}")
    return array


class Buffer:
    """An array's values in C order: its own memory if that is contiguous, and otherwise a copy.

    After C has written to it, `finish()` carries any copy back.
    """

    pointer: int
    shape: tuple[int, ...]
    type_name: str
    on_gpu = False
    device: int | None = None
    """The GPU, if the array says which."""
    stream: int | None = None

    element_type: str | None = None
    """Its type's name if C has no such type, and so takes its bytes."""
    scale = 1
    """How many of C's values make one of the array's."""

    def __init__(
        self, array: Any, name: str = "the array", *, write: bool = False, any_type: bool = False
    ) -> None:
        self.array = array
        self._name = name
        self._write = write
        self._any_type = any_type
        if is_tensor(array):
            self._from_tensor(array)
        elif hasattr(array, "__cuda_array_interface__"):
            self._from_cuda_interface(array.__cuda_array_interface__)
        else:
            self._from_numpy(array)
        if self.type_name not in _CODES:
            self._take_as_bytes()
        self.dtype = _CODES.get(self.type_name, _CODES["uint8"])
        self.count = math.prod(self.shape)

    def _take_as_bytes(self) -> None:
        if not self._any_type:
            raise TypeError(
                f"{self._name} holds {self.type_name}, but must hold one of {', '.join(_abi.DTYPES)}"
            )
        if getattr(self._dtype, "hasobject", False) or getattr(self._source, "is_quantized", False):
            raise TypeError(
                f"{self._name} holds {self.type_name}, whose bytes are not the whole of its values"
            )
        self.element_type, self.scale = self.type_name, self._dtype.itemsize

    def _from_numpy(self, array: Any) -> None:
        if self._write and not isinstance(array, np.ndarray):
            raise TypeError(f"{self._name} must be an array or a tensor, not {type(array).__name__}")
        if hasattr(array, "mask") and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{self._name} has a mask, which would be lost: pass its filled() values")
        if isinstance(array, bytes):
            array = memoryview(array)
        self._source = array = np.asarray(array)
        self._check_writable(not array.flags.writeable, array.shape, array.strides)
        if not (array.flags.c_contiguous and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        self._dense = array
        self.pointer, self.shape = array.ctypes.data, array.shape
        self._dtype: Any = array.dtype
        self.type_name = _NUMPY_NAMES.get(array.dtype) or str(array.dtype)

    def _from_tensor(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        if tensor.layout != torch.strided or tensor.is_nested or tensor.device.type not in ("cpu", "cuda"):
            raise TypeError(
                f"{self._name} must be a dense CPU or CUDA tensor, not {tensor.layout} on {tensor.device}"
            )
        self._source = tensor.detach() if tensor.requires_grad else tensor
        self._check_writable(False, tensor.shape, tensor.stride())
        self._dense = self._source.resolve_conj().resolve_neg().contiguous()
        self.pointer, self.shape = self._dense.data_ptr(), tuple(tensor.shape)
        if not self.pointer and tensor.numel():
            raise TypeError(f"{self._name} is a {type(tensor).__name__} with no memory of its own")
        self._dtype, self.type_name = tensor.dtype, str(tensor.dtype).removeprefix("torch.")
        if tensor.is_cuda:
            self.on_gpu, self.device = True, tensor.device.index
            self.stream = torch.cuda.current_stream(tensor.device).cuda_stream

    def _from_cuda_interface(self, interface: dict[str, Any]) -> None:
        self._source = self._dense = self.array
        (self.pointer, read_only), self.shape = interface["data"], tuple(interface["shape"])
        dtype = np.dtype(interface["typestr"])
        dense = [dtype.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        strides = interface.get("strides") or dense
        gaps = any(size > 1 and a != b for size, a, b in zip(self.shape, strides, dense, strict=True))
        if (gaps and 0 not in self.shape) or not dtype.isnative:
            raise ArgumentError(f"{self._name} is on a GPU and is no torch tensor, so it must be contiguous")
        self._check_writable(read_only, self.shape, strides)
        self._dtype = dtype
        self.type_name, self.on_gpu, self.stream = str(dtype), True, interface.get("stream")

    def _check_writable(self, read_only: bool, shape: Sequence[int], strides: Sequence[int]) -> None:
        if not self._write or 0 in shape:
            return
        if read_only:
            raise ArgumentError(f"{self._name} is read-only")
        if 0 in strides and any(size > 1 and not step for size, step in zip(shape, strides, strict=True)):
            raise ArgumentError(f"{self._name} is a broadcast view, whose values share memory")

    def finish(self) -> None:
        if self._write and self._dense is not self._source:
            self._source[...] = self._dense

    def output(self, out: Any, shape: tuple[int, ...]) -> Buffer:
        """Where a result goes: `out`, in any shape of that size, or a new array of this one's kind."""
        if out is not None:
            target = Buffer(out, "out", write=True, any_type=self._any_type)
            if (target.type_name, target.count) != (self.type_name, math.prod(shape)):
                raise ArgumentError(
                    f"out holds {target.count} {target.type_name} values, "
                    f"but the result has {math.prod(shape)} {self.type_name} values"
                )
            if target.on_gpu != self.on_gpu:
                raise ArgumentError("only one of the array and out is on a GPU")
            return target
        if is_tensor(self._dense):
            return Buffer(self._dense.new_empty(shape), write=True, any_type=self._any_type)
        if self.on_gpu:
            raise ArgumentError(f"slimwire cannot allocate a {type(self.array).__name__}: pass `out`")
        return Buffer(np.empty(shape, self._dense.dtype), write=True, any_type=self._any_type)

    def on_host(self) -> Buffer:
        if self.on_gpu:
            raise ArgumentError(f"{self._name} is on a GPU, but this call takes host memory")
        return self

    def on_device(self) -> AbstractContextManager[Any]:
        """Makes the array's GPU the current one."""
        return nullcontext() if self.device is None else sys.modules["torch"].cuda.device(self.device)

    def overlaps(self, other: Any, size: int) -> bool:
        """Whether it shares memory with the bytes that `as_bytes()` gave."""
        if isinstance(other, bytes) or self.on_gpu:
            return False
        start = other.ctypes.data
        return bool(start < self.pointer + self._dense.nbytes and self.pointer < start + size)
