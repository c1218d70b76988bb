"""The CPU sampler beside llama.cpp's, an argmax and two sorts."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ..lab import run
from ..results import Results
from ..text import table, times

TOP_K, TOP_P = "top-k 50, top-p 0.9", "top-p 0.9"
GPT2 = "openai-community/gpt2"
INPUTS = {
    "plain": "As above",
    "cached": "One row, in cache",
    "flat": "A standard deviation of 1",
    "bf16": "bfloat16; the others get float32",
    "gpt2": "GPT-2's logits for 64 tokens of text",
    "avx2": "AVX2 only",
}


def measure(out: Path) -> None:
    tokens = AutoTokenizer.from_pretrained(GPT2)(Path("LICENSE").read_text(), verbose=False).input_ids[:64]
    with torch.no_grad():
        np.save(
            out / "logits.npy", AutoModelForCausalLM.from_pretrained(GPT2)(torch.tensor([tokens])).logits[0]
        )
    options = {"cached": ("--rows", 1), "flat": ("--spread", 1), "bf16": ("-d", "bf16")}
    options["gpt2"] = "--data", out / "logits.npy"
    for name in INPUTS:
        capped = ("env", "SLW_CPU=avx2") if name == "avx2" else ()
        rounds = "--rounds", 15, "--round-time", 0.01
        run(
            *capped,
            "./dev",
            "bench-sampler",
            *rounds,
            *options.get(name, ()),
            "--json",
            out / f"sample-{name}.json",
        )


def seconds(results: Results, name: str, sampler: str) -> dict[str, float]:
    return {row["name"]: row["seconds"] for row in results.rows(f"sample-{name}", sampler=sampler)}


def settings(results: Results) -> str:
    ours, theirs = (seconds(results, "plain", sampler) for sampler in ("slimwire", "llama.cpp"))
    rows = (
        [name, times(1e6 * time), times(theirs[name] / time) if name in theirs else ""]
        for name, time in ours.items()
    )
    return table(["", "us a token", "speed-up over llama.cpp"], rows)


def inputs(results: Results) -> str:
    def line(name: str) -> list[str]:
        ours, theirs, base = (seconds(results, name, each) for each in ("slimwire", "llama.cpp", "baseline"))
        top_k = ours[TOP_K] / base["argmax"], theirs[TOP_K] / ours[TOP_K]
        top_p = (other / ours[TOP_P] for other in (base["qsort"], base["radix sort"], theirs[TOP_P]))
        return [INPUTS[name], *map(times, (*top_k, *top_p))]

    top_k = f"{TOP_K}: time over argmax", "speed-up over llama.cpp"
    top_p = f"{TOP_P}: speed-up over `qsort`", "over a radix sort", "over llama.cpp"
    return table(["input", *top_k, *top_p], map(line, INPUTS))


def fill(results: Results) -> dict[str, str]:
    return {"settings": settings(results), "inputs": inputs(results)}
