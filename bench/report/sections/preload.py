"""An unmodified MPI program under the preload."""

from pathlib import Path

from ..lab import BIN, build, lab, output_of
from ..results import Results, size_name
from ..text import table

CODECS = "auto", "fp8"


def measure(out: Path) -> None:
    build("slimwire_pmpi", "time_allreduce")
    for codec in CODECS:
        preload = "env", f"LD_PRELOAD={BIN.parent}/lib/libslimwire_pmpi.so", f"SLW_CODEC={codec}"
        (out / f"preload-{codec}.txt").write_text(output_of(*lab("1gbit"), *preload, BIN / "time_allreduce"))


def fill(results: Results) -> dict[str, str]:
    rows = (
        [f"`{codec}`", size_name(int(size)), speed_up.removesuffix("x"), f"{float(error):.2g}"]
        for codec in CODECS
        for size, _, _, speed_up, error in map(str.split, results.lines(f"preload-{codec}")[1:])
    )
    return {"preload": table(["`SLW_CODEC`", "size", "speed-up", "error"], rows)}
