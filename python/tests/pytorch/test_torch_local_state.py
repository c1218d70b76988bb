import copy
import io
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from local_runs import DEVICE, Run, assert_one_model, flat
from torch_ranks import FAST, SLOW, assert_same_bits, on_ranks

import slimwire
from slimwire.torch import _local_drift, connect


def save(run):
    file = io.BytesIO()
    torch.save(run.optimizer.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True)


def resume(rank, saved, *arguments, check_rank=True, **options):
    run = Run(rank, *arguments, seed=1 + rank, **options)
    run.optimizer.load_state_dict(saved, check_rank=check_rank)
    return run


def mean_weights(run):
    dist.all_reduce(weights := flat(run.model))
    return weights / dist.get_world_size()


@on_ranks(3)
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(rank):
    """Steps 3, 4 and 6 end with an exchange in flight. The new job measures other links."""
    slow, fast = connect(profile=SLOW), connect(profile=FAST)
    for codec, dtype in (
        ("topk_int8:ratio=0.1", torch.float32),
        ("int4", torch.bfloat16),
        ("rot4", torch.float32),
    ):
        whole, states = Run(rank, codec, dtype, outer_momentum=0.5, comm=slow), []
        for step in range(10):
            states.append(save(whole))
            whole.train([step])
        for stop in 0, 3, 4, 5, 6:
            run = resume(rank, states[stop], codec, dtype, outer_momentum=0.5, comm=fast).train(
                range(stop, 10)
            )
            assert_same_bits(run.model.state_dict(), whole.model.state_dict())


@on_ranks(2)
def test_a_parameter_that_thaws_during_an_exchange_resumes_with_the_same_bits(rank):
    def start(run):
        layer = torch.nn.Linear(3, 3).requires_grad_(False).to(DEVICE)
        run.optimizer.add_param_group({"params": layer.parameters()})
        run.model.append(layer)
        return run

    whole = start(Run(rank)).train(range(3))
    whole.model.requires_grad_()
    saved, resumed = save(whole.train([3])), start(Run(rank, seed=1))
    resumed.model.requires_grad_()
    resumed.optimizer.load_state_dict(saved)
    assert_same_bits(*(flat(run.train(range(4, 9)).model) for run in (resumed, whole)))


@on_ranks(2)
def test_a_state_of_version_1_resumes(rank):
    """The sample has each rank's state after 7 steps, and the weights that its run had after 12."""
    sample = torch.load(Path(__file__).with_name("local-steps-v1.pt"))[rank]
    run = resume(rank, sample["state"], outer_momentum=0.5).train(range(7, 12))
    torch.testing.assert_close(flat(run.model), sample["weights"], rtol=0, atol=1e-4)


@on_ranks(2)
def test_a_peer_that_leaves_costs_no_step(rank):
    """Rank 1 leaves before the exchange of step 6, and rank 0 finds out at step 8."""
    for codec in "topk_int8:ratio=0.1", "none":
        comm = connect(profile=SLOW, timeout=60)
        run, alone = Run(rank, codec, comm=comm).train(range(5)), Run(rank, codec).train(range(5))
        alone = resume(rank, save(alone), codec, every=99)
        if rank == 0:
            alone.train(range(5, 8))
            with pytest.raises(slimwire.TransportError):
                run.train(range(5, 8))
        comm.close()
        resumed = resume(rank, save(run), codec)
        assert_same_bits(flat(resumed.model), flat(alone.model))
        resumed.optimizer.synchronize()
        torch.testing.assert_close(flat(resumed.model), mean_weights(alone))


@on_ranks(2)
def test_an_exchange_that_fails_on_some_ranks_or_all_is_made_good(rank):
    wait = _local_drift.Exchange.wait

    def fail(exchange):
        wait(exchange)
        raise slimwire.TransportError("the link broke")

    def run_until_it_fails(failing, **options):
        run = Run(rank, **options).train(range(4))
        if rank not in failing:
            return run.train([4])
        with mock.patch.object(_local_drift.Exchange, "wait", fail), pytest.raises(slimwire.TransportError):
            run.train([4])
        return run

    for options in dict(outer_momentum=0.5), dict(codec="none", outer_momentum=0.5), dict(average="senders"):
        whole = Run(rank, **options).train(range(12))
        for failing in [0], [1], [0, 1]:
            resumed = resume(rank, save(run_until_it_fails(failing, **options)), **options)
            assert_same_bits(flat(resumed.train(range(5, 12)).model), flat(whole.model))

    # Rank 0 gets a step further, and starts an exchange that rank 1 never joins.
    further = [5] if rank == 0 else []
    whole = resume(rank, save(Run(rank, outer_momentum=0.5).train(range(5))), every=99).train(further)
    resumed = resume(rank, save(run_until_it_fails([1], outer_momentum=0.5).train(further)))
    resumed.optimizer.synchronize()
    assert resumed.optimizer.state_dict()["steps"] == 6
    torch.testing.assert_close(flat(resumed.model), mean_weights(whole))
    assert_one_model(resumed.model)


@on_ranks(3)
def test_other_ranks_and_settings_can_go_on(rank):
    run = Run(rank).train(range(7))
    saved, weights = save(run), flat(run.model)

    changed = resume(rank, saved, "rot8", every=5, overlap=0)
    changed.optimizer.synchronize()
    torch.testing.assert_close(flat(changed.model), mean_weights(run))

    if isinstance(group := dist.new_group([1, 2]), dist.ProcessGroup):
        comm = connect(group, profile=SLOW)
        with pytest.raises(slimwire.ArgumentError, match=f"saved by rank {rank} of 3"):
            resume(rank, saved, comm=comm)
        survivor = resume(rank, saved, comm=comm, check_rank=False)
        survivor.optimizer.synchronize()
        dist.all_reduce(weights, group=group)
        torch.testing.assert_close(flat(survivor.model), weights / 2)

    run.optimizer.synchronize()
    dist.broadcast_object_list(first := [save(run)])
    assert_same_bits(resume(rank, first[0]).model.state_dict(), run.model.state_dict())


@on_ranks(2)
def test_a_state_that_one_rank_refuses_changes_no_rank(rank):
    source = Run(rank).train(range(2))
    early, good = save(source), save(source.train(range(2, 10)))
    run, twin = Run(rank, seed=5).train(range(4)), Run(rank, seed=5).train(range(4))

    def with_bucket(**changes):
        return good | {"buckets": [good["buckets"][0] | changes]}

    bucket = good["buckets"][0]
    for bad, error, message in [
        (None, TypeError, "not NoneType"),
        (good["optimizer"], slimwire.FormatError, "is it from LocalSteps"),
        (good | {"version": 2}, slimwire.FormatError, "version 2"),
        (good | {"rank": 0}, slimwire.ArgumentError, "saved by rank 0 of 2"),
        (good | {"buffers": {}}, slimwire.ArgumentError, "1.num_batches_tracked"),
        (good | {"optimizer": {"state": {}, "param_groups": []}}, ValueError, "parameter groups"),
        (with_bucket(shapes={"0.weight": [7, 12]}), slimwire.ArgumentError, "0.weight"),
        (with_bucket(own=bucket["own"][1:]), slimwire.FormatError, '"own"'),
        (with_bucket(sent=bucket["sent"].flip(0)), slimwire.FormatError, None),
        (with_bucket(shared=bucket["shared"] + 1), slimwire.MismatchError, "same checkpoint"),
        (early, slimwire.MismatchError, "after 2 and 0 exchanges"),
    ]:
        if rank == 0 and error is not slimwire.MismatchError:
            error, message = slimwire.ArgumentError, "rank 1 refused"
        with pytest.raises(error, match=message):
            run.optimizer.load_state_dict(copy.deepcopy(bad if rank == 1 else good))
    assert_same_bits(*(each.train(range(4, 9)).model.state_dict() for each in (run, twin)))
