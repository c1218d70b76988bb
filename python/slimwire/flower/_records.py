"""What the mod and the strategy put into Flower's records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

CONTROL = "slimwire"
"""The ConfigRecord that only the mod and the strategy see."""

OUT_OF_STEP = "slimwire needs the whole model"

# A client without the mod fails with this in its message.
_STYPE = "slimwire (needs slimwire.flower.compression_mod)"


def from_packets(packets: Iterable[bytes]) -> ArrayRecord:
    return ArrayRecord({str(i): Array("uint8", (len(data),), _STYPE, data) for i, data in enumerate(packets)})


def to_packets(record: ArrayRecord) -> list[bytes]:
    return [array.data for array in record.values()]


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def to_arrays(record: ArrayRecord) -> dict[str, NDArray[Any]]:
    return {name: array.numpy() for name, array in record.items()}
