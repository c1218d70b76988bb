"""The tables of docs/quality.md."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import slimwire

from .local_steps import METHODS

START, END = "<!-- ./dev quality writes from here -->", "<!-- to here -->"
LOCAL_STEPS_START = "<!-- ./dev quality --local-steps writes from here -->"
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


def _note(figures: Mapping[str, Any], baseline: str, exact: Mapping[str, float]) -> str:
    losses = ", ".join(f"{loss:.4f} with seed {seed}" for seed, loss in exact.items())
    versions = figures["versions"]
    return (
        f"After {figures['steps']} steps, the loss {baseline} is {losses}.\n"
        f"Measured with Python {versions['python']} and PyTorch {versions['torch']}."
    )


def table(figures: Mapping[str, Any]) -> str:
    rows = figures["codecs"]
    exact = rows["none"]["losses"]
    lines = [_line(codec, rows[codec], exact) for codec in sorted(rows, key=lambda name: -rows[name]["bits"])]
    notes = "† Trained with error feedback.", "", _note(figures, "under `none`", exact)
    return "\n".join([HEADING, *lines, "", *notes])


def local_steps_table(figures: Mapping[str, Any]) -> str:
    rows = figures["methods"]
    lines = ["| Row | Codec | `LocalSteps` with | Bits a value and step | Loss over `exact` | Seeds |"]
    lines.append("|---|---|---|--:|--:|--:|")
    for name, (codec, options) in METHODS.items():
        if name in rows:
            excess = [loss - rows["exact"][seed] for seed, loss in rows[name].items()]
            cells = (
                f"`{name}`",
                f"`{codec}`",
                f"`{', '.join(f'{key}={value!r}' for key, value in options.items())}`"
                if options
                else "Not used",
                f"{slimwire.codec_info(codec).bits / options.get('every', 1):.2f}",
                f"{statistics.fmean(excess):+.4f}",
                str(len(excess)),
            )
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", _note(figures, "of `exact`", rows["exact"])])


def rewrite(path: Path, text: str, start: str = START) -> None:
    """Replaces what stands between the marker `start` and the next END."""
    page = path.read_text("utf-8")
    first = page.index(start)
    path.write_text(f"{page[:first]}{start}\n\n{text}\n\n{page[page.index(END, first) :]}", "utf-8")
