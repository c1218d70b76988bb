"""The libFuzzer target for what federated servers and clients read. Run it by `./dev fuzz SECONDS federated`."""

import copy
import json
import math
import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["slimwire.federated"]):
    import slimwire
    from slimwire.federated import Encoder, Mean, Publisher, Replica, _file, decode

MANIFEST = "__slimwire__"
LARGEST_COUNT = 65536
MODEL = {
    "w": np.linspace(-1, 1, 120, dtype=np.float32).reshape(4, 30),
    "h": np.linspace(0, 1, 64, dtype=np.float16),
    "n": np.int16([1, -2]),
    "b": np.array(True),
    "z": np.complex64([]),
}
ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 120, 2**31, 2**63, 2**70, 0.5, 4.0, math.nan, math.inf),
    *("", "1", "w", "\0", "\ud800", MANIFEST, "__metadata__", "encoder", "residual/w", "previous/"),
    *("BF16", "F16", "F32", "F64", "U8", "I16", "U64", "BOOL", "C64", "C128"),
    *("slimwire.names", "slimwire.from", "slimwire.to", "slimwire.state", "slimwire.patches"),
    *("slimwire.figures", "sent/w", "[[1,1],[1,1]]", "[[NaN,1],[1,null]]", '["w",["h","w"]]', '[["w","w"]]'),
    *('["w"]', "[1]", "[null]", "[[]]", '{"w":1}', '"wn"', "[" * 2000),
    *([], {}, [0], [0, 2**62], [1] * 64, [1] * 65, [120], [30, 4]),
]


def seeds():
    yield from (path.read_bytes() for path in sorted(Path(__file__).with_name("samples").glob("*.slw")))
    later = {**MODEL, "w": MODEL["w"] * 2, "n": MODEL["n"] + 1}
    for codec in "none", "bfloat16", "int8", "sign", "topk_int8:ratio=0.1":
        encoder, publisher = Encoder(codec), Publisher(codec)
        yield from (encoder.encode(MODEL), encoder.encode(later, base=MODEL), encoder.save())
        publisher.publish(MODEL)
        yield from publisher.since(None)
    entries, metadata = _file.read(PATCH)
    yield _file.write(entries, {**metadata, "slimwire.from": "base"})


def changed(value, rng):
    """A JSON value with one part replaced, renamed, removed or added."""
    if not isinstance(value, dict | list) or rng.random() < 0.1:
        return copy.deepcopy(rng.choice(ODD_VALUES))
    items = list(value.items() if isinstance(value, dict) else enumerate(value))
    key, item = items.pop(place := rng.randrange(len(items))) if items else ((place := 0), None)
    choice = rng.random()
    if choice < 0.7:
        items.insert(place, (key, changed(item, rng)))
    elif choice < 0.9:
        items += [(key, item)] * rng.randrange(2) + [(str(rng.choice(ODD_VALUES)), item)]
    return dict(items) if isinstance(value, dict) else [item for _, item in items]


def with_good_checksums(data, rng):
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__")
    frames = {name: data[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}
    manifest = json.loads(slimwire.decode(frames[MANIFEST]).tobytes())
    choice, name = rng.random(), rng.choice(list(frames))
    if choice < 0.6:
        manifest = changed(manifest, rng)
    elif choice < 0.7:
        new_name = str(rng.choice(ODD_VALUES))
        frames[new_name], manifest["tensors"][new_name] = frames.pop(name), manifest["tensors"].pop(name)
    elif choice < 0.8:
        frames[name] = frames[rng.choice(list(frames))]
    elif choice < 0.9 and frames[name][5] == 6:
        stored = slimwire.decode(frames[name]).tobytes()
        frames[name] = slimwire.encode(atheris.Mutate(stored, len(stored)).ljust(len(stored)), "none")
    frames[MANIFEST] = slimwire.encode(json.dumps(manifest).encode(), "none")
    header, end = {"__metadata__": metadata}, 0
    for name, frame in frames.items():
        header[name] = {"dtype": "U8", "shape": [len(frame)], "data_offsets": [end, end := end + len(frame)]}
    text = json.dumps(header if choice < 0.9 else changed(header, rng)).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *frames.values()])


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if rng.random() < 0.8:
        with suppress(Exception):
            return with_good_checksums(data, rng)[:max_size]
    return atheris.Mutate(data, max_size)


def bits(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def read(data):
    """Only slimwire's own errors may come out, a refusal changes nothing, and what is taken can be saved."""
    try:
        entries, _ = _file.read(data)
    except slimwire.FormatError:
        return
    if sum(math.prod(entry.shape) for entry in entries.values()) > LARGEST_COUNT:
        return

    for base in None, MODEL:
        try:
            arrays = decode(data, base=base)
        except slimwire.Error:
            continue
        assert bits(decode(Encoder("none").encode(arrays))) == bits(arrays)

    for like in None, MODEL:
        mean = Mean(like)
        if like:
            mean.add(EXACT_MODEL)
        try:
            mean.add(data)
        except slimwire.Error:
            assert not like or bits(mean.result()) == bits(MODEL)
        else:
            Encoder("none").encode(mean.result())

    replica = Replica()
    replica.apply([WHOLE])
    replica.version = "base"
    with suppress(slimwire.Error):
        replica.apply([data])
    assert replica.version != "base" or bits(replica.model) == bits(MODEL)
    assert bits(Replica().apply([replica.save()])) == bits(replica.model)

    encoder = Encoder("topk_int8:ratio=0.1")
    try:
        encoder.restore(data)
    except slimwire.Error:
        assert encoder.save() == Encoder("int8").save()
    else:
        Encoder("int8").restore(encoder.save())
        encoder.encode(MODEL)


def whole_and_patch():
    publisher = Publisher("none")
    publisher.publish(MODEL)
    first, (whole,) = publisher.version, publisher.since(None)
    publisher.publish({**MODEL, "w": np.minimum(MODEL["w"], 0.97), "h": np.minimum(MODEL["h"], 0.7)})
    return whole, *publisher.since(first)


EXACT_MODEL = Encoder("none").encode(MODEL)
WHOLE, PATCH = whole_and_patch()

if __name__ == "__main__":
    if Path(sys.argv[1]).is_dir():
        for number, seed in enumerate(seeds()):
            Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, read, custom_mutator=mutate)
    atheris.Fuzz()
