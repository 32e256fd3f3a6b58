"""Storage for the strings that a region makes: runs of code points in append-only buffers.

A new string has a buffer of its own, which is reused once it is dead. Memory never holds a pointer,
so a container copies its strings into one buffer beside its records.

A record notes where each of its strings starts only if the kernel ever reads or rearranges the
container. Otherwise they lie end to end, and a loop that appends them can be parallel.
"""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis import ir
from autopar.analysis.ir import Array, Const, Expr, ListField, Load, Var
from autopar.analysis.ir.algebra import ZERO, cast, integer, negate, op, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ItemType
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import Characters

CODE = ScalarType.U32
_LONGEST_UNROLLED = 8


def new(b: Builder) -> Var:
    owner = Var("text", ScalarType.POINTER)
    b.emit(ir.Allocate(owner, Var("unused", ScalarType.POINTER), ZERO, False, b.span))
    b.fresh.add(owner)
    return owner


def size(b: Builder, owner: Expr) -> Expr:
    count = Var("length", ScalarType.I64, limits=(0, 1 << 47))
    b.emit(ir.Assign(count, ListField(owner, ScalarType.I64), b.span))
    return count


def array(b: Builder, owner: Expr, count: Expr) -> Array:
    """The first codes. It is valid until the buffer next grows."""
    data = b.read(ListField(owner, ScalarType.POINTER), "codes")
    return Array("text", CODE, owner, data, (count,), (integer(CODE.size),))


def code(b: Builder, run: Characters, index: Expr) -> Expr:
    codes = array(b, run.owner, plus(run.start, run.length))
    return cast(b.read(Load(codes, (plus(run.start, index),)), "code"), ScalarType.I64)


def append(b: Builder, owner: Expr, code: Expr) -> None:
    b.emit(ir.Append(owner, (cast(code, CODE),), b.span))


def repeat(b: Builder, count: Expr, step: Callable[[Expr], None]) -> None:
    """A loop that carries no variable, and does nothing where the builder's condition is false."""
    count = select(b.condition, count, ZERO)
    if isinstance(count, Const) and count.value <= _LONGEST_UNROLLED:
        for position in range(count.value):
            step(integer(position))
        return
    index = Var("i", ScalarType.I64)
    with b.nested() as body:
        step(index)
    b.emit(ir.For(index, ZERO, count, tuple(body), b.span, from_numpy=True, on_characters=True))


def extend(b: Builder, owner: Expr, run: Characters) -> None:
    repeat(b, run.length, lambda index: append(b, owner, code(b, run, index)))


def kept_in(b: Builder, store: Expr, run: Characters, *, is_addressed: bool) -> Expr:
    """Copies a string into a container's buffer, unless it lies there. Gives its start."""
    if not is_addressed:
        extend(b, store, run)
        return ZERO
    is_there, end = op("eq", run.owner, store), size(b, store)
    with b.only_if(negate(is_there)):
        extend(b, store, run)
    return select(is_there, run.start, end)


def require_addresses(b: Builder, items: ItemType) -> None:
    b.inference.addressed |= items.places


def has_addresses(b: Builder, items: ItemType) -> bool:
    """If a later use needs them after all, lowering starts over once it has seen every use."""
    if not items.places.isdisjoint(b.inference.addressed):
        require_addresses(b, items)
        return True

    def verify(_: ir.Program) -> list[str]:
        if not items.places.isdisjoint(b.inference.addressed):
            raise Retry
        return []

    b.input_objects.finalisers["end to end", items.places] = verify
    return False
