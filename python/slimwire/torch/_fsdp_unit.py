"""All that this package knows of FSDP2's private state, in each release of PyTorch.

FSDP2 lets its collectives be replaced, but keeps private which parameters their buffers hold.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_collectives import _get_gradient_divide_factors
from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, HSDPMeshInfo, TrainingState

from ..errors import ArgumentError, UnsupportedError
from ._layout import Layout


def find_units(model: torch.nn.Module) -> list[Unit]:
    units: dict[Any, Unit] = {}
    for module in model.modules():
        if not isinstance(module, FSDPModule):
            continue
        state: Any = module._get_fsdp_state()
        # Before PyTorch 2.12, a module has at most one group.
        groups = (
            state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
        )
        if len(groups) > 1:
            raise UnsupportedError(
                f"{type(module).__name__} is sharded over several meshes, so FSDP keeps its collectives"
            )
        units |= {group: Unit(module, group) for group in groups if group is not None}
    return list(units.values())


def _tensor_parallel_part(parameter: Any) -> str:
    # PyTorch 2.9 has the second name.
    spec = getattr(parameter, "_unsharded_dtensor_spec", None) or getattr(parameter, "_tp_spec", None)
    if spec is None:
        return ""
    dims = zip(spec.placements, spec.mesh.get_coordinate(), spec.mesh.shape, strict=True)
    return ", ".join(f"{index} of {size}" for how, index, size in dims if size > 1 and not how.is_replicate())


class Unit:
    """The parameters of one `fully_shard()`, which FSDP reduces together. Methods take their indices."""

    def __init__(self, module: FSDPModule, group: Any) -> None:
        name, mesh = type(module).__name__, group.mesh_info
        if not isinstance(mesh, FSDPMeshInfo):
            raise UnsupportedError(f"{name} is replicated but not sharded: use DDP, or a mesh of (ranks, 1)")
        if group._all_reduce_hook is not None or "post_backward" in vars(group):
            raise ArgumentError(f"{name} is compressed already, or has an all-reduce hook of its own")
        self.module, self._group, self._parameters = module, group, group.fsdp_params
        self.device: torch.device = group.device
        self.shards: dist.ProcessGroup = mesh.shard_process_group
        self.replicas = mesh.replicate_process_group if isinstance(mesh, HSDPMeshInfo) else None
        self.sizes = [int(parameter.padded_sharded_param_size.numel()) for parameter in self._parameters]
        """Of one shard of each parameter."""
        self.reducing: Sequence[int] = ()
        """The parameters whose gradients are in the buffer that is being reduced, in its order."""

    @property
    def divide_factor(self) -> float | None:
        factor: float | None = self._group.gradient_divide_factor
        return factor

    def streams(self) -> list[torch.cuda.Stream]:
        """Those on which FSDP runs its collectives."""
        context = self._group.comm_ctx
        return [context.all_gather_stream, context.reduce_scatter_stream, context.all_reduce_stream]

    def sharded(self, index: int) -> torch.Tensor:
        """What the optimizer updates."""
        parameter: torch.Tensor = self._parameters[index].sharded_param
        return parameter

    def registered(self, index: int) -> list[torch.Tensor]:
        """What its modules hold for it now. A tie can be broken between `to_empty()` and the first step."""
        info = self._parameters[index]._module_info
        modules, names = [info.module, *info.shared_modules], [info.param_name, *info.shared_param_names]
        return list(map(getattr, modules, names))

    def layout(self, index: int, name: str, is_scattered: bool) -> Layout:
        """Of a gradient as it enters the reduce-scatter, or else the all-reduce between replicas."""
        group, parameter, shards = self._group, self._parameters[index], self.shards.size()
        policy = parameter.mp_policy
        # From PyTorch 2.15, gradients are no longer reduced in the type that the weights are cast to.
        cast = None if hasattr(type(parameter), "unsharded_grad_dtype") else policy.param_dtype
        dtype = policy.reduce_dtype or cast or self.sharded(index).dtype
        _, last_divisor, op, _ = _get_gradient_divide_factors(
            self.shards,
            None,
            dtype,
            self.device.type,
            self.divide_factor,
            group.force_sum_reduction_for_comms,
        )
        replicas = 1 if self.replicas is None else self.replicas.size()
        divisor = (last_divisor or 1) * (replicas if self.divide_factor is None else 1)
        if is_scattered and op == dist.ReduceOp.AVG:
            divisor *= shards
        return Layout(
            parameter=name,
            part=_tensor_parallel_part(parameter),
            shape=list(parameter._orig_size),
            dim=parameter.fsdp_placement.dim,
            shards=shards,
            shard=None if is_scattered else self.shards.rank(),
            holders=replicas * shards if is_scattered else replicas,
            divisor=float(divisor),
        )

    def drop_native_all_reduce(self) -> None:
        """HSDP calls its hook only after its own all-reduce, which it makes unless the mesh is for plain FSDP.

        The parameters keep their own description of the mesh, so placements and checkpoints do not change.
        """
        hybrid, plain = self._group.mesh_info, copy.copy(self._group.mesh_info)
        plain.__class__ = FSDPMeshInfo
        if self._group.post_forward_mesh_info == hybrid:
            self._group.post_forward_mesh_info = plain
        self._group.mesh_info = plain

    def around_reducing(self, prepare: Callable[[], None], then: Callable[[], None]) -> None:
        """Has `prepare` called while gradients can still be added to a reduction, and `then` after it."""
        post_backward = self._group.post_backward

        def around(*arguments: Any) -> None:
            is_due = self._is_due()
            if is_due:
                prepare()
            # From PyTorch 2.15, the buffer is sorted by the gradients' types.
            order = getattr(self._group, "_reduce_scatter_param_indices", range(len(self.sizes)))
            gradients = self._gradients()
            self.reducing = [index for index in order if gradients[index] is not None]
            post_backward(*arguments)
            if is_due:
                then()

        self._group.post_backward = torch.compiler.disable(around)  # type: ignore[no-untyped-call]

    def _is_due(self) -> bool:
        """FSDP also comes by for modules that did not run, and for each time that a shared module ran."""
        group = self._group
        is_last_use = group._training_state == TrainingState.PRE_BACKWARD and not group._post_forward_indices
        has_any = bool([gradient for gradient in self._gradients() if gradient is not None])
        return bool(group.reduce_grads and (has_any or (self.missing() and (is_last_use or self._fills))))

    @property
    def _fills(self) -> bool:
        return getattr(self._group, "reduce_scatter_unused_params", False)

    def missing(self) -> list[int]:
        """The trainable parameters that have no gradient on this rank."""
        return [
            index
            for index, (weight, gradient) in enumerate(zip(self._gathered(), self._gradients(), strict=True))
            if weight is not None and weight.requires_grad and gradient is None
        ]

    def has_hooks(self) -> bool:
        """Whether a hook would act on a gradient as soon as it is reduced, and the user asked for no zeros."""
        hooks = [parameter.sharded_param._post_accumulate_grad_hooks for parameter in self._parameters]
        return not self._fills and any(hooks)

    def keeps_zeros(self, index: int) -> bool:
        """Whether zeros stay a gradient even if no rank used it: the user asked, or a hook has seen them."""
        return self._fills or bool(self.sharded(index)._post_accumulate_grad_hooks)

    def give_zeros(self, indices: Sequence[int]) -> None:
        gradients = self._gradients() if indices else []
        common_type = next((gradient.dtype for gradient in gradients if gradient is not None), None)
        for parameter in (self._parameters[index] for index in indices):
            weight = parameter.unsharded_param
            # Before PyTorch 2.15 all need one type, which after accumulating is not the weights'.
            if "unsharded_accumulated_grad" in vars(parameter):
                parameter.unsharded_accumulated_grad = torch.zeros_like(weight, dtype=common_type)
            else:
                weight.grad = torch.zeros_like(weight, dtype=weight.grad_dtype)

    def _gathered(self) -> list[torch.Tensor | None]:
        return [getattr(parameter, "_unsharded_param", None) for parameter in self._parameters]

    def _gradients(self) -> list[torch.Tensor | None]:
        """Before PyTorch 2.15, those that were accumulated in another type are kept apart from the weights."""
        accumulated = [vars(parameter).get("unsharded_accumulated_grad") for parameter in self._parameters]
        return [
            None if weight is None else weight.grad if apart is None else apart
            for weight, apart in zip(self._gathered(), accumulated, strict=True)
        ]
