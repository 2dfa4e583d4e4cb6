"""What `grid_sample` and `warp` share: from checked points to a job."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gridwarp.api.arguments import check_not_empty
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.job import Job
from gridwarp.api.layout import Layout, memory_order, parse_layout
from gridwarp.ir.dtypes import F64, DType
from gridwarp.ir.storage import Strided, constant
from gridwarp.ops.points import Points
from gridwarp.ops.sample import Sample, SampleRule

_LONGEST_FLOAT32_AXIS = (1 << 24) - 8  # Up to here, float32 tells every tap from the next.


def parse_sampled_layout(layout: object, x: ArrayInfo) -> Layout:
    axes = parse_layout(layout, x.shape)
    if len(axes.spatial) == 1:
        raise ValueError(
            f"x must have 2 or 3 spatial axes, got shape {x.shape} with layout {axes.text!r}"
        )
    return axes


def point_axes(name: str, points: ArrayInfo, rank: int) -> tuple[int | None, ...]:
    """The (batch, *positions, component) axes of an array of points with components last."""
    if len(points.shape) not in (rank + 1, rank + 2) or points.shape[-1] != rank:
        wanted = ", ".join("DHW"[-rank:])
        raise ValueError(
            f"{name} must have shape (N, {wanted}, {rank}) or ({wanted}, {rank}) for an x with "
            f"{rank} spatial axes, got {points.shape}"
        )
    axes = tuple(range(len(points.shape)))
    return axes if len(axes) == rank + 2 else (None, *axes)


def common_batch(axes: Layout, x: ArrayInfo, others: Mapping[str, int]) -> int:
    batch, holder = axes.split(x.shape)[0], "x"
    for name, size in others.items():
        if size != 1 and axes.batch is None:
            raise ValueError(
                f"{name} must have a batch of 1, since x has no batch axis in layout "
                f"{axes.text!r}, got {size}"
            )
        if size != 1 and batch not in (1, size):
            raise ValueError(
                f"{name} must have a batch of 1 or {batch}, as {holder} has, got {size}"
            )
        if size != 1:
            batch, holder = size, name
    return batch


def sampling_job(
    x: ArrayInfo,
    axes: Layout,
    batch: int,
    lengths: Sequence[int],
    dtype: DType,
    rule: SampleRule,
    fill: Any,
    points: Callable[[Sequence[Strided]], Points],
) -> Job:
    """`points` builds the sampler's points from the inputs after `x`."""
    channels = axes.split(x.shape)[1]
    shape = axes.join(batch, channels, lengths)
    check_not_empty(x.shape, shape)
    fill_table = _fill_table(fill, channels, dtype, rule)

    def build(tensors: Sequence[Strided]) -> Sample:
        source, *inputs, result = tensors
        source, result = (axes.view(tensor).specialised(1) for tensor in (source, result))
        located = points(inputs)
        if max(*source.shape[2:], *lengths) > _LONGEST_FLOAT32_AXIS:
            located = located._replace(dtype=F64)
        return Sample(source, result, located, fill_table, rule)

    return Job(shape, memory_order(x.strides), dtype, build)


def _fill_table(fill: Any, channels: int, result: DType, rule: SampleRule) -> Strided | None:
    values = fill if isinstance(fill, tuple) else (fill,)
    if not all(isinstance(value, Real) for value in values):
        raise TypeError(f"fill must be a number, or one for each channel, got {fill!r}")
    if len(values) not in (1, channels):
        raise ValueError(
            f"fill must be a number, or one for each of {channels} channels, got {fill}"
        )
    if not any(values):
        return None
    if rule.padding != "zeros":
        raise ValueError(f"fill needs padding='zeros', got fill={fill} with another padding")
    if not result.is_float:
        low, high = result.limits
        if not all(low <= value <= high for value in values):
            raise ValueError(f"fill must be from {low} to {high} for {result} results, got {fill}")
    if rule.taps == 1 and not result.is_float:
        return constant(np.array([round(value) for value in values], result.name))
    with np.errstate(over="ignore"):
        return constant(np.array(values, rule.dtype.name))
