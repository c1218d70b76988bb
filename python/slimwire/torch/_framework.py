"""What the Trainer, Lightning and accelerate layers share: starting compression, and saving and resuming it."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ..comm import CommOptions
from . import _alone, _snapshot, _snapshot_store, compress
from ._policy import candidates
from ._snapshot import Snapshot
from ._state import State
from ._together import place, together


class Compression:
    """`state` is None before `start()`, and in a single process, which has nothing to send."""

    def __init__(self, codec: str, options: Mapping[str, Any]) -> None:
        # Checked here, so that a wrong option shows at once, even in a single process, which never calls compress().
        known = {*inspect.signature(compress).parameters, *CommOptions.__annotations__} - {"model", "options"}
        for name in options.keys() - known:
            raise TypeError(f'"{name}" is not an option of compress(), which has {", ".join(sorted(known))}')
        candidates(codec)
        self.state: State | None = None
        self._options = {"codec": codec, **options}
        self._scaler: torch.amp.GradScaler | None = None
        self._payments: list[_alone.Payment] = []
        # Weak, so that a DDP wrapper that the framework drops takes its hooks off the parameters.
        self._wrapper: weakref.ref[torch.nn.Module] | None = None
        self._module: weakref.ref[torch.nn.Module] | None = None

    @property
    def module(self) -> torch.nn.Module | None:
        """The model that was last started, without DDP's and torch.compile's wrappers."""
        return self._module() if self._module else None

    def start(self, model: torch.nn.Module, scaler: torch.amp.GradScaler | None) -> None:
        """Collective. For the start of each training run, with the model as the framework has wrapped it."""
        wrapper = getattr(model, "_orig_mod", model)
        module = wrapper.module if isinstance(wrapper, DistributedDataParallel | DataParallel) else wrapper
        if self._wrapper and self._wrapper() is wrapper:
            return
        # Lightning makes a new DDP wrapper for each fit(), and so may Trainer for each batch size that it tries.
        before = self.state if self.module is module and wrapper is not module else None
        self.state, self._scaler = None, self._options.get("scaler") or scaler
        if place()[1] > 1 or any(isinstance(each, DTensor) for each in model.parameters()):
            options: dict[str, Any] = {**self._options, "scaler": self._scaler}
            self.state = compress(model, **options)
            _warn_of_unmanaged(module, self.state)
            if before:
                _snapshot.take_back(self.state, _snapshot.take(before))
        self._wrapper, self._module = weakref.ref(wrapper), weakref.ref(module)

    def restore(self, snapshots: Sequence[Snapshot]) -> None:
        """Collective, after `start()`."""
        if self.state:
            _snapshot.restore(self.state, snapshots)
        elif self.module is not None:
            for payment in self._payments:
                payment.cancel()
            self._payments = _alone.pay(self.module, snapshots, self._scaler)

    def gather(self) -> list[Snapshot]:
        """Collective. Empty except on rank 0."""
        return _snapshot_store.gather(self._take(self.state)) if self.state else []

    def save(self, folder: Path, is_saver: bool) -> None:
        """Collective, unless all ranks have the same state. `is_saver` ranks write the framework's own files."""
        if self.state is None:
            # A callback that never started must leave alone the folder that another has just written.
            if is_saver and self.module is not None:
                _snapshot_store.remove(folder)
        elif _is_same_on_all_ranks(self.state):
            # Many accelerate scripts save from the main process alone.
            if is_saver:
                _snapshot_store.write_for_all(folder, _snapshot.take(self.state))
        else:
            _snapshot_store.write(folder, self._take(self.state), is_saver)

    def load(self, folder: Path) -> None:
        """Collective, after `start()`."""
        self.restore(_snapshot_store.read(folder))

    @staticmethod
    def _take(state: State) -> Snapshot:
        with together("save slimwire's state"):
            return _snapshot.take(state)


def _is_same_on_all_ranks(state: State) -> bool:
    """Without residuals the state is only the link profiles, and a communicator's ranks share one."""
    has_residuals = any(route.new_feedback for route in state._routes.values())
    return not has_residuals and all(comm.ranks == place()[1] for comm in state._comms)


def _warn_of_unmanaged(module: torch.nn.Module, state: State) -> None:
    names = [
        name for name, each in module.named_parameters() if each.requires_grad and name not in state._routes
    ]
    if names:
        warnings.warn(
            f'slimwire cannot compress the gradients of {len(names)} parameters, such as "{names[0]}", since '
            "FSDP does not manage them; add adapters before the model is sharded",
            stacklevel=2,
        )
