import contextlib
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch_ranks import SLOW, Weights, assert_same_bits, assert_same_on_all_ranks, mlp, noise, on_ranks

import slimwire
from slimwire import _buffer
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
    for dtype, tolerance in (None, 1e-6), (torch.float16, 2e-2):
        models = [sharded_mlp(mesh, mp_policy=MixedPrecisionPolicy(reduce_dtype=dtype)) for _ in range(2)]
        state = compress(models[0], "float32", intra_codec="float32", weight_codec="float32", profile=SLOW)
        for model in models:
            model[2].bias.requires_grad_(False)
        got, want = (backward(model, noise((4, 70), rank)) for model in models)
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)
        assert state.reports["0.weight"].codec == "float32"
        assert models[0][0].weight.placements == models[1][0].weight.placements


# PyTorch 2.9 gives even a single shard to Gloo, which cannot multiply as it sums.
@pytest.mark.parametrize("shape", MESHES if torch.__version__ >= "2.10" else MESHES[:2])
@on_ranks(4)
def test_the_sum_is_divided_by_the_factor_that_was_set(rank, shape):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of(shape))
    compress(model, "float32", intra_codec="float32", profile=SLOW)
    for factor in 8.0, 4.0, 2.0:
        model.set_gradient_divide_factor(factor)
        for name, got in backward(model, gradients(rank, 0)).items():
            torch.testing.assert_close(got, mean_of(0)[name] * 4 / factor, rtol=0, atol=1e-5 * SIZES[name])


@pytest.mark.parametrize("shape", MESHES)
@on_ranks(4)
def test_each_parameter_is_rounded_on_its_own_scale_and_sent_once(rank, shape):
    mesh = mesh_of(shape)
    model = fully_shard(Weights(SHAPES), mesh=mesh)
    state = compress(model, "int8", intra_codec="int8" if len(shape) > 1 else None, profile=SLOW)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(dist, "all_reduce")
        for collective in ("reduce_scatter_single", "reduce_scatter_tensor") if shape[-1] > 1 else ():
            patch.delattr(dist, collective, raising=False)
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


@on_ranks(1)
def test_codecs_that_need_a_residual_are_refused_for_weights(rank):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((1,)))
    for text, culprit in [
        ("topk", "topk"),
        ("TOPK_int8 : ratio=0.99", "topk_int8"),
        ("sign:block=8", "sign"),
        ("none/int8/sign", "sign"),
        ("topk_bfloat16/none", "topk_bfloat16"),
    ]:
        with pytest.raises(
            slimwire.ArgumentError, match=f'weight_codec is "{text}", but {culprit}.* no residual'
        ):
            compress(model, weight_codec=text, feedback=True)
    for text in "auto", "none/bfloat16/int8", "int4", "rot2":
        compress(fully_shard(Weights(SHAPES), mesh=mesh_of((1,))), weight_codec=text, profile=SLOW)
    compress(model, profile=SLOW)
    with pytest.raises(slimwire.ArgumentError, match="compressed already"):
        compress(model)


EXPERTS = dict.fromkeys("abcd", (64, 64))


def expert_gradients(rank, names):
    return {name: noise((64, 64), rank, ord(name)) for name in names}


@pytest.mark.parametrize(
    "shape, intra_codec", [((4,), None), ((2, 2), None), ((2, 2), "float32"), ((4, 1), None)]
)
@on_ranks(4)
def test_ranks_that_use_different_parameters_get_the_true_averages(rank, shape, intra_codec):
    model = fully_shard(Weights(EXPERTS), mesh=mesh_of(shape))
    compress(model, "float32", intra_codec=intra_codec, profile=SLOW)
    for uses in ["a", "b", "a", "b"], ["a", "a", "c", "c"], ["abc", "b", "b", "bd"], ["d"] * 4:
        inputs = [expert_gradients(r, names) for r, names in enumerate(uses)]
        want = {name: sum(each.get(name, 0) for each in inputs) / 4 for name in set("".join(uses))}
        torch.testing.assert_close(backward(model, inputs[rank]), want)


@on_ranks(2)
def test_different_experts_in_each_part_of_an_accumulated_step(rank):
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    model = fully_shard(Weights(EXPERTS), mesh=mesh_of((2,)), mp_policy=policy)
    compress(model, "float32", profile=SLOW)
    for is_last, names in (False, ["ab", "c"][rank]), (True, ["a", "c"][rank]):
        model.set_requires_gradient_sync(is_last)
        model({name: torch.full((64, 64), 2.0 + rank, dtype=torch.bfloat16) for name in names}).backward()
    got = [p.grad if p.grad is None else p.grad.full_tensor().unique().item() for p in model.parameters()]
    assert got == [2, 1, 3, None]


class Block(torch.nn.Linear):
    def forward(self, x, is_dropped=False):
        return x * 1 if is_dropped else super().forward(x)


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = torch.nn.ModuleList(Block(64, 64) for _ in range(3))

    def forward(self, x, path):
        for index, is_dropped in path:
            x = self.blocks[index](x, is_dropped)
        return x

    def sharded(self, new_mesh):
        for module in *self.blocks, self:
            fully_shard(module, mesh=new_mesh())
        return self


def flat_mesh():
    return DeviceMesh.from_group(dist.group.WORLD, "cpu")


def replicated_mesh():
    """Each has a shard group of its own."""
    groups = [dist.group.WORLD, dist.new_subgroups(1)[0]]
    return DeviceMesh.from_group(groups, "cpu", [[0], [1]], mesh_dim_names=("replicate", "shard"))


@on_ranks(2)
def test_a_layer_that_one_rank_drops_and_one_that_runs_twice(rank):
    model, whole = Stack().sharded(flat_mesh), Stack()
    state = compress(model, "float32", exact_below=0, profile=SLOW)
    paths = [[(0, False), (1, r == 1), (2, False), (2, False)] for r in range(2)]
    for r in range(2):
        whole(noise((3, 64), r), paths[r]).sum().div(2).backward()
    model(noise((3, 64), rank), paths[rank]).sum().backward()
    got = [parameter.grad.full_tensor() for parameter in model.parameters()]
    torch.testing.assert_close(got, [parameter.grad for parameter in whole.parameters()])
    assert state.wire_bytes == sum(report.wire_bytes for report in state.reports.values())


@pytest.mark.parametrize("new_mesh", [flat_mesh, replicated_mesh])
@on_ranks(2)
def test_ranks_that_run_different_sharded_modules_are_refused(rank, new_mesh):
    model = Stack().sharded(new_mesh)
    compress(model, profile=SLOW)
    with pytest.raises(slimwire.MismatchError, match="ran different sharded modules"):
        model(noise((3, 64), rank), [(0, False), (1 + rank, False)]).sum().backward()


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
@on_ranks(2)
def test_a_parameter_that_no_rank_used_keeps_its_gradient_and_residual(rank, shape):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of(shape))
    state = compress(model, "topk:ratio=0.1", profile=SLOW)
    gradient, residual = backward(model, gradients(rank, 0))["a"].clone(), state.residuals()["a"]
    for clear, want in [
        (contextlib.nullcontext, gradient),
        (lambda: model.zero_grad(set_to_none=False), gradient * 0),
        (model.zero_grad, None),
    ]:
        clear()
        other = state.residuals()["b"]
        model(gradients(rank, 1, ["b"])).backward()
        assert_same_bits(None if model.a.grad is None else model.a.grad.full_tensor(), want)
        assert_same_bits(state.residuals()["a"], residual)
        assert not torch.equal(state.residuals()["b"], other)


@pytest.mark.parametrize("hooked_ranks", [(0, 1), (1,)])
@on_ranks(2)
def test_a_hook_sees_only_gradients_that_some_rank_made(rank, hooked_ranks):
    model, seen = fully_shard(Weights(EXPERTS), mesh=mesh_of((2,))), []
    compress(model, "float32", profile=SLOW)
    for name, parameter in model.named_parameters() if rank in hooked_ranks else ():
        parameter.register_post_accumulate_grad_hook(lambda _, name=name: seen.append(name))
    for uses in ["a", "b"], ["cd", "c"]:
        inputs = [expert_gradients(r, names) for r, names in enumerate(uses)]
        want = {name: sum(each.get(name, 0) for each in inputs) / 2 for name in set("".join(uses))}
        torch.testing.assert_close(backward(model, inputs[rank]), want)
    assert seen == (list("abcd") if rank in hooked_ranks else [])


@on_ranks(2)
def test_a_scaler_that_was_not_passed_is_followed_as_one_that_was(rank):
    results = []
    for is_passed in True, False:
        model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
        scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=2)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        state = compress(model, "topk:ratio=0.1", scaler=scaler if is_passed else None, profile=SLOW)
        for step in range(6):
            optimizer.zero_grad()
            scaler.scale(model(gradients(rank, step)) * (torch.inf if step == 3 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        results.append([state.residuals(), [parameter.to_local() for parameter in model.parameters()]])
    assert_same_bits(*results)


@pytest.mark.skipif(not hasattr(FSDPModule, "set_reduce_scatter_unused_params"), reason="needs PyTorch 2.13")
@on_ranks(2)
def test_unused_parameters_get_zeros_if_fsdp_is_told_so(rank):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
    compress(model, "int8", profile=SLOW)
    model.set_reduce_scatter_unused_params(True)
    assert_same_bits(backward(model, gradients(rank, 0, ["b"]))["a"], torch.zeros(SHAPES["a"]))


@pytest.mark.skipif(torch.__version__ < "2.15", reason="FSDP2 takes one type of gradient before PyTorch 2.15")
@on_ranks(2)
def test_gradients_of_several_types_keep_their_own_codecs(rank):
    module = Weights(EXPERTS)
    module.b.grad_dtype = torch.float64
    model = fully_shard(
        module, mesh=mesh_of((2,)), mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.float32)
    )
    compress(model, "int4", exact="b", profile=SLOW)
    inputs = [expert_gradients(r, EXPERTS) for r in range(2)]
    got = backward(model, inputs[rank])
    errors = {name: (got[name] - (inputs[0][name] + inputs[1][name]) / 2).abs().max() for name in EXPERTS}
    assert [name for name, error in errors.items() if error < 1e-6] == ["b"]


@on_ranks(4)
def test_a_refused_state_is_refused_across_shards_that_stay_exact(rank):
    state = compress(fully_shard(Weights(SHAPES), mesh=mesh_of((2, 2))), "sign", profile=SLOW)
    with pytest.raises(slimwire.ArgumentError, match="rank 3"):
        state.load_state_dict(state.state_dict() | {"rank": rank % 3})


@on_ranks(2)
def test_a_parameter_that_is_unfrozen_later_gets_a_residual_then(rank):
    late, early, resumed = (fully_shard(Weights(SHAPES), mesh=mesh_of((2,))) for _ in range(3))
    for model in late, resumed:
        model.a.requires_grad_(False)
    states = [compress(model, "topk:ratio=0.1", profile=SLOW) for model in (late, early, resumed)]
    early.a.requires_grad_(False)
    for step in range(2):
        assert list(states[0].residuals()) == ["b"]
        assert_same_bits(*(backward(model, gradients(rank, step)) for model in (late, early)))
        for model in late, early, resumed:
            model.requires_grad_(True)
    states[2].load_state_dict(states[0].state_dict())
    assert_same_bits(*(backward(model, gradients(rank, 2)) for model in (resumed, early)))


@pytest.mark.parametrize("weight_codec", [None, "bfloat16"])
@on_ranks(2)
def test_fsdp_does_not_take_its_collectives_back(rank, weight_codec):
    model = fully_shard(Weights(SHAPES), mesh=mesh_of((2,)))
    state = compress(model, "int8", weight_codec=weight_codec, profile=SLOW)
    with pytest.raises(AssertionError, match="custom"):
        model.set_allocate_memory_from_process_group_for_comm(False)
    backward(model, gradients(rank, 0))
    assert "a" in state.reports and ("a (weights)" in state.reports) == bool(weight_codec)


def calls_in_a_later_step(rank, mesh, parameters):
    """The package's Python functions that a step enters, and whether C got each tensor where it lay."""
    shapes = {f"w{index}": (6, 50) for index in range(parameters)}
    model = fully_shard(Weights(shapes), mesh=mesh, reshard_after_forward=True)
    compress(model, "int4", intra_codec="int8", weight_codec="bfloat16", exact_below=0, profile=SLOW)
    inputs = {name: noise(shape, rank) for name, shape in shapes.items()}
    backward(model, inputs)
    calls, in_place, package = [], [], os.path.dirname(slimwire.__file__)

    def watch(frame, event, result):
        # Waiting takes as many calls of the transport as it takes.
        path, name = frame.f_code.co_filename, frame.f_code.co_name
        if event == "call" and path.startswith(package) and not path.endswith(("transport.py", "_gloo.py")):
            calls.append(name)
        if event == "return" and frame.f_code is _buffer.Buffer._from_tensor.__code__:
            in_place.append(frame.f_locals["self"].pointer == frame.f_locals["tensor"].data_ptr())

    sys.setprofile(watch)
    model(inputs).sum().backward()
    sys.setprofile(None)
    return calls, in_place


@on_ranks(4)
def test_shards_are_neither_copied_nor_handled_one_by_one(rank):
    for shape in (4,), (2, 2):
        (few, _), (many, in_place) = (calls_in_a_later_step(rank, mesh_of(shape), count) for count in (2, 40))
        assert in_place and all(in_place)
        assert len(many) == len(few) > 0
