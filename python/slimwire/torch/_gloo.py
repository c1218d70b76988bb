"""The transport over Gloo."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch._C._autograd import _enable_record_function
from torch._C._distributed_c10d import PrefixStore, Store

from .._signals import pass_interrupt
from ..errors import PeerTimeoutError, TransportError
from ..profile import Link
from ..transport import Transport

# Gloo takes a timeout of 0 ms for its default, and has none that means "never".
_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 1e9


class _Lane(NamedTuple):
    """The messages up to a size, whose receives can be posted ahead."""

    tag: int
    capacity: int
    most_ahead: int
    """Of one peer. All peers together get about four times as many."""


# For chunks of 64 KiB and of 256 KiB.
_SHORT, _MEDIUM = _Lane(2, 72 << 10, 16), _Lane(3, 264 << 10, 8)

# From these bytes a second, and under this latency, a medium message would lose more by its copy than it gains.
_FAST_LINK, _LONG_LINK = 3e9 / 8, 1e-3


class _Transfer(NamedTuple):
    work: int
    """Its key in the transport."""
    spare: memoryview | None = None
    """Where a receive that was posted ahead arrives."""
    data: memoryview | None = None


class GlooTransport(Transport[_Transfer]):
    """Gloo groups of slimwire's own, since a timeout breaks its group. Gloo cannot be polled.

    A send waits for word that its receive is posted, and is then written by Gloo's thread, which may have no core.
    So receives for the lanes that suit the link are posted ahead, and their sends go straight to the kernel.

    On one connection that word would queue behind data going the other way, and the two ways would take turns.
    So one group sends to higher ranks, and one to lower.
    """

    chunk_bytes = 256 << 10
    intra_chunk_bytes = 1 << 20

    def __init__(self, store: Store, rank: int, ranks: int, timeout: timedelta) -> None:
        self.rank, self.ranks = rank, ranks
        self._lanes_ahead = [_SHORT]
        self._ahead: defaultdict[tuple[int, int], deque[_Transfer]] = defaultdict(deque)
        """By peer and tag."""
        self._spares: defaultdict[int, list[memoryview]] = defaultdict(list)
        """By size."""
        self._works: dict[int, dist.Work] = {}
        """Each keeps the connections open. Held only here, none outlives `close()` in an exception's frames."""
        self._keys = itertools.count()
        with ThreadPoolExecutor(1) as thread:
            try:
                self._groups = thread.submit(_start_gloo, store, rank, ranks, timeout).result()
            except RuntimeError as error:
                pass_interrupt(error)
                kind = PeerTimeoutError if "timeout" in str(error).lower() else TransportError
                raise kind(f"rank {rank} cannot connect to the other ranks over Gloo: {error}") from error

    def suit(self, link: Link) -> None:
        """Chooses the receives to post ahead. Senders need not know."""
        pays = link.bandwidth * link.rate < _FAST_LINK or link.latency >= _LONG_LINK
        self._lanes_ahead = [_SHORT, _MEDIUM] if pays else [_SHORT]

    def send(self, data: memoryview, peer: int, tag: int) -> _Transfer:
        # Only now is the peer sure to be there. Word to one that has left would fail what it had yet to deliver.
        for lane in self._lanes_ahead:
            self._post_ahead(peer, lane)
        key = next(self._keys)
        self._works[key] = self._groups[peer > self.rank].send([_tensor(data)], peer, _tag_of(data, tag))
        return _Transfer(key)

    def recv(self, data: memoryview, peer: int, tag: int) -> _Transfer:
        tag = _tag_of(data, tag)
        if ahead := self._ahead.get((peer, tag)):
            work, spare, _ = ahead.popleft()
            return _Transfer(work, spare, data)
        return _Transfer(self._post_recv(data, peer, tag))

    def _post_ahead(self, peer: int, lane: _Lane) -> None:
        ahead, spares = self._ahead[peer, lane.tag], self._spares[lane.capacity]
        while len(ahead) < min(lane.most_ahead, 4 * lane.most_ahead // self.ranks + 1):
            spare = spares.pop() if spares else np.empty(lane.capacity, np.uint8).data
            # PyTorch's profiler crashes on a receive that ends after the session in which it began.
            _enable_record_function(False)
            try:
                ahead.append(_Transfer(self._post_recv(spare, peer, lane.tag), spare))
            finally:
                _enable_record_function(True)

    def _post_recv(self, data: memoryview, peer: int, tag: int) -> int:
        key = next(self._keys)
        self._works[key] = self._groups[peer < self.rank].recv([_tensor(data)], peer, tag)
        return key

    def wait(self, transfer: _Transfer, seconds: float) -> None:
        work, spare, data = transfer
        try:
            self._works[work].wait(duration(seconds))
        except RuntimeError as error:
            if "Timed out waiting" in str(error):
                raise TimeoutError(str(error)) from None
            raise
        del self._works[work]
        if spare is not None and data is not None:
            data[:] = spare[: len(data)]
            self._spares[len(spare)].append(spare)

    def close(self, failed: bool) -> None:
        self._groups.clear()
        self._works.clear()
        self._ahead.clear()


def _tag_of(data: memoryview, tag: int) -> int:
    """Both ends agree, since only a short receive has room to spare."""
    if tag != 0 or len(data) > _MEDIUM.capacity:
        return tag
    return _SHORT.tag if len(data) <= _SHORT.capacity else _MEDIUM.tag


def duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, _SHORTEST_WAIT), _LONGEST_WAIT))


def _start_gloo(store: Store, rank: int, ranks: int, timeout: timedelta) -> list[Any]:
    # Gloo's thread spins while a sender holds its lock. It inherits this policy, under which waking it does not
    # take the core from that sender for a whole time slice.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    return [dist.ProcessGroupGloo(PrefixStore(way, store), rank, ranks, timeout) for way in ("down", "up")]


def _tensor(data: memoryview) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)
