"""Signals and forks, over Gloo."""

import gc
import multiprocessing
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch_ranks import SLOW, on_ranks

import slimwire
import slimwire.torch


class Preempted(RuntimeError):
    """Of the class that Gloo's own errors have."""


def preempt(number, frame):
    raise Preempted


def signal_on_entering(name, skipped):
    entries = iter(range(skipped + 1))

    def watch(frame, event, argument):
        if event == "call" and frame.f_code.co_name == name and next(entries) == skipped:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(watch)


@on_ranks(2)
def test_a_signal_in_a_transfer_ends_the_call_and_misleads_no_peer(rank):
    signal.signal(signal.SIGUSR1, preempt)
    values = torch.arange(1 << 18, dtype=torch.float32)
    for name in "send", "recv", "wait", "_post_ahead":
        with slimwire.torch.connect(profile=SLOW, chunk_bytes=1 << 16) as comm:
            if rank == 0:
                with pytest.raises(Preempted):
                    signal_on_entering(name, skipped=4)
                    comm.allreduce(values)
                with pytest.raises(slimwire.TransportError, match="interrupted"):
                    comm.allreduce(values)
            else:
                with pytest.raises(slimwire.TransportError):
                    for _ in range(2):
                        assert torch.equal(comm.allreduce(values), 2 * values)
        dist.barrier()


@on_ranks(2)
def test_a_child_may_close_or_collect_a_communicator(rank):
    gc.disable()
    kept = slimwire.torch.connect(profile=SLOW)
    cycle = [slimwire.torch.connect(profile=SLOW)]
    cycle.append(cycle)
    del cycle

    def child():
        with pytest.raises(slimwire.ArgumentError, match="before a fork"):
            kept.allreduce(torch.ones(1))
        kept.close()
        gc.collect()

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0
    assert kept.allreduce(torch.ones(1)).item() == 2
