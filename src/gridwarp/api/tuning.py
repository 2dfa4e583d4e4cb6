"""Searching for the fastest way to run each of a plan's kernels, on the call's own data."""

import statistics
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

from gridwarp.api.prepare import Prepared, Run
from gridwarp.backends import open_device, tunings
from gridwarp.backends.device import Runner
from gridwarp.errors import DeviceError
from gridwarp.ir.bundle import Bundle
from gridwarp.ir.traits import Tuning

# Each is varied in turn, with the best values so far of the others.
CHOICES: dict[str, tuple[Any, ...]] = {
    "is_direct": (True,),
    "work": (0, 0.5, 2),
    "threads": (64, 128, 256, 512),
    "patch_width": (4, 8, 16, 32, 64),
}

_RUNS = 7
_LEAST_GAIN = 1.03  # Which a candidate must show twice.
_HOPELESS = 3  # Times the best one's time, in a single run.


def tune(prepared: Prepared, call: Callable[[Run], object], names: Sequence[str]) -> bool:
    """Measure and store a tuning for each kernel that has none. Say whether any is not in use.

    `call` runs the whole call in the given way.
    """
    device = open_device(prepared.device)
    if not device.traits.is_gpu:
        return False
    stages = prepared.program.stages
    chosen = [tunings.load(device.description, stage.bundle) for stage in stages]

    def run_stage(place: int, addresses: list[int], stream: int) -> None:
        stage = stages[place]
        tuning = chosen[place] or tunings.load(device.description, stage.bundle)
        if tuning is None:
            tuning = search(prepared, place, addresses, stream)
            tunings.save(tunings.Record(device.description, names[place], tuning), stage.bundle)
        chosen[place] = tuning
        prepared.runners[place](addresses, stream)

    if None in chosen:
        call(prepared.run_with([partial(run_stage, place) for place in range(len(stages))]))
    return chosen != [bundle.traits.tuning for bundle in prepared.bundles]


def search(prepared: Prepared, place: int, addresses: list[int], stream: int) -> Tuning:
    device = open_device(prepared.device)

    def seconds(runners: Sequence[Runner], runs: int) -> list[float]:
        """The runners take turns. Each timed run is queued behind another, to hide the host."""
        waits = []
        for runner in [*runners] * runs:
            runner(addresses, stream)
            waits.append(device.timed(runner, addresses, stream))
        times = [wait() for wait in waits]
        return [statistics.median(times[i :: len(runners)]) for i in range(len(runners))]

    def is_faster(candidate: Runner, best: Runner) -> bool:
        for runs, gain in ((1, 1 / _HOPELESS), (_RUNS, _LEAST_GAIN), (_RUNS, _LEAST_GAIN)):
            new, old = seconds((candidate, best), runs)
            if new * gain >= old:
                return False
        return True

    first = prepared.bundles[place]
    best, fastest, tried = first.traits.tuning, prepared.runners[place], {_identity(first)}
    for name, value in _steps():
        tuning = best._replace(**{name: value})
        bundle = prepared.program.rescheduled(prepared.program.stages[place], tuning)
        if _identity(bundle) in tried or not bundle.fits:
            continue
        tried.add(_identity(bundle))
        try:
            runner = device.prepare(bundle)
            if is_faster(runner, fastest):
                best, fastest = tuning, runner
        except DeviceError:
            pass  # A large group may lack registers, and more work a thread take too many passes.
    return best


def _steps() -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, values in CHOICES.items() for value in values)


def _identity(bundle: Bundle) -> Hashable:
    return tuple((part.key, *part.scalars) for part in bundle.parts)
