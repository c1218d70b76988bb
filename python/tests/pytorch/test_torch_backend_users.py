"""What PyTorch and transformers build on torch.distributed, over the back end."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn.functional as differentiable
from backend_support import DEVICE, LARGE, assert_went_as, error, on_backend, on_host_only, total, values
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import SLOW, Weights, assert_same_bits, assert_same_on_all_ranks, on_ranks

import slimwire.torch
from slimwire.torch import BackendOptions, use_codec

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def mean():
    return total() / dist.get_world_size()


def gradient(model, rank):
    """Of the parameter "w" of a `Weights`, whole."""
    model.zero_grad()
    model({"w": values(rank)}).backward()
    (grad,) = (parameter.grad for parameter in model.parameters())
    return grad.full_tensor() if isinstance(grad, DTensor) else grad


def weights():
    return Weights({"w": LARGE}).to(DEVICE)


@on_backend(2)
def test_dtensor(rank):
    mesh = init_device_mesh(DEVICE, (2,))
    terms = DTensor.from_local(values(rank), mesh, [Partial()])
    assert_went_as("rot8", terms.redistribute(mesh, [Replicate()]).to_local(), total())
    shards = terms.redistribute(mesh, [Shard(0)])
    assert_went_as("rot8", shards.to_local(), total().chunk(2)[rank])
    assert_same_bits(shards.full_tensor().chunk(2)[rank], shards.to_local())


@on_host_only
@on_ranks(4)
def test_a_mesh_may_compress_one_dimension(rank):
    override = {"across": ("slimwire", BackendOptions("rot8", profile=SLOW))}
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("across", "within"), backend_override=override)
    for name, codec in ("across", "rot8"), ("within", "none"):
        terms = DTensor.from_local(values(rank), mesh[name], [Partial()])
        assert_went_as(codec, terms.full_tensor(), total(ranks=mesh[name].mesh.tolist()))
    whole = DTensor.from_local(values(0), mesh, [Replicate(), Replicate()])
    torch.save(copy.deepcopy(whole), io.BytesIO())


@on_backend(2)
def test_a_mesh_takes_options_alone(rank):
    mesh = init_device_mesh(DEVICE, (2,), backend_override={0: BackendOptions("rot4", profile=SLOW)})
    assert_went_as("rot4", DTensor.from_local(values(rank), mesh, [Partial()]).full_tensor(), total())


@on_backend(2)
def test_collectives_that_autograd_goes_through(rank):
    x = values(rank).requires_grad_()
    (summed := differentiable.all_reduce(x)).backward(values(rank, seed=1))
    assert_went_as("rot8", summed, total())
    assert_went_as("rot8", x.grad, total(seed=1))
    x = values(rank, 100).requires_grad_()
    torch.cat(differentiable.all_gather(x)).backward(values(rank, 200))
    assert_same_bits(x.grad, total(200).chunk(2)[rank])


def compiled_sums(rank, backend):
    group, mesh = dist.new_group(), init_device_mesh(DEVICE, (2,))

    def in_place(x):
        dist.all_reduce(y := x * 2)
        return y / 2

    def in_place_on_a_group(x):
        dist.all_reduce(y := x * 2, group=group)
        return y / 2

    def with_a_dtensor(x):
        return DTensor.from_local(x, mesh, [Partial()], run_check=False).full_tensor() + 0

    def functionally(x):
        return functional.all_reduce(x, "sum", mesh) + 0

    for function in in_place, in_place_on_a_group, with_a_dtensor, functionally:
        print(function.__name__)
        whole = torch.compile(function, backend=backend, fullgraph=True)
        assert_went_as("rot8", whole(values(rank)), total())
        with use_codec("none"):
            assert_went_as("none", whole(values(rank)), total())

    @torch.compile(backend=backend)
    def partly_exact(x):
        with use_codec("none"):
            exact = functionally(x)
        return exact, functionally(x)

    for _ in range(2):
        for codec, got in zip(["none", "rot8"], partly_exact(values(rank)), strict=True):
            assert_went_as(codec, got, total())


@on_backend(2)
def test_compile(rank):
    compiled_sums(rank, "aot_eager")


@pytest.mark.slow
@on_backend(2)
def test_compile_with_inductor(rank):
    compiled_sums(rank, "inductor")


@on_backend(2)
def test_a_graph_may_wait_for_a_call_that_started_outside_it(rank):
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(x := values(rank, 16 * LARGE), async_op=True)
        got = torch.ops._c10d_functional.wait_tensor(x).clone()
    assert_went_as("rot8", got, total(16 * LARGE))


@on_backend(2)
def test_ddp_and_fsdp_are_compressed_as_they_are(rank):
    for model in (
        DistributedDataParallel(weights()),
        fully_shard(weights(), mesh=init_device_mesh(DEVICE, (2,))),
    ):
        for _ in range(3):
            assert_went_as("rot8", gradient(model, rank), mean())
        with use_codec("none"):
            assert_went_as("none", gradient(model, rank), mean())


@on_backend(2)
def test_ddps_own_hooks(rank):
    model = DistributedDataParallel(weights())
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    assert_went_as("rot8", gradient(model, rank), mean())

    model = DistributedDataParallel(Weights({"w": (300, 200)}).to(DEVICE))
    model.register_comm_hook(
        powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
    )
    of_rank_one = values(0, 300)[:, None] * values(1, 200) / 2**40
    with use_codec("rot8", exact_below=0):
        for _ in range(4):
            model.zero_grad()
            model({"w": of_rank_one}).backward()
    assert error(model.module.w.grad, of_rank_one) < 0.05
    assert_same_on_all_ranks(model.module.w.grad)


@on_backend(2, "rot4")
def test_compress_goes_by_its_own_codec(rank):
    for codec in "rot8", "none":
        sharded = fully_shard(weights(), mesh=init_device_mesh(DEVICE, (2,)))
        for model in DistributedDataParallel(weights()), sharded:
            slimwire.torch.compress(model, codec, profile=SLOW)
            assert_went_as(codec, gradient(model, rank), mean())


@on_backend(4, "rot4")
def test_compress_keeps_a_shard_group_exact(rank):
    model = fully_shard(
        weights(), mesh=init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("replicate", "shard"))
    )
    slimwire.torch.compress(model, "none", profile=SLOW)
    assert_went_as("none", gradient(model, rank), mean())


def test_transformers_tensor_parallelism(tmp_path):
    transformers = pytest.importorskip("transformers")
    from transformers.distributed import DistributedConfig

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, **sizes)).save_pretrained(tmp_path)

    @on_backend(2)
    def split(rank):
        load = transformers.LlamaForCausalLM.from_pretrained
        tokens = torch.arange(256, device=DEVICE).view(2, -1) % 100
        want = load(tmp_path).to(DEVICE)(tokens).logits
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LOCAL_RANK", str(rank))
            patch.setenv("WORLD_SIZE", "2")
            model = load(tmp_path, distributed_config=DistributedConfig(tp_plan="auto"))
        assert 1e-3 < error(model(tokens).logits, want) < 0.02
        with use_codec("none"):
            assert error(model(tokens).logits, want) < 1e-5

    split()


@on_host_only
@on_backend(2)
def test_no_receive_outlives_a_profiler(rank):
    """One that was posted ahead would later write its end into the freed events of the session that saw it start."""
    for _ in range(30):
        with torch.autograd.profiler.profile() as session:
            dist.all_reduce(x := values(rank))
        assert_went_as("rot8", x, total())
    sends, receives = (
        sum(event.name == name for event in session.function_events) for name in ("gloo:send", "gloo:recv")
    )
    assert sends > 0 and receives == 0
