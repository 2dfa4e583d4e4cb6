"""A kernel that runs other kernels, so that a bundle is one job and compiles nothing new.

Its groups are rounds, and in each it runs an equal share of every part's groups.
"""

from collections.abc import Sequence

from gridwarp.backends.cpu.render import ENTRY
from gridwarp.ir.launch import Launch

SOURCE = f"""; bundle
%Part = type {{ ptr, i64, i64, i64 }}  ; kernel, groups, first scalar, first pointer

define void @{ENTRY}(ptr %scalars, ptr %pointers, ptr %scratch, i64 %first, i64 %last) nounwind {{
start:
  %header = load {{ i64, i64 }}, ptr %scalars
  %rounds = extractvalue {{ i64, i64 }} %header, 0
  %count = extractvalue {{ i64, i64 }} %header, 1
  %parts = getelementptr i64, ptr %scalars, i64 2
  br label %round
round:
  %r = phi i64 [%first, %start], [%next.r, %round.end]
  %next.r = add i64 %r, 1
  br label %part
part:
  %i = phi i64 [0, %round], [%next.i, %part.end]
  %row = getelementptr %Part, ptr %parts, i64 %i
  %fields = load %Part, ptr %row
  %groups = extractvalue %Part %fields, 1
  %before = mul i64 %groups, %r
  %after = add i64 %before, %groups
  %low = udiv i64 %before, %rounds
  %high = udiv i64 %after, %rounds
  %any = icmp ult i64 %low, %high
  br i1 %any, label %run, label %part.end
run:
  %kernel = extractvalue %Part %fields, 0
  %first.scalar = extractvalue %Part %fields, 2
  %first.pointer = extractvalue %Part %fields, 3
  %own.scalars = getelementptr i64, ptr %scalars, i64 %first.scalar
  %own.pointers = getelementptr ptr, ptr %pointers, i64 %first.pointer
  call void %kernel(ptr %own.scalars, ptr %own.pointers, ptr %scratch, i64 %low, i64 %high)
  br label %part.end
part.end:
  %next.i = add i64 %i, 1
  %more.parts = icmp ult i64 %next.i, %count
  br i1 %more.parts, label %part, label %round.end
round.end:
  %more.rounds = icmp ult i64 %next.r, %last
  br i1 %more.rounds, label %round, label %done
done:
  ret void
}}
"""


def scalars(parts: Sequence[Launch], addresses: Sequence[int], rounds: int) -> list[int]:
    """The kernel's scalars, given the address of each part's code."""
    table = [rounds, len(parts)]
    first_scalar, first_pointer = len(table) + 4 * len(parts), 0
    for part, address in zip(parts, addresses, strict=True):
        table += (address, part.groups, first_scalar, first_pointer)
        first_scalar += len(part.scalars)
        first_pointer += len(part.pointers)
    return table + [scalar for part in parts for scalar in part.scalars]
