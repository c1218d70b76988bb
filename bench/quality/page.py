"""The table of docs/quality.md."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import slimwire

START, END = "<!-- ./dev quality writes from here -->", "<!-- to here -->"
HEADING = (
    "| Codec | Bits a value | Error, Gaussian | Error, Student's t | KL, tensor parallel | Token changed "
    "| KL, pipeline | Loss over `none` | Range | Seeds |\n|---" + "|--:" * 9 + "|"
)


def _line(codec: str, row: Mapping[str, Any], exact: Mapping[str, float]) -> str:
    excess = [loss - exact[seed] for seed, loss in row["losses"].items()]
    cells = (
        f"`{codec}`" + (" †" if slimwire.codec_info(codec).needs_feedback else ""),
        f"{row['bits']:.2f}",
        *(f"{row[name]:.4f}" for name in ("gaussian", "student", "kl")),
        f"{row['changed']:.1%}",
        f"{row['pipeline_kl']:.4f}",
        f"{statistics.fmean(excess):+.4f}" if excess else "",
        f"{min(excess):+.4f} to {max(excess):+.4f}" if len(excess) > 1 and codec != "none" else "",
        str(len(excess)),
    )
    return f"| {' | '.join(cells)} |"


def table(figures: Mapping[str, Any]) -> str:
    rows, versions = figures["codecs"], figures["versions"]
    exact = rows["none"]["losses"]
    lines = [_line(codec, rows[codec], exact) for codec in sorted(rows, key=lambda name: -rows[name]["bits"])]
    losses = ", ".join(f"{loss:.4f} with seed {seed}" for seed, loss in exact.items())
    note = (
        "† Trained with error feedback.\n\n"
        f"After {figures['steps']} steps, the loss under `none` is {losses}.\n"
        f"Measured with Python {versions['python']} and PyTorch {versions['torch']}."
    )
    return "\n".join([HEADING, *lines, "", note])


def rewrite(path: Path, text: str) -> None:
    """Replaces what stands between the two markers."""
    page = path.read_text("utf-8")
    path.write_text(f"{page[: page.index(START)]}{START}\n\n{text}\n\n{page[page.index(END) :]}", "utf-8")
