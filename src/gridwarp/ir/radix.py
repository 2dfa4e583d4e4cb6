"""Dividing indices by a number that is known only at run time."""

from typing import NamedTuple

from gridwarp.ir.dtypes import I64, U32
from gridwarp.ir.expr import Expr, high_product
from gridwarp.ir.launch import Fixed, Size


class Radix(NamedTuple):
    """The base of one digit of a number, with the multiplier and shift that divide by it."""

    base: Size
    multiplier: Size
    shift: Size

    def split(self, number: Expr) -> tuple[Expr, Expr]:
        """The quotient and the digit."""
        if isinstance(self.base, Fixed) or number.dtype is I64:
            quotient = number // self.base
        else:
            product = high_product(number.cast(U32) << 1, self.multiplier.cast(U32))
            quotient = (product >> self.shift.cast(U32)).cast(number.dtype)
        return quotient, number - quotient * self.base


def radix(base: int) -> Radix:
    if isinstance(base, Fixed):
        return Radix(base, None, None)
    # Exact for numbers below 2**31. The multiplier has 32 bits, and travels as a signed integer.
    shift = (base - 1).bit_length()
    return Radix(base, -(-(1 << 31 + shift) // base) - (1 << 32), shift)
