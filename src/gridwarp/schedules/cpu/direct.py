"""Computing each output element straight from the inputs."""

import math
from dataclasses import dataclass

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch, Traits
from gridwarp.ops.copy import Copy
from gridwarp.ops.resize import Resize
from gridwarp.schedules.cpu.lanes import lanes_for, streamed, unrolled_lanes_for
from gridwarp.schedules.tiles import Cut, cut, is_channel_last, tile_bounds, tile_count

_TILE_ELEMENTS = 8192
_TRANSPOSED_COLUMNS = 8


@dataclass(frozen=True)
class _Style:
    across_channels: bool  # Lanes hold channels rather than columns.
    lanes: int
    columns: int  # Unrolled beside lanes of channels, so that a planar source is read in runs.


def copy(op: Copy, traits: Traits) -> Launch:
    return direct(op, traits, math.prod(op.result.shape), transposes=True)


def direct(op: Copy | Resize, traits: Traits, work: int, *, transposes: bool = False) -> Launch:
    batch, channels, *planes, height, width = op.result.shape
    is_small = isinstance(channels, Fixed)
    if is_channel_last(op.result) and not is_small:
        columns = _TRANSPOSED_COLUMNS if transposes and width >= _TRANSPOSED_COLUMNS else 1
        lanes = (lanes_for if transposes else unrolled_lanes_for)(channels, traits)
        style = _Style(True, lanes, columns)
        if not transposes:
            op = op._replace(result=streamed(op.result, lanes))
        depth, least = channels, columns
    else:
        style = _Style(False, lanes_for(width, traits), 1)
        depth, least = channels if is_small else 1, style.lanes
    last = len(op.result.shape) - 1
    row = cut(last, width, max(2 * least, _TILE_ELEMENTS // depth), least)
    cuts = (
        row,
        cut(last - 1, height, max(2, _TILE_ELEMENTS // (depth * row.size))),
        *(cut(2, length, 1) for length in planes),
        cut(1, channels, depth),
        cut(0, batch, 1),
    )
    return Launch(_direct, (op, style, cuts), groups=tile_count(cuts), work=work)


def _direct(kernel: Kernel, op: Copy | Resize, style: _Style, cuts: tuple[Cut, ...]) -> None:
    (sample, _), (channel, _), *planes, rows, columns = tile_bounds(kernel, cuts)
    plane = [start for start, _ in planes]
    count = op.result.shape[1]
    with kernel.loop(*rows) as y:
        if style.across_channels:
            with (
                kernel.blocks(*columns, style.columns) as x,
                kernel.lanes(0, count, style.lanes) as channel,
            ):
                for i in range(style.columns):
                    op.compute(kernel, sample, [channel], (*plane, y, x + i))
        else:
            with kernel.lanes(*columns, style.lanes) as x:
                channels = range(count) if isinstance(count, Fixed) else [channel]
                op.compute(kernel, sample, channels, (*plane, y, x))
