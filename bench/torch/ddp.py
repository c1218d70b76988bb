"""Trains example 1's MLP once with each way of averaging gradients, taking turns: step time and accuracy."""

import itertools
import statistics
import time

import harness
import torch
import torch.distributed as dist
from harness import fashion
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import slimwire.torch

HOOKS = "no hook", "fp16 hook", "bf16 hook", "powersgd 1"
CODECS = "auto", "int8", "fp8", "rot4", "rot2", "int4", "topk_int8:ratio=0.01"

# DDP rebuilds its buckets in the second step, and PowerSGD cannot start before the third.
WARM_STEPS = 3


def wrap(mlp: torch.nn.Module, method: str) -> DistributedDataParallel:
    if method.startswith("powersgd "):
        # Its hook chains all-reduces on Gloo's threads, so with two buckets the ranks' orders can differ.
        ddp = DistributedDataParallel(mlp, bucket_cap_mb=100)
        state = powerSGD_hook.PowerSGDState(None, int(method.split()[1]), start_powerSGD_iter=2)
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return ddp
    ddp = DistributedDataParallel(mlp)
    if method == "fp16 hook":
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif method == "bf16 hook":
        # DDP takes the hook by its own name only from a build with NCCL.
        ddp.register_comm_hook(None, lambda state, bucket: default_hooks.bf16_compress_hook(state, bucket))
    elif method != "no hook":
        slimwire.torch.compress(ddp, method)
    return ddp


class Run:
    def __init__(self, method: str, data: tuple[torch.Tensor, torch.Tensor], steps: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.images, self.labels = data
        self.model = wrap(fashion.make_mlp(), method)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0, steps)
        self.batches = fashion.batches(len(self.images), seed)
        self.turns, self.curve, self.seconds = [], [], 0

    def train(self, steps: int) -> None:
        dist.barrier()
        start = time.perf_counter()
        for rows in itertools.islice(self.batches, steps):
            self.optimizer.zero_grad()
            torch.nn.functional.cross_entropy(self.model(self.images[rows]), self.labels[rows]).backward()
            self.optimizer.step()
            self.schedule.step()
        seconds = harness.slowest(time.perf_counter() - start)
        self.turns.append(seconds / steps)
        self.seconds += seconds

    def evaluate(self, step: int, test: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = (part.tensor_split(dist.get_world_size())[dist.get_rank()] for part in test)
        right = torch.tensor(fashion.accuracy(self.model.module, images, labels) * len(labels)).round()
        dist.all_reduce(right)
        self.curve.append({"step": step, "seconds": self.seconds, "accuracy": right.item() / len(test[1])})


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=HOOKS + CODECS, help=f"codecs, or any of {HOOKS}")
    parser.add_argument("--steps", type=int, default=468, help="234 are an epoch on two ranks")
    parser.add_argument("--turn", type=int, default=10, help="the steps of one method before the next")
    parser.add_argument("--evaluations", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.steps <= WARM_STEPS or min(args.turn, args.evaluations) < 1:
        parser.error(f"--steps must be above {WARM_STEPS}, and --turn and --evaluations above 0")

    dist.init_process_group("gloo")
    train, test = fashion.load(fashion.DATA, "train"), fashion.load(fashion.DATA, "t10k")
    runs = {method: Run(method, train, args.steps, args.seed) for method in args.methods}
    marks = [0, *range(WARM_STEPS, args.steps, args.turn), args.steps]
    for start, end in itertools.pairwise(marks):
        for run in runs.values():
            run.train(end - start)
            if end * args.evaluations // args.steps > start * args.evaluations // args.steps:
                run.evaluate(end, test)

    seconds = {method: statistics.median(run.turns[1:]) for method, run in runs.items()}
    rows = [
        {
            "method": method,
            "step_seconds": seconds[method],
            "speedup": seconds[args.methods[0]] / seconds[method],
            "accuracy": run.curve[-1]["accuracy"],
            "turns": run.turns[1:],
            "curve": run.curve,
        }
        for method, run in runs.items()
    ]
    harness.report("ddp", args, rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
