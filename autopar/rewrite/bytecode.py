"""Bytecode inspection: whether a code object has a loop."""

from __future__ import annotations

import dis
from types import CodeType

_JUMPS_BACK = frozenset(
    code for name, code in dis.opmap.items() if "BACKWARD" in name and "NO_INTERRUPT" not in name
)


def jumps_back(code: CodeType) -> bool:
    """Whether the code object itself has a backward jump, and so a loop."""
    return not _JUMPS_BACK.isdisjoint(code.co_code[::2])


def has_loop(code: CodeType) -> bool:
    """Whether there is a loop or a comprehension in this code, or in any scope inside it."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return jumps_back(code) or any(map(has_loop, inner))
