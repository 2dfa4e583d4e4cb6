"""The GPU back ends and storages against each other, on one device.

Every time is the sum of a plan's kernels in `Plan.profile`, which empties the caches first.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import torch

import gridwarp as gw
from benchmarks.jobs import LAYOUTS, Job
from benchmarks.measure import disagreement, summarise
from benchmarks.report import duration, print_cells
from benchmarks.rows import ROWS
from gridwarp.api import dispatch, tuning
from gridwarp.backends import canonical_name, open_device
from gridwarp.graph.storing import Survey
from gridwarp.ir.traits import Tuning

# Each is a device, and then any of "image", "tuned" and "baseline".
COLUMNS = ("cuda", "opencl", "opencl-image", "opengl", "opengl-image", "opencl-image-baseline")


def placed(job: Job, tensor: torch.Tensor, device: str, storage: str) -> gw.Array:
    """Pictures and features take the storage. Grids and matrices stay in buffers."""
    is_picture = tensor.ndim == len(job.shape) and tensor.shape[-1] != job.rank
    if storage == "buffer" or not is_picture:
        return gw.asarray(tensor, device=device)
    return gw.asarray(tensor, device=device, storage=storage, layout=LAYOUTS[job.rank])


@contextmanager
def as_baseline(device: str) -> Iterator[None]:
    """The design of MNN and TFLite, made of gridwarp's own parts.

    A thread gathers one texel, and only its work group is tuned. Whatever feeds a sampler, a
    concat or a reduction is stored, and arithmetic is linked after those.
    """
    weigh, backend = Survey._weigh, open_device(canonical_name(device))

    def weigh_unfused(self: Survey, node) -> None:
        if node.op in ("resize", "sample", "concat", "reduce"):
            self.stored.update(each.unmoved() for each in node.inputs)
        weigh(self, node)

    traits = replace(backend.traits, tuning=Tuning(work=0, is_direct=True))
    choices = {name: tuning.CHOICES[name] for name in ("threads", "patch_width")}
    with (
        mock.patch.object(Survey, "_weigh", weigh_unfused),
        mock.patch.object(backend, "traits", traits),
        mock.patch.object(tuning, "CHOICES", choices),
    ):
        yield


def measure(job: Job, inputs: list[torch.Tensor], column: str) -> tuple[float, np.ndarray]:
    """The seconds and the result. Each column has its own cache, and so its own tunings."""
    device, *options = column.split("-")
    arrays = [placed(job, x, device, "image" if "image" in options else "buffer") for x in inputs]
    function = gw.fuse(lambda *arrays: job.bind(*arrays)())
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, GRIDWARP_CACHE_DIR=folder))
        if "baseline" in options:
            stack.enter_context(as_baseline(device))
        dispatch.forget_prepared()
        plan = function.plan(*arrays, tune="tuned" in options or "baseline" in options)
        return plan.profile(*arrays).seconds, plan(*arrays)[-1:, ..., -8:, :].numpy()


def measure_row(job: Job, columns: list[str], notes: list[str]) -> dict[str, float]:
    """A strip of each result is checked against the first column's."""
    torch.manual_seed(0)
    inputs = [x.cpu() for x in job.inputs("cuda" if torch.cuda.is_available() else "cpu")]
    times, expected = {}, None
    for column in columns:
        try:
            seconds, values = measure(job, inputs, column)
        except gw.DeviceError as error:
            notes.append(f"{column}: {summarise(error)}")
            continue
        expected = values if expected is None else expected
        if problem := disagreement(job, torch.as_tensor(values), torch.as_tensor(expected)):
            notes.append(f"{column}: {problem}")
        else:
            times[column] = seconds
    return times


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.backends", description=__doc__)
    rows = [name for name in ROWS if name[0] in "SRF"]
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=rows, metavar="ROW")
    parser.add_argument("--columns", nargs="+", default=COLUMNS, help="such as opengl:1-tuned")
    parser.add_argument("--small", action="store_true", help="use the CPU's shapes")
    options = parser.parse_args()

    first, *others = columns = options.columns
    print_cells(("Row", *columns))
    print_cells(("---", *["---:"] * len(columns)))
    table, notes = [], []
    for name in options.rows:
        job, found = ROWS[name].job("cpu" if options.small else "cuda"), []
        if job is not None:
            table.append(measure_row(job, columns, found))
            print_cells((name, *(duration(table[-1].get(column)) for column in columns)))
            notes += (f"- {name}, {note}" for note in found)
    print("", *notes, sep="\n")
    for column in others:
        if ratios := [row[column] / row[first] for row in table if {first, column} <= row.keys()]:
            mean = statistics.geometric_mean(ratios)
            print(f"{column}: {mean:.2f} times the time of {first}, over {len(ratios)} rows")
    return int(bool(notes))


if __name__ == "__main__":
    sys.exit(main())
