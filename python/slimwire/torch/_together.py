"""Steps that all the ranks of a job take together, so that a failure on one leaves no other waiting."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch.distributed as dist

from ..errors import Error

Value = TypeVar("Value")


def place() -> tuple[int, int]:
    """This process's rank, and the number of ranks, also without torch.distributed."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def from_all(value: Value) -> list[Value]:
    """Collective. Each rank's value."""
    values: list[Any] = [value] * place()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def together(purpose: str) -> Iterator[None]:
    """Collective. Waits until all ranks have run the block, and raises on all of them if it raised on any."""
    try:
        yield
    except Exception as error:
        from_all(f"{type(error).__name__}: {error}")
        raise
    for rank, failure in enumerate(from_all("")):
        if failure:
            raise Error(f"rank {rank} could not {purpose}: {failure}")
