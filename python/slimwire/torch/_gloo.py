"""The transport over Gloo."""

from __future__ import annotations

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from ..errors import PeerTimeoutError, TransportError
from ..transport import Transport

# Gloo takes a timeout of 0 ms for its default, and has none that means "never".
_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 1e9

# A slow link's chunks of 64 KiB are short. Longer messages would lose more by a copy than they gain.
_SHORT_BYTES, _SHORT_TAG = 72 << 10, 2
_AHEAD_OF_ONE_PEER, _AHEAD_OF_ALL = 16, 64


class _Transfer(NamedTuple):
    work: dist.Work
    spare: memoryview | None = None
    """Where a receive that was posted ahead arrives."""
    data: memoryview | None = None


class GlooTransport(Transport[_Transfer]):
    """Gloo groups of slimwire's own, since a timeout breaks its group. Gloo cannot be polled.

    A send waits for word that its receive is posted, and is then written by Gloo's thread, which may have no core.
    So receives for short messages are posted ahead, and their sends go straight to the kernel.

    On one connection that word would queue behind data going the other way, and the two ways would take turns.
    So one group sends to higher ranks, and one to lower.
    """

    chunk_bytes = 256 << 10
    intra_chunk_bytes = 1 << 20

    def __init__(self, store: Store, rank: int, ranks: int, timeout: float | None) -> None:
        self.rank, self.ranks = rank, ranks
        self._ahead: list[deque[_Transfer]] = [deque() for _ in range(ranks)]
        self._most_ahead = min(_AHEAD_OF_ONE_PEER, _AHEAD_OF_ALL // ranks + 1)
        self._spares: list[memoryview] = []
        limit = _duration(timeout) if timeout and timeout > 0 else dist.constants.default_pg_timeout
        with ThreadPoolExecutor(1) as thread:
            try:
                self._groups = thread.submit(_start_gloo, store, rank, ranks, limit).result()
            except RuntimeError as error:
                kind = PeerTimeoutError if "timeout" in str(error).lower() else TransportError
                raise kind(f"rank {rank} cannot connect to the other ranks over Gloo: {error}") from error

    def send(self, data: memoryview, peer: int, tag: int) -> _Transfer:
        # Only now is the peer sure to be there. Word to one that has left would fail what it had yet to deliver.
        while len(self._ahead[peer]) < self._most_ahead:
            spare = self._spares.pop() if self._spares else np.empty(_SHORT_BYTES, np.uint8).data
            self._ahead[peer].append(_Transfer(self._post_recv(spare, peer, _SHORT_TAG), spare))
        return _Transfer(self._groups[peer > self.rank].send([_tensor(data)], peer, _tag_of(data, tag)))

    def recv(self, data: memoryview, peer: int, tag: int) -> _Transfer:
        tag = _tag_of(data, tag)
        if tag == _SHORT_TAG and self._ahead[peer]:
            work, spare, _ = self._ahead[peer].popleft()
            return _Transfer(work, spare, data)
        return _Transfer(self._post_recv(data, peer, tag))

    def _post_recv(self, data: memoryview, peer: int, tag: int) -> dist.Work:
        work: dist.Work = self._groups[peer < self.rank].recv([_tensor(data)], peer, tag)
        return work

    def wait(self, transfer: _Transfer, seconds: float) -> None:
        work, spare, data = transfer
        try:
            work.wait(_duration(seconds))
        except RuntimeError as error:
            if "Timed out waiting" in str(error):
                raise TimeoutError(str(error)) from None
            raise
        if spare is not None and data is not None:
            data[:] = spare[: len(data)]
            self._spares.append(spare)

    def close(self, failed: bool) -> None:
        self._groups.clear()
        self._ahead.clear()


def _tag_of(data: memoryview, tag: int) -> int:
    """Both ends agree, since only a short receive has room to spare."""
    return _SHORT_TAG if tag == 0 and len(data) <= _SHORT_BYTES else tag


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
