"""What codec_info says of a codec, against what the codec does."""

import math

import numpy as np
import pytest

import slimwire
from slimwire import codec_info, decode, encode

TOPK = "topk_int8:ratio=0.01"
# Each codec's bits, what its bound is a fraction of, and whether it needs feedback.
TRAITS = {
    "none": (32, "value", False),
    "float16": (16, "value", False),
    "bfloat16": (16, "value", False),
    "int8": (8.125, "peak", False),
    "int8:block=32": (9, "peak", False),
    "fp8": (8.125, "value", False),
    **{f"rot{bits}": (bits + 0.25, "block", False) for bits in (2, 3, 4, 5, 6, 8)},
    "int4": (4.125, "peak", True),
    "sign": (1.125, "peak", True),
}


def samples():
    generator = np.random.default_rng(0)
    return np.float32([generator.standard_normal(1 << 17), generator.standard_t(3, 1 << 17)])


@pytest.mark.parametrize("codec", TRAITS)
def test_the_traits_of_dense_codecs(codec):
    info = codec_info(codec)
    assert (info.bits, info.bound_kind, info.needs_feedback) == TRAITS[codec]
    assert info.codec == codec and info.is_sparse is False


def test_the_traits_of_top_k_follow_its_ratio():
    info = codec_info(" TopK_Int8 : ratio = 1e-2 ")
    assert info.codec == TOPK and info.is_sparse is True and info.needs_feedback is True
    assert info.bits == pytest.approx(8 * len(encode(np.ones(1 << 20, np.float32), TOPK)) / 2**20, rel=0.01)


@pytest.mark.parametrize("codec", [*TRAITS, TOPK])
def test_the_expected_error_is_that_of_the_worse_distribution(codec):
    worst = max(np.linalg.norm(decode(encode(x, codec)) - x) / np.linalg.norm(x) for x in samples())
    assert worst == pytest.approx(codec_info(codec).expected_error, rel=0.15)


@pytest.mark.parametrize("codec", TRAITS)
def test_errors_keep_the_bound_of_their_kind(codec):
    info, values = codec_info(codec), samples().reshape(-1, 256)
    # Beside these, a value would be subnormal in float16 or fp8.
    values[np.abs(values) < 2**-6] = 0
    errors = np.abs(decode(encode(values, codec)) - values)
    if info.bound_kind == "block":
        errors, sizes = (np.linalg.norm(x.reshape(-1, 64), axis=1) for x in (errors, values))
    else:
        sizes = np.abs(values) if info.bound_kind == "value" else np.abs(values).max(1, keepdims=True)
    assert (errors <= info.error_bound * sizes).all()


@pytest.mark.parametrize("codec", TRAITS)
def test_values_overflow_from_where_it_says(codec):
    limit = np.float32(codec_info(codec).overflows_from)
    assert np.isfinite(decode(encode(np.nextafter(limit, np.float32(0)), codec)))
    assert limit == math.inf or np.isinf(decode(encode(limit, codec)))


@pytest.mark.parametrize("codec", ["auto", "none/fp8", "rot7", ""])
def test_only_a_single_codec_has_traits(codec):
    with pytest.raises(slimwire.ArgumentError, match=codec or "codec"):
        codec_info(codec)
