"""All-reduce beside MPI's on each link, and how well the link model predicts it."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from .. import plots
from ..lab import (
    BUDGET,
    FAR,
    LARGE_CODECS,
    LINKS,
    SLIMWIRE,
    SWEPT_CODECS,
    TOPK,
    TRADE_CODECS,
    build,
    lab,
    repeated,
    run,
    train_once,
)
from ..results import AUTO_SIZES, COLUMN_NAMES, LARGE, LINK_NAMES, Results, Row, size_name
from ..text import duration, table, times


def allreduce(result: Path, cluster: list[object], sizes: str, *options: object) -> None:
    """Rounds on the slowest link take seconds and hardly differ; elsewhere they are short and noisy."""
    first, last, factor = sizes.split()
    rounds = 5 if "-d" in cluster else 3 if "100mbit" in cluster else 7 if "1gbit" in cluster else 21
    command = "bench", "allreduce", "-b", first, "-e", last, "-f", factor, "--rounds", rounds
    run(*cluster, SLIMWIRE, *command, "--json", result, *options)


def measure_links(out: Path) -> None:
    for link in LINKS:
        allreduce(out / f"sizes-{link}.json", lab(link), "512 16M 8", *repeated("--codec", *SWEPT_CODECS))
    for link in FAR, *LINKS:
        allreduce(out / f"large-{link}.json", lab(link), "16M 16M 2", *repeated("--codec", *LARGE_CODECS))


def measure_gradients(out: Path) -> None:
    real = "--data", out / "gradient.npy"
    for link in FAR, *LINKS:
        allreduce(
            out / f"gradient-{link}.json", lab(link), "16M 16M 2", *real, *repeated("--codec", "int8", TOPK)
        )
    for name, data in ("gaussian", ()), ("gradient", real):
        allreduce(
            out / f"trade-{name}.json", lab("1gbit"), "16M 16M 2", *data, *repeated("--codec", *TRADE_CODECS)
        )
    allreduce(out / "bf16.json", lab("1gbit"), "16M 16M 2", "-d", "bfloat16", *repeated("--codec", "int8"))


def measure_ranks(out: Path) -> None:
    for link in LINKS[:2]:
        allreduce(out / f"four-{link}.json", lab(link, 4), "256K 16M 64", *repeated("--codec", "int8"))
    allreduce(out / "four-budget.json", lab("1gbit", 4), "16M 16M 2", "--codec", BUDGET)
    plans = repeated("--algorithm", "twoshot", "hierarchical")
    allreduce(out / "nodes.json", lab("100mbit", 2, 2), "256K 16M 64", "--codec", "int8", *plans)


def measure(out: Path) -> None:
    build("slimwire_cli")
    train_once(out)
    measure_links(out)
    measure_gradients(out)
    measure_ranks(out)


def links(results: Results) -> str:
    def line(kind: str, codec: str, label: str) -> list[str]:
        rows = [results.row(f"{kind}-{link}", size=LARGE, codec=codec) for link in COLUMN_NAMES]
        return [label, *(times(row["vs_exact"]) for row in rows), f"{max(row['error'] for row in rows):.2g}"]

    best = [
        min(results.rows(f"large-{link}"), key=lambda row: abs(row["vs_exact"] - 1)) for link in COLUMN_NAMES
    ]
    rows = [
        ["The best fp32 takes", *(duration(row["seconds"]) for row in best), ""],
        line("large", "MPI", "MPI_Allreduce"),
    ]
    rows += [line("large", codec, f"`{codec}`") for codec in ("float32", *LARGE_CODECS)]
    rows += [line("gradient", codec, f"`{codec}`, real gradient") for codec in ("int8", TOPK)]
    return table(["", *COLUMN_NAMES.values(), "error"], rows)


def other_shapes(results: Results) -> str:
    def line(label: str, row: Row, base: Row, over: str) -> list[str]:
        return [
            label,
            f"`{row['chosen']}` by `{row['algorithm']}`",
            times(base["seconds"] / row["seconds"]),
            over,
            f"{row['error']:.2g}",
        ]

    def against_exact(label: str, name: str, over: str) -> list[str]:
        *exact, row = results.rows(name, size=LARGE)
        return line(label, row, min(exact, key=lambda other: other["seconds"]), over)

    flat, layered = (
        results.row("nodes", size=LARGE, codec="int8", algorithm=plan) for plan in ("twoshot", "hierarchical")
    )
    rows = [
        against_exact(f"4 nodes, {LINK_NAMES[link]}", f"four-{link}", "the best fp32") for link in LINKS[:2]
    ]
    rows += [against_exact(f"4 nodes, 1 Gbit/s, `{BUDGET}`", "four-budget", "the best fp32")]
    rows += [line("2 nodes of 2 ranks, 100 Mbit/s", layered, flat, "`int8` by `twoshot`")]
    rows += [against_exact("2 nodes, 1 Gbit/s, bf16 input", "bf16", "`none`")]
    return table(["16 MiB", "codec and plan", "speed-up", "over", "error"], rows)


def losses(results: Results) -> str:
    def lines() -> Iterator[list[str]]:
        for link in LINKS:
            for base in results.rows(f"sizes-{link}", codec="MPI"):
                rows = results.rows(f"sizes-{link}", size=base["size"])
                if lost := [
                    f"`{row['codec']}` {duration(row['seconds'])}"
                    for row in rows
                    if row["vs_baseline"] < 0.95
                ]:
                    yield [
                        LINK_NAMES[link],
                        size_name(base["size"]),
                        duration(base["seconds"]),
                        ", ".join(lost),
                    ]

    return table(["link", "size", "MPI_Allreduce", "more than 5% behind it"], lines())


def auto(results: Results) -> str:
    def cell(link: str, size: int) -> str:
        rows = {row["codec"]: row for row in results.rows(f"sizes-{link}", size=size)}
        fastest = min(rows[codec]["seconds"] for codec in ("none", "bfloat16", "fp8"))
        ours = rows["auto"]
        return f"`{ours['chosen']}`, {ours['seconds'] / fastest - 1:+z.0%}, {times(ours['vs_baseline'])}"

    return table(
        ["", *LINK_NAMES.values()],
        ([size_name(size), *(cell(link, size) for link in LINKS)] for size in AUTO_SIZES),
    )


def prediction(results: Results) -> str:
    def line(label: str, rows: list[Row]) -> list[object]:
        errors = [abs(row["predicted_seconds"] / row["seconds"] - 1) for row in rows]
        worst = rows[errors.index(max(errors))]
        where = f"{size_name(worst['size'])} of `{worst['chosen']}`"
        return [label, len(rows), f"{statistics.median(errors):.1%}", f"{max(errors):.0%}, for {where}"]

    return table(
        ["", "calls", "median error", "worst"], (line(*item) for item in results.predictions().items())
    )


def fill(results: Results) -> dict[str, str]:
    plots.save(results, plots.link_speed, plots.message_size, plots.speed_and_error, plots.prediction)
    return {part.__name__: part(results) for part in (links, other_shapes, losses, auto, prediction)}
