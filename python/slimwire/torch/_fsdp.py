"""The collectives of FSDP2, as groups in which each parameter has its own codec and residual."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp._fully_shard._fsdp_api import AllGather, ReduceScatter
from torch.distributed.fsdp._fully_shard._fsdp_collectives import (
    DefaultAllGather,
    DefaultAllocMixin,
    DefaultReduceScatter,
)

from .._shards import Shards
from ..comm import CallOptions, Comm, CommOptions
from ..errors import ArgumentError, UnsupportedError
from ._backend import Group, use_codec
from ._connect import connect
from ._fsdp_unit import Unit, find_units
from ._fsdp_usage import Usage
from ._names import find_names
from ._order import in_turn_with
from ._peers import Peers
from ._policy import Parameter, Policy
from ._route import Choices, Route
from ._state import State

# Of one unit. Each set of frozen parameters has its own, and a schedule may freeze others in every step.
_MOST_LAYOUTS = 8


def compress_fsdp(
    inner: torch.nn.Module,
    model: torch.nn.Module,
    policy: Policy,
    scaler: torch.amp.GradScaler | None,
    options: CommOptions,
) -> State:
    """`model` is `inner`, or wraps it."""
    units = find_units(model)
    if not units:
        raise ArgumentError(
            f"the model is a {type(inner).__name__}, but must be a DistributedDataParallel, "
            "or have been through fully_shard()"
        )
    names = find_names(inner, model)
    parameters = {unit: [_describe(unit, i, names) for i in range(len(unit.sizes))] for unit in units}
    policy.fit([parameter for each in parameters.values() for parameter in each])

    builder = _Builder(parameters, policy, scaler is not None, options)
    collectives = {unit: builder.replace_collectives(unit) for unit in units}
    routes = [route for each in collectives.values() for collective in each for route in collective.routes]
    shard_groups = {unit.shards: unit.device for unit in units if unit.replicas is not None}
    state = State(Peers(list(builder.comms.values()), shard_groups), routes, scaler)

    # Meshes that were made apart have groups of their own, even for the same ranks.
    meshes: defaultdict[Any, dict[Unit, list[_Collective]]] = defaultdict(dict)
    for unit, each in collectives.items():
        for collective in each:
            collective.state = state
        ranks = tuple(
            tuple(dist.get_process_group_ranks(group)) for group in (unit.shards, unit.replicas) if group
        )
        meshes[ranks][unit] = [collective for collective in each if not isinstance(collective, _AllGather)]
    for reductions in meshes.values():
        _watch_usage(reductions, state)
    return state


def _watch_usage(reductions: Mapping[Unit, Sequence[_Collective]], state: State) -> None:
    """For the units of one mesh."""
    first, its_own = next(iter(reductions.items()))
    comms = list(dict.fromkeys(collective.comm for each in reductions.values() for collective in each))
    reaches_shards = first.shards.size() == 1 or isinstance(its_own[0], _ReduceScatter)
    usage = Usage(Peers(comms, {} if reaches_shards else {first.shards: first.device}), state)
    for unit, each in reductions.items():
        usage.watch(unit, [collective.routes for collective in each])


def _describe(unit: Unit, index: int, names: Mapping[torch.Tensor, list[str]]) -> Parameter:
    own = [name for tensor in unit.registered(index) for name in names[tensor]]
    return Parameter(own, unit.sharded(index).numel(), unit.sharded(index).requires_grad)


class _Builder:
    def __init__(
        self, parameters: Mapping[Unit, list[Parameter]], policy: Policy, rollback: bool, options: CommOptions
    ) -> None:
        self._parameters, self._policy, self._rollback, self._options = parameters, policy, rollback, options
        self.comms: dict[tuple[dist.ProcessGroup, type], Comm] = {}

    def replace_collectives(self, unit: Unit) -> list[_Collective]:
        policy, module, is_sharded = self._policy, unit.module, unit.shards.size() > 1
        lossy = CallOptions(codec=policy.codec, algorithm=policy.algorithm)
        made = []
        if unit.replicas is not None:
            if is_sharded and policy.intra_codec:
                within = CallOptions(codec=policy.intra_codec)
                made.append(self._make(_ReduceScatter, unit, unit.shards, within, " (within)"))
                module.set_custom_reduce_scatter(made[-1])
            elif isinstance(unit.shards, Group):
                module.set_custom_reduce_scatter(_ExactReduceScatter())
            made.append(self._make(_AllReduce, unit, unit.replicas, lossy))
            module.set_all_reduce_hook(made[-1])
            unit.drop_native_all_reduce()
        else:
            lossy["intra_codec"] = policy.intra_codec
            made.append(self._make(_ReduceScatter, unit, unit.shards, lossy))
            module.set_custom_reduce_scatter(made[-1])
        if is_sharded and policy.weight_codec:
            made.append(self._make(_AllGather, unit, unit.shards, {}, " (weights)"))
            module.set_custom_all_gather(made[-1])
        return made

    def _make(
        self, kind: type[_Collective], unit: Unit, group: dist.ProcessGroup, lossy: CallOptions, tag: str = ""
    ) -> Any:
        # FSDP runs each kind of collective on a stream of its own, so each has its own communicator.
        if (group, kind) not in self.comms:
            self.comms[group, kind] = connect(group, unit.device, **self._options)
        policy, routes = self._policy, []
        terms = group.size() if kind is _ReduceScatter else 1
        for index, (parameter, size) in enumerate(zip(self._parameters[unit], unit.sizes, strict=True)):
            if kind is _AllGather:
                route = policy.weight_route(parameter, size)
            else:
                route = policy.gradient_route(parameter, lossy, size, terms, rollback=self._rollback)
                route.layout = partial(unit.layout, index, parameter.names[0], kind is _ReduceScatter)
            route.names = [name + tag for name in parameter.names]
            routes.append(route)
        pairs = zip(routes, self._parameters[unit], strict=True)
        policy.price_together(route for route, each in pairs if each.is_trained or kind is _AllGather)
        return kind(unit, self.comms[group, kind], routes)


class _Collective:
    """A buffer of FSDP's holds, for each rank in it, one shard of each parameter in turn."""

    state: State

    def __init__(self, unit: Unit, comm: Comm, routes: Sequence[Route]) -> None:
        self._unit, self.comm, self.routes = unit, comm, routes
        self._layouts: dict[tuple[Any, ...], tuple[Choices, list[Route], Shards]] = {}
        """FSDP's buffers are new in each step, but what they hold seldom changes."""

    def _exchange(
        self,
        collective: str,
        indices: Sequence[int],
        tensor: torch.Tensor,
        out: torch.Tensor,
        op: str = "sum",
    ) -> None:
        """`indices` are those of the parameters in the buffers, in their order."""
        shard_size = min(tensor.numel(), out.numel())
        key, choices = (tuple(indices), shard_size, out.dtype, op), self.state._choices
        if key not in self._layouts or self._layouts[key][0] is not choices:
            routes = [self.routes[index] for index in indices]
            if (known := sum(route.count for route in routes)) != shard_size:
                raise UnsupportedError(
                    f"PyTorch {torch.__version__} packed {shard_size} values for the module of "
                    f'"{self.routes[0].name}", but slimwire knows of {known}, so it cannot tell them apart'
                )
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            shards = self.state._describe_shards(self.comm, collective, routes, out.dtype, op)
            self._layouts[key] = choices, routes, shards
        _, routes, shards = self._layouts[key]
        with in_turn_with(self._unit.streams(), self._unit.device):
            self.state._exchange_shards(shards, routes, tensor, out)


# Not subclasses of FSDP's default collectives, which its own setters replace without a word.
class _ReduceScatter(_Collective, DefaultAllocMixin, ReduceScatter):
    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: Any,
        op: Any,
        async_op: bool = False,
    ) -> None:
        # Before PyTorch 2.13, the operation does not give its factor.
        if op == dist.ReduceOp.PREMUL_SUM and self._unit.divide_factor:
            input_tensor *= 1 / self._unit.divide_factor
        op = "avg" if op == dist.ReduceOp.AVG else "sum"
        self._exchange("reduce_scatter", self._unit.reducing, input_tensor, output_tensor, op)


class _ExactReduceScatter(DefaultAllocMixin, ReduceScatter):
    """FSDP's own, on a group of slimwire's back end. That would compress it, with no regard for `exact`."""

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: Any,
        op: Any,
        async_op: bool = False,
    ) -> dist.Work | None:
        with use_codec("none", group=group):
            return DefaultReduceScatter()(output_tensor, input_tensor, group, op, async_op)


class _AllReduce(_Collective):
    def __call__(self, shard: torch.Tensor) -> None:
        if shard.is_cuda:
            # It belongs to the reduce-scatter's stream, and FSDP holds it only for its own all-reduce.
            shard.record_stream(torch.cuda.current_stream(shard.device))
        # FSDP divides by a factor that it is given, or else by the ranks that it knows of.
        op = "avg" if self._unit.divide_factor is None else "sum"
        self._exchange("allreduce", self._unit.reducing, shard, shard, op)


class _AllGather(_Collective, DefaultAllocMixin, AllGather):
    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, async_op: bool = False
    ) -> dist.Work | None:
        sizes = self._unit.sizes
        # Weights that were resharded over fewer ranks are decoded already, and others may be packed as bytes.
        is_plain = input_tensor.is_floating_point() and input_tensor.element_size() > 1
        if group.size() != self.comm.ranks or not is_plain or sum(sizes) != input_tensor.numel():
            return DefaultAllGather()(output_tensor, input_tensor, group, async_op)
        self._exchange("allgather", range(len(sizes)), input_tensor, output_tensor)
        return None
