"""Schedules for devices with thousands of threads, whose neighbours should touch neighbours."""

from gridwarp.schedules.gpu.map import map_
from gridwarp.schedules.gpu.resize import resize
from gridwarp.schedules.gpu.sample import sample

__all__ = ["map_", "resize", "sample"]
