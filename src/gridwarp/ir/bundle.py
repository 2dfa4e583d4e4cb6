"""Several independent launches that a device runs as one."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gridwarp.ir.dtypes import DType
from gridwarp.ir.launch import Launch, Pointer
from gridwarp.ir.traits import Bindings, Traits

MOST_ROUNDS = 65535

_COUNTED_PARTS = 32
_GROUPS_A_ROUND = 512
_NEVER = (1 << 31) - 1  # The first column of a row that holds no part.


class Slot(NamedTuple):
    """A memory object that is bound to a launch."""

    origin: int | None  # Its place among the call's arrays. None is the buffer of all the tables.
    writable: bool
    image_type: DType | None


class Family(NamedTuple):
    """The parts of a bundle that share their code."""

    parts: list[Launch]
    slots: tuple[int, ...]  # Of each pointer, on a device that binds its memory.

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


class Row(NamedTuple):
    """A part's place in a GPU's grid: `share` columns from `first`, in every round."""

    first: int
    share: int
    groups: int
    part: Launch


class Bundle:
    """Parts advance together in rounds, so those that write neighbouring memory do so together."""

    def __init__(self, parts: Sequence[Launch], traits: Traits) -> None:
        slots: dict[Slot, int] = {}
        by_key: dict[tuple[Hashable, tuple[int, ...]], list[Launch]] = {}
        for part in parts:
            bound = map(_slot, part.pointers if traits.bindings else ())
            numbers = tuple(slots.setdefault(slot, len(slots)) for slot in bound)
            by_key.setdefault((part.key, numbers), []).append(part)
        self.traits = traits
        self.slots = list(slots)
        self.families = [Family(members, numbers) for (_, numbers), members in by_key.items()]
        self.parts = [part for family in self.families for part in family.parts]
        self.threads = max(part.threads for part in parts)
        self.groups = sum(part.groups for part in parts)

    @property
    def key(self) -> Hashable:
        """Equal for bundles that one GPU kernel serves."""
        return tuple((each.parts[0].key, each.slots, each.capacity) for each in self.families)

    @property
    def bindings(self) -> Bindings:
        images = [slot.writable for slot in self.slots if slot.image_type]
        total = len(self.slots)
        return Bindings(total - len(images), images.count(False), images.count(True), total)

    @property
    def argument_bytes(self) -> int:
        return sum(family.argument_bytes for family in self.families)

    @property
    def fits(self) -> bool:
        """Whether it is within what the device takes in one launch."""
        limits = zip(self.bindings, self.traits.bindings or (), strict=False)
        has_room = self.argument_bytes <= self.traits.argument_bytes
        return has_room and all(count <= limit for count, limit in limits)

    def grid(self) -> tuple[tuple[int, int], list[list[Row]]]:
        """The columns and rounds of a GPU's grid, and each family's rows, up to its capacity."""
        least = max(_GROUPS_A_ROUND, 16 * len(self.parts))
        rounds = min(max(1, self.groups // least), MOST_ROUNDS)
        families, first = [], 0
        for family in self.families:
            rows = []
            for part in family.parts:
                share = -(-part.groups // (rounds * self.threads // part.threads))
                rows.append(Row(first, share, part.groups, part))
                first += share
            families.append(rows + [Row(_NEVER, 0, 0, part)] * (family.capacity - len(rows)))
        return (first, rounds), families


def bundles(parts: Sequence[Launch], traits: Traits) -> Iterator[Bundle]:
    """One bundle, or as many as it takes to keep each within the device's limits."""
    bundle = Bundle(parts, traits)
    if len(parts) == 1 or bundle.fits:
        yield bundle
    else:
        half = len(parts) // 2
        yield from bundles(bundle.parts[:half], traits)
        yield from bundles(bundle.parts[half:], traits)


def _slot(pointer: Pointer) -> Slot:
    origin = pointer.origin if isinstance(pointer.origin, int) else None
    return Slot(origin, pointer.writable, None if pointer.image is None else pointer.dtype)
