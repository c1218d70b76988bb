import copy
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from local_runs import DEVICE, Run, assert_one_model, flat, wrap
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import SLOW, Weights, assert_same_bits, assert_same_on_all_ranks, mlp, noise, on_ranks, top

import slimwire
from slimwire.torch import LocalSteps, _local_drift, connect

SHAPES = {"a": (20, 10), "b": (100,)}


def sgd(model, *arguments, **options):
    return wrap(model, torch.optim.SGD(model.parameters(), lr=1), *arguments, **options)


def move(model, optimizer, change):
    """One step of `sgd()`, which adds the flat `change` to the weights."""
    parameters = list(model.parameters())
    for parameter, part in zip(parameters, change.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = -part.view(parameter.shape).to(parameter)
    optimizer.step()


def simulate(changes, compress, every, overlap, average="ranks", outer_lr=1.0, outer_momentum=0.0):
    """Every rank's weights after each step, in torch alone."""
    own, shared, sent = torch.zeros_like(changes[0]), torch.zeros_like(changes[0, 0]), {}
    outer = torch.optim.SGD([shared], outer_lr, outer_momentum, nesterov=outer_momentum > 0)

    def apply(step):
        if step in sent:
            parts, before = sent.pop(step), shared.clone()
            counted = parts if average == "ranks" else parts.where(parts != 0, torch.nan)
            shared.grad = -counted.nanmean(0).nan_to_num()
            outer.step()
            own.add_(shared - before - parts)
            own.copy_(torch.where(counted.isnan() & parts.any(0), shared, own))

    for step, change in enumerate(changes, 1):
        own += change
        apply(step)
        if step % every == 0:
            sent[step + overlap] = torch.stack([compress(row - shared) for row in own])
        apply(step)
        yield own


@on_ranks(3)
def test_the_weights_follow_the_recipe_at_every_step(rank):
    def top_30(values):
        return top(values, 30)

    def top_of_each(values):
        return torch.cat([top(values[:200], 20), top(values[200:], 10)])

    def signs(values):
        return values.sign() * values.abs().mean()

    momentum, senders = dict(outer_lr=0.7, outer_momentum=0.6), dict(outer_lr=0.7, average="senders")
    cases = {
        "top-k at once": ("topk:ratio=0.1", top_30, 300, dict(every=1, overlap=0)),
        "top-k a step late": ("topk:ratio=0.1", top_30, 300, dict(every=1, overlap=1)),
        "top-k with momentum": ("topk:ratio=0.1", top_30, 300, dict(every=3, overlap=2, **momentum)),
        "among senders": ("topk:ratio=0.1", top_30, 300, dict(every=1, overlap=0, average="senders")),
        "among senders, late": ("topk:ratio=0.1", top_30, 300, dict(every=3, overlap=2, **senders)),
        "two buckets": ("topk:ratio=0.1", top_of_each, 150, dict(every=2, overlap=2)),
        "signs": ("sign:block=0", signs, 300, dict(every=2, overlap=1)),
        "dense, as in DiLoCo": ("none", torch.clone, 150, dict(every=4, overlap=0, **momentum)),
        "dense and late": ("none", torch.clone, 300, dict(every=2, overlap=2, outer_lr=1.5)),
    }
    changes, comm = noise((12, 3, 300), 1), connect(profile=SLOW)
    for name, (codec, compress, bucket_values, options) in cases.items():
        model = Weights(SHAPES).to(DEVICE)
        with mock.patch.object(_local_drift, "_BUCKET_VALUES", bucket_values):
            optimizer = sgd(model, codec, comm=comm, **options)
        for change, want in zip(changes, simulate(changes, compress, **options), strict=True):
            move(model, optimizer, change[rank])
            assert (flat(model) - want[rank]).abs().max() < 2e-5, name
        for bucket in optimizer.state_dict()["buckets"]:
            assert_same_on_all_ranks(bucket["shared"].cpu())


@on_ranks(3)
def test_synchronizing_gives_all_ranks_the_mean_of_all_steps(rank):
    """Whatever top-k has not yet sent, and whatever is in flight."""
    comm = connect(profile=SLOW)
    for codec, dtype, bound in [
        ("topk_int8:ratio=0.05", torch.float32, 1e-5),
        ("int4", torch.float32, 1e-5),
        ("topk_int8:ratio=0.05", torch.float64, 1e-6),
        ("none", torch.float64, 1e-13),
        ("topk_int8:ratio=0.05", torch.complex64, 1e-5),
        ("rot8", torch.float32, 0.1),
    ]:
        model = Weights(SHAPES).to(DEVICE)
        model.a = torch.nn.Parameter(torch.zeros(10, 20, dtype=dtype, device=DEVICE).T)
        model.b = torch.nn.Parameter(model.b.detach().to(dtype))
        model.empty = torch.nn.Parameter(torch.zeros(0, device=DEVICE))
        optimizer = sgd(model, codec, every=2, comm=comm)
        changes = torch.randn((11, 3, 300), dtype=dtype, generator=torch.Generator().manual_seed(0))
        for step, change in enumerate(changes, 1):
            move(model, optimizer, change[rank])
            if step in (6, 11):
                optimizer.synchronize()
                assert (flat(model) - changes[:step].sum(0).mean(0)).abs().max() < bound, (codec, dtype)
                assert_one_model(model)


@on_ranks(2)
def test_16_bit_weights_lose_no_part_of_an_exchange(rank):
    """One rank takes steps of one unit in the last place, and the mean is half of that."""
    for dtype in torch.bfloat16, torch.float16:
        for codec in "none", "topk:ratio=0.5":
            model, unit = Weights({"a": (4,)}).to(DEVICE, dtype), torch.finfo(dtype).eps
            model.a.detach().fill_(1)
            optimizer = sgd(model, codec, every=1, overlap=0)
            for _ in range(20):
                move(model, optimizer, torch.full((4,), rank * unit))
            optimizer.synchronize()
            assert_same_bits(flat(model), torch.full((4,), 1 + 10 * unit, dtype=dtype))


@on_ranks(2)
def test_weights_that_are_loaded_after_wrapping_are_no_drift(rank):
    model = Weights({"a": (300,)}).to(DEVICE)
    optimizer = sgd(model, "topk:ratio=0.1", every=1, overlap=0, outer_lr=2, outer_momentum=0.5)
    for seed in range(2):
        model.load_state_dict({"a": (weights := noise((300,), seed))})
        move(model, optimizer, torch.zeros(300))
        assert_same_bits(flat(model), weights)
        move(model, optimizer, noise((300,), rank, seed))
        optimizer.synchronize()


@on_ranks(2)
def test_a_rank_goes_on_while_its_exchange_waits_for_a_peer(rank):
    model = Weights(SHAPES).to(DEVICE)
    optimizer = sgd(model, "topk:ratio=0.1", every=4, overlap=3, comm=connect(profile=SLOW, timeout=60))
    # Rank 1 starts the exchange of step 8 only when rank 0 has taken step 10.
    for step in range(1, 12):
        move(model, optimizer, noise((300,), rank, step))
        if step == (10, 7)[rank]:
            dist.barrier()
    assert 0 <= optimizer.wire_bytes / 2 - slimwire.frame_size("topk:ratio=0.1", 300) < 64


@on_ranks(2)
def test_scalers_that_skip_different_steps_and_a_scheduler_change_nothing_else(rank):
    skipped = [(3, 4), (2, 5, 8)][rank]
    for fused, clips in (False, False), (False, True), (True, False), (True, True):
        plain, scaled = Run(rank, fused=fused), Run(rank, fused=fused)
        scheduler = torch.optim.lr_scheduler.LambdaLR(scaled.optimizer, lambda step: 0.5**step)
        scaler = torch.amp.GradScaler(DEVICE.type, init_scale=64, growth_interval=2)
        for step in range(10):
            loss = plain.loss(step)
            if step not in skipped:
                loss.backward()
            scaler.scale(scaled.loss(step) * (torch.inf if step in skipped else 1)).backward()
            if clips:
                scaler.unscale_(scaled.optimizer)
                for run in plain, scaled:
                    torch.nn.utils.clip_grad_norm_(run.model.parameters(), 0.1)
            plain.optimizer.optimizer.param_groups[0]["lr"] = 0.01 * 0.5**step
            plain.optimizer.step()
            scaler.step(scaled.optimizer)
            scaler.update()
            scheduler.step()
        assert_same_bits(flat(scaled.model), flat(plain.model))
        assert scaler.get_scale() == (128, 64)[rank]


@on_ranks(2)
def test_closures_hooks_and_results_are_the_optimizer_s(rank):
    model, calls = Weights({"a": (5,)}).to(DEVICE), []
    optimizer = wrap(model, torch.optim.LBFGS(model.parameters()), "none", every=1, overlap=0)
    optimizer.register_step_post_hook(lambda *_: calls.append("hook"))

    def closure():
        optimizer.zero_grad()
        (loss := (model.a - 1 - 2 * rank).square().mean()).backward()
        return loss

    assert optimizer.step(closure) == (1, 9)[rank] and calls == ["hook"]
    assert flat(model).tolist() == pytest.approx([2] * 5)
    with pytest.raises(TypeError, match="save its state_dict"):
        copy.deepcopy(optimizer)


@on_ranks(3)
def test_frozen_and_tied_parameters_and_buffers(rank):
    model = torch.nn.Module()
    for name in "trained", "frozen", "unlisted":
        setattr(model, name, torch.nn.Parameter(noise((50,), rank, len(name)), name == "trained"))
    model.tied = model.trained
    model.register_buffer("statistic", torch.full((3,), rank + 1.0))
    model.register_buffer("constant", noise((99,), 0))
    model.register_buffer("count", torch.tensor(rank + 5))
    model.register_buffer("cache", torch.zeros(rank + 1), persistent=False)
    model.to(DEVICE)
    optimizer = wrap(model, torch.optim.SGD([model.trained, model.frozen], lr=1), "none", every=1, overlap=0)
    start = {name: noise((50,), 0, len(name)) for name in ("trained", "frozen", "unlisted")}
    assert_same_bits(dict(model.named_parameters()), start)
    assert model.statistic.tolist() == [1] * 3 and model.count == 5

    def step(*parameters):
        optimizer.zero_grad()
        sum(-rank * parameter.sum() for parameter in parameters).backward()
        optimizer.step()

    step(model.trained, model.tied)
    assert_same_bits(model.frozen.detach(), start["frozen"])
    assert optimizer.state_dict()["buckets"][0]["shapes"] == {"trained": [50]}
    model.frozen.requires_grad_()
    optimizer.add_param_group(
        {"params": [added := torch.full((2,), rank + 7.0, device=DEVICE).requires_grad_()]}
    )
    step(model.frozen, added)
    model.statistic += rank
    model.count += rank + 1
    optimizer.synchronize()

    assert_one_model(model)
    torch.testing.assert_close(model.tied.cpu(), start["trained"] + 2)
    torch.testing.assert_close(model.frozen.cpu(), start["frozen"] + 1)
    assert added.tolist() == [8, 8] and model.statistic.tolist() == [2] * 3 and model.count == 6
    assert_same_bits(model.constant, noise((99,), 0))
    assert len(model.cache) == rank + 1


@on_ranks(2)
def test_ddp_is_refused_or_noticed_unless_it_spans_other_ranks(rank):
    ddp = DDP(mlp())
    for model in ddp, torch.nn.Sequential(ddp):
        with pytest.raises(slimwire.ArgumentError, match="LocalSteps takes its place"):
            LocalSteps(model, torch.optim.SGD(model.parameters()))

    def train(model, optimizer):
        with warnings.catch_warnings(record=True, action="always") as caught:
            # A warm-up may start from 0, where all ranks rightly stay together.
            for step in range(3):
                optimizer.param_groups[0]["lr"] = 0.01 * step
                model(noise((4, 70), rank, step)).sum().backward()
                optimizer.step()
        optimizer.synchronize()
        return ["very same steps" in str(warning.message) for warning in caught]

    assert train(ddp, sgd(ddp.module, every=1)) == [True]
    alone = DDP(mlp(), process_group=[dist.new_group([each]) for each in range(2)][rank])
    assert train(alone, sgd(alone, every=1)) == []


@on_ranks(2)
def test_bad_arguments_and_disagreements_are_refused(rank):
    comm, model = connect(profile=SLOW), mlp()
    for options, error, message in [
        (dict(every=0), slimwire.ArgumentError, "every is 0"),
        (dict(every=2.5), slimwire.ArgumentError, "every is 2.5"),
        (dict(every=2, overlap=3), slimwire.ArgumentError, "overlap is 3"),
        (dict(outer_lr=float("nan")), slimwire.ArgumentError, "outer_lr is nan"),
        (dict(outer_momentum=1), slimwire.ArgumentError, "outer_momentum is 1"),
        (dict(average="all"), slimwire.ArgumentError, "average is 'all'"),
        (dict(average="senders", codec="sign"), slimwire.ArgumentError, "needs top-k"),
        (dict(average="senders", outer_momentum=0.5), slimwire.ArgumentError, "must be 0 with"),
        (dict(codec="auto"), slimwire.ArgumentError, "auto"),
        (dict(every=5 + rank), slimwire.MismatchError, f"differ in every, which is {5 + rank}"),
        (dict(codec=("int8", "fp8")[rank]), slimwire.MismatchError, "differ in codec"),
    ]:
        with pytest.raises(error, match=message):
            sgd(model, comm=comm, **options)
    for bad, error, message in [
        (mlp((4, 5 + rank)), slimwire.MismatchError, "shapes or types"),
        (mlp().requires_grad_(False), slimwire.ArgumentError, "requires a gradient"),
        (mlp().to("meta"), slimwire.UnsupportedError, '"0.weight" .* on meta'),
        (torch.nn.LazyLinear(3), slimwire.UnsupportedError, "UninitializedParameter"),
        (fully_shard(mlp(), mesh=init_device_mesh("cpu", (2,))), slimwire.UnsupportedError, "FSDP"),
    ]:
        with pytest.raises(error, match=message):
            sgd(bad, comm=comm)
    with pytest.raises(TypeError, match="a Module and an Optimizer"):
        LocalSteps(torch.optim.SGD(model.parameters()), model)
    with pytest.raises(slimwire.MismatchError, match="number of steps"):
        Run(rank).train(range(1 + rank)).optimizer.synchronize()
