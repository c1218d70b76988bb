"""Compresses a tensor on one core with slimwire, torch.topk and NumPy: time, size and error."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import harness
import numpy as np
import torch
from numpy.typing import NDArray

import slimwire

BLOCK, RATIO = 256, 0.01

Values = NDArray[np.float32]


class Slimwire:
    def __init__(self, codec: str) -> None:
        self.codec = codec

    def encode(self, values: Values) -> list[Any]:
        return [slimwire.encode(values, self.codec)]

    def decode(self, parts: list[Any], out: Values) -> None:
        slimwire.decode(parts[0], out=out)


class TorchTopk:
    def encode(self, values: Values) -> list[Any]:
        tensor = torch.from_numpy(values)
        indices = tensor.abs().topk(math.ceil(RATIO * len(values)), sorted=False).indices
        return [indices.int().numpy(), tensor[indices].numpy()]

    def decode(self, parts: list[Any], out: Values) -> None:
        torch.from_numpy(out).zero_()[torch.from_numpy(parts[0])] = torch.from_numpy(parts[1])


class NumpyTopk:
    def encode(self, values: Values) -> list[Any]:
        kept = math.ceil(RATIO * len(values))
        indices = np.argpartition(np.abs(values), -kept)[-kept:]
        return [indices.astype(np.int32), values[indices]]

    def decode(self, parts: list[Any], out: Values) -> None:
        out.fill(0)
        out[parts[0]] = parts[1]


class NumpyInt8:
    def encode(self, values: Values) -> list[Any]:
        blocks = values.reshape(-1, BLOCK)
        scales = np.abs(blocks).max(1, keepdims=True) / 127
        return [scales, np.rint(blocks / np.where(scales > 0, scales, 1)).astype(np.int8)]

    def decode(self, parts: list[Any], out: Values) -> None:
        np.multiply(*parts, out=out.reshape(-1, BLOCK))


METHODS = {
    "slimwire int8": Slimwire("int8"),
    "numpy int8": NumpyInt8(),
    "slimwire top 1%": Slimwire(f"topk:ratio={RATIO}"),
    "slimwire top 1% in int8": Slimwire(f"topk_int8:ratio={RATIO}"),
    "torch.topk top 1%": TorchTopk(),
    "numpy top 1%": NumpyTopk(),
}


def measure(values: Values, repeats: int) -> Iterator[harness.Row]:
    out, encoded = np.empty_like(values), {name: method.encode(values) for name, method in METHODS.items()}
    calls = {"memcpy": functools.partial(np.copyto, out, values)}
    for name, method in METHODS.items():
        calls[name, "encode"] = functools.partial(method.encode, values)
        calls[name, "decode"] = functools.partial(method.decode, encoded[name], out)
    seconds = harness.time_interleaved(calls, repeats, 0.02)
    for name in METHODS:
        calls[name, "decode"]()
        yield {
            "method": name,
            "encode_seconds": seconds[name, "encode"],
            "decode_seconds": seconds[name, "decode"],
            "memcpy_seconds": seconds["memcpy"],
            "encoded_bytes": sum(memoryview(part).nbytes for part in encoded[name]),
            "relative_error": harness.relative_error(torch.from_numpy(out), torch.from_numpy(values)),
        }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--kib", type=int, default=16384, help="the size of the tensor")
    parser.add_argument("--data", nargs="+", choices=harness.DATA_KINDS, default=harness.DATA_KINDS)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if min(args.kib, args.repeats) < 1:
        parser.error("--kib and --repeats must be above 0")

    torch.set_num_threads(1)
    rows = []
    for kind in args.data:
        values = harness.make_data(kind, 256 * args.kib).numpy()
        rows += [{"data": kind} | row for row in measure(values, args.repeats)]
    harness.report("compressors", args, rows)


if __name__ == "__main__":
    main()
