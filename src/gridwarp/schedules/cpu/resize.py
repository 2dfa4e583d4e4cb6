"""Resizing in separable passes, over a tile that stays in cache.

The passes that come before the one along the row fill `lines` of scratch with plain vector loads.
The pass along the row takes a vector of columns down all the lines, so it reads its tables once.
If the pass across rows comes last, it blends the `resized` lines into the result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from gridwarp.ir.dtypes import U32
from gridwarp.ir.expr import Expr, Index, maximum, minimum
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import CACHE_LINE, Fixed, Launch, Size, Traits
from gridwarp.ir.storage import Strided
from gridwarp.ops.resize import Resize
from gridwarp.schedules.cpu.direct import direct
from gridwarp.schedules.cpu.lanes import lanes_for, streamed, unrolled_lanes_for
from gridwarp.schedules.tiles import Cut, cut, is_channel_last, tile_bounds, tile_count

# In elements: the size of each scratch buffer, and how much of it a tile aims to use.
_CAPACITY = 1 << 16
_ROW_TARGET = 1 << 12
_TILE_TARGET = 1 << 13
_LINES_A_TAP = 6  # At least, since neighbouring tiles both make the lines where they meet.


@dataclass(frozen=True)
class _Style:
    # A row holds one channel, pixels of a few channels, or pixels with channels for a whole vector.
    row: Literal["planar", "pixels", "channels"]
    line_lanes: int
    along_lanes: int
    result_lanes: int
    in_window: bool  # The taps of a vector of outputs lie within one vector of a line.
    prefetches: bool = False  # Tiles span whole rows, so they follow each other in memory.


def resize(op: Resize, traits: Traits) -> Launch:
    batch, channels, *planes, height, width = op.result.shape
    *_, down, along = op.axes
    step = op.source.shape[-1] / width
    style = _choose_style(op, traits)
    depth = 1 if style.row == "planar" else channels
    least = 1 if style.row == "channels" else style.result_lanes
    last = len(op.result.shape) - 1

    wanted = (_ROW_TARGET / depth - along.taps) / max(step, 1)
    columns = cut(last, width, max(int(wanted), 2 * least, 4 * along.taps), least)
    inputs = along.span(columns.size) + along.taps
    if style.row != "channels":
        inputs += style.line_lanes + style.along_lanes
    pitches = (_pitch(inputs * depth), _pitch(columns.size * depth))
    lines = max(_TILE_TARGET // max(pitches), _LINES_A_TAP * (down.taps if op.rows_last else 1))
    lines = min(lines, _CAPACITY // max(pitches))
    if op.rows_last:
        rows = cut(last - 1, height, int((lines - down.taps) * height / op.source.shape[-2]))
        lines = down.span(rows.size) + down.taps
    else:
        rows = cut(last - 1, height, lines)

    fits = rows.size >= 1 and max(lines, 1) * max(pitches) <= _CAPACITY
    skips_most_input = step > 2 * along.taps
    if not fits or skips_most_input or op.rule.order[-1] < len(planes):
        return direct(op, traits, op.work)
    if op.rows_last:
        style = replace(style, prefetches=columns.size >= width)
        op = op._replace(result=streamed(op.result, 1 if depth > 1 else last, style.result_lanes))
    cuts = (
        columns,
        rows,
        *(cut(2, length, 1) for length in planes),
        cut(1, channels, depth),
        cut(0, batch, 1),
    )
    return Launch(_resize, (op, style, cuts, pitches), groups=tile_count(cuts), work=op.work)


def _pitch(length: int) -> int:
    """An odd number of 16 elements, so that a column of scratch spreads over the cache's sets."""
    return ((length + 15) // 16 | 1) * 16


def _choose_style(op: Resize, traits: Traits) -> _Style:
    channels, width = op.result.shape[1], op.result.shape[-1]
    if is_channel_last(op.result) and not isinstance(channels, Fixed):
        lanes = unrolled_lanes_for(channels, traits)
        return _Style("channels", lanes, lanes, lanes, in_window=False)
    along_lanes = lanes_for(width, traits)
    result_lanes = unrolled_lanes_for(width, traits) if op.rows_last else along_lanes
    all_lanes = (unrolled_lanes_for(op.source.shape[-1], traits), along_lanes, result_lanes)
    if is_channel_last(op.result):
        return _Style("pixels", *all_lanes, in_window=False)
    in_window = op.axes[-1].span(along_lanes) < along_lanes
    return _Style("planar", *all_lanes, in_window)


def _resize(
    kernel: Kernel, op: Resize, style: _Style, cuts: tuple[Cut, ...], pitches: tuple[Size, Size]
) -> None:
    tile = _Tile(kernel, op, style, cuts, pitches[0])
    if not op.rows_last:
        tile.resize_lines(tile.rows, tile.write)
        return

    resized = kernel.add_scratch(op.value_type, _CAPACITY)
    down = len(op.axes) - 2
    lines = op.axes[down].inputs(kernel, *tile.rows)

    def slot(line: Index, x: Expr, channel: Index) -> Expr:
        return (line - lines[0]) * pitches[1] + tile.offset(x - tile.columns[0], channel)

    tile.resize_lines(lines, lambda *place, value: resized.store(slot(*place), value))
    with kernel.loop(*tile.rows) as y:
        op.axes[down].preload(y)
        with tile.elements(*tile.columns, style.result_lanes) as (x, channel):
            (value,) = op.blend(kernel, down, y, lambda i: [resized.load(slot(i, x, channel))], 1)
            tile.write(y, x, channel, value=value)


class _Prefetcher:
    """Walks through a tensor's memory, one step each time that a loop runs its body."""

    def __init__(self, kernel: Kernel, tensor: Strided, start: Sequence[Index], step: int) -> None:
        self.buffer, self.step = tensor.buffer, step
        self.offset = kernel.variable(tensor.offset(start), kernel.index_type)

    def advance(self) -> None:
        offset = self.offset.get()
        self.buffer.prefetch(offset)
        self.offset.set(offset + self.step)


class _Tile:
    """The part of the result that one group makes, and the passes that end along a row."""

    def __init__(
        self, kernel: Kernel, op: Resize, style: _Style, cuts: Sequence[Cut], line_pitch: Size
    ) -> None:
        self.kernel, self.op, self.style, self.line_pitch = kernel, op, style, line_pitch
        samples, channels, *planes, self.rows, self.columns = tile_bounds(kernel, cuts)
        self.sample, self.channel = samples[0], channels[0]
        self.plane = [start for start, _ in planes]
        self.depth = op.source.shape[1]
        self.along = len(op.axes) - 1
        self.earlier = op.rule.order[: op.rule.order.index(self.along)]

    def offset(self, x: Expr, channel: Index) -> Expr:
        """Where an element lies in a row of scratch."""
        return x if self.style.row == "planar" else x * self.depth + channel

    def write(self, y: Expr, x: Expr, channel: Index, *, value: Expr) -> None:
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

    def resize_lines(self, lines: tuple[Expr, Expr], put: Callable[..., None]) -> None:
        """Run the passes up to the one along the row: `put(line, column, channel, value=)`."""
        is_read_in_place = self.style.row == "channels" and not self.earlier
        read = self._from_source if is_read_in_place else self._fill_lines(lines)
        with self._outputs(lines) as (y, x, channels):
            values = self.op.blend(
                self.kernel, self.along, x, lambda i: [read(y, i, c) for c in channels], len(channels)
            )
            for channel, value in zip(channels, values, strict=True):
                put(y, x, channel, value=value)

    def _from_source(self, y: Expr, x: Index, channel: Index) -> Expr:
        index = (self.sample, channel, *self.plane, y, x)
        return self.op.passes(self.kernel, self.earlier, [index])[0]

    def _fill_lines(self, lines: tuple[Expr, Expr]) -> Callable[[Expr, Index, Index], Expr]:
        """Store the earlier passes, and return how to read them back."""
        kernel, op, style = self.kernel, self.op, self.style
        # Lanes are permuted fastest at 32 bits.
        scratch = kernel.add_scratch(U32 if op.value_type.size < 4 else op.value_type, _CAPACITY)
        start, stop = op.axes[-1].inputs(kernel, *self.columns)
        if style.row != "channels":
            start = maximum(minimum(start, stop - style.line_lanes), 0)
            stop = maximum(stop, style.line_lanes)

        def slot(y: Expr, x: Index, channel: Index) -> Expr:
            return (y - lines[0]) * self.line_pitch + self.offset(x - start, channel)

        with kernel.loop(*lines) as y:
            for axis in self.earlier:
                op.axes[axis].preload((*self.plane, y)[axis])
            following = None if op.rows_last else self._following_rows(y)
            with self.elements(start, stop, style.line_lanes) as (x, channel):
                if following is not None:
                    plane, rows = following
                    with kernel.loop(*rows) as row:
                        offset = op.source.offset((self.sample, channel, *plane, row, x))
                        op.source.buffer.prefetch(offset, CACHE_LINE // op.source.dtype.size)
                value = self._from_source(y, x, channel)
                scratch.store(slot(y, x, channel), value.cast(scratch.dtype))
        return lambda *place: scratch.load(slot(*place), in_window=style.in_window).cast(op.value_type)

    def _following_rows(self, y: Expr) -> tuple[list[Expr], tuple[Expr, Expr]]:
        """The last input plane, and the rows of it that the next output row is the first to read."""
        kernel, (*planes, down, _) = self.kernel, self.op.axes
        after = minimum(y + 1, self.op.result.shape[-2] - 1)
        start, stop = down.inputs(kernel, after, after + 1)
        plane = [a.first(kernel, z) + a.taps - 1 for a, z in zip(planes, self.plane, strict=True)]
        return plane, (maximum(start, down.first(kernel, y) + down.taps), stop)

    def _prefetchers(self, lines: tuple[Expr, Expr]) -> list[_Prefetcher]:
        """The pass along the row leaves memory idle: fetch this tile's result and the next's input.

        The steps keep up with a doubling of both axes.
        """
        op, outer = self.op, (self.sample, self.channel, *self.plane)
        made = self.style.along_lanes * (1 if self.style.row == "planar" else self.depth)
        prefetchers = []
        if not op.result.buffer.streams:
            prefetchers.append(_Prefetcher(self.kernel, op.result, (*outer, self.rows[0], 0), 2 * made))
        if not self.plane:
            prefetchers.append(_Prefetcher(self.kernel, op.source, (*outer, lines[1], 0), made // 2))
        return prefetchers

    @contextmanager
    def _outputs(self, lines: tuple[Expr, Expr]) -> Iterator[tuple[Expr, Expr, Sequence[Index]]]:
        """Loop over lines and columns, so that a lane never mixes the taps of two columns."""
        kernel, style, along = self.kernel, self.style, self.op.axes[-1]
        if style.row == "channels":
            with kernel.loop(*lines) as y, kernel.loop(*self.columns) as x:
                along.preload(x)
                with kernel.lanes(0, self.depth, style.along_lanes) as channel:
                    yield y, x, [channel]
        else:
            prefetchers = self._prefetchers(lines) if style.prefetches else []
            with kernel.lanes(*self.columns, style.along_lanes) as x:
                along.preload(x)
                with kernel.loop(*lines) as y:
                    for prefetcher in prefetchers:
                        prefetcher.advance()
                    yield y, x, [self.channel] if style.row == "planar" else range(self.depth)
