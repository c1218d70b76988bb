"""fp8's codes and scales, against the E4M3 of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from slimwire import decode, encode

E4M3, BLOCK, HEADER = ml_dtypes.float8_e4m3fn, 256, 32
MAGNITUDES = np.arange(127, dtype=np.uint8).view(E4M3).astype(np.float32)
TIES = (MAGNITUDES[:-1] + MAGNITUDES[1:]) / 2


def checked_codes_and_scales(values):
    """Each code must be the E4M3 of its value over the stored scale, and decode as their product."""
    frame, blocks = encode(values, "fp8"), -(-values.size // BLOCK)
    padded = -(-values.size // 4) * 4
    assert len(frame) == HEADER + padded + 4 * blocks + 4
    codes = np.frombuffer(frame, np.uint8, values.size, HEADER)
    scales = np.frombuffer(frame, "<f4", blocks, HEADER + padded)
    each = scales.repeat(BLOCK)[: values.size]
    want = (values / each).astype(E4M3)
    np.testing.assert_array_equal(codes, want.view(np.uint8))
    assert decode(frame).tobytes() == (want.astype(np.float32) * each).tobytes()
    assert np.isfinite(decode(frame)).all()
    return codes, scales


@pytest.mark.parametrize("scale", [1, 2.0**-100, 2.0**119])
def test_every_code_and_tie_and_their_neighbours(scale):
    points = np.concatenate([MAGNITUDES, TIES])
    points = np.concatenate([points, np.nextafter(points, np.float32(0)), np.nextafter(points, points.max())])
    blocks = np.resize(np.concatenate([points, -points]), (6, BLOCK - 1))
    # Each block's peak is the largest code, so its scale is a power of two and ties stay ties.
    values = np.insert(blocks, 100, 448, axis=1).ravel() * np.float32(scale)
    codes, scales = checked_codes_and_scales(values)
    assert (scales == scale).all()
    assert set(codes) == set(range(256)) - {0x7F, 0xFF}


@pytest.mark.parametrize("count", [1, 7, 255, 257, 100_003])
def test_the_scale_puts_a_block_s_peak_at_448(count):
    generator = np.random.default_rng(count)
    values = np.float32(generator.standard_normal(count) * 2 ** generator.uniform(-20, 0, count))
    _, scales = checked_codes_and_scales(values)
    peaks = np.maximum.reduceat(np.abs(values), np.arange(0, count, BLOCK))
    np.testing.assert_array_equal(scales, peaks / np.float32(448))


def test_values_down_to_2_to_the_minus_14_of_the_peak_keep_their_accuracy():
    values = np.float32(3.7 * 2 ** np.random.default_rng(0).uniform(-14, 0, (400, BLOCK)))
    values[:, :3] = 3.7, 3.7 * 2**-14, 0
    assert (np.abs(decode(encode(values, "fp8")) - values) <= values / 16).all()


def test_subnormal_and_huge_peaks():
    least, largest = 2.0**-149, np.finfo(np.float32).max
    peaks = np.concatenate([least * np.arange(1, 2000), 2.0 ** np.arange(-138, -110, 0.25), [0, largest]])
    checked_codes_and_scales(np.float32(peaks[:, None] * np.linspace(-1, 1, BLOCK)).ravel())
