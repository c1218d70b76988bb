"""How a communicator over NCCL starts and ends in Python, on the emulator of tests/cuda."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import SLOW_LINK
from test_cuda import (
    EMULATED,
    VALUES,
    OnGpu,
    create,
    emulated,
    on_the_host,
    processes,  # noqa: F401
    reduce,
    runtime,
)

import slimwire

pytestmark = [
    emulated,
    pytest.mark.skipif(not (EMULATED / "libnccl.so.2").exists(), reason="NCCL's double needs its header"),
]


def join(unique_id, rank, timeout=60):
    runtime("cudaSetDevice", rank)
    return slimwire.Comm.from_unique_id(unique_id, rank, 2, profile=SLOW_LINK, timeout=timeout)


def on_a_stream(rank):
    return OnGpu(VALUES[rank], stream=create("cudaStreamCreateWithFlags", 1))


@pytest.fixture
def on_two_ranks(processes):  # noqa: F811
    def run(function):
        unique_id = processes.submit(slimwire.cuda.unique_id).result(120)
        return list(processes.map(function, [unique_id] * 2, (0, 1), timeout=120))

    return run


def leave_the_block(unique_id, rank):
    with join(unique_id, rank) as comm:
        array = on_a_stream(rank)
        reduce(comm, array, array)
    return array.get()


def drop_the_communicator(unique_id, rank):
    comm = join(unique_id, rank)
    array = on_a_stream(rank)
    reduce(comm, array, array)
    del comm
    return array.get()


@pytest.mark.parametrize("ending", [leave_the_block, drop_the_communicator])
def test_closing_finishes_the_enqueued_calls(on_two_ranks, ending):
    for got in on_two_ranks(ending):
        np.testing.assert_array_equal(got, on_the_host())


def abort_and_close(comm, array):
    """Aborting is the quick way to a failure. A timeout takes the same path from there on."""
    reduce(comm, array, array)
    thread = threading.Thread(target=comm.abort)
    thread.start()
    array.get()
    thread.join()
    with pytest.raises(slimwire.TransportError, match="rank 0 aborted"):
        comm.close()


def abort_and_wait(comm, array):
    reduce(comm, array, array)
    comm.abort()
    with pytest.raises(slimwire.TransportError, match="rank 0 aborted"):
        comm._wait_for_gpu()
    comm._wait_for_gpu()
    comm.close()


def interrupt(comm, array):
    with pytest.raises(KeyboardInterrupt), comm:
        reduce(comm, array, array)
        raise KeyboardInterrupt


def end_alone(unique_ids, rank):
    for unique_id, ending in zip(unique_ids, (abort_and_close, abort_and_wait, interrupt), strict=True):
        comm = join(unique_id, rank, timeout=600)
        if rank == 0:
            ending(comm, on_a_stream(rank))
        comm.close()
        with pytest.raises(slimwire.ArgumentError, match="closed"):
            comm.synchronize()


def test_a_failure_is_raised_once_and_an_interrupt_does_not_wait(processes):  # noqa: F811
    unique_ids = [processes.submit(slimwire.cuda.unique_id).result(120) for _ in range(3)]
    list(processes.map(end_alone, [unique_ids] * 2, (0, 1), timeout=120))


def start(program, *arguments):
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": ":".join(paths), "LD_LIBRARY_PATH": str(EMULATED)}
    return subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment)


def send_and_exit(unique_id):
    """The communicator is kept, so that only the exit can close it."""
    global kept
    kept = join(bytes.fromhex(unique_id), 0)
    ctypes.CDLL(EMULATED / "libcuda_emulator.so").emu_buffer_sends()
    kept.send(on_a_stream(0), 1)


def receive(unique_id):
    with join(unique_id, 1) as comm:
        return comm.recv(on_a_stream(1), 0).get()


def test_a_program_that_simply_exits_delivers_what_it_sent(processes):  # noqa: F811
    unique_id = processes.submit(slimwire.cuda.unique_id).result(120)
    program = "import sys, test_cuda, test_cuda_endings as t; test_cuda.use_emulator(); t.send_and_exit(sys.argv[1])"
    with start(program, unique_id.hex()) as sender:
        np.testing.assert_array_equal(processes.submit(receive, unique_id).result(120), VALUES[0])
        assert sender.wait(120) == 0


# The double stands for a system NCCL that is too old for PyTorch, and the lambda for C's dlopen().
NCCL_THEN_TORCH = """
import ctypes, slimwire
slimwire._abi.cuda.unique_id_create = lambda _: ctypes.CDLL("libnccl.so.2")
slimwire.cuda.unique_id()
import torch
assert "/nvidia/nccl/lib/libnccl.so.2" in open("/proc/self/maps").read()
"""


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "nvidia"])), reason="needs pip's NCCL")
def test_pip_s_nccl_is_found_and_torch_can_be_imported_afterwards():
    with start(NCCL_THEN_TORCH) as program:
        assert program.wait(300) == 0
