"""A call that Python refuses on one rank must not let that rank's next call meet its peers' earlier one."""

from contextlib import suppress

import numpy as np
import pytest
from support import run_ranks

import slimwire


def in_group(comm, x):
    with comm.group():
        comm.allreduce(x, out=x[:1])


def caught_in_group(comm, x):
    with comm.group(), suppress(ValueError):
        comm.allreduce(x, out=x[:1])


def abandoned_group(comm, x):
    with comm.group(wait=False):
        comm.allreduce(x)
        raise ValueError


REFUSED = {
    "out": lambda comm, x: comm.allreduce(x, out=x[:1]),
    "type": lambda comm, x: comm.allreduce(x.astype("i2")),
    "op": lambda comm, x: comm.allreduce(x, "prod"),
    "option": lambda comm, x: comm.allreduce(x, codex="int8"),
    "signature": lambda comm, x: comm.allreduce(),
    "in C": lambda comm, x: comm.allreduce(x, codec="int7"),
    "reduce_scatter": lambda comm, x: comm.reduce_scatter(x[:3]),
    "allgather": lambda comm, x: comm.allgather(x, out=x),
    "alltoall": lambda comm, x: comm.alltoall(x[:3]),
    "alltoallv": lambda comm, x: comm.alltoallv(x, [1], [1]),
    "broadcast": lambda comm, x: comm.broadcast(x, "first"),
    "barrier": lambda comm, x: comm.barrier(x),
    "group": in_group,
    "caught in a group": caught_in_group,
    "abandoned group": abandoned_group,
}
SETTING_UP = {
    "probe": lambda comm, x: comm.probe("long"),
    "set_profile": lambda comm, x: comm.set_profile(None),
    "attach_cuda": lambda comm, x: comm.attach_cuda("pigeon"),
}


@pytest.mark.parametrize("name", REFUSED | SETTING_UP)
def test_the_next_call_does_not_meet_the_peers_earlier_one(name):
    def rank(comm):
        x = np.ones(4, np.float32)
        if comm.rank == 0:
            with pytest.raises((ValueError, TypeError, AttributeError)):
                (REFUSED | SETTING_UP)[name](comm, x)
        with pytest.raises(slimwire.MismatchError, match="refused a call"):
            comm.allreduce(x)

    run_ranks(2, rank)


@pytest.mark.parametrize("name", REFUSED)
def test_ranks_stay_in_step_whether_python_or_c_refuses(name):
    def rank(comm):
        x = np.ones(4, np.float32)
        with pytest.raises((ValueError, TypeError)):
            REFUSED["in C" if comm.rank else name](comm, x)
        return comm.allreduce(x).tolist()

    assert run_ranks(2, rank) == [[2] * 4] * 2


def test_a_refused_send_is_no_collective():
    def rank(comm):
        if comm.rank == 0:
            with pytest.raises(TypeError):
                comm.send(None, 1)
            with pytest.raises(TypeError), comm.group():
                comm.recv(None, 1)
        return comm.allreduce(np.float32(1))

    assert run_ranks(2, rank) == [2, 2]


def test_a_workers_refusal_counts_too():
    def rank(comm):
        worker, x = slimwire.Worker(comm, 8, width=4), np.ones(4, np.float32)
        if comm.rank == 0:
            with pytest.raises(ValueError, match="tokens are 4"):
                worker.allgather(x[:3])
        with pytest.raises(slimwire.MismatchError, match="refused a call"):
            worker.allgather(x)

    run_ranks(2, rank)


@pytest.mark.parametrize(
    "refused",
    [
        lambda comm, x, **options: comm.allreduce(x, out=x[:1], **options),
        lambda comm, x, **options: comm.send(x, "peer", **options),
    ],
)
def test_rolling_back_a_refused_call_keeps_the_call_before(refused):
    def rank(comm):
        feedback, x = slimwire.Feedback(4, rollback=True), np.float32([4, 3, 2, 1])
        comm.allreduce(x, codec="topk:ratio=0.25", feedback=feedback)
        with pytest.raises((ValueError, TypeError)):
            refused(comm, x, feedback=feedback)
        with suppress(slimwire.ArgumentError):
            feedback.rollback()
        return feedback.read().tolist()

    assert run_ranks(2, rank) == [[0, 3, 2, 1]] * 2
