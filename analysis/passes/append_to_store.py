"""Append-to-store conversion: a nest's one `append` becomes stores to reserved memory.

The outermost loop of a grid, as in `[f(a, b) for a in xs for b in ys]`, is then a plain map.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    integer,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    open_exits,
    reads,
    rewrite,
    rewrite_top_down,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext

_TOO_MANY = 1 << 48  # items; reserving them runs out of memory


def reserve_grids(program: ir.Program, context: PassContext) -> ir.Program:
    aliasing = context.dependences.aliasing

    def reserved(loop: Stmt) -> Body | None:
        if isinstance(loop, ir.For) and not open_exits(loop.body):
            varying, every = assigned([loop]), memory_accesses(loop.body)
            for nest, append in _appends((loop,), varying):
                if (
                    len(nest) > 1
                    and not append.owner.variables & varying
                    and not aliasing.may_be_null(append.owner)
                    and sum(aliasing.may_overlap(t.owner, append.owner) for t in every) == 1
                ):
                    *before, rest = _with_grid(nest, append)
                    return (*before, *rewrite_top_down((rest,), reserved))
        return None

    return replace(program, body=rewrite_top_down(program.body, reserved))


def reserve_rows(program: ir.Program, context: PassContext) -> ir.Program:
    """Reserves the lists that a loop makes, whose lengths may then show a nest to be a box."""
    loops = (s for s in walk(program.body) if isinstance(s, ir.For))
    made = {s.owner for s in walk(loops) if isinstance(s, ir.Allocate)}
    return _with_lists_reserved(program, context, made) if made else program


def _appends(
    nest: tuple[ir.For, ...], varying: set[Var]
) -> Iterator[tuple[tuple[ir.For, ...], ir.Append]]:
    """Those that run exactly once at each point of a box, with the loops that span it."""
    for s in nest[-1].body:
        if isinstance(s, ir.Append):
            yield nest, s
        elif isinstance(s, ir.For) and varying.isdisjoint(reads(s)) and not open_exits(s.body):
            yield from _appends((*nest, s), varying)


def _with_grid(nest: tuple[ir.For, ...], append: ir.Append) -> Body:
    span, owner = nest[0].span, append.owner
    shape = tuple(op("max", minus(loop.stop, loop.start), 0) for loop in nest)
    offsets = list(itertools.accumulate((field.kind.size for field in append.fields), initial=0))
    count: Expr = shape[0]
    strides: list[Expr] = [integer(offsets[-1])]
    for length in reversed(shape[1:]):
        count = select(op("mul_fits", count, length), op("mul", count, length), integer(_TOO_MANY))
        strides.insert(0, times(strides[0], length))

    old = Var("length", ScalarType.I64, limits=(0, 1 << 47))
    items, data = Var("items", ScalarType.POINTER), Var("grid", ScalarType.POINTER)
    place = tuple(minus(loop.index, loop.start) for loop in nest)
    stores = [
        ir.Store(
            ir.Array(
                "list", field.kind, owner, op("offset", data, integer(at)), shape, (*strides,)
            ),
            place,
            field,
            append.span,
        )
        for field, at in zip(append.fields, offsets, strict=False)
    ]

    def storing(s: Stmt) -> Body:
        return tuple(stores) if s is append else (s,)

    return (
        Assign(old, ir.ListField(owner, ScalarType.I64), span),
        ir.Resize(owner, plus(old, op("min", count, _TOO_MANY)), offsets[-1], span),
        Assign(items, ir.ListField(owner, ScalarType.POINTER), span),
        Assign(data, op("offset", items, times(old, offsets[-1])), span),
        *rewrite(nest[:1], storing),
    )


def reserve_lists(program: ir.Program, context: PassContext) -> ir.Program:
    """Turns one `append` in every iteration into stores at known places."""
    return _with_lists_reserved(program, context, None)


def _copies_to_containers(body: Body, around: Body | None) -> Iterator[Var]:
    """Loops that add a string to a buffer from outside the loop around them, by their indices.

    That loop can be parallel only as long as it does not read the buffer's length.
    """
    for s in body:
        if around and isinstance(s, ir.For) and s.on_characters:
            owners = {append.owner for append in s.body if isinstance(append, ir.Append)}
            if not owners <= assigned(around):
                yield s.index
        for inner in bodies(s):
            yield from _copies_to_containers(inner, inner if isinstance(s, ir.For) else around)


def _with_lists_reserved(
    program: ir.Program, context: PassContext, only: set[Var] | None
) -> ir.Program:
    aliasing, kept = context.dependences.aliasing, set(_copies_to_containers(program.body, None))

    def reserved(loop: Stmt) -> Body:
        if not isinstance(loop, ir.For) or open_exits(loop.body) or loop.index in kept:
            return (loop,)
        varying, every, span = assigned([loop]), memory_accesses(loop.body), loop.span
        for append in loop.body:
            if (
                not isinstance(append, ir.Append)
                or append.owner.variables & varying
                or (only is not None and append.owner not in only)
                or aliasing.may_be_null(append.owner)
            ):
                continue
            if sum(aliasing.may_overlap(access.owner, append.owner) for access in every) > 1:
                continue
            old, data = (
                Var("length", ScalarType.I64, limits=(0, 1 << 47)),
                Var("items", ScalarType.POINTER),
            )
            length = plus(old, op("max", minus(loop.stop, loop.start), 0))
            offsets = list(
                itertools.accumulate((field.kind.size for field in append.fields), initial=0)
            )
            place = (plus(old, minus(loop.index, loop.start)),)
            stores = [
                ir.Store(
                    ir.Array(
                        "list",
                        field.kind,
                        append.owner,
                        op("offset", data, integer(offset)),
                        (length,),
                        (integer(offsets[-1]),),
                    ),
                    place,
                    field,
                    append.span,
                )
                for field, offset in zip(append.fields, offsets, strict=False)
            ]
            body = tuple(new for s in loop.body for new in (stores if s is append else [s]))
            return (
                Assign(old, ir.ListField(append.owner, ScalarType.I64), span),
                ir.Resize(append.owner, length, offsets[-1], span),
                Assign(data, ir.ListField(append.owner, ScalarType.POINTER), span),
                *reserved(replace(loop, body=body)),
            )
        return (loop,)

    return replace(program, body=rewrite(program.body, reserved))
