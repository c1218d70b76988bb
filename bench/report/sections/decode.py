"""Sampling a sharded vocabulary by the decode worker, beside gathering the logits."""

from pathlib import Path

from ..lab import LINKS, SLIMWIRE, build, lab, run
from ..results import LINK_NAMES, Results
from ..text import table, times

SHAPES = (2, "float32"), (8, "float32"), (8, "bfloat16")


def measure(out: Path) -> None:
    build("slimwire_cli")
    command = SLIMWIRE, "bench", "decode"
    for link in LINKS[1:]:
        run(*lab(link), *command, "--json", out / f"decode-{link}.json")
    for ranks, dtype in SHAPES:
        only_bytes = "--batch", 1, "--rounds", 1, "--datatype", dtype
        run(*lab("shm", ranks), *command, *only_bytes, "--json", out / f"decode-{ranks}-{dtype}.json")


def fill(results: Results) -> dict[str, str]:
    def speed(link: str) -> list[str]:
        rows = results.rows(f"decode-{link}")
        return [
            f"Speed-up, {LINK_NAMES[link]}",
            *(times(row["gather_seconds"] / row["seconds"]) for row in rows),
        ]

    def size(ranks: int, dtype: str) -> list[str]:
        rows = results.rows(f"decode-{ranks}-{dtype}")
        cells = (f"{row['bytes']:,.0f} ({times(row['gather_bytes'] / row['bytes'])})" for row in rows)
        return [f"Bytes, {ranks} ranks, {dtype}", *cells]

    heads = ["", *(row["sampling"] for row in results.rows("decode-shm"))]
    return {"sharded": table(heads, [*map(speed, LINKS[1:]), *(size(*shape) for shape in SHAPES)])}
