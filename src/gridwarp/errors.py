"""The exception that gridwarp adds to Python's own, and the form of its messages."""

from collections.abc import Collection


class DeviceError(RuntimeError):
    """A device is missing, full or failing."""


def check_choice(argument: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`, or raise an error that lists them."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}, got {value!r}")
    return value
