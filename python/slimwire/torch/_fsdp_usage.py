"""Lets FSDP2's ranks use different parameters, as a mixture of experts does.

FSDP2 packs only the gradients that a rank has, so it would average one expert's with another's. Here a rank
sends zeros for those that it lacks. At the end of the backward pass the ranks tell each other what they used,
and a parameter that none did gets back the gradient and the residuals that it had.

That is too late for a post-accumulate-grad hook, which may already have stepped an optimizer with the zeros. So
for a unit with such hooks the ranks ask each other first, and leave out what none used.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial

import torch

from ..errors import MismatchError
from ._fsdp_unit import Unit
from ._peers import Peers
from ._route import Route
from ._state import State, is_in_backward

_DIGEST_BYTES = 8


class Usage:
    """Of the units that share one mesh. Parameters are numbered through all of them."""

    def __init__(self, peers: Peers, state: State) -> None:
        self._peers, self._state = peers, state
        self._count = 0
        self._used: set[int] = set()
        self._unused: dict[int, _Before] = {}
        self._order: list[int] = []
        self._units: list[Unit] = []
        self._hooked: set[Unit] | None = None
        """The units that had hooks on any rank when the ranks last compared. One rank alone may have some."""

    def watch(self, unit: Unit, routes: Sequence[Sequence[Route]]) -> None:
        """`routes` has, for each collective that reduces the unit, one route for each parameter."""
        first = self._count
        self._units.append(unit)
        self._count += len(unit.sizes)
        unit.around_reducing(partial(self._prepare, unit, routes, first), partial(self._record, unit, first))

    def _prepare(self, unit: Unit, routes: Sequence[Sequence[Route]], first: int) -> None:
        self._state._enter_backward()
        missing = self._needing_zeros(unit)
        unused = {index for index in missing if not unit.keeps_zeros(index)}
        self._used.update([first + index for index in range(len(unit.sizes)) if index not in unused])
        for index in unused:
            if first + index not in self._used and first + index not in self._unused:
                self._unused[first + index] = _Before(unit.sharded(index), (each[index] for each in routes))
        unit.give_zeros(missing)

    def _needing_zeros(self, unit: Unit) -> list[int]:
        if self._hooked is None:
            self._note_hooks(self._peers.maximum(self._own_hooks(), torch.uint8))
        missing = unit.missing()
        if not self._hooked or unit not in self._hooked:
            return missing
        lacks = set(missing)
        used = self._peers.maximum([index not in lacks for index in range(len(unit.sizes))], torch.uint8)
        return [index for index in missing if used[index]]

    def _own_hooks(self) -> list[bool]:
        return [unit.has_hooks() for unit in self._units]

    def _note_hooks(self, agreed: Sequence[int]) -> None:
        self._hooked = {unit for unit, has_hooks in zip(self._units, agreed, strict=True) if has_hooks}

    def _record(self, unit: Unit, first: int) -> None:
        self._order += [first + index for index in unit.reducing]
        if is_in_backward():
            torch.autograd.Variable._execution_engine.queue_callback(self._settle)
        else:
            self._settle()

    def _settle(self) -> None:
        """Collective, once in a pass."""
        if not self._order:
            return
        used, unused, order = self._used, self._unused, self._order
        self._used, self._unused, self._order = set(), {}, []
        digest = hashlib.blake2b(repr(order).encode(), digest_size=_DIGEST_BYTES).digest()
        # Only if all ranks have one digest do both it and its complement survive a maximum.
        check = [*digest, *(255 - byte for byte in digest)]
        uses = [index in used for index in range(self._count)]
        agreed = self._peers.maximum([*uses, *self._own_hooks(), *check], torch.uint8)
        self._note_hooks(agreed[self._count : -len(check)])
        if agreed[-len(check) :] != check:
            raise MismatchError(
                "the ranks ran different sharded modules, ran them in different orders, or froze different "
                "parameters, so these gradients are wrong; if only some ranks run a module, let the "
                "fully_shard() of its parent take it"
            )
        for index, before in unused.items():
            if not agreed[index]:
                before.restore()


class _Before:
    """A parameter's gradient and residuals before a reduction."""

    def __init__(self, parameter: torch.Tensor, routes: Iterable[Route]) -> None:
        self._parameter = parameter
        self._gradient = None if parameter.grad is None else parameter.grad.clone()
        feedbacks = (route.start_residual() for route in routes)
        self._residuals = [(feedback, feedback.save()) for feedback in feedbacks if feedback]

    def restore(self) -> None:
        self._parameter.grad = self._gradient
        for feedback, checkpoint in self._residuals:
            feedback.restore(checkpoint)
