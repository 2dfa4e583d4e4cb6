"""The variables of one kernel's index arithmetic: its axes, and what is derived from them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from gridwarp.graph.affine import ZERO, Affine, variable, weighted_sum


class Derived(NamedTuple):
    kind: Literal["quotient", "remainder", "clamped"]
    of: Affine
    number: int  # The divisor, or the length that it is clamped into.


_UNDEFINED = ("axis or counter", ZERO, 1)


class Variables:
    """The first variables are the axes. A counter of a loop has a length and no definition."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.rank = len(shape)
        self.lengths = list(shape)
        self.definitions: dict[int, Derived] = {}
        self._numbers: dict[Derived, int] = {}

    def counter(self, length: int) -> int:
        self.lengths.append(length)
        return len(self.lengths) - 1

    def are_axes(self, index: Sequence[Affine]) -> bool:
        return all(v < self.rank for coordinate in index for v, _ in coordinate.terms)

    def clamped(self, coordinate: Affine, length: int) -> Affine:
        low, high = (min(max(end, 0), length - 1) for end in coordinate.bounds(self.lengths))
        if low == high:
            return Affine(low)
        count = high - low + 1
        clamped = self._derive(Derived("clamped", coordinate.shifted(-low), count), count)
        return variable(clamped, 1, low)

    def reshaped(
        self, index: Sequence[Affine], shape: Sequence[int], other: Sequence[int]
    ) -> list[Affine]:
        """The index in the shape `other` of the element at `index` in `shape`."""
        flat = ZERO
        for coordinate, length in zip(index, shape, strict=True):
            flat = weighted_sum([(flat, length), (coordinate, 1)])
        flat, digits = self.rejoined(flat), []
        for length in reversed(other[1:]):
            flat, digit = self._divide(flat, length)
            digits.append(digit)
        return [flat, *reversed(digits)] if other else []

    def rejoined(self, coordinate: Affine) -> Affine:
        """With `n * (i // n) + i % n` as `i`. A dense tensor's offset then has no division."""
        for v, scale in reversed(coordinate.terms):
            kind, _, divisor = self.definitions.get(v, _UNDEFINED)
            if kind == "remainder" and (self._quotient_of(v), scale * divisor) in coordinate.terms:
                parts = (coordinate, 1), (variable(v), -scale), (self.remainder(v), scale)
                return self.rejoined(weighted_sum(parts))
        return coordinate

    def remainder(self, v: int) -> Affine:
        """A remainder in terms of its quotient."""
        _, of, divisor = self.definitions[v]
        return weighted_sum([(of, 1), (variable(self._quotient_of(v)), -divisor)])

    def helpful_splits(self, index: Sequence[Affine]) -> Iterator[tuple[int, int]]:
        """Axes, each with a length to split off it, that would spare `index` a division."""
        pending = [v for coordinate in index for v, _ in coordinate.terms]
        for v in pending:
            kind, of, divisor = self.definitions.get(v, _UNDEFINED)
            for axis, scale in of.terms:
                inner, length = divisor // abs(scale), self.lengths[axis]
                divides = kind != "clamped" and axis < self.rank and divisor % scale == 0
                if divides and 1 < inner < length and length % inner == 0:
                    yield axis, inner
                if axis not in pending:
                    pending.append(axis)

    def _divide(self, number: Affine, divisor: int) -> tuple[Affine, Affine]:
        whole = tuple((v, scale // divisor) for v, scale in number.terms if scale % divisor == 0)
        rest = Affine(number.start, tuple(term for term in number.terms if term[1] % divisor))
        low, high = rest.bounds(self.lengths)
        quotient, rest = Affine(low // divisor, whole), rest.shifted(-(low // divisor) * divisor)
        count = high // divisor - low // divisor + 1
        if count == 1:
            return quotient, rest
        more = self._derive(Derived("quotient", rest, divisor), count)
        remainder = self._derive(Derived("remainder", rest, divisor), divisor)
        return weighted_sum([(quotient, 1), (variable(more), 1)]), variable(remainder)

    def _derive(self, definition: Derived, length: int) -> int:
        if definition not in self._numbers:
            self._numbers[definition] = self.counter(length)
            self.definitions[self._numbers[definition]] = definition
        return self._numbers[definition]

    def _quotient_of(self, remainder: int) -> int:
        return self._numbers[self.definitions[remainder]._replace(kind="quotient")]
