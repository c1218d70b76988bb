"""Runs a test as the ranks of a torch.distributed job, and gives it models with known gradients."""

import contextlib
import functools
import inspect
import io
import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from unittest import mock

import torch
import torch._dynamo  # Optimizers and FSDP import it when first used, which would take seconds on every rank.
import torch.distributed as dist

import slimwire

SLOW = slimwire.Profile({"intra_node": slimwire.Link(1e6), "inter_node": slimwire.Link(1e6)})
FAST = slimwire.Profile({"intra_node": slimwire.Link(1e13), "inter_node": slimwire.Link(1e13)})
DEADLINE = 200
DEVICE = os.environ.get("SLW_TEST_DEVICE", "cpu")
"""./dev gpu-check sets it to "cuda"."""


def take_device(rank, kind=DEVICE):
    """With too few GPUs, ranks share them, which NCCL allows only if it takes the ranks for different hosts."""
    if kind == "cpu":
        return torch.device(kind)
    gpus = torch.cuda.device_count()
    if gpus < dist.get_world_size():
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo")
    torch.cuda.set_device(rank % gpus)
    return torch.device(kind, rank % gpus)


def on_ranks(ranks, backend="gloo", pg_options=None):
    """The test gets its `rank` first. Ranks are forked, so that each starts with torch imported."""

    def decorate(test):
        @functools.wraps(test)
        def launch(**arguments):
            context = multiprocessing.get_context("fork")
            with tempfile.TemporaryDirectory() as folder:
                body = functools.partial(test, **arguments)
                run = functools.partial(_run, backend=backend, pg_options=pg_options)
                jobs = [context.Process(target=run, args=(body, r, ranks, folder)) for r in range(ranks)]
                for job in jobs:
                    job.start()
                for job in jobs:
                    job.join(DEADLINE)
                    job.kill()
            assert [job.exitcode for job in jobs] == [0] * ranks

        signature = inspect.signature(test)
        launch.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        return launch

    return decorate


def _run(body, rank, ranks, folder, backend="gloo", pg_options=None):
    try:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        timeout = timedelta(seconds=DEADLINE)
        dist.init_process_group(
            backend, f"file://{folder}/store", timeout, ranks, rank, pg_options=pg_options
        )
        body(rank)
        dist.barrier()
    except BaseException:
        print(f"Rank {rank}: {traceback.format_exc()}", flush=True)
        os._exit(1)


def noise(shape, *seeds):
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(seeds)))


class Weights(torch.nn.Module):
    """Its gradients are its input: a tensor for each parameter that it is to use, in the order of use."""

    def __init__(self, shapes):
        super().__init__()
        for name, shape in shapes.items():
            self.register_parameter(name, torch.nn.Parameter(torch.zeros(shape)))

    def forward(self, gradients):
        return sum((getattr(self, name) * gradient).sum() for name, gradient in gradients.items())


def mlp(widths=(70, 130, 90, 3)):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(a, b) for a, b in zip(widths, widths[1:], strict=False)]
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))


class Adapted(torch.nn.Module):
    """A frozen layer with a low-rank adapter, as LoRA makes."""

    def __init__(self, width, rank):
        super().__init__()
        self.base = torch.nn.Linear(width, width).requires_grad_(False)
        self.down = torch.nn.Linear(width, rank, bias=False)
        self.up = torch.nn.Linear(rank, width, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def compiled(module):
    return torch.compile(module, backend="eager")


compiled(torch.nn.Identity())  # Its first use imports much, which every rank would do again.


def top(values, k):
    """`values` with all but its k largest magnitudes set to zero."""
    flat = values.flatten()
    kept = flat.abs().topk(k).indices
    return torch.zeros_like(flat).index_copy(0, kept, flat[kept]).view_as(values)


def assert_same_bits(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)


def assert_same_on_all_ranks(tensor):
    copies = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(copies, tensor.contiguous())
    for copy in copies:
        assert_same_bits(copy, tensor)


def run_script(module, *arguments):
    """What a script prints, in a job that has started already."""
    with (
        mock.patch("sys.argv", [module.__name__, *map(str, arguments)]),
        mock.patch.multiple(dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        module.main()
    return output.getvalue()
