"""Sensitivity analysis: uses of a running float that magnify a change in its last bit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autopar.analysis import ir
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.ir import Const, Expr, Op, Var
from autopar.analysis.ir.algebra import children, subexpressions
from autopar.analysis.ir.operations import COMPARISONS
from autopar.analysis.ir.traversal import expressions

_STEPS = frozenset({"floor", "ceil", "trunc", "rint", "floordiv", "mod", "fmod"})


def sensitive_use(flow: TaintFlow, cells: Sequence[Var]) -> str | None:
    """How the loop "branches on", "truncates" or "compensates" the cells' values, if it does."""
    running = flow.influenced(cells)
    for statement in flow.control:
        if isinstance(statement, ir.Check) and _only_guards(statement.condition):
            continue
        for part in (part for expr in expressions(statement) for part in _parts(expr)):
            if not any(o.kind.is_inexact and running & o.variables for o in part.operands):
                continue
            if part.name in COMPARISONS and not _tests_for_nan(part):
                return "branches on"
            if part.name in _STEPS or (part.name == "cast" and not part.kind.is_inexact):
                return "truncates"
    return "compensates" if _cancels(flow, cells) else None


def _parts(expr: Expr) -> Iterator[Op]:
    """Its operations, but for the test of a minimum or maximum, which is continuous."""
    inner = children(expr)
    if isinstance(expr, Op):
        yield expr
        if expr.name == "select" and _compares_only(inner[0], set(inner[1:])):
            inner = inner[1:]
    for child in inner:
        yield from _parts(child)


def _compares_only(condition: Expr, values: set[Expr]) -> bool:
    if not isinstance(condition, Op):
        return False
    if condition.name in COMPARISONS:
        return values.issuperset(condition.operands)
    is_logic = condition.name in ("and", "or", "not")
    return is_logic and all(_compares_only(part, values) for part in condition.operands)


def _tests_for_nan(comparison: Op) -> bool:
    return comparison.operands[0] == comparison.operands[1]


def _only_guards(condition: Expr) -> bool:
    """Whether it is a division's test of its divisor, or one for infinity."""
    match condition:
        case Op("ne", _, (_, Const(_, 0))):
            return True
    return any(
        isinstance(part, Const) and part.value == float("inf") for part in subexpressions(condition)
    )


def _cancels(flow: TaintFlow, cells: Sequence[Var]) -> bool:
    """Whether a total is taken from itself, as in `(s + x) - s`, to find a rounding error."""
    # The coefficient of each cell's first value in each variable, as far as sums tell it.
    forms: dict[Expr, dict[Var, int]] = {cell: {cell: 1} for cell in cells}
    has_cancelled = False

    def form_of(expr: Expr) -> dict[Var, int]:
        nonlocal has_cancelled
        parts = [form_of(child) for child in children(expr)]
        if not isinstance(expr, Op) or expr.name not in ("add", "sub", "neg"):
            return forms.get(expr, {})
        total = {} if expr.name == "neg" else dict(parts[0])
        for cell, factor in parts[-1].items():
            total[cell] = total.get(cell, 0) + (factor if expr.name == "add" else -factor)
        has_cancelled |= 0 in total.values()
        return total

    for statement in flow.control:
        if isinstance(statement, ir.Assign):
            forms[statement.target] = form_of(statement.value)
        else:
            for expr in expressions(statement):
                form_of(expr)
    return has_cancelled
