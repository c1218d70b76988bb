"""Communicators that start through the store of a torch.distributed group."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .. import cuda
from ..comm import Comm, CommOptions
from ..errors import ArgumentError, Error, UnsupportedError
from ..profile import Profile
from ._gloo import GlooTransport, duration
from ._meeting import meet, read, store_errors

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _GlooComm(Comm):
    """Keeps its transport suited to the link, whenever the profile changes."""

    def __init__(self, transport: GlooTransport, **options: Unpack[CommOptions]) -> None:
        super().__init__(transport, **options)
        self._gloo = transport
        self._suit_transport()

    def set_profile(self, profile: Profile) -> None:
        super().set_profile(profile)
        self._suit_transport()

    def probe(self, seconds: float = 0.5) -> None:
        super().probe(seconds)
        self._suit_transport()

    def _suit_transport(self) -> None:
        self._gloo.suit(self.profile.link("inter_node" if self.nodes > 1 else "intra_node"))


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

    rank, ranks, timeout = group.rank(), group.size(), options.get("timeout")
    limit = duration(timeout) if timeout and timeout > 0 else dist.constants.default_pg_timeout
    store = meet(group.get_group_store(), rank, ranks, limit)
    if device.type == "cpu":
        return _GlooComm(GlooTransport(store, rank, ranks, limit), **options)
    unique_id = _share_unique_id(store, rank, limit)
    with torch.cuda.device(device):
        return Comm.from_unique_id(unique_id, rank, ranks, **options)


def _share_unique_id(store: Store, rank: int, timeout: timedelta) -> bytes:
    if rank == 0:
        try:
            store.set("id", f"ok {cuda.unique_id().hex()}")
        except Error as error:
            store.set("id", f"failed {error}")
            raise
    with store_errors(rank):
        outcome, _, text = read(store, "id", timeout).partition(" ")
    if outcome != "ok":
        raise UnsupportedError(f"on rank 0: {text}")
    return bytes.fromhex(text)
