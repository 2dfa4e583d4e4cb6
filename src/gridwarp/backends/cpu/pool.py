"""A pool of native threads that share a kernel's groups with the calling thread."""

import ctypes
import os

from gridwarp.backends.cpu import entry
from gridwarp.backends.cpu.jit import link
from gridwarp.backends.cpu.pool_source import IMPORTS, pool_source
from gridwarp.backends.cpu.target import Target

MOST_THREADS = 256


class Pool:
    def __init__(self, target: Target, threads: int) -> None:
        imports = {
            name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
            for name in (*IMPORTS, *entry.IMPORTS)
        }
        source = pool_source(target) + entry.SOURCE
        start, prepare = link(source, target, ["entry", "prepare"], imports)
        self._prepare = ctypes.CFUNCTYPE(None)(prepare)
        self.state = (ctypes.c_int64 * (16 * MOST_THREADS))()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.state))  # Workers outlive the interpreter.
        self.threads = threads
        self.entry = entry.Entry(start, self.state)
        self._prepare(self.state)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    @property
    def threads(self) -> int:
        return int(self.state[0])

    @threads.setter
    def threads(self, count: int) -> None:
        self.state[0] = min(count, MOST_THREADS)

    def _forget_workers(self) -> None:
        """A forked child has none of its parent's threads, and starts its own."""
        self.state[1:] = [0] * (len(self.state) - 1)
        self._prepare(self.state)
