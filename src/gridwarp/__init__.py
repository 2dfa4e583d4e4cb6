"""Fast `resize`, `grid_sample` and `warp`, compiled at run time for the CPU and CUDA."""

from gridwarp.api.devices import devices, get_num_threads, set_num_threads, synchronize
from gridwarp.api.grid_sample import grid_sample
from gridwarp.api.resize import resize
from gridwarp.api.warp import warp
from gridwarp.errors import DeviceError
from gridwarp.ops.conventions import Convention

__all__ = [
    "Convention",
    "DeviceError",
    "devices",
    "get_num_threads",
    "grid_sample",
    "resize",
    "set_num_threads",
    "synchronize",
    "warp",
]
