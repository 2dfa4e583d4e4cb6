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
from gridwarp.schedules.maps import Roles, loops_or_samples
from gridwarp.schedules.tiles import power_of_two_below

_THREAD_BYTES = 32  # Enough in flight to keep the memory busy.
_THREAD_ELEMENTS = 16
_PATCH_RUN = 8
_MOST_CROSS = 4
_BUSY_THREADS = 1 << 18


def map_(op: Map, roles: Roles, traits: Traits) -> Launch:
    value, result = op
    shape, run, cross = result.shape, roles.run, roles.cross
    sizes = [result.dtype.size, *(element.buffer.dtype.size for element in value.elements)]
    most = traits.vector_bytes // max(sizes)
    if not roles.is_light:
        has_threads_to_spare = math.prod(shape) >= most * _BUSY_THREADS
        most = min(most, 4) if has_threads_to_spare or not loops_or_samples(op) else 1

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
        value = value.aligned(box, most)
    inner = [run] if cross is None else [run, cross]
    order = [*inner, *(axis for axis in reversed(range(len(shape))) if axis not in inner)]
    threads = boxes(shape, order, box, inner, patch, spread)
    return threads.launch(_map, Map(value, result._replace(shape=())))


def _map(kernel: Kernel, threads: Boxes, op: Map) -> None:
    with threads.enter(kernel) as places:
        op.compute(kernel, list(product(*places)))
