"""Induction variable substitution and loop peeling, for the scalars that a loop carries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Const, Expr, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    linear_terms,
    minus,
    negate,
    op,
    plus,
    substitute,
    times,
)
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    open_exits,
    reads,
    rewrite,
    rewrite_top_down,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext

_LARGEST_STEP = 1 << 12


def peel(program: ir.Program, context: PassContext) -> ir.Program:
    """Splits a loop where a flag or a tag gets the value that it then keeps.

    A total that starts as None, or as the int 0, is of one known type in the second part.
    """
    dependences = context.dependences

    def peeled(s: ir.Stmt) -> Body | None:
        if isinstance(s, ir.For) and (settling := _settling(s, dependences)):
            return tuple(_peeled(s, *settling))
        return None

    return replace(program, body=rewrite_top_down(program.body, peeled))


def _settling(loop: ir.For, dependences: Dependences) -> tuple[Var, dict[Var, Expr]] | None:
    """A cell that other code looks at and that can settle, and the values that then follow."""
    carried = dependences.carried(loop)
    flags = [
        cell
        for cell in carried
        if cell.kind in (ScalarType.BOOL, ScalarType.U8) and cell in exposed(loop.body)
    ]
    flow = TaintFlow(loop.body) if flags else None
    for flag in flags:
        assert flow
        influenced, holders = flow.influenced([flag]), flow.cycle([flag])
        effects = (s for s in flow.control if not isinstance(s, Assign | ir.If | ir.For | ir.Block))
        is_observed = any(
            c in influenced
            and (
                c is not flag
                or (flag.kind is ScalarType.BOOL and _steers_itself(flow, holders, influenced))
            )
            for c in carried
        )
        if not (is_observed or any(flow.depends(s, influenced) for s in effects)):
            continue
        highest = Const(ScalarType.U8, dependences.intervals.of(flag)[1])
        for value in (TRUE, FALSE) if flag.kind is ScalarType.BOOL else (highest,):
            same: dict[Var, Expr] = {
                v: value
                for v in flow.assignments
                if v.kind is flag.kind and (v is flag or v not in carried)
            }
            size = 0
            while size != (size := len(same)):
                same = {
                    v: value
                    for v in same
                    if all(substitute(s.value, same) == value for s in flow.assignments[v])
                }
            if flag in same:
                return flag, same
    return None


def _steers_itself(flow: TaintFlow, holders: set[Var], influenced: set[Var]) -> bool:
    return any(
        not influenced.isdisjoint(flow.control[s]) for v in holders for s in flow.assignments[v]
    )


def _peeled(loop: ir.For, flag: Var, settled: dict[Var, Expr]) -> list[ir.Stmt]:
    span, value = loop.span, settled[flag]
    resume, done = Var("resume", ScalarType.I64, "cell"), ir.Label("settled")
    before, after, start = (
        Var(flag.name, flag.kind),
        Var(flag.name, flag.kind),
        Var("start", ScalarType.I64),
    )
    # Until a bool settles, it can only be the opposite.
    reset = (Assign(flag, negate(value), span),) * (flag.kind is ScalarType.BOOL)
    leave = (Assign(resume, plus(loop.index, 1), span), ir.Exit(done, span))
    watch = (
        Assign(after, flag, span),
        ir.If(
            op("eq", after, value)
            if flag.kind is ScalarType.U8
            else after
            if value == TRUE
            else negate(after),
            leave,
            (),
            span,
        ),
    )
    first_part = copied((replace(loop, body=(*reset, *loop.body, *watch)),))
    unsettled = (
        Assign(resume, op("max", loop.start, loop.stop), span),
        ir.Block(done, first_part, span),
    )

    def specialised(statement: ir.Stmt) -> Body:
        if isinstance(statement, Assign) and statement.target in settled:
            # Any other cell must still be set, as the code after a `break` may read it.
            return () if statement.target is flag else (replace(statement, value=value),)
        return (statement,)

    return [
        Assign(resume, loop.start, span),
        Assign(before, flag, span),
        ir.If(op("ne", before, value), unsettled, (), span),
        Assign(start, resume, span),
        replace(loop, start=start, body=rewrite(loop.body, specialised)),
    ]


def substitute_inductions(program: ir.Program, context: PassContext) -> ir.Program:
    """Computes from the loop's index any int that each iteration moves by a constant."""
    intervals = context.dependences.intervals

    def closed(loop: ir.Stmt) -> Body:
        if not isinstance(loop, ir.For):
            return (loop,)
        before: list[ir.Stmt] = []
        body = list(loop.body)
        writes = Counter(s.target for s in walk(body) if isinstance(s, Assign))
        for update in [
            s
            for s in body
            if isinstance(s, Assign) and s.target.is_cell and s.target.kind is ScalarType.I64
        ]:
            cell, (terms, step) = update.target, linear_terms(update.value)
            read = next(
                (
                    s
                    for s in body[: body.index(update)]
                    if isinstance(s, Assign) and s.value is cell
                ),
                None,
            )
            if (
                read
                and writes[cell] == 1
                and terms == ((read.target, 1),)
                and abs(step) <= _LARGEST_STEP
            ) and intervals.is_safe(update.value):
                first = Var(cell.name, ScalarType.I64)
                before.append(Assign(first, cell, loop.span))
                body[body.index(read)] = replace(
                    read, value=plus(first, times(minus(loop.index, loop.start), step))
                )
        return (*before, replace(loop, body=tuple(body)))

    return replace(program, body=rewrite(program.body, closed))


def coalesce_cells(program: ir.Program, context: PassContext) -> ir.Program:
    """Lets an inner loop carry a value in its outer loop's cell, where it only borrows it."""
    uses = Counter(v for s in walk(program.body) for v in reads(s))

    def shared(loop: ir.Stmt) -> Body:
        if not isinstance(loop, ir.For):
            return (loop,)
        body = loop.body
        while not open_exits(body) and (loan := next(_loans(body, uses), None)):
            outer, inner, moves = loan
            body = rewrite(
                tuple(s for s in body if s not in moves), partial(_renamed, inner, outer)
            )
            uses[outer] += uses[inner] - 2
        return (replace(loop, body=body),)

    return replace(program, body=rewrite(program.body, shared))


def _loans(body: Body, uses: Counter[Var]) -> Iterator[tuple[Var, Var, Body]]:
    """An outer cell, an inner one that it is copied to and back from, and the four moves."""
    moves = [(s.value, s) for s in body if isinstance(s, Assign) and isinstance(s.value, Var)]
    onward = {source: s for source, s in moves if s.target.is_cell and uses[source] == 1}
    copies = {
        (source, onward[s.target].target): (s, onward[s.target])
        for source, s in moves
        if s.target in onward
    }
    for (outer, inner), lending in copies.items():
        returning = copies.get((inner, outer))
        if returning and body.index(lending[1]) < body.index(returning[0]):
            rest = [s for s in body if s not in (*lending, *returning)]
            borrowing = body[body.index(lending[1]) + 1 : body.index(returning[0])]
            is_confined = uses[inner] == 1 + sum(inner in reads(s) for s in walk(borrowing))
            # A write to the inner cell elsewhere is dead now, but would land in the outer one.
            is_confined &= inner not in assigned(s for s in rest if s not in borrowing)
            if is_confined and outer not in assigned(rest) | used(rest):
                yield outer, inner, (*lending, *returning)


def _renamed(old: Expr, new: Var, statement: ir.Stmt) -> Body:
    if isinstance(statement, Assign):
        target, value = (
            new if part is old else part for part in (statement.target, statement.value)
        )
        assert isinstance(target, Var)
        return (Assign(target, value, statement.span),)
    return (statement,)
