"""Running on a GPU with arrays that are on the host."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.arrays.views import address_view
from gridwarp.backends import cuda_device
from gridwarp.backends.device import Runner
from gridwarp.ir.storage import dense_strides, order_of


class Transfer:
    """Dense copies, on the device, of the host arrays that a call uses. Inputs come first."""

    def __init__(
        self, infos: Sequence[ArrayInfo], used: Iterable[int], inputs: int, device: str
    ) -> None:
        self._device, self._inputs = device, inputs
        self._originals = {
            slot: infos[slot]
            for slot in used
            if infos[slot].device != device and 0 not in infos[slot].shape
        }
        self.infos = list(infos)
        for slot, info in self._originals.items():
            strides = dense_strides(info.shape, order_of(info.strides))
            self.infos[slot] = ArrayInfo(info.shape, strides, info.dtype, device)

    def around(self, runner: Runner) -> Runner:
        return (lambda *call: self._run(runner, *call)) if self._originals else runner

    def _run(self, runner: Runner, addresses: list[int], stream: int) -> None:
        device = cuda_device(self._device)
        copies, results = [], {}
        for slot, info in self._originals.items():
            view = address_view(info, addresses[slot])
            view = view.transpose(order_of(info.strides)[::-1])
            if slot >= self._inputs:
                results[slot] = view
                copies.append(device.allocator.allocate(math.prod(info.shape) * info.dtype.size))
            else:
                dense = np.ascontiguousarray(view)
                copies.append(device.allocator.allocate(dense.nbytes, dense.ctypes.data))
            addresses[slot] = copies[-1].address
        runner(addresses, stream)
        for slot, host in results.items():
            dense = host if host.flags.c_contiguous else np.empty(host.shape, host.dtype)
            device.download(dense.ctypes.data, addresses[slot], dense.nbytes, stream)
            if dense is not host:
                host[...] = dense
        device.after_launch(stream, copies)
