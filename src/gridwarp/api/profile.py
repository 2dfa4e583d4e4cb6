"""Timing a plan's kernels on their device."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gridwarp.api.arrays import KINDS
from gridwarp.api.arrays.dlpack_kind import DLPackArray
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.function import input_node
from gridwarp.api.prepare import Prepared, Run
from gridwarp.api.text import amount
from gridwarp.backends import open_device
from gridwarp.backends.device import Runner
from gridwarp.graph.arithmetic import constant
from gridwarp.ir.dtypes import F32
from gridwarp.ir.launch import CACHE_LINE

_RUNS = 7
_COPIED_ELEMENTS = 1 << 26  # Far more than a cache holds.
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
    copy = _large_copy(prepared.device)
    stamps: list[tuple[Any, Any]] = []

    def timed(runner: Runner) -> Runner:
        def run(addresses: list[int], stream: int) -> None:
            start = device.timestamp(stream)
            runner(addresses, stream)
            stamps.append((start, device.timestamp(stream)))

        return run

    # The first copy is not timed, since the device may be idle until it is launched.
    run = prepared.run_with([copy, *map(timed, (copy, *prepared.runners))])
    for _ in range(_RUNS):
        call(run)
    times = [max(device.seconds_between(*pair), _LEAST_SECONDS) for pair in stamps]
    count = len(kernels) + 1
    copy_seconds, *medians = (statistics.median(times[i::count]) for i in range(count))
    bandwidth = 2 * _COPIED_ELEMENTS * F32.size / copy_seconds
    pairs = zip(kernels, medians, strict=True)
    return Profile(KernelTime(name, t, moved, moved / t / bandwidth) for (name, moved), t in pairs)


def _large_copy(device: str) -> Runner:
    allocate = KINDS[DLPackArray].allocator(
        ArrayInfo((_COPIED_ELEMENTS,), (1,), F32, device, CACHE_LINE)
    )
    own: list[int] = []
    arrays = [allocate(own), allocate(own)]
    source = input_node(arrays[0], 0, "source")
    (fill,) = Prepared([source], [constant(1, F32, source.shape)], None, None).runners
    (copy,) = Prepared([source], [source], None, None).runners
    fill([own[0], own[0]], 0)  # Memory that has never been written would be read from one page.
    open_device(device).synchronize()
    return lambda addresses, stream, _held=arrays: copy(own, stream)  # type: ignore[misc]
