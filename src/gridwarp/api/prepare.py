"""Turning a job into a function that only allocates and launches."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gridwarp.api.arguments import MATRIX_NAMES, check_size_limits
from gridwarp.api.arrays import KINDS
from gridwarp.api.arrays.dlpack_kind import DLPackArray
from gridwarp.api.arrays.kind import ArrayInfo, ArrayKind
from gridwarp.api.arrays.views import address_view, may_overlap, may_overlap_itself
from gridwarp.api.job import Function, Job
from gridwarp.api.transfer import Transfer
from gridwarp.backends import canonical_name, cuda_device, open_device
from gridwarp.backends.device import Runner
from gridwarp.ir.dtypes import U8
from gridwarp.ir.launch import CACHE_LINE
from gridwarp.ir.storage import dense_strides, strided
from gridwarp.schedules import schedule
from gridwarp.schedules.program import Program

_ALIGNED_ELEMENTS = 1 << 14  # From this size, a result repays the time to align it.


class Prepared(NamedTuple):
    # Takes the addresses of the inputs and of `out`, and `out` itself or None. Returns the result.
    run: Callable[[list[int], Any], Any]
    table_bytes: int
    device: str


def prepare(
    function: Function, options: tuple[Any, ...], inputs: Sequence[Any], out: Any, device: object
) -> Prepared:
    """Check the arguments and compile. The result serves all arrays that `inspect` alike."""
    names = list(function.names)
    kinds = [KINDS[type(array)] for array in inputs]
    infos = [kind.describe(*pair) for kind, *pair in zip(kinds, inputs, names, strict=True)]
    job = function.plan(infos, options)
    for name, shape in (
        *zip(names, (i.shape for i in infos), strict=True),
        ("the result", job.shape),
    ):
        check_size_limits(name, shape)
    if out is None:
        kinds.append(kinds[0])
        strides = dense_strides(job.shape, job.order)
        infos.append(ArrayInfo(job.shape, strides, job.dtype, infos[0].device))
        if math.prod(job.shape) >= _ALIGNED_ELEMENTS:
            infos[-1] = infos[-1]._replace(alignment=CACHE_LINE)
    else:
        names.append("out")
        kinds.append(KINDS[type(out)])
        infos.append(kinds[-1].describe(out, "out"))
        _check_out(infos[-1], job)
    target = _choose_device(dict(zip(names, infos, strict=False)), device)

    resident = [kind for kind, info in zip(kinds, infos, strict=True) if info.device == target]
    kind = resident[0] if resident else KINDS[DLPackArray]
    stream = int if target == "cpu" else kind.stream_getter(target)
    launch, table_bytes = _compile(job, infos, target, kind)
    others = {type(other): other for other in resident if type(other) is not type(kind)}
    if others and target != "cpu":
        launch = _between_streams(
            launch, [k.stream_getter(target) for k in others.values()], target
        )
    if out is None:
        allocate = kinds[-1].allocator(infos[-1])

        def run_into_new(addresses: list[int], out: None) -> Any:
            result = allocate(addresses)
            launch(addresses, stream())
            return result

        return Prepared(run_into_new, table_bytes, target)

    check_overlap = _overlap_check(names, infos)

    def run_into_out(addresses: list[int], out: Any) -> Any:
        check_overlap(addresses)
        kinds[-1].before_write(out)
        launch(addresses, stream())
        return out

    return Prepared(run_into_out, table_bytes, target)


def _compile(
    job: Job, infos: Sequence[ArrayInfo], target: str, kind: ArrayKind
) -> tuple[Runner, int]:
    """A runner for the job's launches, and the size of the tables that it holds."""
    device = open_device(target)
    if math.prod(job.shape) == 0:
        return lambda addresses, stream: None, 0
    transfer = Transfer(infos, target)
    last = len(infos) - 1
    tensors = [
        strided(slot, i.dtype, i.shape, i.strides, alignment=i.alignment, writable=slot == last)
        for slot, i in enumerate(transfer.infos)
    ]
    program = Program(device.traits, len(tensors))
    schedule(job.build(tensors), program)
    runners = [device.prepare(launch) for launch in program.launches]
    temporaries = [
        kind.allocator(ArrayInfo((n,), (1,), U8, target, CACHE_LINE)) for n in program.temporaries
    ]

    def run_all(addresses: list[int], stream: int) -> None:
        held = [allocate(addresses) for allocate in temporaries]
        for runner in runners:
            runner(addresses, stream)
        del held  # Only now may their memory be reused.

    tables = sum(table.nbytes for launch in program.launches for table in launch.constants)
    return transfer.around(run_all if len(runners) > 1 else runners[0]), tables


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


def _choose_device(arrays: dict[str, ArrayInfo], requested: object) -> str:
    """Host arrays go to a device that was asked for. Host matrices go wherever the rest is."""
    first_name, first = next(iter(arrays.items()))
    if requested is None or (str(requested) == "cuda" and first.device != "cpu"):
        target = first.device
    else:
        target = canonical_name(requested)
    for name, info in arrays.items():
        may_move = info.device == "cpu" and (requested is not None or name in MATRIX_NAMES)
        if info.device != target and not may_move:
            chooser = f"{first_name} is on" if requested is None else "device is"
            raise ValueError(
                f"{name} must be on the same device as the rest of the call: "
                f"{chooser} {target}, got {name} on {info.device}"
            )
    return target


def _check_out(out: ArrayInfo, job: Job) -> None:
    if out.shape != job.shape:
        raise ValueError(f"out must have the result's shape {job.shape}, got {out.shape}")
    if out.dtype is not job.dtype:
        raise TypeError(
            f"out must have the result's type {job.dtype}, got {out.dtype}: dtype= chooses another"
        )
    if 0 not in out.shape and may_overlap_itself(out):
        raise ValueError(f"out must not overlap itself, got strides {out.strides} for {out.shape}")


def _overlap_check(names: Sequence[str], infos: Sequence[ArrayInfo]) -> Callable[[list[int]], None]:
    *inputs, out = infos
    out_low, out_high = out.byte_range
    neighbours = [
        (slot, info, *info.byte_range)
        for slot, info in enumerate(inputs)
        if info.device == out.device and 0 not in (*info.shape, *out.shape)
    ]

    def check(addresses: list[int]) -> None:
        for slot, info, low, high in neighbours:
            distance = addresses[slot] - addresses[-1]
            if distance + low < out_high and out_low < distance + high:
                views = address_view(info, addresses[slot]), address_view(out, addresses[-1])
                if may_overlap(*views):
                    raise ValueError(
                        f"out must not overlap an input, got memory that {names[slot]} shares"
                    )

    return check
