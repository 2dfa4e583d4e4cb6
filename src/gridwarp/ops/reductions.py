"""What the reductions mean: a running state that takes the values of an axis in order."""

import math
from dataclasses import dataclass

from gridwarp.ir.dtypes import I64, DType
from gridwarp.ir.expr import Expr, Index, const, select, unequal
from gridwarp.ops import elementwise


@dataclass(frozen=True)
class Reduction:
    name: str  # sum, max, min, argmax or argmin.
    dtype: DType  # Of the values, which is no half type.

    @property
    def finds_index(self) -> bool:
        return self.name.startswith("arg")

    def start(self, index_type: DType) -> list[Expr]:
        dtype = self.dtype
        if self.name == "sum":
            return [const(0, dtype.carrier)]
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        worst = const(low if self.name.endswith("max") else high, dtype.carrier)
        return [worst, const(0, index_type)] if self.finds_index else [worst]

    def add(self, state: list[Expr], value: Expr, position: Index) -> list[Expr]:
        """A NaN wins, and of equal values the first."""
        if self.name == "sum":
            return [elementwise.add(state[0], value)]
        best = state[0]
        keeps = value <= best if self.name.endswith("max") else value >= best
        if self.dtype.is_float:
            keeps |= unequal(best, best)
        pairs = zip(state, (value, position), strict=False)
        return [select(keeps, old, new) for old, new in pairs]

    def finish(self, state: list[Expr]) -> Expr:
        return state[1].cast(I64) if self.finds_index else state[0]
