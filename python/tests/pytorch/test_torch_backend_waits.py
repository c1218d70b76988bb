"""The torch.distributed back end: calls that overlap, wait and fail."""

import random
import threading
import time
import weakref
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from backend_support import DEVICE, LARGE, assert_went_as, on_backend, on_host_only, total, values
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import Weights

import slimwire
from slimwire.torch import use_codec
from slimwire.torch._backend import Group
from slimwire.torch._backend.jobs import Job
from slimwire.torch._backend.lanes import GpuLane

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@on_backend(2, "bfloat16")
def test_thousands_of_mixed_calls_never_deadlock(rank):
    """The functional calls enter from C++, and leave Gloo's threads the last reference to their tensors."""
    groups, choose = [dist.group.WORLD, dist.new_group()], random.Random(0).choice

    def all_reduce(x, group):
        return dist.all_reduce(x, group=group, async_op=True).wait, x, 3

    def blocking(x, group):
        return dist.all_reduce(x, group=group), x, 3

    def future(x, group):
        return dist.all_reduce(x, group=group, async_op=True).get_future().wait, x, 3

    def broadcast(x, group):
        return dist.broadcast(x, 1, group, async_op=True).wait, x, 2

    def barrier(x, group):
        return dist.barrier(group, async_op=True).wait, x, rank + 1

    def exchange(x, group):
        works = dist.isend(x, 1 - rank, group), dist.irecv(out := torch.empty_like(x), 1 - rank, group)
        return lambda: [work.wait() for work in works], out, 2 - rank

    calls = [
        *(all_reduce, blocking, future, broadcast, barrier, exchange),
        lambda x, group: (None, functional.all_reduce(x, "max", group), 2),
        lambda x, group: (None, functional.all_reduce(x, "avg", group), 1.5),
        lambda x, group: (None, functional.reduce_scatter_tensor(x, "sum", 0, group), 3),
        lambda x, group: (None, functional.all_gather_tensor(x * 0 + x[0] / (rank + 1), 0, group), 1),
        lambda x, group: (None, functional.broadcast(x, 0, group), 1),
    ]
    for batch in range(500):
        started = []
        with use_codec(choose(["none", "bfloat16", "bfloat16"]), also=choose([(), ["gather", "send"]])):
            for number in range(6):
                scale = 1 + (6 * batch + number) % 64
                x = torch.full([choose([2, 16384])], scale * (rank + 1.0), device=DEVICE)
                started.append((scale, *choose(calls)(x, choose(groups))))
        # The ranks wait in opposite orders.
        for scale, wait, result, factor in started[:: 1 - 2 * rank]:
            if wait:
                wait()
            assert (result == scale * factor).all()


def test_no_method_falls_back_on_the_base_class():
    gives_work = [name for name, m in vars(dist.ProcessGroup).items() if "-> c10d::Work" in (m.__doc__ or "")]
    assert len(gives_work) > 15 and set(gives_work) <= set(vars(Group))


@on_host_only
@on_backend(2)
def test_an_async_call_does_not_wait_for_its_peer(rank):
    """Not even the first, which connects. Rank 1 joins only after it has heard from rank 0."""
    first, second = dist.new_group(), dist.new_group()
    if rank == 1:
        dist.recv(torch.empty(1), 0)
    tensors = {group: values(rank) for group in (first, second)[:: 1 - 2 * rank]}
    works = [dist.all_reduce(x, group=group, async_op=True) for group, x in tensors.items()]
    if rank == 0:
        assert not works[0].is_completed()
        with pytest.raises(slimwire.PeerTimeoutError, match="not complete after 0.01 s"):
            works[0].wait(timedelta(seconds=0.01))
        dist.send(torch.ones(1), 1)
    dist.new_group()
    for work, x in zip(works, tensors.values(), strict=True):
        while not work.is_completed():
            time.sleep(0.001)
        assert_went_as("rot8", x, total())
        assert work.wait() and work.is_success() and work.result()[0] is x


@on_backend(2)
def test_a_barrier_and_the_end_of_a_group_complete_its_calls(rank):
    for end in dist.barrier, dist.destroy_process_group:
        group = dist.new_group()
        dist.all_reduce(x := values(rank, 16 * LARGE), group=group, async_op=True)
        end(group)
        assert_went_as("rot8", x.clone(), total(16 * LARGE))


@on_backend(2)
def test_neither_tensors_nor_threads_are_kept(rank):
    dist.barrier()
    threads, group = threading.active_count(), dist.new_group()
    dist.all_reduce(x := values(rank), group=group, async_op=True).wait()
    dist.all_reduce(values(rank), group=group, async_op=True).wait()
    tensor = weakref.ref(x)
    del x
    assert tensor() is None
    dist.destroy_process_group(group)
    destroyed = weakref.ref(group)
    del group
    assert destroyed() is None and threading.active_count() == threads


@on_backend(2)
def test_a_callback_may_wait_for_another_call(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    got = dist.all_reduce(values(rank), async_op=True).get_future().then(again).wait()
    assert_went_as("rot8", got, 2 * total())


@on_host_only
@on_backend(2)
def test_errors_reach_wait(rank):
    x = values(rank, LARGE + rank)
    group = dist.new_group()
    work = dist.all_reduce(x, group=group, async_op=True)
    for _ in range(2):
        with pytest.raises(slimwire.MismatchError, match=str(LARGE + 1)):
            work.wait()
    assert not work.is_success() and isinstance(work.exception(), slimwire.MismatchError)
    with pytest.raises(RuntimeError, match=str(LARGE + 1)):
        work.get_future().wait()
    with pytest.raises(slimwire.Error, match="refuses calls"):
        dist.all_reduce(values(rank), group=group)

    with pytest.raises(slimwire.MismatchError):
        dist.all_reduce(x, group=dist.new_group())
    with pytest.raises(slimwire.MismatchError):
        functional.all_reduce(x, "sum", dist.new_group()).wait()

    model = DistributedDataParallel(Weights({"w": LARGE}), process_group=dist.new_group())
    with pytest.raises(RuntimeError, match="MismatchError"), use_codec(["rot8", "fp8"][rank]):
        model({"w": values(rank)}).backward()


@on_host_only
@on_backend(2)
def test_an_absent_rank_gives_a_timeout(rank):
    unconnected, connected = dist.new_group(), dist.new_group()
    for group in unconnected, connected:
        group.set_timeout(timedelta(seconds=2 if group is connected else 0.2))
    dist.barrier()
    dist.all_reduce(values(rank), group=connected)
    if rank == 0:
        for group in unconnected, connected:
            with pytest.raises(RuntimeError, match="rank 1") as caught:
                dist.all_reduce(values(rank), group=group)
            assert isinstance(caught.value, slimwire.PeerTimeoutError)


@on_host_only
@on_backend(2)
def test_a_late_rank_never_meets_the_call_after_one_that_failed_to_connect(rank):
    group = dist.new_group()
    group.set_timeout(timedelta(seconds=0.5))
    if rank == 0:
        with pytest.raises(slimwire.PeerTimeoutError):
            dist.all_reduce(values(rank), group=group)
    dist.barrier()
    with pytest.raises([slimwire.TransportError, slimwire.PeerTimeoutError][rank]):
        dist.all_reduce(values(rank, seed=1 - rank), group=group)


@on_backend(2, also="send")
def test_the_result_of_a_functional_collective_travels_as_a_plain_tensor_does(rank):
    group = dist.new_group(timeout=timedelta(seconds=20))

    def wrapped_on_rank_0():
        result = functional.broadcast(values(0), 0, group)
        assert isinstance(result, functional.AsyncCollectiveTensor)
        return result if rank == 0 else values(1)

    dist.all_reduce(x := wrapped_on_rank_0(), group=group)
    assert_went_as("rot8", x + 0, total())
    (dist.recv if rank else dist.send)(x := wrapped_on_rank_0(), 1 - rank, group)
    assert_went_as("rot8" if rank else "none", x + 0, values(0))


@on_host_only
@on_backend(2)
def test_an_exact_receive_never_takes_a_frame_for_values(rank):
    if rank == 0:
        with use_codec("rot8", also="send"):
            compressed = dist.isend(values(0, seed=1), 1)
        dist.send(values(0), 1)
        compressed.wait()
    else:
        dist.recv(x := torch.empty(LARGE), 0)
        assert_went_as("none", x, values(0))
        with use_codec("rot8", also="send"), pytest.raises(slimwire.ArgumentError, match=str(LARGE)):
            dist.recv(torch.empty(LARGE + 1), 0)


@on_host_only
@on_backend(2)
def test_an_abort_waits_for_no_peer(rank):
    group = dist.new_group()
    dist.all_reduce(values(rank), group=group)
    if rank == 0:
        works = [dist.all_reduce(values(rank), group=group, async_op=True) for _ in range(2)]
        group.abort()
        with pytest.raises(slimwire.TransportError, match="aborted"):
            works[1].wait()
        with pytest.raises(slimwire.TransportError, match="closed"):
            dist.all_reduce(values(rank), group=group)
    dist.group.WORLD.monitored_barrier(timedelta(seconds=60))
    dist.destroy_process_group(group)


def test_the_order_of_a_gpu_lanes_steps_on_stand_in_streams(monkeypatch):
    """No GPU takes part: this holds only that each wait is asked for, and when."""
    cuda = mock.MagicMock()
    cuda.Stream.return_value, cuda.current_stream.return_value = cuda.ours, cuda.callers
    cuda.attach_mock(mock.Mock(return_value=False), "is_current_stream_capturing")
    monkeypatch.setattr(torch, "cuda", cuda)
    lane = GpuLane(lambda: cuda.comm, torch.device("cuda", 0))

    def steps():
        names = [name for name, *_ in cuda.mock_calls if name not in ("Stream", "current_stream", "stream")]
        cuda.reset_mock()
        return names

    lane.in_turn(cuda.exact)
    assert steps() == ["exact", "exact().get_future"]
    cuda.issue.return_value = None
    work = lane.start([Job([cuda.input], [cuda.output], cuda.issue)], [cuda.output], True)
    assert steps() == [
        *(
            "ours.wait_stream",
            "stream().__enter__",
            "exact().get_future().wait",
            "issue",
            "stream().__exit__",
        ),
        *("input.record_stream", "output.record_stream", "ours.record_event"),
    ]
    lane.in_turn(cuda.exact)
    assert steps()[:2] == ["callers.wait_stream", "exact"]

    cuda.ours.record_event().query.return_value = False
    with pytest.raises(slimwire.PeerTimeoutError):
        work.wait(timedelta(milliseconds=1))
    cuda.comm.synchronize.side_effect = slimwire.MismatchError("ranks disagree")
    with pytest.raises(slimwire.MismatchError):
        work.wait()
    steps()
    lane.close(abort=True)
    assert steps() == ["comm.abort", "comm.close"]
