"""Communicators that start through the store of a torch.distributed group."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from .. import cuda
from ..comm import Comm, CommOptions
from ..errors import ArgumentError, Error, PeerTimeoutError, TransportError, UnsupportedError
from ..transport import Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Gloo takes a timeout of 0 ms for its default, and has none that means "never".
_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 1e9


class GlooTransport(Transport[dist.Work]):
    """Gloo groups of slimwire's own, since a timeout breaks its group. Gloo cannot be polled.

    A send waits for word that its receive is posted. On one connection that word would queue behind data going
    the other way, and the two ways would take turns. So one group sends to higher ranks, and one to lower.
    """

    chunk_bytes = 256 << 10
    intra_chunk_bytes = 1 << 20

    def __init__(self, store: Store, rank: int, ranks: int, timeout: float | None) -> None:
        self.rank, self.ranks = rank, ranks
        limit = _duration(timeout) if timeout and timeout > 0 else dist.constants.default_pg_timeout
        with ThreadPoolExecutor(1) as thread:
            try:
                self._groups = thread.submit(_start_gloo, store, rank, ranks, limit).result()
            except RuntimeError as error:
                kind = PeerTimeoutError if "timeout" in str(error).lower() else TransportError
                raise kind(f"rank {rank} cannot connect to the other ranks over Gloo: {error}") from error

    def send(self, data: memoryview, peer: int, tag: int) -> dist.Work:
        work: dist.Work = self._groups[peer > self.rank].send([_tensor(data)], peer, tag)
        return work

    def recv(self, data: memoryview, peer: int, tag: int) -> dist.Work:
        work: dist.Work = self._groups[peer < self.rank].recv([_tensor(data)], peer, tag)
        return work

    def wait(self, transfer: dist.Work, seconds: float) -> None:
        try:
            transfer.wait(_duration(seconds))
        except RuntimeError as error:
            if "Timed out waiting" in str(error):
                raise TimeoutError(str(error)) from None
            raise

    def close(self, failed: bool) -> None:
        self._groups.clear()


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, _SHORTEST_WAIT), _LONGEST_WAIT))


def _start_gloo(store: Store, rank: int, ranks: int, timeout: timedelta) -> list[Any]:
    # Gloo's thread spins while a sender holds its lock. It inherits this policy, under which waking it does not
    # take the core from that sender for a whole time slice.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    return [dist.ProcessGroupGloo(PrefixStore(way, store), rank, ranks, timeout) for way in ("down", "up")]


def _tensor(data: memoryview) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def connect(
    group: dist.ProcessGroup | None = None,
    device: torch.device | str = "cpu",
    **options: Unpack[CommOptions],
) -> Comm:
    """Makes a communicator for tensors on `device`: over Gloo for the CPU, and over NCCL for a GPU.

    Only the ranks of `group` call it, and they keep their ranks in it. The group itself, which by default
    is the whole job, carries none of the traffic and may have any backend.
    """
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"the tensors are on {device}, but slimwire takes CPU and CUDA tensors")
    if not dist.is_initialized():
        raise ArgumentError("torch.distributed has not started: call init_process_group() first")
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError(f"rank {dist.get_rank()} is not in the group, or it is no ProcessGroup")

    rank, ranks, shared = group.rank(), group.size(), group.get_group_store()
    # Counted in the store, which may outlive the process: a restarted job must not find stale addresses.
    number = shared.add(f"slimwire/made/{rank}", 1)
    store = PrefixStore(f"slimwire/{number}", shared)
    if device.type == "cpu":
        return Comm(GlooTransport(store, rank, ranks, options.get("timeout")), **options)
    unique_id = _share_unique_id(store, rank)
    with torch.cuda.device(device):
        return Comm.from_unique_id(unique_id, rank, ranks, **options)


def _share_unique_id(store: Store, rank: int) -> bytes:
    if rank == 0:
        try:
            store.set("id", f"ok {cuda.unique_id().hex()}")
        except Error as error:
            store.set("id", f"failed {error}")
            raise
    outcome, _, text = store.get("id").decode().partition(" ")
    if outcome != "ok":
        raise UnsupportedError(f"on rank 0: {text}")
    return bytes.fromhex(text)
