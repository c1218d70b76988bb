"""What local steps need of a model: its tensors by name, and the same ones on every rank."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..comm import Comm
from ..errors import ArgumentError, MismatchError, UnsupportedError
from ._names import bare


def check_wrappers(model: torch.nn.Module, ranks: int) -> None:
    """DDP may span a node while `ranks` exchange between nodes, but both cannot span the same ranks."""
    for module in model.modules():
        if getattr(module, "_is_fsdp_managed_module", False):
            raise UnsupportedError("the model is sharded by FSDP, but LocalSteps needs whole parameters")
        if isinstance(module, DistributedDataParallel):
            if module.process_group.size() * ranks > dist.get_world_size():
                raise ArgumentError(
                    "the model is wrapped in DistributedDataParallel, which would still send every gradient; "
                    "LocalSteps takes its place, so do not wrap the model"
                )


def optimized_parameters(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Each once, however it is tied. One that the model lacks is named by its place in the optimizer."""
    names: dict[torch.Tensor, str] = {tensor: bare(name) for name, tensor in model.named_parameters()}
    tensors = dict.fromkeys(tensor for group in optimizer.param_groups for tensor in group["params"])
    return {names.get(tensor, f"#{index}"): tensor for index, tensor in enumerate(tensors)}


def saved_buffers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those of the model's state_dict(). The others are caches, whose sizes may differ between ranks."""
    return {
        bare(name): buffer
        for prefix, module in model.named_modules()
        for name, buffer in module.named_buffers(prefix, recurse=False)
        if name.rpartition(".")[2] not in module._non_persistent_buffers_set and is_plain(buffer)
    }


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an array of its values, unlike a DTensor or a sparse, quantized or lazy tensor."""
    return (
        not torch.nn.parameter.is_lazy(tensor)
        and type(tensor.detach()) is torch.Tensor
        and tensor.layout == torch.strided
        and not tensor.is_quantized
        and tensor.device.type in ("cpu", "cuda")
    )


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def gather(comm: Comm, values: Iterable[int]) -> list[tuple[int, ...]]:
    """For each of `values`, what every rank gave. Collective."""
    table = comm.allgather(torch.tensor(list(values), dtype=torch.int64, device="cpu"))
    return [tuple(column) for column in table.T.tolist()]


def agree(comm: Comm, facts: Mapping[str, object]) -> None:
    """Raises on every rank, unless each fact prints alike on all. Collective."""
    digests = gather(comm, (zlib.crc32(repr(fact).encode()) for fact in facts.values()))
    for (subject, fact), each in zip(facts.items(), digests, strict=True):
        if others := [rank for rank, digest in enumerate(each) if digest != each[comm.rank]]:
            ours = "" if isinstance(fact, list) else f", which is {fact!r} on rank {comm.rank}"
            raise MismatchError(f"ranks {comm.rank} and {others[0]} differ in {subject}{ours}")


def align(comm: Comm, tensors: Sequence[tuple[str, torch.Tensor]], *, average: bool = False) -> None:
    """Gives every rank the values of rank 0, or the mean of floats. Collective.

    Only tensors that differ travel, so a pretrained model is not sent, and averaging never rounds a constant.
    """
    layout = [(name, tuple(tensor.shape), tensor.dtype) for name, tensor in tensors]
    agree(comm, {"the names, shapes or types of their parameters and buffers": layout})
    if not tensors:
        return
    for (_, tensor), each in zip(tensors, gather(comm, (checksum(t) for _, t in tensors)), strict=True):
        if len(set(each)) > 1:
            values = tensor.detach().cpu()
            if average and values.is_floating_point():
                tensor.detach().copy_(comm.allreduce(values, "avg", algorithm="twoshot"))
            else:
                tensor.detach().copy_(comm.broadcast(values))
