"""What the sections measure with: the programs, the emulated links and the codecs."""

import subprocess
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


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def build(*targets: str) -> None:
    run("bash", "-ec", f"source scripts/setup.sh; build release {' '.join(targets)}")


def lab(link: str, nodes: int = 2, per_node: int = 1) -> list[object]:
    if link == FAR:
        return ["launch/netlab", "-n", nodes, "-p", per_node, "-r", "100mbit", "-d", 40, "--"]
    if link == "shm":
        link, nodes, per_node = "10gbit", 1, nodes * per_node
    return ["launch/netlab", "-n", nodes, "-p", per_node, "-r", link, "--"]


def repeated(option: str, *values: str) -> list[str]:
    return [word for value in values for word in (option, value)]


def train_once(out: Path) -> None:
    """Leaves the training example's history in training.csv, and one of its gradients in gradient.npy."""
    if not (out / "gradient.npy").exists():
        run("./dev", "demo", "--history", out / "training.csv", "--gradient", out / "gradient.npy")
