"""List storage: a growable buffer of records of machine scalars, packed with no padding."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from autopar.analysis import ir
from autopar.analysis.ir import Array, Expr, ListField, Load, Var
from autopar.analysis.ir.algebra import FALSE, ZERO, integer, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import text_storage
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.layouts import (
    as_stored,
    holds_characters,
    is_plain_data,
    layout_of,
    widen,
)
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, Nesting, RowPool
from autopar.analysis.lowering.core.refusals import ContainerUse, MixedTypes, TooLarge
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import MAKES_TEXT, PyObjectValue, Value, parts_in

_DEEPEST = 4


def new(b: Builder, *distinction: Hashable) -> ListValue:
    return new_at(b, (b.span.route, *distinction))


def new_at(b: Builder, place: Hashable, depth: int = 1) -> ListValue:
    """The lists made at one place hold items of one layout, in every attempt at lowering."""
    if depth > _DEEPEST:
        raise TooLarge(f"its lists nest more than {_DEEPEST} deep")
    owner, nesting = buffer(b, "list"), b.inference.nestings.get(place)
    items = ItemType(frozenset({place}), b.inference.item_layouts.get(place), nesting=nesting)
    b.fresh.add(owner)
    items.has_characters = MAKES_TEXT in b.inference.facts
    characters = text_storage.new(b) if items.has_characters else None
    if nesting is None:
        return ListValue(owner, items, characters=characters)
    if nesting is Nesting.RAGGED and place in b.inference.pooled:
        pool = _pool_named(b, b.inference.pooled[place], depth)
        extents, data = pool.extents, pool.data
    else:
        extents, data = buffer(b, "extents"), new_at(b, (place, "inner"), depth + 1)
    items.inner = data.items
    return ListValue(owner, items, extents, data, characters)


def _pool_named(b: Builder, name: Hashable, depth: int) -> RowPool:
    if name not in b.row_pools:
        with b.at_entry():
            data = new_at(b, (name, "inner"), depth + 1)
            b.row_pools[name] = RowPool(buffer(b, "extents"), data, buffer(b, "longest"))
    return b.row_pools[name]


def pool_of(b: Builder, items: ListValue) -> RowPool | None:
    """The pool in which the list surely keeps its rows."""
    name, *others = {b.inference.pooled.get(place) for place in items.items.places}
    is_pooled = items.items.nesting is Nesting.RAGGED and not others
    return b.row_pools.get(name) if is_pooled else None


def pool_mates(b: Builder, *lists: ListValue) -> frozenset[Hashable]:
    """Their places, and those of all the lists that may hold a row of theirs."""
    pooled, places = b.inference.pooled, [p for items in lists for p in items.items.places]
    names = {pooled[place] for place in places if place in pooled}
    return frozenset(places).union(place for place, name in pooled.items() if name in names)


def share_rows(b: Builder, first: ListValue, second: ListValue) -> None:
    """Starts over unless the two keep their rows in one pool."""
    pool, inference = pool_of(b, first), b.inference
    if pool and pool is pool_of(b, second):
        return
    for items in (first.items, second.items):
        # A pool would make that loop serial. The next region can take its rows as inputs.
        if items.nesting is not Nesting.RAGGED and items.places & b.changed_by_loops:
            raise ContainerUse(
                "it moves inner lists between containers, after a loop has made them"
            )
    places, own = pool_mates(b, first, second), next(iter(first.items.places))
    inference.pooled.update(dict.fromkeys(places, inference.pooled.get(own, own)))
    inference.nestings.update(dict.fromkeys(places, Nesting.RAGGED))
    raise Retry


def buffer(b: Builder, name: str) -> Var:
    owner = Var(name, ScalarType.POINTER)
    b.emit(ir.Allocate(owner, Var("unused", ScalarType.POINTER), ZERO, False, b.span))
    return owner


def count_in(b: Builder, owner: Expr) -> Expr:
    if owner in b.moved:
        raise ContainerUse("a list is used after it has been put in a container")
    count = Var("length", ScalarType.I64, limits=(0, 1 << 47))
    b.emit(ir.Assign(count, ListField(owner, ScalarType.I64), b.span))
    return count


def set_count(b: Builder, owner: Expr, count: Expr) -> None:
    """Takes no memory, so that a buffer with no items can serve as a counter."""
    b.emit(ir.Resize(owner, count, 0, b.span))


def fields_of(b: Builder, items: ListValue, value: Value, *, is_last: bool = False) -> list[Expr]:
    """The value as a record of this list. If the list's records are too narrow, starts over.

    One that `is_last` must be appended next, and just once.
    """
    if items.owner in b.moved:
        raise ContainerUse("a list is changed after it has been put in a container")
    given, held = layout_of(b, value, 0), items.items.layout
    if not is_plain_data(given):
        for part in parts_in(value):
            if isinstance(part, PyObjectValue):
                b.heap.wish_for_rows(part)
        raise ContainerUse(f"it puts {value.describe()} in a container")
    needed = as_stored(widen(b, held, given) if held else given)
    if not is_plain_data(needed):
        raise MixedTypes(f"a container holds {value.describe()} among items of another form")
    b.inference.item_layouts.update(dict.fromkeys(items.items.places, needed))
    if holds_characters(needed):
        b.refine_and_restart(MAKES_TEXT)
    if needed != held and (held or items.items.was_read):
        raise Retry
    items.items.layout = needed
    if not is_last:
        text_storage.require_addresses(b, items.items)
    if items.characters and holds_characters(needed):
        is_addressed = text_storage.has_addresses(b, items.items)
        needed = as_stored(needed, items.characters, is_addressed=is_addressed)
    b.heap.note_link(items.owner, value)
    return needed.flatten(b, value)


def append_to(b: Builder, owner: Expr, fields: Sequence[Expr]) -> None:
    # A record of constants still takes a byte, so that there is something to count.
    b.emit(ir.Append(owner, tuple(fields) or (FALSE,), b.span))


def append(b: Builder, items: ListValue, fields: Sequence[Expr]) -> None:
    append_to(b, items.owner, fields)
    if items.owner not in b.filling:  # else no loop can be running over it yet
        b.resized.append(items.items)
    b.changed.append(items.items)


def arrays_in(b: Builder, owner: Expr, kinds: Sequence[ScalarType], count: Expr) -> list[Array]:
    """One array for each field of the records. They are valid until the buffer next grows."""
    data = b.read(ListField(owner, ScalarType.POINTER), "items")
    stride = (integer(sum(kind.size for kind in kinds)),)
    found, offset = [], 0
    for kind in kinds:
        start = op("offset", data, integer(offset))
        found.append(Array("list", kind, owner, start, (count,), stride))
        offset += kind.size
    return found


def columns(b: Builder, items: ListValue) -> list[Array]:
    items.items.was_read = True
    if items.items.layout is None:
        b.replay_unless(FALSE, "an item is taken from a container that nothing was put in")
        raise PathEnded
    return arrays_in(b, items.owner, items.items.layout.kinds(), count_in(b, items.owner))


def load(b: Builder, items: ListValue, arrays: Sequence[Array], indices: tuple[Expr, ...]) -> Value:
    layout = items.items.layout
    assert layout
    text_storage.require_addresses(b, items.items)
    layout = as_stored(layout, items.characters) if items.characters else layout
    return layout.rebuild(iter([b.read(Load(a, indices), "item") for a in arrays]))


def store(
    b: Builder, arrays: Sequence[Array], indices: tuple[Expr, ...], fields: Sequence[Expr]
) -> None:
    for array, field in zip(arrays, fields, strict=True):
        b.emit(ir.Store(array, indices, field, b.span))
