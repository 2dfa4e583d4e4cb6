"""What the operators should return, in plain float64 NumPy, and how near a result must be.

Nothing here comes from gridwarp. Arrays are (batch, channel, *spatial). Filtered results are
float64 and not yet rounded; nearest results keep the input's type.
"""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

RADII = {"linear": 1, "cubic": 2, "lanczos": 3}
HALF = Fraction(1, 2)


def filter_weight(mode, distance, a):
    u = np.abs(distance)
    if mode == "linear":
        inside = 1 - u
    elif mode == "cubic":
        near = (a + 2) * u**3 - (a + 3) * u**2 + 1
        inside = np.where(u <= 1, near, a * (u**3 - 5 * u**2 + 8 * u - 4))
    else:
        inside = np.sinc(u) * np.sinc(u / 3)
    return np.where(u < RADII[mode], inside, 0)


def source_position(i, n, m, coordinates):
    """Where output i of m lies among n inputs, as an exact fraction."""
    if coordinates == "tf_crop_and_resize" and m == 1:
        return Fraction(n - 1, 2)
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        return Fraction(i * (n - 1), max(m - 1, 1))
    if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and m == 1):
        return Fraction(i * n, m)
    edge = Fraction((2 * i + 1) * n, 2 * m)
    return edge if coordinates == "tf_half_pixel_for_nn" else edge - HALF


def nearest_indices(n, m, coordinates):
    # These two rules measure from a pixel's edge, and the others from its centre.
    shift = 0 if coordinates in ("asymmetric", "tf_half_pixel_for_nn") else HALF
    return [math.floor(source_position(i, n, m, coordinates) + shift) for i in range(m)]


def resize_matrix(n, m, mode, coordinates, antialias):
    """The dense (m, n) weights of one axis."""
    inputs = np.arange(n)
    if mode == "area":
        edges = np.arange(m + 1)[:, None] * n / m
        weights = (np.minimum(inputs + 1, edges[1:]) - np.maximum(inputs, edges[:-1])).clip(0)
    else:
        centres = np.array([[float(source_position(i, n, m, coordinates))] for i in range(m)])
        width = max(n / m, 1) if antialias else 1
        weights = filter_weight(mode, (inputs - centres) / width, a=-0.5)
    return weights / weights.sum(axis=1, keepdims=True)


def resize(x, size, mode="linear", coordinates="half_pixel", antialias=True):
    if mode != "nearest":
        x = x.astype(np.float64)
    for axis, m in enumerate(size, start=2):
        n = x.shape[axis]
        if m == n:
            continue
        if mode == "nearest":
            x = x.take(nearest_indices(n, m, coordinates), axis)
        else:
            weights = resize_matrix(n, m, mode, coordinates, antialias)
            x = np.moveaxis(np.tensordot(x, weights, (axis, 1)), -1, axis)
    return x


def _padded_index(index, n, padding):
    if padding == "wrap":
        return index % n
    if padding == "symmetric":
        index = index % (2 * n)
        return np.minimum(index, 2 * n - 1 - index)
    if padding == "reflect" and n > 1:
        index = index % (2 * n - 2)
        return np.minimum(index, 2 * n - 2 - index)
    return index.clip(0, n - 1)


def _finite(position, n, padding):
    """A position that gives what a non-finite or very distant one should."""
    if padding == "zeros":
        return np.nan_to_num(position, nan=-9).clip(-9, n + 9)
    if padding == "border":
        return np.nan_to_num(position, nan=0).clip(-9, n + 9)
    return np.where(np.isfinite(position), position, 0)


def _taps(position, mode):
    """The (index, weight) pairs along one axis."""
    if mode == "nearest":
        return [(np.rint(position).astype(int), 1)]
    below = np.floor(position).astype(int)
    indices = [below + k for k in range(1 - RADII[mode], RADII[mode] + 1)]
    return [(index, filter_weight(mode, index - position, a=-0.75)) for index in indices]


def sample(x, points, mode="linear", padding="zeros", fill=0):
    """Sample at `points`: pixel positions of shape (batch, *out, rank), in array order."""
    lengths = x.shape[2:]
    pixels = np.moveaxis(x if mode == "nearest" else x.astype(np.float64), 1, -1)
    fill = np.asarray(fill).astype(pixels.dtype)
    samples = np.arange(len(x)).reshape(-1, *[1] * (points.ndim - 2))
    axes = [_taps(_finite(points[..., k], n, padding), mode) for k, n in enumerate(lengths)]
    total = 0
    for taps in itertools.product(*axes):
        pairs = [(index, n) for (index, _), n in zip(taps, lengths, strict=True)]
        values = pixels[(samples, *(_padded_index(index, n, padding) for index, n in pairs))]
        if padding == "zeros":
            inside = np.all([(index >= 0) & (index < n) for index, n in pairs], axis=0)
            values = np.where(inside[..., None], values, fill)
        if mode == "nearest":
            total = values
        else:
            total = total + values * math.prod(weight for _, weight in taps)[..., None]
    return np.moveaxis(total, -1, 1)


def grid_sample(x, grid, mode="linear", padding="zeros", fill=0, align_corners=False):
    lengths = np.array(x.shape[2:])
    unit = grid.astype(np.float64)[..., ::-1] + 1
    with np.errstate(invalid="ignore"):
        points = unit * (lengths - 1) / 2 if align_corners else (unit * lengths - 1) / 2
        if padding == "reflection":
            padding = "reflect" if align_corners else "symmetric"
        if mode == "nearest" and padding == "symmetric":
            # The point is mirrored before it is rounded, which matters at ties.
            edge = (points + 0.5) % (2 * lengths)
            points = np.minimum(edge, 2 * lengths - edge) - 0.5
    return sample(x, points, mode, padding, fill)


def warp(x, *, matrix=None, inverse=None, flow=None, coords=None, size=None, indexing="xy", **how):
    """`flow` is (batch, rank, *out) and `coords` is (batch, *out, rank)."""
    rank = x.ndim - 2
    order = slice(None, None, -1 if indexing == "xy" else 1)
    if coords is not None:
        return sample(x, coords.astype(np.float64)[..., order], **how)

    size = size or (x if flow is None else flow).shape[2:]
    points = np.stack(np.indices(size, np.float64), axis=-1)[None, ..., order]
    if flow is not None:
        points = points + np.moveaxis(flow.astype(np.float64), 1, -1)
    if matrix is not None:
        inverse = np.linalg.inv(_square(matrix, rank))
    if inverse is not None:
        inverse = _square(inverse, rank).reshape(-1, *[1] * rank, rank + 1, rank + 1)
        points = np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)
        points = (inverse @ points[..., None])[..., 0]
        points = points[..., :-1] / points[..., -1:]
    return sample(x, points[..., order], **how)


def _square(matrix, rank):
    matrix = np.asarray(matrix, np.float64)
    square = np.tile(np.eye(rank + 1), (*matrix.shape[:-2], 1, 1))
    square[..., : matrix.shape[-2], :] = matrix
    return square


def assert_same(actual, expected):
    """Require the same type, shape and bits."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def assert_rounded(actual, exact, x, *, dtype=None, position_error=0.0):
    """Require `exact`, summed in the precision that `x` calls for and then rounded once.

    `position_error` is how many pixels a point may be off, where it cannot be exact.
    """
    dtype = np.dtype(dtype or x.dtype)
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    if exact.dtype != np.float64:
        assert_same(actual, exact.astype(dtype))
        return

    values = np.abs(x.astype(np.float64))
    magnitude = max(values[np.isfinite(values)].max(initial=0), 1)
    if x.dtype.kind in "iu":
        magnitude = max(magnitude, min(np.iinfo(x.dtype).max, 2**30))
    is_double = x.dtype == np.float64 or (x.dtype.kind in "iu" and x.itemsize >= 4)
    # Neighbours differ by up to twice the magnitude, and a cubic is half as steep again.
    tolerance = magnitude * ((1e-11 if is_double else 4e-6) + 3 * position_error)
    if dtype.kind in "iub":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        exact, relative, tolerance = exact.clip(*limits), 0, tolerance + 0.5
    else:
        relative = float(ml_dtypes.finfo(dtype).eps) / 2
    np.testing.assert_allclose(actual.astype(np.float64), exact, rtol=relative, atol=tolerance)
