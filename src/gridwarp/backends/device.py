"""What every back end offers: compiling a class of kernels once, and binding launches to it."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from gridwarp.ir.bundle import Bundle
from gridwarp.ir.launch import Traits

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

    @abstractmethod
    def prepare(self, bundle: Bundle) -> Runner:
        """Compile what is new, upload the tables and bind the arguments."""

    @abstractmethod
    def source(self, bundle: Bundle) -> str:
        """The text that is compiled."""

    @abstractmethod
    def upload(self, values: NDArray[Any]) -> Constant:
        """Make a C-ordered host array readable by kernels on any stream."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for everything that has been launched."""

    @abstractmethod
    def timestamp(self, stream: int) -> Any:
        """Mark the moment at which a stream finishes the work that is now queued."""

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Wait for two timestamps, and give the time from one to the other."""

    def compiled(self, key: Hashable, compile_: Callable[[], Compiled]) -> Compiled:
        """The code of a class of kernels, which is compiled once."""
        if key not in self.kernels:
            with compiling:
                if key not in self.kernels:
                    self.kernels[key] = compile_()
        return self.kernels[key]

    def upload_tables(self, bundle: Bundle) -> list[Constant]:
        """The tables of every part, in the order of its pointers. Each is uploaded once."""
        tables = [table for part in bundle.parts for table in part.constants]
        unique = {id(table): table for table in tables}
        uploaded = {key: self.upload(table) for key, table in unique.items()}
        return [uploaded[id(table)] for table in tables]
