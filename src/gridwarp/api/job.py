"""What a public function makes of its arguments, before a device is involved."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.ir.dtypes import DType
from gridwarp.ir.storage import Strided
from gridwarp.schedules import Operator


class Job(NamedTuple):
    """A result to allocate, and how to build its operator from the inputs and then the result."""

    shape: tuple[int, ...]
    order: Sequence[int]  # The result's axes, from the fastest in memory.
    dtype: DType
    build: Callable[[Sequence[Strided]], Operator]


class Function:
    """An operator's entry point: its inputs' names, and `plan(inputs, *options)`."""

    def __init__(self, names: Sequence[str], plan: Callable[..., Job]) -> None:
        self.names = names
        self._plan = plan

    def plan(self, inputs: Sequence[ArrayInfo], options: tuple[Any, ...]) -> Job:
        return self._plan(dict(zip(self.names, inputs, strict=True)), *options)
