"""All-reduce and DDP beside Gloo and PyTorch's own hooks."""

from pathlib import Path

from .. import plots
from ..lab import LINKS, lab, run, train_once
from ..results import AUTO_SIZES, LARGE, LINK_NAMES, Results, size_name
from ..text import duration, table, times


def measure(out: Path) -> None:
    train_once(out)
    for link in "1gbit", "10gbit":
        run(*lab(link), "python", "bench/torch/allreduce.py", "--json", out / f"torch-allreduce-{link}.json")
    run(*lab("1gbit"), "python", "bench/torch/ddp.py", "--json", out / "torch-ddp.json")


def gloo(results: Results) -> str:
    def line(method: str) -> list[str]:
        rows = [
            row
            for link in LINKS[1:3]
            for row in results.rows(f"torch-allreduce-{link}", method=method, data="gradients")
        ]
        return [method, *(times(row["speedup"]) for row in rows), f"{rows[-1]['relative_error']:.2g}"]

    methods = (row["method"] for row in results.rows("torch-allreduce-1gbit", data="gradients", bytes=LARGE))
    heads = [f"{LINK_NAMES[link]}, {size_name(size)}" for link in LINKS[1:3] for size in AUTO_SIZES]
    return table(["", *heads, "error"], map(line, methods))


def ddp(results: Results) -> str:
    rows = results.rows("torch-ddp")
    return table(
        ["", "step", "speed-up", "test accuracy"],
        (
            [row["method"], duration(row["step_seconds"]), times(row["speedup"]), f"{row['accuracy']:.2%}"]
            for row in rows
        ),
    )


def fill(results: Results) -> dict[str, str]:
    plots.save(results, plots.time_to_accuracy)
    return {part.__name__: part(results) for part in (gloo, ddp)}
