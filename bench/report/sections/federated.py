"""Bytes and accuracy of federated rounds, and the size of exact updates to served weights."""

import re
from pathlib import Path

from ..lab import TOPK, output_of
from ..results import Results
from ..text import table, times

CODECS = (
    *(("none", "none"), ("int8", "int8"), ("int4", "int4"), ("topk_int8:ratio=0.05", "int8")),
    *((TOPK, "int8"), (TOPK, "int4"), (TOPK, TOPK)),
)
SPLITS = (), ("--sites", 5, "--by-class", "--rounds", 10)
RATES = "1e-6", "1e-5"


def measure(out: Path) -> None:
    for index, (up, down) in enumerate(CODECS):
        command = "python", "examples/federated/rounds.py", "--codec", up, "--download-codec", down
        runs = (output_of(*command, *split, "--seed", seed) for split in SPLITS for seed in (0, 1))
        (out / f"rounds-{index}.txt").write_text("".join(runs))
    for rate in RATES:
        printed = output_of("python", "examples/federated/weights.py", "--learning-rate", rate)
        (out / f"weights-{rate}.txt").write_text(printed)


def rounds(results: Results) -> str:
    def runs(index: int) -> list[list[str]]:
        return [re.findall(r"[\d.]+%?", line) for line in results.lines(f"rounds-{index}")]

    def line(index: int) -> list[str]:
        accuracies = [run[0] for run in runs(index)]
        got, sent = map(int, runs(index)[0][1:])
        fewer = sum(map(int, runs(0)[0][1:])) / (got + sent)
        sizes = f"{sent / 1e6:.2f}", f"{got / 1e6:.2f}", times(fewer)
        return [
            *(f"`{codec}`" for codec in CODECS[index]),
            *sizes,
            ", ".join(accuracies[:2]),
            ", ".join(accuracies[2:]),
        ]

    heads = (
        "upload",
        "download",
        "sent, MB",
        "received, MB",
        "times fewer bytes",
        "accuracy",
        "two classes a site",
    )
    return table(heads, map(line, range(len(CODECS))))


def weights(results: Results) -> str:
    def line(rate: str) -> list[str]:
        steps = [line.split()[1:5] for line in results.lines(f"weights-{rate}")[2:]]
        columns = (
            sorted(cells, key=lambda cell: float(cell.rstrip("%"))) for cells in zip(*steps, strict=True)
        )
        return [rate, *(f"{cells[0]} to {cells[-1]}" for cells in columns)]

    return table(
        ["learning rate", "values changed", "MB", "times smaller", "bytes a change"], map(line, RATES)
    )


def fill(results: Results) -> dict[str, str]:
    return {"rounds": rounds(results), "weights": weights(results)}
