"""Writing the steps of a formula, with its index arithmetic."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from gridwarp.graph.affine import Affine
from gridwarp.graph.variables import Variables
from gridwarp.ir.dtypes import DType
from gridwarp.ir.launch import Fixed, Reach
from gridwarp.ir.radix import radix
from gridwarp.ir.storage import SMALL_AXIS, Strided
from gridwarp.ops.computed import Computed
from gridwarp.ops.reductions import Reduction
from gridwarp.ops.steps import Clamped, Coordinate, Counter, Element, Quotient, Step, Terms


class Formula:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.variables = Variables(shape)
        self.steps: list[Step] = []
        self.known: dict[Hashable, Fixed] = {}  # Steps that are in scope, by what they compute.
        self.is_in_loop = False
        self._lead: tuple[int, Fixed | None] = (0, None)

    def add(self, step: Step) -> Fixed:
        self.steps.append(step)
        return Fixed(len(self.steps) - 1)

    def element(self, tensor: Strided, offset: Affine) -> tuple[Fixed, int]:
        """The step that reads a tensor at an offset, and how many elements it reads."""
        lengths = [self.variables.lengths[v] for v, _ in offset.terms]
        buffer = tensor.viewed(offset.start, lengths, [scale for _, scale in offset.terms]).buffer
        step = self.add(Element(buffer, offset.coefficients(len(self.shape)), self._terms(offset)))
        count = math.prod(lengths)
        self._lead = max(self._lead, (count, step), key=lambda pair: pair[0])
        return step, count

    def coordinate(self, value: Affine, *, is_short: bool = False) -> Fixed:
        """One that `is_short` is compiled in, and so is known wherever its axes are unrolled."""
        start = Fixed(value.start) if is_short or value.start == 0 else value.start
        reach = abs(start) + sum(abs(n) * self.variables.lengths[v] for v, n in value.terms)
        strides = value.coefficients(len(self.shape))
        return self.add(Coordinate(start, strides, self._terms(value), Reach(reach)))

    @contextmanager
    def loop(self, length: int, reduction: Reduction) -> Iterator[int]:
        """Open a loop, and give its counter's variable. The caller adds the `Total`."""
        outside, counter = dict(self.known), self.variables.counter(length)
        self.known[counter], self.is_in_loop = self.add(Counter(length, reduction)), True
        yield counter
        self.known, self.is_in_loop = outside, False

    def computed(self, dtype: DType) -> Computed:
        return Computed(tuple(self.steps), dtype, self.shape, self._lead[1])

    def _terms(self, value: Affine) -> Terms:
        derived = (term for term in value.terms if term[0] >= len(self.shape))
        return tuple((self._variable(v), Fixed(n) if abs(n) == 1 else n) for v, n in derived)

    def _variable(self, v: int) -> Fixed:
        if v not in self.known:
            self.known[v] = self._derive(v)
        return self.known[v]

    def _derive(self, v: int) -> Fixed:
        kind, of, number = self.variables.definitions[v]
        if kind == "remainder":
            return self.coordinate(self.variables.remainder(v))
        if kind == "quotient":
            divisor = Fixed(number) if number <= SMALL_AXIS else number
            return self.add(Quotient(self.coordinate(of), radix(divisor)))
        is_short = max(number - 1, *map(abs, of.bounds(self.variables.lengths))) < SMALL_AXIS
        last = Fixed(number - 1) if is_short else number - 1
        return self.add(Clamped(self.coordinate(of, is_short=is_short), last))
