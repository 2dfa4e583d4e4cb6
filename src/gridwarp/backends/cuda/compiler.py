"""From CUDA source to machine code. This needs NVRTC, but no GPU and no driver."""

from typing import Any

from cuda.bindings import nvrtc

from gridwarp.backends.cache import cached_binary
from gridwarp.errors import DeviceError


def nvrtc_version() -> str:
    try:
        return "NVRTC {}.{}".format(*_checked(nvrtc.nvrtcVersion()))
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"NVRTC is missing: install gridwarp's 'cuda' extra ({error})") from error


def compile_cubin(source: str, architecture: str) -> bytes:
    """Compile or fetch the code for an architecture such as "sm_90"."""
    options = [f"--gpu-architecture={architecture}", "--fmad=false"]
    return cached_binary(source, [nvrtc_version(), *options], lambda: _compile(source, options))


def _compile(source: str, options: list[str]) -> bytes:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise DeviceError(f"NVRTC could not compile a kernel:\n{log.decode().rstrip(chr(0))}")
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    output = bytearray(*_checked(get_size(program)))
    _checked(get_bytes(program, output))
    return bytes(output)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise DeviceError(f"NVRTC failed: {result[0].name}")
    return result[1:]
