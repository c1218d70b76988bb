"""Requests move while the program does something else."""

import threading

import numpy as np
import pytest
from support import PollingTransport, QueueTransport, run_ranks

VALUES = np.arange(1 << 18, dtype=np.float32)


@pytest.mark.parametrize("transport", [QueueTransport, PollingTransport])
def test_a_peer_finishes_while_this_rank_stays_outside_the_library(transport):
    finished = threading.Event()

    def rank(comm):
        with comm.group(wait=False) as request:
            total = comm.allreduce(VALUES * (comm.rank + 1), algorithm="twoshot")
        if comm.rank == 0:
            assert finished.wait(60)
        request.wait()
        finished.set()
        return total

    for total in run_ranks(2, rank, transport, chunk_bytes=4096):
        np.testing.assert_array_equal(total, 3 * VALUES)


@pytest.mark.parametrize("progress_thread", [False, True])
def test_only_a_progress_thread_calls_the_transport_from_another_thread(progress_thread):
    class Watched(PollingTransport):
        def send(self, data, peer, tag):
            senders[self.rank].add(threading.get_ident())
            super().send(data, peer, tag)

    senders, sent = [set(), set()], threading.Event()

    def rank(comm):
        with comm.group(wait=False) as request:
            comm.allreduce(VALUES, algorithm="twoshot")
        if progress_thread and comm.rank == 0:
            assert sent.wait(60)
        request.wait()
        sent.set()
        return senders[comm.rank] - {threading.get_ident()}

    others, _ = run_ranks(2, rank, Watched, progress_thread=progress_thread)
    assert len(others) == progress_thread
