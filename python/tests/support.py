"""What the tests share: threads that stand in for ranks, above all."""

import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import slimwire

ROOT = Path(__file__).parents[2]
SLOW_LINK = slimwire.Profile({"inter_node": slimwire.Link(bandwidth=12.5e6, latency=50e-6)})


class QueueTransport(slimwire.Transport):
    """Cannot poll, like Gloo."""

    def __init__(self, queues, rank, ranks):
        self.queues, self.rank, self.ranks = queues, rank, ranks
        self.closed = []

    def send(self, data, peer, tag):
        self.queues[self.rank, peer, tag][0].put(bytes(data))

    def recv(self, data, peer, tag):
        messages, posted = self.queues[peer, self.rank, tag]
        posted.append([data])
        return messages, posted, posted[-1]

    def wait(self, transfer, seconds):
        if not self.deliver(transfer, min(seconds, 60)):
            raise TimeoutError

    def deliver(self, transfer, seconds):
        while transfer and transfer[2]:
            messages, posted, _ = transfer
            try:
                message = messages.get(timeout=max(seconds, 0))
            except queue.Empty:
                return False
            posted.pop(0).pop()[: len(message)] = message
        return True

    def close(self, failed):
        self.closed.append(failed)


class PollingTransport(QueueTransport):
    def test(self, transfer):
        return self.deliver(transfer, 0)


def run_ranks(ranks, function, transport=QueueTransport, **options):
    """Each rank's result of `function(comm)`. Each rank is a node."""
    pairs = [(a, b, tag) for a in range(ranks) for b in range(ranks) for tag in (0, 1)]
    queues = {pair: (queue.SimpleQueue(), []) for pair in pairs}
    options = {"profile": SLOW_LINK, "timeout": 60, **options}

    def run(rank):
        with slimwire.Comm(transport(queues, rank, ranks), node_name=str(rank), **options) as comm:
            return function(comm)

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(run, range(ranks)))


def assert_same_arrays(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, err_msg=name, strict=True)
