"""Measures what each codec costs in quality: its error, SmolLM2's KL, and a small language model's loss."""

import argparse
import json
import platform
from pathlib import Path
from typing import Any

import numpy as np
import torch

import slimwire

from . import activations, local_steps, page, training

CODECS = (
    *("none", "bfloat16", "int8", "fp8", "rot8", "rot6", "rot5", "rot4", "rot3", "rot2", "int4", "sign"),
    "topk_int8:ratio=0.01",
)
STEPS, VALUES = 900, 1 << 22
PAGE = Path(__file__).parents[2] / "docs" / "quality.md"


def encode_once(codec: str) -> dict[str, float]:
    """The bits that a frame takes for each value, and the relative L2 error on each distribution."""
    generator = np.random.default_rng(0)
    samples = {"gaussian": generator.standard_normal(VALUES), "student": generator.standard_t(3, VALUES)}
    result = {"bits": 8 * slimwire.frame_size(codec, VALUES) / VALUES}
    for name, sample in samples.items():
        values = sample.astype(np.float32)
        lost = slimwire.decode(slimwire.encode(values, codec), dtype="float64") - values
        result[name] = float(np.linalg.norm(lost) / np.linalg.norm(sample))
    return result


def parse_arguments() -> tuple[argparse.Namespace, dict[str, Any]]:
    """The options, and the figures to start from."""
    parser = argparse.ArgumentParser(
        "./dev quality",
        description=__doc__,
        epilog=f"Once the figures cover every row of a table at {STEPS} steps, it is rewritten in docs/quality.md.",
    )
    add = parser.add_argument
    add("--codecs", nargs="+", default=CODECS, metavar="CODEC", help="`none` is always measured too")
    add(
        "--local-steps",
        nargs="*",
        choices=local_steps.METHODS,
        metavar="METHOD",
        help=f"measure the table of local steps instead: all its rows, or some of {', '.join(local_steps.METHODS)}",
    )
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="SEED", help="default: 0 1 2")
    add("--steps", type=int, default=STEPS, help="default: %(default)s")
    add(
        "--json",
        type=Path,
        metavar="FILE",
        help="default: build/quality.json or build/quality-local-steps.json",
    )
    add("--resume", action="store_true", help="keep the figures in that file, and measure only the rest")
    args = parser.parse_args()
    if args.steps < 1 or not all(0 <= seed < 2**32 for seed in args.seeds):
        parser.error("--steps must be above 0, and seeds from 0 to 2^32 - 1")
    versions = {"python": platform.python_version(), "torch": torch.__version__}
    table, stem = ("codecs", "quality") if args.local_steps is None else ("methods", "quality-local-steps")
    args.json = args.json or Path("build", f"{stem}.json")
    figures = {"steps": args.steps, "versions": versions, table: {}}
    try:
        args.codecs = list(dict.fromkeys(slimwire.codec_info(name).codec for name in ("none", *args.codecs)))
    except slimwire.Error as error:
        parser.error(str(error))
    if args.resume and args.json.exists():
        try:
            saved = json.loads(args.json.read_bytes())
            setup, figures[table] = (saved["steps"], saved["versions"]), saved[table]
        except (ValueError, KeyError, TypeError) as error:
            parser.error(f"{args.json} does not hold this command's figures: {error!r}")
        if setup != (args.steps, versions):
            parser.error(
                f"{args.json} is of {setup[0]} steps with {setup[1]}, not {args.steps} with {versions}"
            )
    return args, figures


def save(figures: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    partial.write_text(json.dumps(figures, indent=1) + "\n")
    partial.replace(path)


def measure_codecs(args: argparse.Namespace, figures: dict[str, Any]) -> None:
    rows = figures["codecs"]
    for codec in args.codecs:
        if codec not in rows:
            rows[codec] = encode_once(codec) | activations.smollm2().compare(codec) | {"losses": {}}
            save(figures, args.json)
            print(f"{codec}: KL {rows[codec]['kl']:.5f}", flush=True)
    for seed in args.seeds:
        for codec in args.codecs:
            if str(seed) not in rows[codec]["losses"]:
                loss = rows[codec]["losses"][str(seed)] = training.held_out_loss(codec, seed, args.steps)
                save(figures, args.json)
                print(f"{codec}, seed {seed}: loss {loss:.4f}", flush=True)

    print(page.table(figures))
    if args.steps == STEPS and all(rows.get(codec, {}).get("losses") for codec in CODECS):
        page.rewrite(PAGE, page.table(figures))


def measure_local_steps(args: argparse.Namespace, figures: dict[str, Any]) -> None:
    rows = figures["methods"]
    for seed in args.seeds:
        for name in dict.fromkeys(["exact", *(args.local_steps or local_steps.METHODS)]):
            if str(seed) not in rows.get(name, {}):
                loss = local_steps.held_out_loss(local_steps.METHODS[name], seed, args.steps)
                rows.setdefault(name, {})[str(seed)] = loss
                save(figures, args.json)
                print(f"{name}, seed {seed}: loss {loss:.4f}", flush=True)

    print(table := page.local_steps_table(figures))
    if args.steps == STEPS and rows.keys() >= local_steps.METHODS.keys():
        page.rewrite(PAGE, table, page.LOCAL_STEPS_START)


def main() -> None:
    args, figures = parse_arguments()
    # The order of a matrix product's sums may depend on the number of threads.
    torch.set_num_threads(1)
    (measure_codecs if args.local_steps is None else measure_local_steps)(args, figures)


if __name__ == "__main__":
    main()
