"""A job's compression as a list of snapshots, one from each rank, from which any job of that model can resume.

A snapshot is what `State.state_dict()` gives, with each residual's `Layout` under the key "layouts".
"""

from __future__ import annotations

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..errors import ArgumentError, FormatError
from ..feedback import Feedback
from ..profile import Profile
from ._layout import Layout
from ._route import Route
from ._state import State, check_format, restore_saved
from ._together import from_all, place, together

Snapshot = Mapping[str, Any]


def take(state: State) -> dict[str, Any]:
    saved, layouts = state.state_dict(), _layouts(state)
    return saved | {"layouts": {name: layouts[state._routes[name]]._asdict() for name in saved["residuals"]}}


def check(snapshots: Sequence[Snapshot]) -> None:
    for rank, snapshot in enumerate(snapshots):
        check_format(snapshot)
        if (snapshot["rank"], snapshot["ranks"]) != (rank, len(snapshots)):
            raise FormatError(
                f"the checkpoint has the state of rank {snapshot['rank']} of {snapshot['ranks']} in the place "
                f"of rank {rank} of {len(snapshots)}"
            )
        layouts = snapshot.get("layouts", {})
        for name in snapshot["residuals"]:
            if set(layouts.get(name, ())) != set(Layout._fields):
                raise FormatError(f'the checkpoint does not say how the residual of "{name}" is laid out')


def restore(state: State, snapshots: Sequence[Snapshot]) -> None:
    """Collective. If one rank fails, all raise, unchanged. With no snapshots, the residuals become zero."""
    rank, ranks = place()
    own = snapshots[rank] if len(snapshots) == ranks else None
    state._catch_up()
    with together("load slimwire's state"):
        check(snapshots)
        fits = own is not None and _fits(state, own)
    if all(from_all(fits)):
        assert own is not None
        take_back(state, own)
        return

    # The residuals take the scale that they had, so that they are no nearer to underflow than they were.
    scale = (snapshots[0]["scale"] if snapshots else 0) or 1.0
    with together("load slimwire's state"):
        residuals = _share_out(state, Debts(snapshots), scale)
    state._set_residuals(residuals, scale)


def take_back(state: State, own: Snapshot) -> None:
    """Collective. For the rank that took the snapshot, with its parameters laid out as they were then."""
    with together("load slimwire's state"):
        profiles = [Profile.from_json(text) for text in own["profiles"]]
        residuals = {}
        for name, residual in own["residuals"].items():
            route = state._routes[name]
            assert route.new_feedback
            residuals[route.name] = restore_saved(route.new_feedback(), name, residual)
    state._set_profiles(profiles)
    state._set_residuals(residuals, own["scale"])


class Debts:
    """Each parameter's debt, as `_layout` defines it, from snapshots that have passed `check()`."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self._terms: defaultdict[str, list[tuple[Snapshot, str, Layout]]] = defaultdict(list)
        for snapshot in snapshots:
            for name in snapshot["residuals"]:
                layout = Layout(**snapshot["layouts"][name])
                self._terms[layout.parameter].append((snapshot, name, layout))

    @property
    def parameters(self) -> list[str]:
        return list(self._terms)

    def read(self, parameter: str, part: str, count: int) -> torch.Tensor:
        """Flat, and without the loss scale."""
        terms = [term for term in self._terms[parameter] if term[2].part == part]
        if not terms:
            raise ArgumentError(
                f'the residual of "{parameter}" was saved under another degree of tensor parallelism, '
                "and can move only between numbers of data-parallel ranks"
            )
        total = torch.zeros(count, dtype=torch.float32, device="cpu")
        ranks = Counter(name for _, name, _ in terms)
        for snapshot, name, layout in terms:
            if math.prod(layout.shape) != count:
                raise ArgumentError(
                    f'"{parameter}" has {count} values, but had {math.prod(layout.shape)} in the checkpoint'
                )
            feedback = Feedback(layout.size)
            restore_saved(feedback, name, snapshot["residuals"][name])
            # A parameter that tensor parallelism replicates has a whole debt in each data-parallel group.
            groups = ranks[name] / layout.ranks
            total += layout.debt(torch.from_numpy(feedback.read())) / (groups * (snapshot["scale"] or 1))
        return total


def warn_of_dropped(parameters: Sequence[str]) -> None:
    if parameters:
        warnings.warn(
            f"slimwire drops the checkpoint's residuals for {len(parameters)} parameters, such as "
            f'"{parameters[0]}", that are gone or keep no residual now; after a change of codec, '
            "feedback=True keeps them",
            stacklevel=2,
        )


def _layouts(state: State) -> dict[Route, Layout]:
    """Of the routes that can have a residual."""
    return {route: route.layout() for route in state._routes.values() if route.layout and route.new_feedback}


def _fits(state: State, own: Snapshot) -> bool:
    """Whether each saved residual is laid out as its parameter's is now. Names may differ by wrappers."""
    layouts = {route: layout._replace(parameter="") for route, layout in _layouts(state).items()}
    return len(own["profiles"]) == len(state._comms) and all(
        layouts.get(state._routes.get(name)) == Layout(**layout)._replace(parameter="")
        for name, layout in own["layouts"].items()
    )


def _share_out(state: State, debts: Debts, scale: float) -> dict[str, bytes]:
    """This rank's equal share of each debt, as saved residuals by route name."""
    # Under HSDP a gradient can have two residuals. The last, between the replicas, takes the whole debt.
    heirs = {layout.parameter: (route, layout) for route, layout in _layouts(state).items()}
    residuals, dropped = {}, []
    for parameter in debts.parameters:
        heir = heirs.get(state._routes.usual_name(parameter))
        if heir is None:
            dropped.append(parameter)
            continue
        route, layout = heir
        feedback = Feedback(layout.size)
        feedback.write(layout.residual(debts.read(parameter, layout.part, math.prod(layout.shape))) * scale)
        residuals[route.name] = feedback.save()
    warn_of_dropped(dropped)
    return residuals
