"""Kernels as source in a language of the C family, spelt by a `Dialect`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gridwarp.backends.render import Renderer, Value
from gridwarp.ir.dtypes import F32, DType
from gridwarp.ir.expr import Expr, known_divisor
from gridwarp.ir.kernel import (
    Assign,
    Barrier,
    Branch,
    Buffer,
    Control,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Read,
    Store,
)
from gridwarp.ir.runs import widest_piece

_OPERATORS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "select": "{0} ? {1} : {2}",
    "cast": "({type}) {0}",
}


@dataclass(frozen=True)
class Dialect:
    """Format strings. Operations get their arguments by position, and their result's `type`."""

    preamble: str
    signature: str  # name, parameters, threads
    types: Mapping[DType, str]
    operations: Mapping[str, str]  # Looked up as "op:dtype" first, and then as "op".
    buffer: str  # type, name, const
    scratch: str  # type, name, size, offset
    loop_prefix: str  # Schedules do their own unrolling.
    barrier: str
    infinity: str
    nan: str
    pack_type: str  # type, count
    pack_load: str  # pack, buffer, index
    pack_store: str  # pack, buffer, index, values
    pack_element: str  # value, i


def render(kernel: Kernel, dialect: Dialect) -> str:
    return _SourceRenderer(kernel, dialect).source()


class _SourceRenderer(Renderer):
    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        super().__init__(kernel)
        self.dialect = dialect
        self.variables = {variable: f"var{i}" for i, variable in enumerate(kernel.variables)}

    def source(self) -> str:
        kernel, dialect, types = self.kernel, self.dialect, self.dialect.types
        parameters = [
            dialect.buffer.format(
                type=types[buffer.dtype],
                name=buffer.name,
                const="" if buffer.writable else "const ",
            )
            for buffer in kernel.buffers
        ]
        for i, scalar in enumerate(kernel.scalars):
            parameters.append(f"{types[scalar.dtype]} n{i}")
            self.bind(scalar, Value(f"n{i}", types[scalar.dtype]))
        for buffer, offset in zip(kernel.scratch, kernel.scratch_offsets(), strict=False):
            fields = {"type": types[buffer.dtype], "size": buffer.size, "offset": offset}
            self.emit(dialect.scratch.format(name=buffer.name, **fields))
        for variable, name in self.variables.items():
            self.emit(f"{types[variable.dtype]} {name};")
        self.block(kernel.body)
        signature = dialect.signature.format(
            name=kernel.name, parameters=", ".join(parameters), threads=kernel.threads
        )
        return "\n".join([dialect.preamble, *_braced(signature, self.scopes[0].lines), ""])

    def definition(self, number: int, type_: str, text: str) -> tuple[str, str]:
        return f"v{number}", f"const {type_} v{number} = {text};"

    def operation(self, op: str, expr: Expr, args: Sequence[Value]) -> Value:
        type_ = self.dialect.types[expr.dtype]
        if op == "const":
            return Value(f"(({type_}) {self._literal(expr.attribute, expr.dtype)})", type_)
        if op == "elementary":
            return self.pure(type_, f"{expr.attribute}({', '.join(map(str, args))})", args)
        spellings = self.dialect.operations
        spelling = spellings.get(f"{op}:{expr.dtype}") or spellings.get(op) or _OPERATORS[op]
        return self.pure(type_, spelling.format(*args, type=type_), args)

    def load(self, run: list[Load]) -> None:
        buffer = run[0].buffer
        type_ = self.dialect.types[buffer.dtype]
        while run:
            count = _aligned_count(buffer, run)
            index = self.value(run[0].index)
            if count == 1:
                self.bind(run[0].value, self.pinned(type_, f"{buffer.name}[{index}]"))
            else:
                pack_type = self.dialect.pack_type.format(type=type_, count=count)
                text = self.dialect.pack_load.format(
                    pack=pack_type, buffer=buffer.name, index=index
                )
                pack = self.pinned(pack_type, text)
                for i, load in enumerate(run[:count]):
                    element = self.dialect.pack_element.format(value=pack, i=i)
                    self.bind(load.value, Value(element, type_, self.depth))
            run = run[count:]

    def store(self, run: list[Store]) -> None:
        buffer = run[0].buffer
        while run:
            count = _aligned_count(buffer, run)
            index = self.value(run[0].index)
            values = ", ".join(self.value(store.value).text for store in run[:count])
            if count == 1:
                self.emit(f"{buffer.name}[{index}] = {values};")
            else:
                type_ = self.dialect.types[buffer.dtype]
                pack = self.dialect.pack_type.format(type=type_, count=count)
                self.emit(
                    self.dialect.pack_store.format(
                        pack=pack, buffer=buffer.name, index=index, values=values
                    )
                )
            run = run[count:]

    def control(self, statement: Control) -> None:
        match statement:
            case Read(variable, value):
                type_ = self.dialect.types[variable.dtype]
                self.bind(value, self.pinned(type_, self.variables[variable]))
            case Assign(variable, value):
                self.emit(f"{self.variables[variable]} = {self.value(value)};")
            case Loop():
                name, type_ = f"i{self.number()}", self.dialect.types[statement.counter.dtype]
                first, end = self.value(statement.start), self.value(statement.stop)
                body = self.loop_body(statement, name, type_)
                header = (
                    f"for ({type_} {name} = {first}; {name} < {end}; {name} += {statement.step})"
                )
                self.emit(self.dialect.loop_prefix, *_braced(header, body))
            case Branch(condition, block, otherwise):
                lines = []
                for header, arm in ((f"if ({self.value(condition)})", block), ("else", otherwise)):
                    with self.nested(is_loop=False) as body:
                        self.block(arm)
                    if body or arm is block:
                        lines += _braced(header, body)
                self.emit(*lines)
            case Prefetch():
                pass  # Other threads hide the wait.
            case Barrier():
                self.emit(self.dialect.barrier)

    def _literal(self, number: float, dtype: DType) -> str:
        if number == -(1 << 63) and not dtype.is_float:
            return f"({number + 1} - 1)"  # Its magnitude is no signed literal.
        if not dtype.is_float:
            return f"{number}u" if number >= 1 << 63 else str(number)
        if math.isnan(number):
            return self.dialect.nan
        if math.isinf(number):
            return "-" * (number < 0) + self.dialect.infinity
        return repr(number) + "f" * (dtype is F32)


def _aligned_count(buffer: Buffer, run: Sequence[Load | Store]) -> int:
    """How many of a run's first elements make one aligned access."""
    return widest_piece(run, math.gcd(buffer.pack, known_divisor(run[0].index)))


def _braced(header: str, body: Sequence[str]) -> list[str]:
    return [f"{header} {{", *(f"  {line}" for line in body), "}"]
