"""Arrays in .npy files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

SUFFIX = ".npy"
MAX_BYTES = 16 << 30
DEFAULT_LAYOUTS = {2: "HW", 4: "NCHW", 5: "NCDHW"}


def is_array(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def load(path: str | Path) -> NDArray[Any]:
    """Map the file, which refuses pickles and a header that promises more than the file holds."""
    try:
        values = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"not a whole .npy file of numbers ({error})") from None
    return values.astype(values.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class ArrayFile:
    values: NDArray[Any]
    layout: str
    mode: str | None

    @classmethod
    def read(cls, path: Path, layout: str | None, mode: str | None) -> "ArrayFile":
        values = load(path)
        layout = layout or DEFAULT_LAYOUTS.get(values.ndim)
        if layout is None or len(layout) != values.ndim:
            raise ValueError(
                f"an array of shape {values.shape} needs --layout with one letter an axis, "
                "such as W, HW, HWC, CHW, DHW or NHWC"
            )
        if values.size == 0:
            raise ValueError(f"the array is empty: its shape is {values.shape}")
        return cls(values, layout, mode)

    def check_result(self, shape: tuple[int, ...], target: Path) -> None:
        if not is_array(target):
            raise ValueError(f"an array can only be saved as {SUFFIX}")
        if math.prod(shape) * self.values.itemsize > MAX_BYTES:
            raise ValueError(
                f"a result of shape {shape} is over the limit of {MAX_BYTES >> 30} GiB"
            )

    def fill(self, colour: list[float]) -> list[float]:
        return colour

    def write(self, result: NDArray[Any], file: BinaryIO, target: Path) -> None:
        np.save(file, result, allow_pickle=False)
