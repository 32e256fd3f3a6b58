"""Gives each block its own copy of a scratch array, or of an array that it accumulates into."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autopar.analysis import ir
from autopar.analysis.algebra import (
    ZERO,
    all_of,
    byte_limits,
    cast,
    constant,
    dense_strides,
    minus,
    op,
    product,
    select,
    times,
)
from autopar.analysis.array_folds import ArrayFold
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.operations import TABLE
from autopar.analysis.passes.contraction import redirected
from autopar.analysis.traversal import copied
from autopar.backends.hints import Hint


@dataclass(frozen=True)
class PrivateArray:
    owner: Var  # of its memory
    opening: Body
    body: Body  # the loop's, using the copy
    merge: Body = ()
    size: Expr = ZERO  # how many elements the merge visits


def scratch_copy(array: ir.Array, body: Body, is_last: Var, span: ir.Span) -> PrivateArray:
    """The last block uses the array itself, and so leaves in it what the last iteration would."""
    owner, memory, data = (Var(array.name, Kind.POINTER) for _ in range(3))
    first, end = byte_limits(array)
    start = op("offset", memory, minus(cast(array.data, Kind.I64), first))
    opening = (
        ir.Allocate(owner, memory, select(is_last, ZERO, minus(end, first)), False, span),
        Assign(data, select(is_last, array.data, start), span),
    )
    return PrivateArray(owner, opening, redirected(body, array, replace(array, data=data)))


def partial_array(fold: ArrayFold, body: Body, span: ir.Span) -> PrivateArray:
    array, identity = fold.array, TABLE[fold.operation].identity
    assert identity
    owner, data = Var(array.name, Kind.POINTER), Var(array.name, Kind.POINTER)
    shape = tuple(n for axis, n in enumerate(array.shape) if axis not in fold.fixed)
    own = replace(
        array, data=data, shape=shape, strides=dense_strides(array.kind, shape, range(len(shape)))
    )
    indices = tuple(Var("k", Kind.I64) for _ in shape)
    moving = iter(indices)
    place = tuple(fold.fixed.get(axis) or next(moving) for axis in range(len(array.shape)))

    def for_each_element(*statements: Stmt) -> Body:
        for index, length in reversed(list(zip(indices, shape, strict=True))):
            statements = (ir.For(index, ZERO, length, statements, span, plan=Hint.COPYING),)
        return copied(statements)

    total, part = Var("total", array.kind), Var("part", array.kind)
    merge = for_each_element(
        Assign(total, ir.Load(array, place), span),
        Assign(part, ir.Load(own, indices), span),
        ir.Store(array, place, op(fold.operation, total, part), span),
    )
    exists = all_of(op("within", index, array.shape[axis]) for axis, index in fold.fixed.items())
    opening = (
        ir.Allocate(owner, data, times(product(shape), array.kind.size), False, span),
        *for_each_element(ir.Store(own, indices, constant(array.kind, identity(array.kind)), span)),
    )
    body = redirected(body, array, own, tuple(fold.fixed))
    return PrivateArray(owner, opening, body, (ir.If(exists, merge, (), span),), product(shape))
