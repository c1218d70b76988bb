"""GpuWorker against Worker: on the CPU emulator of tests/cuda, and with torch tensors if there is a GPU."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pytest
import test_cuda
from support import SLOW_LINK, run_ranks
from test_cuda import EMULATED, TO_DEVICE, OnGpu, create, emulated, runtime

import slimwire
from slimwire import NO_TOKEN, GpuWorker, Sampler, Sampling, Worker, _gpu_memory

VOCAB, ROWS, WIDTH = 500, 5, 64
LOGITS = np.round(3 * np.random.default_rng(0).standard_normal((ROWS, VOCAB), np.float32))
HIDDEN = np.random.default_rng(1).standard_normal((3, ROWS, WIDTH), np.float32)
MASK = np.arange(VOCAB) % 3 > 0
EDITED = Sampling(seed=1, top_k=9, history=[1, 2], presence_penalty=1, allowed=MASK, bias={4: 6.0})
MIXED = [Sampling(top_k=row, top_p=0.9, bias={row: 2.0 * row}) for row in range(ROWS)]
DRAFTS = [Sampler(VOCAB).sample(LOGITS, EDITED)[:2].tolist(), [7]]
PROBS = np.full((3, VOCAB), 1 / VOCAB, np.float32)
OPTIONS = {"seed": 3, "width": WIDTH, "codec": "int8"}
SLOT_BYTES = 8192


@cache
def stream(device):
    return create("cudaStreamCreateWithFlags", 1)


def write(target, values):
    runtime("cudaDeviceSynchronize")
    runtime("cudaMemcpy", target.pointer, np.array(values).ctypes, values.nbytes, TO_DEVICE)
    runtime("cudaDeviceSynchronize")


@cache
def slots(device):
    start = create("cudaMalloc", 1024 * SLOT_BYTES)
    return iter(range(start, start + 1024 * SLOT_BYTES, SLOT_BYTES))


class Empty(OnGpu):
    """Like PyTorch's allocator, it needs no cudaMalloc() while a graph is being captured."""

    def __init__(self, shape, dtype, device):
        self.host, self.pointer = np.zeros(shape, dtype), next(slots(device))
        assert self.host.nbytes <= SLOT_BYTES
        self.__cuda_array_interface__ = {**self.host.__array_interface__, "data": (self.pointer, False)}


def use_emulator():
    test_cuda.use_emulator()
    _gpu_memory.current_stream, _gpu_memory.empty, _gpu_memory.write = stream, Empty, write


@pytest.fixture(scope="module")
def processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(EMULATED), prepend=":")
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), use_emulator) as pool:
            yield pool


def decode(worker, rank, ranks, shard, put, get):
    """Makes every call. `put` moves an array to the worker's memory, and `get` brings one back as a list."""
    logits = put(shard) if shard.size else None
    results = [get(worker.sample(logits, settings, rows=ROWS)) for settings in (None, EDITED, MIXED, None)]
    results.append(get(worker.logprobs(logits, put(np.int32(results[1])), rows=ROWS)))
    results += map(get, worker.top_logprobs(logits, 3, EDITED, rows=ROWS))
    for probs in None, PROBS:
        verified = worker.verify(logits, DRAFTS if shard.size else None, EDITED, probs=probs, lengths=[2, 1])
        if isinstance(worker, GpuWorker):
            tokens, counts = map(get, verified)
            verified = [tokens[: counts[0]], tokens[3 : 3 + counts[1]]]
        results.append(verified)
    hidden = put(HIDDEN[rank].copy())
    results.append(get(worker.allgather(hidden, out=put(np.zeros_like(HIDDEN[:ranks])))))
    results.append(get(worker.allreduce(hidden, out=hidden)))
    if rank == 0 and ranks > 1:
        worker.send(hidden, 1)
    elif rank == 1:
        results.append(get(worker.recv(put(np.zeros_like(HIDDEN[0])), 0)))
    return [*results, worker.schedule([[0.9, 0.1]]).tolist()]


def on_the_host(cuts):
    def rank(comm):
        shard = np.split(LOGITS, cuts, axis=1)[comm.rank]
        worker = Worker(comm, VOCAB, shard=shard.shape[1], **OPTIONS)
        return decode(worker, comm.rank, comm.ranks, shard, np.asarray, np.ndarray.tolist)

    return run_ranks(len(cuts) + 1, rank)


def on_the_emulator(comm, cuts):
    shard = np.split(LOGITS, cuts, axis=1)[comm.rank].copy()
    worker = GpuWorker(comm, VOCAB, ROWS, shard=shard.shape[1], **OPTIONS)
    results = decode(worker, comm.rank, comm.ranks, shard, OnGpu, lambda array: array.get().tolist())
    worker.synchronize()
    return results


def staged(cuts):
    def rank(comm):
        comm.attach_cuda("staged")
        return on_the_emulator(comm, cuts)

    return run_ranks(len(cuts) + 1, rank)


@emulated
@pytest.mark.parametrize("cuts", [[], [0], [201]], ids=["alone", "pipeline", "sharded"])
def test_staged_calls_give_what_the_host_does(processes, cuts):
    assert processes.submit(staged, cuts).result(120) == on_the_host(cuts)


def replay(comm):
    shard = OnGpu(np.split(LOGITS, [201], axis=1)[comm.rank].copy())
    worker, sampler = GpuWorker(comm, VOCAB, ROWS, shard=shard.host.shape[1]), Sampler(VOCAB)
    history, on = OnGpu(np.int32([0, 0])), stream(comm.device)
    drafts, lengths = OnGpu(np.int32([*DRAFTS[0], 7])), OnGpu(np.int32([2, 1]))
    settings = worker.upload(Sampling(top_k=9), ROWS)
    worker.sample(shard, settings)
    assert worker.stats.decision_bytes < LOGITS.nbytes / 10

    runtime("cudaStreamBeginCapture", on, 0)
    tokens, (verified, _) = (
        worker.sample(shard, settings),
        worker.verify(shard, drafts, settings, lengths=lengths),
    )
    graph = ctypes.c_void_p()
    runtime("cudaStreamEndCapture", on, ctypes.byref(graph))
    executable = create("cudaGraphInstantiate", graph, 0)
    for seed in range(3):
        options = {"seed": seed, "top_k": 3 + seed, "presence_penalty": 50, "allowed": MASK}
        settings.update(Sampling(history=history, **options))
        write(history, likeliest := np.int32(np.argsort(LOGITS[seed] * MASK)[-2:]))
        runtime("cudaGraphLaunch", executable, on)
        worker.synchronize()
        same = Sampling(history=likeliest, **options)
        assert tokens.get().tolist() == sampler.sample(LOGITS, same).tolist()
        assert [t for t in verified.get() if t != NO_TOKEN] == sum(sampler.verify(LOGITS, DRAFTS, same), [])

    for odd, reason in (Sampling(top_k=10), "top_k is 10"), (Sampling(seed=-1), "seed is -1"):
        settings.update([Sampling(temperature=0)] * (ROWS - 1) + [odd])
        runtime("cudaGraphLaunch", executable, on)
        with pytest.raises(slimwire.ArgumentError, match=f"row 4: {reason}"):
            worker.synchronize()
        assert tokens.get().tolist() == [*LOGITS[:-1].argmax(1), NO_TOKEN]
    runtime("cudaGraphExecDestroy", executable)
    runtime("cudaGraphDestroy", graph)


def over_nccl(unique_id, rank):
    runtime("cudaSetDevice", rank)
    with slimwire.Comm.from_unique_id(unique_id, rank, 2, profile=SLOW_LINK, timeout=60) as comm:
        replay(comm)
        return on_the_emulator(comm, [201])


@emulated
@pytest.mark.skipif(not (EMULATED / "libnccl.so.2").exists(), reason="NCCL's double needs its header")
def test_two_ranks_over_nccl_and_from_a_graph(processes):
    unique_id = processes.submit(slimwire.cuda.unique_id).result(120)
    got = list(processes.map(over_nccl, [unique_id] * 2, (0, 1), timeout=120))
    assert got == on_the_host([201])


def refusals(comm):
    with pytest.raises(ValueError, match="its communicator has none"):
        GpuWorker(comm, VOCAB, ROWS)
    comm.attach_cuda("staged")
    with pytest.raises(ValueError, match="max_rows is 0"):
        GpuWorker(comm, VOCAB, 0)
    worker, logits = GpuWorker(comm, VOCAB, ROWS - 1, **OPTIONS), OnGpu(LOGITS[:2])
    for call, message in [
        (lambda: worker.sample(LOGITS), "logits are in host memory"),
        (lambda: worker.sample(OnGpu(LOGITS)), "made for 4 rows"),
        (lambda: worker.sample(OnGpu(HIDDEN[0])), "rows must hold 500"),
        (lambda: worker.sample(logits, worker.upload(EDITED, 3)), "3 settings for 2 rows"),
        (lambda: worker.verify(logits, DRAFTS), "need 5 rows of logits"),
        (lambda: worker.verify(logits, [[1]], probs=PROBS), "need 1 rows of 500"),
        (lambda: worker.logprobs(logits, [1]), "1 tokens for 2 rows"),
        (lambda: worker.logprobs(logits, OnGpu(np.zeros(2))), "must hold int32"),
        (lambda: worker.top_logprobs(logits, 10**9), "at most 256"),
        (lambda: worker.allreduce(HIDDEN), "activations are in host memory"),
        (lambda: Worker(comm, VOCAB, **OPTIONS).allreduce(OnGpu(HIDDEN)), "use a GpuWorker"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert worker.sample(logits, Sampling(top_k=1)).get().tolist() == LOGITS[:2].argmax(1).tolist()


def refuse():
    run_ranks(1, refusals)


@emulated
def test_bad_arguments_are_named_and_the_worker_goes_on(processes):
    processes.submit(refuse).result(120)


def test_torch_tensors_and_graphs_on_a_real_gpu():
    if not slimwire.cuda.is_available():
        pytest.skip("there is no GPU")
    torch = pytest.importorskip("torch")

    def put(array):
        return torch.tensor(array, device="cuda")

    def shares_the_card(comm):
        comm.attach_cuda("staged")
        shard = np.split(LOGITS, [201], axis=1)[comm.rank]
        worker = GpuWorker(comm, VOCAB, ROWS, shard=shard.shape[1], **OPTIONS)
        return decode(worker, comm.rank, 2, shard, put, torch.Tensor.tolist)

    assert run_ranks(2, shares_the_card) == on_the_host([201])
    with slimwire.Comm.from_unique_id(slimwire.cuda.unique_id(), 0, 1, profile=SLOW_LINK) as comm:
        worker, logits = GpuWorker(comm, VOCAB, ROWS), put(LOGITS)
        settings, graph = worker.upload(Sampling(top_k=9), ROWS), torch.cuda.CUDAGraph()
        worker.sample(logits, settings)
        with torch.cuda.graph(graph):
            tokens = worker.sample(logits, settings)
            logprobs = worker.logprobs(logits, tokens.long())
        settings.update(EDITED)
        graph.replay()
        worker.synchronize()
        assert tokens.tolist() == Sampler(VOCAB).sample(LOGITS, EDITED).tolist()
        assert logprobs.tolist() == Sampler(VOCAB).logprobs(LOGITS, tokens).tolist()
        graph.reset()
