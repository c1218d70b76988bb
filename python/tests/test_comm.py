"""Communicators, over a transport written in Python."""

import gc
import threading

import numpy as np
import pytest
from support import SLOW_LINK, PollingTransport, QueueTransport, run_ranks

import slimwire


def rows(rank):
    return np.arange(12, dtype=np.float32).reshape(6, 2) + 100 * rank


EVERYONE = np.stack([rows(rank) for rank in range(3)])
COLLECTIVES = {
    "sum": (lambda comm, x: comm.allreduce(x), lambda rank: EVERYONE.sum(0)),
    "avg": (lambda comm, x: comm.allreduce(x, "avg"), lambda rank: rows(1)),
    "max": (lambda comm, x: comm.allreduce(x, "max"), lambda rank: rows(2)),
    "min": (lambda comm, x: comm.allreduce(x, "min"), lambda rank: rows(0)),
    "reduce_scatter": (
        lambda comm, x: comm.reduce_scatter(x),
        lambda rank: EVERYONE.sum(0)[2 * rank : 2 * rank + 2],
    ),
    "allgather": (lambda comm, x: comm.allgather(x), lambda rank: EVERYONE),
    "alltoall": (
        lambda comm, x: comm.alltoall(x),
        lambda rank: EVERYONE[:, 2 * rank : 2 * rank + 2].reshape(6, 2),
    ),
    "broadcast": (lambda comm, x: comm.broadcast(x, root=2), lambda rank: rows(2)),
}


@pytest.mark.parametrize("name", COLLECTIVES)
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda x: x.astype(">f4")])
def test_collective(name, layout):
    call, want = COLLECTIVES[name]
    for rank, got in enumerate(run_ranks(3, lambda comm: call(comm, layout(rows(comm.rank))))):
        np.testing.assert_array_equal(got, want(rank), strict=True)


def test_auto_compresses_on_a_slow_link_and_reports_it():
    values = np.random.default_rng(1).standard_normal((2, 100_000), np.float32)
    results = run_ranks(2, lambda comm: (comm.allreduce(values[comm.rank], codec="auto"), comm.last_report))
    (first, report), (second, _) = results
    assert first.tobytes() == second.tobytes()
    assert np.abs(first - values.sum(0)).max() <= 2 * np.abs(values).max() / 16
    assert report.codec == "fp8" and 100_000 < report.wire_bytes < 103_000
    (chosen,) = (c for c in slimwire.explain(SLOW_LINK, 100_000) if c.chosen)
    assert (chosen.codec, chosen.algorithm) == (report.codec, report.algorithm)


def test_results_and_residuals_add_up_to_the_inputs():
    values = np.random.default_rng(2).standard_normal((2, 5, 1000), np.float32)

    def rank(comm):
        feedback = slimwire.Feedback(1000)
        sums = [comm.allreduce(x, codec="topk:ratio=0.05", feedback=feedback) for x in values[comm.rank]]
        return sum(sums), feedback.read()

    (total, first), (_, second) = run_ranks(2, rank)
    assert np.abs(first).max() > 1
    np.testing.assert_allclose(total + first + second, values.sum((0, 1)), atol=1e-5)


@pytest.mark.parametrize("transport", [QueueTransport, PollingTransport])
def test_a_request_keeps_its_arrays_and_fills_strided_ones(transport):
    def rank(comm):
        total, theirs = np.zeros((2, 6), np.float32), np.zeros((6, 4), np.float32)
        with comm.group(wait=False) as request:
            comm.allreduce(rows(comm.rank), out=total.T, feedback=slimwire.Feedback(12), codec="float16")
            with comm.group():
                comm.send(rows(comm.rank), 1 - comm.rank)
                comm.recv(theirs[:, ::2], 1 - comm.rank)
        gc.collect()
        while not request.test():
            pass
        request.wait()
        np.testing.assert_array_equal(total.T, rows(0) + rows(1))
        np.testing.assert_array_equal(theirs[:, ::2], rows(1 - comm.rank))
        assert not theirs[:, 1::2].any()
        assert [report.codec for report in request.reports] == ["float16", "none", "none"]

    run_ranks(2, rank, transport)


def test_a_group_that_fails_runs_nothing():
    def rank(comm):
        x = np.ones(4, np.float32)
        with pytest.raises(KeyError), comm.group() as request:
            comm.allreduce(x, out=x)
            raise KeyError
        with pytest.raises(slimwire.ArgumentError, match="not started"):
            request.wait()
        with pytest.raises(slimwire.ArgumentError, match="int7"), comm.group():
            comm.allreduce(x, out=x)
            comm.allreduce(x.copy(), codec="int7")
        return comm.allreduce(x).tolist()

    assert run_ranks(2, rank) == [[2] * 4] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda comm, x: comm.allreduce(x, out=x[:3]), ValueError, "out holds 3 float32 values.* has 5"),
        (lambda comm, x: comm.allreduce(x, out=x.astype("f8")), ValueError, "5 float64"),
        (lambda comm, x: comm.allreduce(x, "prod"), ValueError, "prod.*sum, avg"),
        (lambda comm, x: comm.allreduce(x, feedback=slimwire.Feedback(4)), ValueError, "4"),
        (lambda comm, x: comm.allreduce(x, feedback=x), TypeError, "Feedback"),
        (lambda comm, x: comm.allreduce(x, codex="int8"), TypeError, "codex"),
        (lambda comm, x: comm.allreduce(x.astype("i4"), codec="int8"), ValueError, "int32"),
        (lambda comm, x: comm.reduce_scatter(x), ValueError, r"\(5,\), which 2 ranks"),
        (lambda comm, x: comm.send(x, 2**32 + 1), ValueError, "peer is 4294967297"),
        (lambda comm, x: comm.recv([0.0], 1), TypeError, "list"),
        (lambda comm, x: comm.recv(np.broadcast_to(x, (2, 5)), 1), ValueError, "read-only"),
    ],
)
def test_a_refused_call_leaves_the_communicator_usable(call, error, message):
    def rank(comm):
        with pytest.raises(error, match=message):
            call(comm, np.ones(5, np.float32))
        return comm.allreduce(np.float32(1))

    assert run_ranks(2, rank) == [2, 2]


def test_ranks_that_disagree_are_told_both_counts():
    def rank(comm):
        with pytest.raises(slimwire.MismatchError, match="1000.*1001|1001.*1000"):
            comm.allreduce(np.ones(1000 + comm.rank, np.float32))

    run_ranks(2, rank)


@pytest.mark.parametrize("transport", [QueueTransport, PollingTransport])
def test_a_rank_that_never_arrives_is_named(transport):
    def rank(comm):
        if comm.rank == 0:
            feedback = slimwire.Feedback(3)
            with comm.group(wait=False) as request:
                comm.allreduce(np.float32([1, 2, 3]), codec="sign", feedback=feedback)
            for _ in range(2):
                with pytest.raises(TimeoutError, match="rank 1"):
                    request.wait()
            assert not feedback.read().any()

    run_ranks(2, rank, transport, timeout=1)


@pytest.mark.parametrize("cause", [ConnectionError("100% gone %s"), KeyboardInterrupt()])
def test_a_transport_s_exception_comes_back(cause):
    broken, made = threading.Event(), []
    barrier = threading.Barrier(2, action=broken.set)

    class Breaking(QueueTransport):
        def send(self, *arguments):
            if not broken.is_set():
                return super().send(*arguments)
            made.append(self)
            raise cause

    def rank(comm):
        barrier.wait()
        with pytest.raises((slimwire.TransportError, KeyboardInterrupt)) as caught:
            comm.allreduce(np.ones(3))
        return caught.value

    for error in run_ranks(2, rank, Breaking):
        assert error is cause or (error.__cause__ is cause and "100% gone %s" in str(error))
    assert [transport.closed for transport in set(made)] == [[True], [True]]


def test_closing_abandons_requests():
    def rank(comm):
        feedback = slimwire.Feedback(3)
        with comm.group(wait=False) as request:
            comm.send(np.float32([1, 2, 3]), 1 - comm.rank, codec="sign", feedback=feedback)
        comm.close()
        for call in request.wait, lambda: comm.allreduce(np.ones(1)), lambda: comm.profile:
            with pytest.raises(ValueError, match="the communicator is closed"):
                call()
        assert not feedback.read().any()

    run_ranks(2, rank, PollingTransport)


def test_rank_zero_s_profile_is_everyone_s():
    def rank(comm):
        assert (comm.ranks, comm.nodes, comm.profile) == (2, 2, SLOW_LINK)
        comm.set_profile(slimwire.Profile({"inter_node": slimwire.Link(1e9 + comm.rank)}))
        given = comm.profile
        comm.probe(0.02)
        assert comm.profile != given
        return given.links

    assert run_ranks(2, rank) == [{"inter_node": slimwire.Link(1e9)}] * 2
