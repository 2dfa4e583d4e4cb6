"""Where results go, and how they get there whole."""

import os
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gridwarp.cli import arrays, pictures

SUFFIXES = (*pictures.FORMATS, arrays.SUFFIX)


class Outputs:
    """Gives each input a path of its own under `-o`."""

    def __init__(self, output: str, input_count: int, force: bool) -> None:
        if not output:
            raise ValueError("-o needs a file or a folder")
        self.path = Path(output)
        self.force = force
        self.owners: dict[str, Path] = {}
        named_as_folder = output.endswith(("/", os.sep)) or not self.path.suffix
        self.is_folder = named_as_folder or os.path.isdir(output)
        if self.is_folder and os.path.isfile(self.path):
            raise ValueError(f"-o {output} is a file, not a folder")
        if not self.is_folder and input_count > 1:
            raise ValueError(f"with several inputs -o is a folder: end {output} with / to make one")
        if not self.is_folder and self.path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"-o must end in {', '.join(SUFFIXES)}, or in / for a folder")

    def claim(self, source: Path) -> Path:
        target = self.path
        if self.is_folder:
            target /= source.name if source.suffix.lower() in SUFFIXES else f"{source.stem}.png"
        # Some file systems take names that differ in case or in accents' encoding for one name.
        key = unicodedata.normalize("NFC", target.name).casefold()
        if key in self.owners:
            raise ValueError(f"{target} is already the output for {self.owners[key]}")
        self.owners[key] = source
        self.check_free(target)
        return target

    def check_free(self, target: Path) -> None:
        if not self.force and os.path.lexists(target):
            raise ValueError(f"{target} exists: pass --force to overwrite it")

    @contextmanager
    def writing(self, target: Path) -> Iterator[BinaryIO]:
        """A file that takes the name `target` only once it is complete."""
        partial = target.with_name(f".gridwarp-{secrets.token_hex(8)}.part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("x+b") as file:
                    yield file
                self.check_free(target)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise OSError(f"cannot write {target}: {error.strerror or error}") from None
