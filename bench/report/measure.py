"""Runs the benchmarks behind docs/performance.md, and keeps their results in a folder.

usage: measure.py FOLDER [PART]...
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

LINKS = "100mbit", "1gbit", "10gbit", "shm"
FAR = "far"
"""100 Mbit/s, with 40 ms of latency each way."""
TOPK = "topk_int8:ratio=0.01"
BUDGET = "auto:error=0.06"
SWEPT_CODECS = "none", "bfloat16", "fp8", "int8", "rot4", TOPK, "auto"
LARGE_CODECS = "bfloat16", "fp8", "int8", "rot8", "rot4", "rot2", TOPK, "auto", BUDGET
TRADE_CODECS = (
    *("bfloat16", "fp8", "int8", "int4", "sign"),
    *("rot8", "rot6", "rot5", "rot4", "rot3", "rot2"),
    *("topk_int8:ratio=0.1", TOPK, "topk_int8:ratio=0.001"),
)
BIN = Path("build/release/bin").resolve()
SLIMWIRE = BIN / "slimwire"


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def lab(link: str, nodes: int = 2, per_node: int = 1) -> list[object]:
    if link == FAR:
        return ["launch/netlab", "-n", nodes, "-p", per_node, "-r", "100mbit", "-d", 40, "--"]
    if link == "shm":
        link, nodes, per_node = "10gbit", 1, nodes * per_node
    return ["launch/netlab", "-n", nodes, "-p", per_node, "-r", link, "--"]


def repeated(option: str, *values: str) -> list[str]:
    return [word for value in values for word in (option, value)]


def allreduce(result: Path, cluster: list[object], sizes: str, *options: object) -> None:
    """Rounds on the slowest link take seconds and hardly differ; elsewhere they are short and noisy."""
    first, last, factor = sizes.split()
    rounds = 5 if "-d" in cluster else 3 if "100mbit" in cluster else 7 if "1gbit" in cluster else 21
    command = "bench", "allreduce", "-b", first, "-e", last, "-f", factor, "--rounds", rounds
    run(*cluster, SLIMWIRE, *command, "--json", result, *options)


def training(out: Path) -> None:
    run("./dev", "demo", "--history", out / "training.csv", "--gradient", out / "gradient.npy")


def links(out: Path) -> None:
    for link in LINKS:
        allreduce(out / f"sizes-{link}.json", lab(link), "512 16M 8", *repeated("--codec", *SWEPT_CODECS))
    for link in FAR, *LINKS:
        allreduce(out / f"large-{link}.json", lab(link), "16M 16M 2", *repeated("--codec", *LARGE_CODECS))


def gradients(out: Path) -> None:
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


def ranks(out: Path) -> None:
    for link in LINKS[:2]:
        allreduce(out / f"four-{link}.json", lab(link, 4), "256K 16M 64", *repeated("--codec", "int8"))
    allreduce(out / "four-budget.json", lab("1gbit", 4), "16M 16M 2", "--codec", BUDGET)
    plans = repeated("--algorithm", "twoshot", "hierarchical")
    allreduce(out / "nodes.json", lab("100mbit", 2, 2), "256K 16M 64", "--codec", "int8", *plans)


def codecs(out: Path) -> None:
    inputs = ("gaussian", ()), ("zeros", ("--zeros", 0.995)), ("gradient", ("--data", out / "gradient.npy"))
    for name, data in inputs:
        run(
            SLIMWIRE,
            "bench",
            "codec",
            "-b",
            "16M",
            "-e",
            "16M",
            "--rounds",
            15,
            *data,
            "--json",
            out / f"codec-{name}.json",
        )
    run("env", "SLW_CPU=avx2", SLIMWIRE, "bench", "codec", "--rounds", 15, "--json", out / "codec-avx2.json")


def scale(out: Path) -> None:
    for mib in 16, 160, 1640:
        for name, codec in ("int8", "int8"), ("topk", TOPK):
            run(
                *lab("10gbit"),
                "python",
                Path(__file__).with_name("scale.py"),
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


def pytorch(out: Path) -> None:
    run("python", "bench/torch/compressors.py", "--json", out / "torch-compressors.json")
    for link in "1gbit", "10gbit":
        run(*lab(link), "python", "bench/torch/allreduce.py", "--json", out / f"torch-allreduce-{link}.json")
    run(*lab("1gbit"), "python", "bench/torch/ddp.py", "--json", out / "torch-ddp.json")


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part for part in (training, links, gradients, ranks, codecs, scale, pytorch)
}


def main() -> None:
    folder, wanted = Path(sys.argv[1]).resolve(), sys.argv[2:] or list(PARTS)
    if unknown := set(wanted) - set(PARTS):
        sys.exit(f"unknown part {min(unknown)}; the parts are {', '.join(PARTS)}")
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.pop("SLW_PROFILE", None)
    for name in wanted:
        PARTS[name](folder)


if __name__ == "__main__":
    main()
