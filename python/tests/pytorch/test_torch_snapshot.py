"""What the frameworks share: checkpoints that move between numbers of ranks, shardings and file systems.

The expected debt is always the true mean of the gradients less what the model got, and it is observed as the
gradient that a resumed model gets from an input of zeros.
"""

import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import SLOW, Weights, assert_same_bits, noise, on_ranks

import slimwire
from slimwire.torch._framework import Compression

# Neither 3 nor 4 ranks can share the rows evenly.
SHAPES = {"a": (50, 96), "b": (5003,)}
TOPK = "topk:ratio=0.1"


def sharded(*shape, **options):
    names = ("replicate", "shard")[-len(shape) :]
    mesh = init_device_mesh("cpu", shape or (dist.get_world_size(),), mesh_dim_names=names if shape else None)
    return fully_shard(Weights(SHAPES), mesh=mesh, **options)


def by_columns():
    return sharded(shard_placement_fn=lambda parameter: Shard(parameter.ndim - 1))


def in_fp16():
    """FSDP then divides both before and after a sum, by factors that depend on the number of ranks."""
    return sharded(mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.float16))


def ddp():
    return DDP(Weights(SHAPES))


def started(model, codec=TOPK, scaler=None, **options):
    compression = Compression(codec, options | {"profile": SLOW})
    compression.start(model, scaler)
    return compression


def gradients(rank, step):
    return {name: noise(shape, rank, step, ord(name)) for name, shape in SHAPES.items()}


def backward(model, inputs, scale=1):
    model.zero_grad()
    (model(inputs) * scale).backward()
    got = {name.removeprefix("module."): each.grad for name, each in model.named_parameters()}
    return {name: (g.full_tensor() if isinstance(g, DTensor) else g) / scale for name, g in got.items()}


def run_up_a_debt(model, rank, ranks, scale=1):
    debt = dict.fromkeys(SHAPES, 0)
    for step in range(2):
        for name, got in backward(model, gradients(rank, step), scale).items():
            debt[name] += sum(gradients(r, step)[name] for r in range(ranks)) / ranks - got
    assert all(each.std() > 0.03 for each in debt.values())
    return debt


def zeros():
    return {name: torch.zeros(shape) for name, shape in SHAPES.items()}


def assert_pays(model, folder, debt, tolerance=1e-5):
    started(model, "float32", feedback=True).load(folder)
    torch.testing.assert_close(backward(model, zeros()), debt, rtol=tolerance, atol=tolerance)


def test_what_is_owed_to_the_gradient_survives_any_change_of_ranks_and_sharding(tmp_path):
    sources = {
        "ddp": (ddp, {}),
        "hierarchical": (ddp, {"codec": "int4", "algorithm": "hierarchical", "intra_codec": "int4"}),
        "rotated": (sharded, {"codec": "rot2", "feedback": True}),
        "columns": (by_columns, {}),
        "fp16": (lambda: sharded(mp_policy=MixedPrecisionPolicy(param_dtype=torch.float16)), {}),
        "hsdp": (lambda: sharded(2, 2), {"intra_codec": TOPK}),
    }

    def check(*targets):
        for name in sources:
            for target in targets:
                tolerance = 1e-2 if name == "fp16" or target is in_fp16 else 1e-5
                assert_pays(target(), tmp_path / name, torch.load(tmp_path / f"{name}.pt"), tolerance)

    @on_ranks(4)
    def save(rank):
        for name, (make, options) in sources.items():
            model, scale = make(), 8 if name in ("ddp", "hsdp") else 1
            scaler = torch.amp.GradScaler("cpu", init_scale=scale)
            compression = started(model, scaler=scaler, node_name=str(rank // 2), **options)
            debt = run_up_a_debt(model, rank, 4, scale)
            if rank == 0:
                torch.save(debt, tmp_path / f"{name}.pt")
            compression.save(tmp_path / name, rank == 0)
        check(lambda: sharded(2, 2))

    save()
    on_ranks(3)(lambda rank: check(ddp, by_columns, in_fp16))()
    on_ranks(1)(lambda rank: check(lambda: Weights(SHAPES)))()


class Split(Weights):
    """Tensor parallelism splits "a", and leaves "b" whole in each data-parallel group."""

    def __init__(self, mesh):
        super().__init__(SHAPES)
        self.a = torch.nn.Parameter(distribute_tensor(self.a.data, mesh["tp"], [Shard(1)]))
        fully_shard(self, mesh=mesh["dp"])

    def forward(self, gradients):
        return (self.a.full_tensor() * gradients["a"]).sum() + (self.b * gradients["b"]).sum()


def test_under_tensor_parallelism_the_data_parallel_ranks_can_change(tmp_path):
    def split(*shape):
        return Split(init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")))

    @on_ranks(4)
    def save(rank):
        model = split(2, 2)
        compression = started(model)
        torch.save(run_up_a_debt(model, rank // 2, 2), tmp_path / f"debt-{rank}.pt")
        compression.save(tmp_path / "saved", rank == 0)
        with pytest.raises(slimwire.ArgumentError, match="another degree of tensor parallelism"):
            started(split(4, 1)).load(tmp_path / "saved")

    save()
    on_ranks(6)(
        lambda rank: assert_pays(split(3, 2), tmp_path / "saved", torch.load(tmp_path / "debt-0.pt"))
    )()


@on_ranks(3)
def test_nodes_that_share_no_file_system_each_get_a_whole_checkpoint(rank, tmp_path):
    node = tmp_path / f"node-{rank // 2}"
    node.mkdir(exist_ok=True)
    os.chdir(node)
    model = ddp()
    compression = started(model)
    run_up_a_debt(model, rank, 3)
    compression.save(Path("each"), rank % 2 == 0)
    compression.save(Path("first"), rank == 0)
    whole = ["rank-0.pt", "rank-1.pt", "rank-2.pt"]
    assert sorted(os.listdir("each")) == whole
    assert sorted(os.listdir("first")) == whole if rank < 2 else os.listdir() == ["each"]

    for folder in "each", tmp_path / "node-0/first", tmp_path / "node-1/each":
        resumed = started(ddp())
        resumed.load(Path(folder))
        assert_same_bits(resumed.state.residuals(), compression.state.residuals())
    with pytest.raises(slimwire.Error, match="rank-0.pt.*Every node needs the whole folder"):
        resumed.load(Path("first"))


@on_ranks(2)
def test_checkpoints_that_do_not_fit(rank, tmp_path):
    model, good = ddp(), tmp_path / "good"
    compression = started(model)
    run_up_a_debt(model, rank, 2)
    compression.save(good, rank == 0)
    backward(model, gradients(rank, 2))
    before = compression.state.residuals()

    def flip_a_bit(file):
        snapshot = torch.load(file)
        snapshot["residuals"]["b"][100] ^= 1
        torch.save(snapshot, file)

    for index, (harm, message) in enumerate(
        [
            (Path.unlink, "cannot read .*rank-1.pt"),
            (lambda file: os.truncate(file, 5000), "cannot read .*rank-1.pt"),
            (lambda file: shutil.copy(good / "rank-0.pt", file), "rank 0 of 2 in the place of rank 1"),
            (lambda file: torch.save(torch.load(file) | {"layouts": {}}, file), "laid out"),
            (flip_a_bit, 'residual of "b"'),
        ]
    ):
        if rank == 0:
            harm(shutil.copytree(good, tmp_path / str(index)) / "rank-1.pt")
        dist.barrier()
        with pytest.raises(slimwire.Error, match=message):
            compression.load(tmp_path / str(index))
        assert_same_bits(compression.state.residuals(), before)

    with pytest.raises(slimwire.ArgumentError, match='"a" has 4900 values, but had 4800'):
        started(DDP(Weights(SHAPES | {"a": (49, 100)}))).load(good)
    with pytest.warns(UserWarning, match="drops the checkpoint's residuals for 2 parameters"):
        started(ddp(), "fp8").load(good)
    with pytest.raises(OSError if rank == 0 else slimwire.Error, match="Not a directory"):
        compression.save(good / "rank-0.pt/folder", rank == 0)
    compression.load(tmp_path / "made without slimwire")
    assert_same_bits(backward(model, zeros()), zeros())


@on_ranks(1)
def test_a_single_process_pays_the_stored_sample_once_and_past_a_skipped_step(rank):
    """Under a loss scale of 8, two ranks kept the larger halves of [1, -2, 3, -4] and of [8, 7, 6, 5]."""
    model, scaler = Weights({"w": (2, 2)}), torch.amp.GradScaler("cpu", init_scale=64)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    compression = started(torch.nn.DataParallel(model), scaler=scaler)
    compression.load(Path(__file__).with_name("snapshots-v1"))
    for gradient in torch.inf, 0, 0:
        optimizer.zero_grad()
        for _ in range(2):
            scaler.scale(model({"w": gradient})).backward()
        scaler.step(optimizer)
        scaler.update()
    assert compression.state is None
    assert_same_bits(-model.w.data, torch.tensor([[0.5, -1], [3, 2.5]]))


def test_a_mistake_in_the_options_shows_before_training():
    with pytest.raises(TypeError, match='"exact_bellow" is not an option'):
        Compression("int4", {"exact_bellow": 1})
    with pytest.raises(slimwire.ArgumentError, match="int5"):
        Compression("int5", {})
