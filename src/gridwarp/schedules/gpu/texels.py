"""What images ask of a schedule: whole texels to write, and strides that show where lanes lie."""

import math
from collections.abc import Mapping
from typing import Any

from gridwarp.ir.image import LANES
from gridwarp.ir.launch import Launch, Multiple, Pointer
from gridwarp.ir.storage import Strided
from gridwarp.ir.traits import Traits
from gridwarp.ops.steps import Element
from gridwarp.schedules.gpu.threads import group_size
from gridwarp.schedules.tiles import power_of_two_below


def texel_lanes(result: Strided) -> int:
    """How many neighbouring channels one thread must write; 0 for a buffer."""
    if result.buffer.image is None:
        return 0
    axis = result.lane_axis
    return 1 if axis is None else min(int(result.shape[axis]), LANES)


def texel_patch(result: Strided, box: Mapping[int, int], traits: Traits) -> dict[int, int]:
    """If it is tuned so, a group covers a patch of an image, which GPUs keep in tiles."""
    image = result.buffer.image
    if image is None or not traits.tuning.patch_width:
        return {}
    patch: dict[int, int] = {}
    for axis in result.memory_order():
        is_down = abs(result.strides[axis]) >= LANES << image.pitch_bits
        room = group_size(traits) if is_down else min(traits.tuning.patch_width, group_size(traits))
        count = min(room // math.prod(patch.values()), result.shape[axis] // box.get(axis, 1))
        patch[axis] = power_of_two_below(count)
        if is_down:
            break
    return {axis: count for axis, count in patch.items() if count > 1}


def has_images(node: object) -> bool:
    """Whether any part of an operator is an image."""
    if isinstance(node, Pointer):
        return node.image is not None
    return isinstance(node, tuple) and any(map(has_images, node))


def with_texel_strides(launch: Launch) -> Launch:
    """Let the kernel know which strides step by whole texels, so that each is fetched once."""
    if all(pointer.image is None for pointer in launch.pointers):
        return launch
    arguments = _marked(launch.arguments)
    return Launch(launch.body, arguments, groups=launch.groups, threads=launch.threads)


def _marked(node: Any) -> Any:
    if not isinstance(node, Strided | Element):
        return tuple.__new__(type(node), map(_marked, node)) if isinstance(node, tuple) else node
    if node.buffer is None or node.buffer.image is None:
        return node
    if isinstance(node, Element):
        node = node._replace(terms=tuple((step, _stride(n)) for step, n in node.terms))
    return node._replace(strides=tuple(map(_stride, node.strides)))


def _stride(stride: int) -> int:
    is_whole = type(stride) in (int, Multiple) and stride % LANES == 0
    return Multiple(stride, LANES) if is_whole else stride
