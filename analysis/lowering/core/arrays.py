"""Materialisation of arrays: allocation, and loops that compute and assign their elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    dense_strides,
    disjoint,
    integer,
    op,
    product,
    select,
    substitute,
    times,
)
from autopar.analysis.ir.traversal import assigned, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import control, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, LazyArray, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Key, TupleValue, Value


def allocate(
    b: Builder,
    kind: ScalarType,
    shape: Sequence[Expr],
    order: Sequence[int] | None = None,
    *,
    zeroed: bool = False,
    name: str = "array",
) -> View:
    order = range(len(shape)) if order is None else order
    size: Expr = integer(kind.size)
    fits: Expr = TRUE
    for length in shape:
        fits, size = op("and", fits, op("mul_fits", size, length)), times(size, length)
    owner, data = Var(name, ScalarType.POINTER), Var(f"{name}_data", ScalarType.POINTER)
    b.emit(
        ir.Allocate(owner, data, select(fits, size, integer(ScalarType.I64.most)), zeroed, b.span)
    )
    b.fresh.add(owner)
    b.inputs.allocated.add(owner)
    array = Array(name, kind, owner, data, tuple(shape), dense_strides(kind, shape, order))
    return views.view_of(array, views.ranks_of(order))


def each_index(
    b: Builder,
    shape: Sequence[Expr],
    order: Sequence[int],
    visit: Callable[[Indices], object],
    carried: Sequence[Key] = (),
    fixed: Indices | None = None,
) -> None:
    """Loops over the axes in `order`, outermost first. Other axes keep their `fixed` index."""
    indices = list(fixed or [ZERO] * len(shape))
    if not order:
        visit(indices)
        return

    def inner(index: Expr) -> None:
        indices[order[0]] = index
        each_index(b, shape, order[1:], visit, carried, indices)

    control.loop(b, shape[order[0]], carried, inner, from_numpy=True)


def store(b: Builder, view: View, indices: Indices, value: Expr) -> None:
    b.emit(ir.Store(view.base, views.locate(view.axes, indices), value, b.span))


def fill(b: Builder, target: View, at: Callable[[Indices], Expr]) -> View:
    order = views.memory_order(target.ranks)
    each_index(b, target.shape, order, lambda indices: store(b, target, indices, at(indices)))
    return target


def copy(
    b: Builder, array: ArrayValue, order: Sequence[int] | None = None, name: str = "array"
) -> View:
    order = views.memory_order(array.ranks) if order is None else order
    target = allocate(b, array.kind, array.shape, order, name=name)
    return fill(b, target, lambda indices: views.element(b, array, indices))


def when_selected(
    b: Builder, mask: ArrayValue, indices: Indices, lower: Callable[[], None]
) -> None:
    control.branch(b, views.element(b, mask, indices), lower, lambda: None)


def gather(b: Builder, masked: Masked, name: str = "selected") -> View:
    source = masked.source
    owner = Var(name, ScalarType.POINTER)
    b.emit(ir.Allocate(owner, Var("unused", ScalarType.POINTER), ZERO, False, b.span))

    def visit(indices: Indices) -> None:
        # With the element at hand, appending it needs no branch.
        is_selected = views.element(b, masked.mask, indices)
        with b.only_if(is_selected):
            append = ir.Append(owner, (views.element(b, source, indices),), b.span)
        b.emit(ir.If(is_selected, (append,), (), b.span))

    each_index(b, source.shape, range(source.ndim), visit)
    data, length = (
        b.read(ir.ListField(owner, kind), name) for kind in (ScalarType.POINTER, ScalarType.I64)
    )
    array = Array(name, source.kind, owner, data, (length,), (integer(source.kind.size),))
    return views.view_of(array, (0,))


def in_memory(b: Builder, array: ArrayValue | Masked, name: str = "array") -> View:
    if isinstance(array, Masked):
        return gather(b, array, name)
    return array if isinstance(array, View) else copy(b, array, name=name)


def materialise(b: Builder, value: Value, name: str = "array") -> Value:
    """The value with every array in it computed, so that it can be kept."""
    if isinstance(value, LazyArray | Masked):
        return in_memory(b, value, name)
    if isinstance(value, TupleValue):
        value = replace(value, items=tuple(materialise(b, item, name) for item in value.items))
    return b.input_objects.identities.named(value)


def assign(b: Builder, target: View, source: ArrayValue, mask: ArrayValue | None = None) -> None:
    """Stores an array of the target's shape and kind, as if all of it had been read first."""
    order, is_private = views.memory_order(target.ranks), target.base.owner in b.inputs.allocated

    def write(array: ArrayValue, where: ArrayValue | None) -> None:
        def visit(indices: Indices) -> None:
            if where is None:
                store(b, target, indices, views.element(b, array, indices))
                return
            is_selected = views.element(b, where, indices)
            with b.only_if(is_selected):
                new = views.element(b, array, indices)
            if is_private:  # then later statements can take the element from a register
                old = views.element(b, target, indices)
                store(b, target, indices, b.let(select(is_selected, new, old)))
                return
            # Other threads may be writing the elements that are not selected.
            with b.nested() as storing:
                store(b, target, indices, new)
            b.emit(ir.If(is_selected, tuple(storing), (), b.span))

        each_index(b, target.shape, order, visit)

    def through_a_copy() -> None:
        write(copy(b, source, order), copy(b, mask, order) if mask else None)

    with b.nested() as direct:
        write(source, mask)
    is_safe = _is_safe_in_place(target, direct)
    if is_safe != TRUE:
        snapshots, direct = _with_snapshots(b, target, direct)
        b.body += snapshots
        is_safe = _is_safe_in_place(target, direct)
    control.branch(b, is_safe, lambda: b.body.extend(direct), through_a_copy)
    b.epoch += 1


def _with_snapshots(
    b: Builder, target: View, loops: list[ir.Stmt]
) -> tuple[list[ir.Stmt], list[ir.Stmt]]:
    """Copies first any row or column of the target that is broadcast over it. Gives both parts."""
    nest = [s for s in walk(loops) if isinstance(s, ir.For)]
    counters, varying = {loop.index for loop in nest}, assigned(loops)
    replaced: dict[ir.Stmt, ir.Stmt] = {}
    is_plain = len(nest) == target.ndim and not any(isinstance(s, ir.Check) for s in walk(loops))
    with b.nested() as snapshots:
        for s in nest[-1].body if is_plain else ():
            if (
                isinstance(s, ir.Assign)
                and isinstance(load := s.value, ir.Load)
                and load.array == target.base
            ):
                moving = [loop for loop in nest if loop.index in load.variables]
                if len(moving) == 1 < len(nest) and load.variables & varying <= counters:
                    replaced[s] = replace(s, value=_snapshot(b, load, moving[0]))
    return snapshots, list(rewrite(tuple(loops), lambda s: (replaced.get(s, s),)))


def _snapshot(b: Builder, load: ir.Load, loop: ir.For) -> ir.Load:
    line = allocate(b, load.kind, (loop.stop,), name="snapshot")
    fill(b, line, lambda indices: b.read(substitute(load, {loop.index: indices[0]})))
    return ir.Load(line.base, (loop.index,))


def _is_safe_in_place(target: View, loops: Sequence[ir.Stmt]) -> Expr:
    """Whether no element that the loops read is one that another iteration overwrites."""
    varying = assigned(loops)
    written = next(s for s in walk(loops) if isinstance(s, ir.Store) and s.array == target.base)
    conditions = []
    for load in (s.value for s in walk(loops) if isinstance(s, ir.Assign)):
        if not isinstance(load, ir.Load):
            continue
        if load.array != target.base:
            if any(part.variables & varying for part in load.array.parts):
                return FALSE
            conditions.append(disjoint(load.array, target.base))
            continue
        pairs = list(zip(load.indices, written.indices, strict=True))
        fixed = [(x, y) for x, y in pairs if not (x.variables | y.variables) & varying]
        if any(x != y for x, y in pairs if (x, y) not in fixed):
            conditions.append(any_of(op("ne", x, y) for x, y in fixed))
    return all_of(conditions)


def size_of(array: ArrayValue) -> Expr:
    return product(array.shape)


def as_copy(b: Builder, array: ArrayValue, order: Sequence[int] | None = None) -> LazyArray:
    """A new array with the same elements, to be computed when it is needed."""
    ranks = views.ranks_of(views.memory_order(array.ranks) if order is None else order)
    if isinstance(array, LazyArray):
        return replace(array, ranks=ranks, may_be_reversed=False)
    return views.lazy_array(b, array.kind, array.shape, ranks, lambda i: views.element(b, array, i))
