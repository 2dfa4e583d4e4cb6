"""The matrices of `warp`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.dispatch import call
from gridwarp.api.job import Function, Job
from gridwarp.ir.dtypes import F64
from gridwarp.ir.launch import Fixed
from gridwarp.ir.storage import Strided
from gridwarp.ops.invert import Invert

_SHAPES = {2: ((2, 3), (3, 3)), 3: ((3, 4), (4, 4))}
_ON_HOST = 1  # DLPack's name for the CPU.


def as_matrix(name: str, matrix: Any) -> Any:
    if hasattr(matrix, "__dlpack__"):
        return matrix
    try:
        return np.array(matrix, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array or rows of numbers, got {matrix!r}") from None


def check_matrix(name: str, matrix: ArrayInfo, *ranks: int) -> int:
    """Return the batch size of a matrix for data of one of these spatial ranks."""
    shapes = [shape for rank in ranks for shape in _SHAPES[rank]]
    if matrix.shape[-2:] not in shapes or len(matrix.shape) > 3:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, after a batch axis or none, "
            f"got {matrix.shape}"
        )
    return matrix.shape[0] if len(matrix.shape) == 3 else 1


def matrix_view(matrix: Strided) -> Strided:
    """View as (batch, rows, columns)."""
    view = matrix if len(matrix.shape) == 3 else matrix.permuted((None, 0, 1))
    batch, rows, columns = view.shape
    return view._replace(shape=(batch, Fixed(rows), Fixed(columns)))


def invert(matrix: Any) -> Any:
    """Invert on the matrix's own device.

    To refuse a singular matrix on a GPU, the host would have to wait for it. There it gives NaN,
    which makes every point non-finite.
    """
    inverse = call(_INVERT, (), (matrix,), None, None)
    if isinstance(inverse, np.ndarray):
        _refuse_singular(matrix, inverse)
    elif inverse.__dlpack_device__()[0] == _ON_HOST:
        _refuse_singular(matrix, np.from_dlpack(inverse))
    return inverse


def _refuse_singular(matrix: Any, inverse: NDArray[Any]) -> None:
    if inverse.ndim == 2:
        if math.isnan(inverse.item(0)):
            raise ValueError(f"matrix must be finite and not singular, got\n{matrix}")
    elif (samples := np.flatnonzero(np.isnan(inverse[:, 0, 0]))).size:
        raise ValueError(
            f"matrix must be finite and not singular, got a bad one for samples {samples}"
        )


def _plan(arrays: dict[str, ArrayInfo]) -> Job:
    matrix = arrays["matrix"]
    check_matrix("matrix", matrix, *_SHAPES)

    def build(tensors: Sequence[Strided]) -> Invert:
        return Invert(*map(matrix_view, tensors))

    return Job(matrix.shape, range(len(matrix.shape))[::-1], F64, build)


_INVERT = Function(["matrix"], _plan)
