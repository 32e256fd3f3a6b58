"""Context-sensitive constant folding: simplifies an expression with its path conditions."""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.facts import Facts
from autopar.analysis.ir import Affine, Const, Expr, Op, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    map_children,
    minus,
    negate,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.operations import COMPARISONS
from autopar.analysis.ir.types import ScalarType

_EXACT: dict[str, Callable[[Expr, Expr], Expr]] = {"add": plus, "sub": minus, "mul": times}
_ROOM = 1 << 62


def fold(expr: Expr, facts: Facts, aliasing: Aliasing, *, is_required: bool = False) -> Expr:
    """`is_required` says that the expression is a condition which is expected to hold."""
    if expr.kind is ScalarType.BOOL and (truth := facts.recall(expr)):
        return truth
    if isinstance(expr, Var) and expr.kind.is_integer:
        low, high = facts.intervals.of(expr)
        return Const(expr.kind, low) if low == high else expr
    if not isinstance(expr, Op | Affine):
        return expr
    if (folded := facts.folded.get((expr, is_required))) is None:
        folded = facts.folded[expr, is_required] = _folded(expr, facts, aliasing, is_required)
    return folded


def _folded(expr: Expr, facts: Facts, aliasing: Aliasing, is_required: bool) -> Expr:
    name = expr.name if isinstance(expr, Op) else ""
    if isinstance(expr, Op) and name == "disjoint":
        return expr if aliasing.may_overlap(*expr.operands[:2]) else TRUE
    passes_on = is_required and name in ("and", "or")
    expr = map_children(expr, lambda child: fold(child, facts, aliasing, is_required=passes_on))
    if not isinstance(expr, Op):
        return expr
    if expr.kind is ScalarType.BOOL and (truth := facts.recall(expr)):
        return truth
    if expr.name == "select":
        return _merged_selects(expr)
    if not expr.operands[0].kind.is_integer:
        return expr
    if expr.name in COMPARISONS or expr.name == "within":
        return facts.decide(expr, may_assume=is_required) or expr
    return (
        _on_int64(expr, facts)
        if expr.operands[0].kind is ScalarType.I64
        else _on_narrow(expr, facts)
    )


def _merged_selects(expr: Op) -> Expr:
    condition, chosen, otherwise = expr.operands
    for taken, inner, other in (
        (condition, chosen, otherwise),
        (negate(condition), otherwise, chosen),
    ):
        if isinstance(inner, Op) and inner.name == "select" and inner.operands[2] == other:
            return select(op("and", taken, inner.operands[0]), inner.operands[1], other)
    return expr


def _on_narrow(expr: Op, facts: Facts) -> Expr:
    if expr.name in ("min", "max"):
        is_first_less = facts.decide(Op("le", ScalarType.BOOL, expr.operands))
        is_second_less = facts.decide(Op("le", ScalarType.BOOL, expr.operands[::-1]))
        if TRUE in (is_first_less, is_second_less):
            return expr.operands[(is_first_less == TRUE) != (expr.name == "min")]
    return expr


def _on_int64(expr: Op, facts: Facts) -> Expr:
    name, first, last = expr.name, expr.operands[0], expr.operands[-1]
    # Assuming how two inputs compare would save one instruction, and risk a second compile.
    may_assume = any(variable.role != "input" for variable in expr.variables)
    if name == "wrap":
        if facts.proves(first, may_assume=True):
            return first
        if facts.proves(minus(-1, first), may_assume=True):
            return plus(first, last)
    elif name in ("min", "max"):
        for assumes in dict.fromkeys((False, may_assume)):
            for lesser, greater in ((first, last), (last, first)):
                if facts.proves(minus(greater, lesser), may_assume=assumes):
                    return lesser if name == "min" else greater
    elif name == "abs" and facts.proves(first):
        return first
    elif name in ("floordiv", "mod", "quotient", "remainder"):
        is_quotient = name in ("floordiv", "quotient")
        if facts.proves(first) and facts.proves(minus(last, 1), may_assume=True):
            if facts.proves(minus(last, plus(first, 1))):
                return ZERO if is_quotient else first
            return op("quotient" if is_quotient else "remainder", first, last)
    elif name.removesuffix("_fits") in _EXACT:
        action = name.removesuffix("_fits")
        is_safe = facts.intervals.is_safe(Op(action, ScalarType.I64, expr.operands))
        if action == name:
            return _EXACT[name](first, last) if is_safe else expr
        if is_safe or (action != "mul" and _stays_in_range(_EXACT[action](first, last), facts)):
            return TRUE
    return expr


def _stays_in_range(form: Expr, facts: Facts) -> bool:
    low, high = facts.intervals.unbounded(form)
    # A bound that comes from an interval is trusted only far from the limit.
    is_above = low >= -_ROOM or facts.proves(minus(form, ScalarType.I64.least))
    return is_above and (high <= _ROOM or facts.proves(minus(ScalarType.I64.most, form)))
