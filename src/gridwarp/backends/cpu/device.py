"""The host processor as a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gridwarp.backends.cpu.jit import link
from gridwarp.backends.cpu.pool import Pool
from gridwarp.backends.cpu.render import ENTRY, render, scratch_offsets
from gridwarp.backends.cpu.target import host_target
from gridwarp.backends.cpu.threads import available_cpus
from gridwarp.backends.device import Constant, Device, Runner
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Launch

# Elements read, below which waking another thread costs more than it saves.
_WORK_A_THREAD = 1 << 16


class _Compiled(NamedTuple):
    address: int
    scratch_bytes: int


class CpuDevice(Device[_Compiled]):
    def __init__(self) -> None:
        self.target = host_target()
        super().__init__("cpu", self.target.traits)
        self.pool = Pool(self.target, available_cpus())

    def describe(self) -> str:
        bits = 8 * self.target.vector_bytes
        return f"{self.target.cpu}, {bits}-bit vectors, {self.pool.threads} threads"

    def synchronize(self) -> None:
        """Every launch has finished when it returns."""

    def compile(self, kernel: Kernel) -> _Compiled:
        (address,) = link(render(kernel, self.target), self.target, [ENTRY])
        return _Compiled(address, scratch_offsets(kernel)[-1])

    def upload(self, values: NDArray[Any]) -> Constant:
        return Constant(values.ctypes.data, values)

    def bind(self, launch: Launch, compiled: _Compiled, constants: Sequence[Constant]) -> Runner:
        threads = max(1, min(launch.groups, launch.work // _WORK_A_THREAD))
        fields = (compiled.address, launch.groups, compiled.scratch_bytes, threads, *launch.scalars)
        return self.pool.entry.runner(fields, launch.pointers, constants)
