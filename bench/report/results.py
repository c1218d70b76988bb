"""Reads what a section measured."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .lab import FAR, LINKS

Row = dict[str, Any]

LINK_NAMES = dict(zip(LINKS, ("100 Mbit/s", "1 Gbit/s", "10 Gbit/s", "shared memory"), strict=True))
COLUMN_NAMES = {FAR: "100 Mbit/s, 40 ms", **LINK_NAMES}
LARGE = 16 << 20
AUTO_SIZES = 4 << 10, 256 << 10, LARGE


def size_name(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1 << 10 else f"{size} B"


@dataclass(frozen=True)
class Results:
    folder: Path

    def document(self, name: str) -> Row:
        return dict(json.loads((self.folder / f"{name}.json").read_text()))

    def lines(self, name: str) -> list[str]:
        return (self.folder / f"{name}.txt").read_text().splitlines()

    def rows(self, name: str, **wanted: object) -> list[Row]:
        return [row for row in self.document(name)["rows"] if all(row[key] == wanted[key] for key in wanted)]

    def row(self, name: str, **wanted: object) -> Row:
        return self.rows(name, **wanted)[0]

    def predictions(self) -> dict[str, list[Row]]:
        """Every row of ours from 256 KiB up, on the links that the wire limits."""
        groups = {
            "2 nodes": [f"sizes-{link}" for link in LINKS[:3]],
            "4 nodes": [f"four-{link}" for link in LINKS[:2]],
            "2 nodes of 2 ranks": ["nodes"],
        }
        return {
            label: [
                row for name in names for row in self.rows(name) if row["chosen"] and row["size"] >= 256 << 10
            ]
            for label, names in groups.items()
        }

    def training(self) -> dict[str, list[Row]]:
        curves: dict[str, list[Row]] = {}
        with (self.folder / "training.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                curves.setdefault(row["codec"], []).append(
                    {key: float(row[key]) for key in ("seconds", "accuracy")}
                )
        return curves
