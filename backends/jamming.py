"""Tiles loop nests for registers and for the cache, where iterations use the same elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import TRUE, ZERO, minus, op, plus, times
from autopar.analysis.aliasing import touches
from autopar.analysis.array_folds import verdict_with_folds
from autopar.analysis.cost import FEW_ITERATIONS, cost_of
from autopar.analysis.dependence import Dependences
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.sweeps import sweeps_of
from autopar.analysis.traversal import (
    assigned,
    copied,
    has_loop,
    in_order,
    map_bodies,
    perfect_nest,
    rewrite,
    walk,
)
from autopar.backends.hints import Hint

_INNER_FACTOR, _OUTER_FACTOR = 4, 2
_LIGHT = 24  # a heavier body is not held up by its loads and stores
_MOST_LOOPS = 3
_MODERATE = 80  # for a body whose every load and store can be saved
_ROWS, _DEPTH, _COLUMNS = 16, 64, 512  # a tile of the shared operand then fits a core's cache


def jam_all(body: Body, dependences: Dependences) -> Body:
    return tuple(new for statement in body for new in _jammed(statement, dependences))


def interleave_recurrences(program: ir.Program) -> ir.Program:
    """Runs several rows' serial loops side by side, so that each hides the others' latency."""
    dependences = Dependences(program)

    def interleaved(loop: Stmt) -> Body:
        if (
            isinstance(loop, ir.For)
            and not loop.plan
            and (inner := _plain_inner_loops(loop, _MODERATE))
        ):
            verdicts = (
                dependences.verdict(s) for s in loop.body if s in inner and isinstance(s, ir.For)
            )
            if all(s in loop.body for s in inner) and any(v.conflict or v.scans for v in verdicts):
                verdict = dependences.verdict(loop)
                if verdict.is_free and verdict.guard == TRUE:
                    return _unrolled(loop, _INNER_FACTOR)
        return (map_bodies(loop, visit),)

    def visit(body: Body) -> Body:
        return tuple(new for statement in body for new in interleaved(statement))

    return replace(program, body=visit(program.body))


def _jammed(loop: Stmt, dependences: Dependences) -> Body:
    if (
        isinstance(loop, ir.For)
        and loop.plan is Hint.STEPS
        and _has_reuse(loop, _MODERATE)
        and _repeats_a_map(loop, dependences)
    ):
        return _unrolled(loop, _INNER_FACTOR)
    if isinstance(loop, ir.For) and loop.plan in (None, Hint.STEPS) and _has_reuse(loop):
        inner = [s for s in loop.body if isinstance(s, ir.For)]
        if not any(has_loop(s.body) for s in inner):
            if _is_free(loop, dependences) or _keeps_to_columns(loop, dependences):
                return _unrolled(loop, _INNER_FACTOR)
        elif len(inner) == 1 and _has_reuse(inner[0]) and _keeps_to_columns(inner[0], dependences):
            verdict = dependences.verdict(loop)
            if verdict.is_free and verdict.guard == TRUE:
                return _product(loop, inner[0])
    return (map_bodies(loop, lambda body: jam_all(body, dependences)),)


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
        inner.index in (moved := {v for index in touch.indices for v in index.variables & varying})
        and moved <= counters
        for inner in _plain_inner_loops(loop, most_cost)
        for touch in touches(inner.body)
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
    every = touches(body)
    return (
        bool(counters)
        and not has_loop(body)
        and not any(variable.is_cell for variable in assigned(body))
        and all(
            (touch.array, touch.indices) == (write.array, write.indices)
            and counters == set(write.indices)
            for write in every
            for touch in every
            if write.writes and dependences.aliasing.may_overlap(write.owner, touch.owner)
        )
    )


def _is_free(loop: ir.For, dependences: Dependences) -> bool:
    verdict, _ = verdict_with_folds(loop, dependences)
    return verdict.is_free and verdict.guard == TRUE


def _keeps_to_columns(loop: ir.For, dependences: Dependences) -> bool:
    """Whether its body is one innermost loop, each iteration of which minds its own elements."""
    found = None if dependences.carried(loop) else sweeps_of(loop, dependences)
    if not found or not found.are_positions_independent or len(found.sweeps) > 1:
        return False
    (sweep,) = found.sweeps
    return (
        bool(sweep.loop and not has_loop(sweep.loop.body))
        and loop.index not in sweep.base.variables
    )


def _unrolled(loop: ir.For, factor: int) -> Body:
    """The loop in groups of iterations that share their inner loops, and then the remainder."""
    group = Var(loop.index.name, Kind.I64)
    groups = op("floordiv", op("max", minus(loop.stop, loop.start), 0), factor)
    first = plus(loop.start, times(group, factor))
    copies = [_own_cells(copied(loop.body, {loop.index: plus(first, k)})) for k in range(factor)]
    jammed = replace(loop, index=group, start=ZERO, stop=groups, body=tuple(_zipped(copies)))
    return jammed, replace(loop, start=plus(loop.start, times(groups, factor)), plan=Hint.REMAINDER)


def _own_cells(body: Body) -> Body:
    fresh: dict[Expr, Var] = {v: replace(v) for v in in_order(assigned(body)) if v.is_cell}

    def renamed(s: Stmt) -> Body:
        if isinstance(s, Assign):
            return (Assign(fresh.get(s.target, s.target), fresh.get(s.value, s.value), s.span),)
        return (s,)

    return rewrite(body, renamed)


def _zipped(copies: Sequence[Body]) -> Iterator[Stmt]:
    """Statements between loops stay together, so that no update of an element is cut in two."""
    start = 0
    for position, first in enumerate(copies[0]):
        if isinstance(first, ir.For):
            yield from (s for body in copies for s in body[start:position])
            loops = [s for body in copies if isinstance(s := body[position], ir.For)]
            merged = [copied(s.body, {s.index: first.index}) for s in loops]
            yield replace(first, body=tuple(_zipped(merged)))
            start = position + 1
    yield from (s for body in copies for s in body[start:])


def _product(outer: ir.For, middle: ir.For) -> Body:
    """A nest like that of a matrix product. Each element is still updated in the same order."""
    inner = next(s for s in middle.body if isinstance(s, ir.For))
    tiles: list[ir.For] = []

    def strip(loop: ir.For, size: int) -> ir.For:
        if outer.body != (middle,):
            return loop
        number = Var("tile", Kind.I64)
        count = op("floordiv", plus(op("max", minus(loop.stop, loop.start), 0), size - 1), size)
        tiles.append(
            replace(
                loop, index=number, start=ZERO, stop=count, plan=Hint.BOOKKEEPING if tiles else None
            )
        )
        start = plus(loop.start, times(number, size))
        return replace(loop, start=start, stop=op("min", plus(start, size), loop.stop))

    rows, columns, depth = strip(outer, _ROWS), strip(inner, _COLUMNS), strip(middle, _DEPTH)
    depth = replace(depth, body=tuple(columns if s is inner else s for s in middle.body))
    steps = _unrolled(depth, _INNER_FACTOR)
    rows = replace(
        rows, body=tuple(new for s in outer.body for new in (steps if s is middle else (s,)))
    )
    body = _unrolled(rows, _OUTER_FACTOR)
    for tile in reversed(tiles):
        body = (replace(tile, body=body),)
    return body
