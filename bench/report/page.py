"""Fills page.md with the saved results, and writes docs/performance.md and its plots.

usage: page.py FOLDER
"""

import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

import plots
from measure import BUDGET, LARGE_CODECS, LINKS, TOPK
from results import COLUMN_NAMES, LARGE, LINK_NAMES, Results, Row, size_name

AUTO_SIZES = 4 << 10, 256 << 10, LARGE


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heads, ["---"] * len(heads), *rows))


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{times(scale * seconds)} {unit}"


def machine(results: Results) -> str:
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    mpi = subprocess.run(["ompi_info", "--version"], check=True, capture_output=True, text=True).stdout
    torch = results.document("torch-ddp")["versions"]["torch"]
    details = [f"{key.removeprefix('cpu ')} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    details.append(results.document("sizes-shm")["cpu"])
    cpu = f"{facts.get('model name', os.uname().machine)} ({', '.join(details)})"
    return f"{os.cpu_count()} cores of an {cpu}, with {mpi.splitlines()[0]} and PyTorch {torch}"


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
    return table(["16 MiB", "codec and plan", "times", "over", "error"], rows)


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


def codecs(results: Results) -> str:
    tasks = "encode", "feedback", "decode", "add"

    def line(row: Row, remark: str = "") -> list[str]:
        smaller = times(row["size"] / row["frame_bytes"])
        return [f"`{row['codec']}`{remark}", smaller, *(times(row[task]["vs_memcpy"]) for task in tasks)]

    rows = [line(row) for row in results.rows("codec-gaussian")]
    remarks = {"zeros": "99.5% zeros", "gradient": "real gradient"}
    if results.document("codec-gaussian")["cpu"] == "avx512":
        remarks["avx2"] = "AVX2 only"
    for name, remark in remarks.items():
        shown = ("int8", "fp8", "rot4", TOPK) if name == "avx2" else ("int8", TOPK)
        rows += [line(results.row(f"codec-{name}", codec=codec), f", {remark}") for codec in shown]
    return table(["", "times smaller", "encode", "encode with feedback", "decode", "decode and add"], rows)


def compressors(results: Results) -> str:
    def line(method: str) -> list[str]:
        rows = results.rows("torch-compressors", method=method)
        speeds = [
            times(row["memcpy_seconds"] / row[f"{task}_seconds"])
            for row in rows
            for task in ("encode", "decode")
        ]
        return [method, times(LARGE / rows[0]["encoded_bytes"]), *speeds]

    methods = (row["method"] for row in results.rows("torch-compressors", data="gaussian"))
    return table(
        ["", "times smaller", "encode", "decode", "encode, gradients", "decode, gradients"],
        map(line, methods),
    )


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
        ["", "step", "times no hook", "test accuracy"],
        (
            [row["method"], duration(row["step_seconds"]), times(row["speedup"]), f"{row['accuracy']:.2%}"]
            for row in rows
        ),
    )


def scale(results: Results) -> str:
    rows = [results.row(f"scale-{name}-{mib}") for name in ("int8", "topk") for mib in (16, 160, 1640)]
    return table(
        ["", "tensor", "time", "for each MiB", "memory added"],
        (
            [
                f"`{row['codec']}`",
                f"{row['mib']} MiB",
                duration(row["seconds"]),
                duration(row["seconds"] / row["mib"]),
                f"{row['added_mib']:.0f} MiB",
            ]
            for row in rows
        ),
    )


def explain(results: Results) -> str:
    return " and ".join(
        f"{duration(row['seconds'])} and {row['peak_kib'] / 1024:.0f} MiB for {row['ranks']:,} ranks"
        for row in results.rows("explain")
    ).replace("ranks and", "ranks, and")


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


def main() -> None:
    results = Results(Path(sys.argv[1]))
    parts = (
        machine,
        links,
        other_shapes,
        auto,
        prediction,
        codecs,
        compressors,
        gloo,
        ddp,
        scale,
        explain,
        losses,
    )
    page = Template(Path(__file__).with_name("page.md").read_text())
    Path("docs/performance.md").write_text(page.substitute({part.__name__: part(results) for part in parts}))
    plots.save_all(results, Path("docs/plots"))


if __name__ == "__main__":
    main()
