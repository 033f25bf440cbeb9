import inspect

import numpy as np
import pytest

from patchprior.backends.cpu import simd
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.sorting import build_sorting_network, sort_lanes


def run_all_primitives(data, offsets, output):
    a = simd.load(data, 3)
    b = simd.load(data, 20)
    quads = simd.gather_quads(data, 2, simd.load(offsets, 0))
    window = simd.slide_window(simd.slide_window(simd.slide_window(simd.create_window(2), a, 1.0), b, 2.0), a * b, 0.5)
    results = (
        (a + b) * 0.5 - 2 / b,
        simd.where((a < b) & (a >= -0.5) | (b > 1), a, 7.0),
        simd.minimum(a, b) + simd.maximum(a, 0.25),
        simd.sqrt(abs(a)) + simd.floor(b),
        simd.from_bits(simd.to_bits(a) >> 4 << 4 | simd.to_int(abs(b) * 3)),
        simd.splat(simd.reduce_sum(a))
        + (
            simd.pack_mask_bits(a > b)
            + simd.reduce_min(simd.load(offsets, 0))
            + 1 * simd.reduce_any(a > 100)
            + 2 * simd.reduce_any(a > 0)
        ),
        simd.sum_trailing_lanes(a, b, 5),
        simd.select_even_lanes(a, b) - 3 * simd.select_odd_lanes(a, b),
        simd.interleave_low(a, b) - 3 * simd.interleave_high(a, b),
        simd.concat_low_halves(a, b) - 3 * simd.concat_high_halves(a, b) + 5 * simd.concat_middle_halves(a, b),
        quads[0] + 2 * quads[1] + 3 * quads[2] + 4 * quads[3],
        window[0] + 3 * window[1],
        simd.load_block(data, 5, 9),
    )
    for row in range(len(results)):
        simd.store(output, row, 1, results[row])
    for start in range(2):
        simd.accumulate_block(output[len(results)], start, 4, a)


def test_compiled_primitives_match_numpy_implementations(rng):
    data = rng.normal(size=64).astype(np.float32)
    offsets = rng.integers(0, 58, 16, np.int32)
    compiled, expected = np.zeros((2, 14, 18), np.float32)
    kernel(run_all_primitives)(data, offsets, compiled)
    run_all_primitives(data, offsets, expected)
    assert expected[:, 1:17].any(axis=1).all()
    np.testing.assert_allclose(compiled, expected, rtol=1e-5, atol=1e-5)


def test_exp2_is_within_tolerance_and_clamps_exponent():
    exponents = np.linspace(-60, 0, 4001, dtype=np.float32)

    @kernel
    def apply_exp2(values):
        for offset in range(0, len(values), simd.LANES):
            simd.store(values, offset, simd.exp2(simd.load(values, offset)))

    values = np.concatenate([exponents, [3, -1e30, -np.inf] * 5], dtype=np.float32)
    apply_exp2(values)
    np.testing.assert_allclose(values, 2.0 ** np.concatenate([exponents, [0, -60, -60] * 5]), rtol=0.007)


@pytest.mark.parametrize(("length", "output_count"), [(1, 1), (3, 1), (11, 3), (16, 16), (47, 15), (79, 31)])
def test_sorting_network_sorts_smallest_items(rng, length, output_count):
    items = rng.integers(0, 50, (length, simd.LANES), np.int32)
    expected = np.sort(items, axis=0)[:output_count]
    inspect.unwrap(sort_lanes)(items, build_sorting_network(length, output_count))
    np.testing.assert_array_equal(items[:output_count], expected)
