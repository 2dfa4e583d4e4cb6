"""`gw.fuse`."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

from gridwarp.api.plan import Plan
from gridwarp.api.recording import Recorder


class Fused(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """Compile for arguments like these, and compute nothing."""


def fuse(function: Callable[..., Any]) -> Fused:
    """Make a function of gridwarp's operators run as few kernels as it can.

    Arrays among its arguments, also inside lists, tuples and dicts, become traced values. Other
    arguments are passed as they are. The body runs on every call, so what it reads from closures
    and globals is always current, but kernels are compiled only for a new class of shapes.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    recorder = Recorder(function)

    @functools.wraps(function)
    def fused(*args: Any, **kwargs: Any) -> Any:
        recording = recorder.record(args, kwargs)
        return recording.run(recording.prepare()) if recording.outputs else recording.returned

    def plan(*args: Any, tune: bool = False, **kwargs: Any) -> Plan:
        if tune:
            raise ValueError("tune must be False, since schedules are chosen by rule, got True")
        return Plan(recorder, args, kwargs)

    fused.plan = plan  # type: ignore[attr-defined]
    return cast(Fused, fused)
