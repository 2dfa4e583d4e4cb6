"""The checks of an `out` array."""

from collections.abc import Callable, Sequence

from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.arrays.views import address_view, may_overlap, may_overlap_itself
from gridwarp.graph.node import Node

_ANYWHERE = 1 << 60  # Only the distance between two arrays matters, and some have no pointers.


def check_out(out: ArrayInfo, result: Node) -> None:
    if out.shape != result.shape:
        raise ValueError(f"out must have the result's shape {result.shape}, got {out.shape}")
    if out.dtype is not result.dtype:
        raise TypeError(
            f"out must have the result's type {result.dtype}, got {out.dtype}: "
            "dtype= chooses another"
        )
    if 0 not in out.shape and may_overlap_itself(out):
        raise ValueError(f"out must not overlap itself, got strides {out.strides} for {out.shape}")


def overlap_check(names: Sequence[str], infos: Sequence[ArrayInfo]) -> Callable[[list[int]], None]:
    *inputs, out = infos
    out_low, out_high = out.byte_range
    neighbours = [
        (slot, info, *info.byte_range)
        for slot, info in enumerate(inputs)
        if info.device == out.device and 0 not in (*info.shape, *out.shape)
    ]

    def check(addresses: list[int]) -> None:
        for slot, info, low, high in neighbours:
            distance = addresses[slot] - addresses[-1]
            if distance + low < out_high and out_low < distance + high:
                views = address_view(info, _ANYWHERE + distance), address_view(out, _ANYWHERE)
                if may_overlap(*views):
                    raise ValueError(
                        f"out must not overlap an input, got memory that {names[slot]} shares"
                    )

    return check
