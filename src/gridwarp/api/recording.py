"""One call of a fused function: from its arguments to a graph, and from results to its value."""

import copy
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from gridwarp.api.arrays import KINDS
from gridwarp.api.arrays.dlpack_kind import DLPackArray, hand_over
from gridwarp.api.dispatch import find_prepared, hold_borrowed
from gridwarp.api.prepare import Prepared, Run
from gridwarp.api.traced import Traced
from gridwarp.api.tracing import Trace
from gridwarp.graph.node import Node

_PLAIN = {type(None), bool, int, float, str}


class Recording:
    def __init__(self, trace: Trace, arguments: int, returned: Any, outputs: list[Node]) -> None:
        self.trace = trace
        self.arguments = trace.inputs[:arguments]  # The other inputs were captured.
        self.returned = returned
        self.outputs = outputs

    @property
    def key(self) -> Hashable:
        """Equal for recordings that one `Prepared` serves."""
        trace = self.trace
        return (len(trace.inputs), trace.inputs[0], trace.device, *self.outputs)

    def prepare(self) -> Prepared:
        trace = self.trace
        return find_prepared(
            self.key, lambda: Prepared(trace.inputs, self.outputs, None, trace.device)
        )

    def run(self, prepared: Prepared, run: Run | None = None) -> Any:
        trace = self.trace
        results = (run or prepared.run)(trace.addresses.copy(), None)
        hold_borrowed(trace.arrays, prepared)
        if type(self.returned) is Traced and type(results) is not DLPackArray:
            return results
        remaining = iter(results if len(self.outputs) > 1 else [results])

        def fill(value: Any, name: str) -> Any:
            if type(value) is not Traced:
                return value
            result, model = next(remaining), trace.originals[prepared.model]
            return hand_over(result, model) if type(result) is DLPackArray else result

        return _replace(self.returned, fill, "")


class Recorder:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._names = (
            inspect.getargs(function.__code__).args if inspect.isfunction(function) else []
        )

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recording:
        """Inside another fused function, this one joins its graph and has no outputs of its own."""
        trace = Trace(Traced)
        try:
            traced_args, traced_kwargs = self._admit(trace, args, kwargs)
        except _NestedError as nested:
            traced_args, traced_kwargs = self._admit(nested.trace, args, kwargs)
            return Recording(trace, 0, self.function(*traced_args, **traced_kwargs), [])
        arguments = len(trace.inputs)
        outputs: list[Node] = []

        def collect(value: Any, name: str) -> Any:
            if type(value) is Traced:
                outputs.append(trace.own(value, "a result"))
            return value

        try:
            returned = self.function(*traced_args, **traced_kwargs)
            _replace(returned, collect, "")
        finally:
            trace.is_open = False
        return Recording(trace, arguments, returned, outputs)

    def _admit(
        self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        def admit(value: Any, name: str) -> Any:
            if type(value) is Traced:
                if value.trace is not trace and value.trace.is_open:
                    raise _NestedError(value.trace)
                return Traced(trace.own(value, name), trace)
            if type(value) in KINDS or hasattr(type(value), "__dlpack__"):
                return Traced(trace.admit(value, name), trace)
            return value

        names = self._names
        traced = [
            _replace(value, admit, names[i] if i < len(names) else f"argument {i}")
            for i, value in enumerate(args)
        ]
        return traced, {name: _replace(value, admit, name) for name, value in kwargs.items()}


class _NestedError(Exception):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace


def _replace(value: Any, change: Callable[[Any, str], Any], name: str) -> Any:
    """Apply `change` to the leaves of lists, tuples and dicts. What does not change is kept."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if not isinstance(value, list | tuple | dict):
        return change(value, name)
    old = list(value.values()) if isinstance(value, dict) else value
    new = [_replace(item, change, f"{name}[{i}]") for i, item in enumerate(old)]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update(zip(value, new, strict=True))
        return changed
    return kind(*new) if hasattr(kind, "_fields") else kind(new)
