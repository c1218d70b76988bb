"""Gives the ranks of a group a part of its store that no earlier communicator has used.

The store may outlive the processes, as under torchrun's restarts, and ranks may have got unequally far before.
So a rank trusts only an answer to a ticket that it has just drawn.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from torch._C._distributed_c10d import PrefixStore, Store

from .._signals import pass_interrupt
from ..errors import PeerTimeoutError, TransportError

_POLL_SECONDS = 0.005


def meet(shared: Store, rank: int, ranks: int, timeout: timedelta) -> Store:
    """Collective."""
    store = PrefixStore("slimwire", shared)
    with store_errors(rank):
        ticket = str(store.add("tickets", 1))
        if rank == 0:
            _answer(store, ticket, ranks, timeout)
        else:
            store.set(f"asks/{rank}", ticket)
            ticket = read(store, f"answers/{ticket}", timeout)
            store.set(f"{ticket}/came/{rank}", "1")
    return PrefixStore(ticket, store)


def read(store: Store, key: str, timeout: timedelta) -> str:
    """Waits for what rank 0 sets, for `timeout` in place of the store's own."""
    store.wait([key], timeout)
    return store.get(key).decode()


@contextmanager
def store_errors(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        pass_interrupt(error)
        if "timeout" in str(error).lower():
            raise PeerTimeoutError(f"rank {rank} cannot connect: no word from rank 0: {error}") from error
        raise TransportError(f"rank {rank} cannot connect: the group's store failed: {error}") from error


def _answer(store: Store, ticket: str, ranks: int, timeout: timedelta) -> None:
    deadline, absent = time.monotonic() + timeout.total_seconds(), list(range(1, ranks))
    while absent := [rank for rank in absent if not store.check([f"{ticket}/came/{rank}"])]:
        if time.monotonic() > deadline:
            raise PeerTimeoutError(
                f"rank 0 cannot connect: rank {absent[0]} has not come after {timeout.total_seconds():g} s"
            )
        for ask in (f"asks/{rank}" for rank in absent):
            # Without libuv, a TCPStore's compare_set() wakes nobody.
            if store.check([ask]) and not store.check([answer := f"answers/{store.get(ask).decode()}"]):
                store.set(answer, ticket)
        time.sleep(_POLL_SECONDS)
