"""Where a program's stored values live."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from gridwarp.graph.node import Node
from gridwarp.ir.launch import CACHE_LINE
from gridwarp.ir.storage import Strided, dense_strides, strided

Places: TypeAlias = dict[int, tuple[int, int]]  # For each temporary, a slot and an offset in it.

_ALIGNED_ELEMENTS = 1 << 14  # From this size, a tensor repays the time to align it.


def alignment_for(elements: int) -> int:
    """In bytes, for a tensor that gridwarp allocates."""
    return CACHE_LINE if elements >= _ALIGNED_ELEMENTS else 16


class Block(NamedTuple):
    """The memory of a dense tensor, and the stages from its first write to its last read."""

    size: int
    alignment: int
    first: int
    last: int


class Memory:
    """Temporaries are numbered after the call's arrays, until `pack` finds them a place."""

    def __init__(self, tensors: Mapping[Node, Strided], arrays: int) -> None:
        self._tensors = dict(tensors)
        self.arrays = arrays
        self.temporaries: list[Node] = []

    def tensor(self, node: Node) -> Strided:
        if node not in self._tensors:
            slot = self.arrays + len(self.temporaries)
            self.temporaries.append(node)
            strides, alignment = dense_strides(node.shape, node.order), alignment_for(node.size)
            self._tensors[node] = strided(
                slot, node.dtype, node.shape, strides, alignment=alignment, writable=True
            )
        return self._tensors[node]


def pack(
    temporaries: Mapping[int, Block], results: Mapping[int, Block], arena: int
) -> tuple[Places, int]:
    """Give each temporary a slot and an offset in it, and say how large the slot `arena` must be.

    Until a result is written its memory is free, so the latest temporaries go there first.
    """
    places: Places = {}
    tenants: dict[int, list[tuple[int, Block]]] = {slot: [] for slot in (*results, arena)}
    arena_bytes = 0
    for number, block in sorted(temporaries.items(), key=lambda item: -item[1].last):
        for slot in tenants:
            tenants[slot] = [pair for pair in tenants[slot] if pair[1].first <= block.last]
            offset = _first_gap(tenants[slot], block.size)
            host = results.get(slot)
            if host is None:
                arena_bytes = max(arena_bytes, offset + block.size)
                break
            fits = offset + block.size <= host.size and block.alignment <= host.alignment
            if fits and block.last < host.first:
                break
        tenants[slot].append((offset, block))
        places[number] = slot, offset
    return places, arena_bytes


def _first_gap(tenants: list[tuple[int, Block]], size: int) -> int:
    offset = 0
    for start, block in sorted(tenants):
        if offset + size <= start:
            break
        offset = max(offset, -(-(start + block.size) // CACHE_LINE) * CACHE_LINE)
    return offset
