"""Asking Linux for huge pages, as NumPy does for its own large arrays.

A fresh result is mapped a page at a time as it is first written. With small pages, that takes
several times longer than computing it.
"""

import ctypes
import mmap
from functools import cache
from typing import Any

_LEAST_BYTES = 4 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)


def wants_huge_pages(size: int) -> bool:
    return _ADVICE is not None and size >= _LEAST_BYTES


def advise_huge_pages(address: int, size: int) -> None:
    gap = -address % mmap.PAGESIZE
    _libc().madvise(ctypes.c_void_p(address + gap), ctypes.c_size_t(size - gap), _ADVICE)


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
