"""PyTorch's collectives as calls on a communicator.

Each function gives None for a call that is to stay exact. That includes a malformed one, for which Gloo or NCCL then
raises what the program expects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...comm import Comm
from .rules import Rules


class Job(NamedTuple):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    issue: Callable[[Comm], Tensor | None]
    """Makes the call, perhaps within a group. Returns None, or a tensor to be copied into the outputs afterwards."""


class Context(NamedTuple):
    rules: Rules
    rank: int
    ranks: int
    op: str | None
    """"sum", "avg", or None for any other."""


def run(jobs: Sequence[Job], comm: Comm) -> None:
    # Only in inference mode may a tensor that was made in that mode be written, and the mode is per thread.
    with torch.inference_mode():
        if len(jobs) == 1:
            results = [jobs[0].issue(comm)]
        else:
            with comm.group():
                results = [job.issue(comm) for job in jobs]
        for job, result in zip(jobs, results, strict=True):
            if result is not None:
                fill(job.outputs, result)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    flat = [tensor.reshape(-1) for tensor in tensors]
    return flat[0] if len(flat) == 1 else torch.cat(flat)


@torch.inference_mode()
def fill(outputs: Sequence[Tensor], values: Tensor) -> None:
    """The reverse of `joined()`."""
    parts = values.view(-1).split_with_sizes([output.numel() for output in outputs])
    for output, part in zip(outputs, parts, strict=True):
        output.copy_(part.view(output.shape))


def all_reduce(context: Context, tensor: Tensor) -> Job | None:
    rules, op = context.rules, context.op
    if op is None or not rules.compresses("sum", tensor):
        return None

    def issue(comm: Comm) -> None:
        comm.allreduce(tensor, op, out=tensor, codec=rules.codec)

    return Job([], [tensor], issue)


def reduce_scatter(context: Context, output: Tensor, inputs: Sequence[Tensor]) -> Job | None:
    """`inputs` has a tensor for each rank, or one for all."""
    rules, op = context.rules, context.op
    if op is None or not rules.compresses("sum", output, context.ranks):
        return None
    if not _are_parts(context, "sum", inputs, output):
        return None

    def issue(comm: Comm) -> Tensor | None:
        if _share_memory(inputs[0], output):
            return comm.reduce_scatter(joined(inputs), op, codec=rules.codec)
        comm.reduce_scatter(joined(inputs), op, out=output, codec=rules.codec)
        return None

    return Job(inputs, [output], issue)


def all_gather(context: Context, outputs: Sequence[Tensor], tensor: Tensor) -> Job | None:
    """`outputs` has a tensor for each rank, or one for all."""
    rules = context.rules
    if not (
        rules.compresses("gather", tensor, context.ranks) and _are_parts(context, "gather", outputs, tensor)
    ):
        return None

    def issue(comm: Comm) -> Tensor | None:
        if len(outputs) > 1:
            return comm.allgather(tensor, codec=rules.codec)
        own = tensor.clone() if _share_memory(tensor, outputs[0]) else tensor
        comm.allgather(own, out=outputs[0], codec=rules.codec)
        return None

    return Job([tensor], outputs, issue)


def gather(context: Context, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> Job | None:
    """Only `root` has outputs."""
    ranks, count, is_root = context.ranks, tensor.numel(), context.rank == root
    if not (context.rules.compresses("gather", tensor, ranks) and 0 <= root < ranks):
        return None
    if not (_are_parts(context, "gather", outputs, tensor) if is_root else not outputs):
        return None
    sent = [count if peer == root else 0 for peer in range(ranks)]
    return _exchange(context, outputs, [tensor], [count if is_root else 0] * ranks, sent)


def all_to_all(context: Context, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Job | None:
    if not (len(outputs) == len(inputs) == context.ranks):
        return None
    return _all_to_all(context, outputs, inputs, [t.numel() for t in outputs], [t.numel() for t in inputs])


def all_to_all_single(
    context: Context, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
) -> Job | None:
    received, sent = _counts(output, output_rows, context.ranks), _counts(tensor, input_rows, context.ranks)
    return _all_to_all(context, [output], [tensor], received, sent) if received and sent else None


def _all_to_all(
    context: Context,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    received: list[int],
    sent: list[int],
) -> Job | None:
    if not _are_alike(context.rules, "all_to_all", [*inputs, *outputs]):
        return None
    return _exchange(context, outputs, inputs, received, sent)


def _exchange(
    context: Context,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    received: list[int],
    sent: list[int],
) -> Job:
    def issue(comm: Comm) -> Tensor | None:
        is_direct = len(outputs) == 1 and not _share_memory(inputs[0], outputs[0])
        out = outputs[0] if is_direct else None
        result = comm.alltoallv(joined(inputs), sent, received, out=out, codec=context.rules.codec)
        return None if is_direct else result

    return Job(inputs, outputs, issue)


def _counts(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int] | None:
    """The values in each rank's part. No rows mean equal parts."""
    if tensor.dim() == 0:
        return None
    rows = rows or [len(tensor) // ranks] * ranks
    if len(rows) != ranks or sum(rows) != len(tensor) or min(rows) < 0:
        return None
    return [count * tensor.shape[1:].numel() for count in rows]


def _are_parts(context: Context, kind: str, whole: Sequence[Tensor], part: Tensor) -> bool:
    """Whether `whole` holds as much as `part` for each rank."""
    sizes = [tensor.numel() for tensor in whole]
    fits = sizes in ([part.numel()] * context.ranks, [part.numel() * context.ranks])
    return fits and _are_alike(context.rules, kind, [part, *whole])


def _are_alike(rules: Rules, kind: str, tensors: Sequence[Tensor]) -> bool:
    first = tensors[0]
    return all(rules.suits(kind, t) and (t.dtype, t.device) == (first.dtype, first.device) for t in tensors)


def _share_memory(a: Tensor, b: Tensor) -> bool:
    """Gloo lets an input and an output overlap in any way, but a communicator allows only an exact in-place call."""
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
