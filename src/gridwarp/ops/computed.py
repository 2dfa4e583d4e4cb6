"""A tensor that is never stored: a formula that gives its element at any index."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias, cast

from gridwarp.ir.dtypes import DType
from gridwarp.ir.expr import Expr, Index, clamp, lift
from gridwarp.ir.kernel import Kernel, Variable
from gridwarp.ir.launch import Fixed, Size
from gridwarp.ir.storage import SMALL_AXIS, Strided
from gridwarp.ops import elementwise
from gridwarp.ops.reductions import Reduction
from gridwarp.ops.steps import (
    Apply,
    Choice,
    Clamped,
    Coordinate,
    Counter,
    Element,
    Given,
    Number,
    Quotient,
    Reduced,
    Sampled,
    Step,
    Total,
)

Indices: TypeAlias = Sequence[Sequence[Index]]


class Computed(NamedTuple):
    """Where it has a `lead`, it can stand in for a `Strided` that is read."""

    steps: tuple[Step, ...]  # The last gives the value.
    dtype: DType
    shape: tuple[Size, ...]
    lead: Fixed | None  # The `Element` that reads most memory, whose layout schedules follow.

    @property
    def buffer(self) -> Any:
        return self._lead().buffer

    @property
    def strides(self) -> tuple[Size, ...]:
        return self._lead().strides

    @property
    def elements(self) -> list[Element]:
        return [step for step in self.steps if isinstance(step, Element)]

    def all_strides(self) -> list[tuple[Size, ...]]:
        return [step.strides for step in self.steps if isinstance(step, Element | Coordinate)]

    def offset(self, index: Sequence[Index]) -> Size:
        return self._lead().offset(index)

    def load(self, index: Sequence[Index], offset: Index = 0) -> Expr:
        """One element. `offset` is added to the address of the lead."""
        return _Evaluation(self, self.buffer.kernel, [index], (), offset).run()[0]

    def values(
        self, kernel: Kernel, indices: Indices, given: Sequence[Sequence[Expr]] = ()
    ) -> list[Expr]:
        """Several elements, which share their loops. `given` holds each sampler's values."""
        return _Evaluation(self, kernel, indices, given, 0).run()

    def permuted(self, axes: Sequence[int | None]) -> "Computed":
        """Reorder the axes. None adds one of length 1."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        moved = self._restrided(lambda old: (0 if a is None else old.strides[a] for a in axes))
        return moved._replace(shape=shape)

    def specialised(self, small_axis: int) -> "Computed":
        """Compile in a short axis, and the short strides of all axes but the batch."""
        shape = list(self.shape)
        if shape[small_axis] <= SMALL_AXIS:
            shape[small_axis] = Fixed(shape[small_axis])
        return self.with_fixed_strides(range(1, len(shape)))._replace(shape=tuple(shape))

    def with_fixed_strides(self, axes: Collection[int]) -> "Computed":
        """Compile in the short strides along `axes`, and all those of coordinates."""

        def strides(step: Element | Coordinate) -> Iterable[int]:
            for axis, stride in enumerate(step.strides):
                is_wanted = axis in axes or isinstance(step, Coordinate)
                yield Fixed(stride) if is_wanted and abs(stride) <= SMALL_AXIS else int(stride)

        return self._restrided(strides)

    def packed(self, axis: int, limit: int) -> "Computed":
        """Let the kernel read neighbours along `axis` as the lead's `widest_pack`."""
        return self.aligned([axis], self._lead().widest_pack(axis, limit))

    def aligned(self, axes: Collection[int], limit: int) -> "Computed":
        """Let the kernel read up to `limit` neighbours at once from what is dense along `axes`."""
        steps = (
            step.aligned(limit)
            if isinstance(step, Element) and any(step.strides[axis] == 1 for axis in axes)
            else step
            for step in self.steps
        )
        return self._replace(steps=tuple(steps))

    def _lead(self) -> Strided:
        element = cast(Element, self.steps[cast(int, self.lead)])
        return Strided(element.buffer, element.buffer.dtype, self.shape, element.strides)

    def _restrided(self, strides: Callable[[Element | Coordinate], Iterable[int]]) -> "Computed":
        steps = (
            step._replace(strides=tuple(strides(step)))
            if isinstance(step, Element | Coordinate)
            else step
            for step in self.steps
        )
        return self._replace(steps=tuple(steps))


Tensor: TypeAlias = Strided | Computed


def write(
    kernel: Kernel,
    result: Strided,
    link: Computed | None,
    indices: Indices,
    given: Sequence[Sequence[Expr]],
) -> None:
    """Store what `link` makes of some samplers' values, or without one, the only sampler's."""
    values = given[0] if link is None else link.values(kernel, indices, given)
    for index, value in zip(indices, values, strict=True):
        result.store(index, value)


class _OpenLoop(NamedTuple):
    reduction: Reduction
    counter: Expr
    states: list[list[Variable]]
    context: ExitStack


class _Evaluation:
    """Takes each step for all the indices before the next."""

    def __init__(
        self,
        tensor: Computed,
        kernel: Kernel,
        indices: Indices,
        given: Sequence[Sequence[Expr]],
        lead_offset: Index,
    ) -> None:
        self.tensor, self.kernel, self.indices = tensor, kernel, indices
        self.given, self.lead_offset = given, lead_offset
        self.known: list[list[Expr]] = [[] for _ in indices]
        self.loops: list[_OpenLoop] = []

    def run(self) -> list[Expr]:
        for step in self.tensor.steps:
            for known, value in zip(self.known, self._take(step), strict=True):
                known.append(value)
        return [known[-1] for known in self.known]

    def _take(self, step: Step) -> Sequence[Expr]:
        match step:
            case Given(slot):
                return self.given[slot]
            case Sampled(coordinates, sampler):
                places = [[known[at] for at in coordinates] for known in self.known]
                return sampler.values(self.kernel, places)
            case Counter(length, reduction):
                return [self._open_loop(length, reduction)] * len(self.indices)
            case Total(operand):
                return self._close_loop([known[operand] for known in self.known])
        return [self._take_one(step, *pair) for pair in zip(self.indices, self.known, strict=True)]

    def _take_one(self, step: Step, index: Sequence[Index], known: list[Expr]) -> Expr:
        match step:
            case Apply(name, operands, source, target):
                return elementwise.evaluate(name, [known[at] for at in operands], source, target)
            case Element():
                offset = self.lead_offset if len(known) == self.tensor.lead else 0
                element: Expr = step.buffer.load(_sum(step, index, known) + offset)
                return element
            case Coordinate():
                return lift(step.start + _sum(step, index, known), self.kernel.index_type)
            case Quotient(coordinate, divisor):
                return divisor.split(known[coordinate])[0]
            case Clamped(coordinate, last):
                return clamp(known[coordinate], 0, last)
            case Choice(coordinate, bound, below, otherwise, dtype):
                is_below = known[coordinate] < bound
                return elementwise.choose(is_below, known[below], known[otherwise], dtype)
            case Reduced(operands, reduction):
                state = reduction.start(self.kernel.index_type)
                for position, at in enumerate(operands):
                    state = reduction.add(state, known[at], position)
                return reduction.finish(state)
        assert isinstance(step, Number)
        return step.value()

    def _open_loop(self, length: Size, reduction: Reduction) -> Expr:
        kernel, context = self.kernel, ExitStack()
        start = reduction.start(kernel.index_type)
        states = [[kernel.variable(value, value.dtype) for value in start] for _ in self.indices]
        counter = context.enter_context(kernel.loop(0, length, is_sure=True))
        self.loops.append(_OpenLoop(reduction, counter, states, context))
        return counter

    def _close_loop(self, values: list[Expr]) -> list[Expr]:
        reduction, counter, states, context = self.loops.pop()
        for state, value in zip(states, values, strict=True):
            updated = reduction.add([variable.get() for variable in state], value, counter)
            for variable, new in zip(state, updated, strict=True):
                variable.set(new)
        context.close()
        return [reduction.finish([variable.get() for variable in state]) for state in states]


def _sum(step: Element | Coordinate, index: Sequence[Index], known: list[Expr]) -> Size:
    along_axes = sum(i * stride for i, stride in zip(index, step.strides, strict=True))
    return along_axes + sum(known[at] * stride for at, stride in step.terms)
