"""Fill torch.compile's disk cache from many processes, since one row takes it several seconds."""

import multiprocessing
import os
import time

from benchmarks.peers import pytorch
from benchmarks.rows import ROWS

MAX_PROCESSES = 14


def precompile(names: list[str], device: str, threads: int, seconds: float) -> set[str]:
    """Compile these rows in order, and return those whose attempt ended within `seconds`."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    deadline = time.monotonic() + seconds
    processes = min(len(names), threads, MAX_PROCESSES)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        attempts = {name: pool.apply_async(compile_row, (name, device)) for name in names}
        for attempt in attempts.values():
            attempt.wait(max(0, deadline - time.monotonic()))
        # An attempt that raised will raise again when the row is measured, and be reported there.
        return {name for name, attempt in attempts.items() if attempt.ready()}


def compile_row(name: str, device: str) -> None:
    pytorch.compiled(ROWS[name].build(device))()
