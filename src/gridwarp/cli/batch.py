"""Take each input through reading, one operation and writing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer
from numpy.typing import NDArray

from gridwarp.cli.arrays import ArrayFile, is_array
from gridwarp.cli.messages import complain, explain, say
from gridwarp.cli.outputs import Outputs
from gridwarp.cli.pictures import PictureFile
from gridwarp.errors import DeviceError

Source = ArrayFile | PictureFile
Operation = Callable[[Source, Path], NDArray[Any]]


def process(
    inputs: list[str], outputs: Outputs, operation: Operation, layout: str | None, mode: str | None
) -> None:
    """Name each input that fails and go on. A failing device ends the run."""
    failed = False
    for name in inputs:
        try:
            target = outputs.claim(Path(name))
            source = read(Path(name), layout, mode)
            result = operation(source, target)
            with outputs.writing(target) as file:
                source.write(result, file, target)
        except Exception as error:  # Pillow's decoders raise many kinds on damaged files
            complain(f"{name}: {explain(error)}")
            if type(error) is DeviceError:  # Its subclasses are about this input alone.
                raise typer.Exit(1) from None
            failed = True
        else:
            say(f"{name} -> {target}")
    if failed:
        raise typer.Exit(1)


def read(path: Path, layout: str | None, mode: str | None) -> Source:
    if is_array(path):
        return ArrayFile.read(path, layout, mode)
    return PictureFile.read(path, mode)
