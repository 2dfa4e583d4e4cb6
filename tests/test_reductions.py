"""Reductions against NumPy in float64."""

import numpy as np
import pytest
from conftest import LAYOUTS, pairwise, random_array
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gridwarp as gw

SHAPES = ((2, 3, 9, 20), (3, 19, 5, 4), (1, 2, 37, 300), (1100, 2, 3, 5), (1, 1, 1, 1))
AXES = (0, 1, -1, (2, 3), (0, 2), None)
ORDERS = ("planar", "channel_last_strides", "stepped")


@pairwise(
    name=("sum", "mean"),
    shape=SHAPES,
    axis=AXES,
    layout=ORDERS,
    dtype=("float16", "float32", "float64"),
    keepdims=(False, True),
)
def test_sums_of_floats(backend, rng, name, shape, axis, layout, dtype, keepdims):
    x = LAYOUTS[layout].store(random_array(rng, shape, dtype))
    expected, size = (getattr(np, name)(a, axis, float, keepdims=keepdims) for a in (x, abs(x)))
    result = backend.run(getattr(gw, name), x, axis, keepdims=keepdims)
    assert (result.dtype, result.shape) == (x.dtype, expected.shape)
    summing = 8 * np.finfo(np.promote_types(dtype, "f4")).eps * size
    assert (abs(result - expected) <= summing + np.spacing(abs(result))).all()


@pairwise(shape=SHAPES, axis=AXES, dtype=("bool", "uint8", "int16", "int64"))
def test_sums_of_integers_are_exact(backend, rng, shape, axis, dtype):
    x = random_array(rng, shape, dtype)
    assert_array_equal(backend.run(gw.sum, x, axis), np.asarray(x.sum(axis)), strict=True)


@pairwise(
    name=("max", "min", "argmax", "argmin"),
    shape=SHAPES,
    axis=(0, 1, -1, None),
    layout=ORDERS,
    dtype=("bool", "uint8", "int64", "float16", "float32"),
)
def test_extremes_with_ties_and_nans(backend, rng, name, shape, axis, layout, dtype):
    x = rng.integers(0, 5, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(shape) < 0.01] = rng.choice([np.nan, -np.inf, np.inf])
    x = LAYOUTS[layout].store(x)
    expected = np.asarray(getattr(np, name)(x, axis))
    assert_array_equal(backend.run(getattr(gw, name), x, axis), expected, strict=True)


def test_the_first_nan_or_infinity_is_found(backend):
    x = np.full((3, 2000), -np.inf, np.float32)
    x[1, [700, 1500]], x[2, [5, 9]] = np.nan, (np.inf, np.nan)
    for length in (4, 20, 2000):
        assert_array_equal(backend.run(gw.argmax, x[:, :length], 1), x[:, :length].argmax(1))


def test_a_long_sum_does_not_drift(backend):
    x = np.full(20_000_003, 0.1, np.float32)
    assert_allclose(backend.run(gw.sum, x), x.sum(dtype=float), rtol=1e-5)


def test_the_type_of_a_sum_or_a_mean(backend):
    x = np.full((2, 300), 200, np.uint8)
    assert_array_equal(backend.run(gw.sum, x, 1, dtype="uint8"), x.sum(1, np.uint8), strict=True)
    assert_array_equal(backend.run(gw.mean, x, 1), np.float32([200, 200]), strict=True)


@pairwise(shape=SHAPES, axis=(0, 1, -1, (2, 3)), layout=ORDERS, dtype=("float32", "float64"))
def test_softmax(backend, rng, shape, axis, layout, dtype):
    x = LAYOUTS[layout].store(random_array(rng, shape, dtype) * 4 + 1000)
    expected = special.softmax(x.astype(float), axis)
    assert_allclose(backend.run(gw.softmax, x, axis), expected, rtol=40 * np.finfo(dtype).eps)


@pytest.mark.parametrize("channels", [3, 21])
@pytest.mark.buffers_only
def test_normalising_along_planar_channels_is_one_kernel(backend, rng, channels):
    def standardise(xp, x):
        centred = x - xp.mean(x, 1, keepdims=True)
        return centred / xp.sqrt(xp.mean(centred * centred, 1, keepdims=True) + 0.01)

    x, fused = random_array(rng, (2, channels, 9, 20)), gw.fuse(lambda x: standardise(gw, x))
    assert_allclose(backend.run(fused, x), standardise(np, x.astype(float)), atol=1e-5)
    assert len(backend.plan(fused, x).kernels) == 1
    assert len(backend.plan(gw.fuse(lambda x: gw.softmax(x, 1)), x).kernels) == 1


def test_empty_axes(backend):
    x = np.zeros((3, 0), np.float32)
    assert backend.run(gw.sum, x, 1).tolist() == [0, 0, 0]
    assert np.isnan(backend.run(gw.mean, x, 1)).all()
    assert backend.run(gw.max, x, 0).shape == (0,)
    assert backend.run(gw.softmax, x).shape == (3, 0)
