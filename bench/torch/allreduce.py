"""Sums fp32 tensors with Gloo in fp32 and bf16, and with slimwire over Gloo: time and error."""

import functools
from collections.abc import Callable

import harness
import torch
import torch.distributed as dist

import slimwire.torch

CODECS = "none", "auto", "bfloat16", "int8", "fp8", "rot4", "rot2", "int4", "topk_int8:ratio=0.01"

Method = Callable[[torch.Tensor], object]


def gloo_fp32(values: torch.Tensor) -> None:
    dist.all_reduce(values)


def gloo_bf16(values: torch.Tensor) -> None:
    narrow = values.bfloat16()
    dist.all_reduce(narrow)
    values.copy_(narrow)


def measure(methods: dict[str, Method], values: torch.Tensor, repeats: int) -> list[harness.Row]:
    """Gloo works in place, so every method first copies the input, and that is timed too."""
    exact, work = values.double(), torch.empty_like(values)
    dist.all_reduce(exact)

    def call(method: Method) -> torch.Tensor:
        method(work.copy_(values))
        return work

    calls = {name: functools.partial(call, method) for name, method in methods.items()}
    seconds = harness.time_interleaved(calls, repeats)
    return [
        {
            "bytes": values.nbytes,
            "method": name,
            "seconds": seconds[name],
            "speedup": seconds["gloo fp32"] / seconds[name],
            "relative_error": harness.relative_error(calls[name](), exact),
        }
        for name in methods
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--codecs", nargs="+", default=CODECS)
    parser.add_argument("--kib", nargs="+", type=int, default=[4, 256, 16384], help="sizes of the tensor")
    parser.add_argument("--data", nargs="+", choices=harness.DATA_KINDS, default=harness.DATA_KINDS)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if min(*args.kib, args.repeats) < 1:
        parser.error("--kib and --repeats must be above 0")

    dist.init_process_group("gloo")
    comm = slimwire.torch.connect()
    methods = {"gloo fp32": gloo_fp32, "gloo bf16": gloo_bf16}
    for codec in args.codecs:
        methods[codec] = lambda values, codec=codec: comm.allreduce(values, out=values, codec=codec)
    rows = []
    for kind in args.data:
        values = harness.make_data(kind, 256 * max(args.kib))
        for kib in args.kib:
            rows += [{"data": kind} | row for row in measure(methods, values[: 256 * kib], args.repeats)]
    harness.report("allreduce", args, rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
