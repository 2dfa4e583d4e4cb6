"""The registry of devices. A back end's libraries are imported when it is first asked for."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from gridwarp.backends.device import Device, compiling
from gridwarp.errors import DeviceError

if TYPE_CHECKING:
    from gridwarp.backends.cpu.device import CpuDevice
    from gridwarp.backends.cuda.device import CudaDevice

_opened: dict[str, Any] = {}


class Status(NamedTuple):
    name: str
    available: bool
    detail: str  # What the device is, or why it is missing.


def canonical_name(device: object) -> str:
    """The name that `devices` would list, for a string or for a framework's device object."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"


def open_device(name: str) -> Device[Any]:
    """The device of a canonical name."""
    return cpu_device() if name == "cpu" else cuda_device(name)


def cpu_device() -> "CpuDevice":
    with compiling:
        if "cpu" not in _opened:
            from gridwarp.backends.cpu.device import CpuDevice

            _opened["cpu"] = CpuDevice()
    device: CpuDevice = _opened["cpu"]
    return device


def cuda_device(name: str) -> "CudaDevice":
    if name not in _opened:
        with compiling:
            if name not in _opened:
                _opened[name] = _cuda_backend().CudaDevice(int(name.removeprefix("cuda:")))
    device: CudaDevice = _opened[name]
    return device


def survey() -> list[Status]:
    """Every device, and for a back end without one, the reason."""
    statuses = [Status("cpu", True, cpu_device().describe())]
    try:
        names = enumerate(_cuda_backend().device_descriptions())
        return statuses + [Status(f"cuda:{i}", True, description) for i, description in names]
    except DeviceError as error:
        return [*statuses, Status("cuda", False, str(error))]


def _cuda_backend() -> Any:
    try:
        from gridwarp.backends.cuda import device
    except ImportError as error:
        raise DeviceError(
            f"the CUDA back end needs gridwarp's 'cuda' extra, which is not installed ({error})"
        ) from error
    return device
