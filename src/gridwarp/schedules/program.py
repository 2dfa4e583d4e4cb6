"""What scheduling produces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from gridwarp.ir.dtypes import DType
from gridwarp.ir.launch import CACHE_LINE, Launch, Traits
from gridwarp.ir.storage import Strided, dense_strides, strided


@dataclass
class Program:
    """Launches to run in order, over a call's arrays and then the temporaries."""

    traits: Traits
    arrays: int
    launches: list[Launch] = field(default_factory=list)
    temporaries: list[int] = field(default_factory=list)  # Sizes in bytes.

    def temporary(self, dtype: DType, shape: Sequence[int], order: Sequence[int]) -> Strided:
        """A dense tensor that lasts for one call, with axes listed from the fastest."""
        slot = self.arrays + len(self.temporaries)
        self.temporaries.append(math.prod(shape) * dtype.size)
        return strided(
            slot, dtype, shape, dense_strides(shape, order), alignment=CACHE_LINE, writable=True
        )
