"""Vectorisation by loop versioning: a fast innermost loop, and the original for all else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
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
    is_op,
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
from autopar.backends.vector.speculative_vectorise import (
    SpeculativeBody,
    exits_as_checks,
    speculate,
)

_STRIP = 1 << 14  # iterations between two looks at whether to stop
_SPECULATIVE_STRIP = 1 << 11
_RISKY_STRIP = 1 << 9  # for a speculation that will fail sooner or later
# A search often ends at once, and a best value changes often at first, so these run unspeculated.
_WARM_UP = 64
_LARGEST_COPIED = 2000
# A nested loop this light cannot run for long over one axis of an array.
_LIGHT = 40
_SHORTEST_UNPADDED = 16  # LLVM gives a shorter loop no scalar remainder
_SHORT_STENCIL = 24  # statements
_VECTORS = (0, 1, 2, 4, 8)
_OPAQUE = (ir.Append, ir.Resize, ir.RngOp, ir.ExternalCall)


@dataclass(frozen=True)
class VectorPlan(ir.Annotation):
    """The plan of an innermost loop."""

    is_independent: bool = False  # no iteration accesses what another writes
    regrouped: frozenset[Var] = (
        frozenset()
    )  # the holders of float totals, and of extremes free of NaN
    is_wide: bool = False  # its elementary functions are inlined, with no test for huge angles
    aligned: ir.Store | None = None  # a few iterations run first, to bring this to a boundary
    is_rare: bool = False  # not worth vectorising or unrolling
    vectors: int | None = None  # in flight, if LLVM is not to decide
    hides_length: bool = False  # see `may_be_padded`
    hides_index: bool = False  # see `_is_a_long_stencil`


def may_be_padded(loop: ir.For, dependences: Dependences) -> bool:
    """Whether LLVM, if it knew the length, might fill a last vector with zeros and divide by them.

    That would raise a floating-point flag, which is taken for one of NumPy's warnings.
    """
    _, longest = dependences.intervals.of(minus(loop.stop, loop.start))
    values = (s.value for s in walk(loop.body) if isinstance(s, Assign))
    return (
        dependences.program.reads_fp_flags
        and longest < _SHORTEST_UNPADDED
        and any(is_op(value, "div") for value in values)
    )


def vectorise(
    loop: ir.For,
    verdict: Verdict,
    dependences: Dependences,
    is_nested: bool,
    *,
    is_padded: bool = False,
) -> Body:
    """`is_padded` is for a strip of a loop that `may_be_padded`."""
    if sum(1 for _ in walk(loop.body)) > _LARGEST_COPIED or any(
        isinstance(s, ir.Allocate) for s in walk(loop.body)
    ):
        return (loop,)
    is_opaque = any(isinstance(s, _OPAQUE) for s in walk(loop.body))
    can_widen = not (verdict.conflict or verdict.scans or verdict.private or is_opaque)
    plain = VectorPlan(regrouped=_totals(verdict.recurrences))
    interior, speculation = _widened(loop, dependences) if can_widen else (None, None)
    if interior and speculation:
        totals = _totals(dependences.recurrences(loop, speculation.body))
        guard, vector_plan = (
            verdict.guard,
            VectorPlan(
                is_independent=True,
                regrouped=totals.union(*(r.holders for r in speculation.extremes)),
                is_wide=True,
            ),
        )
    else:
        interior, guard, vector_plan = Interior(loop, dependences.intervals), TRUE, plain
        speculation = SpeculativeBody(
            _simplified(interior.resolved(loop.body), dependences), (), None
        )
    if vector_plan.is_wide and not vector_plan.regrouped and not speculation.may_be_lost:
        vector_plan = replace(
            vector_plan, aligned=_main_store(replace(loop, body=speculation.body))
        )
    decisions = dependences.program.decisions
    if vector_plan.is_wide:
        # LLVM would take the flags for a reduction, and several vectors of bytes leave a long tail.
        stored = [s.array.kind.size for s in walk(speculation.body) if isinstance(s, ir.Store)]
        rule = 1 if speculation.flags and stored and max(stored) <= 2 else None
        vector_plan = replace(
            vector_plan, vectors=decisions.pick(loop.span, "vectors", rule, _VECTORS)
        )
    else:
        decisions.remark(loop.span, "not vectorised")
    if any(access.array and jumps(access, loop.index) for access in memory_accesses(loop.body)):
        decisions.remark(loop.span, "strided")
    if vector_plan.is_wide and _is_a_long_stencil(replace(loop, body=speculation.body)):
        vector_plan = replace(vector_plan, hides_index=True)
    if is_padded or may_be_padded(loop, dependences):
        vector_plan = replace(vector_plan, hides_length=True, aligned=None)
    fast = replace(loop, body=speculation.body, plan=vector_plan)
    slow = replace(loop, plan=replace(plain, is_rare=not interior.is_doubtful))
    condition, first, end = interior.limits()
    condition = op("and", guard, condition)
    if speculation.is_risky:
        first = op("max", first, plus(loop.start, _WARM_UP))
    if speculation.may_be_lost or interior.has_borders:
        return _in_strips(fast, speculation, slow, condition, first, end, interior.holes)
    whole = (
        (fast,)
        if _is_brief(fast, is_nested)
        else _in_strips(fast, speculation, None, TRUE, loop.start, loop.stop, [])
    )
    covers = all_of([condition, op("le", first, loop.start), op("le", loop.stop, end)])
    if covers == TRUE:
        return whole
    # Counted one iteration at a time, so it needs no strips.
    return (ir.If(covers, whole, (replace(slow, plan=replace(plain, is_rare=True)),), loop.span),)


def _is_a_long_stencil(loop: ir.For) -> bool:
    """Whether a long body reads neighbouring elements of one row.

    LLVM would carry those, and what is computed from them, from one iteration to the next, and
    then often find no way to vectorise the loop.
    """
    shifts = defaultdict[Hashable, set[Expr]](set)
    for access in memory_accesses(loop.body) if len(loop.body) > _SHORT_STENCIL else ():
        others = tuple(index for index in access.indices if loop.index not in index.variables)
        for gap in (minus(index, loop.index) for index in access.indices):
            if isinstance(gap, ir.Const) and not access.writes:
                shifts[access.array, others].add(gap)
    return any(len(found) > 1 for found in shifts.values())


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
    sums = (r.holders for r in recurrences if r.operation == "add" and not r.is_scan)
    return frozenset[Var]().union(*sums)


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
    speculation = speculate(
        body, recurrences, interior, dependences.aliasing, is_exact=dependences.program.exact
    )
    return interior, speculation and replace(
        speculation, is_risky=speculation.is_risky or bool(open_exits(loop.body))
    )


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
    speculation: SpeculativeBody,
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
    strip_length = (
        _RISKY_STRIP
        if speculation.is_risky
        else _SPECULATIVE_STRIP
        if speculation.may_be_lost
        else _STRIP
    )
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
                _attempt(w, replace(fast, start=low, stop=high), speculation, following)
            if slow:
                w.emit(replace(slow, start=low, stop=high))
    return tuple(w)


def _attempt(
    w: StatementBuilder, fast: ir.For, speculation: SpeculativeBody, won: ir.Label
) -> None:
    """Runs a strip and exits to `won`, or falls through with every cell as it was."""
    if not speculation.may_be_lost:
        w.emit(fast, ir.Exit(won, w.span))
        return
    own = (*speculation.flags, *(bound.magnitudes for bound in speculation.bounds))
    saved = {
        v: w.read(v) for v in in_order(assigned(speculation.body)) if v.is_cell and v not in own
    }
    restore = [Assign(cell, value, w.span) for cell, value in saved.items()]
    extremes = {extreme.cells[0] for extreme in speculation.extremes}
    has_nan = any_of(is_nan(value) for cell, value in saved.items() if cell in extremes)
    for flag in speculation.flags:
        w.set(flag, has_nan)
    for bound in speculation.bounds:
        w.set(bound.magnitudes, ZERO)
    w.emit(replace(fast, body=speculation.probe) if speculation.probe else fast)
    found = {cell: w.read(cell) for cell in dict.fromkeys(own)}
    raised = [
        *(found[flag] for flag in speculation.flags),
        *(negate(b.holds(saved[b.total], found[b.magnitudes])) for b in speculation.bounds),
    ]
    with w.when(negate(any_of(raised))):
        if speculation.probe:
            w.emit(*restore, fast)
        w.emit(ir.Exit(won, w.span))
    w.emit(*restore)
