"""Which device runs which operator, for which type and storage, and why not."""

from typing import Any

from gridwarp.api.arguments import parse_dtype
from gridwarp.api.array import STORAGES
from gridwarp.backends import canonical_name, open_device
from gridwarp.backends.abilities import Abilities
from gridwarp.errors import check_choice
from gridwarp.ir.dtypes import F32, F64, I64, DType, arithmetic_type
from gridwarp.ir.elementary import WORK_IN_DOUBLE
from gridwarp.ops.elementwise import FUNCTIONS

SAMPLERS = ("resize", "grid_sample", "warp")
OPERATORS = (
    *SAMPLERS,
    *("reshape", "permute_dims", "moveaxis", "expand_dims", "squeeze", "broadcast_to"),
    *("flip", "concat", "stack", "split", "unstack", "pad"),
    *("sum", "mean", "max", "min", "argmax", "argmin", "softmax"),
    *("astype", "where", "clip", "full_like", "zeros_like", "ones_like"),
    *(name for name in FUNCTIONS if name != "gelu_tanh"),
)

# Functions that are made of another.
_MADE_OF = {"gelu": "erf"}


def why_unsupported(
    operator: str, dtype: Any = "float32", *, device: Any, storage: str = "buffer"
) -> str | None:
    """Why a device cannot run one of gridwarp's functions on such data, or None if it can.

    A sampler is taken to blend its taps. A call may still be refused for its size.
    """
    abilities = open_device(canonical_name(device)).abilities
    operator = check_choice("operator", operator, OPERATORS)
    storage = check_choice("storage", storage, STORAGES)
    return refusal(abilities, operator, parse_dtype(dtype, F32), storage)


def refusal(abilities: Abilities, operator: str, dtype: DType, storage: str) -> str | None:
    function = FUNCTIONS.get(operator)
    takes_floats = operator in (*SAMPLERS, "mean", "softmax") or (
        function is not None and function.takes == "float"
    )
    working = arithmetic_type(dtype) if takes_floats else dtype.working
    gives_int64 = operator.startswith("arg") or (operator == "sum" and not dtype.is_float)
    types = [dtype, working, I64 if gives_int64 else dtype]
    if working is F32 and abilities.has_no_library and operator in WORK_IN_DOUBLE:
        types.append(F64)
    reasons = [
        abilities.lacks_image(dtype) if storage == "image" else None,
        *map(abilities.lacks_type, types),
        abilities.lacks_function(_MADE_OF.get(operator, operator), working),
    ]
    return next(filter(None, reasons), None)
