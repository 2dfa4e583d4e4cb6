"""Resizing with many taps: a group blends rows into shared memory, then filters along them."""

from dataclasses import dataclass

from gridwarp.ir.expr import Expr, Index
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch
from gridwarp.ops.resize import Resize
from gridwarp.schedules.tiles import (
    Cut,
    cut,
    is_channel_last,
    power_of_two_below,
    tile_bounds,
    tile_count,
)

_SHARED_BYTES = 1 << 14
_THREADS = 512
_ROWS = 4
_MOST_CHANNELS = 16


@dataclass(frozen=True)
class _Style:
    rows: int  # Of a tile. Each has its own team of the group's threads, and its own line.
    depth: int  # Channels of a tile, interleaved in a line.
    pack: int  # Neighbouring elements that a thread reads at once.
    pitch: int  # Elements from one line to the next.


def shrink(op: Resize, widest_pack: int) -> Launch | None:
    """None if the taps of one output do not fit in shared memory."""
    batch, channels, *planes, height, width = op.result.shape
    along, last = op.axes[-1], len(op.result.shape) - 1
    depth = 1
    if is_channel_last(op.source):
        is_small = isinstance(channels, Fixed)
        depth = int(channels) if is_small else power_of_two_below(min(channels, _MOST_CHANNELS))
    source = op.source.packed(last if depth == 1 else 1, widest_pack)
    pack = source.buffer.pack
    capacity = _SHARED_BYTES // op.value_type.size
    has_room = capacity // _ROWS // depth >= 2 * (along.taps + pack)
    rows = _ROWS if has_room and height >= _ROWS else 1
    room = capacity // rows // depth - along.taps - 2 * pack
    columns = cut(last, width, int(room * width / source.shape[-1]))
    while along.span(columns.size) > room:
        if columns.size == 1:
            return None
        columns = cut(last, width, columns.size * 3 // 4)
    cuts = (
        columns,
        cut(last - 1, height, rows, rows),
        *(cut(2, length, 1) for length in planes),
        cut(1, channels, depth, depth),
        cut(0, batch, 1),
    )
    arguments = (op._replace(source=source), _Style(rows, depth, pack, capacity // rows), cuts)
    return Launch(_shrink, arguments, groups=tile_count(cuts), threads=_THREADS)


def _shrink(kernel: Kernel, op: Resize, style: _Style, cuts: tuple[Cut, ...]) -> None:
    (sample, _), (channel, _), *planes, (top, _), (left, right) = tile_bounds(kernel, cuts)
    depth, pack, team = style.depth, style.pack, _THREADS // style.rows
    row, member = kernel.thread // team, kernel.thread % team
    outer = (*(start for start, _ in planes), top + row)
    lines = kernel.add_scratch(op.value_type, style.rows * style.pitch)
    start, stop = op.axes[-1].inputs(kernel, left, right)
    if depth == 1:
        start = start // pack * pack
    elif not isinstance(op.source.shape[1], Fixed):
        channel = channel // pack * pack  # No change, but now known to be aligned.

    with kernel.loop(member, ((stop - start) * depth + pack - 1) // pack, team) as item:
        if depth == 1:
            elements = [(channel, start + item * pack + i) for i in range(pack)]
        else:
            x, part = item // (depth // pack), item % (depth // pack)
            elements = [(channel + part * pack + i, start + x) for i in range(pack)]
        indices = [(sample, c, *outer, x) for c, x in elements]
        for i, value in enumerate(op.passes(kernel, op.rule.order[:-1], indices)):
            lines.store(row * style.pitch + item * pack + i, value)
    kernel.barrier()

    with kernel.loop(member, (right - left) * depth, team) as item:
        x, part = left + item // depth, item % depth

        def read(column: Index) -> list[Expr]:
            return [lines.load(row * style.pitch + (column - start) * depth + part)]

        (value,) = op.blend(kernel, len(op.axes) - 1, x, read, 1)
        op.write(kernel, (sample, channel + part, *outer, x), value)
