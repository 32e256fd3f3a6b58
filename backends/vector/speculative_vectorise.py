"""Speculative vectorisation: assumes, for a strip of iterations, that nothing rare happens.

A failed check, an exit, a new best value or a huge angle only raises a flag. The strip is then run
again by the ordinary loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Assign, Body, Expr, Op, Stmt, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    between,
    cast,
    children,
    is_nan,
    negate,
    op,
    subexpressions,
    usual_case,
)
from autopar.analysis.ir.operations import PREDICATES
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import assigned, expressions, falls_through, rewrite, walk
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.backends.llvm import maths
from autopar.backends.llvm.maths.trig import LARGEST_ANGLE
from autopar.backends.parallel.reductions import with_flag
from autopar.backends.parallel.sum_bounds import SumBound, with_bound
from autopar.backends.vector.index_set_split import Interior

_NEARLY = 1 - 2.0**-40


@dataclass(frozen=True)
class SpeculativeBody:
    body: Body
    flags: tuple[Var, ...]  # the speculation fails if any of these cells turns true
    # If the body's writes cannot be done over: a first pass that only finds the flags.
    probe: Body | None
    extremes: tuple[Recurrence, ...] = ()  # it is lost from the start if one of these is NaN
    is_risky: bool = False  # it is on there being no new best value, or no exit
    bounds: tuple[SumBound, ...] = ()  # it is lost unless these hold afterwards

    @property
    def may_be_lost(self) -> bool:
        return bool(self.flags or self.bounds)


def exits_as_checks(body: Body, label: ir.Label) -> Body:
    def checking(s: Stmt) -> Body:
        leaves = isinstance(s, ir.Exit) and s.label is label
        return (ir.Check(FALSE, 0, (), True, s.span) if leaves else s,)

    return rewrite(body, checking)


def speculate(
    body: Body,
    recurrences: list[Recurrence],
    interior: Interior,
    aliasing: Aliasing,
    *,
    is_exact: bool,
) -> SpeculativeBody | None:
    """None if the body would still not vectorise. The interior is narrowed to keep reads safe."""
    bounds = []
    for recurrence in recurrences:
        body, bound = with_bound(body, recurrence)
        bounds += [bound] if bound else []
    interior.take_note_of(body)
    flow, flag = TaintFlow(body), Var("lost", ScalarType.BOOL, "cell")
    checks = [s for s in flow.control if isinstance(s, ir.Check)]
    running = flow.influenced(cell for recurrence in recurrences for cell in recurrence.cells)
    if any(flow.depends(check, running) for check in checks):
        return None
    # A check on integers may be all that keeps an index in bounds.
    if any(map(_may_bound_an_index, _conditions_of_checks(body))):
        accesses = memory_accesses(body)
        if any(t.array is None or None in map(interior.slope, t.indices) for t in accesses):
            return None
        if not all(t.array and interior.bounds_hold(t.array, t.indices) for t in accesses):
            return None

    # The processor's own minimum and maximum are right as long as there is no NaN.
    extremes = [
        r
        for r in recurrences
        if r.form == "associative" and r.operation in ("min", "max") and r.cells[0].kind.is_float
    ]
    holders = frozenset[Var]().union(*(r.holders for r in extremes))

    def flagging(s: Stmt) -> Iterator[Stmt]:
        rare = [] if is_exact else [hard for e in expressions(s) for hard in _hard_angles(e)]
        if isinstance(s, Assign) and s.target in holders:
            rare += map(is_nan, _candidates(s.value, holders))
        if isinstance(s, ir.Check):
            rare.append(negate(_for_lanes(usual_case(s.condition), estimates=is_exact)))
        for condition in rare:
            before = Var("lost", ScalarType.BOOL)
            yield Assign(before, flag, s.span)
            yield Assign(flag, op("or", before, condition), s.span)
        if not isinstance(s, ir.Check):
            yield s

    body = rewrite(_with_saturation(body), flagging)
    flags = [flag] if any(isinstance(s, Assign) and s.target is flag for s in walk(body)) else []
    picks = [recurrence for recurrence in recurrences if recurrence.form == "pick"]
    for pick in picks:
        body, changed = with_flag(body, pick)
        body = _without_assignments(body, pick.cells)
        flags.append(changed)
    speculation = SpeculativeBody(
        body, tuple(flags), None, tuple(extremes), bool(picks), tuple(bounds)
    )
    if not speculation.may_be_lost or _can_be_done_over(body):
        return speculation
    probe = sliced(body, lambda _: False, [*flags, *(bound.magnitudes for bound in bounds)])
    return replace(speculation, probe=probe) if _reads_first(probe, body, aliasing) else None


def _with_saturation(body: Body) -> Body:
    """Checks a chain of narrow unsigned additions once: a sum that has saturated stays so."""
    checks = {s.condition: s for s in body if isinstance(s, ir.Check)}
    steps = {
        s: checks[fits]
        for s in body
        if isinstance(s, Assign) and isinstance(s.value, Op) and s.value.name == "add"
        if s.target.kind in (ScalarType.U8, ScalarType.U16) and not s.target.is_cell
        if (fits := op("add_fits", *s.value.operands)) in checks
    }
    sums = {s.target for s in steps}
    inner = sums.intersection(x for s in steps for x in children(s.value))
    chained = [s for s in steps if s.target in inner or sums.intersection(children(s.value))]
    dropped = [steps[s] for s in chained]

    def saturated(s: Stmt) -> Iterator[Stmt]:
        if isinstance(s, Assign) and s in chained:
            yield replace(s, value=op("saturating_add", *children(s.value)))
            if s.target not in inner:
                yield replace(steps[s], condition=op("ne", s.target, s.target.kind.most))
        elif s not in dropped:
            yield s

    return tuple(new for s in body for new in saturated(s))


def _for_lanes(condition: Expr, *, estimates: bool) -> Expr:
    """Spells out a test for overflow, as LLVM does not vectorise its own.

    With `estimates`, a product of 64 bits is tested in floats, and may fail a little early.
    """
    if not (isinstance(condition, Op) and condition.name in ("add_fits", "sub_fits", "mul_fits")):
        return condition
    name, (x, y) = condition.name.removesuffix("_fits"), condition.operands
    kind = x.kind
    if kind.is_signed and name != "sub" and any(isinstance(o, ir.Const) for o in (x, y)):
        return condition  # which becomes a comparison anyway
    if name == "mul" and kind.size < 8:
        wide = NUMPY_KINDS[np.dtype(f"{kind.dtype.kind}{2 * kind.size}").type]
        product = op("mul", cast(x, wide), cast(y, wide))
        return between(kind.least, product, kind.most)
    if name == "mul":
        size = op("abs", op("mul", cast(x, ScalarType.F64), cast(y, ScalarType.F64)))
        return op("lt", size, kind.most * _NEARLY) if estimates else condition
    result = op(name, x, y)
    if kind.is_unsigned:
        return op("le", x, result) if name == "add" else op("le", y, x)
    other = op("xor", result, y) if name == "add" else op("xor", x, y)
    return op("le", 0, op("and", op("xor", result, x), other))


def _conditions_of_checks(body: Body) -> Iterator[Expr]:
    """What later code takes as known: also the test of a branch that is sure to fail a check."""
    for s in walk(body):
        if isinstance(s, ir.Check):
            yield s.condition
        elif isinstance(s, ir.If):
            ending = [arm for arm in (s.then, s.otherwise) if not falls_through(arm)]
            if any(isinstance(inner, ir.Check) for arm in ending for inner in walk(arm)):
                yield s.condition


def _may_bound_an_index(condition: Expr) -> bool:
    return any(
        isinstance(part, Op) and part.name in PREDICATES and not part.operands[0].kind.is_inexact
        for part in subexpressions(condition)
    )


def _candidates(update: Expr, holders: frozenset[Var]) -> Iterator[Expr]:
    for part in subexpressions(update):
        if isinstance(part, Op) and part.name in ("min", "max") and holders & part.variables:
            yield from (operand for operand in part.operands if not holders & operand.variables)


def _hard_angles(expr: Expr) -> Iterator[Expr]:
    for part in subexpressions(expr):
        if isinstance(part, Op) and part.name in maths.PERIODIC and part.name in maths.names():
            (angle,) = part.operands
            yield op("lt", LARGEST_ANGLE[angle.kind.size], op("abs", angle))


def _without_assignments(body: Body, cells: tuple[Var, ...]) -> Body:
    return rewrite(body, lambda s: () if isinstance(s, Assign) and s.target in cells else (s,))


def _can_be_done_over(body: Body) -> bool:
    """Whether the ordinary loop would see the same values, and overwrite a failed strip."""
    every = memory_accesses(body)
    read = {access.array for access in every if not access.writes}
    computed, certain = assigned(body), _certain_stores(body)
    return all(
        (access.array, access.indices) in certain
        and access.array not in read
        and not any(i.variables & computed for i in access.indices)
        for access in every
        if access.writes
    )


def _certain_stores(body: Body) -> set[tuple[ir.Array, tuple[Expr, ...]]]:
    """The elements that are written whichever way the branches go."""
    found = set()
    for s in body:
        if isinstance(s, ir.Store):
            found.add((s.array, s.indices))
        elif isinstance(s, ir.If):
            found |= _certain_stores(s.then) & _certain_stores(s.otherwise)
    return found


def _reads_first(probe: Body, body: Body, aliasing: Aliasing) -> bool:
    needed, written = set(walk(probe)), list[Expr]()
    for access in memory_accesses(body):
        if access.writes:
            written.append(access.owner)
        elif access.statement in needed and any(
            aliasing.may_overlap(access.owner, w) for w in written
        ):
            return False
    return True
