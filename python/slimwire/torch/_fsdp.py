"""The collectives of FSDP2, as groups with one call for each parameter.

FSDP2 lets its collectives be replaced, but keeps private which parameters their buffers hold. All that this
package reads of that is in this file.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_api import AllGather, ReduceScatter
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultAllocMixin
from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, HSDPMeshInfo

from ..comm import CallOptions, Comm, CommOptions
from ..errors import ArgumentError, UnsupportedError
from ._connect import connect
from ._policy import Policy, Route
from ._state import State


def compress_fsdp(
    model: torch.nn.Module, policy: Policy, scaler: torch.amp.GradScaler | None, options: CommOptions
) -> State:
    prefixes = {module: f"{name}." if name else "" for name, module in model.named_modules()}
    owners = {}
    for module in prefixes:
        if isinstance(module, FSDPModule):
            for unit in module._get_fsdp_state()._fsdp_param_groups:
                _check(unit, module)
                owners[unit] = module
    if not owners:
        raise ArgumentError(
            f"the model is a {type(model).__name__}, but must be a DistributedDataParallel, "
            "or have been through fully_shard()"
        )
    names = {
        parameter: prefixes[parameter._module_info.module] + parameter._module_info.param_name
        for unit in owners
        for parameter in unit.fsdp_params
    }
    policy.check_names(names.values())

    builder = _Builder(names, policy, scaler is not None, options)
    for unit, module in owners.items():
        builder.replace_collectives(unit, module)
    state = State(list(builder.comms.values()), builder.routes, scaler, builder.shard_groups.items())
    for collective in builder.collectives:
        collective.state = state
    return state


def _check(unit: Any, module: FSDPModule) -> None:
    name = type(module).__name__
    if not isinstance(unit.mesh_info, FSDPMeshInfo):
        raise UnsupportedError(f"{name} is replicated but not sharded: use DDP, or a mesh of (ranks, 1)")
    if len(module._get_fsdp_state()._fsdp_param_groups) > 1:
        raise UnsupportedError(f"{name} is sharded over several meshes, so FSDP keeps its collectives")
    if unit._all_reduce_hook is not None or isinstance(unit._reduce_scatter_comm, _ReduceScatter):
        raise ArgumentError(f"{name} is compressed already, or has an all-reduce hook of its own")


class _Builder:
    def __init__(self, names: dict[Any, str], policy: Policy, rollback: bool, options: CommOptions) -> None:
        self._names, self._policy, self._rollback, self._options = names, policy, rollback, options
        self.comms: dict[tuple[dist.ProcessGroup, type], Comm] = {}
        self.shard_groups: dict[dist.ProcessGroup, torch.device] = {}
        """Under HSDP, the ranks of these may share no communicator."""
        self.routes: list[Route] = []
        self.collectives: list[_Collective] = []

    def replace_collectives(self, unit: Any, module: FSDPModule) -> None:
        policy, mesh = self._policy, unit.mesh_info
        shards, is_sharded = mesh.shard_process_group, mesh.shard_mesh_size > 1
        lossy = CallOptions(codec=policy.codec, algorithm=policy.algorithm)
        if isinstance(mesh, HSDPMeshInfo):
            if is_sharded and policy.intra_codec:
                within = CallOptions(codec=policy.intra_codec)
                module.set_custom_reduce_scatter(self._add(_ReduceScatter, unit, shards, within, " (within)"))
            self.shard_groups[shards] = unit.device
            _drop_native_all_reduce(unit)
            module.set_all_reduce_hook(self._add(_AllReduce, unit, mesh.replicate_process_group, lossy))
        else:
            lossy["intra_codec"] = policy.intra_codec
            module.set_custom_reduce_scatter(self._add(_ReduceScatter, unit, shards, lossy))
        if is_sharded and policy.weight_codec:
            weights = CallOptions(codec=policy.weight_codec)
            module.set_custom_all_gather(self._add(_AllGather, unit, shards, weights, " (weights)"))

    def _add(
        self, kind: type[_Collective], unit: Any, group: dist.ProcessGroup, lossy: CallOptions, tag: str = ""
    ) -> Any:
        # FSDP runs each kind of collective on a stream of its own, so each has its own communicator.
        if (group, kind) not in self.comms:
            self.comms[group, kind] = connect(group, unit.device, **self._options)
        routes = []
        for parameter in unit.fsdp_params:
            name = self._names[parameter]
            route = Route(name + tag, lossy)
            if self._policy.is_exact(name, parameter.sharded_param.numel()):
                route.options = {}
            elif kind is not _AllGather and parameter.sharded_param.requires_grad:
                count = _shard_size(parameter) * (group.size() if kind is _ReduceScatter else 1)
                route.options = self._policy.with_feedback(lossy, count, self._rollback)
            elif kind is not _AllGather and self._policy.needs_feedback(lossy):
                route.options, route.lacks_residual = {}, True
            routes.append(route)
        self.routes += routes
        self.collectives.append(kind(unit, self.comms[group, kind], routes))
        return self.collectives[-1]


def _drop_native_all_reduce(unit: Any) -> None:
    """HSDP calls its hook only after its own all-reduce, which it makes unless the mesh is for plain FSDP.

    The parameters keep their own description of the mesh, so placements and checkpoints do not change.
    """
    hybrid = unit.mesh_info
    plain = FSDPMeshInfo(**{f.name: getattr(hybrid, f.name) for f in dataclasses.fields(hybrid) if f.init})
    plain.reduce_scatter_process_group = hybrid.reduce_scatter_process_group
    if unit.post_forward_mesh_info == hybrid:
        unit.post_forward_mesh_info = plain
    unit.mesh_info = plain


def _shard_size(parameter: Any) -> int:
    return int(parameter.padded_sharded_param_size.numel())


class _Collective:
    """A buffer of FSDP's holds, for each rank in it, one shard of each parameter in turn."""

    state: State

    def __init__(self, unit: Any, comm: Comm, routes: Sequence[Route]) -> None:
        self._unit, self._comm, self._routes = unit, comm, routes
        self._whole_buffer = Route("", {})

    def _gradient_layout(self, shard: torch.Tensor) -> tuple[list[Route], list[int]]:
        self.state._enter_backward()
        if torch._C._current_graph_task_id() >= 0:
            # On a GPU, nothing else would notice a timeout.
            torch.autograd.Variable._execution_engine.queue_callback(self._comm.synchronize)
        pairs = zip(self._routes, self._unit.fsdp_params, strict=True)
        trained = [(route, _shard_size(p)) for route, p in pairs if p.sharded_param.requires_grad]
        if late := next((route for route, _ in trained if route.lacks_residual), None):
            warnings.warn(
                f'"{late.name}" was frozen when compress() was called, so it has no residual and travels '
                "exact; freeze it after that call",
                stacklevel=1,
            )
        if sum(size for _, size in trained) == shard.numel():
            return [route for route, _ in trained], [size for _, size in trained]
        warnings.warn(
            f'a parameter in the module of "{self._routes[0].name}" got no gradient, so all of its gradients '
            "travel exact; freeze that parameter, or call set_reduce_scatter_unused_params(True)",
            stacklevel=1,
        )
        return [self._whole_buffer], [shard.numel()]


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
        if op == dist.ReduceOp.PREMUL_SUM:
            input_tensor *= op.factor
        routes, sizes = self._gradient_layout(output_tensor)
        gradients = input_tensor.view(self._comm.ranks, -1).split_with_sizes(sizes, dim=1)
        op = "avg" if op == dist.ReduceOp.AVG else "sum"
        with self.state._group(self._comm, routes):
            for route, gradient, shard in zip(
                routes, gradients, output_tensor.split_with_sizes(sizes), strict=True
            ):
                self._comm.reduce_scatter(gradient, op, out=shard, **route.options)


class _AllReduce(_Collective):
    def __call__(self, shard: torch.Tensor) -> None:
        if shard.is_cuda:
            # It belongs to the reduce-scatter's stream, and FSDP holds it only for its own all-reduce.
            shard.record_stream(torch.cuda.current_stream(shard.device))
        routes, sizes = self._gradient_layout(shard)
        # FSDP divides by a factor that it is given, or else by the ranks that it knows of.
        op = "avg" if self._unit.gradient_divide_factor is None else "sum"
        self.state._average(self._comm, routes, shard.split_with_sizes(sizes), op)


class _AllGather(_Collective, DefaultAllocMixin, AllGather):
    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, async_op: bool = False
    ) -> dist.Work | None:
        sizes = [_shard_size(parameter) for parameter in self._unit.fsdp_params]
        # Weights that were resharded over fewer ranks are decoded already, and others may be packed as bytes.
        is_plain = input_tensor.is_floating_point() and input_tensor.element_size() > 1
        if group.size() != self._comm.ranks or not is_plain or sum(sizes) != input_tensor.numel():
            return DefaultAllGather()(output_tensor, input_tensor, group, async_op)
        weights = output_tensor.view(self._comm.ranks, -1).split_with_sizes(sizes, dim=1)
        with self.state._group(self._comm, self._routes):
            for route, shard, weight in zip(
                self._routes, input_tensor.split_with_sizes(sizes), weights, strict=True
            ):
                self._comm.allgather(shard, out=weight, **route.options)
        return None
