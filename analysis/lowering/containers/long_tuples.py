"""Tuples whose length is known only at run time: made, sliced, joined and compared.

A new one has a list of its own. In a container, or in a variable that holds tuples of other forms
too, it is a run of one list that lasts as long as the region.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, negate, op, plus, times
from autopar.analysis.lowering.containers import columns, prelude, strings
from autopar.analysis.lowering.core import control, list_storage, lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList, ListValue, ListView
from autopar.analysis.lowering.core.refusals import ContainerUse, IteratorUse, PythonObject
from autopar.analysis.lowering.core.registry import function, operator_rule
from autopar.analysis.lowering.core.values import (
    NONE,
    Characters,
    Compound,
    Indexed,
    OptionalValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    origin_of,
    parts_in,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python import iteration, operators
from autopar.analysis.lowering.python.python_numbers import COMPARISONS

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_MOST_POOLED_ITEMS = 1 << 25  # as those of dropped tuples keep their memory


@dataclass(frozen=True)
class _AnyLongTuple(ListView):
    takes_other_forms: ClassVar[bool] = True

    def describe(self) -> str:
        return "a tuple"

    def python_type(self, b: Builder) -> type:
        return tuple

    @property
    def is_immutable(self) -> bool:
        return True

    def converted(self, b: Builder, other: Value) -> Compound | None:
        unboxed = b.input_objects.unboxed(other)
        is_other = _is_tuple(b, unboxed) and not isinstance(unboxed, _PooledTuple)
        return _pooled(b, unboxed) if is_other else None


@dataclass(frozen=True)
class LongTuple(_AnyLongTuple):
    """The part is a list of its items."""

    @property
    def _items(self) -> ListValue:
        assert isinstance(self.parts[0], ListValue)
        return self.parts[0]

    def length(self, b: Builder) -> Expr:
        return lists.length(b, self._items)

    def item(self, b: Builder, index: Expr) -> Value:
        return lists.item(b, self._items, index)

    def as_item(self, b: Builder) -> Value | None:
        return _pooled(b, self)

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"tuple({boxer.source(self._items)})"


@dataclass(frozen=True)
class _PooledTuple(_AnyLongTuple):
    """The parts are its start in the pool, and its length."""

    def length(self, b: Builder) -> Expr:
        return columns.bounded(b, self.integer(1))

    def item(self, b: Builder, index: Expr) -> Value:
        return lists.item(b, _pool(b), plus(self.integer(0), index))

    def source(self, boxer: Boxer, number: Number) -> str:
        pool, start, length = _pool(boxer.b), number(self.integer(0)), number(self.integer(1))
        span = "slice" if pool.items.layout and pool.items.layout.kinds() else "range"
        return f"tuple({boxer.items_source(pool, f'{span}({start}, {start} + {length})')})"


def _pool(b: Builder) -> ListValue:
    if b.tuple_pool is None:
        with b.at_entry():
            b.tuple_pool = list_storage.new_at(b, "tuple pool")
    return b.tuple_pool


def _pooled(b: Builder, source: Value) -> _PooledTuple:
    pool = _pool(b)

    def add(given: Value) -> None:
        item = given if isinstance(given, OptionalValue) else b.input_objects.unboxed(given)
        for part in parts_in(item):
            is_plain = isinstance(part, Scalar | TupleValue | OptionalValue | Characters)
            if not (is_plain or part is NONE or strings.is_text(part)):
                raise ContainerUse(f"it keeps a tuple of any length that holds {part.describe()}")
        lists.append(b, pool, item)

    start = lists.length(b, pool)
    b.replay_unless(op("le", start, _MOST_POOLED_ITEMS), "its tuples have too many items in all")
    with b.input_objects.identities.copying(repeats=True), b.overhead_loops():
        # A variable that is None has no items to read.
        control.branch(b, b.condition, lambda: each_item(b, source, add), lambda: None)
    length = op("sub", lists.length(b, pool), start)
    origin = origin_of(_identified(b, source))
    return _PooledTuple((python_int(start), python_int(length)), origin=origin)


def each_item(b: Builder, source: Value, use: Callable[[Value], object]) -> None:
    def visit(item: Value) -> None:
        use(item)

    if isinstance(source, AnyList):
        items = lists.indexed(b, source)
        control.loop(b, items.length, [], lambda k: visit(items.item(k)), from_numpy=True)
    else:
        iteration.each(b, source, visit)


def _identified(b: Builder, given: Value) -> Value:
    return given.identified(b) if isinstance(given, ListView) else given


def is_long(b: Builder, value: Value) -> bool:
    """Whether it is a tuple whose items are reached by index, as those of a list are."""
    return isinstance(value, AnyList) and value.python_type(b) is tuple


def _is_tuple(b: Builder, value: Value) -> bool:
    return is_long(b, value) or (isinstance(value, TupleValue) and value.kind is tuple)


def _made(b: Builder, *sources: Value) -> Value:
    first, *rest = sources
    items = iteration.collect(b, first)
    for source in rest:
        iteration.extend(b, items, source)
    return b.input_objects.identities.named(LongTuple((items,)))


def _or_the_same(b: Builder, made: Value, is_same: Expr, given: Value) -> Value:
    """CPython gives the very operand, where the result would be a copy of that."""
    assert isinstance(made, LongTuple)
    origin = origin_of(b.input_objects.identities.named(_identified(b, given)))
    return control.choose(b, is_same, replace(made, origin=origin), made)


@function(tuple)
def _tuple(b: Builder, iterable: Value = TupleValue(()), /) -> Value:
    is_short = isinstance(iterable, TupleValue) and iterable.kind is tuple
    if is_short or isinstance(iterable, _AnyLongTuple):
        return iterable
    fact = "long tuple", b.span.route
    if fact not in b.inference.facts:
        try:
            return TupleValue(tuple(iteration.at_hand(b, iterable)))
        except (IteratorUse, PythonObject):
            b.refine_and_restart(fact)
    return iterable if is_long(b, b.input_objects.unboxed(iterable)) else _made(b, iterable)


def sliced(b: Builder, given: AnyList, key: SliceValue) -> Value:
    items = lists.indexed(b, given)
    start, step, count = indexing.slice_of(b, key, items.length)
    part = _made(b, Indexed(count, lambda k: items.item(plus(start, times(k, step)))))
    is_whole = op("and", op("eq", step, ONE), op("eq", count, items.length))
    return _or_the_same(b, part, is_whole, given)


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    operands = left, right
    if not (any(is_long(b, x) for x in operands) and all(_is_tuple(b, x) for x in operands)):
        return None
    lengths = [iteration.length(b, operand) for operand in operands]
    if action is operator.add:
        joined = _or_the_same(b, _made(b, left, right), op("eq", lengths[1], 0), left)
        return _or_the_same(b, joined, op("eq", lengths[0], 0), right)
    if action not in COMPARISONS:
        return None
    by_length = python_bool(COMPARISONS[action](*lengths))
    if any(isinstance(operand, TupleValue) and not operand.items for operand in operands):
        return by_length
    if action in (operator.eq, operator.ne):
        equal = operators.truth(b, prelude.run(b, prelude.are_equal, left, right))
        return python_bool(equal if action is operator.eq else negate(equal))
    at = scalars.as_index(b, prelude.run(b, prelude.first_difference, left, right))

    def by_items() -> Value:
        return operators.binary(b, action, *(iteration.indexed(b, x).item(at) for x in operands))

    return control.branch(b, op("le", 0, at), by_items, lambda: by_length)


def folded(b: Builder, items: Value, first: Expr, step: Callable[[Expr, Value], Expr]) -> Expr:
    """An int, to which each item of a tuple of either kind contributes in turn."""
    if isinstance(items, TupleValue):
        for item in items.items:
            first = step(first, item)
        return first
    total = b.hidden_key("hash", python_int(first))

    def add(item: Value) -> None:
        code = step(scalars.as_index(b, b.env[total]), item)
        b.env[total] = python_int(code)

    with b.overhead_loops():
        each = iteration.indexed(b, items)
        control.loop(b, each.length, [total], lambda k: add(each.item(k)), from_numpy=True)
    return scalars.as_index(b, b.env[total])
