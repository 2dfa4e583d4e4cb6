"""The exceptions that gridwarp adds to Python's own, and the form of their messages."""

from collections.abc import Collection


class DeviceError(RuntimeError):
    """A device is missing, full or failing, or cannot do what was asked."""


class FullError(DeviceError):
    """A device has no room for an allocation."""


class UnsupportedError(DeviceError):
    """A device cannot run a kernel."""

    @classmethod
    def check(cls, reason: str | None) -> None:
        if reason is not None:
            raise cls(reason)


class GroupSizeError(DeviceError):
    """A compiled kernel needs too many registers for a group of its size."""


def check_choice(argument: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`, or raise an error that lists them."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}, got {value!r}")
    return value
