"""Rearrangements of a sampler that help on every device."""

import math

from gridwarp.ir.storage import Strided
from gridwarp.ops.copy import Copy
from gridwarp.ops.sample import Sample
from gridwarp.schedules.program import Program
from gridwarp.schedules.tiles import is_channel_last

_NARROW = 32  # Rows shorter than this waste lanes.
_THIN = 64  # One side this many times the others makes a list of points, not a picture.
_REPACKED_CHANNELS = 8


def merge_narrow_rows(op: Sample) -> Sample:
    """Join short rows of points into one long row, where strides allow."""
    field, result = op.points.field, op.result
    if field is None or op.points.uses_position:
        return op
    for outer in reversed(range(2, len(result.shape) - 1)):
        if result.shape[-1] >= _NARROW:
            break
        merged_field, merged_result = _merge(field, outer - 1, -2), _merge(result, outer, -1)
        if merged_field is None or merged_result is None:
            break
        field, result = merged_field, merged_result
    return op._replace(result=result, points=op.points._replace(field=field))


def is_point_list(op: Sample) -> bool:
    """Whether the output's shape suggests that neighbouring points lie far apart."""
    *others, longest = sorted(op.result.shape[2:])
    stretch = max(op.lengths) / min(op.lengths)
    return op.points.field is not None and longest >= _THIN * stretch * math.prod(others)


def repack_source(op: Sample, program: Program) -> Copy | None:
    """A copy to channel-last, where reading whole pixels at scattered points repays it."""
    source = op.source
    if source.shape[1] < _REPACKED_CHANNELS or is_channel_last(source) or not is_point_list(op):
        return None
    shape = source.shape if source.strides[0] else (1, *source.shape[1:])
    if math.prod(op.result.shape) * op.taps < math.prod(shape):
        return None
    order = (1, *reversed(range(2, len(shape))), 0)
    packed = program.temporary(source.dtype, shape, order).specialised(1)
    return Copy(source._replace(shape=shape), packed)


def _merge(tensor: Strided, outer: int, inner: int) -> Strided | None:
    shape, strides = list(tensor.shape), list(tensor.strides)
    if shape[inner] == 1:
        strides[inner] = strides[outer]
    elif shape[outer] > 1 and strides[outer] != shape[inner] * strides[inner]:
        return None
    shape[inner] *= shape[outer]
    shape[outer], strides[outer] = 1, 0
    return tensor._replace(shape=tuple(shape), strides=tuple(strides))
