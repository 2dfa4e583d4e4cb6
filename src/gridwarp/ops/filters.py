"""Reconstruction filters.

The polynomials use only arithmetic operators, so one formula serves both the NumPy arrays of a
resize table and the kernel expressions of a sampler.
"""

from typing import Any


def keys_near(distance: Any, a: float) -> Any:
    """Keys' cubic for a distance in [0, 1]."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def keys_far(distance: Any, a: float) -> Any:
    """Keys' cubic for a distance in [1, 2]."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)
