"""Reads the arguments of ProcessGroup's methods, which have several names and signatures for each collective."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from . import jobs
from .jobs import Context, Job
from .rules import Rules


class Call(NamedTuple):
    jobs: list[Job]
    outputs: list[Tensor]
    rest: tuple[Any, ...]
    """The arguments of an exact call on the other tensors of a coalesced one, if it has any."""
    is_async: bool
    timeout: timedelta | None


class _Form(NamedTuple):
    """How to read one method's arguments."""

    arguments: int
    """How many come before the options."""
    job: Callable[..., Job | None]
    is_coalesced: bool = False
    """Each of those arguments is then a list, with an item for each job."""


def _only(tensors: Any) -> Any:
    """The long signatures wrap each argument in a list, from when a rank could have several GPUs."""
    return tensors[0] if not isinstance(tensors, Tensor) and len(tensors) == 1 else tensors


def _all_reduce(context: Context, tensors: Any) -> Job | None:
    return jobs.all_reduce(context, tensor) if isinstance(tensor := _only(tensors), Tensor) else None


def _reduce_scatter(context: Context, outputs: Any, inputs: Any) -> Job | None:
    output, parts = _only(outputs), _only(inputs)
    return jobs.reduce_scatter(context, output, parts) if _is_list_for(parts, output, context) else None


def _all_gather(context: Context, outputs: Any, inputs: Any) -> Job | None:
    parts, tensor = _only(outputs), _only(inputs)
    return jobs.all_gather(context, parts, tensor) if _is_list_for(parts, tensor, context) else None


def _gather(context: Context, outputs: Any, inputs: Any, root: Any) -> Job | None:
    parts, tensor, root = _only(outputs), _only(inputs), getattr(root, "rootRank", root)
    is_sound = _is_list_for(parts, tensor, context) or (isinstance(tensor, Tensor) and len(parts) == 0)
    return jobs.gather(context, parts, tensor, root) if is_sound else None


def _gather_single(context: Context, output: Tensor, tensor: Tensor, options: Any) -> Job | None:
    return jobs.gather(
        context, [output] if context.rank == options.rootRank else [], tensor, options.rootRank
    )


def _is_list_for(parts: Any, tensor: Any, context: Context) -> bool:
    return (
        isinstance(tensor, Tensor)
        and isinstance(parts, Sequence)
        and len(parts) == context.ranks
        and all(isinstance(part, Tensor) for part in parts)
    )


_REDUCE_SCATTER = _Form(2, lambda context, output, tensor: jobs.reduce_scatter(context, output, [tensor]))
_ALL_GATHER = _Form(2, lambda context, output, tensor: jobs.all_gather(context, [output], tensor))
_ALL_TO_ALL = _Form(4, jobs.all_to_all_single)

# PyTorch 2.13 gave several methods a second name, with "single" in it.
FORMS = {
    "allreduce": _Form(1, _all_reduce),
    "allreduce_coalesced": _Form(1, jobs.all_reduce, is_coalesced=True),
    "reduce_scatter": _Form(2, _reduce_scatter),
    "_reduce_scatter_base": _REDUCE_SCATTER,
    "reduce_scatter_single": _REDUCE_SCATTER,
    "reduce_scatter_tensor_coalesced": _REDUCE_SCATTER._replace(is_coalesced=True),
    "reduce_scatter_single_coalesced": _REDUCE_SCATTER._replace(is_coalesced=True),
    "allgather": _Form(2, _all_gather),
    "_allgather_base": _ALL_GATHER,
    "all_gather_single": _ALL_GATHER,
    "allgather_into_tensor_coalesced": _ALL_GATHER._replace(is_coalesced=True),
    "all_gather_single_coalesced": _ALL_GATHER._replace(is_coalesced=True),
    "gather": _Form(3, _gather),
    "gather_single": _Form(3, _gather_single),
    "gather_into_tensor": _Form(3, _gather_single),
    "alltoall": _Form(2, jobs.all_to_all),
    "alltoall_base": _ALL_TO_ALL,
    "all_to_all_single": _ALL_TO_ALL,
}


def unwrapped(argument: Any) -> Any:
    """Replaces each AsyncCollectiveTensor, as functional collectives and DTensor return, by its plain tensor.

    Left wrapped it would stay exact, and never meet the compressed call of a rank that passes a plain tensor.
    """
    if isinstance(argument, list | tuple):
        return [unwrapped(each) for each in argument]
    return argument.trigger_wait() if hasattr(type(argument), "trigger_wait") else argument


def first_tensor(arguments: Sequence[Any]) -> Tensor | None:
    for argument in arguments:
        found = first_tensor(argument) if isinstance(argument, list | tuple) else argument
        if isinstance(found, Tensor):
            return found
    return None


def read(
    method: str, arguments: Sequence[Any], keywords: Mapping[str, Any], rules: Rules, rank: int, ranks: int
) -> Call | None:
    """Gives None if nothing is to be compressed."""
    form = FORMS[method]
    if rules.codec == "none" or len(arguments) < form.arguments:
        return None
    data, others = arguments[: form.arguments], arguments[form.arguments :]
    op, is_async, timeout = _options([*arguments, *keywords.values()])
    context = Context(rules, rank, ranks, op)
    if not form.is_coalesced:
        job = form.job(context, *data)
        return job and Call([job], list(job.outputs), (), is_async, timeout)

    devices = {tensor.device for tensors in data for tensor in tensors}
    if len(devices) != 1 or len({len(tensors) for tensors in data}) != 1:
        return None
    made = [form.job(context, *tensors) for tensors in zip(*data, strict=True)]
    if not any(made):
        return None
    left = [[tensor for tensor, job in zip(tensors, made, strict=True) if not job] for tensors in data]
    return Call(
        [job for job in made if job], list(data[0]), (*left, *others) if left[0] else (), is_async, timeout
    )


def _options(arguments: Sequence[Any]) -> tuple[str | None, bool, timedelta | None]:
    """Finds the operation, `async_op` and the timeout: in an options object, or as arguments of their own."""
    op: Any = dist.ReduceOp.SUM
    is_async, timeout = True, None
    for argument in arguments:
        if isinstance(argument, timedelta):
            timeout = argument
        elif isinstance(argument, dist.ReduceOp):
            op = argument
        elif hasattr(argument, "asyncOp"):
            op, is_async, timeout = getattr(argument, "reduceOp", op), argument.asyncOp, argument.timeout
    name = "sum" if op == dist.ReduceOp.SUM else "avg" if op == dist.ReduceOp.AVG else None
    return name, is_async, timeout
