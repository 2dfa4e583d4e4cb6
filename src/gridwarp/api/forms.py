"""How the layout and the storage of a `gw.Array` pass from a function's inputs to its result."""

import math
from collections.abc import Mapping, Sequence

from gridwarp.api.arguments import POINT_NAMES
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.backends import open_device
from gridwarp.graph.memory import alignment_for
from gridwarp.graph.node import Form, Node, with_form
from gridwarp.ir.dtypes import DType
from gridwarp.ir.image import LANES, image_layout
from gridwarp.ir.storage import dense_strides


def inherited(result: Node, inputs: Mapping[str, Node]) -> Node:
    """The result with the form of the first input that has one, of its own rank if possible."""
    models = [x for name, x in inputs.items() if x.form is not None and name not in POINT_NAMES]
    if result.form is not None or not models:
        return result
    model = next((x for x in models if x.rank == result.rank), models[0])
    return with_form(result, model.form if model.rank == result.rank else unnamed(model, result))


def unnamed(x: Node, result: Node) -> Form | None:
    """For a result with other axes than `x`. An image's lanes stay last, or at their place."""
    if x.form is None:
        return None
    channel = x.form.channel
    if channel is not None:
        last = result.rank - 1
        channel = None if last < 0 else last if channel == x.rank - 1 else min(channel, last)
    return Form(None, x.form.wants_image, channel)


def permuted(form: Form | None, axes: Sequence[int]) -> Form | None:
    """The batch and the channels keep their names, and the other axes are named in order."""
    if form is None:
        return None
    layout, wants_image, channel = form
    if layout is not None:
        spatial = (letter for letter in layout if letter not in "NC")
        layout = "".join(layout[a] if layout[a] in "NC" else next(spatial) for a in axes)
    return Form(layout, wants_image, None if channel is None else axes.index(channel))


def new_array(
    shape: tuple[int, ...], dtype: DType, order: Sequence[int], form: Form | None, device: str
) -> ArrayInfo:
    """An image if the form wants one and the device can hold it, and otherwise a dense buffer."""
    alignment = alignment_for(math.prod(shape))
    info = ArrayInfo(shape, dense_strides(shape, order), dtype, device, alignment, form)
    if form is None or not form.wants_image or why_in_buffer(info):
        return info
    image, strides = image_layout(shape, form.channel)
    return info._replace(strides=strides, alignment=LANES * dtype.size, image=image)


def why_in_buffer(info: ArrayInfo) -> str | None:
    """Why an array that wants to be an image cannot."""
    if info.form is None or not info.form.wants_image:
        return None
    image = image_layout(info.shape, info.form.channel)[0]
    return open_device(info.device).abilities.lacks_image(info.dtype, image)
