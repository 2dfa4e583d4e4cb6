"""Storing a computed tensor: every fused kernel that no sampler's schedule leads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gridwarp.ir.expr import Expr
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Size
from gridwarp.ir.storage import Strided
from gridwarp.ops.computed import Computed, Indices, write


class Sweep(NamedTuple):
    """An axis that one thread takes whole, to compute once what is the same along it."""

    axis: Fixed
    length: Size
    hoisted: tuple[Computed, ...]  # Each is `Given` to those after it, and to the map's value.


class Map(NamedTuple):
    value: Computed
    result: Strided
    sweep: Sweep | None = None

    @property
    def formulas(self) -> tuple[Computed, ...]:
        return (self.value, *(() if self.sweep is None else self.sweep.hoisted))

    def with_formulas(self, change: Callable[[Computed], Computed]) -> "Map":
        value, *hoisted = map(change, self.formulas)
        sweep = None if self.sweep is None else self.sweep._replace(hoisted=tuple(hoisted))
        return Map(value, self.result, sweep)

    def compute(self, kernel: Kernel, indices: Indices) -> None:
        """Write some elements, or with a sweep, the whole axis through each."""
        if self.sweep is None:
            write(kernel, self.result, self.value, indices, ())
            return
        axis, length, hoisted = self.sweep
        given: list[Sequence[Expr]] = []
        for formula in hoisted:
            given.append(formula.values(kernel, indices, given))
        with kernel.loop(0, length, hoists=True) as place:
            moved = [(*index[:axis], place, *index[axis + 1 :]) for index in indices]
            write(kernel, self.result, self.value, moved, given)
