"""What the PyTorch benchmarks share: their data, their clock and their output."""

import argparse
import json
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import slimwire

# The benchmarks measure the examples' own models and data.
sys.path.append(str(Path(__file__).parents[2] / "examples" / "pytorch"))
import ddp_fashion_mnist as fashion  # noqa: E402

DATA_KINDS = "gaussian", "gradients"

Row = dict[str, Any]


def parser(description: str) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    return result


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def make_data(kind: str, count: int) -> torch.Tensor:
    """This rank's values. Gradients are those of example 1's MLP after 30 steps, for batch after batch."""
    generator = torch.Generator().manual_seed(1 + rank())
    if kind == "gaussian":
        return torch.randn(count, generator=generator)
    torch.manual_seed(0)
    (images, labels), mlp = fashion.load(fashion.DATA, "t10k"), fashion.make_mlp()

    def gradient(generator: torch.Generator | None = None) -> torch.Tensor:
        rows = torch.randint(len(images), [fashion.BATCH], generator=generator)
        mlp.zero_grad()
        torch.nn.functional.cross_entropy(mlp(images[rows]), labels[rows]).backward()
        return torch.cat([parameter.grad.flatten() for parameter in mlp.parameters()])

    for _ in range(30):
        values = torch.nn.utils.parameters_to_vector(mlp.parameters()) - 0.1 * gradient()
        torch.nn.utils.vector_to_parameters(values.detach(), mlp.parameters())
    return torch.cat([gradient(generator) for _ in range(-(-count // len(values)))])[:count].clone()


def slowest(seconds: float) -> float:
    if not dist.is_initialized():
        return seconds
    times = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times.item()


def time_interleaved(
    calls: Mapping[Any, Callable[[], object]], repeats: int, least_seconds: float = 0.04
) -> dict[Any, float]:
    """The median seconds of each call. They take turns, each for long enough to outlast a shaper's burst."""

    def run(call: Callable[[], object], times: int) -> float:
        slowest(0)
        start = time.perf_counter()
        for _ in range(times):
            call()
        return slowest((time.perf_counter() - start) / times)

    lengths = {}
    for name, call in calls.items():
        run(call, 1)
        lengths[name] = int(least_seconds / run(call, 1)) + 1
    turns = [{name: run(call, lengths[name]) for name, call in calls.items()} for _ in range(repeats)]
    return {name: statistics.median(turn[name] for turn in turns) for name in calls}


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


def report(benchmark: str, args: argparse.Namespace, rows: list[Row]) -> None:
    """Prints the rows' numbers and text as a table, and writes everything as JSON if asked."""
    if rank() != 0:
        return
    columns = [key for key, value in rows[0].items() if not isinstance(value, list)]
    cells = [columns] + [[_cell(row[key]) for key in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    if args.json:
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        document = {
            "benchmark": benchmark,
            "cpu": cpu[1] if cpu else platform.machine(),
            "threads": torch.get_num_threads(),
            "ranks": dist.get_world_size() if dist.is_initialized() else 1,
            "versions": {"python": platform.python_version()}
            | {module.__name__: module.__version__ for module in (slimwire, torch, np)},
            "options": {key: value for key, value in vars(args).items() if key != "json"},
            "rows": rows,
        }
        args.json.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
