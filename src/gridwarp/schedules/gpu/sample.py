"""Sampling with a box of points and channels for each thread, so that many loads are in flight."""

from gridwarp.ir.launch import Fixed, Launch, Traits
from gridwarp.ops.sample import Sample
from gridwarp.schedules.gpu.direct import direct
from gridwarp.schedules.gpu.threads import GROUP_THREADS, boxes
from gridwarp.schedules.tiles import ceil_div, is_channel_last, position_axes

_MOST_LOADS = 128  # A thread. More would cost registers, and time to compile.
_FEW_LOADS = 32  # Up to this, a thread takes a second point.
_WHOLE_PIXEL = 8  # Channels that one thread takes together, where they cannot be read as packs.


def sample(op: Sample, traits: Traits) -> Launch:
    field = op.points.field
    if field is not None:
        field = field.packed(len(field.shape) - 1, traits.vector_bytes // field.dtype.size)
    most = traits.vector_bytes // max(op.source.dtype.size, op.result.dtype.size)
    op = op._replace(
        source=op.source.packed(1, most),
        result=op.result.packed(1, most),
        points=op.points._replace(field=field),
    )
    if is_channel_last(op.source) and not isinstance(op.source.shape[1], Fixed):
        return _across_channels(op)
    return _across_points(op)


def _across_channels(op: Sample) -> Launch:
    """Neighbouring threads read neighbouring channels of one pixel."""
    shape, pack = op.result.shape, op.source.buffer.pack
    columns, *others = position_axes(op.result)
    unpacked = min(shape[1] if shape[1] <= _WHOLE_PIXEL else 3, _MOST_LOADS // op.taps)
    box = {1: pack if pack > 1 else unpacked}
    aligned = [1] if pack > 1 else []
    if not is_channel_last(op.result):
        # A pair of points a thread lets a warp fill whole sectors of each plane.
        op = op._replace(result=op.result.packed(columns, 2))
        box[columns] = op.result.buffer.pack
        aligned.append(columns)
    elif pack == 2 and shape[others[0]] > 1:
        box[others[0]] = 2
    return boxes(shape, [1, columns, *others, 0], box, aligned).launch(direct, op)


def _across_points(op: Sample) -> Launch:
    """Neighbouring threads take a patch of points, whose taps share cache lines."""
    shape, channels = op.result.shape, op.result.shape[1]
    columns, rows, *planes = position_axes(op.result)
    most_channels = _FEW_LOADS // 4 if op.taps <= 4 else _MOST_LOADS // op.taps
    box = {1: ceil_div(channels, ceil_div(channels, most_channels))}
    paired = rows if shape[rows] > 1 else columns
    if box[1] * op.taps <= _FEW_LOADS and shape[paired] > 1:
        box[paired] = 2
    patch = {}
    if min(shape[rows], shape[columns]) >= 16:
        # With few channels, loads outweigh stores, and a squarer patch serves them better.
        width = 16 if isinstance(channels, Fixed) and not planes else 32
        patch = {columns: width, rows: GROUP_THREADS // width}
    aligned = [1] if op.source.buffer.pack > 1 else []
    return boxes(shape, [columns, rows, *planes, 1, 0], box, aligned, patch).launch(direct, op)
