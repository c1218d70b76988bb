"""Trains the small language model with slimwire.torch.LocalSteps. docs/quality.md has the method."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

import slimwire
from slimwire.torch import LocalSteps

from . import training
from .ranks import Ranks

TOP_1, TOP_3 = "topk_int8:ratio=0.01", "topk_int8:ratio=0.03"


class Method(NamedTuple):
    codec: str
    options: Mapping[str, Any]
    """For LocalSteps. With none, the ranks average each step's gradient instead."""


METHODS = {
    "exact": Method("none", {}),
    "hook": Method(TOP_1, {}),
    "top1": Method(TOP_1, {"every": 1}),
    "top1-momentum": Method(TOP_1, {"every": 1, "outer_momentum": 0.5}),
    "top1-senders": Method(TOP_1, {"every": 1, "average": "senders"}),
    "top1-at-once": Method(TOP_1, {"every": 1, "average": "senders", "overlap": 0}),
    "dense": Method("none", {"every": 10}),
    "top3": Method(TOP_3, {"every": 10}),
    "top3-momentum": Method(TOP_3, {"every": 10, "outer_momentum": 0.5}),
    "top3-senders": Method(TOP_3, {"every": 10, "average": "senders"}),
}


def held_out_loss(method: Method, seed: int, steps: int) -> float:
    if not method.options:
        return training.held_out_loss(method.codec, seed, steps, bfloat16=False)
    first, batches = training.start(seed, steps, bfloat16=False)
    ranks = Ranks(training.RANKS)
    models = [copy.deepcopy(first) for _ in ranks.comms]

    def wrap(model: nn.Module, comm: slimwire.Comm) -> LocalSteps:
        adam = torch.optim.AdamW(model.parameters(), fused=True)
        return LocalSteps(model, adam, method.codec, comm=comm, **method.options)

    optimizers = list(ranks.threads.map(wrap, models, ranks.comms))
    for step, batch in enumerate(batches):
        for model, optimizer, rows in zip(models, optimizers, batch, strict=True):
            optimizer.zero_grad()
            model(rows).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.param_groups[0]["lr"] = training.learning_rate(step, steps)
        # A step may wait for the other ranks'.
        list(ranks.threads.map(LocalSteps.step, optimizers))
    list(ranks.threads.map(LocalSteps.synchronize, optimizers))
    return training.evaluate(models[0])
