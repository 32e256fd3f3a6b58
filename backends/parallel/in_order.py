"""Serial re-execution of a loop whose reassociated sum or product may have left its range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import FALSE, any_of
from autopar.analysis.ir.traversal import assigned, in_order, map_bodies
from autopar.analysis.passes.range_guard import at_risk, is_out_of_range
from autopar.backends.schedule.loop_kinds import LoopKind


def repeated_if_out_of_range(
    regrouped: Body,
    loop: ir.For,
    recurrences: Sequence[Recurrence],
    dependences: Dependences,
    doubts: Sequence[Var] = (),
) -> Body:
    """`regrouped` is a version of `loop` that regroups these of its recurrences.

    It may also ask for the second run, by setting one of the cells in `doubts`.
    """
    risky, span = at_risk(loop.body, recurrences), loop.span
    if not ((risky or doubts) and dependences.is_repeatable(loop)):
        return regrouped
    before = {v: Var(v.name, v.kind) for v in in_order(assigned(loop.body)) if v.is_cell}
    after = {v: Var(v.name, v.kind) for v in (*(r.cells[0] for r in risky), *doubts)}
    out_of_range = (is_out_of_range(r, before[r.cells[0]], after[r.cells[0]]) for r in risky)
    needs_rerun = any_of([*out_of_range, *(after[doubt] for doubt in doubts)])
    restore = (Assign(cell, value, span) for cell, value in before.items())
    return (
        *(Assign(value, cell, span) for cell, value in before.items()),
        *(Assign(doubt, FALSE, span) for doubt in doubts),
        *regrouped,
        *(Assign(value, cell, span) for cell, value in after.items()),
        ir.If(needs_rerun, (*restore, _as_written(loop)), (), span),
    )


def _as_written(statement: Stmt) -> Stmt:
    statement = map_bodies(statement, lambda body: tuple(map(_as_written, body)))
    return (
        replace(statement, plan=LoopKind.IN_ORDER) if isinstance(statement, ir.For) else statement
    )
