"""Lowering of list methods, `sorted`, `bisect` and `heapq`."""

from __future__ import annotations

import bisect
import heapq
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, is_nan, minus, negate, op, plus, times
from autopar.analysis.lowering.containers import long_tuples, prelude, strings
from autopar.analysis.lowering.containers.prelude import run
from autopar.analysis.lowering.core import control, lists, scalars, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList, ListValue
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, method, operator_rule
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Indexed,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python import iteration, operators

_NO = known(False)


def as_list(b: Builder, value: Value) -> AnyList:
    unboxed = b.input_objects.unboxed(value)
    if not isinstance(unboxed, AnyList) or unboxed.python_type(b) is not list:
        raise ContainerUse(f"it needs a list here, and has {value.describe()}")
    return unboxed


@method(AnyList, "append")
def _append(b: Builder, items: AnyList, item: Value, /) -> Value:
    lists.append(b, items, item)
    return NONE


@method(AnyList, "extend")
def _extend(b: Builder, items: AnyList, iterable: Value, /) -> Value:
    iteration.extend(b, items, iterable)
    return NONE


@method(AnyList, "copy")
def _copy(b: Builder, items: AnyList) -> Value:
    return _copied(b, as_list(b, items))


def _copied(b: Builder, items: Value) -> ListValue:
    """A new list, of items that are all at hand and are taken once each."""
    with b.input_objects.identities.copying(repeats=False):
        return iteration.collect(b, items)


@method(AnyList, "clear")
def _clear(b: Builder, items: AnyList) -> Value:
    lists.shorten(b, items, ZERO)
    return NONE


@method(AnyList, "pop")
def _pop(b: Builder, items: AnyList, index: Value | None = None, /) -> Value:
    count, kind = lists.length(b, items), known(items.python_type(b))
    b.require(op("lt", 0, count), lambda empty: empty().pop(), kind, raises=IndexError)
    if index is None:
        item = lists.item(b, items, minus(count, 1))
        lists.shorten(b, items, minus(count, 1))
        return item
    at = indexing.position(b, scalars.as_index(b, index), count, lambda *_: [0].pop(1))
    item = lists.item(b, as_list(b, items), at)
    run(b, prelude.close_gap, items, python_int(at), known(1))
    return item


@method(AnyList, "insert")
def _insert(b: Builder, items: AnyList, index: Value, item: Value, /) -> Value:
    count = lists.length(b, as_list(b, items))
    at = b.op("min", b.op("max", op("wrap", scalars.as_index(b, index), count), 0), count)
    return run(b, prelude.insert, items, python_int(at), item)


@method(AnyList, "index")
def _index(b: Builder, items: AnyList, item: Value, /) -> Value:
    at = run(b, prelude.position_of, items, item)
    b.replay_unless(op("le", 0, scalars.as_index(b, at)), "a list lacks the item that is sought")
    return at


@method(AnyList, "remove")
def _remove(b: Builder, items: AnyList, item: Value, /) -> Value:
    return run(b, prelude.close_gap, items, _index(b, items, item), known(1))


@method(AnyList, "count")
def _count(b: Builder, items: AnyList, item: Value, /) -> Value:
    return run(b, prelude.count_of, items, item)


@method(AnyList, "reverse")
def _reverse(b: Builder, items: AnyList) -> Value:
    return run(b, prelude.reverse, items)


def _is_list(b: Builder, value: Value) -> bool:
    return isinstance(value, AnyList) and value.python_type(b) is list


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if action is operator.mul and _is_list(b, right):
        left, right = right, left
    if not _is_list(b, left):
        return None
    if action is operator.mul and isinstance(right, Scalar) and right.types == (int,):
        return _repeated(b, as_list(b, left), right.expr)
    if action is operator.add and _is_list(b, right):
        joined = _copied(b, left)
        iteration.extend(b, joined, right)
        return joined
    if action in (operator.eq, operator.ne) and _is_list(b, right):
        equal = operators.truth(b, run(b, prelude.are_equal, left, right))
        return python_bool(equal if action is operator.eq else negate(equal))
    return None


def _repeated(b: Builder, items: AnyList, count: Expr) -> Value:
    repeated = lists.new(b, "repeated")
    with b.input_objects.identities.copying(repeats=True):
        control.loop(b, count, [], lambda _: iteration.extend(b, repeated, items), from_numpy=True)
    return repeated


def set_slice(b: Builder, items: AnyList, key: SliceValue, value: Value) -> None:
    new = lists.indexed(b, iteration.collect(b, value))
    if key == indexing.WHOLE_AXIS and isinstance(items, ListValue):
        lists.shorten(b, items, ZERO)
        iteration.extend(b, items, new)
        return
    start, step, count = indexing.slice_of(b, key, lists.length(b, items))
    b.replay_unless(op("eq", count, new.length), "a slice of a list is given another length")
    control.loop(
        b, count, [], lambda k: lists.put(b, items, plus(start, times(k, step)), new.item(k))
    )


def delete(b: Builder, items: AnyList, key: Value) -> None:
    length = lists.length(b, as_list(b, items))
    if isinstance(key, SliceValue):
        start, step, count = indexing.slice_of(b, key, length)
        if step != ONE:
            raise ContainerUse("it deletes a slice with a step")
    else:
        index = scalars.as_index(b, key)
        start = indexing.position(b, index, length, lambda *_: operator.delitem([0], 1))
        count = ONE
    run(b, prelude.close_gap, items, python_int(start), python_int(count))


def _orderable(b: Builder, key: Value) -> Value:
    """A sort key that has a total order, so that every stable sort gives the same result."""
    key = b.input_objects.unboxed(key)
    if isinstance(key, TupleValue):
        return TupleValue(tuple(_orderable(b, part) for part in key.items))
    if isinstance(key, Scalar):
        b.replay_unless(negate(is_nan(key.expr)), "NaN is sorted")
    elif long_tuples.is_long(b, key):
        long_tuples.each_item(b, key, partial(_orderable, b))
    elif not strings.is_text(key):
        raise ContainerUse(f"it sorts by {key.describe()}")
    return key


def _before_objects(b: Builder, key: Value) -> Value | None:
    """The items of a tuple that come before its first object or list, if it has one."""
    key = b.input_objects.unboxed(key)
    items = key.items if isinstance(key, TupleValue) else ()
    end = next((k for k in range(1, len(items)) if operators.is_unordered(b, items[k])), None)
    return TupleValue(items[:end]) if end else None


def _in_order(b: Builder, iterable: Value, key: Value, reverse: Value) -> Indexed:
    """The items, sorted. Only their keys and positions are moved about."""
    is_reversed = bool(scalars.as_constant(b, reverse))
    source = b.input_objects.unboxed(iterable)
    unordered = source.in_any_order(b) if isinstance(source, Compound) and key is NONE else None
    is_list = isinstance(source, ListValue)
    items = iteration.indexed(b, source if is_list else iteration.collect(b, unordered or source))
    records, spare = lists.new(b, "keys"), lists.new(b, "spare keys")
    spare = replace(spare, characters=records.characters)  # so that merging copies no string
    prefixes: list[Value | None] = []

    def add(position: Expr) -> None:
        item = items.item(position)
        whole = item if key is NONE else variables.storable(b, b.call(key, [item], {}), "key")
        prefixes.append(_before_objects(b, whole))
        rank = _orderable(b, prefixes[-1] or whole)
        for target in (records, spare):
            lists.append(b, target, TupleValue((rank, python_int(position))))

    control.loop(b, items.length, [], add, from_numpy=key is NONE)
    if is_reversed:
        run(b, prelude.reverse, records)
    ordered = as_list(b, run(b, prelude.sort_by_first, records, spare))
    if any(prefixes):  # with no tie, no comparison would have come to the objects
        has_ties = operators.truth(b, run(b, prelude.has_ties, ordered))
        b.replay_unless(negate(has_ties), operators.TIE)

    def item(position: Expr) -> Value:
        record = lists.item(
            b, ordered, minus(items.length, plus(position, 1)) if is_reversed else position
        )
        assert isinstance(record, TupleValue)
        return items.item(scalars.as_index(b, record.items[1]))

    return Indexed(items.length, item)


@function(sorted)
def _sorted(b: Builder, iterable: Value, /, *, key: Value = NONE, reverse: Value = _NO) -> Value:
    return _copied(b, _in_order(b, iterable, key, reverse))


@method(AnyList, "sort")
def _sort(b: Builder, items: AnyList, *, key: Value = NONE, reverse: Value = _NO) -> Value:
    ordered = _in_order(b, _copied(b, as_list(b, items)), key, reverse)
    control.loop(
        b, ordered.length, [], lambda k: lists.put(b, items, k, ordered.item(k)), from_numpy=True
    )
    return NONE


def _bisect(
    goes_right: bool,
    b: Builder,
    a: Value,
    x: Value,
    lo: Value = known(0),
    hi: Value = NONE,
    *,
    key: Value = NONE,
) -> Value:
    items = variables.storable(b, a, "items")
    count, low = iteration.length(b, items), scalars.as_index(b, lo)
    high = count if hi is NONE else scalars.as_index(b, hi)
    is_inside = op("and", op("le", 0, low), op("and", op("le", 0, high), op("le", high, count)))
    b.replay_unless(is_inside, "the bounds of a search lie outside its list")
    return run(
        b, prelude.bisect, items, x, python_int(low), python_int(high), key, known(goes_right)
    )


def _insort(goes_right: bool, b: Builder, a: Value, x: Value, *, key: Value = NONE) -> Value:
    items, wanted = as_list(b, a), x if key is NONE else b.call(key, [x], {})
    return run(b, prelude.insert, items, _bisect(goes_right, b, items, wanted, key=key), x)


FUNCTIONS.update(
    {
        bisect.bisect_left: partial(_bisect, False),
        bisect.bisect_right: partial(_bisect, True),
        bisect.insort_left: partial(_insort, False),
        bisect.insort_right: partial(_insort, True),
    }
)


def _require_items(b: Builder, heap: AnyList) -> None:
    b.require(
        op("lt", 0, lists.length(b, heap)), lambda: heapq.heappop(list[int]()), raises=IndexError
    )


@function(heapq.heappush)
def _heappush(b: Builder, heap: Value, item: Value, /) -> Value:
    items = as_list(b, heap)
    last = python_int(lists.length(b, items))
    lists.append(b, items, item)
    return run(b, prelude.rise, items, known(0), last)


@function(heapq.heappop)
def _heappop(b: Builder, heap: Value, /) -> Value:
    _require_items(b, as_list(b, heap))
    return run(b, prelude.pop_least, heap)


@function(heapq.heapify)
def _heapify(b: Builder, heap: Value, /) -> Value:
    return run(b, prelude.heapify, as_list(b, heap))


@function(heapq.heapreplace)
def _heapreplace(b: Builder, heap: Value, item: Value, /) -> Value:
    items = as_list(b, heap)
    _require_items(b, items)
    least = lists.item(b, items, ZERO)
    lists.put(b, items, ZERO, item)
    run(b, prelude.sink, items, known(0))
    return least


@function(heapq.heappushpop)
def _heappushpop(b: Builder, heap: Value, item: Value, /) -> Value:
    items, item = as_list(b, heap), variables.storable(b, item, "item")

    def with_items() -> Value:
        is_less = operators.binary(b, operator.lt, lists.item(b, items, ZERO), item)
        exchange = partial(_heapreplace, b, items, item)
        return control.branch(b, operators.truth(b, is_less), exchange, lambda: item)

    return control.branch(b, op("lt", 0, lists.length(b, items)), with_items, lambda: item)
