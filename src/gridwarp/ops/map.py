"""Storing a computed tensor: every fused kernel that no sampler's schedule leads."""

from typing import NamedTuple

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.storage import Strided
from gridwarp.ops.computed import Computed, Indices, write


class Map(NamedTuple):
    value: Computed
    result: Strided

    def compute(self, kernel: Kernel, indices: Indices) -> None:
        write(kernel, self.result, self.value, indices, ())
