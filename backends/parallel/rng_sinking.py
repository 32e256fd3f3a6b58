"""Code sinking out of a generator's ordered section, which shortens the serial part.

A pair of gaussians needs the ordered section only for two uniform numbers, and a run of uniform
numbers only for a jump-ahead. The chunk lists such work, and then fills in its tape.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dependence.rng_slice import DrawSite
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import byte_offset, minus, op, plus, product, substitute, times
from autopar.analysis.ir.rng_ops import (
    ENGINES,
    ENTRY_WORDS,
    PAIRED,
    SHORTEST_JUMP_AHEAD,
    USE_THE_SPARE,
)
from autopar.analysis.ir.traversal import rewrite, used, walk
from autopar.analysis.ir.types import ScalarType


def deferrable(sites: Sequence[DrawSite], schedule: Body) -> list[DrawSite]:
    """Nothing in the schedule needs the values of these draws."""
    needed = used(schedule)
    hindered = {
        draw.state
        for draw in (site.draw for site in sites)
        if draw.action in USE_THE_SPARE or (draw.action in PAIRED and draw.target in needed)
    }
    in_runs = {s.body[0] for s in walk(schedule) if _is_a_run(s) and isinstance(s, ir.For)}
    return [
        site
        for site in sites
        if site.draw in in_runs or (site.draw.action in PAIRED and site.draw.state not in hindered)
    ]


def _is_a_run(statement: Stmt) -> bool:
    match statement:
        case ir.For(_, start, stop, (ir.RngOp(action="unit", engine=engine),)):
            length = minus(stop, start)
            is_short = isinstance(length, ir.Const) and length.value < SHORTEST_JUMP_AHEAD
            return ENGINES[engine].can_jump and not is_short
    return False


def groups(deferred: Sequence[DrawSite]) -> list[list[DrawSite]]:
    """The sites that share a list."""
    grouped: dict[tuple[Expr, str], list[DrawSite]] = {}
    for site in deferred:
        grouped.setdefault((site.draw.state, site.draw.action), []).append(site)
    return list(grouped.values())


def words_to_list(group: Sequence[DrawSite], shapes: Mapping[DrawSite, Sequence[Expr]]) -> Expr:
    """Besides an entry for each whole pair or run, there is a head, and perhaps half a pair."""
    draws = plus(*(product(shapes[site]) for site in group))
    fewest_an_entry = 2 if group[0].draw.action in PAIRED else SHORTEST_JUMP_AHEAD
    return times(plus(op("floordiv", draws, fewest_an_entry), 2), ENTRY_WORDS)


def with_deferred(
    schedule: Body,
    deferred: Sequence[DrawSite],
    memory_of: Callable[[ir.RngOp], tuple[Var, ir.Load]] | None,
) -> Body:
    """`memory_of` gives a draw's list and place on the tape. An estimate of work needs neither."""
    draws = {site.draw for site in deferred}

    def listing(draw: ir.RngOp, at: Mapping[Var, Expr], *more: Expr) -> Body:
        operands: tuple[Expr, ...] = ()
        if memory_of:
            entries, place = memory_of(draw)
            offset = substitute(byte_offset(place.array, place.indices), at)
            operands = (entries, op("offset", place.array.data, offset), *more)
        action = f"defer_{draw.action}"
        return (
            replace(draw, target=Var(action, ScalarType.I64), action=action, operands=operands),
        )

    def changed(s: Stmt) -> Body:
        match s:
            case ir.RngOp() if s in draws and s.action in PAIRED:
                return listing(s, {})
            case ir.For(index, start, stop, (ir.RngOp() as draw,)) if draw in draws:
                return listing(draw, {index: start}, minus(stop, start))
        return (s,)

    return rewrite(schedule, changed)
