"""Several independent launches that a device runs as one."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gridwarp.ir.launch import Launch

_COUNTED_PARTS = 32


class Family(NamedTuple):
    """The parts of a bundle that share their code."""

    parts: list[Launch]

    @property
    def capacity(self) -> int:
        """The count of parts, rounded up so that a few kernels serve every count."""
        count = len(self.parts)
        if count <= _COUNTED_PARTS:
            return 1 << (count - 1).bit_length()
        return -(-count // _COUNTED_PARTS) * _COUNTED_PARTS

    @property
    def argument_bytes(self) -> int:
        """Each part has its own arguments, and three more that place its groups."""
        part = self.parts[0]
        scalars = (len(part.scalars) + 4) * part.index_type.size
        return self.capacity * (8 * len(part.pointers) + scalars)


class Bundle:
    """Parts advance together in rounds, so those that write neighbouring memory do so together."""

    def __init__(self, parts: Sequence[Launch]) -> None:
        by_key: dict[Hashable, list[Launch]] = {}
        for part in parts:
            by_key.setdefault(part.key, []).append(part)
        self.families = [Family(members) for members in by_key.values()]
        self.parts = [part for family in self.families for part in family.parts]
        self.threads = max(part.threads for part in parts)
        self.groups = sum(part.groups for part in parts)


def bundles(parts: Sequence[Launch], most_bytes: int) -> list[Bundle]:
    """One bundle, or as many as it takes to keep each one's arguments within a device's limit."""
    bundle = Bundle(parts)
    if len(parts) == 1 or sum(family.argument_bytes for family in bundle.families) <= most_bytes:
        return [bundle]
    half = len(parts) // 2
    return bundles(bundle.parts[:half], most_bytes) + bundles(bundle.parts[half:], most_bytes)
