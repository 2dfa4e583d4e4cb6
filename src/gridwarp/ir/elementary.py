"""Elementary functions as formulas: they vectorise, unlike C's, and are accurate, unlike GLSL's.

Each is good to a few units in the last place, and keeps C's special cases.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache

from gridwarp.ir.dtypes import F32, F64, UNSIGNED, DType
from gridwarp.ir.expr import (
    Expr,
    clamp,
    const,
    elementary,
    equal,
    floor,
    fma,
    rint,
    select,
    unequal,
)

LIBRARY_FUNCTIONS = frozenset(
    {"sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "fmod", "hypot"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh", "erf"}
)
WORK_IN_DOUBLE = ("sin", "cos", "tan", "pow")  # Their float32 formulas do.

_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_EXP_TERMS = {F32: 7, F64: 13}
_LOG_TERMS = {F32: 4, F64: 10}
_ATAN_TERMS = {F32: 11, F64: 25}
# The high part of ln 2 is short, so that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4
# The first 196 bits of the fraction 2 / pi, which is four times the turns in a radian.
_TURNS_A_RADIAN, _TURN_BITS = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041F, 196
_CHUNK_BITS = 28
_ERF_TAIL = (0.9, 4.0)  # Beyond it, erf is 1 in float32.


def in_software(name: str, dtype: DType) -> Callable[..., Expr] | None:
    formulas = _FORMULAS if dtype is F64 else _FORMULAS | _SINGLE_FORMULAS
    return formulas.get(name)


def _polynomial(x: Expr, coefficients: Iterable[float]) -> Expr:
    """The constant coefficient comes first."""
    *lower, highest = coefficients
    total = const(highest, x.dtype)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def _power_of_two(exponent: Expr) -> Expr:
    """Adding 2**bits leaves a whole number in a float's low bits, with no conversion."""
    dtype, bits = exponent.dtype, _FRACTION_BITS[exponent.dtype]
    biased = exponent + ((1 << bits) + _BIAS[dtype])
    return (biased.bitcast(UNSIGNED[dtype.size]) << bits).bitcast(dtype)


def _exponential(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Three numbers such that exp(x) = (1 + a) * b * c. Two scales reach the subnormals."""
    limit = _BIAS[x.dtype]
    x = select(equal(x, x), clamp(x, -limit, limit), x)
    exponent = rint(x * (1 / math.log(2)))
    rest = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, x))
    series = (1 / math.factorial(n) for n in range(2, _EXP_TERMS[x.dtype] + 1))
    excess = fma(rest * rest, _polynomial(rest, series), rest)
    half = rint(exponent * 0.5)
    return excess, _power_of_two(half), _power_of_two(exponent - half)


def _exp(x: Expr) -> Expr:
    excess, first, second = _exponential(x)
    return fma(excess, first, first) * second


def _expm1(x: Expr) -> Expr:
    excess, first, second = _exponential(x)
    scale = first * second
    return select(equal(x, 0), x, select(x > 40, _exp(x), fma(excess, scale, scale - 1)))


def _tanh(x: Expr) -> Expr:
    grown = _expm1(2 * abs(x))
    return _with_sign_of(x, select(abs(x) > 20, 1, grown / (grown + 2)))


def _log(x: Expr, base: float = math.e) -> Expr:
    dtype, bits, bias = x.dtype, _FRACTION_BITS[x.dtype], _BIAS[x.dtype]
    word = UNSIGNED[dtype.size]
    is_subnormal = x < 2.0 ** (1 - bias)
    normal = select(is_subnormal, x * 2.0**bits, x).bitcast(word)
    # Split off a power of two that leaves a mantissa between the roots of 1/2 and 2.
    biased = normal + int((2 - math.sqrt(2)) * 2**bits) >> bits
    mantissa = (normal - (biased << bits) + (bias << bits)).bitcast(dtype)
    exponent = (biased | bias + bits << bits).bitcast(dtype) - (2**bits + bias)
    exponent = select(is_subnormal, exponent - bits, exponent)

    excess = mantissa - 1
    ratio = excess / (mantissa + 1)
    square = ratio * ratio
    series = _polynomial(square, (2 / (2 * n + 3) for n in range(_LOG_TERMS[dtype])))
    small = fma(ratio, fma(square, series, -excess), excess)
    value = fma(exponent, _LN2_HIGH, fma(exponent, _LN2_LOW, small))
    if base == 2:  # Exact for its powers.
        value = fma(small, 1 / math.log(2), exponent)
    elif base != math.e:
        value = value / math.log(base)
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), value, special)


def _log1p(x: Expr) -> Expr:
    total = x + 1
    lost = select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return select(equal(total, 1), x, _log(total) + lost)


def _pow(base: Expr, exponent: Expr) -> Expr:
    """In double precision, since the logarithm's error is multiplied by the exponent."""
    size = _exp(exponent.cast(F64) * _log(abs(base).cast(F64))).cast(F32)
    size = select(equal(exponent, 0) | equal(base, 1), 1, size)
    size = select(equal(base, -1) & equal(abs(exponent), math.inf), 1, size)
    is_odd = equal(exponent - 2 * floor(exponent * 0.5), 1)
    has_no_root = (base < 0) & (base > -math.inf) & unequal(floor(exponent), exponent)
    return select(has_no_root, math.nan, select(is_odd, _with_sign_of(base, size), size))


def _turns(angle: Expr) -> Expr:
    """A float32 angle in turns, from -1/2 to 1/2. Each product is exact, however large."""
    turns, wide = const(0, F64), angle.cast(F64)
    for shift in range(_TURN_BITS - _CHUNK_BITS, -1, -_CHUNK_BITS):
        chunk = _TURNS_A_RADIAN >> shift & (1 << _CHUNK_BITS) - 1
        product = wide * math.ldexp(chunk, shift - _TURN_BITS - 2)
        turns += product - rint(product)
    return turns - rint(turns)


def _sine_of_turns(turns: Expr) -> Expr:
    """For up to a quarter turn either way."""
    angle = turns * math.tau
    series = ((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
    return (angle * _polynomial(angle * angle, series)).cast(F32)


def _sin(x: Expr) -> Expr:
    turns = _turns(x)
    mirrored = select(turns < 0, -0.5 - turns, 0.5 - turns)
    return select(equal(x, 0), x, _sine_of_turns(select(abs(turns) > 0.25, mirrored, turns)))


def _cos(x: Expr) -> Expr:
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _atan(x: Expr) -> Expr:
    """Above 1/2, the angle is measured from an eighth of a turn, and above 2 from a quarter."""
    size = abs(x)
    is_low, is_high = size < 0.5, size > 2
    ratio = select(is_low, size, select(is_high, -1, size - 1)) / select(
        is_low, 1, select(is_high, size, size + 1)
    )
    square = ratio * ratio
    series = ((-1) ** n / (2 * n + 1) for n in range(1, _ATAN_TERMS[x.dtype] + 1))
    angle = fma(ratio * square, _polynomial(square, series), ratio)
    eighths = select(is_low, const(0, x.dtype), select(is_high, const(2, x.dtype), 1))
    return _with_sign_of(x, fma(eighths, math.pi / 4, angle))


def _atan2(y: Expr, x: Expr) -> Expr:
    is_diagonal = equal(abs(x), abs(y))  # Also two zeros, or two infinities.
    angle = _atan(select(is_diagonal, select(equal(y, 0), const(0, y.dtype), 1), abs(y / x)))
    is_left = _with_sign_of(x, const(1, x.dtype)) < 0
    return _with_sign_of(y, select(is_left, math.pi - angle, angle))


def _other_side(x: Expr) -> Expr:
    """Of a right triangle whose hypotenuse is 1."""
    return elementary("sqrt", (1 - x) * (1 + x))


def _hypot(a: Expr, b: Expr) -> Expr:
    """Very large and very small sides are scaled, so that their squares stay in range."""
    step = 2.0 ** (_BIAS[a.dtype] * 2 // 3)
    size = abs(a) + abs(b)
    scale = select(size > step**0.5, 1 / step, select(size < step**-0.5, const(step, a.dtype), 1))
    x, y = a * scale, b * scale
    length = elementary("sqrt", fma(x, x, y * y)) / scale
    return select(equal(abs(a), math.inf) | equal(abs(b), math.inf), math.inf, length)


def _erf(x: Expr) -> Expr:
    start, end = _ERF_TAIL
    size = select(equal(x, x), clamp(abs(x), 0, end), x)
    terms = range(10)
    series = (2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in terms)
    near = size * _polynomial(size * size, series)
    far = 1 - _exp(_polynomial(size - start, _log_erfc_fit()))
    return _with_sign_of(x, select(size < start, near, far))


@cache
def _log_erfc_fit() -> list[float]:
    from numpy.polynomial import Chebyshev, Polynomial

    start, end = _ERF_TAIL

    def log_erfc(distances: Iterable[float]) -> list[float]:
        return [math.log(math.erfc(start + distance)) for distance in distances]

    fit = Chebyshev.interpolate(log_erfc, 9, (0, end - start))  # type: ignore[arg-type]
    return [float(coefficient) for coefficient in fit.convert(kind=Polynomial).coef]


def _with_sign_of(signed: Expr, size: Expr) -> Expr:
    word = UNSIGNED[size.dtype.size]
    return (size.bitcast(word) | signed.bitcast(word) & 1 << word.bits - 1).bitcast(size.dtype)


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda x: _log(x, 2),
    "log10": lambda x: _log(x, 10),
    "tanh": _tanh,
    "atan": _atan,
    "atan2": _atan2,
    "asin": lambda x: _atan(x / _other_side(x)),
    "acos": lambda x: _atan2(_other_side(x), x),
    "hypot": _hypot,
}
_SINGLE_FORMULAS: dict[str, Callable[..., Expr]] = {
    "pow": _pow,
    "erf": _erf,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
}
