"""Lowering of dict and set construction, and of their methods."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import any_of, integer, op
from autopar.analysis.lowering.containers import classes, dict_reductions, hash_table, input_lists
from autopar.analysis.lowering.containers.hash_table import HashTable
from autopar.analysis.lowering.containers.input_dicts import Settings, constant_key
from autopar.analysis.lowering.containers.prelude import EMPTY
from autopar.analysis.lowering.core import control, lists, registry, scalars, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList, ListValue, ListView
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Closure,
    Compound,
    Constant,
    PyObjectValue,
    Record,
    TupleValue,
    Unrolled,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.python import iteration, operators, subscripts

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_NOTHING = TupleValue(())
_Aspect = Literal["keys", "values", "items"]


@dataclass(frozen=True)
class DictValue(Record):
    """A dict display whose keys are constant strings."""

    @classmethod
    def of(cls, b: Builder, items: Mapping[str, Value]) -> Record:
        return b.input_objects.note_made(
            cls(tuple(variables.storable(b, v, "item") for v in items.values()), tuple(items))
        )

    def describe(self) -> str:
        return "a dict"

    def length(self, b: Builder) -> Expr:
        return integer(len(self.names))

    def iterator(self, b: Builder) -> Value:
        return Unrolled(tuple(map(known, self.names)))

    def contains(self, b: Builder, item: Value) -> Expr:
        return any_of(operators.same_item(b, item, known(name)) for name in self.names)

    def lookup(self, b: Builder, key: Value, default: Value | None) -> Value:
        name = constant_key(key)
        if isinstance(name, str) and (found := self.items.get(name, default)):
            return found
        if default is None:
            b.replay_unless(self.contains(b, key), "a key is missing", raises=KeyError)
        result = default or self.parts[-1]
        for name, value in self.items.items():
            result = control.choose(b, operators.same_item(b, key, known(name)), value, result)
        return result

    def get_item(self, b: Builder, key: Value) -> Value:
        return self.lookup(b, key, None) if self.names else super().get_item(b, key)

    def source(self, boxer: Boxer, number: Number) -> str:
        entries = (f"{name!r}: {boxer.source(value, number)}" for name, value in self.items.items())
        return f"{{{', '.join(entries)}}}"


@method(DictValue, "get")
def _get_field(b: Builder, fields: DictValue, key: Value, default: Value = NONE, /) -> Value:
    return fields.lookup(b, key, variables.storable(b, default, "default"))


@method(DictValue, "items")
def _fields(b: Builder, fields: DictValue) -> Value:
    return Unrolled(tuple(TupleValue((known(name), v)) for name, v in fields.items.items()))


def _method(*kinds: type) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Registers a method, named as its handler is, that only some of the containers have."""

    def register(handler: Callable[..., Value]) -> Callable[..., Value]:
        name = handler.__name__.lstrip("_")

        def checked(b: Builder, table: HashTable, /, *arguments: Value) -> Value:
            if table.kind not in kinds:
                table.attribute(b, name)
            if table.is_marked(b, hash_table.FROZEN):
                raise ContainerUse("it changes a frozenset")
            return registry.apply(handler, name, b, [table, *arguments], {})

        method(HashTable, name)(checked)
        return handler

    return register


_DICTS = (dict, defaultdict, Counter)


@dataclass(frozen=True)
class _DictView(Compound):
    aspect: _Aspect

    @property
    def table(self) -> HashTable:
        assert isinstance(self.parts[0], HashTable)
        return self.parts[0]

    def describe(self) -> str:
        return f"the {self.aspect} of a dict"

    def length(self, b: Builder) -> Expr:
        return self.table.length(b)

    def contains(self, b: Builder, item: Value) -> Expr:
        return self.table.contains(b, item) if self.aspect == "keys" else super().contains(b, item)

    def iterator(self, b: Builder) -> Value:
        _, _, keys, values, _ = self.table.lists
        sources = {"keys": [keys], "values": [values], "items": [keys, values]}[self.aspect]

        def item(entry: Expr) -> Value:
            parts = tuple(lists.item(b, source, entry) for source in sources)
            return TupleValue(parts) if len(parts) > 1 else parts[0]

        return self.table.entries(b, item)


@_method(*_DICTS)
def _keys(b: Builder, table: HashTable) -> Value:
    return _DictView((table,), "keys")


@_method(*_DICTS)
def _values(b: Builder, table: HashTable) -> Value:
    return _DictView((table,), "values")


@_method(*_DICTS)
def _items(b: Builder, table: HashTable) -> Value:
    return _DictView((table,), "items")


@dataclass(frozen=True)
class _RowOrNothing(ListView):
    """What `get(key, [])` gives, for reading. Its parts: the entry, values and default."""

    def describe(self) -> str:
        return "a list that may be a dict's default"

    def python_type(self, b: Builder) -> type:
        return Iterable

    def storage(self) -> tuple[ListValue, ...]:
        values = self.parts[1]
        return (values.data,) if isinstance(values, ListValue) and values.data else ()

    def _row(self, b: Builder) -> AnyList:
        values = self.parts[1]
        assert isinstance(values, ListValue)
        row = b.input_objects.unboxed(lists.item(b, values, self.integer(0)))
        assert isinstance(row, AnyList)
        return row

    def length(self, b: Builder) -> Expr:
        b.replay_unless(op("eq", iteration.length(b, self.parts[2]), 0), "a default has items")
        is_found = op("ne", self.integer(0), EMPTY)
        count = control.branch(
            b, is_found, lambda: python_int(lists.length(b, self._row(b))), lambda: known(0)
        )
        return scalars.as_index(b, count)

    def item(self, b: Builder, index: Expr) -> Value:
        return lists.item(b, self._row(b), index)


@_method(*_DICTS)
def _get(b: Builder, table: HashTable, key: Value, default: Value = NONE) -> Value:
    probe, default = table.seek(b, key), variables.storable(b, default, "default")
    found = partial(table.value_at, b, probe.entry)
    values = table.lists[3]
    is_empty_tuple = isinstance(default, TupleValue) and not default.items
    if (is_empty_tuple or isinstance(default, ListValue)) and values.items.layout:
        with b.nested():
            gives_list = isinstance(b.input_objects.unboxed(found()), AnyList)
        if gives_list:
            return _RowOrNothing((python_int(probe.entry), values, default))
    return control.branch(b, probe.is_found, found, lambda: default)


@_method(*_DICTS)
def _setdefault(b: Builder, table: HashTable, key: Value, default: Value = NONE) -> Value:
    return table.value_or_add(b, key, lambda: default)


@_method(*_DICTS)
def _pop(b: Builder, table: HashTable, key: Value, default: Value | None = None) -> Value:
    probe = table.seek(b, key)

    def take() -> Value:
        value = table.value_at(b, probe.entry)
        table.remove(b, probe.entry)
        return value

    if default is None:
        table.require(b, probe)
        return take()
    fallback = variables.storable(b, default, "default")
    return control.branch(b, probe.is_found, take, lambda: fallback)


@_method(set, *_DICTS)
def _clear(b: Builder, table: HashTable) -> Value:
    if table.kind is set:
        table.lose_order(b)
    table.clear(b)
    return NONE


@_method(set, *_DICTS)
def _copy(b: Builder, table: HashTable) -> Value:
    if table.kind is set:
        return make(set, b, table)
    copy = hash_table.new(b, table.kind, table.factory)
    _fill(b, copy, _items(b, table))
    return copy


@_method(set)
def _add(b: Builder, table: HashTable, item: Value) -> Value:
    probe = table.seek(b, item)

    def add() -> None:
        table.add(b, probe, None)

    return control.branch(b, probe.is_found, lambda: None, add)


@_method(set)
def _discard(b: Builder, table: HashTable, item: Value) -> Value:
    probe = table.seek(b, item)
    return control.branch(b, probe.is_found, lambda: table.remove(b, probe.entry), lambda: None)


@_method(set)
def _remove(b: Builder, table: HashTable, item: Value) -> Value:
    probe = table.seek(b, item)
    table.require(b, probe)
    table.remove(b, probe.entry)
    return NONE


def _fill(b: Builder, table: HashTable, pairs: Value) -> None:
    def put(pair: Value) -> None:
        key, value = iteration.unpack(b, variables.storable(b, pair, "item"), 2)
        table.set_item(b, key, value)

    iteration.each(b, pairs, put)


@_method(set, *_DICTS)
def _update(b: Builder, table: HashTable, other: Value) -> Value:
    source = b.input_objects.unboxed(other)
    if isinstance(source, Settings):
        b.input_objects.copy_in(source.pyobject)
    is_mapping = isinstance(source, HashTable | DictValue) or classes.class_of(b, source) is dict
    is_set = isinstance(source, input_lists.InputSet)
    if table.updated(b, operator.or_, source):  # both are sets
        return NONE
    # A dict takes whatever has `keys` for a mapping, whichever way that iterates.
    may_map = not is_mapping and table.kind is not set
    has_keys = may_map and hasattr(classes.class_of(b, other), "keys")
    is_unordered = is_set and table.kind is not Counter
    if (is_mapping and table.kind in (set, Counter)) or is_unordered or has_keys:
        raise ContainerUse(f"it updates {table.describe()} from {source.describe()}")

    def count(into: HashTable, item: Value) -> None:
        into.set_item(b, item, operators.binary(b, operator.add, into.get_item(b, item), known(1)))

    def add(item: Value) -> None:
        _add(b, table, item)

    if table.kind is set:
        iteration.each(b, source, add)
    elif table.kind is Counter:
        if not dict_reductions.counted(b, table, source, count, int):
            iteration.each(b, source, partial(count, table))
    else:
        _fill(
            b,
            table,
            b.call(subscripts.get_attribute(b, source, "items"), [], {}) if is_mapping else source,
        )
    return NONE


def make(kind: type, b: Builder, contents: Value = _NOTHING, /) -> Value:
    table = hash_table.new(b, kind)
    _update(b, table, contents)
    return table


def display(b: Builder, pairs: tuple[TupleValue, ...]) -> Value:
    names = [constant_key(pair.items[0]) for pair in pairs]
    fields = {
        name: pair.items[1]
        for name, pair in zip(names, pairs, strict=True)
        if isinstance(name, str)
    }
    if pairs and len(fields) == len(pairs):
        return DictValue.of(b, fields)
    return make(dict, b, Unrolled(pairs))


for _kind in (dict, set, Counter):
    function(_kind)(partial(make, _kind))


@function(dict.fromkeys)
def _fromkeys(b: Builder, keys: Value, value: Value = NONE, /) -> Value:
    table, shared = hash_table.new(b, dict), variables.storable(b, value, "value")
    iteration.each(b, keys, lambda key: table.set_item(b, key, shared))
    return table


@_method(Counter)
def _most_common(b: Builder, table: HashTable, n: Value = NONE) -> Value:
    by_count = b.call(Constant(operator.itemgetter), [known(1)], {})
    ordered = b.call(
        Constant(sorted), [_items(b, table)], {"key": by_count, "reverse": known(True)}
    )
    if n is NONE:
        return ordered
    items = iteration.indexed(b, ordered)
    return iteration.collect(
        b, replace(items, length=b.op("min", items.length, scalars.as_index(b, n)))
    )


@function(defaultdict)
def _defaultdict(b: Builder, factory: Value, /) -> Value:
    b.visitor.require_callable(b, factory)
    if not isinstance(factory, Constant | PyObjectValue | Closure):
        raise ContainerUse(f"the factory of a defaultdict is {factory.describe()}")
    return hash_table.new(b, defaultdict, factory)
