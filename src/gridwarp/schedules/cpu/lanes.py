"""Choosing how many lanes a loop has, and how its vectors are stored."""

from gridwarp.ir.launch import CACHE_LINE, Traits
from gridwarp.ir.storage import Strided

_UNROLLED_VECTORS = 4
_STREAMED_BYTES = 16 << 20  # A result this large would push itself out of the cache.


def lanes_for(extent: int, traits: Traits) -> int:
    """A vector of 32-bit lanes, or a narrower one if the loop is shorter than that."""
    widest = traits.vector_bytes // 4
    return next((lanes for lanes in (widest, 8, 4) if lanes <= min(extent, widest)), 1)


def unrolled_lanes_for(extent: int, traits: Traits) -> int:
    """Several vectors at a time, for a long loop whose body is only a few instructions."""
    lanes = _UNROLLED_VECTORS * traits.vector_bytes // 4
    return lanes if extent >= 2 * lanes else lanes_for(extent, traits)


def streamed(result: Strided, axis: int, lanes: int) -> Strided:
    """Write a large result past the cache, if vectors along `axis` fill whole cache lines.

    That spares reading each line before it is overwritten.
    """
    size = result.dtype.size
    line = CACHE_LINE // size
    is_large = result.buffer.extent * size >= _STREAMED_BYTES
    if is_large and lanes * size >= 16 and result.widest_pack(axis, line) == line:
        return result.streamed()
    return result
