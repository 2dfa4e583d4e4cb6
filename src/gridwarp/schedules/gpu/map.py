"""Storing a formula with a few boxes for each thread.

Where an input is dense along another axis than the result, a box is one wide access along each,
and a group covers a patch of boxes, so that both move whole sectors.
"""

import math
from itertools import product

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Launch, Traits
from gridwarp.ops.map import Map
from gridwarp.ops.steps import Element
from gridwarp.schedules.gpu.threads import GROUP_THREADS, Boxes, boxes
from gridwarp.schedules.maps import Arranged, Bands
from gridwarp.schedules.tiles import power_of_two_below

_THREAD_BYTES = 32  # Enough in flight to keep the memory busy.
_THREAD_ELEMENTS = 16
_PATCH_RUN = 8
_MOST_CROSS = 4
_UNROLLED_STEPS = 8
_UNROLLED_HEAVY_STEPS = 2
_BUSY_THREADS = 1 << 18


def map_(arranged: Arranged, traits: Traits) -> Launch:
    op, roles, bands, _ = arranged
    result = op.result
    shape, run, cross = result.shape, roles.run, roles.cross
    sizes = [result.dtype.size, *(element.buffer.dtype.size for element in op.value.elements)]
    most = traits.vector_bytes // max(sizes)
    widest = most
    if roles.has_loops:  # Several steps' loads are then in flight, and dense ones are joined.
        unroll = _UNROLLED_STEPS if roles.is_cheap else _UNROLLED_HEAVY_STEPS
        op = op.with_formulas(lambda formula: formula.unrolled(unroll))
    if not roles.is_light:
        needs_threads = roles.has_loops and math.prod(shape) < most * _BUSY_THREADS
        most = 1 if needs_threads or roles.has_samplers else min(most, 4)

    box = {axis: int(shape[axis]) for axis in roles.short}
    written = Element(result.buffer, result.strides, ()).aligned(most)
    box[run] = 1
    if result.strides[-1] == 1:
        pack = written.buffer.pack
        box[run] = math.gcd(pack // math.gcd(pack, result.strides[run]), shape[run])
    patch = {}
    if cross is not None:
        box[cross] = math.gcd(min(most, _MOST_CROSS), shape[cross])
        width = power_of_two_below(min(_PATCH_RUN, shape[run] // box[run]))
        depth = power_of_two_below(min(GROUP_THREADS // width, shape[cross] // box[cross]))
        patch = {run: width, cross: depth}

    elements = math.prod(box.values())
    wanted = min(_THREAD_BYTES // max(sizes), _THREAD_ELEMENTS)
    spread = max(wanted // elements, 1) if roles.is_light else 1
    if elements > 1:
        result = result._replace(buffer=written.buffer, strides=written.strides)
    if elements > 1 or roles.has_loops:
        axes = [axis for axis in box if box[axis] > 1]
        op = op.with_formulas(lambda formula: formula.aligned(axes, widest))
    inner = [run] if cross is None else [run, cross]
    order = [*inner, *(axis for axis in reversed(range(len(shape))) if axis not in inner)]
    threads = boxes(shape, order, box, inner, patch, spread)
    return threads.launch(_map, op._replace(result=result._replace(shape=())), bands)


def _map(kernel: Kernel, threads: Boxes, op: Map, bands: Bands | None) -> None:
    with threads.enter(kernel) as places:
        if bands is not None:
            places[bands.axis] = bands.rows(kernel, *places[bands.axis])
        op.compute(kernel, list(product(*places)))
