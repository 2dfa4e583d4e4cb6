"""Turning a graph into a function that only allocates and launches."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gridwarp.api.arguments import MATRIX_NAMES
from gridwarp.api.arrays import KINDS
from gridwarp.api.arrays.dlpack_kind import DLPackArray
from gridwarp.api.arrays.kind import ArrayInfo
from gridwarp.api.outputs import check_out, overlap_check
from gridwarp.api.transfer import Transfer
from gridwarp.backends import canonical_name, cuda_device, open_device
from gridwarp.backends.device import Runner
from gridwarp.graph.memory import alignment_for
from gridwarp.graph.node import Node, make, topological
from gridwarp.graph.program import build_program
from gridwarp.ir.dtypes import U8
from gridwarp.ir.launch import CACHE_LINE
from gridwarp.ir.storage import Strided, dense_strides, strided

# Takes the addresses of the inputs and of `out`, and `out` itself or None.
# Returns the result, or a list of them if there are several.
Run: TypeAlias = Callable[[list[int], Any], Any]


class Prepared:
    """A compiled call, which serves all arrays that `inspect` alike. Nothing in it changes."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], out: Any, device: object
    ) -> None:
        used = {node for node in topological(outputs) if node.op == "input"}
        live = [node for node in inputs if node in used] or inputs[:1]
        model = next((node for node in live if node.labels[0] not in MATRIX_NAMES), live[0])
        self.model: int = model.attribute.slot  # The input whose kind the results have.
        self.outputs = outputs = _distinct(outputs)
        named = [(node.labels[0], node.attribute.info) for node in (model, *live)]

        self._names = [node.labels[0] for node in inputs]
        self._infos: list[ArrayInfo] = [node.attribute.info for node in inputs]
        self._writes_out = out is not None
        if out is None:
            self._result_kind = model.attribute.kind
            self._infos += (_new_array(node, model.attribute.info.device) for node in outputs)
        else:
            self._result_kind = KINDS[type(out)]
            self._infos.append(self._result_kind.describe(out, "out"))
            check_out(self._infos[-1], outputs[0])
            named.append(("out", self._infos[-1]))
        self.device = _choose_device(named, device)

        kinds = {node.attribute.slot: node.attribute.kind for node in (model, *live)}
        kinds.update(dict.fromkeys(range(len(inputs), len(self._infos)), self._result_kind))
        resident = [kind for slot, kind in kinds.items() if self._infos[slot].device == self.device]
        self._kinds = list({type(kind): kind for kind in resident}.values()) or [KINDS[DLPackArray]]
        self._transfer = Transfer(self._infos, kinds, len(inputs), self.device)

        slots = {node: node.attribute.slot for node in live}
        slots.update({node: slot for slot, node in enumerate(outputs, len(inputs))})
        tensors = {
            node: _tensor(slot, self._transfer.infos[slot], slot >= len(inputs))
            for node, slot in slots.items()
        }
        backend = open_device(self.device)
        fresh = () if self._writes_out else outputs
        self.program = build_program(outputs, tensors, len(self._infos), fresh, backend.traits)
        self.runners = [backend.prepare(stage.bundle) for stage in self.program.stages]
        parts = (part for stage in self.program.stages for part in stage.bundle.parts)
        self.table_bytes = sum(table.nbytes for part in parts for table in part.constants)
        self.run = self.run_with(self.runners)

    def run_with(self, runners: Sequence[Runner]) -> Run:
        """The whole call, around these runners for its stages."""
        launch = self._transfer.around(self._in_turn(runners))
        first, *others = self._kinds
        stream = int if self.device == "cpu" else first.stream_getter(self.device)
        if others and self.device != "cpu":
            getters = [kind.stream_getter(self.device) for kind in others]
            launch = _between_streams(launch, getters, self.device)

        if self._writes_out:
            check_overlap = overlap_check(self._names, self._infos)
            before_write = self._result_kind.before_write

            def run_into_out(addresses: list[int], out: Any) -> Any:
                check_overlap(addresses)
                before_write(out)
                launch(addresses, stream())
                return out

            return run_into_out

        allocators = [self._result_kind.allocator(info) for info in self._infos[len(self._names) :]]
        allocate = allocators[0]
        if len(allocators) > 1:

            def allocate(addresses: list[int]) -> Any:
                return [allocate_one(addresses) for allocate_one in allocators]

        def run_into_new(addresses: list[int], out: None) -> Any:
            result = allocate(addresses)
            launch(addresses, stream())
            return result

        return run_into_new

    def _in_turn(self, runners: Sequence[Runner]) -> Runner:
        size = self.program.arena_bytes
        if len(runners) == 1 and not size:
            return runners[0]
        # Each call has its own arena, so threads, streams and captured graphs never share one.
        allocate = self._kinds[0].allocator(ArrayInfo((size,), (1,), U8, self.device, CACHE_LINE))

        def run_all(addresses: list[int], stream: int) -> None:
            arena = allocate(addresses) if size else None
            for runner in runners:
                runner(addresses, stream)
            del arena  # Only now may its memory be reused.

        return run_all


def _distinct(outputs: Sequence[Node]) -> list[Node]:
    """A result shares its memory neither with an input nor with another result."""
    distinct: dict[Node, None] = {}
    for place, node in enumerate(outputs):
        if node.op == "input" or node in distinct:
            node = make("copy", [node], place, node.shape, node.dtype, node.order, ("copy",))
        distinct[node] = None
    return list(distinct)


def _new_array(node: Node, device: str) -> ArrayInfo:
    strides = dense_strides(node.shape, node.order)
    return ArrayInfo(node.shape, strides, node.dtype, device, alignment_for(node.size))


def _tensor(slot: int, info: ArrayInfo, writable: bool) -> Strided:
    shape, strides, dtype, _, alignment = info
    return strided(slot, dtype, shape, strides, alignment=alignment, writable=writable)


def _between_streams(launch: Runner, getters: Sequence[Callable[[], int]], device: str) -> Runner:
    """Order a launch within the streams of the other libraries whose arrays it uses."""
    order = cuda_device(device).order_streams

    def run(addresses: list[int], stream: int) -> None:
        others = [get() for get in getters]
        for other in others:
            order(other, stream)
        launch(addresses, stream)
        for other in others:
            order(stream, other)

    return run


def _choose_device(arrays: Sequence[tuple[str, ArrayInfo]], requested: object) -> str:
    """Host arrays go to a device that was asked for. Host matrices go wherever the rest is."""
    first_name, first = arrays[0]
    if requested is None or (str(requested) == "cuda" and first.device != "cpu"):
        target = first.device
    else:
        target = canonical_name(requested)
    for name, info in arrays:
        may_move = info.device == "cpu" and (requested is not None or name in MATRIX_NAMES)
        if info.device != target and not may_move:
            chooser = f"{first_name} is on" if requested is None else "device is"
            raise ValueError(
                f"{name} must be on the same device as the rest of the call: "
                f"{chooser} {target}, got {name} on {info.device}"
            )
    return target
