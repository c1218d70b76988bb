"""How one rank's residual relates to its parameter's gradient, so that it can move to other ranks.

A residual is in the units of a collective's input. What the optimizer has yet to get, the *debt*, is the sum of
all ranks' residuals, each divided as that input is on its way to the gradient. Under DDP that is their mean.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch


class Layout(NamedTuple):
    """Its fields are saved in checkpoints."""

    parameter: str
    part: str
    """Which part of the parameter tensor parallelism gave this rank, or empty for all of it."""
    shape: list[int]
    """Of that part. It is padded along `dim`, and cut there into equal `shards`."""
    dim: int
    shards: int
    shard: int | None
    """The shard that the residual covers, or None if it covers all of them, one after another."""
    holders: int
    """How many ranks have a residual for the same values."""
    divisor: float
    """What the collective's input is divided by on its way to the gradient."""

    @classmethod
    def whole(cls, parameter: str, count: int, ranks: int) -> Layout:
        """For an average of whole gradients."""
        return cls(parameter, "", [count], 0, 1, None, ranks, float(ranks))

    @property
    def size(self) -> int:
        """The number of values in the residual."""
        return math.prod(self._shard_shape) * (self.shards if self.shard is None else 1)

    @property
    def ranks(self) -> int:
        """How many ranks average this gradient together."""
        return self.holders * (1 if self.shard is None else self.shards)

    def debt(self, residual: torch.Tensor) -> torch.Tensor:
        """This rank's term of the debt, flat. What a codec left in the padding belongs to no weight."""
        shards = residual.view(self.shards if self.shard is None else 1, *self._shard_shape).unbind()
        if self.shard is not None:
            zeros = torch.zeros_like(shards[0])
            shards = tuple(shards[0] if index == self.shard else zeros for index in range(self.shards))
        return torch.cat(shards, self.dim).narrow(self.dim, 0, self.shape[self.dim]).flatten() / self.divisor

    def residual(self, debt: torch.Tensor) -> torch.Tensor:
        """This rank's equal share of the whole debt."""
        shape = self._shard_shape
        shape[self.dim] *= self.shards
        padded = debt.new_zeros(shape)
        padded.narrow(self.dim, 0, self.shape[self.dim]).copy_(debt.view(self.shape))
        shards = padded.tensor_split(self.shards, self.dim)
        own = torch.stack(shards) if self.shard is None else shards[self.shard]
        return own.flatten() * (self.divisor / self.holders)

    @property
    def _shard_shape(self) -> list[int]:
        return [-(-size // self.shards) if dim == self.dim else size for dim, size in enumerate(self.shape)]
