"""The values that a fused function computes with."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from gridwarp.api import elementwise, movement, reductions
from gridwarp.api.tracing import Placeholder

# The ufuncs that NumPy and CuPy call for `array <operator> traced`.
_UFUNCS: dict[str, Callable[[Any, Any], Any]] = {
    "power": elementwise.pow,
    "true_divide": elementwise.divide,
    "left_shift": elementwise.bitwise_left_shift,
    "right_shift": elementwise.bitwise_right_shift,
    **{
        name: getattr(elementwise, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "floor_divide", "remainder"),
            *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
            *("bitwise_and", "bitwise_or", "bitwise_xor"),
        )
    },
}


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: function(other, self)


def _refuse_foreign(what: str) -> NoReturn:
    raise TypeError(
        f"a traced value has no elements yet, so {what} cannot take it: use gridwarp's function "
        "for the job, or return the value from the fused function and carry on outside"
    )


class Traced(Placeholder):
    """An array inside a fused function. It has a shape and a type, but no elements yet."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return self.node.rank

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def dtype(self) -> Any:
        """As the library of the function's first array spells it."""
        return self.trace.inputs[0].attribute.kind.native_dtype(self.node.dtype)

    @property
    def T(self) -> Any:
        return movement.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        return movement.moveaxis(self, -1, -2)

    def __repr__(self) -> str:
        return f"<traced {self.node.dtype} array of shape {self.shape}>"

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

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value has no elements yet, so a fused function cannot branch on it: use "
            "gw.where(condition, a, b), or decide outside and pass the answer as an argument"
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a traced value cannot be changed in place: build a new one with gw.where, gw.concat "
            "or gw.pad"
        )

    def item(self) -> NoReturn:
        raise TypeError(
            "a traced value has no elements yet, so it cannot become a Python number or an option: "
            "keep it as an array, or pass the number to the fused function as an argument"
        )

    tolist = __float__ = __int__ = __index__ = __complex__ = item

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        _refuse_foreign("NumPy")

    def __dlpack__(self, **_: Any) -> NoReturn:
        _refuse_foreign("another library")

    __dlpack_device__ = __dlpack__

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        _refuse_foreign(f"NumPy's {function.__name__}")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__.removeprefix("cupy_")
        if name not in _UFUNCS or method != "__call__" or options or operands[0] is self:
            _refuse_foreign(f"NumPy's {name}")
        return _UFUNCS[name](*operands)

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        # For `tensor <operator> traced`, PyTorch takes this error as a cue to ask the other side.
        _refuse_foreign(f"PyTorch's {function.__name__}")
