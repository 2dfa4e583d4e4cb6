"""What every back end offers: compiling a class of kernels once, and binding launches to it."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Launch, Traits

Compiled = TypeVar("Compiled")

# Runs a launch, given the addresses of the call's arrays and a stream.
Runner: TypeAlias = Callable[[list[int], int], object]

# LLVM may be used by one thread at a time, and a fork must not copy it in mid-use.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


class Constant(NamedTuple):
    """A table in a device's memory, which lasts as long as its owner."""

    address: int
    owner: object


class Device(ABC, Generic[Compiled]):
    def __init__(self, name: str, traits: Traits) -> None:
        self.name = name
        self.traits = traits
        self.kernels: dict[Hashable, Compiled] = {}

    def prepare(self, launch: Launch) -> Runner:
        compiled = self.kernels.get(launch.key)
        if compiled is None:
            with compiling:
                compiled = self.kernels.get(launch.key) or self.compile(launch.trace())
                self.kernels[launch.key] = compiled
        return self.bind(launch, compiled, [self.upload(table) for table in launch.constants])

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for everything that has been launched."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> Compiled: ...

    @abstractmethod
    def upload(self, values: NDArray[Any]) -> Constant:
        """Make a C-ordered host array readable by kernels on any stream."""

    @abstractmethod
    def bind(self, launch: Launch, compiled: Compiled, constants: Sequence[Constant]) -> Runner: ...
