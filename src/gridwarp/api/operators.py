"""Python's operators and the usual methods, for gridwarp's own kinds of array."""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from gridwarp.api import elementwise, movement, reductions


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: function(other, self)


class Operators:
    __slots__ = ()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return movement.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        return movement.moveaxis(self, -1, -2)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a value with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def reshape(self, *shape: Any) -> Any:
        return movement.reshape(self, shape[0] if len(shape) == 1 else shape)

    astype = elementwise.astype
    clip = elementwise.clip
    sum, mean = reductions.sum, reductions.mean
    max, min = reductions.max, reductions.min
    argmax, argmin = reductions.argmax, reductions.argmin

    __getitem__ = movement.index
    __neg__, __pos__ = elementwise.negative, elementwise.positive
    __abs__, __invert__ = elementwise.abs, elementwise.bitwise_invert
    __add__, __radd__ = elementwise.add, _reflected(elementwise.add)
    __sub__, __rsub__ = elementwise.subtract, _reflected(elementwise.subtract)
    __mul__, __rmul__ = elementwise.multiply, _reflected(elementwise.multiply)
    __truediv__, __rtruediv__ = elementwise.divide, _reflected(elementwise.divide)
    __floordiv__, __rfloordiv__ = elementwise.floor_divide, _reflected(elementwise.floor_divide)
    __mod__, __rmod__ = elementwise.remainder, _reflected(elementwise.remainder)
    __pow__, __rpow__ = elementwise.pow, _reflected(elementwise.pow)
    __and__, __rand__ = elementwise.bitwise_and, _reflected(elementwise.bitwise_and)
    __or__, __ror__ = elementwise.bitwise_or, _reflected(elementwise.bitwise_or)
    __xor__, __rxor__ = elementwise.bitwise_xor, _reflected(elementwise.bitwise_xor)
    __lshift__ = elementwise.bitwise_left_shift
    __rlshift__ = _reflected(elementwise.bitwise_left_shift)
    __rshift__ = elementwise.bitwise_right_shift
    __rrshift__ = _reflected(elementwise.bitwise_right_shift)
    __lt__, __le__ = elementwise.less, elementwise.less_equal
    __gt__, __ge__ = elementwise.greater, elementwise.greater_equal
    __eq__, __ne__ = elementwise.equal, elementwise.not_equal
    __hash__ = None  # type: ignore[assignment]

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return sys.modules["gridwarp"]
