"""Schedules for processors with a few threads, wide vectors and large private caches."""

from gridwarp.schedules.cpu.direct import copy
from gridwarp.schedules.cpu.resize import resize
from gridwarp.schedules.cpu.sample import sample

__all__ = ["copy", "resize", "sample"]
