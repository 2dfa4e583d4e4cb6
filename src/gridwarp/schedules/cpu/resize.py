"""Resizing in separable passes, over rows that stay in cache.

The passes that come before the one along the row fill a `line` of scratch with plain vector loads.
The pass along the row reads the line. If the pass across rows comes last, its inputs wait in a
`ring` of scratch rows, so that each is made once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from gridwarp.ir.expr import Expr, Index, maximum, minimum
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch, Size, Traits
from gridwarp.ops.resize import Resize
from gridwarp.schedules.cpu.direct import direct
from gridwarp.schedules.cpu.lanes import lanes_for
from gridwarp.schedules.tiles import Cut, cut, is_channel_last, tile_bounds, tile_count

# In elements: the size of the scratch, and how much of it a tile aims to use.
_LINE_CAPACITY, _LINE_TARGET = 1 << 15, 1 << 12
_RING_CAPACITY, _RING_TARGET = 1 << 16, 1 << 13
_TILE_ELEMENTS = 1 << 16
_INDEPENDENT_SUMS = 4  # Vectors at a time in a long sum, to hide the latency of each addition.


@dataclass(frozen=True)
class _Style:
    # A row holds one channel, pixels of a few channels, or pixels with channels for a whole vector.
    row: Literal["planar", "pixels", "channels"]
    line_lanes: int
    lanes: int
    in_window: bool  # The taps of a vector of outputs lie within one vector of the line.


def resize(op: Resize, traits: Traits) -> Launch:
    batch, channels, *planes, height, width = op.result.shape
    *_, down, along = op.axes
    step = op.source.shape[-1] / width
    style = _choose_style(op, traits)
    depth = 1 if style.row == "planar" else channels
    least = 1 if style.row == "channels" else style.lanes
    ring_rows = 1 << (down.taps - 1).bit_length() if op.rows_last else 1
    wanted = min((_LINE_TARGET // depth - along.taps) / step, _RING_TARGET / (depth * ring_rows))
    last = len(op.result.shape) - 1
    columns = cut(last, width, max(int(wanted), 2 * least), least)
    line = (along.span(columns.size) + along.taps + style.line_lanes + style.lanes) * depth
    pitch = columns.size * depth

    fits = line <= _LINE_CAPACITY and pitch * ring_rows <= _RING_CAPACITY
    skips_most_input = step > 2 * along.taps
    if not fits or skips_most_input or op.rule.order[-1] < len(planes):
        return direct(op, traits, op.work)
    row_cost = max(pitch, line * op.source.shape[-2] // height)
    cuts = (
        columns,
        cut(last - 1, height, max(_TILE_ELEMENTS // row_cost, 32 if op.rows_last else 4)),
        *(cut(2, length, 1) for length in planes),
        cut(1, channels, depth),
        cut(0, batch, 1),
    )
    arguments = (op, style, cuts, pitch, ring_rows - 1)
    return Launch(_resize, arguments, groups=tile_count(cuts), work=op.work)


def _choose_style(op: Resize, traits: Traits) -> _Style:
    channels = op.source.shape[1]
    if is_channel_last(op.source) and not isinstance(channels, Fixed):
        lanes = lanes_for(channels, traits)
        return _Style("channels", lanes, lanes, in_window=False)
    source_width = op.source.shape[-1]
    line_lanes = lanes_for(source_width, traits)
    sums_are_long = not op.rows_last and op.axes[-2].taps > 4
    if sums_are_long and source_width >= _INDEPENDENT_SUMS * line_lanes >= 16:
        line_lanes *= _INDEPENDENT_SUMS
    lanes = lanes_for(op.result.shape[-1], traits)
    if is_channel_last(op.source) and op.source.strides[-1] == channels:
        return _Style("pixels", line_lanes, lanes, in_window=False)
    return _Style("planar", line_lanes, lanes, in_window=op.axes[-1].span(lanes) < lanes)


def _resize(
    kernel: Kernel, op: Resize, style: _Style, cuts: tuple[Cut, ...], pitch: Size, ring_mask: Size
) -> None:
    tile = _Tile(kernel, op, style, cuts)
    if not op.rows_last:
        with kernel.loop(*tile.rows) as y:
            tile.resize_row(y, lambda x, channel, value: tile.write(y, x, channel, value))
        return

    ring = kernel.add_scratch(op.value_type, _RING_CAPACITY)
    down = len(op.axes) - 2

    def slot(row: Expr, x: Expr, channel: Index) -> Expr:
        return (row & ring_mask) * pitch + tile.offset(x - tile.columns[0], channel)

    next_row = kernel.variable(0, kernel.index_type)
    with kernel.loop(*tile.rows) as y:
        first = op.axes[down].first(kernel, y)
        stop = first + op.axes[down].taps
        with kernel.loop(maximum(next_row.get(), first), stop) as row:
            tile.resize_row(row, lambda x, channel, value: ring.store(slot(row, x, channel), value))
        next_row.set(stop)
        op.axes[down].preload(y)
        with tile.elements(*tile.columns, style.lanes) as (x, channel):
            (value,) = op.blend(
                kernel, down, y, lambda tap: [ring.load(slot(first + tap, x, channel))], 1, first=0
            )
            tile.write(y, x, channel, value)


class _Tile:
    """The part of the result that one group makes, and the passes that end along a row."""

    def __init__(self, kernel: Kernel, op: Resize, style: _Style, cuts: Sequence[Cut]) -> None:
        self.kernel, self.op, self.style = kernel, op, style
        samples, channels, *planes, self.rows, self.columns = tile_bounds(kernel, cuts)
        self.sample, self.channel = samples[0], channels[0]
        self.plane = [start for start, _ in planes]
        self.depth = op.source.shape[1]
        self.line = kernel.add_scratch(op.value_type, _LINE_CAPACITY)
        along = op.axes[-1]
        start = along.first(kernel, self.columns[0])
        stop = along.first(kernel, self.columns[1] - 1) + along.taps
        if style.row != "channels":
            start = maximum(minimum(start, stop - style.line_lanes), 0)
            stop = maximum(stop, style.line_lanes)
        self.inputs = (start, stop)

    def offset(self, x: Expr, channel: Index) -> Expr:
        """Where an element lies in a row of scratch."""
        return x if self.style.row == "planar" else x * self.depth + channel

    def write(self, y: Expr, x: Expr, channel: Index, value: Expr) -> None:
        self.op.write((self.sample, channel, *self.plane, y, x), value)

    @contextmanager
    def elements(self, start: Expr, stop: Expr, lanes: int) -> Iterator[tuple[Expr, Expr]]:
        """Loop over part of a row in memory order, giving a column and a channel."""
        kernel, depth = self.kernel, self.depth
        if self.style.row == "planar":
            with kernel.lanes(start, stop, lanes) as x:
                yield x, self.channel
        elif self.style.row == "pixels":
            with kernel.lanes(start * depth, stop * depth, lanes) as element:
                yield element // depth, element % depth
        else:
            with kernel.loop(start, stop) as x, kernel.lanes(0, depth, lanes) as channel:
                yield x, channel

    def resize_row(self, y: Expr, put: Callable[[Expr, Index, Expr], None]) -> None:
        """Run the passes up to the one along the row, and `put` each column's channels."""
        kernel, op, style = self.kernel, self.op, self.style
        along = len(op.axes) - 1
        earlier = op.rule.order[: op.rule.order.index(along)]
        origin = self.inputs[0]
        for axis in earlier:
            op.axes[axis].preload((*self.plane, y)[axis])
        with self.elements(*self.inputs, style.line_lanes) as (x, channel):
            (value,) = op.passes(kernel, earlier, [(self.sample, channel, *self.plane, y, x)])
            self.line.store(self.offset(x - origin, channel), value)

        with self._outputs() as (x, channels):

            def read(column: Index) -> list[Expr]:
                offsets = (self.offset(column - origin, channel) for channel in channels)
                return [self.line.load(offset, in_window=style.in_window) for offset in offsets]

            values = op.blend(kernel, along, x, read, len(channels))
            for each, value in zip(channels, values, strict=True):
                put(x, each, value)

    @contextmanager
    def _outputs(self) -> Iterator[tuple[Expr, Sequence[Index]]]:
        """Loop over the tile's columns, so that a lane never mixes the taps of two."""
        kernel, style = self.kernel, self.style
        if style.row == "channels":
            with kernel.loop(*self.columns) as x:
                self.op.axes[-1].preload(x)
                with kernel.lanes(0, self.depth, style.lanes) as channel:
                    yield x, [channel]
        else:
            with kernel.lanes(*self.columns, style.lanes) as x:
                yield x, [self.channel] if style.row == "planar" else range(self.depth)
