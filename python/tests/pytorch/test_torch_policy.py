"""Which parameters are compressed, and which keep residuals, under DDP and FSDP2 alike."""

import importlib
import warnings
from unittest import mock

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import SLOW, Adapted, Weights, compiled, noise, on_ranks

import slimwire
from slimwire.torch import _version, compress
from slimwire.torch._route import Choices, Route


def sharded(module):
    return fully_shard(module, mesh=init_device_mesh("cpu", (torch.distributed.get_world_size(),)))


def compressed_names(model, inputs, *arguments, **options):
    state = compress(model, *arguments, **{"profile": SLOW} | options)
    with torch.compiler.set_stance("force_eager"):
        model(inputs).sum().backward()
    return state, [name for name, report in state.reports.items() if report.codec != "none"]


def tied():
    first, middle, last = (torch.nn.Linear(64, 64, bias=False) for _ in range(3))
    last.weight = first.weight
    return torch.nn.Sequential(first, middle, checkpoint_wrapper(last))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda module: compiled(DDP(module)),
        lambda module: DDP(compiled(module)),
        lambda module: compiled(sharded(module)),
        lambda module: sharded(compiled(module)),
    ],
    ids=["compiled DDP", "DDP of compiled", "compiled FSDP", "FSDP of compiled"],
)
@on_ranks(2)
def test_a_parameter_answers_to_every_name_that_it_is_seen_by(rank, wrap):
    model = wrap(tied())
    seen = {*model.state_dict(), *dict(model.named_parameters(remove_duplicate=False)), *tied().state_dict()}
    names = sorted(name for name in seen if not name.endswith("1.weight"))
    assert len(names) == 5
    for name in names:
        state, lossy = compressed_names(wrap(tied()), noise((2, 64), rank), "int4", exact=name)
        assert [each.removeprefix("_orig_mod.") for each in lossy] == ["1.weight"]
        assert len(state.reports) == 2 and all(state.reports[each].codec == "none" for each in names)
        assert {each for each in seen if each not in state.residuals()} == set(names)
    assert state.reports.get("3.weight") is None


@pytest.mark.parametrize("wrap", [DDP, sharded])
@on_ranks(2)
def test_adapters_are_compressed_though_each_is_small(rank, wrap):
    # Far away, no one adapter is worth compressing, but all of them are.
    distant = slimwire.Link(1e7, latency=0.02)
    for profile in SLOW, slimwire.Profile({"intra_node": distant, "inter_node": distant}):
        model = wrap(torch.nn.Sequential(*(Adapted(128, 8) for _ in range(12))))
        state, lossy = compressed_names(model, noise((2, 128), rank), "none/int8", profile=profile)
        assert len(lossy) == 24 and state.wire_bytes < 0.27 * 24 * 1024 * 4


@on_ranks(2)
def test_small_parameters_stay_exact_while_they_cost_little(rank):
    for sizes, options, want in [
        (dict(a=40000, b=4095, c=300), {}, "a"),
        (dict(a=4096, b=90000), {}, "ab"),
        (dict(a=9216, b=3072, c=768), {}, "ab"),
        (dict(a=900, b=900, c=100, d=90), {}, "ab"),
        (dict(a=90000, b=900, c=900), dict(exact="a"), "bc"),
        (dict(a=64, b=63), {}, "a"),
        (dict(a=9216, b=3072, c=768), dict(exact_below=4096), "a"),
    ]:
        inputs = {name: noise(size, rank) for name, size in sizes.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            assert compressed_names(DDP(Weights(sizes)), inputs, "int8", **options)[1] == list(want)


@on_ranks(3)
def test_an_error_budget_holds_for_parameters_that_are_priced_together(rank):
    sizes = dict(a=30000, b=5000)
    inputs = [{name: noise(size, r) for name, size in sizes.items()} for r in range(3)]
    ddp = DDP(Weights(sizes))
    state, _ = compressed_names(ddp, inputs[rank], "auto:error=0.1")
    for name, parameter in ddp.module.named_parameters():
        want = sum(each[name] for each in inputs) / 3
        assert 0.02 < (parameter.grad - want).norm() / want.norm() < 0.1
    assert not state.residuals()


@on_ranks(1)
def test_compressing_nothing_is_a_warning(rank):
    for width, options in (128, dict(exact_below=4096)), (128, dict(exact=["up.*", "down.*"])), (4, {}):
        for wrap in DDP, sharded:
            with pytest.warns(UserWarning, match="no gradient will be compressed") as caught:
                compress(wrap(Adapted(width, 8)), profile=SLOW, **options)
            assert caught[-1].filename == __file__


@on_ranks(1)
def test_residuals_are_kept_if_any_candidate_needs_them(rank):
    for codec, want in {
        "auto": False,
        "bfloat16/int8/fp8": False,
        "rot2": False,
        "rot8/rot4": False,
        "INT4": True,
        "none/int8/sign": True,
        "topk_int8:ratio=0.1/none": True,
    }.items():
        assert bool(compress(DDP(Weights({"a": 5000})), codec, profile=SLOW).residuals()) == want, codec


def test_an_old_pytorch_is_refused_by_name():
    for version in "1.13.1", "2.8.0+cu128":
        with mock.patch("torch.__version__", version), pytest.raises(slimwire.UnsupportedError) as refusal:
            importlib.reload(_version)
        assert str(refusal.value) == f"slimwire.torch needs PyTorch 2.9 or later, but this is {version}"
    for version in "2.9.0a0+145a3a7", "2.10.0", "3.0.0.dev20280101":
        with mock.patch("torch.__version__", version):
            importlib.reload(_version)


def test_routes_for_which_nccl_wins_ask_for_no_plan():
    for bandwidth, wants_nccl in (1e13, True), (1e6, False):
        profile = slimwire.Profile({"device_device": slimwire.Link(bandwidth)})
        comm, choices = mock.Mock(profile=profile, nodes=1, ranks=2, _has_nccl=True), Choices()
        together = Route(["a"], 1000, {"codec": "auto"}, priced_count=1 << 20)
        options = choices.options(comm, together, "reduce_scatter", torch.float32)
        assert (options["codec"], options["algorithm"]) == (
            ("none", None) if wants_nccl else ("fp8", "direct")
        )
        for route in together, Route(["b"], 1 << 20, {"codec": "auto"}):
            assert choices.is_native(comm, route, "reduce_scatter", torch.float32, "avg") == wants_nccl
