"""The path of every call: inspect the arrays, find the prepared call, run it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from gridwarp.api.arrays import KINDS, adopt
from gridwarp.api.arrays.dlpack_kind import DLPackArray, hand_over
from gridwarp.api.job import Function
from gridwarp.api.prepare import Prepared, prepare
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
    function: Function, options: tuple[Any, ...], inputs: Sequence[Any], out: Any, device: object
) -> Any:
    """Every microsecond here is paid by every call."""
    key: tuple[Any, ...] = (function, options, device)
    addresses: list[int] = []
    try:
        for array in inputs if out is None else (*inputs, out):
            key += KINDS[type(array)].inspect(array, addresses)
        run = _prepared[key].run
    except (KeyError, TypeError):
        pass  # New shapes, a new type of array, or options that cannot be hashed.
    else:
        return run(addresses, out)
    return _call_slowly(function, _freeze(options), inputs, out, device)


def _call_slowly(
    function: Function, options: tuple[Any, ...], originals: Sequence[Any], out: Any, device: object
) -> Any:
    named = zip(originals, function.names, strict=True)
    inputs = [adopt(array, name, is_input=True) for array, name in named]
    target = out if out is None else adopt(out, "out", is_input=False)
    arrays = inputs if out is None else [*inputs, target]
    key: tuple[Any, ...] = (
        function,
        options,
        device if isinstance(device, Hashable) else str(device),
    )
    addresses: list[int] = []
    for array in arrays:
        key += KINDS[type(array)].inspect(array, addresses)
    prepared = _prepared.get(key)
    if prepared is None:
        prepared = prepare(function, options, inputs, target, device)
        _prepared.add(key, prepared)
    result = prepared.run(addresses, target)

    borrowed = [array for array in arrays if isinstance(array, DLPackArray)]
    if borrowed and prepared.device != "cpu":
        cuda_device(prepared.device).hold_until_done(borrowed)
    if out is not None:
        return out
    return hand_over(result, originals[0]) if isinstance(result, DLPackArray) else result


def _freeze(option: Any) -> Any:
    """An option as plain values that cannot change, so that it can be part of a key."""
    if hasattr(option, "tolist") and not isinstance(option, type):
        option = option.tolist()
    if isinstance(option, list | tuple):
        return tuple(map(_freeze, option))
    if isinstance(option, float) and math.isnan(option):
        return math.nan  # One object, which a key finds by identity.
    if not isinstance(option, Hashable):
        raise TypeError(f"an option must be a number, a name or a sequence, got {option!r}")
    return option
