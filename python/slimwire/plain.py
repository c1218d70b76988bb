"""Plain payloads: the untagged layouts that Python compressors for federated and split learning exchange.

The modes are "float32", "float16", "int8", "topk" and "topk_int8". The reader must know the mode and shape.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from ._abi import core
from ._buffer import Bytes, Shape, as_bytes, as_numpy, as_shape

__all__ = ["compress", "decompress", "size"]


def size(count: int, mode: str, ratio: float = 0.5) -> int:
    """The exact size of the payload of `count` values."""
    return _convert.result(_abi.Size, core.plain_size, mode, ratio, count)


def compress(array: Any, mode: str, ratio: float = 0.5) -> bytes:
    """Encodes an array or tensor, after rounding it to float32. `ratio` is the fraction that top-k keeps."""
    values = as_numpy(array, np.float32, "the array")
    payload = bytes(size(values.size, mode, ratio))
    core.plain_encode(mode, ratio, values, values.size, payload, len(payload), None)
    return payload


def decompress(data: Bytes, shape: Shape, mode: str) -> NDArray[np.float32]:
    values = np.empty(as_shape(shape), np.float32)
    core.plain_decode(mode, *as_bytes(data), values, values.size)
    return values
