"""What can be checked of the CUDA path without a GPU: its start, and the order of its calls on streams."""

import contextlib
import copy
import os
import pickle
from unittest import mock

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import SLOW, Weights, assert_same_bits, on_ranks

import slimwire
from slimwire.torch import _ddp, _fsdp, _order, compress, connect


@on_ranks(2)
def test_each_communicator_gets_its_own_id_through_the_store(rank):
    ids = [bytes(range(128)), bytes(128)]
    with (
        mock.patch("slimwire.cuda.unique_id", side_effect=ids if rank == 0 else AssertionError),
        mock.patch("slimwire.Comm.from_unique_id") as create,
        mock.patch("torch.cuda.device") as select,
    ):
        for _ in ids:
            connect(device=f"cuda:{rank}", timeout=5)
    assert create.call_args_list == [mock.call(each, rank, 2, timeout=5) for each in ids]
    select.assert_called_with(torch.device("cuda", rank))


@on_ranks(3)
def test_a_rank_that_never_connects_is_a_timeout_on_the_others(rank):
    if rank < 2:
        with pytest.raises(
            slimwire.PeerTimeoutError, match=["rank . has not come", "no word from rank 0"][rank]
        ):
            connect(device="cuda", timeout=1)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine without a GPU")
@on_ranks(2)
def test_without_a_gpu_every_rank_is_told_why(rank):
    with pytest.raises(slimwire.UnsupportedError, match="on rank 0: " if rank else None):
        connect(device="cuda")
    with pytest.raises(slimwire.UnsupportedError, match="are on meta"):
        connect(device="meta")


def assert_saved_only_while_healthy(ddp):
    saved = pickle.dumps(ddp.module)
    assert b"slimwire" not in saved
    with mock.patch("slimwire.Comm.synchronize", side_effect=slimwire.PeerTimeoutError("a peer has died")):
        for save in ddp.state_dict, ddp.module.state_dict, lambda: copy.deepcopy(ddp.module):
            with pytest.raises(slimwire.PeerTimeoutError, match="last checkpoint: a peer has died"):
                save()
        assert list(pickle.loads(saved).state_dict()) == ["a", "b"]


@on_ranks(2)
def test_buckets_wait_for_the_backward_stream_and_the_host_never_waits(rank):
    events, ours = [], mock.Mock(cuda_stream=7)
    ours.wait_stream = lambda other: events.append(f"wait for {other}")

    @contextlib.contextmanager
    def enter(stream):
        events.append("enter" if stream is ours else "enter another")
        yield
        events.append("leave")

    class Future(torch.futures.Future):
        def __init__(self, devices):
            super().__init__()

        def set_result(self, result):
            events.append(f"record after {state.wire_bytes} bytes")
            super().set_result(result)

    with (
        mock.patch.multiple(
            torch.cuda, Stream=lambda *_, **__: ours, stream=enter, current_stream=lambda _: "backward"
        ),
        mock.patch.multiple(_ddp, _HostHook=_ddp._CudaHook, Future=Future),
        mock.patch("slimwire.Comm.synchronize", lambda _, stream=None: stream and events.append(stream)),
    ):
        ddp = DDP(Weights({"a": (5000,), "b": (5000,)}), bucket_cap_mb=0.01, find_unused_parameters=True)
        state = compress(ddp, "bfloat16", algorithm="gather", profile=SLOW)
        ddp({"a": torch.full((5000,), rank), "b": torch.ones(5000)}).backward()
    assert_saved_only_while_healthy(ddp)
    buckets = [
        ["wait for backward", "enter", f"record after {size} bytes", "leave"] for size in (10000, 20000)
    ]
    assert events == [*buckets[0], *buckets[1]]
    assert_same_bits(ddp.module.a.grad, torch.full((5000,), 0.5))


@on_ranks(2)
def test_hsdp_holds_its_shard_for_the_hook_s_stream_and_waits_at_the_end(rank):
    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicate", "shard"))
    model, calls = fully_shard(Weights({"a": (5000,)}), mesh=mesh), mock.Mock()
    state = compress(model, "bfloat16", profile=SLOW)
    # The first pass also waits at its start, to learn which parameters have hooks.
    model({"a": torch.ones(5000)}).backward()
    with (
        # Only the shard is to seem on a GPU.
        mock.patch.multiple(
            torch.Tensor,
            is_cuda=property(lambda self: self.shape == (5000,)),
            record_stream=calls.record_stream,
        ),
        mock.patch("torch.cuda.current_stream", return_value="all-reduce"),
        mock.patch.object(state, "_exchange_shards", calls.exchange),
        mock.patch("slimwire.Comm.synchronize", calls.synchronize),
    ):
        model({"a": torch.ones(5000)}).backward()
    assert [call[0] for call in calls.mock_calls] == [
        "record_stream",
        "exchange",
        "synchronize",
        "synchronize",
    ]
    calls.record_stream.assert_called_with("all-reduce")


@on_ranks(2)
def test_fsdp_s_streams_take_turns_unless_nccl_orders_them(rank):
    model = fully_shard(Weights({"a": (10000,)}), mesh=init_device_mesh("cpu", (2,)))
    state, calls = compress(model, "bfloat16", profile=SLOW), mock.Mock()

    def on_a_gpu(streams, device):
        assert streams[0] is model._get_fsdp_state()._comm_ctx.all_gather_stream
        return _order.in_turn_with([calls.gather, calls.scatter], torch.device("cuda"))

    turns = [
        mock.call.scatter.wait_stream(calls.gather),
        mock.call.exchange(*[mock.ANY] * 4),
        mock.call.gather.wait_stream(calls.scatter),
    ]
    for setting, want in ("0", turns), ("1", turns[1:2]):
        calls.reset_mock()
        with (
            mock.patch.dict(os.environ, NCCL_LAUNCH_ORDER_IMPLICIT=setting),
            mock.patch.multiple(
                torch.cuda, current_stream=lambda _: calls.scatter, is_current_stream_capturing=lambda: False
            ),
            mock.patch.object(_fsdp, "in_turn_with", on_a_gpu),
            mock.patch.object(state, "_exchange_shards", calls.exchange),
        ):
            model({"a": torch.ones(10000)}).backward()
        assert calls.mock_calls == want


@pytest.mark.parametrize(
    ("has_started", "given", "want"), [(False, None, "1"), (False, "0", "0"), (True, None, None)]
)
def test_nccl_is_asked_for_order_only_while_it_can_still_hear(has_started, given, want):
    name = "NCCL_LAUNCH_ORDER_IMPLICIT"
    with (
        mock.patch.dict(os.environ, {name: given} if given else {}, clear=True),
        mock.patch("torch.distributed.is_initialized", return_value=has_started),
    ):
        _order.ask_nccl_for_order()
        assert os.environ.get(name) == want
