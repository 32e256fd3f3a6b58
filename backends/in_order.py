"""Re-executes a loop in order when its regrouped sum or product has left the range of floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import any_of
from autopar.analysis.aliasing import Aliasing
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.passes.products import at_risk, is_repeatable, is_spoilt
from autopar.analysis.recurrences import Recurrence
from autopar.analysis.traversal import assigned, in_order, map_bodies
from autopar.backends.hints import Hint


def repeated_if_spoilt(
    regrouped: Body, loop: ir.For, recurrences: Sequence[Recurrence], aliasing: Aliasing
) -> Body:
    """`regrouped` is a version of `loop` that regroups these of its recurrences."""
    risky, span = at_risk(loop.body, recurrences), loop.span
    if not risky or not is_repeatable(loop, aliasing):
        return regrouped
    before = {v: Var(v.name, v.kind) for v in in_order(assigned(loop.body)) if v.is_cell}
    after = {r.cells[0]: Var(r.cells[0].name, r.cells[0].kind) for r in risky}
    is_any_spoilt = any_of(is_spoilt(r, before[r.cells[0]], after[r.cells[0]]) for r in risky)
    restore = (Assign(cell, value, span) for cell, value in before.items())
    return (
        *(Assign(value, cell, span) for cell, value in before.items()),
        *regrouped,
        *(Assign(value, cell, span) for cell, value in after.items()),
        ir.If(is_any_spoilt, (*restore, _as_written(loop)), (), span),
    )


def _as_written(statement: Stmt) -> Stmt:
    statement = map_bodies(statement, lambda body: tuple(map(_as_written, body)))
    return replace(statement, plan=Hint.IN_ORDER) if isinstance(statement, ir.For) else statement
