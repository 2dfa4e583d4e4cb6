"""The benchmark's command line."""

import argparse
import os
from pathlib import Path

import torch

from benchmarks.report import TITLES
from benchmarks.rows import ROWS


def parse() -> argparse.Namespace:
    """The options, with `groups` to print and `rows` to run resolved for the device."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time gridwarp against its peers and the memory floor."
    )
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--group", nargs="+", choices=TITLES, default=[], help="default: all, or only --rows")
    add("--rows", nargs="+", choices=ROWS, default=[], metavar="ROW", help="such as S1 R4")
    add("--threads", type=int, default=available_cores(), help="for every contestant")
    add("--arrays", choices=("torch", "numpy"), default="torch", help="what gridwarp is given")
    add("--no-peers", action="store_true", help="time gridwarp alone, with its results unchecked")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    add("--compile-seconds", type=float, default=300, help="torch.compile's limit, for all rows")
    add("--json", type=Path, metavar="FILE", help="also write every contestant's time here")
    options = parser.parse_args()

    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.device == "cuda" and options.arrays == "numpy":
        parser.error("--arrays numpy needs --device cpu")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a CUDA build of PyTorch")
    for name in options.rows:
        if ROWS[name].job(options.device) is None:
            parser.error(f"{name} does not run on {options.device}")

    whole_groups = options.group if options.group or options.rows else list(TITLES)
    options.rows = [
        row
        for row in ROWS.values()
        if row.job(options.device) and (row.group in whole_groups or row.name in options.rows)
    ]
    wanted = {*whole_groups, *(row.group for row in options.rows)}
    options.groups = [group for group in TITLES if group in wanted]
    return options


def available_cores() -> int:

    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
