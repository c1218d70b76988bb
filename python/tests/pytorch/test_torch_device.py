"""A short tour of the package on two ranks. ./dev gpu-check runs it on CUDA tensors, with one GPU or more."""

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch_ranks import DEVICE, SLOW, Weights, assert_same_bits, noise, on_ranks, take_device

import slimwire
from slimwire.torch import compress, connect

SHAPES = {"a": (128, 256), "b": (256, 64), "small": (10,)}

on_two_ranks = on_ranks(2, "gloo" if DEVICE == "cpu" else "cpu:gloo,cuda:nccl")


def through(codec, values):
    """What the host's codec makes of the values."""
    return torch.from_numpy(slimwire.decode(slimwire.encode(values, codec)))


def train(rank, model, device, step):
    model.zero_grad()
    model({name: noise(shape, rank, step).to(device) for name, shape in SHAPES.items()}).backward()


@on_two_ranks
def test_collectives_and_the_sampler(rank):
    device, inputs = take_device(rank), [noise((64, 256), each) for each in range(2)]
    with connect(device=device, profile=SLOW) as comm:
        sums = {
            codec: comm.allreduce(inputs[rank].to(device), codec=codec, algorithm="gather")
            for codec in ("bfloat16", "fp8", "rot4", "topk_int8:ratio=0.1")
        }
        gathered = comm.allgather(inputs[rank].to(device).t())
    for codec, got in sums.items():
        assert_same_bits(got, through(codec, inputs[0]) + through(codec, inputs[1]))
    assert_same_bits(gathered, torch.stack([each.t() for each in inputs]))
    greedy = slimwire.Sampler(256).sample(inputs[rank].to(device), slimwire.Sampling(temperature=0))
    assert greedy.tolist() == inputs[rank].argmax(1).tolist()


@on_two_ranks
def test_ddp(rank):
    device = take_device(rank)
    ddp = DDP(Weights(SHAPES).to(device), bucket_cap_mb=0.05)
    compress(ddp, "fp8", algorithm="gather", profile=SLOW)
    for step in range(3):
        train(rank, ddp, device, step)
        for name, parameter in ddp.module.named_parameters():
            terms = [
                through("none" if name == "small" else "fp8", noise(SHAPES[name], r, step)) for r in (0, 1)
            ]
            assert_same_bits(parameter.grad, (terms[0] + terms[1]) / 2)


@pytest.mark.parametrize("weight_codec", [None, "bfloat16"])
@on_two_ranks
def test_fsdp(rank, weight_codec):
    device = take_device(rank)
    model = fully_shard(Weights(SHAPES).to(device), mesh=init_device_mesh(DEVICE, (2,)))
    compress(model, "fp8", weight_codec=weight_codec, profile=SLOW)
    for step in range(3):
        train(rank, model, device, step)
        for name, parameter in model.named_parameters():
            # A shard's owner does not encode its own term.
            own, other = (noise(SHAPES[name], r, step).chunk(2)[rank] for r in (rank, 1 - rank))
            want = (own + through("none" if name == "small" else "fp8", other)) / 2
            assert_same_bits(parameter.grad.to_local(), want)
