"""Computing each output element straight from the inputs."""

from itertools import product

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Launch, Traits
from gridwarp.ops.copy import Copy
from gridwarp.ops.resize import Resize
from gridwarp.ops.sample import Sample
from gridwarp.schedules.gpu.threads import Boxes, boxes


def direct(kernel: Kernel, threads: Boxes, op: Copy | Resize | Sample) -> None:
    with threads.enter(kernel) as (samples, channels, *axes):
        for sample, *position in product(samples, *axes):
            op.compute(kernel, sample, channels, position)


def copy(op: Copy, traits: Traits) -> Launch:
    """Each thread transposes a box that is one wide access along either tensor's fastest axis."""
    most = traits.vector_bytes // op.source.dtype.size
    read_axis, written_axis = op.source.memory_order()[0], op.result.memory_order()[0]
    op = Copy(op.source.packed(read_axis, min(most, 4)), op.result.packed(written_axis, most))
    box = {read_axis: op.source.buffer.pack, written_axis: op.result.buffer.pack}
    return boxes(op.result.shape, op.result.memory_order(), box, aligned=box).launch(direct, op)
