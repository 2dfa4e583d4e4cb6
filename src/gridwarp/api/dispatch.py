"""The path of every call: inspect the arrays, find the prepared call, run it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gridwarp.api.arrays import KINDS, adopt
from gridwarp.api.arrays.dlpack_kind import DLPackArray, hand_over
from gridwarp.api.function import Function, freeze, input_node
from gridwarp.api.prepare import Prepared
from gridwarp.api.tracing import Placeholder
from gridwarp.backends import cuda_device
from gridwarp.backends.device import compiling

_MOST_CALLS = 1024
_MOST_TABLE_BYTES = 64 << 20


class _PreparedCalls(dict[Hashable, Prepared]):
    """Forgets the oldest calls once there are too many, or their tables are too large."""

    table_bytes = 0

    def add(self, key: Hashable, prepared: Prepared) -> None:
        with compiling:
            if self.setdefault(key, prepared) is prepared:
                self.table_bytes += prepared.table_bytes
            while len(self) > _MOST_CALLS or (
                self.table_bytes > _MOST_TABLE_BYTES and len(self) > 1
            ):
                self.table_bytes -= self.pop(next(iter(self))).table_bytes


_prepared = _PreparedCalls()


def call(
    function: Function,
    options: tuple[Any, ...],
    inputs: Sequence[Any],
    out: Any = None,
    device: object = None,
) -> Any:
    """Run an operator at once, or record it if an input is traced.

    Every microsecond here is paid by every call.
    """
    key: list[Any] = [function, options, device]
    addresses: list[int] = []
    try:
        for array in inputs if out is None else (*inputs, out):
            kind = KINDS.get(type(array))
            if kind is None:
                break
            key += kind.inspect(array, addresses)
        else:
            run = _prepared[tuple(key)].run
    except (KeyError, TypeError):
        kind = None  # New shapes, or options that cannot be hashed.
    if kind is not None:
        return run(addresses, out)
    for array in inputs:
        if isinstance(array, Placeholder):
            if out is not None or device is not None:
                array.trace.request(out, device)
            return array.trace.apply(function, options, inputs)
    return _call_slowly(function, freeze(options), inputs, out, device)


def find_prepared(key: Hashable, make: Callable[[], Prepared]) -> Prepared:
    prepared = _prepared.get(key)
    if prepared is None:
        prepared = make()
        _prepared.add(key, prepared)
    return prepared


def forget_prepared() -> None:
    with compiling:
        _prepared.clear()
        _prepared.table_bytes = 0


def hold_borrowed(arrays: Sequence[Any], prepared: Prepared) -> None:
    """Keep the arrays that came through DLPack alive until a GPU has finished with them."""
    if prepared.device.startswith("cuda"):
        borrowed = [array for array in arrays if type(array) is DLPackArray]
        if borrowed:
            cuda_device(prepared.device).hold_until_done(borrowed)


def _call_slowly(
    function: Function, options: tuple[Any, ...], originals: Sequence[Any], out: Any, device: object
) -> Any:
    inputs = [adopt(array, function.name(i), is_input=True) for i, array in enumerate(originals)]
    target = out if out is None else adopt(out, "out", is_input=False)
    arrays = inputs if out is None else [*inputs, target]
    key = [function, options, device if isinstance(device, Hashable) else str(device)]
    addresses: list[int] = []
    for array in arrays:
        key += KINDS[type(array)].inspect(array, addresses)

    def make() -> Prepared:
        nodes = [input_node(array, i, function.name(i)) for i, array in enumerate(inputs)]
        return Prepared(nodes, [function.build(nodes, options)], nodes[0], target, device)

    prepared = find_prepared(tuple(key), make)
    result = prepared.run(addresses, target)
    hold_borrowed(arrays, prepared)
    if out is not None:
        return out
    return hand_over(result, originals[prepared.model]) if type(result) is DLPackArray else result
