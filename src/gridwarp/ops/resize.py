"""Resizing: one pass of weighted taps along each axis, read from tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridwarp.ir.convert import Rounding, convert, narrow, round_and_saturate, widen
from gridwarp.ir.dtypes import DType, arithmetic_type
from gridwarp.ir.expr import Expr, Index, const, fma, select, unequal
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Multiple, Size
from gridwarp.ir.storage import Strided, constant
from gridwarp.ops.tables import Resampling, Table

# Tap counts are rounded up to one of these, or else to a multiple of `TAP_BLOCK` that a loop runs
# over, so that a few kernels serve every size.
UNROLLED_TAPS = (1, 2, 4, 6)
TAP_BLOCK = 4

# Gives the values, one for each sum in hand, that lie at an input index along one axis.
Reader: TypeAlias = Callable[[Index], list[Expr]]


class Axis(NamedTuple):
    """The tables of one axis. Every tap is a valid index, and an unused one has weight 0."""

    start: Strided  # (output,), never decreasing.
    weights: Strided | None  # (tap, output). None where each output is one input.
    taps: Size
    unroll: Fixed  # Divides `taps`.

    @property
    def starts(self) -> NDArray[np.int32]:
        """The table of starts, on the host."""
        table: NDArray[np.int32] = self.start.buffer.origin
        return table

    def span(self, outputs: int) -> int:
        """The most by which the first taps of this many neighbouring outputs differ."""
        starts = self.starts
        outputs = min(outputs, len(starts))
        return int((starts[outputs - 1 :] - starts[: len(starts) - outputs + 1]).max())

    def inputs(self, kernel: Kernel, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """The range of inputs that a range of outputs reads."""
        return self.first(kernel, start), self.first(kernel, stop - 1) + self.taps

    def preload(self, output: Index) -> None:
        """Read an output's entries now, so that a loop that follows does not read them again."""
        self.start.load((output,))
        if self.weights is not None and isinstance(self.taps, Fixed):
            for tap in range(self.taps):
                self.weights.load((tap, output))

    def first(self, kernel: Kernel, output: Index) -> Expr:
        return self.start.load((output,)).cast(kernel.index_type)


@dataclass(frozen=True)
class ResizeRule:
    dtype: DType | None  # Of weights and sums. None where elements are only moved.
    order: tuple[int, ...]  # The axes in the order of their passes, which fixes the result's bits.
    rounding: Rounding
    rounds_passes: bool


class Resize(NamedTuple):
    """Tensors are (batch, channel, *axes)."""

    source: Strided
    result: Strided
    axes: tuple[Axis, ...]
    rule: ResizeRule

    @property
    def value_type(self) -> DType:
        """The type of what one pass hands to the next."""
        return self.rule.dtype or self.source.dtype.carrier

    @property
    def rows_last(self) -> bool:
        """Whether the last pass is the one that blends whole rows."""
        return self.rule.order[-1] == len(self.axes) - 2

    @property
    def skips_columns(self) -> bool:
        """Whether most input columns lie between the taps, so whole rows are not worth reading."""
        return bool(self.source.shape[-1] > 2 * self.axes[-1].taps * self.result.shape[-1])

    @property
    def work(self) -> int:
        """About how many taps separable passes read."""
        taps: int = sum(axis.taps for axis in self.axes)
        return taps * math.prod(self.result.shape) + math.prod(self.source.shape)

    def read(self, index: Sequence[Index]) -> Expr:
        element = self.source.load(index)
        if self.rule.dtype is None:
            return element
        return widen(element, self.source.dtype, self.rule.dtype)

    def write(self, index: Sequence[Index], value: Expr) -> None:
        if self.rule.dtype is None:
            element = convert(value, self.source.dtype, self.result.dtype)
        else:
            element = narrow(value, self.result.dtype, self.rule.rounding)
        self.result.store(index, element)

    def compute(
        self, kernel: Kernel, sample: Index, channels: Sequence[Index], position: Sequence[Index]
    ) -> None:
        """Write some channels of one output position, straight from the source."""
        indices = [(sample, channel, *position) for channel in channels]
        for index, value in zip(
            indices, self.passes(kernel, self.rule.order, indices), strict=True
        ):
            self.write(index, value)

    def passes(
        self, kernel: Kernel, axes: Sequence[int], indices: Sequence[Sequence[Index]]
    ) -> list[Expr]:
        """Some values after the passes along `axes`, straight from the source.

        Along those axes the indices all name one output. Along the others they name inputs.
        """
        if not axes:
            return [self.read(index) for index in indices]
        *earlier, axis = axes
        place = 2 + axis

        def read(tap: Index) -> list[Expr]:
            moved = [(*index[:place], tap, *index[place + 1 :]) for index in indices]
            return self.passes(kernel, earlier, moved)

        return self.blend(kernel, axis, indices[0][place], read, len(indices))

    def blend(
        self,
        kernel: Kernel,
        axis: int,
        output: Index,
        read: Reader,
        count: int,
        first: Index | None = None,
    ) -> list[Expr]:
        """One pass, at one output index, for `count` sums.

        A schedule that already knows the output's `first` tap may give it.
        """
        table = self.axes[axis]
        start = table.first(kernel, output) if first is None else first
        weights = table.weights
        if weights is None:
            return read(start)

        def add_taps(totals: list[Expr], first_tap: Index) -> list[Expr]:
            for tap in (first_tap + i for i in range(table.unroll)):
                weight = weights.load((tap, output))
                used = unequal(weight, 0)  # Otherwise a NaN would spread past the filter.
                pairs = zip(read(start + tap), totals, strict=True)
                totals = [fma(weight, select(used, value, 0), total) for value, total in pairs]
            return totals

        totals = [const(0, weights.dtype)] * count
        if isinstance(table.taps, Fixed):
            totals = add_taps(totals, 0)
        else:
            sums = [kernel.variable(0, weights.dtype) for _ in totals]
            with kernel.loop(0, table.taps, table.unroll) as first_tap:
                updated = add_taps([partial.get() for partial in sums], first_tap)
                for partial, total in zip(sums, updated, strict=True):
                    partial.set(total)
            totals = [partial.get() for partial in sums]
        if self.rule.rounds_passes and axis != self.rule.order[-1]:
            stored, rounding = self.source.dtype, self.rule.rounding
            return [round_and_saturate(total, stored, rounding) for total in totals]
        return totals


def resize(source: Strided, result: Strided, resampling: Resampling) -> Resize:
    """Build the operator, with two or three axes that lie in the result's memory order."""
    tables = list(resampling.tables)
    if len(tables) == 1:
        tables.insert(0, Table(1, np.zeros(1, np.int32), None))
        source, result = (tensor.permuted((0, 1, None, 2)) for tensor in (source, result))
    elif not resampling.rounds_passes and 1 not in result.shape[2:]:
        slowest_first = [axis for axis in reversed(result.memory_order()) if axis >= 2]
        source, result = (tensor.permuted((0, 1, *slowest_first)) for tensor in (source, result))
        tables = [tables[axis - 2] for axis in slowest_first]

    dtype = arithmetic_type(source.dtype, result.dtype)
    axes = tuple(_pack(table, dtype) for table in tables)
    *planes, rows, columns = range(len(tables))
    if resampling.rounds_passes:
        order = (columns, rows, *planes)
    elif len(tables[rows].start) > tables[rows].length:
        # Passes along a row need shuffles, so that pass runs where there are fewer rows.
        order = (*planes, columns, rows)
    else:
        order = (*planes, rows, columns)
    is_filtered = any(axis.weights is not None for axis in axes)
    rule = ResizeRule(
        dtype if is_filtered else None, order, resampling.rounding, resampling.rounds_passes
    )
    return Resize(source.specialised(1), result.specialised(1), axes, rule)


def _pack(table: Table, dtype: DType) -> Axis:
    """Lay a table out for kernels, widened to the next class of tap count."""
    if table.weights is None or (table.weights.shape[1] == 1 and (table.weights == 1).all()):
        return Axis(_contiguous(table.start), None, Fixed(1), Fixed(1))
    outputs, needed = table.weights.shape
    rounded = next((n for n in UNROLLED_TAPS if n >= needed), -(-needed // TAP_BLOCK) * TAP_BLOCK)
    taps = min(rounded, table.length)
    start = np.minimum(table.start, table.length - taps)
    weights = np.zeros((taps, outputs), dtype.name)
    # The last few outputs start earlier than their first tap, to stay inside the input.
    kept = int(np.searchsorted(table.start, table.length - taps, side="right"))
    weights[:needed, :kept] = table.weights[:kept].T
    if kept < outputs:
        rows = np.arange(needed)[:, None] + (table.start[kept:] - start[kept:])
        weights[rows, np.arange(kept, outputs)] = table.weights[kept:].T

    if taps <= UNROLLED_TAPS[-1]:
        return Axis(_contiguous(start), _contiguous(weights), Fixed(taps), Fixed(taps))
    unroll = 1 if taps % TAP_BLOCK else TAP_BLOCK
    return Axis(_contiguous(start), _contiguous(weights), Multiple(taps, unroll), Fixed(unroll))


def _contiguous(values: NDArray[np.generic]) -> Strided:
    """A table whose class does not depend on its shape, even where an axis has length 1."""
    table = constant(np.ascontiguousarray(values))
    return table._replace(strides=(*table.strides[:-1], Fixed(1)))
