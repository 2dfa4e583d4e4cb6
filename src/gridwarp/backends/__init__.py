"""The registry of devices. A back end's libraries are imported when it is first asked for."""

import importlib
import re
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakValueDictionary

from gridwarp.backends.device import Device, compiling
from gridwarp.errors import DeviceError

if TYPE_CHECKING:
    from gridwarp.backends.cpu.device import CpuDevice
    from gridwarp.backends.cuda.device import CudaDevice

# Each has a module `device`, with `descriptions()` and `open_device(ordinal)`, and an extra.
GPU_BACKENDS = {"cuda": "CUDA", "opencl": "OpenCL", "opengl": "OpenGL"}

_opened: dict[str, Any] = {}
# Devices on the queues of other programs. They last while they are recent or in use.
_adopted: WeakValueDictionary[str, Device[Any]] = WeakValueDictionary()
_recently_adopted: deque[Device[Any]] = deque(maxlen=16)


class Status(NamedTuple):
    name: str
    available: bool
    detail: str  # What the device is, or why it is missing.


def canonical_name(device: object) -> str:
    """The name that `devices` would list, for a string or for a framework's device object."""
    text = str(device)
    if text == "cpu" or text in _adopted:
        return text
    match = re.fullmatch(rf"({'|'.join(GPU_BACKENDS)})(?::([0-9]{{1,4}}))?", text)
    if match is None:
        raise ValueError(
            "device must be 'cpu', or 'cuda', 'opencl' or 'opengl' with an optional ':N', "
            f"got {device!r}"
        )
    return f"{match[1]}:{int(match[2] or 0)}"


def open_device(name: str) -> Device[Any]:
    """The device of a canonical name."""
    device = _opened.get(name) or _adopted.get(name)
    if device is None:
        with compiling:
            device = _opened[name] = _opened.get(name) or _open(name)
    return device


def adopt_device(name: str, make: Callable[[], Device[Any]]) -> None:
    if name not in _adopted:
        with compiling:
            _recently_adopted.append(_adopted.setdefault(name, make()))


def cpu_device() -> "CpuDevice":
    return cast("CpuDevice", open_device("cpu"))


def cuda_device(name: str) -> "CudaDevice":
    return cast("CudaDevice", open_device(name))


def survey() -> list[Status]:
    """Every device, and for a back end without one, the reason."""
    cpu = cpu_device()
    statuses = [Status("cpu", True, f"{cpu.description}, {cpu.pool.threads} threads")]
    for backend in GPU_BACKENDS:
        try:
            found = enumerate(_module(backend).descriptions())
            statuses += [Status(f"{backend}:{i}", True, description) for i, description in found]
        except DeviceError as error:
            statuses.append(Status(backend, False, str(error)))
    return statuses


def _open(name: str) -> Device[Any]:
    if name == "cpu":
        from gridwarp.backends.cpu.device import CpuDevice

        return CpuDevice()
    backend, _, ordinal = name.partition(":")
    return cast(Device[Any], _module(backend).open_device(int(ordinal)))


def _module(backend: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{backend}.device")
    except ImportError as error:
        raise DeviceError(
            f"the {GPU_BACKENDS[backend]} back end needs gridwarp's {backend!r} extra, which is "
            f"not installed ({error})"
        ) from error
