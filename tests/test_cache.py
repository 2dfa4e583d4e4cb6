"""Compiled kernels are reused, in memory and from disk, and a bad cache only costs a compile."""

import os
import subprocess
import sys

import numpy as np
import pytest

import gridwarp as gw
from gridwarp.backends import open_device
from gridwarp.backends.cache import cached_binary

PROGRAM = """
import numpy as np, gridwarp as gw
from gridwarp.backends.cpu import jit
compiled, real = [], jit.compile_object
jit.compile_object = lambda *arguments: compiled.append(1) or real(*arguments)
print(gw.resize(np.array([0, 4], np.float32), 4).tolist(), len(compiled))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDWARP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles_in_a_new_process():
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    values, count = run.stdout.rsplit(maxsplit=1)
    assert values == "[0.0, 1.0, 3.0, 4.0]"
    return int(count)


def test_a_second_process_compiles_nothing(folder):
    assert compiles_in_a_new_process() == 2  # The pool and the kernel.
    assert compiles_in_a_new_process() == 0


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped"])
def test_damaged_and_foreign_entries_are_compiled_again(folder, damage):
    compiles_in_a_new_process()
    entries = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, data), other in zip(entries.items(), reversed(entries.values()), strict=True):
        flipped = data[:200] + bytes([data[200] ^ 1]) + data[201:]
        path.write_bytes(
            {"empty": b"", "cut": data[:-9], "flipped": flipped, "swapped": other}[damage]
        )
    assert compiles_in_a_new_process() == 2
    assert compiles_in_a_new_process() == 0


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.write_text("a file where the folder should be")
    assert compiles_in_a_new_process() == 2


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse)
    assert cached_binary("source", [], lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_entries_are_keyed_by_source_and_identity(folder):
    assert cached_binary("source", ["sm_80"], lambda: b"first") == b"first"
    assert cached_binary("source", ["sm_90"], lambda: b"second") == b"second"
    assert cached_binary("other", ["sm_80"], lambda: b"third") == b"third"
    assert cached_binary("source", ["sm_80"], lambda: b"unused") == b"first"


@pytest.mark.parametrize("operator", ["grow", "shrink", "grid_sample", "warp"])
@pytest.mark.buffers_only
def test_new_sizes_of_a_known_class_compile_nothing(backend, operator):
    def run(batch, height, width):
        x = np.zeros((batch, 3, height, width), np.float32)
        if operator == "grow":
            backend.resize(x, (2 * height + 1, 3 * width))
        elif operator == "shrink":
            backend.resize(x, (height // 7, width // 9))
        elif operator == "grid_sample":
            backend.grid_sample(x, np.zeros((batch, height - 3, width - 2, 2), np.float32))
        else:
            backend.warp(x, matrix=[[1, 0, batch], [0, 1, width]])

    kernels = open_device(backend.device).kernels
    for width in (300, 301, 302):  # Rows may be aligned to four elements, to one, or to two.
        run(2, 200, width)
    run(3, 400, 320)  # A large result may be written past the cache.
    known = len(kernels)
    for size in np.random.default_rng(0).integers((1, 150, 250), (4, 500, 600), (25, 3)):
        run(*size.tolist())
    assert len(kernels) == known


def test_sizes_given_as_numpy_integers_compile_nothing():
    x = np.zeros((1, 3, 100, 100), np.float32)
    gw.resize(x, (150, 150))
    known = len(open_device("cpu").kernels)
    gw.resize(x, np.array([161, 163]))
    assert len(open_device("cpu").kernels) == known


@pytest.mark.skipif(sys.platform != "linux", reason="calls mmap")
def test_kernels_load_into_a_fragmented_address_space(folder):
    """A kernel reaches its constants by 32-bit offsets, so they must not land gigabytes away."""
    program = """
import ctypes, mmap, numpy as np, gridwarp as gw
gw.devices()
libc, gap, page = ctypes.CDLL(None), 3 << 30, mmap.PAGESIZE
space = mmap.mmap(-1, 300 * gap, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.PROT_READ)
start = np.frombuffer(space, np.uint8).ctypes.data
filler = [mmap.mmap(-1, page) for _ in range(3000)]
for i in range(1, 300):
    libc.munmap(ctypes.c_void_p(start + i * gap), page)
print(gw.grid_sample(np.ones((9, 9), np.uint8), np.zeros((9, 9, 2)), mode="nearest").sum())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "81\n", run.stderr
