"""Loop interchange: reorders nests so that the innermost loop runs long and at unit stride."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import (
    MemoryAccess,
    memory_accesses,
)
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import byte_offset, minus, plus, substitute
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    has_loop,
    perfect_nest,
    reads,
    rewrite,
    used,
    walk,
)
from autopar.analysis.passes.manager import PassContext


def jumps(access: MemoryAccess, index: Var) -> int:
    """The harm done when `index` is innermost: none if the access stays put or moves by one."""
    assert access.array
    offset = byte_offset(access.array, tuple(_unclamped(i, index) for i in access.indices))
    step = minus(substitute(offset, {index: plus(index, 1)}), offset)
    return (
        0
        if isinstance(step, ir.Const) and abs(step.value) <= access.array.kind.size
        else 1 + access.writes
    )


def _unclamped(place: Expr, index: Var) -> Expr:
    """`max(k - 1, 0)` moves as `k - 1` does, but for its ends."""
    if isinstance(place, ir.Op) and place.name in ("min", "max"):
        moving = [operand for operand in place.operands if index in operand.variables]
        return _unclamped(moving[0], index) if len(moving) == 1 else place
    return place


def gains_from_lanes(loop: ir.For) -> bool:
    """Whether its innermost loops stride across memory, which its own iterations would not."""
    loops = [s for s in walk(loop.body) if isinstance(s, ir.For)]
    pairs = [(t, s) for s in loops if not has_loop(s.body) for t in memory_accesses(s.body)]
    computed = assigned(loop.body) - {s.index for s in loops}
    if any(not t.array or any(i.variables & computed for i in t.indices) for t, _ in pairs):
        return False
    is_strided = any(jumps(access, inner.index) for access, inner in pairs)
    return is_strided and not any(jumps(access, loop.index) for access, _ in pairs)


def accumulate_in_place(program: ir.Program, context: PassContext) -> ir.Program:
    """Keeps a matrix product's totals in the result, which makes of it a nest that can be tiled."""
    aliasing = context.dependences.aliasing

    def in_place(outer: Stmt) -> Body:
        loops, body = perfect_nest(outer)
        match body:
            case (
                ir.Assign(cell, ir.Const() as start),
                ir.For(body=(ir.Assign(before, read), *steps, ir.Assign(written, after))) as inner,
                ir.Assign(total, source),
                ir.Store(array, indices, value) as store,
            ) if len(loops) == 2 and cell is read is written is source and value is total:
                is_plain = all(isinstance(s, ir.Assign) and not s.target.is_cell for s in steps)
                is_own = indices == tuple(loop.index for loop in loops)
                loads = memory_accesses(steps)
                if (
                    not (is_plain and is_own and all(t.array for t in loads))
                    or sum(cell in reads(s) for s in walk(program.body)) > 2
                ):
                    return (outer,)
                strides = sum(jumps(t, inner.index) for t in loads) > sum(
                    jumps(t, loops[1].index) for t in loads
                )
                if strides and not any(aliasing.may_overlap(t.owner, array.owner) for t in loads):
                    update = (
                        ir.Assign(before, ir.Load(array, indices), store.span),
                        *steps,
                        replace(store, value=after),
                    )
                    parts = ((replace(store, value=start),), (replace(inner, body=update),))
                    return tuple(
                        s
                        for part in parts
                        for s in copied((replace(loops[0], body=(replace(loops[1], body=part),)),))
                    )
        return (outer,)

    return replace(program, body=rewrite(program.body, in_place))


def interchange(program: ir.Program, context: PassContext) -> ir.Program:
    """Of the two innermost loops of a nest, puts inside the one that jumps about less."""

    def gains(outer: ir.For, inner: ir.For) -> bool:
        every = memory_accesses(inner.body)
        if program.exact and _keeps_sums_in_lanes(outer, inner, program.body):
            return False
        return sum(jumps(t, outer.index) - jumps(t, inner.index) for t in every) < 0

    return _where_it_gains(program, context.dependences, gains, is_deep=False)


def _keeps_sums_in_lanes(outer: ir.For, inner: ir.For, body: Body) -> bool:
    """Whether each lane of `inner` has a float sum of its own, which `outer` adds to in order.

    Innermost, such a sum would not vectorise. Strided reads are the lesser harm if a loop around
    the two repeats them, as they are then packed.
    """
    every = memory_accesses(inner.body)
    sums = [t for t in every if t.writes and t.array and t.array.kind.is_inexact]
    strided = [t for t in every if jumps(t, inner.index)]

    def moves_with(loop: ir.For, access: MemoryAccess) -> bool:
        return any(loop.index in index.variables for index in access.indices)

    around = (s for s in walk(body) if isinstance(s, ir.For) and s.index is not outer.index)
    return (
        any(not moves_with(outer, access) for access in sums)
        and not any(access.writes for access in strided)
        and any(
            outer.index in assigned(loop.body) and not any(moves_with(loop, t) for t in strided)
            for loop in around
        )
    )


def move_parallel_loops_out(program: ir.Program, context: PassContext) -> ir.Program:
    """Turns a nest inside out where a serial loop holds a parallel one that cuts across memory."""

    def gains(outer: ir.For, inner: ir.For) -> bool:
        loops, body = perfect_nest(outer)
        steps_along = (
            len(loops) == 3
            and not has_loop(body)
            and any(jumps(access, loops[2].index) for access in memory_accesses(body))
            and not any(jumps(access, outer.index) for access in memory_accesses(body))
        )
        is_promising = steps_along or gains_from_lanes(inner)
        return is_promising and bool(context.dependences.verdict(outer).conflict)

    return _where_it_gains(program, context.dependences, gains, is_deep=True)


def move_serial_loops_in(program: ir.Program, context: PassContext) -> ir.Program:
    """Moves each serial loop inside an independent one, so that a GPU thread takes all its steps.

    A sum down columns then needs no atomics, and a time loop over separate particles one launch.
    """
    dependences = context.dependences

    def moved(outer: Stmt) -> Body:
        if (
            isinstance(outer, ir.For)
            and (swapped := interchanged(outer, dependences))
            and not dependences.carried(outer)
            and dependences.verdict(outer).conflict
            and is_legal(outer, swapped, dependences)
            and program.decisions.allows(outer.span, "swap", True)
        ):
            return (replace(swapped, body=moved(swapped.body[0])),)
        return (outer,)

    return replace(program, body=rewrite(program.body, moved))


def _where_it_gains(
    program: ir.Program,
    dependences: Dependences,
    gains: Callable[[ir.For, ir.For], bool],
    *,
    is_deep: bool,
) -> ir.Program:
    def chosen(outer: Stmt) -> Body:
        if not isinstance(outer, ir.For) or not (inner := perfect_inner_loop(outer, dependences)):
            return (outer,)
        # The axes of one array expression share their genes, so only the last two can be asked.
        is_nameless = is_deep and outer.span is inner.span
        if (
            has_loop(inner.body) != is_deep
            or is_nameless
            or any(access.array is None for access in memory_accesses(inner.body))
            or not (swapped := interchanged(outer, dependences))
        ):
            return (outer,)
        legality = partial(is_legal, outer, swapped, dependences)
        is_taken = program.decisions.allows(outer.span, "swap", gains(outer, inner), legality)
        return (swapped if is_taken else outer,)

    return replace(program, body=rewrite(program.body, chosen))


def perfect_inner_loop(outer: ir.For, dependences: Dependences) -> ir.For | None:
    """The one loop in the body, with the assignments before it sunk into it.

    None unless that makes a perfect, rectangular nest with the same meaning.
    """
    match outer.body:
        case (*names, ir.For() as inner) if all(isinstance(s, ir.Assign) for s in names):
            varying = assigned([outer])
            written = [access.owner for access in memory_accesses([inner]) if access.writes]
            is_stale = any(
                dependences.aliasing.may_overlap(access.owner, owner)
                for access in memory_accesses(names)
                for owner in written
            )
            has_cells = any(v.is_cell for v in assigned(names) | (used(names) & varying))
            if not (is_stale or has_cells or varying & reads(inner)):
                return replace(inner, body=(*names, *inner.body))
    return None


def interchanged(outer: ir.For, dependences: Dependences) -> ir.For | None:
    """The nest with its two outer loops swapped, for `is_legal` to judge."""
    inner = perfect_inner_loop(outer, dependences)
    # The order of iterations decides which error is raised.
    if inner is None or any(isinstance(s, ir.Check) and not s.replays for s in walk(inner.body)):
        return None
    return replace(inner, body=(replace(outer, body=inner.body),))


def is_legal(outer: ir.For, swapped: ir.For, dependences: Dependences) -> bool:
    """If either loop's iterations are independent throughout the nest, any order will do."""
    (steps,) = swapped.body
    assert isinstance(steps, ir.For)
    return not dependences.carried(swapped, steps.body) and (
        dependences.verdict(outer).is_doall or dependences.verdict(swapped).is_doall
    )
