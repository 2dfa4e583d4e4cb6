"""A tensor that is never stored: a formula that gives its element at any index."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

from gridwarp.ir.dtypes import DType
from gridwarp.ir.expr import Expr, Index, clamp, lift
from gridwarp.ir.kernel import Kernel
from gridwarp.ir.launch import Fixed, Size
from gridwarp.ir.storage import SMALL_AXIS, Strided
from gridwarp.ops import elementwise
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

    def unrolled(self, most: int) -> "Computed":
        """Take up to `most` steps of each loop at a time."""
        steps = (
            step._replace(unroll=Fixed(most if step.length >= most else 1))
            if isinstance(step, Counter)
            else step
            for step in self.steps
        )
        return self._replace(steps=tuple(steps))

    def packed(self, axis: int, limit: int) -> "Computed":
        """Let the kernel read neighbours along `axis` as the lead's `widest_pack`."""
        return self.aligned([axis], self._lead().widest_pack(axis, limit))

    def aligned(self, axes: Collection[int], limit: int) -> "Computed":
        """Let the kernel read up to `limit` neighbours at once along `axes`, or along a loop."""
        steps = (
            step.aligned(limit)
            if isinstance(step, Element)
            and (step.is_dense_in_loop or any(step.strides[axis] == 1 for axis in axes))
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
        self.known: list[dict[int, Expr]] = [{} for _ in indices]

    def run(self) -> list[Expr]:
        self._take_steps(0, len(self.tensor.steps))
        return self._recall(len(self.tensor.steps) - 1)

    def _take_steps(self, place: int, stop: int) -> None:
        steps = self.tensor.steps
        while place < stop:
            step = steps[place]
            if isinstance(step, Counter):
                end = next(at for at in range(place, stop) if isinstance(steps[at], Total))
                self._remember(end, self._reduce(step, place, end))
                place = end
            else:
                self._remember(place, self._take(step, place))
            place += 1

    def _remember(self, place: int, values: Sequence[Expr]) -> None:
        for known, value in zip(self.known, values, strict=True):
            known[place] = value

    def _recall(self, place: int) -> list[Expr]:
        return [known[place] for known in self.known]

    def _take(self, step: Step, place: int) -> Sequence[Expr]:
        match step:
            case Given(slot):
                return self.given[slot]
            case Sampled(coordinates, sampler):
                wanted = [[known[at] for at in coordinates] for known in self.known]
                return sampler.values(self.kernel, wanted)
        pairs = zip(self.indices, self.known, strict=True)
        return [self._take_one(step, place, index, known) for index, known in pairs]

    def _take_one(
        self, step: Step, place: int, index: Sequence[Index], known: Mapping[int, Expr]
    ) -> Expr:
        match step:
            case Apply(name, operands, source, target):
                return elementwise.evaluate(name, [known[at] for at in operands], source, target)
            case Element():
                offset = self.lead_offset if place == self.tensor.lead else 0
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

    def _reduce(self, loop: Counter, start: int, end: int) -> list[Expr]:
        """Run the steps from `start` to `end` in whole blocks, and then for what is left."""
        kernel, (length, reduction, unroll) = self.kernel, loop
        operand = cast(Total, self.tensor.steps[end]).operand
        initial = reduction.start(kernel.index_type)
        variables = [[kernel.variable(each, each.dtype) for each in initial] for _ in self.indices]

        def take(counters: Iterable[Expr]) -> None:
            states = [[variable.get() for variable in state] for state in variables]
            for counter in counters:
                self._remember(start, [counter] * len(self.indices))
                self._take_steps(start + 1, end)
                pairs = zip(states, self._recall(operand), strict=True)
                states = [reduction.add(state, value, counter) for state, value in pairs]
            for variable, value in zip(chain(*variables), chain(*states), strict=True):
                variable.set(value)

        with kernel.loop(0, length // unroll, hoists=True) as block:
            take(block * unroll + i for i in range(unroll))
        if unroll > 1:
            with kernel.loop(length // unroll * unroll, length, hoists=True) as counter:
                take([counter])
        return [reduction.finish([variable.get() for variable in state]) for state in variables]


def _sum(step: Element | Coordinate, index: Sequence[Index], known: Mapping[int, Expr]) -> Size:
    along_axes = sum(i * stride for i, stride in zip(index, step.strides, strict=True))
    return along_axes + sum(known[at] * stride for at, stride in step.terms)
