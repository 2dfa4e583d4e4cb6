"""Copying a tensor into another memory order."""

from collections.abc import Sequence
from typing import NamedTuple

from gridwarp.ir.expr import Index
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.storage import Strided


class Copy(NamedTuple):
    """Tensors are (batch, channel, *axes), of one shape and type."""

    source: Strided
    result: Strided

    def compute(
        self, kernel: Kernel, sample: Index, channels: Sequence[Index], position: Sequence[Index]
    ) -> None:
        for channel in channels:
            index = (sample, channel, *position)
            self.result.store(index, self.source.load(index))
