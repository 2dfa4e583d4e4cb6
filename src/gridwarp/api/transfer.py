"""Running on a GPU with arrays that are on the host."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.arrays.views import address_view
from gridwarp.backends import open_device
from gridwarp.backends.device import Runner
from gridwarp.graph.node import MOVES, Node
from gridwarp.ir.dtypes import F32
from gridwarp.ir.storage import dense_strides, order_of


class Transfer:
    """Dense copies, on the device, of the host arrays that a call uses. Inputs come first.

    Those in the `narrowed` slots go as float32.
    """

    def __init__(
        self,
        infos: Sequence[ArrayInfo],
        used: Iterable[int],
        inputs: int,
        narrowed: Collection[int],
        device: str,
    ) -> None:
        self._device, self._inputs = open_device(device), inputs
        self._originals = {
            slot: infos[slot]
            for slot in used
            if infos[slot].device != device and 0 not in infos[slot].shape
        }
        self.infos = list(infos)
        for slot, info in self._originals.items():
            strides = dense_strides(info.shape, order_of(info.strides))
            dtype = F32 if slot in narrowed else info.dtype
            self.infos[slot] = ArrayInfo(info.shape, strides, dtype, device)

    def around(self, runner: Runner) -> Runner:
        return (lambda *call: self._run(runner, *call)) if self._originals else runner

    def _run(self, runner: Runner, addresses: list[int], stream: int) -> None:
        device = self._device
        copies, results = [], {}
        for slot, info in self._originals.items():
            view = address_view(info, int(addresses[slot])).transpose(order_of(info.strides)[::-1])
            if slot >= self._inputs:
                results[slot] = view
                addresses[slot] = device.allocate(math.prod(info.shape) * info.dtype.size)
                continue
            if self.infos[slot].dtype is not info.dtype:
                with np.errstate(over="ignore"):
                    view = view.view(info.dtype.name).astype(np.float32)
            copies.append(device.upload(np.ascontiguousarray(view)))
            addresses[slot] = copies[-1].address
        runner(addresses, stream)
        for slot, host in results.items():
            dense = host if host.flags.c_contiguous else np.empty(host.shape, host.dtype)
            device.download(dense, addresses[slot], stream)
            if dense is not host:
                host[...] = dense
        device.after_launch(stream, copies)


def read_as_float32(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[int]:
    """The slots of the 64-bit inputs that are only matrices of samplers with float32 points.

    Narrowed on the host, they need no float64 on the device.
    """
    matrices, others = set(), {node.unmoved() for node in outputs}
    for node in (node for node in nodes if node.op not in MOVES):
        operands = [each.unmoved() for each in node.inputs]
        if node.op == "sample" and node.attribute.has_matrix and node.attribute.point_type is F32:
            matrices.add(operands.pop())
        others.update(operands)
    wide = (node for node in matrices - others if node.op == "input" and node.dtype.bits == 64)
    return {node.attribute.slot for node in wide}
