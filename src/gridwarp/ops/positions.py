"""Where each output pixel of a resized axis lies in the input, with centres at whole numbers.

Libraries agree on the formulas but not on the arithmetic, and a last bit decides a tie. So each
formula is evaluated in the order and the precision of the library that is imitated.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

CORNER_RULES = ("align_corners", "tf_crop_and_resize")
_EDGE_RULES = ("asymmetric", "tf_half_pixel_for_nn")
_FIXED_ONE = 1024


class AxisMap(NamedTuple):
    """The map from the output indices of one axis to input positions."""

    length: int
    size: int
    scale: float | None
    """The factor to step by, or None to step by length / size."""
    coordinates: str
    arithmetic: str
    """One of `Convention.arithmetic`, or "fixed" for steps of 1/1024."""
    real: type[np.float32] | type[np.float64]
    single_output_steps: bool
    corners_only_step: bool
    """A corner rule gives the step, but the pixel centres stay those of "half_pixel"."""

    def step(self) -> float:
        """The distance between neighbouring outputs, by which antialiasing widens a filter."""
        real = self.real
        if self.corners_only_step and self.coordinates in CORNER_RULES:
            return self.corner_step()
        if self.size == 1 and not self.single_output_steps:
            return 0.0
        if self.arithmetic == "divide":
            return float(real(1) / self.factor())
        if self.scale is None:
            return float(real(self.length) / real(self.size))
        return float(real(1 / self.scale))

    def corner_step(self) -> float:
        """The step that puts the first and last outputs on the first and last inputs."""
        if self.size == 1:
            return 0.0
        return float(self.real(self.length - 1) / self.real(self.size - 1))

    def factor(self) -> np.floating[Any]:
        """The reciprocal of the step."""
        real = self.real
        return real(self.size) / real(self.length) if self.scale is None else real(self.scale)


def positions(axis: AxisMap) -> Floats:
    """Return the non-decreasing input position of each output."""
    if axis.size == 1 and axis.coordinates == "pytorch_half_pixel":
        return np.zeros(1)
    if axis.size == 1 and axis.coordinates == "tf_crop_and_resize":
        return np.full(1, (axis.length - 1) / 2)
    if _is_exact(axis):
        numerators, denominator = _fractions(axis)
        return numerators / denominator
    if axis.arithmetic == "fixed":
        return _fixed_point_positions(axis)
    if axis.arithmetic == "divide":
        return _divided_positions(axis)
    return _multiplied_positions(axis)


def nearest_indices(axis: AxisMap, nearest_mode: str, tie_tolerance: float) -> NDArray[np.int32]:
    """Return the input index that each output copies."""
    if nearest_mode == "auto" and axis.coordinates in _EDGE_RULES:
        nearest_mode = "floor"
    if _is_exact(axis) and axis.size > 1 and not tie_tolerance:
        indices: NDArray[Any] = _round_fractions(*_fractions(axis), nearest_mode)
    else:
        indices = _round_positions(axis, nearest_mode, tie_tolerance)
    np.maximum(indices, 0, out=indices)
    return np.minimum(indices.astype(np.int64, copy=False), axis.length - 1).astype(np.int32)


def _is_exact(axis: AxisMap) -> bool:
    plain_step = axis.single_output_steps or axis.size > 1
    return axis.arithmetic == "exact" and axis.scale is None and plain_step


def _fractions(axis: AxisMap) -> tuple[NDArray[np.int64], int]:
    """The positions as integer numerators over one denominator."""
    n, m = axis.length, axis.size
    if axis.coordinates in CORNER_RULES:
        slope, offset, denominator = n - 1, 0, max(m - 1, 1)
    elif axis.coordinates == "asymmetric":
        slope, offset, denominator = n, 0, m
    elif axis.coordinates == "tf_half_pixel_for_nn":
        slope, offset, denominator = 2 * n, n, 2 * m
    else:
        slope, offset, denominator = 2 * n, n - m, 2 * m
    numerators = np.arange(m, dtype=np.int64)
    numerators *= slope
    numerators += offset
    return numerators, denominator


def _round_fractions(
    numerators: NDArray[np.int64], denominator: int, nearest_mode: str
) -> NDArray[np.int64]:
    bias = {"floor": 0, "ceil": denominator - 1, "round_prefer_floor": (denominator - 1) // 2}
    numerators += bias.get(nearest_mode, denominator // 2)
    numerators //= denominator
    return numerators


def _round_positions(axis: AxisMap, nearest_mode: str, tie_tolerance: float) -> Floats:
    points = positions(axis)
    if nearest_mode == "auto" and axis.coordinates not in CORNER_RULES:
        points, nearest_mode = points + 0.5, "floor"
    if axis.arithmetic != "exact":
        points = points.astype(np.float32, copy=False)
    if nearest_mode == "ceil":
        return np.ceil(points)
    below: Floats = np.floor(points)
    if nearest_mode == "round_prefer_floor":
        below += points - below - 0.5 > tie_tolerance
    elif nearest_mode != "floor":
        below += points - below - 0.5 >= -tie_tolerance
    return below


def _multiplied_positions(axis: AxisMap) -> Floats:
    index: Floats = np.arange(axis.size).astype(axis.real)
    if axis.coordinates in CORNER_RULES and not axis.corners_only_step:
        return index * axis.corner_step()
    step = axis.step()
    if axis.coordinates == "asymmetric":
        return index * step
    offset = 0.0 if axis.coordinates == "tf_half_pixel_for_nn" else -0.5
    if axis.coordinates == "half_pixel_symmetric" and axis.scale is not None:
        offset += (axis.length - axis.size * step) / 2
    if axis.arithmetic == "affine":
        return index * step + (step / 2 + offset)
    index += 0.5
    if axis.arithmetic == "fused":
        # The product of two float32 values is exact in float64.
        return (index.astype(np.float64) * step + offset).astype(axis.real)
    return index * step + offset


def _divided_positions(axis: AxisMap) -> Floats:
    real = axis.real
    index: Floats = np.arange(axis.size).astype(real)
    if axis.coordinates in CORNER_RULES:
        return index * (axis.length - 1) / max(axis.size - 1, 1)
    factor = axis.factor()
    if axis.coordinates == "asymmetric":
        return index / factor
    if axis.coordinates == "half_pixel_symmetric":
        length = real(axis.length)
        offset = length / 2 * (1 - real(axis.size) / (factor * length))
        return (offset + (index.astype(np.float64) + 0.5) / factor - 0.5).astype(real)
    edges = (index + 0.5) / factor
    return edges if axis.coordinates == "tf_half_pixel_for_nn" else edges - 0.5


def _fixed_point_positions(axis: AxisMap) -> Floats:
    n, m = axis.length, axis.size
    corners = axis.coordinates in CORNER_RULES
    if corners and m > 1:
        n, m = n - 1, m - 1
    step = (_FIXED_ONE * n + m // 2) // m
    if corners or axis.coordinates == "asymmetric":
        offset = 0
    elif axis.coordinates == "tf_half_pixel_for_nn":
        offset = step // 2
    else:
        offset = step // 2 - _FIXED_ONE // 2
    return (np.arange(axis.size, dtype=np.int64) * step + offset) / _FIXED_ONE
