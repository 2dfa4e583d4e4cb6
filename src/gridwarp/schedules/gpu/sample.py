"""Sampling with a box of points and channels for each thread."""

from gridwarp.ir.launch import Fixed, Launch, Traits
from gridwarp.ops.sample import Sample
from gridwarp.schedules.gpu.direct import direct
from gridwarp.schedules.gpu.threads import boxes
from gridwarp.schedules.tiles import is_channel_last, position_axes, power_of_two_below

TUNE = {}


def sample(op: Sample, traits: Traits) -> Launch:
    shape = op.result.shape
    channels, taps = shape[1], op.rule.taps ** len(op.lengths)
    columns, rows, *planes = position_axes(op.result)
    field = op.points.field
    if field is not None:
        field = field.packed(len(field.shape) - 1, traits.vector_bytes // field.dtype.size)
        op = op._replace(points=op.points._replace(field=field))

    most = traits.vector_bytes // max(op.source.dtype.size, op.result.dtype.size)
    op = op._replace(source=op.source.packed(1, most), result=op.result.packed(1, most))
    order = [columns, rows, *planes, 1, 0]
    patch = {}
    if is_channel_last(op.source) and not isinstance(channels, Fixed):
        box = {1: op.source.buffer.pack * TUNE.get("packs", 1)}
        order = [1, columns, rows, *planes, 0]
        if not is_channel_last(op.result):
            op = op._replace(result=op.result.packed(columns, TUNE.get("cols", 4)))
            box[columns] = op.result.buffer.pack
    else:
        budget = max(1, TUNE.get("loads", 32) // taps)
        depth = (
            channels if isinstance(channels, Fixed) else power_of_two_below(min(channels, budget))
        )
        box = {1: depth}
        box[rows] = TUNE.get("rows") or power_of_two_below(min(shape[rows], budget // depth, 4))
        if shape[rows] >= 32:
            patch = {columns: TUNE.get("px", 16), rows: TUNE.get("py", 8)}
    return boxes(shape, order, box, patch).launch(direct, op)
