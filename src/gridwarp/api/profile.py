"""Timing a plan's kernels on their device."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gridwarp.api.array import Array
from gridwarp.api.arrays import KINDS
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.function import input_node
from gridwarp.api.prepare import Prepared, Run
from gridwarp.api.text import amount
from gridwarp.backends import open_device
from gridwarp.backends.device import Device, Runner
from gridwarp.graph.arithmetic import constant
from gridwarp.ir.dtypes import F32
from gridwarp.ir.launch import CACHE_LINE

_RUNS = 7
_COPIED_BYTES = 1 << 28  # Far more than a cache holds.
_LEAST_SECONDS = 1e-9


class KernelTime(NamedTuple):
    name: str
    seconds: float
    bytes_moved: int
    share: float  # Its bandwidth, over that of a large copy on the same device.

    @property
    def bandwidth(self) -> float:
        """Bytes a second."""
        return self.bytes_moved / self.seconds


class Profile(list[KernelTime]):
    """One entry for each of a plan's kernels."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self)

    def __repr__(self) -> str:
        rows = [("kernel", "time", "moved", "bandwidth", "of a copy")]
        for each in self:
            sizes = amount(each.bytes_moved, "B"), amount(each.bandwidth, "B/s")
            rows.append((each.name, amount(each.seconds, "s"), *sizes, f"{each.share:.0%}"))
        width = max(len(row[0]) for row in rows)
        lines = (name.ljust(width) + "".join(c.rjust(12) for c in cells) for name, *cells in rows)
        return "\n".join(lines)


def profile(
    prepared: Prepared, call: Callable[[Run], object], kernels: Sequence[tuple[str, int]]
) -> Profile:
    """`call` runs the whole call in the given way. Each kernel has a name and the bytes it moves.

    A large copy goes before each run. It measures the bandwidth, empties the caches, and keeps a
    GPU busy while the first kernels are queued.
    """
    device = open_device(prepared.device)
    size = min(_COPIED_BYTES, device.abilities.largest_buffer)
    copy = _large_copy(device, size // F32.size)
    waits: list[Callable[[], float]] = []

    def timed(runner: Runner) -> Runner:
        return lambda addresses, stream: waits.append(device.timed(runner, addresses, stream))

    # The first copy is not timed, since the device may be idle until it is launched.
    run = prepared.run_with([copy, *map(timed, (copy, *prepared.runners))])
    for _ in range(_RUNS):
        call(run)
    times = [max(wait(), _LEAST_SECONDS) for wait in waits]
    count = len(kernels) + 1
    copy_seconds, *medians = (statistics.median(times[i::count]) for i in range(count))
    bandwidth = 2 * size / copy_seconds
    pairs = zip(kernels, medians, strict=True)
    return Profile(KernelTime(name, t, moved, moved / t / bandwidth) for (name, moved), t in pairs)


def _large_copy(device: Device[Any], elements: int) -> Runner:
    allocate = KINDS[Array].allocator(ArrayInfo((elements,), (1,), F32, device.name, CACHE_LINE))
    own: list[int] = []
    source, _ = input_node(allocate(own), 0, "source"), allocate(own)
    (fill,) = Prepared([source], [constant(1, F32, source.shape)], source, None, None).runners
    (copy,) = Prepared([source], [source], source, None, None).runners
    fill([own[0], own[0]], 0)  # Memory that has never been written would be read from one page.
    device.synchronize()
    return lambda addresses, stream: copy(own, stream)
