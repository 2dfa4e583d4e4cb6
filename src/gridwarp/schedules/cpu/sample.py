"""Sampling a tile at a time: locate its points into scratch, then blend each channel.

A vector whose points all lie well inside the input skips the padding, and reads each row of taps
with one load a lane.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from gridwarp.ir.expr import Expr, Index, all_lanes, select, unequal
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch, Traits
from gridwarp.ops.sample import Anchor, Sample
from gridwarp.schedules.cpu.lanes import lanes_for
from gridwarp.schedules.tiles import (
    Cut,
    cut,
    is_channel_last,
    position_axes,
    tile_bounds,
    tile_count,
)

_TILE_POINTS = 4096
_TILE_COLUMNS = 256
_TILE_CHANNELS = 64
_PREFETCH_LANE_STEP = 4
_LOOKAHEAD = 16  # Points.
_UNROLLED_TAPS = 64  # Bounds the size of the code, and so the time to compile it.


@dataclass(frozen=True)
class _Style:
    # few, pixel: up to four channels, planar or interleaved, inside the loop over points.
    # planes: many planar channels, outside the loop over points.
    # lanes: many interleaved channels, which take the lanes from the points.
    # transposed: many interleaved channels that become planar, inside the loop over points.
    channels: Literal["few", "pixel", "planes", "lanes", "transposed"]
    point_lanes: int
    channel_width: int  # Channels that are unrolled, or that are lanes.
    column_axis: int
    row_axis: int


def sample(op: Sample, traits: Traits) -> Launch:
    shape = op.result.shape
    column_axis, row_axis, *plane_axes = position_axes(op.result)
    channels, taps = shape[1], op.taps
    point_lanes = lanes_for(shape[column_axis], traits)
    axes = (column_axis - 2, row_axis - 2)
    if isinstance(channels, Fixed):
        width = channels if channels * taps <= _UNROLLED_TAPS else 1
        style = _Style("pixel" if is_channel_last(op.source) else "few", point_lanes, width, *axes)
    elif not is_channel_last(op.source):
        style = _Style("planes", point_lanes, 2 if taps <= 8 else 1, *axes)
    elif is_channel_last(op.result):
        style = _Style("lanes", point_lanes, lanes_for(channels, traits), *axes)
    else:
        style = _Style("transposed", point_lanes, 4 if 4 * taps <= _UNROLLED_TAPS else 1, *axes)

    widest = max(_TILE_COLUMNS, _TILE_POINTS // shape[row_axis])
    columns = cut(column_axis, shape[column_axis], widest, point_lanes)
    depth = _TILE_CHANNELS if style.channels == "planes" else channels + style.channel_width
    cuts = (
        columns,
        cut(row_axis, shape[row_axis], max(1, _TILE_POINTS // columns.size)),
        *(cut(axis, shape[axis], 1) for axis in plane_axes),
        cut(1, channels, depth, style.channel_width),
        cut(0, shape[0], 1),
    )
    work = math.prod(shape) * (taps + 2)
    return Launch(_sample, (op, style, cuts), groups=tile_count(cuts), work=work)


def _sample(kernel: Kernel, op: Sample, style: _Style, cuts: tuple[Cut, ...]) -> None:
    tile = _Tile(kernel, op, style, cuts)
    tile.locate()
    if style.channels == "planes":
        with kernel.blocks(*tile.channels, style.channel_width) as first:
            tile.blend(first, first + style.channel_width)
    else:
        tile.blend(*tile.channels)


class _Tile:
    def __init__(self, kernel: Kernel, op: Sample, style: _Style, cuts: Sequence[Cut]) -> None:
        self.kernel, self.op, self.style = kernel, op, style
        (self.sample, _), self.channels, *self.bounds = tile_bounds(kernel, cuts)
        self.pitch = cuts[0].size
        # Sizes that are a multiple of 4 KiB would make the arrays collide in the cache.
        size = _TILE_POINTS + 48
        self.offsets = kernel.add_scratch(kernel.index_type, size)
        self.firsts = [kernel.add_scratch(kernel.index_type, size) for _ in op.lengths]
        self.fractions = [kernel.add_scratch(op.rule.dtype, size) for _ in op.lengths]
        self.needs_padding = kernel.index_type.limits[0]  # In place of an offset.

    def locate(self) -> None:
        op = self.op
        with self._points(self.style.point_lanes) as (position, slot):
            anchors = op.locate(self.sample, position, self.kernel.index_type)
            offset = op.interior_offset(anchors)
            self.offsets.store(slot, select(op.is_interior(anchors), offset, self.needs_padding))
            for anchor, firsts, fractions in zip(anchors, self.firsts, self.fractions, strict=True):
                firsts.store(slot, anchor.first)
                fractions.store(slot, anchor.fraction)
            if self.style.channels == "pixel":
                self._prefetch(0, offset, lane_step=1)
            elif self.style.channels == "few":
                for channel in range(op.source.shape[1]):
                    self._prefetch(channel, offset, _PREFETCH_LANE_STEP)

    def blend(self, start: Expr, stop: Expr) -> None:
        kernel, op, style, sample = self.kernel, self.op, self.style, self.sample
        lanes = 1 if style.channels == "lanes" else style.point_lanes
        with self._points(lanes) as (position, slot):
            offset = self.offsets.load(slot)
            fractions = [buffer.load(slot) for buffer in self.fractions]
            with (
                kernel.when(all_lanes(unequal(offset, self.needs_padding))),
                self._channels(start, stop, style.channel_width) as channels,
            ):
                self._look_ahead(channels, position, slot, offset)
                for channel in channels:
                    element = op.interior_element(sample, channel, offset, fractions)
                    op.result.store((sample, channel, *position), element)
            with kernel.otherwise():
                firsts = [buffer.load(slot) for buffer in self.firsts]
                anchors = [Anchor(*pair) for pair in zip(firsts, fractions, strict=True)]
                with self._channels(start, stop, 1) as (channel,):
                    element = op.element(sample, channel, anchors)
                    op.result.store((sample, channel, *position), element)

    def _look_ahead(
        self, channels: Sequence[Expr], position: Sequence[Expr], slot: Expr, offset: Expr
    ) -> None:
        """With many channels, prefetch while blending. With few, `locate` has done so."""
        op, style = self.op, self.style
        if style.channels == "planes":
            for channel in channels:
                self._prefetch(channel + len(channels), offset, _PREFETCH_LANE_STEP)
        elif style.channels in ("lanes", "transposed"):
            # A row of a later point's taps is `taps` pixels long: cover it along with the channels.
            later = self.offsets.load(slot + _LOOKAHEAD)
            lane_step = _LOOKAHEAD // op.rule.taps if style.channels == "lanes" else 1
            self._prefetch(channels[0] * op.rule.taps, later, lane_step)
        if style.channels == "transposed":
            for channel in channels:
                offset = op.result.offset((self.sample, channel, *position))
                op.result.buffer.prefetch(offset + 2 * _LOOKAHEAD, style.point_lanes)

    def _prefetch(self, channel: Index, offset: Expr, lane_step: int) -> None:
        """Ask for the first and the last row of taps: no hardware prefetcher follows a grid."""
        source = self.op.source
        for tap in sorted({0, self.op.rule.taps - 1}):
            corner = (*[tap] * (len(self.op.lengths) - 1), 0)
            source.buffer.prefetch(
                source.offset((self.sample, channel, *corner)) + offset, lane_step
            )

    @contextmanager
    def _points(self, lanes: int) -> Iterator[tuple[list[Expr], Expr]]:
        """Loop over the tile, giving an output position and its place in scratch."""
        rows, columns = self.bounds[self.style.row_axis], self.bounds[self.style.column_axis]
        position = [start for start, _ in self.bounds]
        with self.kernel.loop(*rows) as y, self.kernel.lanes(*columns, lanes) as x:
            position[self.style.row_axis], position[self.style.column_axis] = y, x
            yield position, (y - rows[0]) * self.pitch + x - columns[0]

    @contextmanager
    def _channels(self, start: Expr, stop: Expr, unroll: int) -> Iterator[list[Expr]]:
        if self.style.channels == "lanes":
            with self.kernel.lanes(start, stop, self.style.channel_width) as channel:
                yield [channel]
        else:
            with self.kernel.blocks(start, stop, unroll) as first:
                yield [first + i for i in range(unroll)]
