"""`Plan`: a fused function that is compiled for some shapes, and can say what it will do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from gridwarp.api.prepare import Prepared
from gridwarp.api.profile import Profile, profile
from gridwarp.api.recording import Recorder, Recording
from gridwarp.api.text import amount, printable
from gridwarp.backends import open_device
from gridwarp.backends.device import compiling
from gridwarp.graph.node import Node
from gridwarp.graph.program import Stage

_NAMED_OPERATORS = 4
_LISTED_TENSORS = 6


class Kernel:
    """One launch of a plan."""

    def __init__(self, stage: Stage, device: str, names: Mapping[Node, str]) -> None:
        self._stage, self._device = stage, device
        #: What went into it, each with how many times.
        self.operators = dict(Counter(label for node in stage.operators for label in node.labels))
        self.name = "_".join(list(self.operators)[:_NAMED_OPERATORS]) or "copy"
        #: Threads in a group. On the CPU a group is a tile, which one thread makes.
        self.work_group = (stage.bundle.threads,)
        self.groups = stage.bundle.groups
        #: The least that it could read and write.
        self.bytes_moved = stage.bytes_moved
        self._reads, self._writes = (_listed(each, names) for each in (stage.reads, stage.writes))

    @cached_property
    def source(self) -> str:
        """The LLVM IR or the CUDA C++ that was compiled."""
        with compiling:
            return open_device(self._device).source(self._stage.bundle)

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def __str__(self) -> str:
        counted = (f"{name} x{n}" if n > 1 else name for name, n in self.operators.items())
        schedules = ", ".join(dict.fromkeys(part.name for part in self._stage.bundle.parts))
        return "\n".join(
            [
                self.name,
                f"  fuses   {', '.join(counted) or 'copy'}",
                f"  reads   {self._reads or 'nothing'}",
                f"  writes  {self._writes}",
                f"  runs    {schedules}: {self.groups} groups of {self.work_group[0]}, "
                f"moving {amount(self.bytes_moved, 'B')}",
            ]
        )


class Plan:
    """Call it like the fused function, with arrays of the shapes and types that it was made for.

    It holds no arrays and no state, so threads may share it and a CUDA graph may capture it.
    """

    def __init__(self, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        recording = recorder.record(args, kwargs)
        if not recording.outputs:
            raise ValueError(
                f"a planned function must return a value made from its array arguments, got none "
                f"from {printable(recorder.name)}"
            )
        self._recorder, self._key = recorder, recording.key
        self._arguments = recording.arguments
        self._prepared = recording.prepare()
        self.device = self._prepared.device
        #: What a call allocates beyond its results.
        self.arena_bytes = self._prepared.program.arena_bytes
        self.kernels = _kernels(self._prepared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recording = self._recorder.record(args, kwargs)
        return recording.run(self._find(recording)) if recording.outputs else recording.returned

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Run a few times from cold caches, and give each kernel's median device time."""
        recording = self._recorder.record(args, kwargs)
        prepared = self._find(recording)
        kernels = [(kernel.name, kernel.bytes_moved) for kernel in _kernels(prepared)]
        return profile(prepared, lambda run: recording.run(prepared, run), kernels)

    def __repr__(self) -> str:
        count = len(self.kernels)
        heading = (
            f"Plan for {printable(self._recorder.name)} on {self.device}: "
            f"{count} kernel{'s' * (count != 1)}, {amount(self.arena_bytes, 'B')} of arena"
        )
        return "\n".join([heading, *(f"{i}. {kernel}" for i, kernel in enumerate(self.kernels, 1))])

    def _find(self, recording: Recording) -> Prepared:
        """Other strides, static arguments and captured values are honoured."""
        if recording.key == self._key:
            return self._prepared
        planned, given = (_signature(each) for each in (self._arguments, recording.arguments))
        if planned != given:
            raise ValueError(
                f"a plan's arrays must be those that it was made for, {planned}, got {given}: "
                "call the fused function itself, or make another plan"
            )
        return recording.prepare()


def _kernels(prepared: Prepared) -> list[Kernel]:
    stages, outputs = prepared.program.stages, prepared.outputs
    names = {node: f"result[{i}]" if outputs[1:] else "result" for i, node in enumerate(outputs)}
    written = (node for stage in stages for node in stage.writes if node not in outputs)
    names.update({node: f"t{i}" for i, node in enumerate(dict.fromkeys(written), 1)})
    return [Kernel(stage, prepared.device, names) for stage in stages]


def _listed(nodes: Sequence[Node], names: Mapping[Node, str]) -> str:
    shown = [_described(node, names.get(node)) for node in nodes[:_LISTED_TENSORS]]
    return ", ".join(shown + [f"and {len(nodes) - len(shown)} more"] * (len(nodes) > len(shown)))


def _signature(inputs: Sequence[Node]) -> list[str]:
    return sorted(f"{_described(node)} on {node.attribute.info.device}" for node in inputs)


def _described(node: Node, name: str | None = None) -> str:
    return f"{name or printable(node.labels[0])} {node.dtype}{list(node.shape)}"
