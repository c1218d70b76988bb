"""Trains an MLP on Fashion-MNIST with DDP. One line compresses its gradients.

torchrun --standalone --nproc-per-node 2 ddp_fashion_mnist.py --codec int8
"""

import argparse
import gzip
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import slimwire.torch

# Where Debian's dataset-fashion-mnist puts it. Fashion-MNIST is by Zalando Research, under the MIT licence.
DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128


def load(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        return torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8)[
            header:
        ]

    images, labels = read(f"{part}-images-idx3-ubyte.gz", 16), read(f"{part}-labels-idx1-ubyte.gz", 8)
    return images.view(-1, 784) / 255, labels.long()


def make_mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )


def batches(count: int, seed: int = 0) -> Iterator[torch.Tensor]:
    """This rank's rows for each step, without end."""
    generator = torch.Generator().manual_seed(seed)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    while True:
        order = torch.randperm(count, generator=generator)[: count - count % (ranks * BATCH)]
        yield from order.view(-1, ranks, BATCH)[:, rank]


@torch.no_grad()
def accuracy(mlp: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    return (mlp(images).argmax(1) == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--codec", default="auto")
    parser.add_argument("--steps", type=int, default=468)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the four .gz files")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be above 0")
    if not (args.data / "train-images-idx3-ubyte.gz").exists():
        parser.error(f"Fashion-MNIST is not in {args.data}: install dataset-fashion-mnist, or pass --data")

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    images, labels = load(args.data, "train")
    model = nn.parallel.DistributedDataParallel(make_mlp())
    state = slimwire.torch.compress(model, codec=args.codec)  # The one line.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.steps)

    start = time.perf_counter()
    for _, rows in zip(range(args.steps), batches(len(images)), strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start

    if dist.get_rank() == 0:
        print(f"accuracy {accuracy(model.module, *load(args.data, 't10k')):.2%}")
        print(f"{1e3 * seconds / args.steps:.1f} ms and {state.wire_bytes // args.steps} bytes a step")
        for name, report in state.reports.items():
            print(f"  {name}: {report.codec} by {report.algorithm}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
