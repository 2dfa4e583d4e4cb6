"""Generated shapes and strides: each operator matches the reference whatever the memory."""

import numpy as np
import reference
from conftest import dyadic, random_array
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference import assert_rounded, assert_same

# Most examples compile a kernel, so there are few and they have no deadline.
quick = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

generators = st.integers(0, 2**16).map(np.random.default_rng)
dtypes = st.sampled_from(["float32", "uint8", "float16", "float64"])
sampler_modes = st.sampled_from(["linear", "nearest", "cubic"])
paddings = st.sampled_from(["zeros", "border", "reflect", "symmetric", "wrap"])


def shapes(rank):
    return st.tuples(*[st.integers(1, 9)] * (rank - 1), st.integers(1, 70))


@st.composite
def strided(draw, shape, make):
    """A view of `make(some_shape)` whose axes are permuted, sliced, reversed or broadcast."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3, 0])) for _ in shape]
    margins = [draw(st.integers(0, 1)) for _ in shape]
    lengths = [m + max(n * abs(s), 1) for n, s, m in zip(shape, steps, margins, strict=True)]
    view = make([lengths[axis] for axis in order]).transpose(np.argsort(order))
    view = view[tuple(slice(margin, None) for margin in margins)]
    view = view[tuple(slice(None, None, step or 1) for step in steps)]
    return np.broadcast_to(view, shape) if 0 in steps else view


def draw_input(data, rng, rank):
    shape = (data.draw(st.integers(1, 3)), data.draw(st.integers(1, 9)), *data.draw(shapes(rank)))
    dtype = data.draw(dtypes)
    return data.draw(strided(shape, lambda lengths: random_array(rng, lengths, dtype)))


@quick
@given(
    data=st.data(),
    rng=generators,
    rank=st.integers(1, 3),
    mode=st.sampled_from(["linear", "nearest", "cubic", "area", "lanczos"]),
)
def test_resize(backend, data, rng, rank, mode):
    x, size = draw_input(data, rng, rank), data.draw(shapes(rank))
    result = backend.resize(x, size, mode=mode, layout="NC" + "DHW"[-rank:])
    assert_rounded(result, reference.resize(x, size, mode), x)


@quick
@given(
    data=st.data(),
    rng=generators,
    rank=st.integers(2, 3),
    mode=sampler_modes,
    padding=paddings,
    aligned=st.booleans(),
)
def test_grid_sample(backend, data, rng, rank, mode, padding, aligned):
    x = draw_input(data, rng, rank)
    shape = (len(x), *data.draw(shapes(rank)), rank)
    grid = data.draw(strided(shape, lambda lengths: dyadic(rng, lengths, 2, 512)))
    options = {"mode": mode, "padding": padding, "align_corners": aligned}
    expected = reference.grid_sample(x, grid, **options)
    assert_rounded(backend.grid_sample(x, grid, **options), expected, x)


@quick
@given(data=st.data(), rng=generators, rank=st.integers(2, 3), mode=sampler_modes, padding=paddings)
def test_warp(backend, data, rng, rank, mode, padding):
    x = draw_input(data, rng, rank)
    shape = (len(x), rank, *data.draw(shapes(rank)))
    flow = data.draw(strided(shape, lambda lengths: dyadic(rng, lengths, 6, 16)))
    options = {"flow": flow, "indexing": "ij", "mode": mode, "padding": padding}
    assert_rounded(backend.warp(x, **options), reference.warp(x, **options), x)


@quick
@given(rng=generators, lengths=shapes(2), size=shapes(2), batch=st.integers(2, 4))
def test_samples_of_a_batch_are_independent(backend, rng, lengths, size, batch):
    x = random_array(rng, (batch, 3, *lengths))
    grid = random_array(rng, (batch, *size, 2))
    assert_same(backend.resize(x, size)[-1:], backend.resize(x[-1:], size))
    assert_same(backend.grid_sample(x, grid)[-1:], backend.grid_sample(x[-1:], grid[-1:]))


@quick
@given(lengths=shapes(2), size=shapes(2), value=st.integers(0, 255))
def test_flat_picture_stays_flat(backend, lengths, size, value):
    x = np.full((*lengths, 3), value, np.uint8)
    np.testing.assert_array_equal(backend.resize(x, size, mode="lanczos", layout="HWC"), value)
