"""Picture files as height x width x channel arrays that are safe to filter, and back."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

# Past this, Pillow refuses to open a picture.
MAX_PIXELS = 178_956_970


@dataclass(frozen=True)
class Format:
    """`modes` are those that the format stores as they are. Pillow would convert some others."""

    name: str
    modes: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)


PNG = Format("PNG", ("L", "LA", "P", "RGB", "RGBA", "I;16"))
JPEG = Format("JPEG", ("L", "RGB", "CMYK"), {"quality": 95, "subsampling": 0})
TIFF = Format("TIFF", (*PNG.modes, "CMYK", "I", "F"), {"compression": "tiff_adobe_deflate"})
WEBP = Format("WEBP", ("RGB", "RGBA"), {"lossless": True})
FORMATS = {".png": PNG, ".jpg": JPEG, ".jpeg": JPEG, ".tif": TIFF, ".tiff": TIFF, ".webp": WEBP}

EXPANDED = {"1": "L", "P": "RGB", "PA": "RGBA", "YCbCr": "RGB", "RGBX": "RGB"}
WITH_ALPHA = {"L": "LA", "RGB": "RGBA"}
PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}
SIXTEEN_BIT_SAMPLES = re.compile(r";16[BLN]")


@dataclass(frozen=True)
class PictureFile:
    """`values` are in Pillow's mode `working`, and are saved in its mode `saved`."""

    values: NDArray[Any]
    mode: str
    working: str
    saved: str
    palette: list[int] | None
    icc_profile: bytes | None
    layout: str = "HWC"

    @classmethod
    def read(cls, path: Path, mode: str | None) -> "PictureFile":
        image = decode(path)
        mixes_pixels = mode != "nearest"
        saved = saved_mode(image, mixes_pixels)
        working = PREMULTIPLIED.get(saved, saved) if mixes_pixels else saved
        if saved == "I;16":  # Pillow's conversions between byte orders clip to 8 bits
            values = np.asarray(image).astype(np.uint16)
        else:
            values = np.asarray(image.convert(saved).convert(working))
        palette = image.getpalette() if saved == "P" else None
        profile = image.info.get("icc_profile")
        return cls(np.atleast_3d(values), mode or "linear", working, saved, palette, profile)

    def check_result(self, shape: tuple[int, ...], target: Path) -> None:
        height, width, _ = shape
        if height * width > MAX_PIXELS:
            raise ValueError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
        suitable = [suffix for suffix, format in FORMATS.items() if self.saved in format.modes]
        if target.suffix.lower() not in suitable:
            raise ValueError(
                f"{target.name} cannot hold this {self.saved} picture: use {', '.join(suitable)}"
            )

    def fill(self, colour: list[float]) -> list[float]:
        """The colour in the working mode. One number is for every channel, alpha included."""
        channels = self.values.shape[-1]
        if len(colour) not in (1, channels):
            raise ValueError(
                f"--fill needs one number, or one a channel of {self.saved}, got {len(colour)}"
            )
        if self.working == self.saved:
            return colour
        levels = np.broadcast_to(colour, channels).clip(0, 255).round().astype(np.uint8)
        pixel = Image.frombytes(self.saved, (1, 1), levels.tobytes()).convert(self.working)
        return list(pixel.tobytes())

    def write(self, result: NDArray[Any], file: BinaryIO, target: Path) -> None:
        height, width, _ = result.shape
        image = Image.frombytes(self.working, (width, height), result.tobytes())
        if self.palette:
            image.putpalette(self.palette)
        format = FORMATS[target.suffix.lower()]
        image.convert(self.saved).save(
            file, format.name, icc_profile=self.icc_profile, **format.options
        )


def decode(path: Path) -> Image.Image:
    """The whole picture, upright."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            frames = getattr(image, "n_frames", 1)
            if frames > 1:
                raise ValueError(f"it has {frames} frames, and only single pictures are supported")
            deep = any(SIXTEEN_BIT_SAMPLES.search(str(tile.args)) for tile in image.tile)
            if deep and not image.mode.startswith("I"):
                raise ValueError("Pillow reads 16-bit colour as 8-bit: convert the file to .npy")
            return ImageOps.exif_transpose(image)
    except UnidentifiedImageError:
        raise ValueError("not a picture that Pillow can read") from None


def saved_mode(image: Image.Image, mixes_pixels: bool) -> str:
    """The nearest mode to the picture's own that can hold the result."""
    transparent = image.has_transparency_data
    if image.mode == "P" and not mixes_pixels and not transparent:
        return "P"  # the indices are often labels
    mode = "I;16" if image.mode.startswith("I;16") else EXPANDED.get(image.mode, image.mode)
    mode = WITH_ALPHA.get(mode, mode) if transparent else mode
    if mode not in TIFF.modes:
        raise ValueError(f"pictures of mode {image.mode} are not supported")
    if transparent and mode not in PREMULTIPLIED:
        raise ValueError(f"a transparent colour is not supported in mode {image.mode}")
    return mode
