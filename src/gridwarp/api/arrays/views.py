"""NumPy views of raw addresses, which let NumPy reason about any library's memory."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.api.arrays.kind import ArrayInfo

_MOST_OVERLAP_WORK: Any = 100_000


def address_view(info: ArrayInfo, address: int, owner: object = None) -> NDArray[Any]:
    """The elements' bits. A view of a GPU's memory must never be read or written."""
    size = info.dtype.size
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": np.dtype(f"u{size}").str,
        "shape": info.shape,
        "strides": tuple(stride * size for stride in info.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Exact, unless the strides are too tangled to tell quickly."""
    return bool(np.may_share_memory(a, b, max_work=_MOST_OVERLAP_WORK))


def may_overlap_itself(info: ArrayInfo) -> bool:
    reach = 0
    for stride, length in sorted(zip(map(abs, info.strides), info.shape, strict=True)):
        if length > 1 and stride <= reach:
            return True
        reach += stride * (length - 1)
    return False
