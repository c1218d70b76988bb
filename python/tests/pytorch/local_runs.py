"""Runs for the tests of LocalSteps. SLW_TEST_DEVICE=cuda puts their models on a GPU, which the ranks share."""

import torch
import torch_ranks
from torch_ranks import SLOW, assert_same_on_all_ranks, noise

from slimwire.torch import LocalSteps, connect

DEVICE = torch.device(torch_ranks.DEVICE)


def wrap(model, optimizer, *arguments, comm=None, **options):
    """With a profile given, the links are not measured."""
    return LocalSteps(model, optimizer, *arguments, comm=comm or connect(profile=SLOW), **options)


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).cpu()


def assert_one_model(model):
    for tensor in model.state_dict().values():
        assert_same_on_all_ranks(tensor.cpu().reshape(-1).view(torch.uint8))


class Run:
    """AdamW on a small network with buffers, whose first weights depend on `seed`."""

    def __init__(self, rank, codec="topk_int8:ratio=0.1", dtype=torch.float32, seed=0, fused=None, **options):
        torch.manual_seed(seed)
        layers = (
            torch.nn.Linear(7, 12, bias=False),
            torch.nn.BatchNorm1d(12),
            torch.nn.Tanh(),
            torch.nn.Linear(12, 3),
        )
        self.rank, self.dtype, self.model = rank, dtype, torch.nn.Sequential(*layers).to(DEVICE, dtype)
        adam = torch.optim.AdamW(self.model.parameters(), lr=0.01, fused=fused)
        self.optimizer = wrap(self.model, adam, codec, **{"every": 3, "overlap": 2, **options})

    def loss(self, step):
        self.optimizer.zero_grad()
        return (self.model(noise((8, 7), self.rank, step).to(DEVICE, self.dtype)) - 0.5).square().mean()

    def train(self, steps):
        for step in steps:
            self.loss(step).backward()
            self.optimizer.step()
        return self
