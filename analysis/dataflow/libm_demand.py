"""Demand analysis for libm: the elementary functions whose last bit can decide a result."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.ir.algebra import subexpressions
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import expressions, walk

_STEPS = frozenset({"floor", "ceil", "trunc", "floordiv"})
# People count on these being exact, or wrong as they are used to, at whole numbers.
_OFTEN_WHOLE = frozenset({"pow", "cbrt", "exp", "exp2", "log", "log2", "log10"})


def decisive_functions(body: ir.Body) -> frozenset[str]:
    """Those that feed a rounding down, as in `int(n ** (1 / 3))`, and `pow` to an int's power."""
    definitions: dict[ir.Expr, list[ir.Expr]] = {}
    pending: list[ir.Expr] = []
    found = set()
    for statement in walk(body):
        if isinstance(statement, ir.Assign) and statement.target.kind.is_float:
            definitions.setdefault(statement.target, []).append(statement.value)
    for part in (p for s in walk(body) for e in expressions(s) for p in subexpressions(e)):
        if isinstance(part, ir.Op) and part.operands[0].kind.is_float:
            if part.name in _STEPS or (part.name == "cast" and part.kind.is_integer):
                pending.append(part.operands[0])
            exponents = definitions.get(part.operands[-1], part.operands[-1:])
            if part.name == "pow" and any(map(_is_from_integer, exponents)):
                found.add("pow")
    while pending:
        expr = pending.pop()
        if isinstance(expr, ir.Op) and TABLE[expr.name].in_libm:
            found.add(expr.name)
        elif isinstance(expr, ir.Op):
            pending += (operand for operand in expr.operands if operand.kind.is_float)
        else:
            pending += definitions.pop(expr, ())
    return _OFTEN_WHOLE.intersection(found)


def _is_from_integer(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Op) and expr.name == "cast" and expr.operands[0].kind.is_integer
