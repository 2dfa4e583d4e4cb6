"""How operators map to lanes, threads and scratch memory. No formula of an operator is here."""

from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Launch
from gridwarp.ops.copy import Copy
from gridwarp.ops.invert import Invert
from gridwarp.ops.resize import Resize
from gridwarp.ops.sample import Sample
from gridwarp.schedules import cpu, gpu
from gridwarp.schedules.points import merge_narrow_rows, repack_source
from gridwarp.schedules.program import Program

Operator = Copy | Invert | Resize | Sample


def schedule(op: Operator, program: Program) -> None:
    """Add the launches that compute `op`. The choices depend on shapes and strides alone."""
    family = gpu if program.traits.is_gpu else cpu
    if isinstance(op, Invert):
        launch = Launch(_invert, (op,), groups=op.result.shape[0])
    elif isinstance(op, Copy):
        launch = family.copy(op, program.traits)
    elif isinstance(op, Resize):
        launch = family.resize(op, program.traits)
    else:
        repack = repack_source(op, program)
        if repack is not None:
            schedule(repack, program)
            op = op._replace(source=repack.result.read_only())
        launch = family.sample(merge_narrow_rows(op), program.traits)
    program.launches.append(launch)


def _invert(kernel: Kernel, op: Invert) -> None:
    for i, row in enumerate(op.entries(kernel.group)):
        for j, entry in enumerate(row):
            op.result.store((kernel.group, i, j), entry)
