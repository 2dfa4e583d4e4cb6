"""The worker pool: the same bits for any thread count, from any thread, and after a fork."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gridwarp as gw
from gridwarp.backends.cpu.threads import cgroup_quota

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def jobs(rng):
    x = rng.random((3, 5, 150, 170), np.float32)
    grid = rng.uniform(-1.1, 1.1, (3, 140, 190, 2)).astype(np.float32)
    threads = gw.get_num_threads()
    yield [
        lambda: gw.resize(x, (301, 255), mode="cubic"),
        lambda: gw.resize(x, (41, 33), mode="lanczos"),
        lambda: gw.grid_sample(x, grid),
    ]
    gw.set_num_threads(threads)


def run_python(program):
    prelude = "import os, numpy as np, gridwarp as gw\nx = np.ones((1, 8, 300, 300), np.float32)\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def test_results_do_not_depend_on_the_thread_count(jobs):
    gw.set_num_threads(1)
    expected = [job() for job in jobs]
    for threads in (2, 3, 7, 32):
        gw.set_num_threads(threads)
        for job, result in zip(jobs, expected, strict=True):
            assert_array_equal(job(), result)


def test_workers_flush_subnormals_when_the_caller_does(jobs):
    x = np.full((8, 8, 256, 256), 1e-39, np.float32)
    gw.set_num_threads(4)
    assert gw.resize(x, (300, 300)).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        flushed = gw.resize(x, (300, 300))
    finally:
        torch.set_flush_denormal(False)
    assert not flushed.any()


def test_many_threads_may_call_at_once(jobs):
    gw.set_num_threads(4)
    expected = [job() for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        same = pool.map(lambda i: np.array_equal(jobs[i % 3](), expected[i % 3]), range(300))
        assert all(same)


@linux_only
def test_workers_start_when_needed_and_a_forked_child_starts_its_own():
    program = """
def workers_started(size):
    before = len(os.listdir("/proc/self/task"))
    assert np.allclose(gw.resize(x[..., :size, :size], scale=2), 1)
    return len(os.listdir("/proc/self/task")) - before

gw.set_num_threads(3)
print(workers_started(4), workers_started(300), workers_started(300), flush=True)
if os.fork() == 0:
    print(workers_started(300), workers_started(299), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(program).split() == ["0", "2", "0", "2", "0"]


@linux_only
def test_the_default_follows_affinity():
    one = min(os.sched_getaffinity(0))
    assert run_python(f"os.sched_setaffinity(0, [{one}]); print(gw.get_num_threads())") == "1\n"


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("3:cpu,cpuacct:/hidden", {"cpu/cpu.cfs_quota_us": "3", "cpu/cpu.cfs_period_us": "1"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path / "membership", tmp_path) == quota
