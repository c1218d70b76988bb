"""Gives the ranks of a group a part of its store that no earlier communicator has used.

The store may outlive the processes, as under torchrun's restarts, and ranks may have got unequally far before.
So a rank trusts only an answer to a ticket that it has just drawn.
"""

from __future__ import annotations

import time
from datetime import timedelta

from torch._C._distributed_c10d import PrefixStore, Store

from ..errors import PeerTimeoutError, TransportError

_POLL_SECONDS = 0.005


def meet(shared: Store, rank: int, ranks: int, timeout: timedelta) -> Store:
    """Collective."""
    store = PrefixStore("slimwire", shared)
    try:
        ticket = str(store.add("tickets", 1))
        if rank == 0:
            _answer(store, ticket, ranks, timeout)
        else:
            ticket = _ask(store, ticket, rank, timeout)
    except RuntimeError as error:
        kind = PeerTimeoutError if "timeout" in str(error).lower() else TransportError
        raise kind(f"rank {rank} cannot connect to rank 0 through the group's store: {error}") from error
    return PrefixStore(ticket, store)


def _ask(store: Store, ticket: str, rank: int, timeout: timedelta) -> str:
    store.set(f"asks/{rank}", ticket)
    store.wait([f"answers/{ticket}"], timeout)
    answer = store.get(f"answers/{ticket}").decode()
    store.set(f"{answer}/came/{rank}", "1")
    return answer


def _answer(store: Store, ticket: str, ranks: int, timeout: timedelta) -> None:
    deadline, absent = time.monotonic() + timeout.total_seconds(), list(range(1, ranks))
    while absent := [rank for rank in absent if not store.check([f"{ticket}/came/{rank}"])]:
        if time.monotonic() > deadline:
            raise PeerTimeoutError(
                f"rank 0 cannot connect: rank {absent[0]} has not come after {timeout.total_seconds():g} s"
            )
        for rank in absent:
            if store.check([f"asks/{rank}"]):
                store.compare_set(f"answers/{store.get(f'asks/{rank}').decode()}", "", ticket)
        time.sleep(_POLL_SECONDS)
