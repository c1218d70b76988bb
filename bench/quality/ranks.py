"""Threads that play the ranks of a job, so that one process gets the bits that a cluster would."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

import slimwire

# The sender, the receiver, the tag, and how many messages went that way before.
Address = tuple[int, int, int, int]


class Mailboxes(slimwire.Transport):
    def __init__(self, boxes: dict[Address, Future[bytes]], rank: int, ranks: int) -> None:
        self.boxes, self.rank, self.ranks = boxes, rank, ranks
        self.numbers: dict[tuple[int, int, int], itertools.count[int]] = defaultdict(itertools.count)

    def _next_box(self, *route: int) -> tuple[Address, Future[bytes]]:
        address = *route, next(self.numbers[route])
        return address, self.boxes.setdefault(address, Future())

    def send(self, data: memoryview, peer: int, tag: int) -> None:
        self._next_box(self.rank, peer, tag)[1].set_result(bytes(data))

    def recv(self, data: memoryview, peer: int, tag: int) -> Any:
        return *self._next_box(peer, self.rank, tag), data

    def wait(self, transfer: Any, seconds: float) -> None:
        if transfer:
            address, box, data = transfer
            message = box.result()
            data[: len(message)] = message
            del self.boxes[address]


class Ranks:
    def __init__(self, count: int) -> None:
        boxes: dict[Address, Future[bytes]] = {}
        # Calls name their codec and plan, so the link's speed changes no result.
        profile = slimwire.Profile.builtin("wan-100mbit")

        def connect(rank: int) -> slimwire.Comm:
            return slimwire.Comm(
                Mailboxes(boxes, rank, count), profile=profile, timeout=math.inf, chunk_bytes=1 << 22
            )

        self.threads = ThreadPoolExecutor(count)
        self.comms = list(self.threads.map(connect, range(count)))

    def allreduce(
        self,
        terms: Sequence[torch.Tensor],
        op: str,
        feedbacks: Sequence[slimwire.Feedback] | None = None,
        **options: Any,
    ) -> torch.Tensor:
        """What every rank gets when each gives one of `terms`."""

        def call(comm: slimwire.Comm) -> torch.Tensor:
            feedback = feedbacks[comm.rank] if feedbacks else None
            return comm.allreduce(terms[comm.rank], op, feedback=feedback, **options)

        return list(self.threads.map(call, self.comms))[0]

    def send(self, values: torch.Tensor, **options: Any) -> torch.Tensor:
        """What rank 1 receives when rank 0 sends `values`."""
        sending = self.threads.submit(self.comms[0].send, values, 1, **options)
        received = self.comms[1].recv(torch.empty_like(values), 0, **options)
        sending.result()
        return received
