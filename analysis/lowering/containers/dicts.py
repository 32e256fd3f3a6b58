"""Making dicts and sets, their methods, and those that a region is given."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from autopar.analysis.algebra import FALSE, TRUE, any_of, integer, op
from autopar.analysis.ir import Const, Expr
from autopar.analysis.lowering import (
    control,
    iteration,
    library,
    lists,
    operators,
    packed,
    scalars,
)
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.containers import columns, elements, hashed, objects, tallies
from autopar.analysis.lowering.containers.columns import Place
from autopar.analysis.lowering.containers.hashed import Hashed
from autopar.analysis.lowering.containers.outside import ITEMS, OPENERS, RESIDENTS, Resident
from autopar.analysis.lowering.containers.routines import EMPTY
from autopar.analysis.lowering.inputs import Path
from autopar.analysis.lowering.library import function, method
from autopar.analysis.lowering.values import (
    NONE,
    AnyList,
    Closure,
    Compound,
    Host,
    Known,
    ListValue,
    ListView,
    Method,
    PathEnded,
    Record,
    Scalar,
    TupleValue,
    Unrolled,
    Unsupported,
    Value,
    known,
    python_int,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.outcomes import Number, Packer

_NOTHING = TupleValue(())
_Aspect = Literal["keys", "values", "items"]


def _constant_key(key: Value) -> str | int | None:
    match key:
        case Known(name) if type(name) is str:
            return name
        case Scalar(Const(_, number), types) if types == (int,):
            return int(number)
    return None


@dataclass(frozen=True)
class DictValue(Record):
    """A dict display whose keys are constant strings."""

    @classmethod
    def of(cls, b: Builder, items: Mapping[str, Value]) -> Record:
        return b.outside.note_made(
            cls(tuple(b.keepable(v, "item") for v in items.values()), tuple(items))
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
        name = _constant_key(key)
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

    def source(self, packer: Packer, number: Number) -> str:
        entries = (
            f"{name!r}: {packer.source(value, number)}" for name, value in self.items.items()
        )
        return f"{{{', '.join(entries)}}}"


@method(DictValue, "get")
def _get_field(b: Builder, fields: DictValue, key: Value, default: Value = NONE, /) -> Value:
    return fields.lookup(b, key, b.keepable(default, "default"))


@method(DictValue, "items")
def _fields(b: Builder, fields: DictValue) -> Value:
    return Unrolled(tuple(TupleValue((known(name), v)) for name, v in fields.items.items()))


@dataclass(frozen=True)
class Settings(Compound):
    """A dict from outside, read and assigned by constant keys. Any other use copies it in."""

    @property
    def host(self) -> Host:
        assert isinstance(self.parts[0], Host)
        return self.parts[0]

    def describe(self) -> str:
        return "a dict"

    def name_of(self, b: Builder, key: Value) -> str | int:
        name = _constant_key(key)
        if name is None:
            b.outside.move_in(self.host)
        assert name is not None
        return name

    def length(self, b: Builder) -> Expr:
        host = b.outside.canonical(self.host)
        b.outside.touch(ITEMS, host.path)
        return columns.size(b, b.inputs.derive(len, Path(host.path), is_quick=True))

    def iterator(self, b: Builder) -> Value:
        self.name_of(b, NONE)
        return super().iterator(b)

    def contains(self, b: Builder, item: Value) -> Expr:
        name, host = self.name_of(b, item), b.outside.canonical(self.host)
        b.outside.touch(ITEMS, host.path)
        b.inputs.guard(f"{name!r} {'in' if name in host.sample else 'not in'} {host.path}")
        b.inputs.shared_reads += 1
        return TRUE if name in host.sample else FALSE

    def get_item(self, b: Builder, key: Value) -> Value:
        return objects.host_item(b, self.host, self.name_of(b, key)) or self._missing(b)

    def _missing(self, b: Builder) -> Value:
        b.replay_unless(FALSE, "a key is missing", raises=KeyError)
        raise PathEnded

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        name = self.name_of(b, key)
        if name not in self.host.sample:
            b.outside.move_in(self.host)
        objects.set_host_item(b, self.host, name, value)

    def delete_item(self, b: Builder, key: Value) -> None:
        b.outside.move_in(self.host)

    def attribute(self, b: Builder, name: str) -> Value:
        b.outside.move_in(self.host)
        return super().attribute(b, name)


@method(Settings, "get")
def _get_setting(b: Builder, settings: Settings, key: Value, default: Value = NONE, /) -> Value:
    return objects.host_item(b, settings.host, settings.name_of(b, key)) or default


def _open(b: Builder, host: Host) -> Value | None:
    if type(host.sample) in (set, frozenset, Counter, defaultdict):
        b.outside.move_in(host)
    return Settings((host,)) if type(host.sample) is dict else None


def _resident(b: Builder, host: Host) -> Resident:
    root, kind, path = columns.column_of(b, host), type(host.sample), host.path
    is_set = kind in (set, frozenset)
    factory: Value = NONE
    if kind is defaultdict:
        factory = b.inputs.fetch(f"{path}.default_factory", host.sample.default_factory, "factory")
    changed = len(b.changed)
    table = hashed.new(
        b, set if is_set else kind, factory, lambda role: packed.new_at(b, (role, root))
    )
    keys = root.then("items")
    columns.number_the_strings(b, keys)

    def add(place: Place, value: Value) -> None:
        key = value if is_set else elements.load(b, keys, place)
        table.add(b, table.absent(b, key), None if is_set else value)

    columns.touch(b, root, ITEMS)
    columns.charge(b, root, _NANOSECONDS_AN_ENTRY)
    rows = elements.copy_in(b, keys if is_set else root.then("values"), add)
    del b.changed[changed:]

    def hand_back(packer: Packer, is_changed: bool) -> None:
        if is_changed and kind is frozenset:
            raise Unsupported("it changes a frozenset")
        values = None
        if not is_set and (is_changed or rows):
            values = elements.hand_back_items(packer, table.lists[3], rows, is_changed)
            packer.define(packer.once(table.lists[3].owner, values))
        if is_changed:
            contents = packer.define(table.contents_source(packer, values))
            refill = (
                [f"{path}.update({contents})"]
                if is_set
                else [f"{path}.clear()", f"dict.update({path}, {contents})"]
            )
            packer.definitions += refill
        packer.define(packer.once(table.lists[0].owner, path))

    return Resident(table, table.lists, elements.holders_of(host, rows), hand_back)


# Building the index is native work, which the cost model would otherwise take for a gain.
_NANOSECONDS_AN_ENTRY = 500

OPENERS.append(_open)
RESIDENTS.update(dict.fromkeys((dict, set, frozenset, Counter, defaultdict), _resident))


def _method(*kinds: type) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Registers a method, named as its handler is, that only some of the containers have."""

    def register(handler: Callable[..., Value]) -> Callable[..., Value]:
        name = handler.__name__.lstrip("_")

        def checked(b: Builder, table: Hashed, /, *arguments: Value) -> Value:
            if table.kind not in kinds:
                table.attribute(b, name)
            return library.apply(handler, name, b, [table, *arguments], {})

        method(Hashed, name)(checked)
        return handler

    return register


_DICTS = (dict, defaultdict, Counter)


@dataclass(frozen=True)
class _DictView(Compound):
    aspect: _Aspect

    @property
    def table(self) -> Hashed:
        assert isinstance(self.parts[0], Hashed)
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
def _keys(b: Builder, table: Hashed) -> Value:
    return _DictView((table,), "keys")


@_method(*_DICTS)
def _values(b: Builder, table: Hashed) -> Value:
    return _DictView((table,), "values")


@_method(*_DICTS)
def _items(b: Builder, table: Hashed) -> Value:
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
        row = b.outside.opened(lists.item(b, values, self.integer(0)))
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
def _get(b: Builder, table: Hashed, key: Value, default: Value = NONE) -> Value:
    sought, default = table.seek(b, key), b.keepable(default, "default")
    found = partial(table.value_at, b, sought.entry)
    values = table.lists[3]
    is_empty_tuple = isinstance(default, TupleValue) and not default.items
    if (is_empty_tuple or isinstance(default, ListValue)) and values.items.layout:
        with b.nested():
            gives_list = isinstance(b.outside.opened(found()), AnyList)
        if gives_list:
            return _RowOrNothing((python_int(sought.entry), values, default))
    return control.branch(b, sought.is_found, found, lambda: default)


@_method(*_DICTS)
def _setdefault(b: Builder, table: Hashed, key: Value, default: Value = NONE) -> Value:
    return table.value_or_add(b, key, lambda: default)


@_method(*_DICTS)
def _pop(b: Builder, table: Hashed, key: Value, default: Value | None = None) -> Value:
    sought = table.seek(b, key)

    def take() -> Value:
        value = table.value_at(b, sought.entry)
        table.remove(b, sought.entry)
        return value

    if default is None:
        table.require(b, sought)
        return take()
    fallback = b.keepable(default, "default")
    return control.branch(b, sought.is_found, take, lambda: fallback)


@_method(*_DICTS)
def _clear(b: Builder, table: Hashed) -> Value:
    table.clear(b)
    return NONE


@_method(*_DICTS)
def _copy(b: Builder, table: Hashed) -> Value:
    copy = hashed.new(b, table.kind, table.factory)
    _fill(b, copy, _items(b, table))
    return copy


@_method(set)
def _add(b: Builder, table: Hashed, item: Value) -> Value:
    sought = table.seek(b, item)

    def add() -> None:
        table.add(b, sought, None)

    return control.branch(b, sought.is_found, lambda: None, add)


@_method(set)
def _discard(b: Builder, table: Hashed, item: Value) -> Value:
    sought = table.seek(b, item)
    return control.branch(b, sought.is_found, lambda: table.remove(b, sought.entry), lambda: None)


@_method(set)
def _remove(b: Builder, table: Hashed, item: Value) -> Value:
    sought = table.seek(b, item)
    table.require(b, sought)
    table.remove(b, sought.entry)
    return NONE


def _fill(b: Builder, table: Hashed, pairs: Value) -> None:
    def put(pair: Value) -> None:
        key, value = iteration.unpack(b, b.keepable(pair, "item"), 2)
        table.set_item(b, key, value)

    iteration.each(b, pairs, put)


@_method(set, *_DICTS)
def _update(b: Builder, table: Hashed, other: Value) -> Value:
    source = b.outside.opened(other)
    if isinstance(source, Settings):
        b.outside.move_in(source.host)
    is_mapping = isinstance(source, Hashed | DictValue)
    if is_mapping and table.kind in (set, Counter):
        raise Unsupported(f"it updates {table.describe()} from {source.describe()}")

    def count(into: Hashed, item: Value) -> None:
        into.set_item(b, item, operators.binary(b, operator.add, into.get_item(b, item), known(1)))

    def add(item: Value) -> None:
        _add(b, table, item)

    if table.kind is set:
        iteration.each(b, source, add)
    elif table.kind is Counter:
        if not tallies.counted(b, table, source, count, int):
            iteration.each(b, source, partial(count, table))
    else:
        _fill(b, table, b.call(Method(source, "items"), [], {}) if is_mapping else source)
    return NONE


def make(kind: type, b: Builder, contents: Value = _NOTHING, /) -> Value:
    table = hashed.new(b, kind)
    _update(b, table, contents)
    return table


def display(b: Builder, pairs: tuple[TupleValue, ...]) -> Value:
    names = [_constant_key(pair.items[0]) for pair in pairs]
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


@function(defaultdict)
def _defaultdict(b: Builder, factory: Value, /) -> Value:
    b.require_callable(factory)
    if not isinstance(factory, Known | Host | Closure):
        raise Unsupported(f"the factory of a defaultdict is {factory.describe()}")
    return hashed.new(b, defaultdict, factory)
