import io
import pickle
from pathlib import Path

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import FAST, SLOW, Weights, assert_same_bits, compiled, mlp, noise, on_ranks

import slimwire
from slimwire.torch import compress


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


class Run:
    def __init__(self, rank, codec, profile, scaled=False):
        self.rank = rank
        self.model = DDP(mlp(), bucket_cap_mb=0.02)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=4, enabled=scaled)
        self.state = compress(self.model, codec, profile=profile, scaler=self.scaler)
        self.parts = self.model, self.optimizer, self.state, self.scaler

    def train(self, steps):
        for step in steps:
            self.optimizer.zero_grad()
            loss = (self.model(noise((8, 70), self.rank, step)) - 0.5).square().mean()
            overflows = self.scaler.is_enabled() and step == 9
            self.scaler.scale(loss * (torch.inf if overflows else 1)).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        return self


@pytest.mark.parametrize(
    "codec, scaled", [("auto", False), ("none/topk_int8:ratio=0.02", False), ("int4", True)]
)
@on_ranks(3)
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(rank, codec, scaled):
    whole = Run(rank, codec, SLOW, scaled).train(range(20))
    saved = through_a_file(
        [part.state_dict() for part in Run(rank, codec, SLOW, scaled).train(range(10)).parts]
    )

    # Left to itself, the new job would measure another link and choose other codecs.
    resumed, forgetful = Run(rank, codec, FAST, scaled), Run(rank, codec, FAST, scaled)
    for run in resumed, forgetful:
        for part, values in zip(run.parts, through_a_file(saved), strict=True):
            if part is not forgetful.state:
                part.load_state_dict(values)
        run.train(range(10, 20))
    assert_same_bits(resumed.model.state_dict(), whole.model.state_dict())
    assert_same_bits(resumed.state.residuals(), whole.state.residuals())
    assert not torch.equal(forgetful.model.module[0].weight, whole.model.module[0].weight)


@on_ranks(2)
def test_a_measured_profile_is_saved(rank):
    saved = Run(rank, "auto", None).state.state_dict()
    assert slimwire.Profile.from_json(saved["profiles"][0]).source.startswith("measured")


@on_ranks(2)
def test_a_state_that_one_rank_refuses_is_loaded_by_none(rank):
    run = Run(rank, "sign", SLOW).train(range(1))
    good = run.state.state_dict()
    before = run.train(range(1, 2)).state.residuals()
    residuals, checkpoint = good["residuals"], good["residuals"]["2.weight"]
    damaged = checkpoint.clone()
    damaged[100] ^= 1
    for bad, error, message in [
        (good | {"rank": 0}, slimwire.ArgumentError, "saved by rank 0 of 2, but this is rank 1 of 2"),
        (good | {"ranks": 4}, slimwire.ArgumentError, "saved by rank 1 of 4"),
        (good | {"version": 2}, slimwire.FormatError, "version 2"),
        (good | {"scale": torch.nan}, slimwire.FormatError, "scale is nan"),
        (good | {"profiles": ["{"]}, slimwire.FormatError, "profile"),
        (good | {"profiles": []}, slimwire.ArgumentError, "has 0 profiles"),
        (good | {"residuals": {}}, slimwire.ArgumentError, 'model has a residual for "0.weight"'),
        (good | {"residuals": residuals | {"x": checkpoint}}, slimwire.ArgumentError, 'state has a .* "x"'),
        (good | {"residuals": residuals | {"2.weight": damaged}}, slimwire.FormatError, '"2.weight"'),
        (good | {"residuals": residuals | {"0.weight": checkpoint}}, slimwire.ArgumentError, '"0.weight"'),
        (good | {"residuals": residuals | {"0.weight": 3}}, slimwire.FormatError, "not a tensor of bytes"),
        (run.model.state_dict(), slimwire.FormatError, "is it from state_dict"),
        (None, TypeError, "not NoneType"),
    ]:
        if rank == 0:
            bad, error, message = good, slimwire.ArgumentError, "rank 1 refused its saved state"
        with pytest.raises(error, match=message):
            run.state.load_state_dict(bad)
        assert_same_bits(run.state.residuals(), before)
    with pytest.raises(TypeError, match="save its state_dict"):
        pickle.dumps(run.state)


@on_ranks(2)
def test_a_state_that_holds_no_residual_loads_on_any_rank(rank):
    saved = Run(rank, "none/int8", SLOW).state.state_dict() | {"rank": 0}
    # Another number of ranks has other links, so the job keeps its own profile.
    for ranks, codec in (2, "int8"), (5, "none"):
        run = Run(rank, "none/int8", FAST)
        run.state.load_state_dict(saved | {"ranks": ranks})
        assert run.train(range(1)).state.reports["0.weight"].codec.startswith(codec)


@on_ranks(1)
def test_a_state_of_version_1_still_loads(rank):
    """The sample kept the larger half of [1, -2, 3, -4], under a loss scale of 8."""
    state = compress(DDP(Weights({"w": (4,)})), "topk", exact_below=0)
    state.load_state_dict(torch.load(Path(__file__).with_name("state-v1.pt")))
    assert_same_bits(state.residuals(), {"w": torch.tensor([1.0, -2, 0, 0])})


@on_ranks(1)
def test_a_state_of_version_1_loads_though_other_parameters_are_exact_now(rank):
    """Release 0.1.0 compressed "first", though `exact` matched its other name, and left "small" exact.

    Its gradient was 1 to 4096, of which the larger half was sent.
    """
    module = Weights({"first": (4096,), "small": (2048,), "head_bias": (2,)})
    module.head = module.first
    ddp = DDP(compiled(module))
    state = compress(ddp, "topk", exact="*head*", profile=SLOW)
    state.load_state_dict(torch.load(Path(__file__).with_name("state-v1-tied.pt")))
    owed = torch.cat([torch.arange(1.0, 2049), torch.zeros(2048)])
    assert_same_bits(state.residuals(), {"_orig_mod.first": owed, "_orig_mod.small": torch.zeros(2048)})
    with torch.compiler.set_stance("force_eager"):
        ddp({name: torch.ones(p.shape) for name, p in module.named_parameters()}).backward()
    assert_same_bits(module.first.grad, owed + 1)


@on_ranks(2)
def test_a_state_fits_its_model_however_that_is_wrapped(rank):
    run, module = Run(rank, "sign", SLOW).train(range(1)), mlp()
    module[2] = checkpoint_wrapper(module[2])
    wrapped = compress(DDP(compiled(module)), "sign", profile=SLOW)
    want = run.state.residuals()
    wrapped.load_state_dict(run.state.state_dict())
    run.train(range(1, 2)).state.load_state_dict(wrapped.state_dict())
    assert_same_bits(through_a_file(run.state.residuals()), want)


@on_ranks(2)
def test_a_job_that_has_moved_to_other_links_keeps_its_profile(rank):
    """These ranks share a node. On the typical link within one, int8 would pay."""
    for saved_link, codec in ("inter_node", "none"), ("intra_node", "int8"):
        before = slimwire.Profile({saved_link: slimwire.Link(1e6)})
        run = Run(rank, "none/int8", FAST)
        run.state.load_state_dict(Run(rank, "none/int8", before).state.state_dict())
        assert run.train(range(1)).state.reports["0.weight"].codec.startswith(codec)


@on_ranks(2)
def test_a_profile_that_is_loaded_after_some_steps_counts(rank):
    run = Run(rank, "none/int8", FAST).train(range(3))
    assert run.state.reports["0.weight"].codec == "none"
    run.state.load_state_dict(Run(rank, "none/int8", SLOW).state.state_dict())
    assert run.train(range(3, 4)).state.reports["0.weight"].codec.startswith("int8")
