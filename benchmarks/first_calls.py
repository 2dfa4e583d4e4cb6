"""A script for a fresh process: time the import, a first call and calls with new sizes.

Usage: first_calls.py OPERATOR DEVICE. It prints seconds, as JSON.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

NEW_SIZES = [(height, height + 3) for height in range(9, 40)]


def seconds(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def zeros(device: str, *shape: int):
    if device == "cpu":
        return np.zeros(shape, np.float32)
    import torch

    return torch.zeros(shape, device=device)


def prepare(operator: str, device: str, height: int, width: int) -> Callable:
    import gridwarp as gw

    x = zeros(device, 1, 3, height, width)
    if operator == "resize":
        return partial(gw.resize, x, (2 * height, 2 * width))
    if operator == "grid_sample":
        return partial(gw.grid_sample, x, zeros(device, 1, height, width, 2))
    return partial(gw.warp, x, inverse=zeros(device, 1, 2, 3))


def main(operator: str, device: str) -> None:
    importing = seconds(partial(importlib.import_module, "gridwarp"))
    first = seconds(prepare(operator, device, 8, 8))
    new = [seconds(prepare(operator, device, *size)) for size in NEW_SIZES]
    times = {"import": importing, "first": first, "new": statistics.median(new), "worst": max(new)}
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
