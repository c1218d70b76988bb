"""Resumes in a single process, where no collective will send what a larger job's residuals owe."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._names import bare, find_names
from ._snapshot import Debts, Snapshot, check, warn_of_dropped


class Payment:
    """Adds a debt to a parameter's next gradient, and again for as long as the scaler skips that step."""

    def __init__(
        self, parameter: torch.Tensor, debt: torch.Tensor, scaler: torch.amp.GradScaler | None
    ) -> None:
        self._debt, self._scaler = debt, scaler
        self._paid_at: tuple[float, int] | None = None
        """The scaler's scale and count of good steps when the debt was last added."""
        self._hook = parameter.register_hook(self._pay)  # type: ignore[no-untyped-call]

    def cancel(self) -> None:
        self._hook.remove()
        self._debt = torch.empty(0)

    def _pay(self, gradient: torch.Tensor) -> torch.Tensor:
        scaler = self._scaler.state_dict() if self._scaler else {}
        now, before = (scaler.get("scale", 1.0), scaler.get("_growth_tracker", 0)), self._paid_at
        if before is None or now[0] < before[0]:
            gradient, self._paid_at = (self._debt * now[0]).to(gradient) + gradient, now
        if not scaler or now != self._paid_at:
            self.cancel()
        return gradient


def pay(
    model: torch.nn.Module, snapshots: Sequence[Snapshot], scaler: torch.amp.GradScaler | None
) -> list[Payment]:
    check(snapshots)
    debts = Debts(snapshots)
    trained = {
        name: each for each, names in find_names(model).items() if each.requires_grad for name in names
    }
    owed = []
    for name in debts.parameters:
        if (parameter := trained.get(bare(name))) is not None:
            debt = debts.read(name, "", parameter.numel() * (2 if parameter.is_complex() else 1))
            debt = torch.view_as_complex(debt.view(-1, 2)) if parameter.is_complex() else debt
            # DDP's buckets hold a gradient in the order of its parameter's memory, such as channels last.
            strides = torch.empty_like(parameter, device="meta").stride()
            owed.append((parameter, debt.as_strided(parameter.shape, strides)))
    warn_of_dropped([name for name in debts.parameters if bare(name) not in trained])
    return [Payment(parameter, debt, scaler) for parameter, debt in owed]
