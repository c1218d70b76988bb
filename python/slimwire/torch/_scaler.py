"""Finds the GradScaler that scaled the loss of the backward pass under way.

A communication hook sees scaled gradients but not their scale, and PyTorch keeps no list of scalers. So
`GradScaler.scale` is wrapped, and each loss that it returns names its scaler when a backward pass reaches it.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.amp import GradScaler

_wrappers: set[Callable[..., Any]] = set()


class _Pass:
    """Only autograd's list of final callbacks holds it, so it ends with its pass, even one that fails."""

    # Not thread-local: on a GPU, autograd runs hooks on threads of its own.
    latest: Callable[[], _Pass | None] = staticmethod(lambda: None)

    def __init__(self, scaler: GradScaler) -> None:
        self.scaler = scaler

    def __call__(self) -> None:
        pass


def of_this_pass() -> GradScaler | None:
    latest = _Pass.latest()
    return None if latest is None else latest.scaler


def watch(kind: type[GradScaler] = GradScaler) -> None:
    """Wraps `scale` once, and also in the subclasses that override it."""
    scale = vars(kind).get("scale")
    if scale is not None and scale not in _wrappers:
        mark = torch.compiler.disable(_mark)  # type: ignore[no-untyped-call]

        @functools.wraps(scale)
        def marking_scale(self: GradScaler, *arguments: Any, **keywords: Any) -> Any:
            scaled = scale(self, *arguments, **keywords)
            return mark(scaled, self) if self.is_enabled() else scaled

        _wrappers.add(marking_scale)
        kind.scale = marking_scale  # type: ignore[method-assign]
    for subclass in kind.__subclasses__():
        watch(subclass)


def _mark(scaled: Any, scaler: GradScaler) -> Any:
    if isinstance(scaled, torch.Tensor):
        if scaled.requires_grad:
            scaled.register_hook(functools.partial(_begin_pass, scaler))  # type: ignore[no-untyped-call]
        return scaled
    marked = (_mark(each, scaler) for each in scaled)
    return type(scaled)(marked) if isinstance(scaled, list | tuple) else marked


def _begin_pass(scaler: GradScaler, gradient: torch.Tensor) -> None:
    this = _Pass(scaler)
    torch.autograd.Variable._execution_engine.queue_callback(this)
    _Pass.latest = weakref.ref(this)
