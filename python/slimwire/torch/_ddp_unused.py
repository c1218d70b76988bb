"""The residuals of parameters that no rank of DDP used."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ._route import Route
from ._state import State, is_in_backward


class Unused:
    """DDP drops the result for a parameter that no rank used, so the residual that was sent in it goes back."""

    def __init__(self, ddp: DistributedDataParallel, state: State, routes: Mapping[Any, Route]) -> None:
        # DDP's reducer holds the hook where Python's collector cannot see it.
        self._ddp, self._state, self._routes = weakref.proxy(ddp), state, routes
        self._indices = _reducer_indices(ddp)
        self._sent: dict[torch.Tensor, torch.Tensor | None] = {}
        """Where a gradient is a view of its bucket, and so gets the result regardless, a copy of it."""

    def before(self, parameters: Iterable[torch.Tensor]) -> None:
        is_view = self._ddp.gradient_as_bucket_view and is_in_backward()
        for parameter in parameters:
            if self._routes[parameter].start_residual():
                gradient = parameter.grad if is_view else None
                self._sent[parameter] = None if gradient is None else gradient.clone()

    def after(self) -> None:
        """DDP knows what the ranks used only once it has written the gradients."""
        sent, self._sent = self._sent, {}
        if not sent:
            return
        undo = partial(self._undo, self._ddp.reducer._get_local_used_map())
        if is_in_backward() and not getattr(self._ddp, "require_manual_backward_finalization", False):
            undo(sent)
        else:
            # That is later if this rank has joined, or if the user says when. By then a view has been used.
            self._state._postponed = partial(undo, {each: None for each in sent if sent[each] is None})

    def _undo(self, uses: torch.Tensor, sent: Mapping[torch.Tensor, torch.Tensor | None]) -> None:
        counts = uses.tolist()
        unused = [parameter for parameter in sent if not counts[self._indices[parameter]]]
        self._state._roll_back(self._routes[parameter] for parameter in unused)
        for parameter in unused:
            if parameter.grad is not None and (gradient := sent[parameter]) is not None:
                parameter.grad.copy_(gradient)


def _reducer_indices(ddp: DistributedDataParallel) -> dict[torch.Tensor, int]:
    """The order in which DDP took its parameters. Only its buckets say which were trainable then."""
    held = {each for bucket in ddp.reducer._get_zeros_like_grad_buckets() for each in bucket.parameters()}
    order = dict.fromkeys(
        parameter
        for prefix, module in ddp.module.named_modules()
        for name, parameter in module.named_parameters(recurse=False)
        if parameter in held and f"{prefix}.{name}" not in ddp.parameters_to_ignore
    )
    return {parameter: index for index, parameter in enumerate(order)}
