"""What a device can and cannot do. Each question's answer is the reason why not, or None."""

import math
from dataclasses import dataclass

from gridwarp.ir.dtypes import F64, DType
from gridwarp.ir.elementary import LIBRARY_FUNCTIONS, in_software
from gridwarp.ir.image import IMAGE_TYPES, Image
from gridwarp.ir.launch import WIDE_INDEX_EXTENT

_NEED_A_FORMULA = LIBRARY_FUNCTIONS - {"sqrt", "fmod"}  # Every dialect spells these two.


@dataclass(frozen=True)
class Abilities:
    has_float64: bool = True
    has_int64: bool = True
    has_wide_indices: bool = True
    has_no_library: bool = False  # Of elementary functions, which then need a formula.
    largest_image: Image | None = None
    largest_buffer: int = 1 << 62  # In bytes.
    most_steps: float = math.inf  # That one thread's loops may take in all.

    def lacks_type(self, dtype: DType) -> str | None:
        if dtype is F64 and not self.has_float64:
            return "it has no float64"
        return "it has no 64-bit integers" if dtype.bits == 64 and not self.has_int64 else None

    def lacks_function(self, name: str, dtype: DType) -> str | None:
        if (
            self.has_no_library
            and dtype.is_float
            and name in _NEED_A_FORMULA
            and in_software(name, dtype) is None
        ):
            return f"it has no {name} in {dtype}"
        return None

    def lacks_image(self, dtype: DType, image: Image | None = None) -> str | None:
        largest = self.largest_image
        if largest is None:
            return "it has no images"
        if dtype not in IMAGE_TYPES:
            return f"its images hold float16 or float32, not {dtype}"
        if image is None:
            return None
        if not 0 < image.width <= largest.width or not 0 < image.height <= largest.height:
            return "its images have 1x1 to {}x{} texels, not {}x{}".format(*largest, *image)
        if image.extent >= WIDE_INDEX_EXTENT:
            return "an image of {}x{} texels would need 64-bit indices".format(*image)
        return None


_ANY_IMAGE = Image(1 << 30, 1 << 30)

# Of each back end's best device. A real one narrows these to its own limits.
BEST = {
    "cpu": Abilities(),
    "cuda": Abilities(),
    "opencl": Abilities(largest_image=_ANY_IMAGE),
    "opengl": Abilities(has_wide_indices=False, has_no_library=True, largest_image=_ANY_IMAGE),
}
