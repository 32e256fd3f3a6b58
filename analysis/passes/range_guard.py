"""Range guards: check reassociated float sums and products for overflow and underflow.

A part of a sum may overflow although the running total does not. Where a loop can simply be run
again, the CPU's planner does that, in order. This pass sends the others back to CPython.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import FEW_ITERATIONS
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Body, Const, Expr, Op, Var
from autopar.analysis.ir.algebra import (
    any_of,
    is_finite,
    minus,
    negate,
    op,
    parts_of,
    subexpressions,
)
from autopar.analysis.ir.traversal import assigned, map_bodies, walk
from autopar.analysis.passes.manager import PassContext


def at_risk(body: Body, recurrences: Sequence[Recurrence]) -> list[Recurrence]:
    """The reductions whose parts may leave the range of floats where the whole does not."""
    return [
        r
        for r in recurrences
        if r.rounds and not r.is_scan and (r.operation == "mul" or not _only_grows(body, r))
    ]


def is_out_of_range(recurrence: Recurrence, before: Expr, after: Expr) -> Expr:
    """Whether the loop took the value out of range, which regrouping alone may have done."""
    is_in_range = is_normal if recurrence.operation == "mul" else is_finite
    return op("and", is_in_range(before), negate(is_in_range(after)))


def is_normal(product: Expr) -> Expr:
    least = float(np.finfo(product.kind.dtype).smallest_normal)
    is_large = any_of(op("le", least, op("abs", part)) for part in parts_of(product))
    return op("and", is_finite(product), is_large)


def guard_ranges(program: ir.Program, context: PassContext) -> ir.Program:
    if program.exact:
        return program
    dependences = context.dependences

    def visit(body: Body, checked: frozenset[Var], may_be_parallel: bool) -> Body:
        return tuple(new for s in body for new in guarded(s, checked, may_be_parallel))

    def guarded(s: ir.Stmt, checked: frozenset[Var], may_be_parallel: bool) -> Body:
        # Lanes regroup only sums.
        risky = [
            r
            for r in _at_risk_in(s, dependences)
            if r.cells[0] not in checked and (may_be_parallel or r.operation == "add")
        ]
        opening: list[ir.Stmt] = []
        closing: list[ir.Stmt] = []
        for recurrence in risky:
            assert isinstance(s, ir.For)
            (cell,) = recurrence.cells
            before, after = Var(cell.name, cell.kind), Var(cell.name, cell.kind)
            if not dependences.is_repeatable(s):
                is_sound = negate(is_out_of_range(recurrence, before, after))
            elif recurrence.operation == "mul":
                is_sound = is_finite(after)  # for a GPU, which repeats nothing
            else:
                continue
            check = ir.Check(is_sound, ir.REGROUPING_FAILURE, (), True, s.span)
            opening.append(ir.Assign(before, cell, s.span))
            closing += [ir.Assign(after, cell, s.span), check]
            checked |= recurrence.holders
        if isinstance(s, ir.For):
            may_be_parallel = may_be_parallel and _may_leave_the_threads(s, dependences)
        return (*opening, map_bodies(s, lambda b: visit(b, checked, may_be_parallel)), *closing)

    return replace(program, body=visit(program.body, frozenset(), True))


def _at_risk_in(loop: ir.Stmt, dependences: Dependences) -> list[Recurrence]:
    if not isinstance(loop, ir.For) or loop.plan:  # a back end's own loops regroup nothing
        return []
    if not any(v.is_cell and v.kind.is_inexact for v in assigned(loop.body)):
        return []
    return at_risk(loop.body, dependences.recurrences(loop, loop.body))


def _may_leave_the_threads(loop: ir.For, dependences: Dependences) -> bool:
    """Whether a product inside it may be cut into chunks, as the loop is short or serial."""
    inside = (r for s in walk(loop.body) for r in _at_risk_in(s, dependences))
    if not any(r.operation == "mul" for r in inside):
        return False
    length = minus(loop.stop, loop.start)
    if isinstance(length, Const) and length.value <= FEW_ITERATIONS:
        return True
    verdict = dependences.verdict(loop)
    return bool(verdict.conflict or verdict.scans)


def _only_grows(body: Body, total: Recurrence) -> bool:
    """Whether no term is negative, as in a sum of squares, so that no part exceeds the whole."""
    steps = [s for s in walk(body) if isinstance(s, ir.Assign)]
    values: dict[Expr, Expr] = {s.target: s.value for s in steps if not s.target.is_cell}

    def is_not_negative(term: Expr) -> bool:
        match term:
            case Op("abs" | "sqrt" | "exp" | "hypot"):
                return True
            case Op("mul", _, (first, second)) if first == second:
                return True
            case Op("add" | "mul" | "div" | "cast", _, operands):
                return all(map(is_not_negative, operands))
            case Const(_, value):
                return bool(value.real >= 0)
        return term in values and is_not_negative(values[term])

    return total.cells[0].kind.is_float and all(
        part.name == "select"
        or (
            part.name == "add"
            and all(total.holders & x.variables or is_not_negative(x) for x in part.operands)
        )
        for s in steps
        if s.target in total.holders
        for part in subexpressions(s.value)
        if isinstance(part, Op) and total.holders & part.variables
    )
