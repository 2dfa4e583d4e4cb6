"""Resizing each output element straight from the input."""

from dataclasses import dataclass

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch
from gridwarp.ir.traits import Traits
from gridwarp.ops.resize import Resize
from gridwarp.schedules.cpu.lanes import lanes_for, streamed, unrolled_lanes_for
from gridwarp.schedules.tiles import Cut, cut, is_channel_last, tile_bounds, tile_count

_TILE_ELEMENTS = 8192


@dataclass(frozen=True)
class _Style:
    across_channels: bool  # Lanes hold channels rather than columns.
    lanes: int


def direct(op: Resize, traits: Traits) -> Launch:
    batch, channels, *planes, height, width = op.result.shape
    is_small = isinstance(channels, Fixed)
    if is_channel_last(op.result) and not is_small:
        style = _Style(True, unrolled_lanes_for(channels, traits))
        op = op._replace(result=streamed(op.result, style.lanes))
        depth, least = channels, 1
    else:
        style = _Style(False, lanes_for(width, traits))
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
    return Launch(_direct_resize, (op, style, cuts), groups=tile_count(cuts), work=op.work)


def _direct_resize(kernel: Kernel, op: Resize, style: _Style, cuts: tuple[Cut, ...]) -> None:
    (sample, _), (channel, _), *planes, rows, columns = tile_bounds(kernel, cuts)
    plane = [start for start, _ in planes]
    count = op.result.shape[1]
    with kernel.loop(*rows) as y:
        if style.across_channels:
            with kernel.loop(*columns) as x, kernel.lanes(0, count, style.lanes) as channel:
                op.compute(kernel, sample, [channel], (*plane, y, x))
        else:
            with kernel.lanes(*columns, style.lanes) as x:
                channels = range(count) if isinstance(count, Fixed) else [channel]
                op.compute(kernel, sample, channels, (*plane, y, x))
