"""What the tests of the torch.distributed back end share. SLW_TEST_DEVICE=cuda puts their tensors on GPUs."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch_ranks import DEVICE, SLOW, on_ranks, take_device

from slimwire.torch import BackendOptions

# Above the least count that is compressed, and a multiple of 2 and 3 but not of a block.
LARGE = 16392 * 3

on_host_only = pytest.mark.skipif(DEVICE != "cpu", reason="NCCL does not behave so")


def on_backend(ranks, codec="rot8", **options):
    """As `on_ranks`, with the back end as the default group's."""

    def decorate(test):
        @functools.wraps(test)
        def on_device(rank, **arguments):
            take_device(rank)
            test(rank, **arguments)

        return on_ranks(ranks, "slimwire", BackendOptions(codec, profile=SLOW, **options))(on_device)

    return decorate


def values(rank, count=LARGE, seed=0):
    """Whole numbers of 20 bits: fp32 sums them exactly in any order, and every codec changes them."""
    generator = torch.Generator().manual_seed(1000 * seed + rank)
    return torch.randint(-(1 << 19), 1 << 19, [count], generator=generator).float().to(DEVICE)


def total(count=LARGE, seed=0, ranks=None):
    return sum(values(rank, count, seed) for rank in ranks or range(dist.get_world_size()))


def error(got, want):
    got, want = got.detach().double().flatten(), want.detach().double().flatten()
    return ((got - want).norm() / want.norm()).item()


# The least and most relative error. One encoding errs by about 0.0017 under bfloat16, and 0.006 under rot8.
ERRORS = {"none": (0, 0), "bfloat16": (0.0005, 0.003), "rot8": (0.003, 0.012), "rot4": (0.05, 0.2)}


def assert_went_as(codec, got, want):
    least, most = ERRORS[codec]
    assert least <= error(got, want) <= most, f"the error of {error(got, want):.3g} is not that of {codec}"
