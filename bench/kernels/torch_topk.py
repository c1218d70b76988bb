"""Times torch.topk on each top-k encoding in the JSON files of slimwire-bench-kernels."""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch

ROUNDS = 5
CALLS = 10


def seconds_per_call(magnitudes: torch.Tensor, kept: int) -> float:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            torch.topk(magnitudes, kept, sorted=False)
        if magnitudes.is_cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / CALLS

    one_round()
    return statistics.median(one_round() for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()

    print(f"# torch {torch.__version__} on {arguments.device}, Gaussian data, medians of {ROUNDS} rounds")
    print("# torch is given the magnitudes, and neither sorts nor packs what it keeps.")
    print(f"#{'count':>10} {'type':>8}  {'codec':<24} {'ours (us)':>10} {'torch (us)':>10} {'speed-up':>9}")
    for path in arguments.results:
        for row in json.loads(path.read_text())["rows"]:
            if row["task"] != "encode" or row["kept"] is None:
                continue
            values = torch.randn(row["count"], dtype=getattr(torch, row["type"]), device=arguments.device)
            ours, theirs = row["seconds"], seconds_per_call(values.abs(), row["kept"])
            print(
                f"{row['count']:11} {row['type']:>8}  {row['codec']:<24}"
                f" {1e6 * ours:10.1f} {1e6 * theirs:10.1f} {theirs / ours:8.2f}x"
            )


if __name__ == "__main__":
    main()
