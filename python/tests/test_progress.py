"""Requests move while the program does something else."""

import queue
import threading

import numpy as np
import pytest
from support import PollingTransport, QueueTransport, run_ranks

import slimwire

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


@pytest.mark.parametrize("rollback", [False, True])
def test_closing_undoes_a_request_that_nobody_waited_for(rollback):
    finished = threading.Barrier(2)

    def rank(comm):
        feedback = slimwire.Feedback(VALUES.size, rollback=rollback)
        comm.allreduce(VALUES, codec="int4", feedback=feedback)
        before = feedback.read()
        with comm.group(wait=False):
            comm.allreduce(VALUES, codec="int4", feedback=feedback)
        comm.barrier()
        finished.wait(60)
        comm.close()
        assert before.any()
        np.testing.assert_array_equal(feedback.read(), before)

    run_ranks(2, rank, PollingTransport)


@pytest.mark.parametrize("rollback", [False, True])
def test_a_group_that_fails_late_leaves_every_residual_as_it_was(rollback):
    def rank(comm):
        feedback = slimwire.Feedback(1000, rollback=rollback)
        comm.allreduce(VALUES[:1000], codec="int4", feedback=feedback)
        before = feedback.read()
        with pytest.raises(slimwire.MismatchError), comm.group():
            comm.allreduce(VALUES[:1000], codec="int4", feedback=feedback)
            comm.send(VALUES[:5], 1 - comm.rank)
            comm.recv(np.empty(6, np.float32), 1 - comm.rank)
        np.testing.assert_array_equal(feedback.read(), before)
        if rollback:
            feedback.rollback()
            np.testing.assert_array_equal(feedback.read(), before)

    run_ranks(2, rank, PollingTransport)


def test_a_failure_stays_with_its_own_communicator():
    cause, broken, checked = ConnectionError("gone"), threading.Event(), threading.Barrier(2)

    class Breaking(PollingTransport):
        def test(self, transfer):
            if broken.is_set():
                raise cause
            return super().test(transfer)

    def rank(comm):
        if comm.rank == 0:
            with comm.group(wait=False) as request:
                comm.allreduce(VALUES)
            broken.set()

            def healthy(other):
                if other.rank == 1:
                    return other.allreduce(VALUES)
                lent.put(other)
                return returned.wait(60)

            lent, returned = queue.SimpleQueue(), threading.Event()
            world = threading.Thread(target=run_ranks, args=(2, healthy, PollingTransport))
            world.start()
            try:
                np.testing.assert_array_equal(lent.get(timeout=60).allreduce(VALUES), 2 * VALUES)
            finally:
                returned.set()
                world.join()
            with pytest.raises(slimwire.TransportError) as caught:
                request.wait()
            assert caught.value.__cause__ is cause
        checked.wait(60)

    run_ranks(2, rank, Breaking, progress_thread=False)


def test_a_transport_is_closed_when_its_options_are_refused():
    transport = QueueTransport({}, 0, 1)
    with pytest.raises(TypeError, match="colour"):
        slimwire.Comm(transport, colour="red")
    assert transport.closed == [False]
