"""Updates, their mean, and the download."""

import json
import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support import ROOT, assert_same_arrays

import slimwire
from slimwire import federated
from slimwire.federated import Encoder, Mean, Publisher, Replica, decode

TOPK = "topk_int8:ratio=0.05"


def weights(seed):
    random = np.random.default_rng(seed)
    return {"a": random.standard_normal((40, 50), np.float32), "b": random.standard_normal((3, 100))}


EXACT = {
    "steps": np.array(2**62 + 1),
    "flags": np.array([[True, False]] * 200),
    "codes": np.arange(-300, 300, dtype=np.int16)[::2],
    "waves": np.full(200, 1 + 2j),
    "mask": np.triu(np.full((20, 20), -np.inf, np.float32), 1),
    "spoilt": np.float32([np.nan] + [0.1] * 400),
    "huge": np.full(400, 1e300),
    "tiny": np.float32([0.1, 0.3]),
    "bn1.running_var": np.linspace(0, 1, 400, dtype=np.float32),
    "bn/moving_variance:0": np.linspace(0, 1, 400, dtype=np.float32),
    "faint": np.full((20, 20), -1e-60),
    "empty": np.zeros((0, 3), np.float32),
    "norm[0].é": np.linspace(0, 1, 400, dtype=np.float16),
}


def test_what_stays_exact():
    update = {**EXACT, **weights(0)}
    data = Encoder("int8", exact="norm*").encode(update)
    got = decode(data)
    assert list(got) == list(update)
    assert_same_arrays({name: got[name] for name in EXACT}, EXACT)
    for name, array in weights(0).items():
        assert got[name].dtype == array.dtype
        assert 0 < np.abs(got[name] - array).max() <= np.abs(array).max() / 240


def normal(*shape, scale=1.0, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


VARIANCES = np.random.default_rng(0).permutation(np.logspace(-6, 3, 512, dtype=np.float32))


@pytest.mark.parametrize(
    "codec, exact, lossy",
    [
        ("int8", [normal(64), normal(32), normal(1, 64, 1, 1), VARIANCES[:64]], [normal(32, 64)]),
        ("int8", [normal(300), normal(20, 25)], [normal(100_000), normal(700)]),
        ("topk:ratio=0.01", [], [normal(300), normal(20, 25), normal(100_000)]),
        ("int8", [], [normal(200) + i for i in np.float32(range(-150, 0))]),
        ("int8", [VARIANCES, VARIANCES * (VARIANCES > 1e-5)], [normal(512), abs(normal(20_000))]),
        ("int8", [normal(90, 90) ** 2], [np.maximum(normal(90, 90), 0), normal(90, 90) ** 3]),
        ("bfloat16", [normal(9, 90, scale=1e-41)], [normal(90, 90) ** 2, normal(9, 90, scale=1e-30)]),
        ("float16", [normal(9, 90, scale=s) for s in (1e5, 1e-7, 1e-10)], [normal(900, 900, scale=0.002)]),
        ("float16", [np.vstack([normal(80, 9), normal(10, 9, scale=1e-9)])], []),
        ("int8", [normal(9, 90, scale=s, dtype=float) for s in (1e60, 1e-60)], [normal(9, 90, scale=1e-30)]),
        ("topk_float16:ratio=0.5", [normal(9, 90, scale=1e-9)], [normal(9, 90) ** 9 / 1e4]),
    ],
    ids=[
        "vectors along a matrix",
        "the smallest, within 1% of the model",
        "top-k cannot afford those",
        "a model of many equal vectors",
        "variances alone",
        "a matrix of second moments",
        "a cast keeps those",
        "float16's range",
        "some rows underflow",
        "float32's range",
        "top-k underflows at its peak",
    ],
)
def test_the_command_and_rounds_keep_the_same_numbered_arrays_exact(codec, exact, lossy, tmp_path):
    model = {str(i): array for i, array in enumerate(exact + lossy)}
    safetensors.numpy.save_file(model, tmp_path / "model")
    command = [sys.executable, "-m", "slimwire", "encode", "model", "packed", "--gradients", "-c", codec]
    subprocess.run(command, cwd=tmp_path, check=True)
    zeros, publisher = {name: np.zeros_like(array) for name, array in model.items()}, Publisher(codec)
    publisher.publish(zeros)
    publisher.publish(model)
    for got in (
        decode((tmp_path / "packed").read_bytes()),
        decode(Encoder(codec).encode(model)),
        decode(Encoder(codec).encode(model, base=zeros), base=zeros),
        publisher.model,
    ):
        kept = [np.array_equal(got[name], array) for name, array in model.items()]
        assert kept == [True] * len(exact) + [False] * len(lossy)


def test_inspect_reports_a_sharded_model_as_json(tmp_path):
    model = {'a "quoted"\n\u00e9': normal(16, 64), "b": normal(64, 64, scale=3)}
    shards = dict(zip(model, ["model-1.safetensors", "model-2.safetensors"], strict=True))
    for name, shard in shards.items():
        safetensors.numpy.save_file({name: model[name]}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    command = [sys.executable, "-m", "slimwire", "inspect", tmp_path, "--json", "-c", "fp16"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    errors = {name: np.linalg.norm(array.astype(np.float16) - array) for name, array in model.items()}
    for row, (name, array) in zip(report["tensors"], model.items(), strict=True):
        assert (row["name"], row["shape"], row["bytes"]) == (name, list(array.shape), array.nbytes)
        assert row["codecs"][0]["error"] == pytest.approx(errors[name] / np.linalg.norm(array), 1e-5)
    (total,) = report["codecs"]
    assert (total["codec"], total["encoded_bytes"]) == ("float16", 2 * 36 + 2 * 80 * 64)
    assert total["error"] == pytest.approx(total["expected_error"], 0.2)


def test_a_state_dict_is_an_update():
    state = torch.nn.Sequential(torch.nn.Linear(3, 2).bfloat16(), torch.nn.BatchNorm1d(2)).state_dict()
    got = decode(Encoder("none").encode(state))
    assert {name: array.tolist() for name, array in got.items()} == {n: t.tolist() for n, t in state.items()}


def test_updates_are_the_command_s_encoded_files(tmp_path):
    update = {**weights(0), "flags": EXACT["flags"], "steps": EXACT["steps"]}
    data = Encoder("int4").encode(update)
    (tmp_path / "update.slw").write_bytes(data)
    command = [sys.executable, "-m", "slimwire", "decode", "update.slw", "update.safetensors"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same_arrays(safetensors.numpy.load_file(tmp_path / "update.safetensors"), decode(data))

    samples = ROOT / "tests/cli/samples"
    got = decode((samples / "model-v1.slw").read_bytes())
    want = safetensors.torch.load_file(samples / "model.safetensors")
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        np.testing.assert_allclose(got[name], array, atol=0.05, strict=True)


@pytest.mark.parametrize("decay", [0, None])
def test_dropped_rounds_leave_no_trace_and_without_decay_nothing_is_lost(decay):
    encoder, undisturbed = Encoder(TOPK, decay=decay), Encoder(TOPK, decay=decay)
    sent = 0
    for seed in range(5):
        encoder.encode(weights(100 + seed))
        saved, encoder = encoder.save(), Encoder(TOPK, decay=decay)
        encoder.restore(saved)
        encoder.rollback()
        encoder.rollback()
        data = encoder.encode(weights(seed))
        assert data == undisturbed.encode(weights(seed))
        with pytest.raises(TypeError, match='"z"'):
            encoder.encode({**weights(0), "z": "text"})
        encoder.rollback()
        sent += decode(data)["a"]
    if decay is None:
        return
    drain = Encoder("topk:ratio=0.9", decay=0)
    drain.restore(pickle.loads(pickle.dumps(encoder)).save())
    for _ in range(6):
        sent += decode(drain.encode({"a": np.zeros((40, 50), np.float32)}))["a"]
    np.testing.assert_allclose(sent, sum(weights(seed)["a"] for seed in range(5)), atol=1e-5)


def test_decay_and_reset():
    encoder, first = Encoder("topk:ratio=0.01", decay=0.25), np.zeros(100, np.float32)
    first[:3] = 8, 4, 2
    assert decode(encoder.encode({"x": first}))["x"][:3].tolist() == [8, 0, 0]
    assert decode(encoder.encode({"x": 0 * first}))["x"][:3].tolist() == [0, 3, 0]
    encoder.reset()
    assert not decode(encoder.encode({"x": 0 * first}))["x"].any()


@pytest.mark.parametrize(
    "codec, step, sites, spread, bound",
    [
        ("topk_int8:ratio=0.01", 0.64, 4, 0.3, 0.1),
        ("topk_int8:ratio=0.01", 1, 1, 0, 0.2),
        ("topk_int8:ratio=0.01", 1, 8, 0.3, 0.1),
        ("topk_sign:ratio=0.05", 1, 4, 0.3, 0.1),
        ("sign", 1, 4, 0.3, 0.1),
        ("rot2", 1, 4, 0.3, 0.1),
        ("topk_int8:ratio=0.01", 0.05, 4, 0.3, 0.2),
    ],
)
def test_rounds_converge_however_far_a_site_goes_toward_its_optimum(codec, step, sites, spread, bound):
    """The loss starts at 1. With the smallest step, a fixed decay of a half would leave it above 0.4."""
    random = np.random.default_rng(0)
    targets = random.standard_normal((40, 25)) + spread * random.standard_normal((sites, 40, 25))
    model, encoders = np.zeros((40, 25)), [Encoder(codec) for _ in targets]
    for _ in range(120):
        updates = step * (targets - model + 0.05 * random.standard_normal(targets.shape))
        model += federated.mean(e.encode({"w": u}) for e, u in zip(encoders, updates, strict=True))["w"]
    assert np.mean((model - targets.mean(0)) ** 2) < bound


@pytest.mark.parametrize("codec", ["bfloat16", "fp8", "int8", "rot2", "sign", "topk_int8:ratio=0.01"])
@pytest.mark.parametrize("falling", [False, True])
def test_a_clipped_update_decodes_no_longer_and_the_excess_is_not_lost(codec, falling):
    direction = {"w": normal(30, 40), "bias": normal(30)}
    length = np.linalg.norm(np.concatenate([array.ravel() for array in direction.values()]))
    encoder, given, sent = Encoder(codec, decay=0), 0, 0
    for round_ in range(30):
        norm = 0.9**round_ if falling else 1
        update = {name: array * np.float32(norm / length) for name, array in direction.items()}
        encoder.restore(encoder.save())
        got = decode(encoder.encode(update, **{"max_norm": norm} if falling else {}))
        assert np.linalg.norm(np.concatenate([array.ravel() for array in got.values()])) <= norm * (1 + 1e-6)
        given, sent = given + update["w"], sent + got["w"]
    drain = Encoder("topk:ratio=0.9", decay=0)
    drain.restore(encoder.save())
    for _ in range(60):
        sent += decode(drain.encode({"w": np.zeros((30, 40), np.float32)}))["w"]
    np.testing.assert_allclose(sent, given, atol=1e-5)


@pytest.mark.parametrize("codec", ["none", "int8", TOPK])
def test_the_mean_is_that_of_the_decoded_updates(codec):
    updates, shares = [Encoder(codec).encode(weights(seed)) for seed in range(4)], [0, 3e35, 1e35, 4e35]
    got = federated.mean(updates, shares)
    for name, array in weights(0).items():
        want = np.average([decode(update)[name] for update in updates], 0, shares)
        np.testing.assert_allclose(got[name], want.astype(array.dtype), atol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_the_mean_of_integers_is_rounded_and_exact_where_clients_agree(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[low, high, 10, high - 20, low + 9], [low, high, 20, high, low], [low, high, 31, high - 3, low]]
    shares = [1, 2, 4]
    want = [round(Fraction(sum(map(int.__mul__, column, shares)), 7)) for column in zip(*rows, strict=True)]
    got = federated.mean([Encoder("int8").encode({"n": np.array(row, dtype)}) for row in rows], shares)
    assert_same_arrays(got, {"n": np.array(want, dtype)})
    extremes = [Encoder("int8").encode({"n": np.array(value, dtype)}) for value in (low, high)]
    assert federated.mean(extremes, [1, 1e25])["n"] == pytest.approx(high, rel=1e-12)


def test_the_mean_of_equal_updates_of_every_kind_is_that_update():
    assert_same_arrays(federated.mean([Encoder("none").encode(EXACT)] * 2), EXACT)


GOOD = Encoder("int8").encode(weights(0))


@pytest.mark.parametrize(
    ("update", "weight", "error", "message"),
    [
        (GOOD[:-9] + b"!" + GOOD[-8:], 1, slimwire.FormatError, '"b".*checksum'),
        (GOOD[:-1], 1, slimwire.FormatError, "cut short"),
        (GOOD + b"\n", 1, slimwire.FormatError, "too long"),
        (b"", 1, slimwire.FormatError, "cut short"),
        (safetensors.numpy.save(weights(0)), 1, slimwire.FormatError, "not packed"),
        (GOOD.replace(b'version":"1"', b'version":"2"'), 1, slimwire.FormatError, 'version "2"'),
        (Encoder("int8").encode({"a": weights(0)["a"]}), 1, slimwire.MismatchError, 'lacks the array "b"'),
        (Encoder("int8").encode({**weights(0), "c": 1}), 1, slimwire.MismatchError, 'unknown array "c"'),
        (
            Encoder("int8").encode({**weights(0), "b": [1.0]}),
            1,
            slimwire.MismatchError,
            r"\(1,\).*\(3, 100\)",
        ),
        (Encoder("int8").encode({**weights(0), "b": [[1] * 100] * 3}), 1, slimwire.MismatchError, "int64"),
        (Encoder("int8").encode(weights(0), base=weights(1)), 1, slimwire.MismatchError, "with a base"),
        (GOOD, -1, ValueError, "weight is -1"),
        (GOOD, np.nan, ValueError, "weight is nan"),
        (GOOD, np.inf, ValueError, "weight is inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_update_leaves_the_mean_as_it_was(update, weight, error, message):
    mean = Mean(like=weights(9))
    with pytest.raises(ValueError, match="no mean yet"):
        mean.result()
    mean.add(GOOD, 7)
    with pytest.raises(error, match=message):
        mean.add(update, weight)
    assert_same_arrays(mean.result(), decode(GOOD))


def test_no_changed_bit_changes_what_is_read():
    data = Encoder("int8").encode({"w": np.linspace(0, 1, 20), "n": np.int16([1, 2])})
    want = decode(data)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert_same_arrays(decode(damaged), want)
        except slimwire.FormatError:
            pass


FOUR_BYTES = {"dtype": "U8", "shape": [4]}


def forged(manifest, name="w"):
    frames = {"__slimwire__": json.dumps(manifest).encode(), name: b"1234"}
    frames = {name: np.frombuffer(slimwire.encode(data, "none"), np.uint8) for name, data in frames.items()}
    return safetensors.numpy.save(frames, {"slimwire.version": "1"})


@pytest.mark.parametrize(
    "manifest",
    [
        [],
        {"metadata": None, "tensors": {"w": None}},
        {"metadata": {"slimwire.names": 1}, "tensors": {"w": {"dtype": "U8", "shape": [4]}}},
        *(
            {"metadata": None, "tensors": {"w": {"dtype": dtype, "shape": shape}}}
            for dtype, shape in [("U8", [-2, -2]), ("U8", [4.0]), ("U8", "4"), ("U8", [5]), ("F32", [1])]
            + [("U8", [2**70]), ("U8", [1] * 70 + [4]), ("X", [4]), ([], [4]), ("U8", [True, 4])]
        ),
    ],
)
def test_a_malformed_manifest_with_a_good_checksum_is_refused(manifest):
    with pytest.raises(slimwire.FormatError, match="the packed data|cannot read"):
        decode(forged(manifest))


@pytest.mark.parametrize("name", ["\0", "\ud800"])
def test_a_name_that_the_command_cannot_read_is_neither_written_nor_read(name):
    with pytest.raises(slimwire.ArgumentError, match="cannot be the name"):
        Encoder("none").encode({name: np.zeros(1)})
    manifest = {"metadata": None, "tensors": {name: FOUR_BYTES}}
    frames = [slimwire.encode(data, "none") for data in (json.dumps(manifest).encode(), b"1234")]
    middle, end = len(frames[0]), len(frames[0]) + len(frames[1])
    header = {
        key: {"dtype": "U8", "shape": [last - first], "data_offsets": [first, last]}
        for key, first, last in [("__slimwire__", 0, middle), (name, middle, end)]
    }
    text = json.dumps({"__metadata__": {"slimwire.version": "1"}, **header}).encode()
    with pytest.raises(slimwire.FormatError, match="not valid JSON"):
        Mean().add(len(text).to_bytes(8, "little") + text + b"".join(frames))


@pytest.mark.parametrize(
    "names, message", [('"w"', "not a list"), ("[1]", "not a list"), ("[]", 'lacks "w"')]
)
def test_a_change_must_list_its_arrays(names, message):
    with pytest.raises(slimwire.FormatError, match=message):
        decode(forged({"metadata": {"slimwire.names": names}, "tensors": {"w": FOUR_BYTES}}), base={})


def test_a_state_whose_residual_is_no_checkpoint_is_refused_at_once():
    manifest = {"metadata": {"slimwire.state": "encoder"}, "tensors": {"residual/w": FOUR_BYTES}}
    with pytest.raises(slimwire.FormatError, match="saved state.*checkpoint"):
        Encoder("int8").restore(forged(manifest, "residual/w"))


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="auto"):
        Encoder("auto")
    with pytest.raises(ValueError, match="decay"):
        Encoder("int8", decay=2)
    with pytest.raises(ValueError, match=r'"\*.bais"'):
        Encoder("int8", exact="*.bais").encode(weights(0))
    with pytest.raises(TypeError, match="dict"):
        Encoder("int8").encode([np.ones(3)])
    with pytest.raises(slimwire.FormatError, match="Encoder"):
        Encoder("int8").restore(GOOD)


def test_a_change_from_a_base():
    base = {**weights(0), "frozen": weights(1)["a"], "gone": np.ones(3), "grown": np.ones(300)}
    model = {"frozen": base["frozen"], "a": base["a"] + 1e-3 * weights(2)["a"], "grown": np.ones(301)}
    data = Encoder("int8").encode(model, base=base)
    assert len(data) < 2000 * 1.02 + 301 * 8 + 600
    got = decode(data, base=base)
    assert list(got) == list(model)
    for name, array in model.items():
        np.testing.assert_allclose(got[name], array, atol=2e-5 if name == "a" else 0, rtol=0, strict=True)
    for wrong, message in [
        (None, "with a base"),
        ({**base, "a": np.ones(3)}, '"a"'),
        (weights(0), '"frozen"'),
    ]:
        with pytest.raises(slimwire.MismatchError, match=message):
            decode(data, base=wrong)


def test_replicas_hold_the_publisher_s_bits_however_often_they_ask():
    publisher, model = Publisher(TOPK), {**weights(0), **EXACT}
    replicas = {period: Replica() for period in (1, 3, 59)}
    for round_ in range(60):
        publisher.publish(model)
        for period, replica in replicas.items():
            if round_ % period == 0:
                packets = publisher.since(replica.version)
                assert len(packets) == (3 if period == 3 and round_ else 1)
                assert_same_arrays(replica.apply(packets), publisher.model)
                assert publisher.since(replica.version) == []
        if round_ < 5:
            model = {**model, "a": model["a"] + weights(round_)["a"], "steps": model["steps"] + 1}
    # Once the model stands still, the copy catches up.
    np.testing.assert_allclose(publisher.model["a"], model["a"], atol=0.02)
    assert_same_arrays({name: publisher.model[name] for name in EXACT}, {name: model[name] for name in EXACT})


def test_a_replica_skips_what_it_has_and_refuses_what_it_cannot_apply():
    publisher, replica, versions = Publisher("int4"), Replica(), []
    for seed in range(3):
        publisher.publish(weights(seed))
        versions.append(publisher.version)
        if seed < 2:
            replica.apply(publisher.since(replica.version))
    before = pickle.loads(pickle.dumps(replica))
    first, second = publisher.since(versions[0])
    assert len(second) < sum(array.nbytes for array in weights(0).values()) / 5
    with pytest.raises(slimwire.FormatError):
        replica.apply([first, second[:-1]])
    with pytest.raises(slimwire.FormatError, match="Publisher"):
        replica.apply([GOOD])
    assert replica.version == versions[1]
    assert_same_arrays(replica.model, before.model)
    assert_same_arrays(replica.apply([first, second]), publisher.model)
    with pytest.raises(slimwire.MismatchError, match=versions[1]):
        Replica().apply([second])
    with pytest.raises(ValueError, match="read-only"):
        replica.model["a"][0] = 0
    assert_same_arrays(Replica().apply([replica.save()]), publisher.model)


def test_the_stored_samples_still_load():
    """The update (8, 4, 2, 0, ...) left the residual; the model went from all ones to that update."""
    samples, zeros = ROOT / "python/tests/samples", np.zeros(100, np.float32)
    encoder = Encoder("topk:ratio=0.01")
    encoder.restore((samples / "encoder-v1.slw").read_bytes())
    assert decode(encoder.encode({"x": zeros}))["x"][:3].tolist() == [0, 4, 0]
    model = Replica().apply([(samples / f"{name}-v1.slw").read_bytes() for name in ("whole", "change")])
    assert model["x"].tolist() == [8] + [1] * 99

    encoder, replica = pickle.loads((samples / "client-v1.pickle").read_bytes())
    assert decode(encoder.encode({"x": zeros}))["x"][:3].tolist() == [0, 4, 0]
    assert replica.apply([(samples / "change-v1.slw").read_bytes()])["x"].tolist() == [8] + [1] * 99

    # The same state as it is saved now, with the residual as an array.
    encoder = Encoder("topk:ratio=0.01", decay=0)
    encoder.restore((samples / "encoder-v2.slw").read_bytes())
    assert decode(encoder.encode({"x": zeros}))["x"][:3].tolist() == [0, 4, 0]


def test_the_example_learns():
    command = [
        sys.executable,
        ROOT / "examples/federated/rounds.py",
        "--sites=2",
        "--rounds=4",
        f"--codec={TOPK}",
    ]
    words = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert float(words[1].rstrip("%;")) > 60 and int(words[-1]) < 4 * 407_000 / 25
