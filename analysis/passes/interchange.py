"""Reorders and merges perfect nests, so that the innermost loop runs long and at unit stride."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import (
    Aliasing,
    MemoryAccess,
    memory_accesses,
    memory_accesses_of,
)
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, byte_offset, minus, op, plus, substitute, times
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    expressions,
    has_loop,
    perfect_nest,
    reads,
    rewrite,
    used,
    walk,
)


def _inner_loop(outer: Stmt) -> ir.For | None:
    """The one loop that makes up the body of another, if its range does not depend on that one."""
    if (
        isinstance(outer, ir.For)
        and len(outer.body) == 1
        and isinstance(inner := outer.body[0], ir.For)
    ):
        return None if outer.index in inner.start.variables | inner.stop.variables else inner
    return None


def jumps(touch: MemoryAccess, index: Var) -> int:
    """The harm done when `index` is innermost: none if the access stays put or moves by one."""
    assert touch.array
    offset = byte_offset(touch.array, tuple(_unclamped(i, index) for i in touch.indices))
    step = minus(substitute(offset, {index: plus(index, 1)}), offset)
    return (
        0
        if isinstance(step, ir.Const) and abs(step.value) <= touch.array.kind.size
        else 1 + touch.writes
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
    is_strided = any(jumps(touch, inner.index) for touch, inner in pairs)
    return is_strided and not any(jumps(touch, loop.index) for touch, _ in pairs)


def accumulate_in_place(program: ir.Program) -> ir.Program:
    """Keeps a matrix product's totals in the result, which makes of it a nest that can be tiled."""
    aliasing = Aliasing(program)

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


def interchange(program: ir.Program) -> ir.Program:
    """Of the two innermost loops of a nest, puts inside the one that jumps about less."""

    def gains(outer: ir.For, inner: ir.For, _: Dependences) -> bool:
        every = memory_accesses(inner.body)
        if program.exact and _keeps_sums_in_lanes(outer, inner, program.body):
            return False
        return sum(jumps(t, outer.index) - jumps(t, inner.index) for t in every) < 0

    return _exchange(program, gains, is_deep=False)


def _keeps_sums_in_lanes(outer: ir.For, inner: ir.For, body: Body) -> bool:
    """Whether each lane of `inner` has a float sum of its own, which `outer` adds to in order.

    Innermost, such a sum would not vectorise. Strided reads are the lesser harm if a loop around
    the two repeats them, as they are then packed.
    """
    every = memory_accesses(inner.body)
    sums = [t for t in every if t.writes and t.array and t.array.kind.is_inexact]
    strided = [t for t in every if jumps(t, inner.index)]

    def moves_with(loop: ir.For, touch: MemoryAccess) -> bool:
        return any(loop.index in index.variables for index in touch.indices)

    around = (s for s in walk(body) if isinstance(s, ir.For) and s.index is not outer.index)
    return (
        any(not moves_with(outer, touch) for touch in sums)
        and not any(touch.writes for touch in strided)
        and any(
            outer.index in assigned(loop.body) and not any(moves_with(loop, t) for t in strided)
            for loop in around
        )
    )


def bring_parallel_loops_out(program: ir.Program) -> ir.Program:
    """Turns a nest inside out where a serial loop holds a parallel one that cuts across memory."""

    def gains(outer: ir.For, inner: ir.For, dependences: Dependences) -> bool:
        loops, body = perfect_nest(outer)
        steps_along = (
            len(loops) == 3
            and not has_loop(body)
            and any(jumps(touch, loops[2].index) for touch in memory_accesses(body))
            and not any(jumps(touch, outer.index) for touch in memory_accesses(body))
        )
        is_promising = steps_along or gains_from_lanes(inner)
        return is_promising and bool(dependences.verdict(outer).conflict)

    return _exchange(program, gains, is_deep=True)


def _exchange(
    program: ir.Program, gains: Callable[[ir.For, ir.For, Dependences], bool], *, is_deep: bool
) -> ir.Program:
    dependences = Dependences(program)

    def is_free(loop: ir.For) -> bool:
        verdict = dependences.verdict(loop)
        return verdict.is_free and verdict.guard == TRUE

    def swapped(outer: Stmt) -> Body:
        inner = _inner_loop(_made_perfect(outer, dependences))
        if inner is None or not isinstance(outer, ir.For) or has_loop(inner.body) != is_deep:
            return (outer,)
        raises = any(isinstance(s, ir.Check) and not s.replays for s in walk(inner.body))
        # The axes of one array expression share their genes, so only the last two can be asked.
        is_nameless = is_deep and outer.span is inner.span
        if (
            raises
            or is_nameless
            or any(touch.array is None for touch in memory_accesses(inner.body))
        ):
            return (outer,)
        exchanged = replace(inner, body=(replace(outer, body=inner.body),))

        def is_legal() -> bool:
            # If either loop's iterations keep to themselves throughout the nest, any order will do.
            return not dependences.carried(inner) and (is_free(outer) or is_free(exchanged))

        rule = gains(outer, inner, dependences)
        return (exchanged if program.choices.allows(outer.span, "swap", rule, is_legal) else outer,)

    return replace(program, body=rewrite(program.body, swapped))


def _made_perfect(outer: Stmt, dependences: Dependences) -> Stmt:
    """The loop with the values that its body starts by naming moved into the loop that follows."""
    match outer:
        case ir.For(body=(*names, ir.For() as inner)) if all(
            isinstance(s, ir.Assign) for s in names
        ):
            written = [touch.owner for touch in memory_accesses([inner]) if touch.writes]
            is_stale = any(
                dependences.aliasing.may_overlap(t.owner, w)
                for t in memory_accesses(names)
                for w in written
            )
            has_cells = any(variable.is_cell for variable in assigned(names) | used(names))
            if not (is_stale or has_cells or assigned(names) & reads(inner)):
                return replace(outer, body=(replace(inner, body=(*names, *inner.body)),))
    return outer


def collapse(program: ir.Program) -> ir.Program:
    """Makes one loop of two that walk contiguous memory and use their indices for nothing else."""
    return replace(program, body=rewrite(program.body, _collapsed))


def _collapsed(outer: Stmt) -> Body:
    inner = _inner_loop(outer)
    if (
        inner is None
        or not isinstance(outer, ir.For)
        or has_loop(inner.body)
        or {outer.start, inner.start} != {ZERO}
    ):
        return (outer,)
    pair, flat, varying = {outer.index, inner.index}, replace(outer.index), assigned([outer])
    merged: dict[Stmt, tuple[ir.Array, tuple[Expr, ...]]] = {}
    for statement in walk(inner.body):
        touch = next(memory_accesses_of(statement), None)
        parts = list(expressions(statement))
        if touch and touch.array and any(index.variables & pair for index in touch.indices):
            array, indices = touch.array, touch.indices
            if not pair <= set(indices) or sum(bool(i.variables & pair) for i in indices) > 2:
                return (outer,)
            slow, fast = indices.index(outer.index), indices.index(inner.index)
            is_dense = (
                array.strides[slow] == times(array.strides[fast], inner.stop)
                and array.shape[fast] == inner.stop
            )
            if not is_dense or any(part.variables & varying for part in array.parts):
                return (outer,)
            shape = [
                times(n, array.shape[slow]) if k == fast else n for k, n in enumerate(array.shape)
            ]
            rest = [k for k in range(len(shape)) if k != slow]
            array = replace(
                array,
                shape=tuple(shape[k] for k in rest),
                strides=tuple(array.strides[k] for k in rest),
            )
            merged[statement] = array, tuple(flat if k == fast else indices[k] for k in rest)
            parts = [statement.value] if isinstance(statement, ir.Store) else []
        if any(part.variables & pair for part in parts):
            return (outer,)
    # Unless some access is always made, nothing says that the product of the lengths is in range.
    if not any(statement in merged for statement in inner.body):
        return (outer,)

    def flattened(s: Stmt) -> Body:
        if s in merged and isinstance(s, ir.Store | ir.Assign):
            array, indices = merged[s]
            return (
                replace(s, array=array, indices=indices)
                if isinstance(s, ir.Store)
                else replace(s, value=ir.Load(array, indices)),
            )
        return (s,)

    count = times(op("max", outer.stop, 0), op("max", inner.stop, 0))
    fused = tuple(dict.fromkeys((*outer.fused, inner.span, *inner.fused)))
    return (
        replace(outer, index=flat, stop=count, body=rewrite(inner.body, flattened), fused=fused),
    )
