"""Time and memory for large tensors and large clusters."""

import json
import subprocess
import time
from pathlib import Path

from ..lab import (
    SLIMWIRE,
    TOPK,
    build,
    lab,
    run,
)
from ..results import Results
from ..text import duration, table


def measure(out: Path) -> None:
    build("slimwire_cli")
    for mib in 16, 160, 1640:
        for name, codec in ("int8", "int8"), ("topk", TOPK):
            run(
                *lab("10gbit"),
                "python",
                "bench/report/large_tensor.py",
                mib,
                codec,
                out / f"scale-{name}-{mib}.json",
            )
    rows = []
    for nodes in 128, 1280:
        query = (
            "--size",
            "64M",
            "--nodes",
            str(nodes),
            "--per-node",
            "8",
            "--profile",
            "profiles/pcie-25gbe.json",
        )
        start = time.perf_counter()
        timed = subprocess.run(
            ["/usr/bin/time", "-f", "%M", SLIMWIRE, "explain", "allreduce", *query],
            check=True,
            capture_output=True,
        )
        rows.append(
            {"ranks": 8 * nodes, "seconds": time.perf_counter() - start, "peak_kib": int(timed.stderr)}
        )
    (out / "explain.json").write_text(json.dumps({"rows": rows}))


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


def fill(results: Results) -> dict[str, str]:
    return {part.__name__: part(results) for part in (scale, explain)}
