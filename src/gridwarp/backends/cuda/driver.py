"""Calls to the CUDA driver, with its errors as exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from gridwarp.errors import DeviceError, FullError

_REMEDIES = {
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU's memory is full: drop some arrays, or use smaller ones",
    "CUDA_ERROR_NO_DEVICE": "no NVIDIA GPU is visible; check CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": "a forked child cannot use CUDA; start it with 'spawn'",
}


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status, if there is one."""
    status, *values = result
    if status:
        remedy = _REMEDIES.get(status.name, "the CUDA driver failed")
        kind = FullError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"{remedy} ({status.name})")
    return values[0] if values else None


def initialise() -> None:
    try:
        result = driver.cuInit(0)
    except (OSError, RuntimeError) as error:
        raise DeviceError("no NVIDIA driver was found; install version 580 or newer") from error
    checked(result)


@contextmanager
def using(context: Any) -> Iterator[None]:
    """Make a context current, and allow set-up calls even while a graph is being captured."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(driver.cuCtxPushCurrent(context))
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)
        driver.cuCtxPopCurrent()


def new_stream() -> Any:
    """A stream that does not wait for the default one."""
    return checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


def new_event() -> Any:
    return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
