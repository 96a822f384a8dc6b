"""The LLVM code of each vector operation gives what its NumPy body does."""

import numba
import numpy as np
import pytest

from streamcube.reduction import simd

load, store, spread = simd.vectors(np.float64, 4, step=4)
load_words, store_words, spread_words = simd.vectors(np.int32, 16)
_, store_floats, _ = simd.vectors(np.float32, 16)


def on_floats(rows, out):
    x, y = load(rows, 0), load(rows, 1)
    store(out, 0, simd.larger(x, y))
    store(out, 1, simd.where(x >= y, x - y, x / y))
    store(out, 2, simd.sqrt(abs(x)) * spread(3) + spread(simd.lane(y, 1)))
    return simd.bits(x > y), simd.lowest_bit(simd.bits(x >= y))


def on_words(rows, out):
    products = simd.dot_pairs(load_words(rows, 0), load_words(rows, 16))
    store_words(out, 0, products + spread_words(7) | spread_words(1 << 31))
    store_floats(out, 16, simd.to_float32(products))
    return simd.total(simd.to_float32(products))


STARTS = np.array([0, 11, 22, 33, 44, 60, 60, 60])


def on_a_square(rows, out):
    simd.transpose(rows, STARTS, 3, out.reshape(8, 8))


@pytest.mark.parametrize(
    ("function", "rows", "size"),
    [
        (on_floats, np.array([[np.nan, 2.5, -0.3, 9.0], [1.0, 2.5, np.nan, -4.0]]), 12),
        (on_words, np.random.default_rng(0).integers(-(2**14), 2**14, 64, "i2").view("i4"), 32),
        (on_a_square, np.arange(71.0), 64),
    ],
)
def test_compiled_operations_equal_their_numpy_bodies(function, rows, size):
    compiled, plain = np.zeros((2, size), rows.dtype)
    assert numba.njit(function)(rows, compiled) == function(rows, plain)
    np.testing.assert_array_equal(compiled, plain)
