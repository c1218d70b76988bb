"""Frames, plain payloads, feedback and profiles, on every kind of array."""

import copy
import json
import pickle
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from support import ROOT, run_ranks

import slimwire
from slimwire import Feedback, decode, encode, plain

CODECS = ["none", "float16", "bfloat16", "int8", "int4", "sign", "topk:ratio=0.1", "topk_int8:ratio=0.1"]
VALUES = np.random.default_rng(0).standard_normal((6, 100), np.float32)


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


VIEWS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "scalar": lambda x: x[2, 3, ...],
    "empty": lambda x: x[:0],
    "empty inside": lambda x: x.reshape(2, 3, 100)[:, :0],
    "one element in": lambda x: x.reshape(-1)[1:],
}
LAYOUTS = {
    **{name: view(VALUES) for name, view in VIEWS.items()},
    **{f"{name} tensor": view(torch.from_numpy(VALUES)) for name, view in VIEWS.items()},
    "reversed": VALUES[::-1],
    "broadcast": np.broadcast_to(VALUES[0], (3, 100)),
    "big-endian": VALUES.astype(">f4"),
    "unaligned": unaligned(VALUES),
    "numpy scalar": VALUES[0, 0],
    "parameter": torch.nn.Parameter(torch.from_numpy(VALUES)),
    "lazily negated": torch.complex(*torch.from_numpy(VALUES[:2, :1])).conj().imag,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_is_its_contiguous_copy_with_its_shape(name):
    array = LAYOUTS[name]
    shape = tuple(array.shape)
    dense = np.array(array.tolist(), np.float32).reshape(shape)
    np.testing.assert_array_equal(decode(encode(array, "none")), dense, strict=True)
    for codec in CODECS:
        frame = encode(array, codec)
        assert frame == encode(dense, codec) and len(frame) == slimwire.frame_size(codec, shape)
        assert decode(frame).shape == shape
    assert plain.compress(array, "topk_int8") == plain.compress(dense, "topk_int8")
    assert plain.decompress(plain.compress(array, "int8"), shape, "int8").shape == shape
    for total in run_ranks(2, lambda comm: comm.allreduce(array)):
        assert isinstance(total, torch.Tensor) == isinstance(array, torch.Tensor)
        np.testing.assert_array_equal(np.asarray(total), 2 * dense, strict=True)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_decoding_into_a_view_writes_that_view_alone(name, zeros):
    target, want = zeros(VALUES.shape), np.zeros(VALUES.shape)
    view = VIEWS[name](target)
    assert decode(encode(VIEWS[name](VALUES), "none"), out=view) is view
    VIEWS[name](want)[...] = VIEWS[name](VALUES)
    np.testing.assert_array_equal(np.asarray(target), want)


def test_bfloat16_never_passes_through_float16():
    tensor = torch.tensor([3e6, -1e6, 0.5], dtype=torch.bfloat16)
    want = tensor.float().numpy()
    frame = encode(tensor, "int8")
    assert frame == encode(want.astype(ml_dtypes.bfloat16), "int8")
    assert slimwire.frame_info(frame[:32]) == slimwire.FrameInfo("int8", "bfloat16", 3, len(frame))
    assert decode(frame).dtype == np.float32 and np.abs(decode(frame) - want).max() <= want[0] / 254
    assert torch.equal(decode(encode(tensor, "none"), out=torch.empty_like(tensor)), tensor)
    assert decode(frame, dtype=ml_dtypes.bfloat16)[0] == want[0]


def test_casts_match_numpy_s_and_torch_s():
    assert np.array_equal(decode(encode(VALUES, "fp16")), VALUES.astype(np.float16))
    assert np.array_equal(decode(encode(VALUES, "bf16")), torch.from_numpy(VALUES).bfloat16().float())
    assert decode(encode(VALUES, "none"), 600, dtype="fp16").tobytes() == VALUES.astype(np.float16).tobytes()


@pytest.mark.parametrize("wrap", [lambda x: x, torch.from_numpy])
def test_contiguous_arrays_are_not_copied(wrap):
    array = wrap(np.ones(1 << 20, np.float32))
    address = slimwire._buffer.Buffer(array).pointer
    assert address == np.asarray(array).ctypes.data
    tracemalloc.start()
    frame = encode(array, "int8")
    decode(memoryview(frame), out=array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * len(frame)


def test_calls_release_the_gil():
    """A frame's header is written before its payload and its checksum after, all within one call."""
    array = np.ones(1 << 24, np.float32)
    frame = np.zeros(slimwire.frame_size("int8", array.size), np.uint8)
    arguments = array, array.size, 0, frame, frame.size, None, slimwire._abi.Call(codec="int8")
    for _ in range(50):
        frame[...] = 0
        thread = threading.Thread(target=slimwire._abi.core.encode, args=arguments)
        thread.start()
        while not frame[0]:
            pass
        during = not frame[-4:].any()
        thread.join()
        if during:
            return
    pytest.fail("Python never ran during a call")


def test_a_count_above_2_to_the_31():
    array = np.zeros(2**31 + 5, np.float16)
    array[-1] = 7
    frame = encode(array, "topk:ratio=1e-9,block=1073741824")
    assert slimwire.frame_info(frame).count == array.size
    total = slimwire.decode_add(frame, np.zeros(array.size, np.float32), 2)
    assert total[-3:].tolist() == [0, 0, 14]


FRAME = encode(VALUES, "int8")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: encode(VALUES, "int7"), slimwire.ArgumentError, "int7"),
        (lambda: encode(VALUES, "int8\0junk"), ValueError, "zero byte"),
        (lambda: encode(VALUES, 8), TypeError, "codec must be a string"),
        (lambda: encode(np.arange(3), "int8"), ValueError, "int64 values are always exact"),
        (lambda: encode(np.ones(3, complex), "none"), TypeError, "complex128"),
        (lambda: encode(None, "none"), TypeError, "object"),
        (lambda: encode(np.ma.masked_less(VALUES, 0), "none"), TypeError, "mask"),
        (lambda: encode(torch.ones(3).to_sparse(), "none"), TypeError, "sparse"),
        (lambda: encode(torch.ones(3, device="meta"), "none"), TypeError, "meta"),
        (lambda: decode(FRAME[:-1]), slimwire.FormatError, "cut short"),
        (lambda: decode(b""), slimwire.FormatError, "cut short"),
        (lambda: decode(FRAME[:50] + b"!" + FRAME[51:]), slimwire.FormatError, "checksum"),
        (lambda: decode("SLWF"), TypeError, "bytes-like"),
        (lambda: decode(FRAME, (7, 100)), ValueError, r"600 values.*\(7, 100\)"),
        (lambda: decode(FRAME, (-6, -100)), ValueError, "negative"),
        (lambda: decode(FRAME, dtype=np.int32), ValueError, "int32"),
        (lambda: decode(FRAME, dtype=torch.float16), TypeError, "as `out`"),
        (lambda: decode(FRAME, out=np.empty(599, np.float32)), ValueError, "600.*599"),
        (lambda: decode(FRAME, out=torch.zeros(1).expand(600)), ValueError, "share memory"),
        (lambda: slimwire.decode_add(FRAME, np.zeros(600)), TypeError, "float64"),
        (lambda: Feedback(-1), ValueError, "count is -1"),
        (lambda: Feedback(1.5), TypeError, "count must be an integer"),
        (lambda: Feedback(2**47), MemoryError, "allocate"),
        (lambda: slimwire.Profile.load("missing.json"), OSError, "missing.json"),
        (lambda: slimwire.Profile.builtin("lan"), ValueError, "wan-100mbit"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_frame_cannot_be_decoded_over_itself():
    memory = np.zeros(600, np.float32)
    frame = memory.view(np.uint8)[: len(FRAME)]
    frame[:] = memoryview(FRAME)
    with pytest.raises(ValueError, match="shares memory"):
        decode(frame, out=memory)


def test_a_huge_count_is_decoded_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(slimwire.codec, "MAX_UNASKED_COUNT", 599)
    with pytest.raises(slimwire.FormatError, match="600 values"):
        decode(FRAME)
    assert decode(FRAME, 600).shape == (600,)


def test_feedback():
    feedback = Feedback(4, rollback=True)

    def send(values):
        return decode(encode(np.float32(values), "topk:ratio=0.25", feedback=feedback)).tolist()

    assert send([1, 2, 3, 4]) == [0, 0, 0, 4] and feedback.read().tolist() == [1, 2, 3, 0]
    copies = [pickle.loads(pickle.dumps(feedback)), copy.deepcopy(feedback)]
    assert send([1, 1, 1, 1]) == [0, 0, 4, 0]
    feedback.scale(2)
    feedback.rollback()
    assert feedback.read().tolist() == [2, 4, 6, 0]
    feedback.decay = 0.5
    assert send([0, 0, 0, 0]) == [0, 0, 3, 0]
    with pytest.raises(slimwire.FormatError):
        feedback.restore(feedback.save()[:-1])
    assert feedback.read().tolist() == [1, 2, 0, 0]
    feedback.reset()
    assert not feedback.read().any()
    feedback.write([[2, 0], [-6, 0]])
    assert send([0, 0, 0, 0]) == [0, 0, -3, 0]
    assert [saved.read().tolist() for saved in copies] == [[1, 2, 3, 0]] * 2


def test_plain_payloads_match_the_golden_vectors():
    cases = json.loads((ROOT / "tests/golden/codec.json").read_text())["cases"]
    assert len(cases) > 50
    for case in cases:
        given, want = case["in"], case.get("want", case["ref"])
        try:
            if case["op"] == "encode":
                values = np.frombuffer(bytes.fromhex(given["x"]), "<f4")
                payload = plain.compress(values, given["mode"], float.fromhex(given.get("ratio") or "0x.8"))
                decoded = plain.decompress(payload, values.size, given["mode"])
                assert payload.hex() == want.get("payload_sorted", want.get("payload")), case["name"]
            else:
                decoded = plain.decompress(bytes.fromhex(given["payload"]), given["n"], given["mode"])
        except slimwire.Error:
            assert want == {"error": True}, case["name"]
        else:
            np.testing.assert_array_equal(decoded, np.frombuffer(bytes.fromhex(want["decoded"]), "<f4"))


def test_profiles(tmp_path):
    link = slimwire.Link(bandwidth=1000, latency=0.25, rate=0.5)
    assert link.transfer_time(1000) == 2.25
    profile = slimwire.Profile({"inter-node": link}, name="café")
    profile.save(tmp_path / "profile.json")
    loaded = slimwire.Profile.load(tmp_path / "profile.json")
    assert loaded == pickle.loads(pickle.dumps(profile))
    assert (loaded.name, loaded.links) == ("café", {"inter_node": link})
    assert slimwire.Profile.builtin("wan-100mbit") == slimwire.Profile.load(
        ROOT / "profiles/wan-100mbit.json"
    )
