"""Conversions between stored elements and the float types that kernels compute in.

Inside a kernel, a value of a half type is either its stored bits or a float32 not yet rounded.
"""

import math
from typing import Literal, TypeAlias

from gridwarp.ir.dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I32,
    TRUTH,
    U16,
    U32,
    DType,
    arithmetic_type,
)
from gridwarp.ir.expr import (
    Expr,
    clamp,
    const,
    equal,
    float_to_half,
    floor,
    half_to_float,
    maximum,
    minimum,
    rint,
    select,
    unequal,
)

Rounding: TypeAlias = Literal["even", "up", "away", "trunc"]


def widen(element: Expr, stored: DType, dtype: DType) -> Expr:
    """The value of a stored element, as a float."""
    if element.dtype.is_float:
        pass
    elif stored is F16:
        element = half_to_float(element)
    elif stored is BF16:
        element = (element.cast(U32) << 16).bitcast(F32)
    return element.cast(dtype)


def settle(value: Expr, dtype: DType, rounding: Rounding = "even") -> Expr:
    """A float as a value of `dtype`. A half type's rounding waits until it is stored."""
    return _to_single(value) if dtype.is_half else narrow(value, dtype, rounding)


def as_stored(value: Expr, dtype: DType) -> Expr:
    """The element that stores a value of `dtype`."""
    return value if value.dtype is dtype.carrier else narrow(value, dtype)


def narrow(value: Expr, stored: DType, rounding: Rounding = "even") -> Expr:
    """The element that stores a float: rounded once, and saturated if an integer."""
    if stored is F16:
        return float_to_half(_to_single(value))
    if stored is BF16:
        return _float_to_bfloat(_to_single(value))
    if stored.is_float:
        return value.cast(stored)
    value = value.cast(arithmetic_type(value.dtype, stored))
    whole = round_and_saturate(value, stored, rounding)
    if stored.bits < 32:
        return whole.cast(I32).cast(stored.carrier)
    # A double cannot hold a 64-bit type's greatest value.
    high = stored.limits[1]
    return select(value >= high, high, whole.cast(stored))


def convert(element: Expr, source: DType, target: DType) -> Expr:
    """Store an element as another type. With one type, its bits are untouched."""
    if source is target:
        return element
    if source.is_float or target.is_float:
        return narrow(widen(element, source, arithmetic_type(source, target)), target)
    low, high = target.limits
    if low > source.limits[0]:
        element = maximum(element, low)
    if high < source.limits[1]:
        element = minimum(element, high)
    return element.cast(target.carrier)


def cast(value: Expr, source: DType, target: DType) -> Expr:
    """Change a value's type as `astype` does: floats are truncated, and integers wrap around."""
    if source is target:
        return as_stored(value, target)
    if target is BOOL:
        return truth_of(value, source).cast(BOOL.carrier)
    if not source.is_float and not target.is_float:
        return value.cast(target)
    working = F32 if target is F32 else arithmetic_type(source, target)
    return narrow(widen(value, source, working), target, "trunc")


def truth_of(value: Expr, dtype: DType) -> Expr:
    """Whether a value is not zero."""
    if value.op == "cast" and value.args[0].dtype is TRUTH:
        return value.args[0]
    return unequal(widen(value, dtype, F32) if dtype.is_half else value, 0)


def round_and_saturate(value: Expr, stored: DType, rounding: Rounding) -> Expr:
    """The nearest float that an integer type or bool can hold. NaN gives 0."""
    low, high = stored.limits
    if low < 0:
        value = select(equal(value, value), value, 0)
    value = clamp(value, low, high - (high >> 53))
    if rounding == "even" or stored is BOOL:
        return rint(value)
    if rounding == "trunc" and low == 0:
        return floor(value)
    if rounding == "up":
        return floor(value + 0.5)
    size = floor(abs(value) + 0.5 if rounding == "away" else abs(value))
    return select(value < 0, -size, size)


def _to_single(value: Expr) -> Expr:
    """Narrow a double by rounding to odd, so that a second rounding gives what one would have."""
    if value.dtype is F32:
        return value
    nearest = value.cast(F32)
    bits = nearest.bitcast(U32)
    toward_zero = select(abs(nearest.cast(F64)) > abs(value), bits - 1, bits)
    return select(unequal(nearest.cast(F64), value), toward_zero | 1, bits).bitcast(F32)


def _float_to_bfloat(value: Expr) -> Expr:
    bits = value.bitcast(U32)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    return (select(equal(value, value), rounded, 0x7FC00000) >> 16).cast(U16)


def rounded_to_half(value: Expr) -> Expr:
    """The nearest float32 that float16 holds. Adding a larger power of two drops the other bits."""
    size = abs(value)
    exponent = minimum(size, 2.0**16).bitcast(U32) & 0x7F800000
    larger = maximum((exponent + (13 << 23)).bitcast(F32), 0.5)
    rounded = size + larger - larger
    rounded = select(rounded > 65504, math.inf, rounded)
    return (rounded.bitcast(U32) | value.bitcast(U32) & 1 << 31).bitcast(F32)


def half_to_float_in_software(half: Expr) -> Expr:
    """`half_to_float` for a processor without the instruction."""
    bits = half.cast(U32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, const(224 << 23, U32), 112 << 23)
    subnormal = (size.cast(I32).cast(F32) * 2.0**-24).bitcast(U32)
    return (select(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16).bitcast(F32)


def float_to_half_in_software(value: Expr) -> Expr:
    """`float_to_half` for a processor without the instruction."""
    size = abs(value)
    bits = size.bitcast(U32)
    normal = minimum((bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00)
    subnormal = rint(minimum(size, 1) * 2.0**24).cast(I32).cast(U32)
    finite = select(size < 2.0**-14, subnormal, normal)
    sign = value.bitcast(U32) >> 16 & 0x8000
    return (select(equal(value, value), finite, 0x7E00) | sign).cast(U16)
