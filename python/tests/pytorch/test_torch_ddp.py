import contextlib
import copy
import gc
import inspect
import io
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from torch_ranks import (
    FAST,
    SLOW,
    Weights,
    assert_same_bits,
    assert_same_on_all_ranks,
    compiled,
    mlp,
    noise,
    on_ranks,
    take_device,
    top,
)

import slimwire
from slimwire.torch import _ddp, compress

# Equal sizes, so that a residual would fit the wrong parameter.
SHAPES = {"a": (50, 100), "b": (100, 50), "c": (5000,)}
TOPK = dict(codec="topk:ratio=0.1", algorithm="gather", profile=SLOW)
KEPT = 500
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")),
]


def gradients(rank, step, names="cab"):
    return {name: noise(SHAPES[name], rank, step, ord(name)) for name in names}


def backward(ddp, inputs, scaler=None, set_to_none=True):
    ddp.zero_grad(set_to_none)
    loss = ddp({name: gradient.to(ddp.device) for name, gradient in inputs.items()})
    (scaler.scale(loss) if scaler else loss).backward()
    return {name: parameter.grad for name, parameter in ddp.module.named_parameters()}


class Oracle:
    """Top-k with error feedback on two ranks, in torch alone."""

    def __init__(self):
        self.residuals = [{name: torch.zeros(shape) for name, shape in SHAPES.items()} for _ in range(2)]

    def step(self, inputs):
        mean = {}
        for residuals, given in zip(self.residuals, inputs, strict=True):
            for name, gradient in given.items():
                residuals[name] += gradient
                sent = top(residuals[name], KEPT)
                residuals[name] -= sent
                mean[name] = mean.get(name, 0) + sent / 2
        return mean

    def check(self, state, rank):
        assert_same_bits(state.residuals(), {name: r.flatten() for name, r in self.residuals[rank].items()})


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("device", DEVICES)
@on_ranks(2)
def test_residuals_stay_with_their_parameters_when_buckets_are_rebuilt(rank, as_view, device):
    ddp = DDP(
        Weights(SHAPES).to(take_device(rank, device)), bucket_cap_mb=0.03, gradient_as_bucket_view=as_view
    )
    state, oracle, layouts = compress(ddp, **TOPK), Oracle(), []
    for step in range(4):
        got = backward(ddp, gradients(rank, step))
        assert_same_bits(got, oracle.step([gradients(r, step) for r in range(2)]))
        oracle.check(state, rank)
        buckets = ddp.reducer._get_zeros_like_grad_buckets()
        layouts.append([[parameter.shape for parameter in bucket.parameters()] for bucket in buckets])
    assert layouts[0] != layouts[1] and len(layouts[1]) > 1


@on_ranks(3)
def test_each_codec_is_within_its_bound_and_all_ranks_get_the_same_bits(rank):
    inputs = [gradients(r, 0) for r in range(3)]
    for codec, bound in [("none", 1e-6), ("bfloat16", 2 * 2**-8), ("int8", 2 / 254), ("int4", 2 / 14)]:
        ddp = DDP(Weights(SHAPES))
        state = compress(ddp, codec, profile=SLOW)
        for name, got in backward(ddp, inputs[rank]).items():
            given = torch.stack([each[name] for each in inputs])
            torch.testing.assert_close(got, given.mean(0), rtol=0, atol=bound * given.abs().max())
            assert_same_on_all_ranks(got)
            assert state.reports[name].codec.startswith(codec)
        assert bool(state.residuals()) == (codec == "int4")


@on_ranks(2)
def test_auto_compresses_only_on_a_slow_link(rank):
    for profile, codec, size in [(SLOW, "fp8", 5000 + 4 * 20), (FAST, "none", 4 * 5000)]:
        ddp = DDP(Weights(SHAPES))
        state = compress(ddp, algorithm="gather", profile=profile)
        backward(ddp, gradients(rank, 0))
        assert {report.codec.partition(":")[0] for report in state.reports.values()} == {codec}
        assert state.wire_bytes == pytest.approx(3 * size, rel=0.01)


@on_ranks(2)
def test_small_and_named_parameters_stay_exact(rank):
    plain, ddp = DDP(mlp()), DDP(mlp())
    state = compress(compiled(ddp), "sign", exact="0.w*", profile=SLOW)
    for model in plain, ddp:
        model(noise((4, 70), rank)).sum().backward()
    pairs = zip(ddp.module.named_parameters(), plain.parameters(), strict=True)
    changed = [name for (name, ours), theirs in pairs if not torch.equal(ours.grad, theirs.grad)]
    assert changed == list(state.residuals()) == ["2.weight"]


@on_ranks(2)
def test_other_layouts_and_types_of_parameter(rank):
    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.conv = torch.nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last)
            self.table = torch.nn.Embedding(9, 4, sparse=True)
            self.narrow = torch.nn.Linear(4, 4, dtype=torch.bfloat16)
            self.complex = torch.nn.Linear(4, 3, dtype=torch.complex64)
            self.frozen = torch.nn.Linear(4, 4).requires_grad_(False)
            self.tied = self.narrow

        def forward(self, images, rows):
            x = self.tied(self.narrow(self.frozen(self.table(rows)).bfloat16()))
            return self.conv(images).square().sum() + self.complex(x.to(torch.complex64)).abs().sum()

    plain, ddp = DDP(Mixed()), DDP(Mixed())
    compress(ddp, "float32", exact_below=0, feedback=True, profile=SLOW)
    for step in range(2):
        for model in plain, ddp:
            model.zero_grad()
            model(noise((2, 3, 5, 5), rank, step), torch.tensor([rank, 5])).backward()
        for ours, theirs in zip(ddp.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)


@on_ranks(2)
def test_a_bucket_travels_while_the_backward_pass_goes_on(rank):
    ddp = DDP(mlp(), bucket_cap_mb=0.01)
    state, arrived = compress(ddp, "int8", profile=SLOW), []
    ddp(noise((4, 70), rank)).sum().backward()

    def hold_the_last_layer(gradient):
        """Rank 1's first bucket needs rank 0's, and rank 0 is held in the barrier, outside slimwire."""
        if rank == 1:
            request = state._under_way[0][0]
            request.wait()
            arrived.append(request.reports[0].wire_bytes)
        dist.barrier()

    ddp.module[0].bias.register_hook(hold_the_last_layer)
    ddp(noise((4, 70), rank)).sum().backward()
    assert rank == 0 or arrived[0] > 0


@pytest.mark.parametrize("is_passed", [True, False])
@pytest.mark.parametrize("device", DEVICES)
@on_ranks(2)
def test_residuals_follow_a_grad_scaler(rank, device, is_passed):
    ddp = DDP(Weights(SHAPES).to(take_device(rank, device)), bucket_cap_mb=0.03)
    scaler = torch.amp.GradScaler(device, init_scale=1024, growth_interval=3)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=1)
    state, oracle, scales = compress(ddp, scaler=scaler if is_passed else None, **TOPK), Oracle(), []
    for step in range(11):
        inputs, overflows = gradients(rank, step), step in (4, 5, 8)
        if overflows and rank == 1:
            inputs["a"][3, 4] = torch.inf
        got = backward(ddp, inputs, scaler)
        scaler.step(optimizer)
        scaler.update(1.0 if step == 10 else None)
        scales.append(scaler.get_scale())
        if overflows:
            assert not got["a"].isfinite().all()
        else:
            assert_same_bits(got, oracle.step([gradients(r, step) for r in range(2)]))
        # Reading the residuals catches up with the scaler too, so leave some steps to the hook.
        if step >= 8:
            oracle.check(state, rank)
    assert scales == [1024, 1024, 2048, 2048, 1024, 512, 512, 512, 256, 256, 1]


@on_ranks(2)
def test_only_the_scaler_of_its_own_loss_is_followed(rank):
    ddp, other = DDP(Weights(SHAPES)), torch.ones(1, requires_grad=True)
    first, second = torch.amp.GradScaler("cpu", init_scale=8), ShardedGradScaler("cpu", init_scale=64)
    state, oracle = compress(ddp, **TOPK), Oracle()
    for step, (scaler, scale) in enumerate([(None, 1), (None, 1), (first, 8), (second, 64), (first, 8)]):
        # Another model's scaler, in a backward pass that ends well and in one that does not.
        stranger = torch.amp.GradScaler("cpu", init_scale=4096)
        stranger.scale(other).backward()
        failing = other * 1
        failing.register_hook(lambda gradient: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            stranger.scale([failing])[0].backward()
        got = backward(ddp, gradients(rank, step), scaler)
        want = oracle.step([gradients(r, step) for r in range(2)])
        assert_same_bits({name: gradient / scale for name, gradient in got.items()}, want)
        oracle.check(state, rank)


@on_ranks(2)
def test_accumulated_steps_are_compressed_once(rank):
    ddp = DDP(Weights(SHAPES))
    state, oracle = compress(ddp, **TOPK), Oracle()
    for step in range(2):
        with ddp.no_sync() if step == 0 else contextlib.nullcontext():
            ddp(gradients(rank, step)).backward()
    sums = [{name: gradients(r, 0)[name] + gradients(r, 1)[name] for name in SHAPES} for r in range(2)]
    assert_same_bits({name: p.grad for name, p in ddp.module.named_parameters()}, oracle.step(sums))
    oracle.check(state, rank)


@on_ranks(2)
def test_a_skipped_step_undoes_every_exchange_that_it_made(rank):
    ddp, scaler = DDP(Weights(SHAPES)), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=1)
    state, oracle = compress(ddp, scaler=scaler, **TOPK), Oracle()
    oracle.step([gradients(r, 0) for r in range(2)])
    for factors in [1], [1, 1, torch.inf], [torch.inf, 1]:
        ddp.zero_grad()
        for index, factor in enumerate(factors):
            scaler.scale(ddp(gradients(rank, index)) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        oracle.check(state, rank)


@on_ranks(2)
def test_an_unused_parameter_keeps_its_residual(rank):
    for set_to_none, as_view in (True, False), (False, False), (True, True), (False, True):
        # One that was frozen from the start is not among DDP's, and one that is frozen later still is.
        module = Weights({"never": (9,), "later": (9,)} | SHAPES)
        module.never.requires_grad_(False)
        ddp = DDP(module, find_unused_parameters=True, gradient_as_bucket_view=as_view, bucket_cap_mb=0.01)
        module.later.requires_grad_(False)
        state, oracle = compress(ddp, **TOPK), Oracle()
        for step, used in enumerate(
            [("abc", "abc"), ("ac", "ac"), ("abc", "ab"), ("b", "b"), ("abc", "abc")]
        ):
            got = backward(ddp, gradients(rank, step, used[rank]), set_to_none=set_to_none)
            zeros = {name: torch.zeros(SHAPES[name]) for name in used[0]}
            want = oracle.step([zeros | gradients(r, step, used[r]) for r in range(2)])
            cleared = {name: None if set_to_none else torch.zeros(shape) for name, shape in SHAPES.items()}
            assert_same_bits(got, {"never": None, "later": None} | cleared | want)
            oracle.check(state, rank)


@on_ranks(2)
def test_an_unused_parameter_keeps_the_gradient_that_it_had(rank):
    for as_view in False, True:
        ddp = DDP(Weights(SHAPES), find_unused_parameters=True, gradient_as_bucket_view=as_view)
        state = compress(ddp, **TOPK)
        gradient, residual = backward(ddp, gradients(rank, 0))["b"].clone(), state.residuals()["b"]
        ddp(gradients(rank, 1, "ac")).backward()
        assert_same_bits([ddp.module.b.grad, state.residuals()["b"]], [gradient, residual])


@on_ranks(2)
def test_a_rank_that_has_joined_keeps_the_residual_of_an_unused_parameter(rank):
    ddp = DDP(Weights(SHAPES), find_unused_parameters=True)
    state, oracle = compress(ddp, **TOPK), Oracle()
    uses, zeros = ["abc", "ab", "ab", "ab"], {name: torch.zeros(SHAPES[name]) for name in "ab"}
    for step, used in enumerate(uses):
        oracle.step([gradients(0, step, used), gradients(1, step, used) if step < 2 else zeros])
    with ddp.join():
        for step, used in enumerate(uses[: 4 if rank == 0 else 2]):
            backward(ddp, gradients(rank, step, used))
    oracle.check(state, rank)


@on_ranks(2)
def test_buckets_that_ddp_skips(rank):
    for options in dict(find_unused_parameters=True), dict(static_graph=True):
        for used in "bc", "ab":
            ddp = DDP(Weights(SHAPES), bucket_cap_mb=0.01, skip_all_reduce_unused_params=True, **options)
            state, oracle = compress(ddp, **TOPK), Oracle()
            for step in range(3):
                got = backward(ddp, gradients(rank, step, used))
                want = oracle.step([gradients(r, step, used) for r in range(2)])
                assert_same_bits(got, dict.fromkeys(SHAPES) | want)
                oracle.check(state, rank)


@on_ranks(2)
def test_parameters_that_are_frozen_after_wrapping_train_later(rank):
    for frozen in "a", "abc":
        ddp = DDP(Weights(SHAPES), find_unused_parameters=True)
        for name in frozen:
            getattr(ddp.module, name).requires_grad_(False)
        state, oracle = compress(ddp, **TOPK), Oracle()
        for step, used in enumerate(["bc", "abc", "abc"]):
            for name in used:
                getattr(ddp.module, name).requires_grad_(True)
            want = oracle.step([gradients(r, step, used) for r in range(2)])
            assert_same_bits(backward(ddp, gradients(rank, step)), {"a": None} | want)
        oracle.check(state, rank)


@on_ranks(2)
def test_a_copy_of_the_model_is_a_plain_one(rank):
    ddp, file = DDP(Weights(SHAPES), find_unused_parameters=True), io.BytesIO()
    state, oracle = compress(ddp, **TOPK), Oracle()
    inputs = [gradients(r, 0) for r in range(2)]
    assert_same_bits(backward(ddp, inputs[rank]), oracle.step(inputs))
    torch.save(ddp, file)
    assert b"slimwire" not in file.getvalue()
    for other in copy.deepcopy(ddp), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        mean = {name: inputs[0][name] / 2 + inputs[1][name] / 2 for name in SHAPES}
        assert_same_bits(backward(other, inputs[rank]), mean)
    compress(other, **TOPK)
    assert_same_bits(backward(other, inputs[rank]), Oracle().step(inputs))
    assert_same_bits(backward(ddp, inputs[rank]), oracle.step(inputs))
    oracle.check(state, rank)

    dropped = weakref.ref(ddp.module.a)
    del ddp
    gc.collect()
    assert dropped() is None


@pytest.mark.skipif(
    "lazy_bucket_allocation" not in inspect.signature(DDP).parameters, reason="needs PyTorch 2.15"
)
@on_ranks(2)
def test_buckets_that_ddp_frees_are_not_held(rank):
    ddp = DDP(Weights(SHAPES), bucket_cap_mb=0.03, lazy_bucket_allocation=True)
    state, oracle = compress(ddp, **TOPK), Oracle()
    for step in range(3):
        assert_same_bits(
            backward(ddp, gradients(rank, step)), oracle.step([gradients(r, step) for r in (0, 1)])
        )
    oracle.check(state, rank)
    gc.collect()
    assert not any(type(each) is _ddp._Bucket for each in gc.get_objects())


@pytest.mark.skipif(not hasattr(DDP, "finalize_backward"), reason="needs PyTorch 2.15")
@on_ranks(2)
def test_a_backward_pass_that_the_user_finalizes(rank):
    ddp = DDP(Weights(SHAPES), find_unused_parameters=True)
    state, oracle = compress(ddp, **TOPK), Oracle()
    ddp.require_manual_backward_finalization = True
    for step, used in enumerate([("abc", "abc"), ("ab", "ab"), ("abc", "ab"), ("c", "c")]):
        backward(ddp, gradients(rank, step, used[rank]))
        ddp.finalize_backward()
        zeros = {name: torch.zeros(SHAPES[name]) for name in used[0]}
        want = oracle.step([zeros | gradients(r, step, used[r]) for r in range(2)])
        assert_same_bits({name: getattr(ddp.module, name).grad for name in want}, want)
    oracle.check(state, rank)


@on_ranks(2)
def test_a_rank_that_has_joined_still_sends_its_residual(rank):
    ddp = DDP(Weights(SHAPES), bucket_cap_mb=0.03)
    state, oracle = compress(ddp, **TOPK), Oracle()
    zeros = {name: torch.zeros(shape) for name, shape in SHAPES.items()}
    wanted = [
        oracle.step([gradients(0, step), gradients(1, step) if step < 2 else zeros]) for step in range(4)
    ]
    with ddp.join():
        for step in range(4 if rank == 0 else 2):
            assert_same_bits(backward(ddp, gradients(rank, step)), wanted[step])
    oracle.check(state, rank)


@on_ranks(2)
def test_decay_forgets_part_of_a_residual(rank):
    ddp = DDP(Weights(SHAPES))
    state, oracle = compress(ddp, decay=0.5, **TOPK), Oracle()
    for step in range(3):
        for residual in (each for residuals in oracle.residuals for each in residuals.values()):
            residual /= 2
        assert_same_bits(
            backward(ddp, gradients(rank, step)), oracle.step([gradients(r, step) for r in (0, 1)])
        )
    oracle.check(state, rank)


@on_ranks(3)
def test_a_model_on_some_of_the_ranks(rank):
    group = dist.new_group([0, 2])
    if rank == 1:
        with pytest.raises(slimwire.ArgumentError, match="rank 1 is not in the group"):
            slimwire.torch.connect(group)
        return
    ddp = DDP(Weights(SHAPES), process_group=group)
    compress(ddp, **TOPK)
    assert_same_bits(backward(ddp, gradients(rank, 0)), Oracle().step([gradients(0, 0), gradients(2, 0)]))


@on_ranks(2)
def test_ranks_that_disagree_get_an_error_from_backward(rank):
    ddp = DDP(Weights(SHAPES), bucket_cap_mb=0.01, find_unused_parameters=True)
    state = compress(ddp, ["int8", "int4"][rank], profile=SLOW)
    with pytest.raises(slimwire.MismatchError, match="(?=.*int8)(?=.*int4)"):
        backward(ddp, gradients(rank, 0))
    assert state.wire_bytes == 0
    dist.barrier()


@on_ranks(2)
def test_a_bucket_that_fails_in_a_nested_backward_pass_is_not_forgotten(rank):
    """The last bucket is sparse, so it goes by PyTorch's own group and meets no failed communicator."""

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer = torch.nn.Embedding(9, 100, sparse=True), torch.nn.Linear(100, 100)

        def forward(self, tokens):
            return checkpoint(self.layer, self.table(tokens), use_reentrant=True)

    ddp = DDP(Model())
    compress(ddp, ["int8", "int4"][rank], profile=SLOW)
    with pytest.raises(slimwire.MismatchError):
        ddp(torch.tensor([1, 2])).sum().backward()
    dist.barrier()


@on_ranks(2)
def test_a_rank_that_never_connects_is_a_timeout_and_a_later_try_works(rank):
    for lonely in 0, 1, 1:
        if rank == lonely:
            with pytest.raises(slimwire.PeerTimeoutError, match=f"cannot connect.* rank {1 - rank}"):
                slimwire.torch.connect(timeout=0.2)
        dist.barrier()
    for _ in range(2):
        comm = slimwire.torch.connect(timeout=60, profile=SLOW)
        assert comm.allreduce(torch.tensor([rank + 1])).item() == 3
        dist.barrier()


@on_ranks(2)
def test_a_missing_rank_is_named_and_training_can_go_on_without_it(rank):
    alone = dist.new_group([0])
    ddp = DDP(Weights(SHAPES))
    state, oracle = compress(ddp, timeout=3, **TOPK), Oracle()
    for step in range(2):
        dist.barrier()
        backward(ddp, gradients(rank, step))
        oracle.step([gradients(r, step) for r in range(2)])
    if rank == 0:
        with pytest.raises(slimwire.PeerTimeoutError, match="waiting for rank 1"):
            backward(ddp, gradients(rank, 2))
        survivor = compress(DDP(Weights(SHAPES), process_group=alone), **TOPK)
        survivor.load_state_dict(state.state_dict(), check_rank=False)
        oracle.check(survivor, rank)
    dist.barrier()


@on_ranks(1)
def test_bad_arguments_name_their_cause(rank):
    for arguments, message in [
        (dict(codec="int9"), "int9"),
        (dict(intra_codec="topk:ratio=x"), "ratio"),
        (dict(exact=["a", "head.*"]), r'"head\.\*" in `exact` matches no parameter'),
        (dict(decay=2), "decay"),
        (dict(weight_codec="int8"), "DDP sends no weights"),
    ]:
        with pytest.raises(slimwire.ArgumentError, match=message):
            compress(DDP(Weights(SHAPES)), **arguments)
    with pytest.raises(slimwire.ArgumentError, match="is a Weights, but must be a DistributedDataParallel"):
        compress(Weights(SHAPES))
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        with pytest.raises(slimwire.UnsupportedError, match="python_reducer"):
            compress(DDP(Weights(SHAPES)))
