"""Times dist.all_reduce itself, on a Gloo group and on groups of the back end "slimwire"."""

import functools

import harness
import torch.distributed as dist
from allreduce import measure

from slimwire.torch import BackendOptions


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--codecs", nargs="+", default=["none", "auto", "rot8", "rot4"])
    parser.add_argument("--kib", nargs="+", type=int, default=[256, 16384], help="sizes of the tensor")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    if min(*args.kib, args.repeats) < 1:
        parser.error("--kib and --repeats must be above 0")

    dist.init_process_group("gloo")
    methods = {"gloo fp32": dist.all_reduce}
    for codec in args.codecs:
        group = dist.new_group(backend="slimwire", pg_options=BackendOptions(codec))
        methods[codec] = functools.partial(dist.all_reduce, group=group)
    rows = []
    for kib in args.kib:
        rows += measure(methods, harness.make_data("gaussian", 256 * kib), args.repeats)
    harness.report("backend_allreduce", args, rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
