"""Register and cache tiling of loop nests whose iterations use the same elements."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import FEW_ITERATIONS, cost_of
from autopar.analysis.dependence.array_reductions import verdict_with_array_reductions
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, integer, minus, op, plus, times
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.traversal import (
    assigned,
    has_loop,
    map_bodies,
    perfect_nest,
    reads,
    rewrite_top_down,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext
from autopar.backends.loops.skew import ceiling
from autopar.backends.loops.unroll_and_jam import aligned, is_ragged, shared_reads, unrolled
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import LARGEST_NUMBER
from autopar.backends.schedule.runtime_params import tuned

_INNER_FACTOR, _OUTER_FACTOR = 4, 2
_LANES_FACTOR = 8  # enough for the copies to be packed into vectors
_LIGHT = 24  # a heavier body is not held up by its loads and stores
_MOST_LOOPS = 3
_FACTORS = (1, 2, 3, 4, 6, 8)
_LARGEST_RESULT = 800  # statements
_FEWEST_ROWS = 64  # of a triangle, below which its ragged ends outweigh the rest
_MODERATE = 80  # for a body whose every load and store can be saved
_ROWS, _DEPTH, _COLUMNS = 16, 64, 512  # a tile of the shared operand then fits a core's cache


def tile_registers(program: ir.Program, context: PassContext) -> ir.Program:
    body = _jam_all(program.body, context.dependences, force_parallel=context.force_parallel)
    return replace(program, body=body)


def _jam_all(body: Body, dependences: Dependences, *, force_parallel: bool) -> Body:
    return tuple(
        new for statement in body for new in _jammed(statement, dependences, force_parallel)
    )


def interleave_recurrences(program: ir.Program, context: PassContext) -> ir.Program:
    """Runs several rows' serial loops side by side, so that each hides the others' latency."""
    dependences = context.dependences

    def interleaved(loop: Stmt) -> Body | None:
        if (
            isinstance(loop, ir.For)
            and not loop.plan
            and not program.decisions.is_asked(loop.span, "unroll")
            and (inner := _plain_inner_loops(loop, _MODERATE))
        ):
            verdicts = (
                dependences.verdict(s) for s in loop.body if s in inner and isinstance(s, ir.For)
            )
            if all(s in loop.body for s in inner) and any(v.conflict or v.scans for v in verdicts):
                verdict = dependences.verdict(loop)
                if verdict.is_doall:
                    return unrolled(loop, _INNER_FACTOR)
        return None

    return replace(program, body=rewrite_top_down(program.body, interleaved))


def _jammed(loop: Stmt, dependences: Dependences, force_parallel: bool) -> Body:
    decisions = dependences.program.decisions
    if (
        isinstance(loop, ir.For)
        and loop.plan is LoopKind.STEPS
        and _has_reuse(loop, _MODERATE)
        and _repeats_a_map(loop, dependences)
    ):
        return unrolled(loop, decisions.pick(loop.span, "unroll", _INNER_FACTOR, _FACTORS))
    if isinstance(loop, ir.For) and loop.plan in (None, LoopKind.STEPS) and _has_reuse(loop):
        inner = [s for s in loop.body if isinstance(s, ir.For)]
        if not any(has_loop(s.body) for s in inner):
            if _is_free(loop, dependences) or _keeps_to_columns(loop, dependences):
                return unrolled(loop, decisions.pick(loop.span, "unroll", _INNER_FACTOR, _FACTORS))
        elif len(inner) == 1 and _has_reuse(inner[0]) and _keeps_to_columns(inner[0], dependences):
            verdict = dependences.verdict(loop)
            if verdict.is_doall:
                return _product(loop, inner[0], decisions)
    within = map_bodies(
        loop, partial(_jam_all, dependences=dependences, force_parallel=force_parallel)
    )
    if not (isinstance(loop, ir.For) and isinstance(within, ir.For) and _may_be_jammed(loop)):
        return (within,)
    rule = _INNER_FACTOR if _is_a_triangular_product(loop, dependences) else 1
    rule = _OUTER_FACTOR if _solves_in_scratch(loop, dependences) else rule
    rule = _LANES_FACTOR if _picks_from_a_table(loop, dependences) else rule
    if rule == 1 and not decisions.is_open(loop.span, "unroll"):
        return (within,)
    verdict = dependences.verdict(loop)
    if not verdict.is_free or verdict.guard != TRUE:
        return (within,)
    size = sum(1 for _ in walk(within.body))
    factors = [factor for factor in _FACTORS if factor == 1 or factor * size <= _LARGEST_RESULT]
    factor = decisions.pick(loop.span, "unroll", rule if rule in factors else 1, factors)
    if factor == 1:
        return (within,)
    fewest = factor if force_parallel or decisions.is_asked(loop.span, "unroll") else _FEWEST_ROWS
    return unrolled(aligned(within, dependences.intervals), factor, fewest=fewest)


def _may_be_jammed(loop: ir.For) -> bool:
    inside = list(walk(loop.body))
    return (
        not loop.plan
        and any(isinstance(s, ir.For) for s in loop.body)
        # The axes of an array expression share their genes, and this one is for the last but one.
        and not any(
            isinstance(s, ir.For) and s.span is loop.span and has_loop(s.body) for s in inside
        )
        and all(_is_plain(s) or isinstance(s, ir.Allocate) for s in inside)
        and not any(isinstance(s, ir.For) and s.plan for s in inside)
        and not any(v.is_cell and v.kind is ScalarType.POINTER for v in assigned(loop.body))
    )


def _solves_in_scratch(loop: ir.For, dependences: Dependences) -> bool:
    """Whether each iteration runs a recurrence in rows of its own. Another hides its latency."""
    varying = assigned([loop])
    return any(isinstance(s, ir.Allocate) for s in loop.body) and any(
        isinstance(s, ir.For)
        and not (has_loop(s.body) or reads(s) & varying)
        and sum(map(cost_of, walk(s.body))) <= _MODERATE
        and dependences.verdict(s).conflict
        for s in loop.body
    )


def _picks_from_a_table(loop: ir.For, dependences: Dependences) -> bool:
    """Whether each iteration looks for its best match in the same rows, one short sum at a time."""
    inner = _plain_inner_loops(loop, _MODERATE)
    return (
        len(inner) == 1
        and shared_reads(inner[0], loop) > 0
        and any(
            recurrence.form == "pick"
            for search in loop.body
            if isinstance(search, ir.For) and inner[0] in (search, *search.body)
            for recurrence in dependences.verdict(search).recurrences
        )
    )


def _is_a_triangular_product(loop: ir.For, dependences: Dependences) -> bool:
    """Whether each iteration streams nearly the same matrix through a light loop."""
    if not any(isinstance(s, ir.For) and has_loop(s.body) for s in loop.body):
        return False
    loop = aligned(loop, dependences.intervals)
    return any(
        is_ragged(inner, loop)
        and shared_reads(inner, loop)
        and sum(map(cost_of, walk(inner.body))) <= _LIGHT
        for middle in loop.body
        if isinstance(middle, ir.For) and loop.index not in reads(middle)
        for inner in middle.body
        if isinstance(inner, ir.For) and not has_loop(inner.body)
    )


def _plain_inner_loops(loop: ir.For, most_cost: float) -> list[ir.For]:
    """The innermost loops, if they are few and light, and every range inside is fixed."""
    inside, varying = list(walk(loop.body)), assigned([loop])
    loops = [s for s in inside if isinstance(s, ir.For)]
    innermost = [s for s in loops if not has_loop(s.body)]
    length = minus(loop.stop, loop.start)
    is_short = isinstance(length, ir.Const) and length.value <= FEW_ITERATIONS
    if is_short or not all(map(_is_plain, inside)) or len(innermost) > _MOST_LOOPS:
        return []
    is_light = all(sum(map(cost_of, walk(s.body))) <= most_cost for s in innermost)
    is_fixed = not any((s.start.variables | s.stop.variables) & varying for s in loops)
    return innermost if is_light and is_fixed else []


def _has_reuse(loop: ir.For, most_cost: float = _LIGHT) -> bool:
    """Whether its iterations' inner loops run over some same elements."""
    varying = assigned([loop])
    counters = {s.index for s in walk(loop.body) if isinstance(s, ir.For)}
    return any(
        inner.index in (moved := {v for index in access.indices for v in index.variables & varying})
        and moved <= counters
        for inner in _plain_inner_loops(loop, most_cost)
        for access in memory_accesses(inner.body)
    )


def _is_plain(statement: Stmt) -> bool:
    if isinstance(statement, ir.If):
        return not has_loop([statement])
    is_replay = isinstance(statement, ir.Check) and statement.replays
    return is_replay or isinstance(statement, Assign | ir.Store | ir.For)


def _repeats_a_map(loop: ir.For, dependences: Dependences) -> bool:
    """Whether each iteration runs the same perfect nest, in which each element updates itself."""
    loops, body = perfect_nest(loop)
    counters = {inner.index for inner in loops[1:]}
    every = memory_accesses(body)
    return (
        bool(counters)
        and not has_loop(body)
        and not any(variable.is_cell for variable in assigned(body))
        and all(
            (access.array, access.indices) == (write.array, write.indices)
            and counters == set(write.indices)
            for write in every
            for access in every
            if write.writes and dependences.aliasing.may_overlap(write.owner, access.owner)
        )
    )


def _is_free(loop: ir.For, dependences: Dependences) -> bool:
    verdict, _ = verdict_with_array_reductions(loop, dependences)
    return verdict.is_doall


def _keeps_to_columns(loop: ir.For, dependences: Dependences) -> bool:
    """Whether its body is one innermost loop, each iteration of which minds its own elements."""
    found = None if dependences.carried(loop) else skewed_body_of(loop, dependences)
    if not found or not found.are_positions_independent or len(found.sweeps) > 1:
        return False
    (sweep,) = found.sweeps
    return (
        bool(sweep.loop and not has_loop(sweep.loop.body))
        and loop.index not in sweep.base.variables
    )


def _product(outer: ir.For, middle: ir.For, decisions: Decisions) -> Body:
    """A nest like that of a matrix product. Each element is still updated in the same order."""
    inner = next(s for s in middle.body if isinstance(s, ir.For))
    is_tiled = outer.body == (middle,) and decisions.allows(outer.span, "tiled", True)
    tiles: list[ir.For] = []
    sizes = StatementBuilder(outer.span)

    def strip(loop: ir.For, gene: str, rule: int) -> ir.For:
        if not is_tiled:
            return loop
        number = Var("tile", ScalarType.I64)
        size = sizes.name(
            gene, tuned(decisions, outer.span, gene, integer(rule)), (1, LARGEST_NUMBER)
        )
        count = ceiling(op("max", minus(loop.stop, loop.start), 0), size)
        plan = LoopKind.BOOKKEEPING if tiles else LoopKind.STRIPS
        tiles.append(replace(loop, index=number, start=ZERO, stop=count, plan=plan))
        start = plus(loop.start, times(number, size))
        return replace(loop, start=start, stop=op("min", plus(start, size), loop.stop))

    rows, columns = strip(outer, "tile", _ROWS), strip(inner, "width", _COLUMNS)
    depth = strip(middle, "depth", _DEPTH)
    depth = replace(depth, body=tuple(columns if s is inner else s for s in middle.body))
    steps = unrolled(depth, decisions.pick(middle.span, "unroll", _INNER_FACTOR, _FACTORS))
    rows = replace(
        rows, body=tuple(new for s in outer.body for new in (steps if s is middle else (s,)))
    )
    body = unrolled(rows, decisions.pick(outer.span, "unroll", _OUTER_FACTOR, _FACTORS[:4]))
    for tile in reversed(tiles):
        body = (replace(tile, body=body),)
    return (*sizes, *body)
