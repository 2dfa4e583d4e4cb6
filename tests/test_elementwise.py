"""Elementwise functions against NumPy, SciPy and PyTorch in float64."""

import numpy as np
import pytest
import torch
from conftest import DTYPES, INTEGERS, pairwise, random_array
from numpy.testing import assert_array_equal
from scipy import special
from torch.nn import functional

import gridwarp as gw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, np.inf, -np.inf, np.nan]
EXACT = "negative positive abs sign square reciprocal sqrt floor ceil trunc round"
TESTS = "isnan isinf isfinite logical_not"
ELEMENTARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan tanh"
ARITHMETIC = "add subtract multiply floor_divide remainder maximum minimum"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
ACTIVATIONS = "relu relu6 sigmoid silu softplus hardsigmoid hardswish"
LOGIC = "logical_and logical_or logical_xor"
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"


def floats(rng, dtype):
    """Special values, ordinary ones, and every magnitude from the subnormal to the greatest."""
    info = np.finfo(dtype)
    sizes = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, 4000)
    ordinary = [rng.normal(0, spread, 4000) for spread in (1, 5, 60, 500)]
    return np.concatenate([SPECIAL, *ordinary, sizes, -sizes]).astype(dtype)


def integers(rng, dtype):
    info = np.iinfo(dtype)
    ends = [0, 1, 2, 7, 63, 64, info.max, info.min, *([-1, -2, -7] if info.min else [])]
    return np.array([*ends, *rng.integers(info.min, info.max, 20, dtype).tolist()], dtype)


def promised(backend, x, expected):
    """Where a result is promised: everywhere, but for subnormals on an OpenGL that flushes them."""
    info = np.finfo(x.dtype)
    least = np.full(1, info.smallest_subnormal)
    if backend.name != "opengl" or backend.run(gw.add, least, least)[0]:
        return np.ones(expected.shape, bool)
    sizes = np.abs(np.broadcast_arrays(x, expected))
    return ~((sizes > 0) & (sizes < info.smallest_normal)).any(0)


def assert_within_ulps(actual, exact, ulps):
    expected = exact.astype(actual.dtype)
    is_plain = np.isfinite(expected) & (expected != 0)
    assert_array_equal(actual[~np.isfinite(expected)], expected[~np.isfinite(expected)])
    assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    errors = np.abs(actual - exact)[is_plain] / np.spacing(np.abs(expected[is_plain]))
    assert np.nanmax(errors) <= ulps
    assert (np.abs(actual[expected == 0]) <= np.finfo(actual.dtype).smallest_subnormal).all()
    assert not np.isnan(actual[is_plain]).any()


def all_of(backend, names, *operands):
    """Several functions' results from one call."""
    functions = [getattr(gw, name) for name in names]
    results = backend.run(gw.fuse(lambda *xs: [f(*xs) for f in functions]), *operands)
    return zip(names, results, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_exact_functions_of_floats(backend, rng, dtype):
    x = floats(rng, dtype)
    for name, result in all_of(backend, f"{EXACT} {TESTS}".split(), x):
        expected = getattr(np, name)(x)
        kept = promised(backend, x, expected)
        assert_array_equal(result[kept], expected[kept], strict=True, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*ELEMENTARY.split(), "erf"])
@pytest.mark.may_refuse(opengl="no (sin|cos|tan|erf) in float64")
def test_elementary_functions(backend, rng, name, dtype):
    x = floats(rng, dtype)
    exact = special.erf(x.astype(float)) if name == "erf" else getattr(np, name)(x.astype("g"))
    kept = promised(backend, x, exact)
    assert_within_ulps(backend.run(getattr(gw, name), x)[kept], exact[kept], 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot"])
@pytest.mark.may_refuse(opengl="no pow in float64")
def test_elementary_functions_of_two(backend, rng, name, dtype):
    values = np.array([*SPECIAL, *rng.normal(0, 6, 60), 1e30, -1e30], dtype)
    a, b = values[:, None], values
    exact = getattr(np, name)(a.astype("g"), b.astype("g"))
    kept = promised(backend, a, exact)
    assert_within_ulps(backend.run(getattr(gw, name), a, b)[kept], exact[kept], 4)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 7, 0.5, -0.5, -1, 2.2])
def test_powers_by_a_number(backend, rng, exponent):
    x = rng.uniform(0.1, 9, 100).astype(np.float32)
    exact = x.astype(float) ** float(np.float32(exponent))
    assert_within_ulps(backend.run(gw.pow, x, exponent), exact, 4)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ACTIVATIONS.split()]
    + [("gelu", {}), ("gelu", {"approximate": "tanh"})]
    + [("leaky_relu", {"negative_slope": 0.2}), ("elu", {"alpha": 0.7})],
)
def test_activations(backend, rng, name, options):
    x = np.array([np.nan, 0, -200, 200, *rng.normal(0, 4, 2000)], np.float32)
    expected = getattr(functional, name)(torch.from_numpy(x).double(), **options)
    result = backend.run(getattr(gw, name), x, **options)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=5e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_floats(backend, rng, dtype):
    values = np.array([*SPECIAL, 0.1, *rng.normal(0, 6, 40)], dtype)
    names = f"{ARITHMETIC} divide {COMPARISONS} {LOGIC}".split()
    for name, result in all_of(backend, names, values[:, None], values):
        expected = getattr(np, name)(values[:, None], values)
        assert_array_equal(result, expected, strict=True, err_msg=name)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "int64", "uint64"])
def test_integers_are_exact_and_wrap_around(backend, rng, dtype):
    values = integers(rng, dtype)
    names = f"{ARITHMETIC} {COMPARISONS} {LOGIC} {BITWISE}".split()
    for name, result in all_of(backend, names, values[:, None], values):
        expected = getattr(np, name)(values[:, None], values)
        assert_array_equal(result, expected, strict=True, err_msg=name)
    names = ["negative", "abs", "sign", "square", "bitwise_invert", "round", "isnan"]
    for name, result in all_of(backend, names, values):
        assert_array_equal(result, getattr(np, name)(values), strict=True, err_msg=name)
    exponents = values[values >= 0]
    assert_array_equal(
        backend.run(gw.pow, values[:, None], exponents), values[:, None] ** exponents
    )


def test_bools(backend):
    a, b = np.array([[False], [True]]), np.array([False, True])
    names = f"add multiply maximum bitwise_and bitwise_xor {COMPARISONS} {LOGIC}".split()
    for name, result in all_of(backend, names, a, b):
        assert_array_equal(result, getattr(np, name)(a, b), strict=True, err_msg=name)
    assert_array_equal(backend.run(gw.bitwise_invert, b), ~b, strict=True)


@pytest.mark.parametrize(
    ("left", "right", "function", "expected"),
    [
        ("uint8", 255, gw.divide, "float32"),
        ("uint8", 1000, gw.divide, "float32"),
        ("int64", 2, gw.divide, "float64"),
        ("uint8", 1, gw.add, "uint8"),
        ("uint8", 1.0, gw.add, "float32"),
        ("bool", True, gw.add, "bool"),
        ("bool", 1, gw.add, "int64"),
        ("float16", 0.5, gw.multiply, "float16"),
        ("float32", np.float64(0.5), gw.multiply, "float32"),
        ("uint8", "int8", gw.add, "int16"),
        ("uint32", "int8", gw.add, "int64"),
        ("int64", "float32", gw.add, "float32"),
        ("float16", "bfloat16", gw.add, "float32"),
        ("float32", "float64", gw.add, "float64"),
        ("bool", "uint16", gw.multiply, "uint16"),
    ],
)
def test_result_types(left, right, function, expected):
    other = np.ones(3, right) if isinstance(right, str) else right
    assert function(np.ones(3, left), other).dtype == expected


def test_comparisons_with_numbers_that_the_type_cannot_hold(backend):
    x = np.array([0, 44, 255], np.uint8)
    results = backend.run(gw.fuse(lambda x: (x < 300, x == 300, x > -1, x >= 44.5)), x)
    assert_array_equal(results, [x < 300, x == 300, x > -1, x >= 44.5])
    assert backend.run(gw.equal, np.array([0.1], np.float16), 0.1).all()


@pairwise(source=DTYPES, target=DTYPES)
def test_astype(backend, rng, source, target):
    x = random_array(rng, 70, source)
    if source not in (*INTEGERS, "bool"):
        x = (np.abs(x.astype(float)) * 100 if target.startswith("u") else x * 100).astype(source)
    assert_array_equal(backend.run(gw.astype, x, target), x.astype(target), strict=True)


@pytest.mark.on_every_backend
def test_rounding_to_float16(backend):
    """Every value, every tie between two, and the float32 values on either side of each tie."""
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + np.minimum(halves[1:], 65536)) / 2
    x = np.concat([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.resize(np.concat([x, -x, np.float32([3e38, np.nan])]), (512, 512))
    there_and_back = gw.fuse(lambda x: (x.astype("float16"), x.astype("float16").astype("f4")))
    for result in backend.run(there_and_back, x):
        assert_array_equal(result, x.astype(np.float16))
        assert_array_equal(np.signbit(result), np.signbit(x))


def test_astype_saturates_floats_that_an_integer_cannot_hold(backend):
    x = np.array([np.nan, -np.inf, -200.9, -1.9, 1.9, 300, np.inf], np.float32)
    assert backend.run(gw.astype, x, "int8").tolist() == [0, -128, -128, -1, 1, 127, 127]
    assert backend.run(gw.astype, x, "uint8").tolist() == [0, 0, 0, 0, 1, 255, 255]


def test_half_values_stay_float32_inside_a_kernel_until_astype(backend):
    x = np.array([1, 60000], np.float16)
    unrounded = gw.fuse(lambda x: (x * 2 + 2.0**-12) / 2 - x)
    assert backend.run(unrounded, x).tolist() == [2.0**-13, 0]
    rounded = gw.fuse(lambda x: gw.astype(x * 2 + 2.0**-12, x.dtype) / 2 - x)
    assert backend.run(rounded, x).tolist() == [0, np.inf]


def test_where_and_clip(backend, rng):
    x, low = np.array([np.nan, *rng.normal(size=40)], np.float32), np.float32([[-1], [0.5]])
    assert_array_equal(backend.run(gw.where, x > 0, x, low), np.where(x > 0, x, low), strict=True)
    assert backend.run(gw.where, x > 0, 1, 0.5).dtype == np.float32
    for bounds in ((low, 1), (None, 0.25), (0, None), (None, None), (1, -1)):
        assert_array_equal(backend.run(gw.clip, x, *bounds), np.clip(x, *bounds), strict=True)
    levels = np.array([0, 9, 255], np.uint8)
    assert_array_equal(backend.run(gw.clip, levels, -5, 1000), levels, strict=True)


def test_constant_arrays(backend):
    x = np.zeros((3, 5), np.int16)
    results = backend.run(gw.fuse(lambda x: (gw.ones_like(x), gw.full_like(x, 2.5, dtype="f4"))), x)
    assert_array_equal(results[0], np.ones_like(x), strict=True)
    assert_array_equal(results[1], np.full((3, 5), 2.5, np.float32), strict=True)


def test_arrays_with_no_axes_or_no_elements(backend):
    assert_array_equal(backend.run(gw.add, np.array(2.0), 1), np.array(3.0), strict=True)
    assert backend.run(gw.add, np.ones((3, 1)), np.ones(0)).shape == (3, 0)
