"""The visitor: the table of functions through which the topics of lowering call one another."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.lowering.core.values import Value
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.scopes import Loop

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.builder import Builder, Failure, InlinedScope
    from autopar.analysis.lowering.python.loop_slices import LoopSlice

Keywords: TypeAlias = Mapping[str, Value]


@dataclass(frozen=True)
class Visitor:
    """A dialect. `python.visitor.PYTHON` fills every entry, and other dialects replace a few."""

    expression: Callable[[Builder, ast.expr], Value]
    condition: Callable[[Builder, ast.expr], Expr]  # only the truth of an expression
    iterable: Callable[[Builder, ast.expr, bool], Value]  # of a `for`, and whether that is async
    attribute: Callable[[Builder, Value, str], Value]
    load: Callable[[Builder, str], Value]
    store: Callable[[Builder, str, Value], None]
    assignment: Callable[[Builder, ast.expr, Value], None]  # to any target
    left_operand: Callable[[Builder, Value, ast.operator], Value]  # of an augmented assignment
    statement: Callable[[Builder, ast.stmt, Live], None]
    block: Callable[[Builder, Sequence[ast.stmt], Live], None]
    loop: Callable[[Builder, Loop, Live, LoopSlice | None], None]
    # Refuses a function that has no lowering, before its arguments are looked at.
    require_callable: Callable[[Builder, Value], None]
    arguments: Callable[[Builder, Value, ast.Call], tuple[Sequence[Value], Keywords]]
    call: Callable[[Builder, Value, Sequence[Value], Keywords, bool], Value]  # whether awaited
    inline: Callable[[Builder, InlinedScope, Sequence[ast.stmt], Keywords], Value]
    inline_prelude: Callable[[Builder, FunctionType, Sequence[Value]], Value]
    keeps_check: Callable[[Expr, Failure], bool]  # whether a run-time check is emitted at all
    has_big_ints: bool = True  # else they wrap, as Numba's do
