"""Group H: what a call costs the host, from the import to the steady state."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import gridwarp as gw
from benchmarks.jobs import AffineWarp, Case, Resize, Sample
from benchmarks.measure import Result, measure
from benchmarks.peers import pytorch
from benchmarks.timing import HostTimer

TINY = (1, 3, 8, 8)
JOBS = {"grid_sample": Sample(TINY), "resize": Resize(TINY, (16, 16)), "warp": AffineWarp(TINY)}


def steady_calls(device: str, with_peers: bool) -> Iterator[Result]:
    timer = HostTimer(device)
    for arrays in ("torch", "numpy") if device == "cpu" else ("torch",):
        for operator in JOBS:
            result = Result("H", f"`{operator}`, {arrays} input")
            case = tiny_case(operator, device, arrays)
            peers = pytorch.peers(case, torch.get_num_threads()) if with_peers else ()
            measure(result, case, peers, timer)
            yield result


def tiny_case(operator: str, device: str, arrays: str) -> Case:
    """The call as a user would write it, with no optional arguments."""
    job = JOBS[operator]
    inputs = job.inputs(device)
    x, *operands = [tensor.numpy() for tensor in inputs] if arrays == "numpy" else inputs
    calls = {
        "grid_sample": lambda: gw.grid_sample(x, operands[0]),
        "resize": lambda: gw.resize(x, (16, 16)),
        "warp": lambda: gw.warp(x, inverse=operands[0]),
    }
    return Case(job, device, inputs, calls[operator])


def first_calls(device: str) -> Iterator[Result]:
    # A process for the GPU spends seconds importing PyTorch, so those run side by side.
    with ThreadPoolExecutor(1 if device == "cpu" else len(JOBS)) as pool:
        runs = dict(zip(JOBS, pool.map(partial(empty_then_warm, device=device), JOBS), strict=True))
    imports = [run["import"] for pair in runs.values() for run in pair]
    yield Result("H", "`import gridwarp`, beyond NumPy", statistics.median(imports))
    for operator, (empty, warm) in runs.items():
        yield Result("H", f"`{operator}`, first call, empty cache", empty["first"])
        yield Result("H", f"`{operator}`, first call, warm cache", warm["first"])
        yield Result("H", f"`{operator}`, a new size, median", empty["new"])
        yield Result("H", f"`{operator}`, a new size, worst", empty["worst"])


def empty_then_warm(operator: str, device: str) -> list[dict[str, float]]:
    """Two fresh processes that share a new cache."""
    command = [sys.executable, "-P", Path(__file__).with_name("first_calls.py"), operator, device]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"GRIDWARP_CACHE_DIR": cache}
        return [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]
