"""Shapes an innermost loop: a fast version for vector lanes, and the original for all else."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.facts import Facts
from autopar.analysis.dependence.query import Dependences, Verdict, without_exit_paths
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Assign, Body, Expr, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    all_of,
    any_of,
    byte_offset,
    integer,
    is_nan,
    minus,
    negate,
    op,
    plus,
    select,
    substitute,
)
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.traversal import assigned, in_order, open_exits, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.interchange import jumps
from autopar.analysis.passes.simplify import AbstractState, Simplifier
from autopar.backends.vector.index_set_split import Interior
from autopar.backends.vector.speculative_vectorise import SpeculativeBody, bet_on, exits_as_checks

_STRIP = 1 << 14  # iterations between two looks at whether to stop
_BET_STRIP = 1 << 11
_RISKY_STRIP = 1 << 9  # for a bet that will be lost sooner or later
# A search often ends at once, and a best value changes often at first, so no bet is made on these.
_WARM_UP = 64
_LARGEST_COPIED = 2000
# A nested loop this light cannot run for long over one axis of an array.
_LIGHT = 40
_VECTORS = (0, 1, 2, 4, 8)


@dataclass(frozen=True)
class VectorPlan(ir.Annotation):
    """The plan of an innermost loop."""

    is_independent: bool = False  # no iteration touches what another writes
    regrouped: frozenset[Var] = (
        frozenset()
    )  # the holders of float totals, and of extremes free of NaN
    is_wide: bool = False  # its elementary functions are inlined, with no test for huge angles
    aligned: ir.Store | None = None  # a few iterations run first, to bring this to a boundary
    is_rare: bool = False  # not worth vectorising or unrolling
    vectors: int | None = None  # in flight, if LLVM is not to decide


def shape(loop: ir.For, verdict: Verdict, dependences: Dependences, is_nested: bool) -> Body:
    if sum(1 for _ in walk(loop.body)) > _LARGEST_COPIED or any(
        isinstance(s, ir.Allocate) for s in walk(loop.body)
    ):
        return (loop,)
    resizes = any(isinstance(s, ir.Append | ir.Resize | ir.RngOp) for s in walk(loop.body))
    can_widen = not (verdict.conflict or verdict.scans or verdict.private or resizes)
    plain = VectorPlan(regrouped=_totals(verdict.recurrences))
    interior, bet = _widened(loop, dependences) if can_widen else (None, None)
    if interior and bet:
        totals = _totals(dependences.recurrences(loop, bet.body))
        guard, lanes = (
            verdict.guard,
            VectorPlan(
                is_independent=True,
                regrouped=totals.union(*(r.holders for r in bet.extremes)),
                is_wide=True,
            ),
        )
    else:
        interior, guard, lanes = Interior(loop, dependences.intervals), TRUE, plain
        bet = SpeculativeBody(_simplified(interior.resolved(loop.body), dependences), (), None)
    if lanes.is_wide and not lanes.regrouped and not bet.may_be_lost:
        lanes = replace(lanes, aligned=_main_store(replace(loop, body=bet.body)))
    choices = dependences.program.choices
    if lanes.is_wide:
        # LLVM would take the flags for a reduction, and several vectors of bytes leave a long tail.
        stored = [s.array.kind.size for s in walk(bet.body) if isinstance(s, ir.Store)]
        rule = 1 if bet.flags and stored and max(stored) <= 2 else None
        lanes = replace(lanes, vectors=choices.pick(loop.span, "vectors", rule, _VECTORS))
    else:
        choices.remark(loop.span, "not vectorised")
    if any(touch.array and jumps(touch, loop.index) for touch in memory_accesses(loop.body)):
        choices.remark(loop.span, "strided")
    fast = replace(loop, body=bet.body, plan=lanes)
    slow = replace(loop, plan=replace(plain, is_rare=not interior.is_doubtful))
    condition, first, end = interior.limits()
    condition = op("and", guard, condition)
    if bet.is_risky:
        first = op("max", first, plus(loop.start, _WARM_UP))
    if bet.may_be_lost or interior.has_borders:
        return _in_strips(fast, bet, slow, condition, first, end, interior.holes)
    whole = (
        (fast,)
        if _is_brief(fast, is_nested)
        else _in_strips(fast, bet, None, TRUE, loop.start, loop.stop, [])
    )
    covers = all_of([condition, op("le", first, loop.start), op("le", loop.stop, end)])
    if covers == TRUE:
        return whole
    # Counted one iteration at a time, so it needs no strips.
    return (ir.If(covers, whole, (replace(slow, plan=replace(plain, is_rare=True)),), loop.span),)


def _main_store(loop: ir.For) -> ir.Store | None:
    """A store at unit stride, in a loop light enough that a misaligned vector matters."""
    varying = assigned(loop.body)
    for s in loop.body if sum(map(cost_of, walk(loop.body))) <= _LIGHT else ():
        if isinstance(s, ir.Store) and not any(
            e.variables & varying for e in (*s.array.parts, *s.indices)
        ):
            offset = byte_offset(s.array, s.indices)
            if (
                minus(substitute(offset, {loop.index: plus(loop.index, 1)}), offset)
                == integer(s.array.kind.size)
                and s.array.kind.size >= 4
            ):
                return s
    return None


def _totals(recurrences: list[Recurrence]) -> frozenset[Var]:
    folds = (r.holders for r in recurrences if r.operation == "add" and not r.is_scan)
    return frozenset[Var]().union(*folds)


def _simplified(body: Body, dependences: Dependences) -> Body:
    return Simplifier(dependences.aliasing).body(
        body, AbstractState(Facts(dependences.intervals, None))
    )


def _widened(loop: ir.For, dependences: Dependences) -> tuple[Interior, SpeculativeBody | None]:
    interior, leave = Interior(loop, dependences.intervals), ir.Label("leave")
    body = (
        exits_as_checks(without_exit_paths(loop, leave), leave)
        if open_exits(loop.body)
        else loop.body
    )
    body = _simplified(interior.resolved(_simplified(body, dependences)), dependences)
    body = _simplified(interior.with_loads_hoisted(body, dependences.aliasing), dependences)
    recurrences = dependences.recurrences(loop, body)
    bet = bet_on(
        body, recurrences, interior, dependences.aliasing, is_exact=dependences.program.exact
    )
    return interior, bet and replace(bet, is_risky=bet.is_risky or bool(open_exits(loop.body)))


def _is_brief(loop: ir.For, is_nested: bool) -> bool:
    """Whether it needs no strips for Ctrl-C's sake. One with exits is counted as it goes."""
    length = minus(loop.stop, loop.start)
    if open_exits(loop.body) or (isinstance(length, ir.Const) and length.value <= _STRIP):
        return True
    walks_memory = any(
        loop.index in i.variables for t in memory_accesses(loop.body) for i in t.indices
    )
    return is_nested and walks_memory and sum(map(cost_of, walk(loop.body))) <= _LIGHT


def _in_strips(
    fast: ir.For,
    bet: SpeculativeBody,
    slow: ir.For | None,
    condition: Expr,
    first: Expr,
    end: Expr,
    holes: list[Expr],
) -> Body:
    w, stop = StatementBuilder(fast.span), fast.stop
    position = w.cell("position", fast.start)
    low, high, begins, ends = (
        Var(name, ScalarType.I64) for name in ("low", "high", "first", "end")
    )
    is_fast = all_of(
        [op("le", begins, low), op("lt", low, ends), *(op("ne", low, h) for h in holes)]
    )
    limit = select(
        op("lt", low, begins), op("min", begins, stop), select(op("lt", low, ends), ends, stop)
    )
    for hole in holes:
        limit = select(op("le", low, hole), op("min", limit, op("max", hole, plus(low, 1))), limit)
    strip_length = _RISKY_STRIP if bet.is_risky else _BET_STRIP if bet.may_be_lost else _STRIP
    length = op("min", minus(limit, low), strip_length)
    w.set(begins, select(condition, first, stop))
    w.set(ends, end)
    with w.forever() as done:
        w.set(low, position)
        w.leave(done, op("le", stop, low))
        w.set(high, plus(low, length))
        w.set(position, high)
        with w.block() as following:
            with w.when(is_fast) if slow else nullcontext():
                _attempt(w, replace(fast, start=low, stop=high), bet, following)
            if slow:
                w.emit(replace(slow, start=low, stop=high))
    return tuple(w)


def _attempt(w: StatementBuilder, fast: ir.For, bet: SpeculativeBody, won: ir.Label) -> None:
    """Runs a strip and exits to `won`, or falls through with every cell as it was."""
    if not bet.may_be_lost:
        w.emit(fast, ir.Exit(won, w.span))
        return
    own = (*bet.flags, *(bound.magnitudes for bound in bet.bounds))
    saved = {v: w.read(v) for v in in_order(assigned(bet.body)) if v.is_cell and v not in own}
    restore = [Assign(cell, value, w.span) for cell, value in saved.items()]
    extremes = {extreme.cells[0] for extreme in bet.extremes}
    has_nan = any_of(is_nan(value) for cell, value in saved.items() if cell in extremes)
    for flag in bet.flags:
        w.set(flag, has_nan)
    for bound in bet.bounds:
        w.set(bound.magnitudes, ZERO)
    w.emit(replace(fast, body=bet.probe) if bet.probe else fast)
    found = {cell: w.read(cell) for cell in dict.fromkeys(own)}
    raised = [
        *(found[flag] for flag in bet.flags),
        *(negate(b.holds(saved[b.total], found[b.magnitudes])) for b in bet.bounds),
    ]
    with w.when(negate(any_of(raised))):
        if bet.probe:
            w.emit(*restore, fast)
        w.emit(ir.Exit(won, w.span))
    w.emit(*restore)
