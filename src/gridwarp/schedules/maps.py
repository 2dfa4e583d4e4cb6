"""Bringing a map to as few axes as its strides allow, and giving each a role."""

from dataclasses import dataclass

from gridwarp.ir.launch import Fixed
from gridwarp.ir.storage import SMALL_AXIS
from gridwarp.ops.elementwise import cost_of
from gridwarp.ops.map import Map
from gridwarp.ops.steps import Apply, Counter, Sampled

_LEAST_RANK = 3  # So that a batch of 1 is of the same class as any other.
_MOST_LIGHT_COST = 24


@dataclass(frozen=True)
class Roles:
    run: int  # The axis along which lanes or threads write neighbours.
    short: tuple[int, ...]  # Short axes along which the result or an input is dense. Unrolled.
    cross: int | None  # A long axis along which an input is dense, though the result is not.
    is_light: bool  # The formula is only a few instructions.


def arrange(op: Map) -> tuple[Map, Roles]:
    """The same map, with its axes from the slowest in the result to the fastest."""
    value, result = _merged(op)
    shape = list(result.shape)
    run = last = len(shape) - 1
    short = []
    if shape[last] <= SMALL_AXIS and shape[last - 1] > 1:
        run, short = last - 1, [last]
    across = [
        element.strides.index(1)
        for element in value.elements
        if abs(element.strides[run]) > 1 and 1 in element.strides[:run]
    ]
    cross = across[0] if across else None
    if cross is not None and shape[cross] <= SMALL_AXIS:
        short, cross = [cross, *short], None
    for axis in short:
        shape[axis] = Fixed(shape[axis])

    moved = {run, *short} if cross is None else {run, cross, *short}
    strides = (
        Fixed(stride) if axis in moved and 0 < stride <= SMALL_AXIS else stride
        for axis, stride in enumerate(result.strides)
    )
    result = result._replace(shape=tuple(shape), strides=tuple(strides))
    is_light = cost(op) <= _MOST_LIGHT_COST and not loops_or_samples(op)
    value = value.with_fixed_strides(moved)._replace(shape=())
    return Map(value, result), Roles(run, tuple(short), cross, is_light)


def cost(op: Map) -> int:
    """Roughly, the instructions that one element takes."""
    total, repeats = 0, 1
    for step in op.value.steps:
        if isinstance(step, Counter):
            repeats = max(repeats, step.length)
        total += cost_of(step.name) if isinstance(step, Apply) else 1
    return total * repeats


def loops_or_samples(op: Map) -> bool:
    return any(isinstance(step, Counter | Sampled) for step in op.value.steps)


def _merged(op: Map) -> Map:
    """Drop the axes of length 1, and join those that every stride steps through as one."""
    shape, all_strides = op.result.shape, [op.result.strides, *op.value.all_strides()]
    axes: list[int] = []
    lengths: list[int] = []
    for axis in (axis for axis in op.result.memory_order() if shape[axis] > 1):
        if axes and all(each[axis] == each[axes[0]] * lengths[0] for each in all_strides):
            lengths[0] *= shape[axis]
        else:
            axes.insert(0, axis)
            lengths.insert(0, shape[axis])
    added = max(_LEAST_RANK - len(axes), 0)
    order = [*[None] * added, *axes]
    result = op.result.permuted(order)._replace(shape=(*[1] * added, *lengths))
    return Map(op.value.permuted(order), result)
