"""What the engine needs of one rank's part of a model."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from transformers import DynamicCache, LlamaForCausalLM

import slimwire


class Part(ABC):
    """Takes over a model, and keeps only this rank's weights of it."""

    worker: slimwire.Worker | None = None
    """Moves the activations, through host memory. Without one the part only computes, as when it is timed."""
    worker_options: dict[str, Any]
    """This rank's shard of the logits, and the transfers of a step for the scheduler to price."""
    time_op: str
    """How the ranks' times make up a step's: "sum" if they take turns, and "max" if they work at once."""

    def __init__(self, model: LlamaForCausalLM, comm: slimwire.Comm) -> None:
        self.model, self.comm = model, comm

    @abstractmethod
    def forward(self, tokens: torch.Tensor, cache: DynamicCache, rows: int) -> torch.Tensor:
        """Runs the tokens that follow those in `cache`. Returns this rank's logits of the last `rows`."""

    def share(self, count: int, what: str) -> slice:
        """This rank's range of `count` things. They need not divide evenly."""
        rank, ranks = self.comm.rank, self.comm.ranks
        if count < ranks:
            raise ValueError(f"{ranks} ranks cannot share the model's {count} {what}")
        return slice(count * rank // ranks, count * (rank + 1) // ranks)
