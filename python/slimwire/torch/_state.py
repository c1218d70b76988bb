"""What compression keeps from step to step: residuals, the loss scale that they are in, and the profile."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._convert import read
from .._shards import Shard, Shards
from ..comm import Comm
from ..errors import ArgumentError, Error, FormatError
from ..feedback import Feedback
from ..profile import Profile
from ..report import Report
from ..request import Call, Request
from . import _scaler
from ._names import ByName
from ._peers import Peers
from ._route import Choices, Route

_VERSION = 1
_KEYS = {"version": int, "rank": int, "ranks": int, "scale": float, "profiles": list, "residuals": dict}


class State:
    """What `compress()` returns. Each rank saves and loads its own."""

    def __init__(self, peers: Peers, routes: Iterable[Route], scaler: torch.amp.GradScaler | None) -> None:
        self.wire_bytes = 0
        """Payload bytes that this rank has sent."""
        self._peers, self._comms = peers, peers.comms
        by_name = {route.name: route for route in routes}
        # One parameter's usual name can be what a wrapper makes of another's.
        self._usual_names = {name: usual for usual, route in by_name.items() for name in route.names}
        self._usual_names |= {usual: usual for usual in by_name}
        self._routes = ByName(by_name, self._usual_names)
        self._choices = Choices()
        """A load replaces it, since that may change any route's options."""
        self._rank, self._ranks = dist.get_rank(), dist.get_world_size()
        self._scaler = scaler
        self._finds_scaler = scaler is None and any(route.new_feedback for route in by_name.values())
        if self._finds_scaler:
            _scaler.watch()
        self._scale, self._good_steps = self._read_scaler()
        self._backward_pass = -1
        self._used_this_step: dict[Route, bytes | None] = {}
        """For a route that was used more than once, its residual before the step."""
        self._postponed: Callable[[], None] | None = None
        """What the last backward pass could not yet do to the residuals."""
        self._under_way: deque[tuple[Request, Sequence[Route], Sequence[Call | Shard]]] = deque()

    @property
    def reports(self) -> dict[str, Report]:
        """How each parameter last travelled: its codec, algorithm and bytes.

        Like `residuals()`, it lists a parameter once, by its name inside DDP, but finds it by any of its names.
        """
        reports = {name: read(Report, route.report) for name, route in self._routes.items() if route.report}
        return ByName(reports, self._usual_names)

    def residuals(self) -> dict[str, torch.Tensor]:
        """A flat copy of each residual, without the loss scale."""
        self._catch_up()
        self._wait_for_gpus()
        residuals = {
            name: torch.from_numpy(feedback.read()) / self._scale
            for name, feedback in self._feedbacks().items()
        }
        return ByName(residuals, self._usual_names)

    def state_dict(self) -> dict[str, Any]:
        """The rank, profile and residuals, in types that `torch.load()` takes by default. Not collective."""
        self._catch_up()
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

        A state that holds no residual loads on any rank. A job that goes on with other ranks passes
        `check_rank=False`. On another number of ranks, or with that option, it keeps the profile that it has.
        So does a job that crosses a kind of link that the saved profile lacks, as after a move to more nodes.
        """
        with suppress(Error):
            self._complete()
        try:
            profiles, residuals = self._read(saved, check_rank)
        except Exception:
            self._first_refusal(self._rank)
            raise
        refusal = self._first_refusal(self._ranks)
        if refusal < self._ranks:
            raise ArgumentError(f"rank {refusal} refused its saved state, so no rank loaded one")

        self._set_profiles(profiles)
        self._set_residuals(residuals, saved["scale"])

    def _set_profiles(self, profiles: Sequence[Profile]) -> None:
        """Collective. Changes nothing unless every rank has some, and they describe this job's links."""
        is_unfit = not profiles or any(map(_lacks_a_link, profiles, self._comms))
        if not self._peers.maximum([is_unfit], torch.int64)[0]:
            for comm, profile in zip(self._comms, profiles, strict=True):
                comm.set_profile(profile)
        self._choices = Choices()

    def _set_residuals(self, residuals: Mapping[str, Any], scale: float) -> None:
        """Takes checkpoints by usual names. The other residuals become zero."""
        for name, route in self._routes.items():
            if name in residuals:
                route.restore_residual(residuals[name])
            elif route.feedback:
                route.feedback.reset()
        self._scale, self._good_steps = scale, -1
        self._used_this_step.clear()
        self._choices = Choices()

    def _read(self, saved: Mapping[str, Any], check_rank: bool) -> tuple[list[Profile], dict[str, Any]]:
        check_format(saved)
        is_own = (saved["rank"], saved["ranks"]) == (self._rank, self._ranks)
        if check_rank and saved["residuals"] and not is_own:
            raise ArgumentError(
                f"the state was saved by rank {saved['rank']} of {saved['ranks']}, but this is rank "
                f"{self._rank} of {self._ranks}; each rank saves and loads its own residuals, which "
                "slimwire.transformers, slimwire.lightning and slimwire.accelerate do for those frameworks"
            )
        takes_profiles = check_rank and saved["ranks"] == self._ranks
        if takes_profiles and len(saved["profiles"]) != len(self._comms):
            raise ArgumentError(
                f"the saved state has {len(saved['profiles'])} profiles, but this model's sharding needs "
                f"{len(self._comms)}"
            )
        profiles = [Profile.from_json(text) for text in saved["profiles"]] if takes_profiles else []
        return profiles, self._read_residuals(saved["residuals"])

    def _read_residuals(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """By usual names, so that a state fits its model whether or not that is compiled or checkpointed."""
        checkpoints = {}
        for name, residual in saved.items():
            route = self._routes.get(name)
            if route is None or route.new_feedback is None or route.name in checkpoints:
                raise _unmatched(name, "saved state", "model")
            checkpoints[route.name] = restore_saved(route.new_feedback(), name, residual)
        for name, route in self._routes.items():
            if name not in checkpoints and not route.is_residual_optional:
                raise _unmatched(name, "model", "saved state")
        return checkpoints

    def _first_refusal(self, rank: int) -> int:
        return -self._peers.maximum([-rank], torch.int64)[0]

    def _feedbacks(self) -> dict[str, Feedback]:
        return {name: route.feedback for name, route in self._routes.items() if route.feedback}

    def _wait_for_gpus(self) -> None:
        for comm in self._comms:
            # After a failure the residuals are intact, so they can be saved. But a caller who has not heard of
            # it would save weights that the failed step has spoiled.
            comm._wait_for_gpu()

    def _read_scaler(self) -> tuple[float, int]:
        scaler = self._scaler.state_dict() if self._scaler else {}
        return float(scaler.get("scale", 1)), int(scaler.get("_growth_tracker", 0))

    def _catch_up(self) -> None:
        """Follows what came after the last backward pass, which an exception may have cut short."""
        with suppress(Error):
            self._complete()
        postponed, self._postponed = self._postponed, None
        if postponed:
            postponed()
        found = _scaler.of_this_pass() if self._finds_scaler else None
        if found is not None and found is not self._scaler:
            self._change_scaler(found)
        self._follow_scaler()

    def _change_scaler(self, scaler: torch.amp.GradScaler) -> None:
        if self._scaler is None:
            self._wait_for_gpus()
            for route in self._routes.values():
                route.allow_rollback()
            self._choices = Choices()
        else:
            self._follow_scaler()
        self._scaler, self._good_steps = scaler, -1
        self._used_this_step.clear()

    def _follow_scaler(self) -> None:
        scale, good_steps = self._read_scaler()
        if (scale, good_steps) == (self._scale, self._good_steps):
            return
        # The scaler's count of good steps starts again when it skips a step, and when it grows.
        if good_steps == 0 and scale <= self._scale:
            self._roll_back(self._used_this_step)
            for route, before in self._used_this_step.items():
                if route.feedback and before:
                    route.feedback.restore(before)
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
            # Reentrant checkpointing nests passes, so what is under way may belong to this very step.
            try:
                self._complete()
            finally:
                self._catch_up()

    def _prepare(self, routes: Iterable[Route]) -> None:
        may_skip = self._scaler is not None and self._scaler.is_enabled()
        for route in routes:
            route.start_residual()
            # A rollback undoes one call, but a step that is skipped may have made several.
            if (
                may_skip
                and route.feedback
                and route in self._used_this_step
                and not self._used_this_step[route]
            ):
                self._wait_for_gpus()
                now = route.feedback.save()
                route.feedback.rollback()
                self._used_this_step[route] = route.feedback.save()
                route.feedback.restore(now)

    def _exchange(
        self,
        comm: Comm,
        collective: str,
        routes: Sequence[Route],
        inputs: Iterable[torch.Tensor],
        outputs: Iterable[torch.Tensor],
        *op: str,
        wait: bool = True,
    ) -> list[Call]:
        """Makes one call for each route, as a group. Unless it waits, `_complete()` follows."""
        self._prepare(routes)
        with comm.group(wait=wait) as request:
            for route, tensor, out in zip(routes, inputs, outputs, strict=True):
                options = self._choices.options(comm, route, collective, out.dtype, *op)
                getattr(comm, collective)(tensor, *op, out=out, **options)
            calls = request._calls
        self._follow(request, routes, calls, wait)
        return calls

    def _repeat(
        self, comm: Comm, routes: Sequence[Route], calls: Sequence[Call], *, wait: bool = True
    ) -> None:
        """Makes the calls that `_exchange()` gave again, without checking their tensors."""
        self._prepare(routes)
        with comm.group(wait=wait) as request:
            request._calls += calls
        self._follow(request, routes, calls, wait)

    def _describe_shards(
        self, comm: Comm, collective: str, routes: Sequence[Route], dtype: torch.dtype, op: str
    ) -> Shards:
        """What `_exchange_shards()` takes. It holds until `_choices` is replaced."""
        for route in routes:
            route.start_residual()
        options = [self._choices.options(comm, route, collective, dtype, op) for route in routes]
        as_one = all(self._choices.is_native(comm, route, collective, dtype, op) for route in routes)
        return Shards(comm, collective, op, [route.count for route in routes], options, as_one=as_one)

    def _exchange_shards(
        self, shards: Shards, routes: Sequence[Route], tensor: torch.Tensor, out: torch.Tensor
    ) -> None:
        if self._scaler is not None and self._scaler.is_enabled():
            self._prepare(self._used_this_step.keys() & routes)
        self._follow(shards.run(tensor, out), routes, shards.shards, True)

    def _follow(
        self, request: Request, routes: Sequence[Route], calls: Sequence[Call | Shard], wait: bool
    ) -> None:
        self._under_way.append((request, routes, calls))
        if wait:
            self._complete()

    def _complete(self) -> None:
        """Waits for every exchange, so that all residuals are free again, and raises the first failure."""
        failures: list[Error] = []
        while self._under_way:
            request, routes, calls = self._under_way[0]
            try:
                request.wait()
            except Error as error:
                failures.append(error)
            else:
                for route, call in zip(routes, calls, strict=True):
                    route.report = call.report
                    self.wire_bytes += call.report.wire_bytes
                    self._used_this_step.setdefault(route)
            self._under_way.popleft()
        if failures:
            raise failures[0]

    def __reduce__(self) -> Any:
        raise TypeError("a slimwire.torch.State cannot be pickled or copied: save its state_dict()")


def check_format(saved: Any) -> None:
    """Raises unless `saved` has the form of what `State.state_dict()` gives."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"the saved state must be what state_dict() gave, not {type(saved).__name__}")
    if saved.get("version", _VERSION) != _VERSION:
        raise FormatError(f"the saved state has version {saved['version']}, but must have {_VERSION}")
    for key, kind in _KEYS.items():
        if not isinstance(saved.get(key), kind):
            raise FormatError(f'the saved state has no {kind.__name__} "{key}"; is it from state_dict()?')
    if not 0 <= saved["scale"] < float("inf"):
        raise FormatError(f"the saved state's scale is {saved['scale']}, but must be finite, from 0")


def restore_saved(feedback: Feedback, name: str, residual: Any) -> Any:
    """Puts one of a saved state's residuals into `feedback`, and gives its bytes."""
    if not isinstance(residual, torch.Tensor) or residual.dtype != torch.uint8:
        raise FormatError(f'the saved residual of "{name}" is not a tensor of bytes')
    checkpoint = residual.numpy(force=True)
    try:
        feedback.restore(checkpoint)
    except Error as error:
        raise type(error)(f'the saved residual of "{name}": {error}') from None
    return checkpoint


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def _lacks_a_link(saved: Profile, comm: Comm) -> bool:
    """Whether `saved` would put typical figures in place of a link that `comm` crosses and knows."""
    lacking = comm.profile.links.keys() - saved.links.keys()
    if comm.nodes == 1:
        lacking.discard("inter_node")
    if comm.nodes == comm.ranks:
        lacking -= {"intra_node", "device_device"}
    if comm.device is None:
        lacking -= {"host_device", "device_device"}
    return bool(lacking)


def _unmatched(name: str, has: str, lacks: str) -> ArgumentError:
    return ArgumentError(
        f'the {has} has a residual for "{name}", but the {lacks} has none; '
        "give compress() the same model, codec and exact parameters as before"
    )


def _rescale(feedback: Feedback, scale: float, old_scale: float) -> None:
    try:
        feedback.scale(scale / old_scale)
    except (ArgumentError, ZeroDivisionError):
        # The gradients overflow at this scale too, and a residual must stay finite.
        feedback.reset()
