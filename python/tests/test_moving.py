"""The barrier, the all-to-all with counts, and the types that can only be moved."""

import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from support import PollingTransport, QueueTransport, run_ranks

import slimwire

COUNTS = np.array([[1, 0, 4], [0, 0, 0], [3, 2, 2]])


def tokens(sender, receiver):
    return np.random.default_rng([sender, receiver]).standard_normal(
        (COUNTS[sender, receiver], 96), np.float32
    )


@pytest.mark.parametrize("transport", [QueueTransport, PollingTransport])
@pytest.mark.parametrize("kind", [np.asfortranarray, torch.from_numpy])
def test_tokens_reach_their_experts_and_come_back(transport, kind):
    def rank(comm):
        ours = np.concatenate([tokens(comm.rank, peer) for peer in range(3)])
        counts = kind(COUNTS[comm.rank])
        theirs = comm.alltoall(counts)
        arrived = comm.alltoallv(kind(ours), counts, theirs, codec="float16", token_width=96)
        parts = [tokens(peer, comm.rank) for peer in range(3)]
        want = [part if peer == comm.rank else part.astype(np.float16) for peer, part in enumerate(parts)]
        np.testing.assert_array_equal(np.asarray(arrived), np.concatenate(want), strict=True)
        assert comm.last_report.wire_bytes == [4, 0, 5][comm.rank] * 96 * 2

        back = kind(np.zeros_like(ours))
        with comm.group(wait=False) as request:
            comm.alltoallv(kind(np.concatenate(parts)), theirs.tolist(), counts, out=back)
            comm.barrier()
        request.wait()
        np.testing.assert_array_equal(np.asarray(back), ours)
        assert [report.wire_bytes for report in request.reports] == [[3, 2, 4][comm.rank] * 96 * 4, 0]

    run_ranks(3, rank, transport)


def test_every_rank_hears_of_counts_that_disagree():
    def rank(comm):
        expected = [1, 1, 0] if comm.rank == 1 else [1, 1, 1]
        with pytest.raises(slimwire.MismatchError, match="rank 2 sends rank 1 5 float32.* expects 0"):
            comm.alltoallv(np.ones((3, 5), np.float32), [1, 1, 1], expected)

    run_ranks(3, rank)


@pytest.mark.parametrize(
    ("send_counts", "recv_counts", "error", "message"),
    [
        ([2], [1, 1], ValueError, r"send_counts has the shape \(1,\), but there are 2"),
        ([2, 2], [2, 2], ValueError, r"\(2, 5\), but send_counts has 4 rows"),
        ([3, -1], [1, 1], ValueError, "send_counts holds -1"),
        ([1, 1], [1.0, 1.0], TypeError, "recv_counts must hold integers"),
        ([1, 1], [2, 2], ValueError, "sends itself 5 values, but receives 10"),
    ],
)
def test_bad_counts_are_refused(send_counts, recv_counts, error, message):
    def rank(comm):
        with pytest.raises(error, match=message):
            comm.alltoallv(np.ones((2, 5)), send_counts, recv_counts)
        comm.barrier()

    run_ranks(2, rank)


def test_a_barrier_waits_for_the_last_rank():
    has_polled = threading.Event()

    def rank(comm):
        if comm.rank == 1:
            assert has_polled.wait(60)
            return comm.barrier()
        with comm.group(wait=False) as request:
            comm.barrier()
        assert not any(request.test() for _ in range(20))
        has_polled.set()
        request.wait()

    run_ranks(2, rank, PollingTransport)


def bits(rank, dtype):
    """Four rows of three values, as random bytes. Some are NaNs."""
    top = 2 if str(dtype).endswith("bool") else 256
    return np.random.default_rng(rank).integers(0, top, (4, 3 * dtype.itemsize), np.uint8)


NUMPY_TYPES = ["?", "i1", "i2", "u2", "u4", "u8", "c8", "c16", "M8[ns]", "S3", "i1,f4"]
NUMPY_TYPES += [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]
TORCH_TYPES = [torch.bool, torch.int8, torch.int16, torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("dtype", [*map(np.dtype, NUMPY_TYPES), *TORCH_TYPES], ids=str)
def test_any_type_moves_exactly(dtype):
    kind, byte = (torch.from_numpy, torch.uint8) if isinstance(dtype, torch.dtype) else (np.array, np.uint8)
    both = np.stack([bits(0, dtype), bits(1, dtype)])

    def check(got, want):
        assert got.dtype == dtype
        np.testing.assert_array_equal(np.asarray(got.view(byte)), want, strict=True)

    def rank(comm):
        me, x = comm.rank, kind(both[comm.rank].copy()).view(dtype)
        check(comm.allgather(x, codec="auto", token_width=3), both)
        assert comm.last_report.codec == "none"
        check(comm.broadcast(x, 1, codec="int8/int4", feedback=slimwire.Feedback(12)), both[1])
        check(comm.alltoall(x), np.concatenate(both[:, 2 * me : 2 * me + 2]))
        check(comm.alltoallv(x, [1, 3], [1 + 2 * me] * 2), np.concatenate(both[:, 1:] if me else both[:, :1]))
        spaced = kind(np.zeros_like(both[0].repeat(2, 0))).view(dtype)
        with comm.group():
            comm.send(x, 1 - me)
            comm.recv(spaced[::2], 1 - me)
        check(spaced[::2], both[1 - me])

    run_ranks(2, rank)


def test_torch_and_numpy_agree_on_types_and_views_send_their_values():
    def rank(comm):
        fp8 = np.float32([1, -448]).astype(ml_dtypes.float8_e4m3fn)
        got = comm.broadcast(torch.zeros(2, dtype=torch.float8_e4m3fn) if comm.rank else fp8)
        assert got.tolist() == [1, -448]
        assert comm.broadcast(torch.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]
        assert comm.broadcast(np.array([1, 2], "<i2" if comm.rank else ">i2")).tolist() == [1, 2]

    run_ranks(2, rank)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda comm, x: comm.allgather(x, codec="fp8"), ValueError, "int16 is sent as uint8.*lossy"),
        (lambda comm, x: comm.allgather(x, out=np.zeros(8, "u2")), ValueError, "8 uint16.*8 int16"),
        (lambda comm, x: comm.allreduce(x), TypeError, "holds int16, but must"),
        (lambda comm, x: comm.reduce_scatter(x), TypeError, "holds int16, but must"),
        (lambda comm, x: comm.allgather(x.astype(object)), TypeError, "holds object, whose bytes"),
    ],
)
def test_such_types_are_neither_compressed_nor_summed(call, error, message):
    def rank(comm):
        with pytest.raises(error, match=message):
            call(comm, np.ones(4, np.int16))

    run_ranks(2, rank)


def test_types_of_one_size_are_told_apart():
    def rank(comm):
        x = np.zeros(4, ml_dtypes.float8_e5m2 if comm.rank else ml_dtypes.float8_e4m3fn)
        with pytest.raises(slimwire.MismatchError, match="e4m3fn.*e5m2|e5m2.*e4m3fn"):
            comm.allgather(x)

    run_ranks(2, rank)
