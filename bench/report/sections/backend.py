"""All-reduce and tensor-parallel prefill over the torch.distributed back end."""

from pathlib import Path

from huggingface_hub import snapshot_download

from ..lab import lab, run
from ..results import LARGE, LINK_NAMES, Results, size_name
from ..text import duration, table, times

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREFILL_REPEATS = {"100mbit": 3, "1gbit": 7}


def measure(out: Path) -> None:
    run(*lab("1gbit"), "python", "bench/torch/backend_allreduce.py", "--json", out / "backend-allreduce.json")
    # The emulated nodes have no route out.
    snapshot_download(
        MODEL, allow_patterns=["config.json", "generation_config.json", "token*.json", "*.safetensors"]
    )
    for link, repeats in PREFILL_REPEATS.items():
        program = "env", "HF_HUB_OFFLINE=1", "python", "bench/torch/backend_prefill.py"
        run(*lab(link), *program, "--repeats", repeats, "--json", out / f"backend-prefill-{link}.json")


def allreduce(results: Results) -> str:
    def line(codec: str) -> list[str]:
        rows = results.rows("backend-allreduce", method=codec)
        return [f"`{codec}`", *(times(row["speedup"]) for row in rows), f"{rows[-1]['relative_error']:.2g}"]

    sizes = [size_name(row["bytes"]) for row in results.rows("backend-allreduce", method="gloo fp32")]
    codecs = [row["method"] for row in results.rows("backend-allreduce", bytes=LARGE)[1:]]
    return table(["codec", *sizes, "error"], map(line, codecs))


def prefill(results: Results) -> str:
    def line(method: str) -> list[str]:
        rows = [results.row(f"backend-prefill-{link}", method=method) for link in PREFILL_REPEATS]
        cells = [cell for row in rows for cell in (duration(row["seconds"]), times(row["speedup"]))]
        return [
            "Gloo" if method == "gloo" else f"`{method}`",
            *cells,
            f"{max(row['kl'] for row in rows):.2g}",
        ]

    heads = [head for link in PREFILL_REPEATS for head in (LINK_NAMES[link], "speed-up")]
    return table(["", *heads, "KL"], (line(row["method"]) for row in results.rows("backend-prefill-1gbit")))


def fill(results: Results) -> dict[str, str]:
    return {part.__name__: part(results) for part in (allreduce, prefill)}
