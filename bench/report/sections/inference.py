"""The serving example's tokens a second, with drafts and without."""

from pathlib import Path

from huggingface_hub import snapshot_download

from ..lab import lab, run
from ..results import Results
from ..text import table, times

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LINKS = {
    "far": ("100 Mbit/s, 20 ms each way", ["launch/netlab", "-n", 2, "-r", "100mbit", "-d", 20, "--"]),
    "near": ("10 Gbit/s", lab("10gbit")),
}
CASES = ("pipeline", "far"), ("pipeline", "near")


def measure(out: Path) -> None:
    # The lab's nodes cannot reach the hub.
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    for split, link in CASES:
        options = "--model", folder, "--split", split, "--json", out / f"serve-{split}-{link}.json"
        run(*LINKS[link][1], "python", "bench/torch/serve.py", *options)


def fill(results: Results) -> dict[str, str]:
    def line(split: str, link: str, prompt: str) -> list[str]:
        rows = {row["drafts"]: row for row in results.rows(f"serve-{split}-{link}", prompt=prompt)}
        speedups = (times(rows[drafts]["speedup"]) for drafts in ("scheduled", "all"))
        return [split, LINKS[link][0], prompt, times(rows["none"]["tokens_per_sec"]), *speedups]

    heads = (
        "split",
        "link",
        "prompt",
        "tokens a second, no drafts",
        "speed-up, scheduled",
        "every draft token",
    )
    return {"drafts": table(heads, (line(*case, prompt) for case in CASES for prompt in ("quoting", "open")))}
