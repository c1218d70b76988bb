import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch_ranks import SLOW, Weights, assert_same_bits, assert_same_on_all_ranks, mlp, noise, on_ranks

import slimwire
from slimwire.torch import compress

# Rows that the ranks cannot share evenly, and a small parameter between two large ones.
SHAPES = {"a": (51, 100), "bias": (3,), "b": (5001,)}
SIZES = {"a": 1e3, "bias": 1, "b": 1e-3}
MESHES = [(4,), (2, 2), (4, 1)]


def mesh_of(shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])


def sharded_mlp(mesh, **options):
    model = mlp()
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh, **options)
    return model


def gradients(rank, step, names=SHAPES):
    return {name: SIZES[name] * noise(SHAPES[name], rank, step, len(name)) for name in names}


def backward(model, inputs):
    model.zero_grad()
    model(inputs).sum().backward()
    return {name: p.grad.full_tensor() for name, p in model.named_parameters() if p.grad is not None}


def mean_of(step, ranks=4, names=SHAPES):
    return {name: sum(gradients(r, step)[name] for r in range(ranks)) / ranks for name in names}


@pytest.mark.parametrize("shape", MESHES)
@on_ranks(4)
def test_an_exact_codec_gives_what_fsdp_gives(rank, shape):
    mesh = mesh_of(shape)
    for dtype, factor, tolerance in [(None, None, 1e-6), (torch.float16, None, 2e-2), (None, 2.0, 1e-6)]:
        models = [sharded_mlp(mesh, mp_policy=MixedPrecisionPolicy(reduce_dtype=dtype)) for _ in range(2)]
        state = compress(models[0], "float32", intra_codec="float32", weight_codec="float32", profile=SLOW)
        for model in models:
            model[2].bias.requires_grad_(False)
            for module in (model[0], model[2], model) if factor else ():
                module.set_gradient_divide_factor(factor)
                # Gloo cannot multiply as it sums.
                module.set_force_sum_reduction_for_comms(model is models[1])
        got, want = (backward(model, noise((4, 70), rank)) for model in models)
        if factor and shape[-1] == 1:
            # With one shard FSDP divides as it copies, and again if it is forced to sum.
            want = {name: gradient * factor for name, gradient in want.items()}
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)
        assert state.reports["0.weight"].codec == "float32"
        assert models[0][0].weight.placements == models[1][0].weight.placements


@pytest.mark.parametrize("shape", MESHES)
@on_ranks(4)
def test_each_parameter_is_rounded_on_its_own_scale_and_sent_once(rank, shape):
    mesh = mesh_of(shape)
    model = fully_shard(Weights(SHAPES), mesh=mesh)
    state = compress(model, "int8", intra_codec="int8" if len(shape) > 1 else None, profile=SLOW)
    with pytest.MonkeyPatch.context() as patch:
        for collective in "all_reduce", "reduce_scatter_single":
            patch.delattr(torch.distributed, collective)
        got, want = backward(model, gradients(rank, 0)), mean_of(0)
    for name in "a", "b":
        largest = max(gradients(r, 0)[name].abs().max() for r in range(4))
        assert 0 < (got[name] - want[name]).abs().max() <= 3 / 254 * largest
        assert_same_on_all_ranks(got[name])
    torch.testing.assert_close(got["bias"], want["bias"])
    assert ("a (within)" in state.reports) == (shape == (2, 2))


@pytest.mark.parametrize("shape, algorithm", [((4,), None), ((4,), "hierarchical"), ((2, 2), None)])
@on_ranks(4)
def test_residuals_send_everything_in_the_end_but_a_skipped_step(rank, shape, algorithm):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of(shape))
    scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=3)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    options = dict(scaler=scaler, algorithm=algorithm, node_name=str(rank // 2), profile=SLOW)
    state = compress(model, "topk:ratio=0.3", intra_codec="topk", **options)
    for step in range(16):
        inputs = {name: gradient * (step < 3) for name, gradient in gradients(rank, step).items()}
        if step == 1 and rank == 3:
            inputs["b"][0] = torch.inf
        model.zero_grad()
        scaler.scale(model(inputs)).backward()
        assert step > 0 or state.residuals()["a"].any()
        scaler.step(optimizer)
        scaler.update()
    for name, parameter in model.named_parameters():
        want = mean_of(0)[name] + mean_of(2)[name]
        torch.testing.assert_close(-parameter.full_tensor(), want, rtol=0, atol=1e-5 * SIZES[name])
    assert state.reports["a"].algorithm == algorithm or algorithm is None


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
@on_ranks(4)
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(rank, shape):
    mesh = mesh_of(shape)
    models = [fully_shard(Weights(SHAPES), mesh=mesh) for _ in range(2)]
    first, second = (compress(model, "sign", intra_codec="int4", profile=SLOW) for model in models)
    backward(models[0], gradients(rank, 0))
    saved = first.state_dict()
    with pytest.raises(slimwire.ArgumentError, match="rank 3"):
        second.load_state_dict(saved | {"rank": rank % 3})
    second.load_state_dict(saved)
    assert_same_bits(*(backward(model, gradients(rank, 1)) for model in models))


@on_ranks(4)
def test_weights_stay_exact_unless_asked(rank):
    mesh, inputs = mesh_of((4,)), noise((4, 70), rank)
    rounded = mlp()
    for layer in rounded[0], rounded[2]:
        layer.weight.data = layer.weight.data.bfloat16().float()
    for weight_codec, reshard, reference in [
        (None, True, mlp()),
        ("bf16", True, rounded),
        ("bf16", 2, rounded),
    ]:
        model = sharded_mlp(mesh, reshard_after_forward=reshard)
        compress(model, "int8", weight_codec=weight_codec, profile=SLOW)
        outputs = model(inputs)
        assert_same_bits(outputs, reference(inputs))
        outputs.sum().backward()
        assert_same_bits(model[0].weight.full_tensor(), mlp()[0].weight)


@on_ranks(2)
def test_a_module_with_an_unused_parameter_travels_exact_and_says_so(rank):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
    state = compress(model, "sign", profile=SLOW)
    with pytest.warns(UserWarning, match="got no gradient"):
        got = backward(model, gradients(rank, 0, ["b"]))
    torch.testing.assert_close(got, mean_of(0, 2, ["b"]))
    model.set_reduce_scatter_unused_params(True)
    backward(model, gradients(rank, 0, ["b"]))
    assert state.reports["b"].codec.startswith("sign")
    with pytest.raises(slimwire.ArgumentError, match="compressed already"):
        compress(model)


@on_ranks(4)
def test_a_refused_state_is_refused_across_shards_that_stay_exact(rank):
    state = compress(fully_shard(Weights(SHAPES), mesh=mesh_of((2, 2))), "sign", profile=SLOW)
    with pytest.raises(slimwire.ArgumentError, match="rank 3"):
        state.load_state_dict(state.state_dict() | {"rank": rank % 3})


@on_ranks(2)
def test_a_parameter_that_is_unfrozen_later_loses_no_gradient(rank):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
    model.a.requires_grad_(False)
    state = compress(model, "topk:ratio=0.1", profile=SLOW)
    model.b.requires_grad_(False)
    backward(model, gradients(rank, 0))
    model.requires_grad_(True)
    with pytest.warns(UserWarning, match='"a" was frozen'):
        got = backward(model, gradients(rank, 1))
    torch.testing.assert_close(got["a"], mean_of(1, 2)["a"])
    assert list(state.residuals()) == ["b"] and state.reports["b"].codec.startswith("topk")


@pytest.mark.parametrize("weight_codec", [None, "bfloat16"])
@on_ranks(2)
def test_fsdp_does_not_take_its_collectives_back(rank, weight_codec):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
    state = compress(model, "int8", weight_codec=weight_codec, profile=SLOW)
    with pytest.raises(AssertionError, match="custom"):
        model.set_allocate_memory_from_process_group_for_comm(False)
    backward(model, gradients(rank, 0))
    assert "a" in state.reports and ("a (weights)" in state.reports) == bool(weight_codec)
