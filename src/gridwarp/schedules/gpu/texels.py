"""What images ask of a schedule: whole texels to write, and strides that show where lanes lie."""

from typing import Any

from gridwarp.ir.image import LANES
from gridwarp.ir.launch import Launch, Multiple
from gridwarp.ir.storage import Strided
from gridwarp.ops.steps import Element


def texel_lanes(result: Strided) -> int:
    """How many neighbouring channels one thread must write; 0 for a buffer."""
    if result.buffer.image is None:
        return 0
    axis = result.lane_axis
    return 1 if axis is None else min(int(result.shape[axis]), LANES)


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
