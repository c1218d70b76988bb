"""The scheduling policies' speed and distance from the optimum, and what the link's price does to a draft."""

import json
from pathlib import Path

from ..lab import SLIMWIRE, build, output_of, run
from ..results import Results
from ..text import table

PRICED = ("pcie-25gbe", "none"), ("wan-100mbit", "none"), ("wan-100mbit", "int8"), ("wan-100mbit", "int4")


def measure(out: Path) -> None:
    build("slimwire_cli")
    run(SLIMWIRE, "bench", "sched", "--json", out / "sched.json")
    confidences = out / "confidences.txt"
    confidences.write_text("0.8 " * 16)
    step = "--table", "tests/sched/data/additive.json", "--width", 8192, "--datatype", "bfloat16"
    rows = []
    for profile, codec in PRICED:
        link = "--profile", profile, "--codec", codec
        rows.append(json.loads(output_of(SLIMWIRE, "schedule", *step, *link, "--json", confidences)))
    (out / "sched-priced.json").write_text(json.dumps({"rows": rows}))


def policies(results: Results) -> str:
    document = results.document("sched")
    seconds, gaps = document["seconds"], document["below_optimum"]
    rows = (
        [
            f"`{policy}`",
            *(
                f"{100 * gap['mean']:.1f}, {100 * gap['worst']:.1f}"
                for gap in gaps
                if gap["policy"] == policy
            ),
            f"{seconds[policy] / seconds['qsort']:.2f}",
        ]
        for policy in dict.fromkeys(gap["policy"] for gap in gaps)
    )
    return table(["", *dict.fromkeys(f"{gap['table']} table" for gap in gaps), "time over `qsort`"], rows)


def priced(results: Results) -> str:
    rows = (
        [f"`{profile}`", f"`{codec}`", row["lengths"][0], f"{row['tokens_per_sec']:.0f}"]
        for (profile, codec), row in zip(PRICED, results.rows("sched-priced"), strict=True)
    )
    return table(["profile", "codec", "draft tokens", "tokens a second"], rows)


def fill(results: Results) -> dict[str, str]:
    return {"policies": policies(results), "priced": priced(results)}
