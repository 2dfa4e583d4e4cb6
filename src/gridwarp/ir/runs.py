"""Finding the loads and stores of a block that touch neighbouring elements.

Operators and schedules access one element at a time. A back end moves each run found here with
as few wide accesses as it can, and never touches an element outside the run.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from gridwarp.ir.expr import Terms, linear_form
from gridwarp.ir.kernel import Assign, Block, Load, Read, Store

Access = TypeVar("Access", Load, Store)


def find_runs(block: Block, kind: type[Access]) -> dict[Access, list[Access]]:
    """Map each access of one kind to its run, which is in order of address."""
    families: dict[Any, list[tuple[int, Access]]] = defaultdict(list)
    # Writable memory is reordered only between one access of the other kind, or control
    # statement, and the next.
    epochs: dict[Any, int] = defaultdict(int)
    for statement in block:
        if isinstance(statement, kind):
            buffer = statement.buffer
            terms: Terms
            terms, constant = linear_form(statement.index)
            epoch = epochs[buffer] + epochs[None] if buffer.writable else 0
            families[buffer, epoch, *terms.items()].append((constant, statement))
        elif isinstance(statement, Load | Store):
            epochs[statement.buffer] += 1
        elif not isinstance(statement, Read | Assign):
            epochs[None] += 1

    runs: dict[Access, list[Access]] = {}
    for family in families.values():
        run: list[Access] = []
        expected = None
        for constant, access in sorted(family, key=lambda member: member[0]):
            if constant != expected:
                run = []
            run.append(access)
            runs[access] = run
            expected = constant + 1
    return runs


def widest_piece(remaining: Sequence[object], limit: int) -> int:
    """The greatest power of two that exceeds neither `limit` nor the length of `remaining`."""
    return 1 << min(len(remaining), limit).bit_length() - 1
