"""What compression keeps from step to step: residuals, the loss scale that they are in, and the profile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._convert import read
from ..comm import Comm
from ..errors import ArgumentError, Error, FormatError
from ..feedback import Feedback
from ..profile import Profile
from ..report import Report
from ..request import Call
from ._policy import Route

_VERSION = 1
_KEYS = {"version": int, "rank": int, "ranks": int, "scale": float, "profiles": list, "residuals": dict}


class State:
    """What `compress()` returns. Each rank saves and loads its own."""

    def __init__(
        self,
        comms: Sequence[Comm],
        routes: Iterable[Route],
        scaler: torch.amp.GradScaler | None,
        other_groups: Iterable[tuple[dist.ProcessGroup, torch.device]] = (),
    ) -> None:
        self.wire_bytes = 0
        """Payload bytes that this rank has sent."""
        self._comms = comms
        self._other_groups = list(other_groups)
        """Those that reach ranks of the model that no communicator does."""
        self._routes = {route.name: route for route in routes}
        self._rank, self._ranks = dist.get_rank(), dist.get_world_size()
        self._scaler = scaler
        self._scale, self._good_steps = self._read_scaler()
        self._backward_pass = -1
        self._used_this_step: set[Route] = set()

    @property
    def reports(self) -> dict[str, Report]:
        """How each parameter last travelled: its codec, algorithm and bytes."""
        return {name: read(Report, route.report) for name, route in self._routes.items() if route.report}

    def residuals(self) -> dict[str, torch.Tensor]:
        """A flat copy of each residual, without the loss scale."""
        self._follow_scaler()
        self._wait_for_gpus()
        return {
            name: torch.from_numpy(feedback.read()) / self._scale
            for name, feedback in self._feedbacks().items()
        }

    def state_dict(self) -> dict[str, Any]:
        """The rank, profile and residuals, in types that `torch.load()` takes by default. Not collective."""
        self._follow_scaler()
        self._wait_for_gpus()
        return {
            "version": _VERSION,
            "rank": self._rank,
            "ranks": self._ranks,
            "scale": self._scale,
            "profiles": [comm.profile.to_json() for comm in self._comms],
            "residuals": {
                name: torch.from_numpy(np.frombuffer(feedback.save(), np.uint8).copy())
                for name, feedback in self._feedbacks().items()
            },
        }

    def load_state_dict(self, saved: Mapping[str, Any], *, check_rank: bool = True) -> None:
        """Restores what this rank saved. Collective: if one rank refuses its state, all raise, unchanged.

        A job that goes on with other ranks passes `check_rank=False`, and keeps the profile that it has.
        """
        try:
            profiles, residuals = self._read(saved, check_rank)
        except Exception:
            self._first_refusal(self._rank)
            raise
        refusal = self._first_refusal(self._ranks)
        if refusal < self._ranks:
            raise ArgumentError(f"rank {refusal} refused its saved state, so no rank loaded one")

        for comm, profile in zip(self._comms, profiles, strict=False):
            comm.set_profile(profile)
        for name, feedback in self._feedbacks().items():
            feedback.restore(residuals[name])
        self._scale, self._good_steps = saved["scale"], -1
        self._used_this_step.clear()

    def _read(self, saved: Mapping[str, Any], check_rank: bool) -> tuple[list[Profile], dict[str, Any]]:
        if not isinstance(saved, Mapping):
            raise TypeError(f"the saved state must be what state_dict() gave, not {type(saved).__name__}")
        if saved.get("version", _VERSION) != _VERSION:
            raise FormatError(f"the saved state has version {saved['version']}, but must have {_VERSION}")
        for key, kind in _KEYS.items():
            if not isinstance(saved.get(key), kind):
                raise FormatError(f'the saved state has no {kind.__name__} "{key}"; is it from state_dict()?')
        if not 0 <= saved["scale"] < float("inf"):
            raise FormatError(f"the saved state's scale is {saved['scale']}, but must be finite, from 0")
        if check_rank and (saved["rank"], saved["ranks"]) != (self._rank, self._ranks):
            raise ArgumentError(
                f"the state was saved by rank {saved['rank']} of {saved['ranks']}, but this is rank "
                f"{self._rank} of {self._ranks}; each rank saves and loads its own"
            )
        if check_rank and len(saved["profiles"]) != len(self._comms):
            raise ArgumentError(
                f"the saved state has {len(saved['profiles'])} profiles, but this model's sharding needs "
                f"{len(self._comms)}"
            )
        profiles = [Profile.from_json(text) for text in saved["profiles"]] if check_rank else []
        return profiles, self._read_residuals(saved["residuals"])

    def _read_residuals(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        feedbacks = self._feedbacks()
        for name in sorted(saved.keys() ^ feedbacks.keys()):
            has, lacks = ("saved state", "model") if name in saved else ("model", "saved state")
            raise ArgumentError(
                f'the {has} has a residual for "{name}", but the {lacks} has none; '
                "give compress() the same model, codec and exact parameters as before"
            )
        checkpoints = {}
        for name, feedback in feedbacks.items():
            if not isinstance(saved[name], torch.Tensor) or saved[name].dtype != torch.uint8:
                raise FormatError(f'the saved residual of "{name}" is not a tensor of bytes')
            checkpoints[name] = saved[name].numpy(force=True)
            try:
                Feedback(feedback.count).restore(checkpoints[name])
            except Error as error:
                raise type(error)(f'the saved residual of "{name}": {error}') from None
        return checkpoints

    def _first_refusal(self, rank: int) -> int:
        for comm in self._comms:
            mine = torch.tensor(rank, device="cpu" if comm.device is None else comm.device)
            first = comm.allreduce(mine, "min")
            comm.synchronize()
            rank = int(first)
        for group, device in self._other_groups:
            first = torch.tensor(rank, device=device)
            dist.all_reduce(first, dist.ReduceOp.MIN, group)
            rank = int(first)
        return rank

    def _feedbacks(self) -> dict[str, Feedback]:
        return {name: route.feedback for name, route in self._routes.items() if route.feedback}

    def _wait_for_gpus(self) -> None:
        for comm in self._comms:
            # After a failure the residuals are intact, and saving them is the way to carry on.
            with suppress(Error):
                comm.synchronize()

    def _read_scaler(self) -> tuple[float, int]:
        scaler = self._scaler.state_dict() if self._scaler else {}
        return float(scaler.get("scale", 1)), int(scaler.get("_growth_tracker", 0))

    def _follow_scaler(self) -> None:
        """Catches up with the scaler's last update(). No call may be under way if there was one."""
        scale, good_steps = self._read_scaler()
        if (scale, good_steps) == (self._scale, self._good_steps):
            return
        # The scaler's count of good steps starts again when it skips a step, and when it grows.
        if good_steps == 0 and scale <= self._scale:
            self._roll_back(self._used_this_step)
        if scale != self._scale:
            self._wait_for_gpus()
            for feedback in self._feedbacks().values():
                _rescale(feedback, scale, self._scale)
        self._scale, self._good_steps = scale, good_steps
        self._used_this_step.clear()

    def _roll_back(self, routes: Iterable[Route]) -> None:
        self._wait_for_gpus()
        for route in routes:
            if route.feedback:
                route.feedback.rollback()

    def _enter_backward(self) -> None:
        """Follows the scaler once in each backward pass, since reading it waits for the GPU."""
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass != self._backward_pass or backward_pass < 0:
            self._backward_pass = backward_pass
            self._follow_scaler()

    @contextmanager
    def _group(self, comm: Comm, routes: Sequence[Route]) -> Iterator[list[Call]]:
        """A group of one call for each route, in order. Gives the list that they are added to."""
        with comm.group() as request:
            yield (calls := request._calls)
        for route, call in zip(routes, calls, strict=True):
            route.report = call.report
            self.wire_bytes += call.report.wire_bytes
        self._used_this_step.update(routes)

    def _average(
        self, comm: Comm, routes: Sequence[Route], tensors: Iterable[torch.Tensor], op: str = "avg"
    ) -> list[Call]:
        with self._group(comm, routes) as calls:
            for route, tensor in zip(routes, tensors, strict=True):
                comm.allreduce(tensor, op, out=tensor, **route.options)
        return calls

    def __reduce__(self) -> Any:
        raise TypeError("a slimwire.torch.State cannot be pickled or copied: save its state_dict()")


def _rescale(feedback: Feedback, scale: float, old_scale: float) -> None:
    try:
        feedback.scale(scale / old_scale)
    except (ArgumentError, ZeroDivisionError):
        # The gradients overflow at this scale too, and a residual must stay finite.
        feedback.reset()
