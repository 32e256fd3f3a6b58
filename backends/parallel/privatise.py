"""Array privatisation: each chunk gets its own copy of a scratch or reduction array."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dependence.array_reductions import ArrayReduction
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    all_of,
    byte_limits,
    cast,
    constant,
    dense_strides,
    differs,
    minus,
    negate,
    op,
    product,
    select,
    times,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import copied, rewrite
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.backends.schedule.loop_kinds import LoopKind


@dataclass(frozen=True)
class PrivateArray:
    owner: Var  # of its memory
    opening: Body
    body: Body  # the loop's, using the copy
    merge: Body = ()
    size: Expr = ZERO  # how many elements the merge visits


def scratch_copy(array: ir.Array, body: Body, is_last: Var, span: ir.Span) -> PrivateArray:
    """The last chunk uses the array itself, and so leaves in it what the last iteration would."""
    owner, memory, data = (Var(array.name, ScalarType.POINTER) for _ in range(3))
    first, end = byte_limits(array)
    start = op("offset", memory, minus(cast(array.data, ScalarType.I64), first))
    opening = (
        ir.Allocate(owner, memory, select(is_last, ZERO, minus(end, first)), False, span),
        Assign(data, select(is_last, array.data, start), span),
    )
    return PrivateArray(owner, opening, redirected(body, array, replace(array, data=data)))


def partial_array(
    reduction: ArrayReduction, body: Body, is_first: Expr, span: ir.Span, *, is_shared: bool
) -> PrivateArray:
    """The first chunk needs no copy if the array is laid out as one, since the others wait."""
    array, identity = reduction.array, TABLE[reduction.operation].identity
    assert identity
    owner, memory, data = (Var(array.name, ScalarType.POINTER) for _ in range(3))
    shape = tuple(n for axis, n in enumerate(array.shape) if axis not in reduction.fixed)
    own = replace(
        array, data=data, shape=shape, strides=dense_strides(array.kind, shape, range(len(shape)))
    )
    is_copy = negate(is_first) if own.strides == array.strides else TRUE
    indices = tuple(Var("k", ScalarType.I64) for _ in shape)
    moving = iter(indices)
    place = tuple(reduction.fixed.get(axis) or next(moving) for axis in range(len(array.shape)))

    def for_each_element(*statements: Stmt) -> Body:
        for index, length in reversed(list(zip(indices, shape, strict=True))):
            statements = (ir.For(index, ZERO, length, statements, span, plan=LoopKind.COPYING),)
        return copied(statements)

    total, part = Var("total", array.kind), Var("part", array.kind)
    fits = (
        [replace(reduction.overflow, condition=op("add_fits", total, part))]
        if reduction.overflow
        else []
    )
    nothing = constant(array.kind, identity(array.kind))
    update: Body = (
        Assign(total, ir.Load(array, place), span),
        *fits,
        ir.Store(array, place, op(reduction.operation, total, part), span),
    )
    if is_shared:  # other threads may be updating the elements that the chunk left alone
        update = (ir.If(differs(part, nothing), update, (), span),)
    merge = for_each_element(Assign(part, ir.Load(own, indices), span), *update)
    fill = for_each_element(ir.Store(own, indices, nothing, span))
    exists = all_of(
        op("within", index, array.shape[axis]) for axis, index in reduction.fixed.items()
    )
    size = select(is_copy, times(product(shape), array.kind.size), ZERO)
    opening = (
        ir.Allocate(owner, memory, size, False, span),
        Assign(data, select(is_copy, memory, array.data), span),
        ir.If(is_copy, fill, (), span),
    )
    body = redirected(body, array, own, tuple(reduction.fixed))
    merged = (ir.If(op("and", is_copy, exists), merge, (), span),)
    return PrivateArray(owner, opening, body, merged, product(shape))


def marking_once(body: Body, array: ir.Array) -> Body:
    """Skips a mark that is there already, as threads that write one cache line slow each other."""

    def tested(s: Stmt) -> Body:
        if not isinstance(s, ir.Store) or s.array != array or array.kind.is_inexact:
            return (s,)
        old = Var(array.name, array.kind)
        return (
            Assign(old, ir.Load(array, s.indices), s.span),
            ir.If(op("ne", old, s.value), (s,), (), s.span),
        )

    return rewrite(body, tested)
