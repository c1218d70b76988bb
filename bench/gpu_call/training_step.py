"""What compression adds to a GPT-2 training step, as one rank of eight on a link that costs nothing.

The baseline is DDP with a hook that does nothing. "pays below" is the link speed at which the bytes that a codec
saves would take as long as the time that it adds.
"""

import argparse
import ctypes
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import GPT2Config, GPT2LMHeadModel

import slimwire
import slimwire.torch
from slimwire import _abi

RANKS = 8
CODECS = "auto", "rot4", "topk_int8:ratio=0.01"
BASELINE = "no exchange"

# Codecs and plans are chosen as they would be for GPUs that are this far apart.
PROFILE = slimwire.Profile({"device_device": slimwire.Link(bandwidth=25e9 / 8, latency=25e-6)})


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libfree_link.so: the CUDA library on the stand-in link")
    parser.add_argument("--codec", action="append", help=f"may be repeated ({', '.join(CODECS)})")
    parser.add_argument("--batch", type=int, default=8, help="sequences in a step")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=5, help="of each codec in a round")
    parser.add_argument("--emulated", action="store_true", help="rehearse with a tiny model on the CPU")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    return parser.parse_args()


def connect_alone(group: object, device: str, **options: Any) -> slimwire.Comm:
    comm = slimwire.Comm.from_unique_id(slimwire.cuda.unique_id(), 0, RANKS, **options)
    if device == "cpu":
        comm.device = None  # DDP's hook then passes host buffers, which go through the emulated GPU.
    return comm


def make_update(config: GPT2Config, device: torch.device) -> Callable[[], object]:
    """AdamW's step on a model of its own, since the gradients that come back over this link mean nothing."""
    parameters = list(GPT2LMHeadModel(config).to(device).parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return torch.optim.AdamW(parameters, fused=True).step


def wrap(config: GPT2Config, device: torch.device, codec: str) -> tuple[DistributedDataParallel, Any]:
    with device:
        model = GPT2LMHeadModel(config)
    ddp = DistributedDataParallel(model, init_sync=False, gradient_as_bucket_view=True)
    if codec == BASELINE:
        ddp.register_comm_hook(None, noop_hook)
        return ddp, None
    with mock.patch("slimwire.torch._ddp.connect", connect_alone):
        return ddp, slimwire.torch.compress(ddp, codec, profile=PROFILE)


def main() -> None:
    args = parse()
    _abi.cuda.path = args.library.resolve()
    # Without deep binding, a rehearsal would call the CUDA runtime that PyTorch has loaded, not the emulator.
    link = ctypes.CDLL(_abi.cuda.path, os.RTLD_DEEPBIND if args.emulated else os.RTLD_LOCAL)
    dist.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    device = torch.device("cpu" if args.emulated else "cuda:0")
    tiny = dict(
        vocab_size=128, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    config = GPT2Config(**tiny) if args.emulated else GPT2Config()
    tokens = torch.randint(config.vocab_size, (args.batch, config.n_positions), device=device)
    update = make_update(config, device)
    models = {codec: wrap(config, device, codec) for codec in (BASELINE, *(args.codec or CODECS))}

    def seconds_a_step(ddp: DistributedDataParallel, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(device.type, torch.bfloat16):
                loss = ddp(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            update()
            ddp.zero_grad()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / steps

    for ddp, _ in models.values():
        seconds_a_step(ddp, 3)  # DDP rebuilds its buckets in the second.
    link.free_link_set_free(1)
    rounds = [
        {codec: seconds_a_step(ddp, args.steps) for codec, (ddp, _) in models.items()}
        for _ in range(args.rounds)
    ]

    baseline, _ = models.pop(BASELINE)
    values = sum(parameter.numel() for parameter in baseline.parameters())
    plain = statistics.median(times[BASELINE] for times in rounds)
    name = "the CPU, as a rehearsal" if args.emulated else torch.cuda.get_device_name(device)
    print(
        f"# GPT-2 of {values:,} values on {name}: {1e3 * plain:.2f} ms for a step of {tokens.numel()} tokens"
    )
    print(f"# {'codec':<22} {'chosen':<22} {'adds (ms)':>9} {'adds':>7} {'pays below (Gbit/s)':>20}")
    rows = []
    for codec, (_, state) in models.items():
        added = statistics.median(times[codec] - times[BASELINE] for times in rounds)
        reports = state.reports.values()
        saved = 2 * (RANKS - 1) / RANKS * 4 * values - sum(report.wire_bytes for report in reports)
        chosen = max(reports, key=lambda report: report.wire_bytes).codec
        pays = f"{8e-9 * saved / added:.1f}" if added > 0 else "any speed"
        print(f"  {codec:<22} {chosen:<22} {1e3 * added:9.2f} {added / plain:7.1%} {pays:>20}")
        rows.append({"codec": codec, "chosen": chosen, "added_seconds": added, "saved_bytes": saved})
    if args.json:
        args.json.write_text(
            json.dumps({"device": name, "step_seconds": plain, "rows": rows}, indent=1) + "\n"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
