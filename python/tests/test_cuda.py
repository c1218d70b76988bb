"""Arrays on a GPU, through the CUDA library as it is built for the CPU emulator of tests/cuda."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import ROOT, SLOW_LINK, run_ranks

import slimwire
from slimwire import Feedback, Sampler, Sampling, _abi, _gpu_sampler
from slimwire._shards import Shards

EMULATED = ROOT / "build/strict/tests/emulated"
MODULE = EMULATED / "libslimwire_cuda_module.so"
VALUES = np.random.default_rng(0).standard_normal((2, 3, 500), np.float32)
TO_DEVICE, TO_HOST = 1, 2

emulated = pytest.mark.skipif(not MODULE.exists(), reason="the emulator needs the CUDA Toolkit's headers")


def runtime(name, *arguments):
    wide = [ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments]
    assert ctypes.CDLL(EMULATED / "libcuda_emulator.so")[name](*wide) == 0


def create(name, *arguments):
    made = ctypes.c_void_p()
    runtime(name, ctypes.byref(made), *arguments)
    return made.value


def pinned_bytes(size):
    return np.frombuffer((ctypes.c_ubyte * size).from_address(create("cudaMallocHost", size + 1)), np.uint8)


class OnGpu:
    """As a CuPy array. The emulator faults if the host touches its memory."""

    def __init__(self, array, **interface):
        self.host = np.array(array)
        self.pointer = create("cudaMalloc", self.host.nbytes)
        runtime("cudaMemcpy", self.pointer, self.host.ctypes, self.host.nbytes, TO_DEVICE)
        runtime("cudaDeviceSynchronize")
        self.__cuda_array_interface__ = {
            **self.host.__array_interface__,
            "data": (self.pointer, False),
            **interface,
        }

    def get(self):
        runtime("cudaDeviceSynchronize")
        runtime("cudaMemcpy", self.host.ctypes, self.pointer, self.host.nbytes, TO_HOST)
        return self.host


def use_emulator():
    _abi.cuda.path = MODULE
    if (double := EMULATED / "libnccl.so.2").exists():
        ctypes.CDLL(double)  # Or else pip's NCCL would be preferred.
    _gpu_sampler.pinned_bytes = pinned_bytes


@pytest.fixture(scope="module")
def processes():
    """Two that use the emulator, so that this one does not."""
    context = multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(EMULATED), prepend=":")
        with ProcessPoolExecutor(2, context, use_emulator) as pool:
            yield pool


def frames():
    assert slimwire.cuda.device_count() == 4
    theirs, ours = Feedback(1500), Feedback(1500)
    for values in VALUES:
        stream = create("cudaStreamCreateWithFlags", 1)
        frame = slimwire.encode(OnGpu(values, stream=stream), "topk_int8:ratio=0.1", feedback=theirs)
        assert frame == slimwire.encode(values, "topk_int8:ratio=0.1", feedback=ours)
        assert np.array_equal(slimwire.decode(frame, out=OnGpu(values)).get(), slimwire.decode(frame))
    assert np.array_equal(theirs.read(), ours.read())
    with pytest.raises(ValueError, match="contiguous"):
        slimwire.encode(OnGpu(VALUES[0], strides=(4, 12)), "int8")
    with pytest.raises(ValueError, match="host memory"):
        slimwire.decode_add(frame, OnGpu(VALUES[0]))


def sampling():
    sampler, logits = Sampler(500), 3 * VALUES.reshape(6, 500)
    shared = Sampling(seed=1, top_p=0.9, history=[1, 2], presence_penalty=1, allowed=np.arange(500) % 3 > 0)
    for settings in shared, [Sampling(seed=row, bias={row: 9.0 * row}) for row in range(6)]:
        assert np.array_equal(sampler.sample(OnGpu(logits), settings), sampler.sample(logits, settings))
        asked = sampler.sample(logits, settings)
        assert np.array_equal(
            sampler.logprobs(OnGpu(logits), asked, settings), sampler.logprobs(logits, asked, settings)
        )
        for count in 0, 3:
            got = sampler.top_logprobs(OnGpu(logits), count, settings)
            assert all(map(np.array_equal, got, sampler.top_logprobs(logits, count, settings)))
    probs = sampler.probs(logits[[0, 1, 3, 4]] / 2)
    drafts = probs.argmax(1).reshape(2, 2)
    want = sampler.verify(logits, drafts, shared, probs=probs)
    for given in probs, OnGpu(probs):
        assert sampler.verify(OnGpu(logits), drafts, shared, probs=given) == want
    greedy, generator = Sampling(temperature=0), slimwire.MT19937(1)
    for odd in Sampling(seed=-1), Sampling(draw="mt19937"), Sampling(draw="mt19937", generator=generator):
        with pytest.raises(slimwire.RowError, match="row 0: (seed is -1|the mt19937 draw)") as caught:
            sampler.sample(OnGpu(logits[:2]), [odd, greedy])
        assert caught.value.result.tolist() == [-1, logits[1].argmax()]
    many = np.tile(logits, (12, 1))
    many[70] = np.nan
    with pytest.raises(slimwire.RowError, match="row 70") as caught:
        sampler.sample(OnGpu(many), Sampling(temperature=0))
    assert caught.value.result.tolist() == [-1 if row == 70 else many[row].argmax() for row in range(72)]


def reduce(comm, array, out):
    return comm.allreduce(array, "avg", out=out, codec="int8", algorithm="twoshot")


def on_the_host():
    return run_ranks(2, lambda comm: reduce(comm, VALUES[comm.rank], None))[0]


def staged():
    def rank(comm):
        array = OnGpu(VALUES[comm.rank])
        with pytest.raises(ValueError, match="attach_cuda"):
            reduce(comm, array, array)
        comm.attach_cuda("staged")
        with pytest.raises(ValueError, match="pass `out`"):
            reduce(comm, array, None)
        with pytest.raises(ValueError, match="only one"):
            reduce(comm, array, VALUES[0].copy())
        return reduce(comm, array, array).get()

    for got in run_ranks(2, rank):
        assert np.array_equal(got, on_the_host())


@emulated
@pytest.mark.parametrize("check", [frames, sampling, staged])
def test_the_gpu_gives_what_the_host_does(processes, check):
    processes.submit(check).result(120)


def over_nccl(unique_id, rank):
    runtime("cudaSetDevice", rank)
    with slimwire.Comm.from_unique_id(unique_id, rank, 2, profile=SLOW_LINK, timeout=60) as comm:
        array = OnGpu(VALUES[rank], stream=create("cudaStreamCreateWithFlags", 1))
        with comm.group(wait=False) as request:
            reduce(comm, array, array)
        request.wait()
        flags = OnGpu(np.full((3, 2), rank == 1)[: 3 * rank])
        moved = comm.alltoallv(
            flags, [rank, 2 * rank], [0, 1 + rank], out=OnGpu(np.zeros((1 + rank, 2), bool))
        )
        comm.barrier()
        comm.synchronize()
        assert moved.get().all()
        return comm.device, request.reports[0].codec, array.get()


@emulated
@pytest.mark.skipif(not (EMULATED / "libnccl.so.2").exists(), reason="NCCL's double needs its header")
def test_two_ranks_over_nccl(processes):
    unique_id = processes.submit(slimwire.cuda.unique_id).result(120)
    for rank, (device, codec, got) in enumerate(
        processes.map(over_nccl, [unique_id] * 2, (0, 1), timeout=120)
    ):
        assert (device, codec) == (rank, "int8")
        np.testing.assert_array_equal(got, on_the_host())


def shards_over_nccl(unique_id, rank):
    runtime("cudaSetDevice", rank)
    counts, options = [300, 7, 193], [{"codec": "bfloat16"}, {}, {"codec": "float32"}]
    wholes = np.arange(4000, dtype=np.float32).reshape(2, 2, 2, 500) % 61  # By step, rank and part.
    with slimwire.Comm.from_unique_id(unique_id, rank, 2, profile=SLOW_LINK, timeout=60) as comm:
        for as_one in False, True:
            scatter, gather = (
                Shards(comm, collective, "sum", counts, options, as_one=as_one)
                for collective in ("reduce_scatter", "allgather")
            )
            for whole in wholes:
                part, gathered = OnGpu(np.zeros(500, np.float32)), OnGpu(np.zeros((2, 500), np.float32))
                scatter.run(OnGpu(whole[rank]), part)
                gather.run(part, gathered)
                assert np.array_equal(gathered.get(), whole.sum(0))
            algorithms = [shard.report.algorithm for shard in scatter.shards]
            assert algorithms == ([b"nccl"] * 3 if as_one else [b"direct", b"nccl", b"direct"])
        assert [shard.report.wire_bytes for shard in scatter.shards] == pytest.approx(
            [1200, 28, 772], rel=0.01
        )


@emulated
@pytest.mark.skipif(not (EMULATED / "libnccl.so.2").exists(), reason="NCCL's double needs its header")
def test_interleaved_shards_over_nccl(processes):
    unique_id = processes.submit(slimwire.cuda.unique_id).result(120)
    list(processes.map(shards_over_nccl, [unique_id] * 2, (0, 1), timeout=120))


def test_a_missing_library_is_named():
    library = slimwire._ffi.Library("slimwire_absent", "the CUDA Toolkit", _abi.cuda.signatures)
    with pytest.raises(slimwire.UnsupportedError, match="libslimwire_absent.*the CUDA Toolkit"):
        library.cuda_device_count(None)
