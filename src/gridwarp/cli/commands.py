"""The commands and their options."""

import math
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from numpy.typing import NDArray

import gridwarp as gw
from gridwarp import backends
from gridwarp.api.text import amount
from gridwarp.backends import cache as disk
from gridwarp.backends import tunings
from gridwarp.cli import sizes, transforms
from gridwarp.cli.batch import Source, process
from gridwarp.cli.messages import checking_options, complain, explain, say
from gridwarp.cli.outputs import Outputs

app = typer.Typer(
    help="Resize and warp pictures and .npy arrays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # messages quote arguments, which must not be read as markup
)


def text(help: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=help, metavar=metavar)


Inputs = Annotated[list[str], typer.Argument(metavar="INPUT", help="Pictures or .npy files.")]
Output = Annotated[
    str, typer.Option("-o", "--output", metavar="OUT", help="A folder, or a file for one input.")
]
Width = Annotated[int | None, typer.Option(min=1, help="The result's width.")]
Height = Annotated[int | None, typer.Option(min=1, help="The result's height.")]
Depth = Annotated[int | None, typer.Option(min=1, help="The result's depth, for volumes.")]
Layout = Annotated[str | None, text("The axes of .npy inputs, such as HWC or DHW.", "AXES")]
Device = Annotated[str | None, text("One of `gridwarp devices`. The default is cpu.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite outputs that exist.")]


@app.command()
def resize(
    inputs: Inputs,
    output: Output,
    width: Width = None,
    height: Height = None,
    depth: Depth = None,
    scale: Annotated[float | None, typer.Option(help="A factor for every axis.")] = None,
    mode: Annotated[str | None, text("nearest, linear (default), cubic, area or lanczos.")] = None,
    like: Annotated[str | None, text("A library to imitate, such as torch or onnx.")] = None,
    coordinates: Annotated[str | None, text("half_pixel (default), align_corners, ...")] = None,
    layout: Layout = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Resize. One length alone keeps the aspect ratio."""
    wanted = sizes.requested(depth, height, width)
    with checking_options():
        if bool(wanted) == (scale is not None):
            raise ValueError("give either --scale, or some of --width, --height and --depth")
        if scale is not None and not 0 < scale < math.inf:
            raise ValueError(f"--scale must be positive and finite, got {scale}")
        outputs = Outputs(output, len(inputs), force)

    def operation(source: Source, target: Path) -> NDArray[Any]:
        lengths = sizes.resized(sizes.spatial(source), wanted, scale)
        source.check_result(sizes.result_shape(source, lengths), target)
        result: NDArray[Any] = gw.resize(
            source.values,
            tuple(lengths.values()),
            mode=source.mode,
            like=like,
            coordinates=coordinates,
            layout=source.layout,
            device=device,
        )
        return result

    process(inputs, outputs, operation, layout, mode)


@app.command()
def warp(
    inputs: Inputs,
    output: Output,
    matrix: Annotated[str | None, text("Input to output: numbers by rows, or .npy.", "M")] = None,
    inverse: Annotated[str | None, text("Output to input: numbers by rows, or .npy.", "M")] = None,
    rotate: Annotated[float | None, text("Anticlockwise, about the centre.", "DEGREES")] = None,
    flow: Annotated[str | None, text("Pixels to add to each output position.", "FILE.npy")] = None,
    indexing: Annotated[str | None, text("Component order: xy (default in 2D) or ij.")] = None,
    width: Width = None,
    height: Height = None,
    depth: Depth = None,
    mode: Annotated[str | None, text("nearest, linear (default) or cubic.")] = None,
    padding: Annotated[str, text("zeros, border, reflect, symmetric or wrap.")] = "zeros",
    fill: Annotated[str, text("Outside the input: a number, or one a channel.", "VALUES")] = "0",
    layout: Layout = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Rotate, or warp by a matrix or a flow."""
    wanted = sizes.requested(depth, height, width)
    maps: dict[str, Any] = {}
    with checking_options():
        matrices = sum(option is not None for option in (matrix, inverse, rotate))
        if matrices > 1 or (matrices == 0 and flow is None):
            raise ValueError("give one of --matrix, --inverse and --rotate, or --flow, or both")
        if rotate is not None and not math.isfinite(rotate):
            raise ValueError(f"--rotate must be finite, got {rotate}")
        if flow is not None and wanted:
            raise ValueError("--flow sets the result's size: leave out --width, --height, --depth")
        if matrix is not None:
            maps["matrix"] = transforms.matrix("--matrix", matrix)
        if inverse is not None:
            maps["inverse"] = transforms.matrix("--inverse", inverse)
        if flow is not None:
            maps["flow"] = transforms.array("--flow", flow)
        colour = transforms.numbers("--fill", fill)
        outputs = Outputs(output, len(inputs), force)

    def operation(source: Source, target: Path) -> NDArray[Any]:
        before = sizes.spatial(source)
        arguments = dict(maps)
        if flow is None:
            after = sizes.overridden(before, wanted)
            arguments["size"] = tuple(after.values())
        else:
            after = transforms.flow_lengths(maps["flow"], source.layout, before)
        source.check_result(sizes.result_shape(source, after), target)
        if rotate is not None:
            arguments["matrix"] = transforms.rotation(rotate, before, after, indexing)
        levels = source.fill(colour)
        result: NDArray[Any] = gw.warp(
            source.values,
            **arguments,
            indexing=indexing,
            mode=source.mode,
            padding=padding,
            fill=levels[0] if len(levels) == 1 else tuple(levels),
            layout=source.layout,
            device=device,
        )
        return result

    process(inputs, outputs, operation, layout, mode)


@app.command()
def devices() -> None:
    """List the devices, and say why any is missing."""
    statuses = backends.survey()
    width = max(len(status.name) for status in statuses)
    for status in statuses:
        state = "available" if status.available else "missing"
        say(f"{status.name:<{width}}  {state:<9}  {' '.join(status.detail.split())}")


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete them all.")] = False,
) -> None:
    """Show the compiled kernels and the tunings that are kept on disk."""
    kernels, tuned = disk.entries(disk.KERNEL_SUFFIX), disk.entries(tunings.SUFFIX)
    counts = f"{len(kernels)} kernels and {len(tuned)} tunings"
    try:
        if clear:
            for path in (*kernels, *tuned):
                path.unlink(missing_ok=True)
            say(f"Deleted {counts} from {disk.cache_folder()}")
            return
        size = sum(path.stat().st_size for path in (*kernels, *tuned))
    except OSError as error:
        complain(f"{error.filename}: {explain(error)}")
        raise typer.Exit(1) from None
    say(f"{disk.cache_folder()} holds {counts}, {amount(size, 'B')} in all")
    for device, records in groupby(sorted(tunings.records()), key=lambda record: record.device):
        say(device)
        for record in records:
            say(f"  {record.kernel}: {record.tuning.describe()}")
