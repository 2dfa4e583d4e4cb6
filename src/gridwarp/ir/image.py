"""Tensors in 2D images of four channels a texel.

A row holds each pixel's texels side by side, and every other axis is folded into the height.
Elements are numbered as if rows were a power of two long. So an image has plain strides, every
view and formula works on it, and a back end finds a texel from an offset with a shift and a mask.

A texel is written whole, by one thread. Its lanes past the last channel are zero.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gridwarp.ir.dtypes import F16, F32

LANES = 4
IMAGE_TYPES = (F16, F32)


class Image(NamedTuple):
    width: int
    height: int

    @property
    def pitch_bits(self) -> int:
        """The shift that turns a texel's number into its row."""
        return (self.width - 1).bit_length()

    @property
    def extent(self) -> int:
        """How many numbers its elements span."""
        return LANES * self.height << self.pitch_bits


def image_layout(shape: Sequence[int], channel: int | None) -> tuple[Image, tuple[int, ...]]:
    """The image that holds a tensor with this channel axis, and the tensor's strides in it."""
    texels = 1 if channel is None else -(-shape[channel] // LANES)
    axes = [axis for axis in range(len(shape)) if axis != channel]
    lengths = [shape[axis] for axis in axes]
    image = Image(texels * math.prod(lengths[-1:]), math.prod(lengths[:-1]))
    strides = [1] * len(shape)
    step = LANES * texels
    for axis in reversed(axes):
        strides[axis] = step
        step = LANES << image.pitch_bits if axis == axes[-1] else step * shape[axis]
    return image, tuple(strides)
