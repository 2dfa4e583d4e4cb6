"""How the layout and the storage of a `gw.Array` pass from a function's inputs to its result."""

import math
from collections.abc import Mapping, Sequence

from gridwarp.api.arguments import POINT_NAMES
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.layout import DEFAULTS, Layout
from gridwarp.backends import open_device
from gridwarp.graph.memory import alignment_for
from gridwarp.graph.node import Form, Node, with_form
from gridwarp.ir.dtypes import DType
from gridwarp.ir.image import LANES, image_layout
from gridwarp.ir.storage import dense_strides


def inherited(result: Node, inputs: Mapping[str, Node]) -> Node:
    """The result with the storage and the layout of the first inputs that have them."""
    models = [x for name, x in inputs.items() if x.form is not None and name not in POINT_NAMES]
    if result.form is not None or not models:
        return result
    forms = [x.form for x in models if x.form is not None and x.rank == result.rank]
    if not forms:
        return reshaped(result, models[0])
    first, known = forms[0], next((form for form in forms if form.layout), forms[0])
    channel = first.channel if first.wants_image else known.channel
    return with_form(result, known._replace(wants_image=first.wants_image, channel=channel))


def reshaped(result: Node, x: Node) -> Node:
    """The names stay if the rank and the channels do. An image's lanes stay last, or in place."""
    if x.form is None:
        return result
    channel = x.form.channel
    if result.rank == x.rank and (channel is None or result.shape[channel] == x.shape[channel]):
        return with_form(result, x.form)
    if channel is not None:
        last = result.rank - 1
        channel = None if last < 0 else last if channel == x.rank - 1 else min(channel, last)
    return with_form(result, _unnamed(x.form, channel))


def rearranged(result: Node, x: Node, axes: Sequence[int | None]) -> Node:
    """For a result that has these axes of `x`, where None is a new one.

    The batch and the channels keep their names, and a new first axis may become the batch.
    """
    if x.form is None:
        return result
    layout, channel = x.form.layout, x.form.channel
    channel = axes.index(channel) if channel is not None and channel in axes else None
    letters = "".join("?" if layout is None or axis is None else layout[axis] for axis in axes)
    if letters.startswith("?") and "N" not in letters:
        letters = "N" + letters[1:]
    count = sum(letter in "DHW" for letter in letters)
    if "?" in letters or not count:
        return with_form(result, _unnamed(x.form, channel))
    spatial = iter("DHW"[-count:])
    layout = "".join(letter if letter in "NC" else next(spatial) for letter in letters)
    return with_form(result, Form(layout, x.form.wants_image, channel))


def named(result: Node, x: Node, axes: Layout) -> Node:
    """For a sampler's result, whose layout is known."""
    return with_form(result, x.form and Form(axes.text, x.form.wants_image, axes.channel))


def _unnamed(form: Form, channel: int | None) -> Form:
    is_lost = form.is_lost or form.layout not in (None, *DEFAULTS.values())
    return Form(None, form.wants_image, channel, is_lost)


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
