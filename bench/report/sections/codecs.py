"""The codecs on one core, from C and from Python."""

from pathlib import Path

from ..lab import SLIMWIRE, TOPK, build, run, train_once
from ..results import LARGE, Results, Row
from ..text import table, times


def measure(out: Path) -> None:
    build("slimwire_cli")
    train_once(out)
    inputs = ("gaussian", ()), ("zeros", ("--zeros", 0.995)), ("gradient", ("--data", out / "gradient.npy"))
    for name, data in inputs:
        run(
            SLIMWIRE,
            "bench",
            "codec",
            "-b",
            "16M",
            "-e",
            "16M",
            "--rounds",
            15,
            *data,
            "--json",
            out / f"codec-{name}.json",
        )
    run("env", "SLW_CPU=avx2", SLIMWIRE, "bench", "codec", "--rounds", 15, "--json", out / "codec-avx2.json")
    run("python", "bench/torch/compressors.py", "--json", out / "torch-compressors.json")


def codecs(results: Results) -> str:
    tasks = "encode", "feedback", "decode", "add"

    def line(row: Row, remark: str = "") -> list[str]:
        smaller = times(row["size"] / row["frame_bytes"])
        return [f"`{row['codec']}`{remark}", smaller, *(times(row[task]["vs_memcpy"]) for task in tasks)]

    rows = [line(row) for row in results.rows("codec-gaussian")]
    remarks = {"zeros": "99.5% zeros", "gradient": "real gradient"}
    if results.document("codec-gaussian")["cpu"] == "avx512":
        remarks["avx2"] = "AVX2 only"
    for name, remark in remarks.items():
        shown = ("int8", "fp8", "rot4", TOPK) if name == "avx2" else ("int8", TOPK)
        rows += [line(results.row(f"codec-{name}", codec=codec), f", {remark}") for codec in shown]
    return table(["", "times smaller", "encode", "encode with feedback", "decode", "decode and add"], rows)


def compressors(results: Results) -> str:
    def line(method: str) -> list[str]:
        rows = results.rows("torch-compressors", method=method)
        speeds = [
            times(row["memcpy_seconds"] / row[f"{task}_seconds"])
            for row in rows
            for task in ("encode", "decode")
        ]
        return [method, times(LARGE / rows[0]["encoded_bytes"]), *speeds]

    methods = (row["method"] for row in results.rows("torch-compressors", data="gaussian"))
    return table(
        ["", "times smaller", "encode", "decode", "encode, gradients", "decode, gradients"],
        map(line, methods),
    )


def fill(results: Results) -> dict[str, str]:
    return {part.__name__: part(results) for part in (codecs, compressors)}
