"""Parallel reduction: what each chunk of iterations computes, and how those are merged."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Assign, Body, Expr, Span, Stmt, Var
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO, constant, is_nan, negate, op, select
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import in_order, rewrite
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.sum_bounds import with_bound


@dataclass
class Partials:
    """A chunk runs `opening`, then `body` for each iteration. `merge` takes the chunks in order."""

    body: Body
    span: Span
    opening: list[Stmt] = field(default_factory=list)
    # For each cell that a chunk hands over, the name under which `merge` receives its value.
    results: dict[Var, Var] = field(default_factory=dict)
    merge: list[Stmt] = field(default_factory=list)
    # Cells that `merge` turns true if the loop must be run again in order, to give a warning.
    doubts: list[Var] = field(default_factory=list)

    def result(self, cell: Var) -> Var:
        return self.results.setdefault(cell, Var(f"partial_{cell.name}", cell.kind))

    def so_far(self, cell: Var) -> Var:
        value = Var(cell.name, cell.kind)
        self.merge.append(Assign(value, cell, self.span))
        return value

    def start(self, cell: Var, value: Expr) -> None:
        self.opening.append(Assign(cell, value, self.span))

    def update(self, cell: Var, value: Expr) -> None:
        self.merge.append(Assign(cell, value, self.span))


def with_shadows(
    body: Body, holders: Iterable[Var], follow: Callable[[Assign], Iterable[Stmt]]
) -> Body:
    """Puts after each assignment to a holder the statements that `follow` makes of it."""
    held = frozenset(holders)
    return rewrite(
        body, lambda s: (s, *follow(s)) if isinstance(s, Assign) and s.target in held else (s,)
    )


def with_flag(
    body: Body, recurrence: Recurrence, raises: Callable[[Expr], Expr] = lambda _: TRUE
) -> tuple[Body, Var]:
    """Adds a cell that turns true when a pick or a "last" takes a value that `raises` it."""
    flags: Mapping[Expr, Var] = {
        holder: Var("changed", ScalarType.BOOL, holder.role)
        for holder in in_order(recurrence.holders)
    }

    def flag_of(expr: Expr, before: Expr = FALSE) -> Expr:
        if expr in flags:
            return flags[expr]
        if recurrence.holders.isdisjoint(expr.variables):
            return op("or", before, raises(expr))
        assert isinstance(expr, ir.Op) and expr.name == "select"
        condition, *arms = expr.operands
        kept = next(
            flag_of(arm) for arm in arms if not recurrence.holders.isdisjoint(arm.variables)
        )
        return select(condition, *(flag_of(arm, kept) for arm in arms))

    flagged = with_shadows(
        body, recurrence.holders, lambda s: [Assign(flags[s.target], flag_of(s.value), s.span)]
    )
    return flagged, flags[recurrence.cells[0]]


def regroup(
    body: Body, recurrences: Sequence[Recurrence], span: Span, *, finds_wraps: bool = False
) -> Partials:
    """A chunk sees each cell as it was before the loop, unless `opening` sets it.

    With `finds_wraps`, `merge` also notices a running sum of integers that may have overflowed
    only for a while. The result is right then, but NumPy would have warned.
    """
    partials = Partials(body, span)
    for recurrence in recurrences:
        _FORMS[recurrence.form](
            partials, _bounded(partials, recurrence) if finds_wraps else recurrence
        )
    return partials


def _bounded(partials: Partials, recurrence: Recurrence) -> Recurrence:
    partials.body, bound = with_bound(partials.body, recurrence)
    if not (bound and recurrence.overflow):
        return recurrence
    partials.start(bound.magnitudes, ZERO)
    holds = bound.holds(partials.so_far(bound.total), partials.result(bound.magnitudes))
    if bound.warns:
        partials.doubts.append(doubt := Var("may_have_wrapped", ScalarType.BOOL, "cell"))
        partials.update(doubt, op("or", partials.so_far(doubt), negate(holds)))
    else:
        partials.merge.append(replace(recurrence.overflow, condition=holds))
    return replace(recurrence, overflow=None)


def _associative(partials: Partials, recurrence: Recurrence) -> None:
    (cell,), name = recurrence.cells, recurrence.operation
    identity = TABLE[name].identity
    assert identity
    partials.start(cell, constant(cell.kind, identity(cell.kind)))
    operands = partials.so_far(cell), partials.result(cell)
    if recurrence.overflow and name in ("add", "mul"):
        partials.merge.append(replace(recurrence.overflow, condition=op(f"{name}_fits", *operands)))
    partials.update(cell, op(name, *operands))


def _flag(
    partials: Partials, recurrence: Recurrence, raises: Callable[[Expr], Expr] = lambda _: TRUE
) -> Var:
    partials.body, flag = with_flag(partials.body, recurrence, raises)
    partials.start(flag, FALSE)
    return partials.result(flag)


def _take_if(partials: Partials, condition: Expr, cells: Sequence[Var]) -> None:
    for cell in cells:
        partials.update(cell, select(condition, partials.result(cell), partials.so_far(cell)))


def _last(partials: Partials, recurrence: Recurrence) -> None:
    _take_if(partials, _flag(partials, recurrence), recurrence.cells)


def _pick(partials: Partials, recurrence: Recurrence) -> None:
    best, test = recurrence.cells[0], recurrence.test
    assert test
    wins = test.wins(partials.result(best), partials.so_far(best))
    if test.is_negated:
        # Under such a test anything beats NaN and NaN beats anything, which wipes out the past.
        partials.start(best, constant(best.kind, math.nan))
        wins = op("or", wins, _flag(partials, recurrence, is_nan))
    # Under a strict test, a chunk that took nothing cannot win with the value that it began with.
    if test.is_negated or test.name != "lt":
        wins = op("and", wins, _flag(partials, recurrence))
    _take_if(partials, wins, recurrence.cells)


_FORMS = {"associative": _associative, "last": _last, "pick": _pick}
