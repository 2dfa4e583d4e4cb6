"""Choosing how many lanes a loop has."""

from gridwarp.ir.launch import Traits


def lanes_for(extent: int, traits: Traits) -> int:
    """A vector of 32-bit lanes, or a narrower one if the loop is shorter than that."""
    widest = traits.vector_bytes // 4
    return next((lanes for lanes in (widest, 8, 4) if lanes <= min(extent, widest)), 1)
