"""The saved state of local steps: writing it, checking it, and bringing the ranks' states into step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..codec import check_frame, frame_info
from ..comm import Comm
from ..errors import ArgumentError, FormatError, MismatchError
from ._local_drift import Bucket
from ._local_model import agree, checksum, gather

VERSION = 1
_KEYS = {
    **dict.fromkeys(("version", "rank", "ranks", "steps", "started"), int),
    **dict.fromkeys(("is_synchronized", "is_in_flight"), bool),
    **{"codec": str, "optimizer": dict, "buffers": dict, "buckets": list},
}


def save_bucket(bucket: Bucket) -> dict[str, Any]:
    return {
        "shapes": {name: list(parameter.shape) for name, parameter in bucket.parameters.items()},
        "own": bucket.read(),
        **{key: getattr(bucket, key) for key in ("shared", "velocity", "carry", "sent", "rounds")},
    }


def check_header(saved: Mapping[str, Any], comm: Comm, check_rank: bool) -> None:
    if not isinstance(saved, Mapping):
        raise TypeError(f"the saved state must be what state_dict() gave, not {type(saved).__name__}")
    if saved.get("version", VERSION) != VERSION:
        raise FormatError(f"the saved state has version {saved['version']}, but must have {VERSION}")
    _check_keys(saved, _KEYS)
    if not 0 <= saved["started"] <= saved["steps"] < 2**63:
        raise FormatError(
            f"the saved state is of step {saved['steps']}, but of an exchange at {saved['started']}"
        )
    is_ours = (saved["rank"], saved["ranks"]) == (comm.rank, comm.ranks)
    if check_rank and not is_ours and not saved["is_synchronized"]:
        raise ArgumentError(
            f"the state was saved by rank {saved['rank']} of {saved['ranks']}, but this is rank {comm.rank} of "
            f"{comm.ranks}; each rank loads its own, unless it was saved right after synchronize()"
        )


def check_buffers(saved: Mapping[str, Any], buffers: Mapping[str, torch.Tensor]) -> None:
    if unmatched := saved.keys() ^ buffers.keys():
        raise ArgumentError(f'only one of the saved state and the model has the buffer "{min(unmatched)}"')
    for name, buffer in buffers.items():
        if not isinstance(saved[name], torch.Tensor) or saved[name].shape != buffer.shape:
            raise ArgumentError(f'the saved buffer "{name}" is no tensor of the shape {list(buffer.shape)}')


def read_bucket(saved: Mapping[str, Any], parameters: Mapping[str, torch.Tensor]) -> Bucket:
    """Checks it, and leaves the parameters alone."""
    _check_keys(saved, {"shapes": dict, "own": torch.Tensor, "shared": torch.Tensor, "rounds": int})
    if not saved["shapes"] or not 0 <= saved["rounds"] < 2**63:
        raise FormatError(
            "a bucket of the saved state has no parameters, or an impossible count of exchanges"
        )
    for name, shape in saved["shapes"].items():
        if name not in parameters or list(parameters[name].shape) != shape:
            raise ArgumentError(
                f'the saved state has "{name}" of the shape {shape}, but the optimizer does not'
            )
    bucket = Bucket({name: parameters[name] for name in saved["shapes"]})
    like, first = bucket.shared, next(iter(saved["shapes"]))

    def read(key: str, dtype: torch.dtype) -> Any:
        values = saved.get(key)
        if (
            values is None
            or isinstance(values, torch.Tensor)
            and (values.dtype, values.shape) == (dtype, like.shape)
        ):
            return values
        raise FormatError(f'"{key}" of the saved bucket with "{first}" is not {len(like)} values of {dtype}')

    read("own", bucket.parameters[first].dtype.to_real())
    for key in "shared", "velocity", "carry":
        if (values := read(key, like.dtype)) is not None:
            setattr(bucket, key, values.to(like.device))
    sent = saved.get("sent")
    if isinstance(sent, torch.Tensor) and sent.dtype == torch.uint8:
        bucket.sent = sent.cpu()
        check_frame(bucket.sent.numpy())
        if frame_info(bucket.sent.numpy()).count != len(like):
            raise FormatError(f'the frame of the saved bucket with "{first}" is not of {len(like)} values')
    elif sent is not None:
        bucket.sent = read("sent", like.dtype).cpu()
    bucket.rounds = saved["rounds"]
    return bucket


def _check_keys(saved: Any, kinds: Mapping[str, type]) -> None:
    for key, kind in kinds.items():
        if not isinstance(saved, Mapping) or not isinstance(saved.get(key), kind):
            raise FormatError(f'the saved state has no {kind.__name__} "{key}"; is it from LocalSteps?')


def compare_ranks(comm: Comm, buckets: Sequence[Bucket]) -> list[tuple[int, ...]]:
    """Each bucket's rounds on every rank. Raises on all ranks if their states do not belong together.

    An exchange can succeed on one rank and fail on another, which is then one round behind.
    """
    agree(comm, {"the parameters of their saved states": [list(bucket.parameters) for bucket in buckets]})
    all_rounds = []
    for bucket in buckets:
        rounds, sums, have_sent = gather(
            comm, [bucket.rounds, checksum(bucket.shared), bucket.sent is not None]
        )
        leader = rounds.index(max(rounds))
        for rank in range(comm.ranks):
            is_level = (rounds[rank], sums[rank]) == (rounds[leader], sums[leader])
            if not is_level and not (rounds[rank] == rounds[leader] - 1 and have_sent[rank]):
                raise MismatchError(
                    f"the saved states of ranks {leader} and {rank} have different shared weights, after "
                    f"{rounds[leader]} and {rounds[rank]} exchanges; all ranks must load the same checkpoint"
                )
        all_rounds.append(rounds)
    return all_rounds


def catch_up(comm: Comm, bucket: Bucket, rounds: Sequence[int], among_senders: bool) -> None:
    """Gives the ranks that missed the end of an exchange its result. Collective."""
    if min(rounds) == max(rounds):
        return
    leader = rounds.index(max(rounds))
    shared, velocity = comm.broadcast(bucket.shared.cpu(), leader).to(bucket.shared.device), None
    if gather(comm, [bucket.velocity is not None])[0][leader]:
        ours = shared if bucket.velocity is None else bucket.velocity
        velocity = comm.broadcast(ours.cpu(), leader).to(shared.device)
    if bucket.rounds < max(rounds):
        bucket.move_to(shared, velocity, among_senders)
