"""Resizing on a GPU.

Where rows multiply, a thread keeps a few resized input rows in registers and writes every output
row that they make. Where many taps are summed, a group blends rows into shared memory and then
filters along them. Anything else has few taps, and is gathered directly.
"""

from dataclasses import dataclass

import numpy as np

from gridwarp.ir.expr import Expr, Index, minimum
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Launch, Size, Traits
from gridwarp.ir.storage import Strided, constant
from gridwarp.ops.resize import Resize
from gridwarp.schedules.gpu.direct import direct
from gridwarp.schedules.gpu.threads import Boxes, boxes
from gridwarp.schedules.tiles import (
    Cut,
    ceil_div,
    cut,
    is_channel_last,
    power_of_two_below,
    tile_bounds,
    tile_count,
)

TUNE = {}
_MOST_GROWTH = 16  # Beyond it, input rows are too few to keep the threads busy.
_SHARED_BYTES = 1 << 14
_SHARED_THREADS = 256


def resize(op: Resize, traits: Traits) -> Launch:
    *_, down, along = op.axes
    shape = op.result.shape
    last = len(shape) - 1
    most = traits.vector_bytes // max(op.source.dtype.size, op.result.dtype.size)
    if op.rule.order[-1] == len(op.axes) - 1 and down.taps * along.taps > TUNE.get("direct", 16):
        launch = _plan_shared(op, most)
        if launch is not None:
            return launch

    fastest = 1 if is_channel_last(op.result) else last
    op = op._replace(
        source=op.source.packed(1, most),
        result=op.result.packed(fastest, min(most, TUNE.get("pack", 8))),
    )
    box = {fastest: op.result.buffer.pack}
    if fastest == 1 and isinstance(shape[1], Fixed) and TUNE.get("pixel", 0):
        box = {1: shape[1]}
    elif fastest == last:
        box[1] = power_of_two_below(min(shape[1], TUNE.get("elements", 4) // box[last]))
    order = [fastest, *(axis for axis in range(last, -1, -1) if axis != fastest)]
    source_rows = op.source.shape[-2]
    grows = source_rows < shape[-2] <= _MOST_GROWTH * source_rows
    if not (grows and op.rows_last and isinstance(down.taps, Fixed)) or TUNE.get("nogrow"):
        return boxes(shape, order, box).launch(direct, op)

    band = TUNE.get("band", 4)
    bands = ceil_div(int(down.starts[-1]) + 1, band)
    first_outputs = np.searchsorted(down.starts, np.arange(bands * band + 1)).astype(np.int32)
    threads = boxes((*shape[:-2], bands, shape[-1]), order, box)
    return threads.launch(_grow, op, constant(first_outputs).specialised(None), Fixed(band))


def _grow(kernel: Kernel, threads: Boxes, op: Resize, first_outputs: Strided, band: int) -> None:
    """`first_outputs` holds, for each input row, the first output row to start there or later."""
    down = len(op.axes) - 2
    with threads.enter(kernel) as ((sample,), channels, *planes, (number,), columns):
        plane = [z for (z,) in planes]
        top = number * band
        limits = [first_outputs.load((top + i,)).cast(kernel.index_type) for i in range(band + 1)]
        rows: list[list[Expr]] = []
        for i in range(band + op.axes[down].taps - 1):
            row = minimum(top + i, op.source.shape[-2] - 1)
            earlier = op.rule.order[:-1]
            by_column = (
                op.passes(kernel, earlier, [(sample, c, *plane, row, x) for c in channels])
                for x in columns
            )
            rows.append([value for values in by_column for value in values])

        targets = [(channel, x) for x in columns for channel in channels]
        for i in range(band):
            with kernel.loop(limits[i], limits[i + 1]) as y:
                values = op.blend(kernel, down, y, rows.__getitem__, len(targets), first=i)
                for (channel, x), value in zip(targets, values, strict=True):
                    op.write((sample, channel, *plane, y, x), value)


@dataclass(frozen=True)
class _Shared:
    rows: int  # Of a tile. Each has its own part of the group's threads and of the scratch.
    depth: int  # Channels of a tile, interleaved in the scratch.
    pack: int  # Neighbouring elements that a thread reads at once.
    pitch: int


def _plan_shared(op: Resize, most: int) -> Launch | None:
    batch, channels, *planes, height, width = op.result.shape
    along, last = op.axes[-1], len(op.result.shape) - 1
    if not is_channel_last(op.source):
        depth, source = 1, op.source.packed(last, min(most, 4))
    elif isinstance(channels, Fixed):
        depth, source = channels, op.source.packed(1, most)
    else:
        depth, source = power_of_two_below(min(channels, 16)), op.source.packed(1, min(most, 4))
    pack = source.buffer.pack
    capacity = TUNE.get("shared", _SHARED_BYTES) // op.value_type.size
    step = op.source.shape[-1] / width
    for rows in (TUNE.get("srows", 8), 1):
        room = capacity // rows // depth - along.taps - 2 * pack
        columns = cut(last, width, max(1, int(room / step)))
        if (
            rows <= height
            and along.span(columns.size) <= room
            and (rows == 1 or room >= along.taps)
        ):
            break
    else:
        return None
    cuts = (
        columns,
        cut(last - 1, height, rows, rows),
        *(cut(2, length, 1) for length in planes),
        cut(1, channels, depth, depth),
        cut(0, batch, 1),
    )
    arguments = (op._replace(source=source), _Shared(rows, depth, pack, capacity // rows), cuts)
    return Launch(_shrink, arguments, groups=tile_count(cuts), threads=_SHARED_THREADS)


def _shrink(kernel: Kernel, op: Resize, style: _Shared, cuts: tuple[Cut, ...]) -> None:
    (sample, _), (channel, _), *planes, (top, _), (left, right) = tile_bounds(kernel, cuts)
    along, depth, pack = len(op.axes) - 1, style.depth, style.pack
    team = _SHARED_THREADS // style.rows
    row, member = kernel.thread // team, kernel.thread % team
    position = (*(start for start, _ in planes), top + row)
    line = kernel.add_scratch(op.value_type, style.rows * style.pitch)
    start: Size = op.axes[along].first(kernel, left)
    stop = op.axes[along].first(kernel, right - 1) + op.axes[along].taps
    if depth == 1:
        start = start // pack * pack
    else:
        channel = channel // pack * pack  # No change, but now known to be aligned.

    with kernel.loop(member, ((stop - start) * depth + pack - 1) // pack, team) as item:
        if depth == 1:
            elements = [(channel, start + item * pack + i) for i in range(pack)]
        else:
            x, part = item // (depth // pack), item % (depth // pack)
            elements = [(channel + part * pack + i, start + x) for i in range(pack)]
        values = op.passes(
            kernel, op.rule.order[:-1], [(sample, c, *position, x) for c, x in elements]
        )
        for i, value in enumerate(values):
            line.store(row * style.pitch + item * pack + i, value)
    kernel.barrier()

    with kernel.loop(member, (right - left) * depth, team) as item:
        x, part = left + item // depth, item % depth

        def read(column: Index) -> list[Expr]:
            return [line.load(row * style.pitch + (column - start) * depth + part)]

        (value,) = op.blend(kernel, along, x, read, 1)
        op.write((sample, channel + part, *position, x), value)
