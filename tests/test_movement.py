"""Moving elements: exactly NumPy's result, in one kernel."""

import numpy as np
import pytest
from conftest import DTYPES, LAYOUTS, pairwise, random_array
from numpy.testing import assert_array_equal

import gridwarp as gw


def check(backend, function, *arrays):
    """`function(xp, *arrays)` uses NumPy or gridwarp as `xp`."""
    fused = gw.fuse(lambda *traced: function(gw, *traced))
    result = backend.run(fused, *arrays)
    assert_array_equal(result, function(np, *arrays), strict=True)
    assert len(backend.plan(fused, *arrays).kernels) == 1
    return result


@pairwise(
    shape=((-1,), (6, 4, 35), (35, 24), (2, 3, 2, 2, 5, 7), (1, 840, 1), (10, 84), (2, 12, 35)),
    layout=("planar", "channel_last_strides", "stepped", "cropped"),
    dtype=("uint8", "float16", "float32", "int64"),
)
def test_reshape_between_ranks_and_memory_orders(backend, rng, shape, layout, dtype):
    x = LAYOUTS[layout].store(random_array(rng, (2, 12, 5, 7), dtype))
    assert check(backend, lambda xp, x: xp.reshape(x, shape), x).flags.c_contiguous


@pairwise(
    axes=((0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (3, 2, 1, 0), (1, 0, 2, 3)),
    shape=((2, 3, 20, 36), (1, 64, 16, 32), (3, 21, 19, 3), (2, 150, 9, 17), (5, 2, 2, 4)),
    dtype=("bool", "bfloat16", "float32", "float64"),
)
def test_permute_dims(backend, rng, axes, shape, dtype):
    x = random_array(rng, shape, dtype)
    assert check(backend, lambda xp, x: xp.permute_dims(x, axes), x).flags.c_contiguous


@pytest.mark.parametrize("factor", [2, 3, 8])
def test_pixel_shuffle_and_back(backend, rng, factor):
    def shuffle(xp, x):
        blocks = xp.reshape(x, (2, 3, factor, factor, 9, 20))
        return xp.reshape(xp.permute_dims(blocks, (0, 1, 4, 2, 5, 3)), (2, 3, -1, 20 * factor))

    def unshuffle(xp, x):
        blocks = xp.reshape(x, (2, 3, 9, factor, 20, factor))
        return xp.reshape(xp.permute_dims(blocks, (0, 1, 3, 5, 2, 4)), (2, -1, 9, 20))

    x = random_array(rng, (2, 3 * factor**2, 9, 20))
    assert_array_equal(check(backend, unshuffle, check(backend, shuffle, x)), x)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1],
        np.s_[..., ::-1],
        np.s_[:, 1:-1:2, None, -3],
        np.s_[::-1, ::-2, 5:70:3],
        np.s_[None, ..., np.int64(0), :],
        np.s_[-1, 2, 33, ...],
        np.s_[:, -99:99],
    ],
)
def test_basic_indexing(backend, rng, key):
    check(backend, lambda xp, x: x[key], random_array(rng, (3, 6, 70)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("flip", (None,)),
        ("flip", ((0, -1),)),
        ("moveaxis", ((0, 1), (-1, 0))),
        ("expand_dims", ((0, -1),)),
        ("squeeze", (1,)),
        ("broadcast_to", ((2, 3, 5, 20),)),
    ],
)
def test_other_views(backend, rng, name, arguments):
    check(backend, lambda xp, x: getattr(xp, name)(x, *arguments), random_array(rng, (3, 1, 20)))


@pairwise(
    mode=("constant", "edge", "reflect", "symmetric", "wrap"),
    widths=(1, (0, 2), ((0, 0), (3, 1), (2, 40)), ((1, 0), (0, 0), (0, 0))),
    shape=((2, 5, 17), (1, 1, 2), (3, 20, 3)),
)
def test_pad(backend, rng, mode, widths, shape):
    check(backend, lambda xp, x: xp.pad(x, widths, mode), random_array(rng, shape, "int16"))


@pytest.mark.parametrize("values", [114, -0.5, (1, 2), ((1, 2), (3, np.nan))])
def test_pad_with_values(backend, rng, values):
    x = random_array(rng, (4, 19), "float16")
    check(backend, lambda xp, x: xp.pad(x, 2, constant_values=values), x)


@pairwise(
    axis=(0, 1, 2, -1),
    lengths=((1, 1, 1), (3, 5), (16, 0, 32), (100, 57, 99), (1, 2, 3, 4, 5, 6)),
    layout=("planar", "channel_last_strides"),
    dtype=("uint8", "float16", "float32"),
)
def test_concat_with_producers_and_consumers(backend, rng, axis, lengths, layout, dtype):
    def join(xp, parts):
        return xp.maximum(xp.concat([-parts[0], *parts[1:]], axis=axis), 0)

    parts = []
    for length in lengths:
        shape = [2, 8, 3, 20]
        shape[axis] = length
        parts.append(LAYOUTS[layout].store(random_array(rng, shape, dtype)))
    result = check(backend, join, parts)
    is_channel_last = layout != "planar" and (backend.storage == "buffer" or dtype == "uint8")
    assert (result.strides[1] == result.itemsize) == is_channel_last


def test_concat_of_mixed_orders_is_in_c_order_and_of_the_common_type(backend, rng):
    a = LAYOUTS["channel_last_strides"].store(random_array(rng, (2, 3, 4, 5), "uint8"))
    b = random_array(rng, (2, 6, 4, 5), "int8")
    assert check(backend, lambda xp, *xs: xp.concat(xs, axis=1), a, b).flags.c_contiguous
    check(backend, lambda xp, *xs: xp.concat(xs, axis=None), a, b)


def test_what_follows_a_concat_sees_its_indices(backend, rng):
    a, b, bias = (random_array(rng, shape) for shape in ((2, 3, 20), (2, 9, 20), (12, 1)))
    check(backend, lambda xp, a, b, bias: (xp.concat([a, b], axis=1) + bias)[:, ::-2], a, b, bias)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_stack_and_unstack(backend, rng, axis, count):
    parts = [random_array(rng, (5, 40)) for _ in range(count)]
    stacked = check(backend, lambda xp, parts: xp.stack(parts, axis=axis), parts)
    assert_array_equal(backend.run(gw.unstack, stacked, axis=axis), parts)


@pytest.mark.parametrize("sections", [3, [2, 7], (0, 5, 99), np.array([4])])
def test_split(backend, rng, sections):
    x = random_array(rng, (2, 12, 5))
    for function in (gw.split, gw.fuse(lambda x, axis: gw.split(x, sections, axis))):
        arguments = (sections,) if function is gw.split else ()
        results = function(backend.put(x), *arguments, axis=1)
        for result, expected in zip(results, np.split(x, sections, axis=1), strict=True):
            assert_array_equal(backend.get(result), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES[:-1])
@pytest.mark.buffers_only
def test_bits_are_moved_untouched(backend, rng, dtype):
    def move(xp, x):
        return xp.stack([xp.flip(x, 0), xp.permute_dims(x, (1, 0))], axis=-1)

    bits = rng.integers(0, 256, (64, 64 * np.dtype(dtype).itemsize), np.uint8)
    x = bits.view(dtype)
    assert backend.run(gw.fuse(lambda x: move(gw, x)), x).tobytes() == move(np, x).tobytes()


def test_large_results_are_streamed_correctly(backend, rng):
    x = random_array(rng, (2, 4, 512, 1024))
    check(backend, lambda xp, x: xp.permute_dims(x, (0, 2, 3, 1)), x)
    check(backend, lambda xp, x: xp.stack([x[:, :3], x[:, 1:], x[:, :3]], axis=-1), x)
    check(backend, lambda xp, x: xp.concat([x[..., :48], x[..., 5:21], x], axis=3), x)
