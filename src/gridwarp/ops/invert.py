"""Inverting a small matrix on the device that holds it."""

from collections.abc import Sequence
from typing import NamedTuple

from gridwarp.ir.convert import widen
from gridwarp.ir.dtypes import BF16, F16, F32, F64
from gridwarp.ir.expr import Expr, Index, const, select
from gridwarp.ir.storage import Strided
from gridwarp.ops.computed import Tensor

# A matrix is singular if its determinant is this small beside the terms that cancel in it: no
# more than the rounding of its entries, or of the sum, could leave.
_SINGULAR = {F16: 2**-9, BF16: 2**-6, F32: 2**-22}
_SINGULAR_OTHERWISE = 1e-14


class Invert(NamedTuple):
    """Tensors are (batch, rows, columns). An affine matrix leaves out its last row."""

    source: Tensor
    result: Strided

    def entries(self, sample: Index) -> list[list[Expr]]:
        """The rows of one inverse, or NaN throughout for a singular matrix."""
        _, height, width = self.source.shape
        rows = [
            [widen(self.source.load((sample, i, j)), self.source.dtype, F64) for j in range(width)]
            for i in range(height)
        ]
        if height < width:
            rows.append([const(j == height, F64) for j in range(width)])
        terms = _expansion(rows)
        determinant = sum(terms[1:], terms[0])
        magnitude = sum(map(abs, terms[1:]), abs(terms[0]))
        least = magnitude * _SINGULAR.get(self.source.dtype, _SINGULAR_OTHERWISE)
        divisor = select(abs(determinant) > least, determinant, float("nan"))
        return [[_cofactor(rows, j, i) / divisor for j in range(width)] for i in range(height)]


def _expansion(rows: Sequence[Sequence[Expr]]) -> list[Expr]:
    """The signed products whose sum is the determinant."""
    if len(rows) == 1:
        return [rows[0][0]]
    return [
        entry * term * (-1) ** column
        for column, entry in enumerate(rows[0])
        for term in _expansion(_minor(rows, 0, column))
    ]


def _cofactor(rows: Sequence[Sequence[Expr]], row: int, column: int) -> Expr:
    first, *others = _expansion(_minor(rows, row, column))
    return -sum(others, first) if (row + column) % 2 else sum(others, first)


def _minor(rows: Sequence[Sequence[Expr]], row: int, column: int) -> list[list[Expr]]:
    return [[*rest[:column], *rest[column + 1 :]] for i, rest in enumerate(rows) if i != row]
