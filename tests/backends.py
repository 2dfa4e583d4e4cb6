"""Each back end as the tests see it: functions from NumPy arrays to NumPy arrays."""

import os

import numpy as np
import pytest

import gridwarp as gw
from gridwarp.backends import open_device

# With these, PoCL and Mesa optimise little, and compile in about half the time.
QUICK_COMPILES = {
    "POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable",
    "POCL_WORK_GROUP_METHOD": "loops",
    "POCL_WORK_GROUP_SPECIALIZATION": "0",
    "GALLIVM_PERF": "nopt",
    "MESA_SHADER_CACHE_DISABLE": "true",
}
IMAGE_LAYOUTS = {1: "W", 2: "HW", 3: "CHW", 4: "NCHW", 5: "NCDHW"}


class Backend:
    """Runs gridwarp's operators on the CPU, from NumPy arrays to NumPy arrays."""

    name = "cpu"
    device = "cpu"
    storage = "buffer"

    def resize(self, x, size=None, **options):
        return self.call("resize", x, size, **options)

    def grid_sample(self, x, grid, **options):
        return self.call("grid_sample", x, grid, **options)

    def warp(self, x, **options):
        return self.call("warp", x, **options)

    def call(self, operator, *arguments, **options):
        return getattr(gw, operator)(*arguments, **options)

    def put(self, array):
        """The array on this back end."""
        return array

    def get(self, result):
        return result

    def run(self, function, *arguments, **options):
        """Call any function with its arrays, also those in lists, on this back end."""
        result = function(*map(self.put_all, arguments), **options)
        return [*map(self.get, result)] if isinstance(result, list | tuple) else self.get(result)

    def plan(self, fused, *arguments):
        return fused.plan(*map(self.put_all, arguments))

    def put_all(self, value):
        if isinstance(value, list):
            return [self.put_all(item) for item in value]
        return self.put(value) if isinstance(value, np.ndarray) else value


class CudaBackend(Backend):
    """Runs them on CUDA tensors with the same strides. Matrices and fills stay on the host."""

    name = "cuda"
    device = "cuda:0"

    def put(self, array):
        return to_cuda(array)

    def get(self, result):
        assert result.is_cuda
        return from_cuda(result)

    def call(self, operator, *arguments, **options):
        moved = [name for name in ("flow", "coords", "out") if options.get(name) is not None]
        arrays = [a for a in (*arguments, *map(options.get, moved)) if isinstance(a, np.ndarray)]
        if any(stride < 0 for array in arrays for stride in array.strides):
            # PyTorch has no negative strides.
            return super().call(operator, *arguments, **options, device="cuda")

        out = options.get("out")
        arguments = [to_cuda(a) if isinstance(a, np.ndarray) else a for a in arguments]
        options.update({name: to_cuda(options[name]) for name in moved})
        result = super().call(operator, *arguments, **options)
        assert result.is_cuda
        if out is None:
            return from_cuda(result)
        assert result is options["out"]
        # Copy the gaps between elements back too, so that a stray write shows.
        span = _bytes_spanned(out)
        storage = result.new_empty(0, dtype=_torch().uint8).set_(result.untyped_storage())
        span[...] = storage[result.storage_offset() * out.itemsize :].cpu().numpy()
        return out


class ArrayBackend(Backend):
    """Runs them on `gw.Array`s. With images, whatever can be one is one, grids and flows too."""

    def __init__(self, name, storage="buffer"):
        self.name, self.device, self.storage = name, f"{name}:0", storage

    def put(self, array, layout=None):
        if self.storage == "buffer" or array.dtype.name not in ("float16", "float32"):
            return gw.asarray(array, device=self.device)
        layout = layout or IMAGE_LAYOUTS.get(array.ndim)
        return gw.asarray(array, device=self.device, storage=layout and "image", layout=layout)

    def get(self, result):
        assert result.device == self.device
        return result.numpy()

    def call(self, operator, x, *arguments, **options):
        if options.get("out") is not None:
            return super().call(operator, x, *arguments, **options, device=self.device)
        layout = options.get("layout")
        arguments = [self.put_points(a) if isinstance(a, np.ndarray) else a for a in arguments]
        if options.get("flow") is not None:
            flow = options["flow"]
            options["flow"] = self.put(flow, layout if flow.ndim == x.ndim else None)
        if options.get("coords") is not None:
            options["coords"] = self.put_points(options["coords"])
        return self.get(super().call(operator, self.put(x, layout), *arguments, **options))

    def put_points(self, array):
        return self.put(array, {3: "HWC", 4: "NHWC", 5: "NDHWC"}.get(array.ndim))


class PyOpenCLBackend(ArrayBackend):
    """Gives the samplers pyopencl arrays with the same strides, negative ones too."""

    def call(self, operator, *arguments, **options):
        if options.get("out") is not None:
            return super().call(operator, *arguments, **options)
        queue = open_device(self.device).queue
        moved = [name for name in ("flow", "coords") if options.get(name) is not None]
        arguments = [to_opencl(queue, a) if isinstance(a, np.ndarray) else a for a in arguments]
        options.update({name: to_opencl(queue, options[name]) for name in moved})
        return from_opencl(Backend.call(self, operator, *arguments, **options))


def to_opencl(queue, array):
    import pyopencl as cl
    import pyopencl.array

    if array.size == 0:
        return cl.array.empty(queue, array.shape, array.dtype)
    forward = np.flip(array, [axis for axis, stride in enumerate(array.strides) if stride < 0])
    gap = forward.ctypes.data % 16
    memory = cl.array.to_device(queue, np.pad(_bytes_spanned(forward), (gap, 0)))
    offset = gap + array.ctypes.data - forward.ctypes.data
    placement = {"data": memory.data, "offset": offset, "strides": array.strides}
    return cl.array.Array(queue, array.shape, array.dtype, **placement)


def from_opencl(array):
    import pyopencl as cl

    memory = np.empty(array.nbytes, np.uint8)
    if array.size:
        cl.enqueue_copy(array.queue, memory, array.base_data, wait_for=array.events)
    return np.ndarray(array.shape, array.dtype, memory, 0, array.strides if array.size else None)


def _torch():
    return pytest.importorskip("torch")


def _bytes_spanned(array):
    """The memory from the first element of `array` to its last."""
    if array.size == 0:
        return np.empty(0, np.uint8)
    low, high = np.lib.array_utils.byte_bounds(array)
    first = array[(*[slice(1)] * array.ndim, ...)].reshape(1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (high - low,), (1,))


def to_cuda(array):
    """A CUDA tensor with the values, strides and 16-byte alignment of `array`."""
    torch = _torch()
    span = _bytes_spanned(array)
    offset = array.ctypes.data % 16
    storage = torch.empty(offset + len(span), dtype=torch.uint8, device="cuda")
    storage[offset:] = torch.from_numpy(span if span.flags.writeable else span.copy())
    strides = [stride // array.itemsize for stride in array.strides]
    elements = storage.view(getattr(torch, array.dtype.name))
    return elements.as_strided(array.shape, strides, offset // array.itemsize)


def from_cuda(tensor):
    torch = _torch()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).cpu().numpy().view("bfloat16")
    return tensor.cpu().numpy()


BACKENDS = {
    "cpu": Backend(),
    "cuda": CudaBackend(),
    "opencl": PyOpenCLBackend("opencl"),
    "opengl": ArrayBackend("opengl"),
    "opencl_image": ArrayBackend("opencl", "image"),
    "opengl_image": ArrayBackend("opengl", "image"),
}


def lacking(what):
    """In CI, only CUDA may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def require(name):
    """The back end of this name."""
    backend = BACKENDS[name]
    try:
        open_device(backend.device)
    except gw.DeviceError as error:
        (pytest.skip if name == "cuda" else lacking)(f"{backend.name} is not tested: {error}")
    if name == "cuda" and not _torch().cuda.is_available():
        pytest.skip("cuda is not tested: PyTorch was built without it")
    return backend
