"""Input lists, and the objects, sets and dicts in them, accessed by position in their columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import class_guards, marshal
from autopar.analysis.host.heap.row_index import require_method
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import integer, op, plus
from autopar.analysis.lowering.containers import (
    array_lists,
    classes,
    columns,
    hash_table,
    inner_index,
    strings,
)
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.input_objects import ITEMS, UNBOXERS
from autopar.analysis.lowering.core import control, list_storage, lists, scalars, variables, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue, ListView
from autopar.analysis.lowering.core.refusals import ContainerUse, MixedTypes, Unsupported
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import (
    NONE,
    Bound,
    Compound,
    Constant,
    Indexed,
    Method,
    OptionalValue,
    Origin,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.python import operators

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_LONGEST_TUPLE = 8
_LARGEST_SEARCHED = 16  # up to here, looking at every key is as quick as hashing
_ABSENT = integer(-1)


def load(b: Builder, column: Column, place: Place) -> Value:
    columns.require_objects(b, column)
    if row := b.heap.element(column, place):
        return row
    if columns.holds_numbers(b, column):
        return columns.load_number(b, column, place)
    kind = columns.type_of(b, column)
    if kind is np.ndarray:
        return array_lists.load(b, column, place)
    if kind is str and b.inputs.inspect(marshal.lengths_in, columns.objects(b, column)) == {1}:
        return strings.text_at(b, column, place)
    if kind is str and ("as characters", column) in b.inference.facts:
        return strings.text_at(b, column, place)
    if kind is type(None):
        return known(None)
    if kind and (kind is tuple or classes.is_named_tuple(kind)):
        objects = columns.objects(b, column)
        length, *others = b.inputs.inspect(marshal.lengths_in, objects)
        if not others and (0 < length <= _LONGEST_TUPLE or kind is not tuple):
            b.inputs.derive(marshal.require_length, objects, length)
            fields = (column.then("entry", k) for k in range(length))
            items = tuple(_field(b, field, place) for field in fields)
            return TupleValue(items, kind, origin=columns.origin_at(b, column, place))
    return (
        Element(tuple(map(python_int, place)), column) if kind else _of_any_type(b, column, place)
    )


def _of_any_type(b: Builder, column: Column, place: Place) -> Value:
    objects, shape = columns.objects(b, column), columns.shape_of(b, column)
    are_there = b.inputs.derive(marshal.are_there, objects, *shape)
    is_there = views.element(
        b, columns.table(b, are_there, column, columns.NANOSECONDS_AN_OBJECT), place
    )
    return OptionalValue(is_there, Element(tuple(map(python_int, place)), column), NONE)


def _field(b: Builder, column: Column, place: Place) -> Value:
    """A field of a tuple, which matters only if it is used."""
    try:
        return load(b, column, place)
    except Unsupported:
        return _of_any_type(b, column, place)


def _is_computed(b: Builder, key: Value) -> bool:
    is_fixed = isinstance(key, Scalar) and b.assumptions.sample(key.expr) is not None
    return not (is_fixed or isinstance(key, Constant))


def _place(value: Compound) -> Place:
    return tuple(map(value.integer, range(len(value.parts))))


@dataclass(frozen=True)
class Element(classes.Instance):
    """An object inside an input. The parts are its place in the column."""

    column: Column

    def describe(self) -> str:
        return "an object from a container"

    def python_type(self, b: Builder) -> type:
        kind = columns.type_of(b, self.column)
        if kind is None:
            b.heap.wish_for_rows(self)
            raise MixedTypes("it looks at the items of a container, which are of several types")
        return kind

    def unboxed(self, b: Builder) -> Value:
        kind = columns.type_of(b, self.column)
        if kind is None:
            b.heap.wish_for_rows(self)
        if kind in (list, tuple):
            return InputList(self.parts, self.column)
        if kind in (set, frozenset):
            return InputSet(self.parts, self.column)
        return strings.text_at(b, self.column, _place(self)) if kind in (str, bytes) else self

    def converted(self, b: Builder, other: Value) -> Compound | None:
        """Strings from different places can share a variable only as runs of characters."""
        if columns.type_of(b, self.column) is str and strings.is_text(
            b.input_objects.unboxed(other)
        ):
            b.refine_and_restart(("as characters", self.column))
        return None

    def identity(self, b: Builder) -> Expr:
        objects, shape = columns.objects(b, self.column), columns.shape_of(b, self.column)
        identities = b.inputs.derive(marshal.identities_of, objects, *shape)
        table = columns.table(b, identities, self.column, columns.NANOSECONDS_AN_OBJECT)
        return views.element(b, table, _place(self))

    def attribute(self, b: Builder, name: str) -> Value:
        kind = self.python_type(b)
        if kind is dict and name in ("keys", "values", "items", "get"):
            return Method(self._as_dict(b), name)
        if not classes.is_field(kind, name):
            member = classes.member(b, kind, self, name)
            if isinstance(member, Bound) and member.receiver is self:
                objects = columns.objects(b, self.column)
                b.inputs.derive(require_method, objects, name, getattr(kind, name))
            elif classes.is_unbound_method(kind, name):
                b.inputs.derive(
                    class_guards.require_inherited, columns.objects(b, self.column), name
                )
            return member
        with self._or_in_a_table(b):
            return load(b, self.column.then("attribute", name), _place(self))

    @contextmanager
    def _or_in_a_table(self, b: Builder) -> Iterator[None]:
        try:
            yield
        except Unsupported:
            b.heap.wish_for_rows(self)
            raise

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        if not classes.sets_by_property(b, self.python_type(b), self, name, value):
            with self._or_in_a_table(b):
                self._store(b, self.column.then("attribute", name), value)

    def get_item(self, b: Builder, key: Value) -> Value:
        if self.python_type(b) is not dict:
            return super().get_item(b, key)
        if _is_computed(b, key):
            return self._as_dict(b).get_item(b, key)
        return load(b, self._entry(b, key), _place(self))

    def _as_dict(self, b: Builder) -> Compound:
        if self.python_type(b) is not dict:
            self.refuse("looks inside")
        return InputDict(self.parts, self.column)

    def length(self, b: Builder) -> Expr:
        return self._as_dict(b).length(b) if self.python_type(b) is dict else super().length(b)

    def truth(self, b: Builder) -> Expr:
        return self._as_dict(b).truth(b) if self.python_type(b) is dict else super().truth(b)

    def iterator(self, b: Builder) -> Value:
        return self._as_dict(b).iterator(b)

    def contains(self, b: Builder, item: Value) -> Expr:
        return self._as_dict(b).contains(b, item)

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        if self.python_type(b) is dict:
            self._store(b, self._entry(b, key), value)
        else:
            super().set_item(b, key, value)

    def _entry(self, b: Builder, key: Value) -> Column:
        name = scalars.as_constant(b, key)
        if type(name) not in (str, int):
            raise ContainerUse(f"it indexes a dict from a container with {key.describe()}")
        return self.column.then("entry", name)

    def _store(self, b: Builder, column: Column, value: Value) -> None:
        # After `body.velocity += push`, the attribute is given the array that it has.
        if isinstance(value, View) and value == load(b, column, _place(self)):
            return
        if not columns.store_number(b, column, _place(self), value):
            raise ContainerUse(f"it stores {value.describe()} in an object from a container")

    def source(self, boxer: Boxer, number: Number) -> str:
        b = boxer.b
        index = columns.flat_index_source(b, self.column, _place(self), number)
        return f"{columns.objects(b, self.column)}[{index}]"


@dataclass(frozen=True)
class InputList(ListView):
    """An input list or long tuple, read and written in place through its columns."""

    column: Column

    def describe(self) -> str:
        return "an input list"

    def python_type(self, b: Builder) -> type:
        return Element(self.parts, self.column).python_type(b)

    def _contents(self, b: Builder) -> tuple[Expr, Callable[[Expr], Place]]:
        root = columns.root_of(b, self.column)
        if not self.column.steps and root.path in b.input_objects.extensions:
            if root.sample and ("counted", self.column) in b.inference.facts:
                raise ContainerUse("it reads an input list to which it adds arrays")
            b.input_objects.copy_in(root)
        return columns.contents(b, self.column, _place(self))

    def length(self, b: Builder) -> Expr:
        if ("counted", self.column) not in b.inference.facts:
            return self._contents(b)[0]
        root = columns.root_of(b, self.column)
        given = scalars.as_index(b, b.inputs.fetch(f"len({root.path})", len(root.sample), "length"))
        return plus(columns.bounded(b, given), lists.length(b, self._extension(b)))

    def item(self, b: Builder, index: Expr) -> Value:
        return load(b, self.column.then("items"), self._contents(b)[1](index))

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        place = self._contents(b)[1](index)
        if not columns.store_number(b, self.column.then("items"), place, value):
            self.copy_in(b)

    def append(self, b: Builder, value: Value) -> None:
        root, input_objects = columns.root_of(b, self.column), b.input_objects
        if self.column.steps or input_objects.is_touched(ITEMS, root.path):
            if isinstance(value, ArrayValue) and not self.column.steps:
                # A list of arrays cannot be copied in, but its length may be all that was needed.
                b.refine_and_restart(("counted", self.column))
            self.copy_in(b)
        lists.append(b, self._extension(b), value)

    def _extension(self, b: Builder) -> ListValue:
        """A list that is only appended to need not be converted."""
        root, input_objects = columns.root_of(b, self.column), b.input_objects
        if root.path not in input_objects.extensions:
            with b.at_entry():
                input_objects.extensions[root.path] = list_storage.new_at(
                    b, ("extension", self.column)
                )
        return input_objects.extensions[root.path]

    def shorten(self, b: Builder, count: Expr) -> None:
        self.copy_in(b)

    def identified(self, b: Builder) -> Value:
        return replace(self, origin=columns.origin_at(b, self.column, _place(self)))

    def copy_in(self, b: Builder) -> None:
        if len(self.column.steps) <= 1:
            b.input_objects.copy_in(columns.root_of(b, self.column))
            b.refine_and_restart(("rows", self.column.root))
        b.heap.wish_for_rows(self)
        raise ContainerUse("it rearranges a list that lies deep inside an input")

    def source(self, boxer: Boxer, number: Number) -> str:
        return Element(self.parts, self.column).source(boxer, number)


@dataclass(frozen=True)
class _Table(Compound):
    """A read-only set or dict inside an input. The parts are its place."""

    column: Column

    def entries(self, b: Builder, item: Callable[[Place], Value]) -> Indexed:
        place = tuple(map(self.integer, range(len(self.parts))))
        count, place_of = columns.contents(b, self.column, place)
        return Indexed(count, lambda index: item(place_of(index)))

    def key_at(self, b: Builder, place: Place) -> Value:
        return load(b, self.column.then("items"), place)

    def length(self, b: Builder) -> Expr:
        return self.iterator(b).length

    def iterator(self, b: Builder) -> Indexed:
        return self.entries(b, lambda place: self.key_at(b, place))

    def position_of(self, b: Builder, key: Value) -> Expr:
        tables = columns.objects(b, self.column)
        if max(b.inputs.inspect(marshal.lengths_in, tables), default=0) > _LARGEST_SEARCHED:
            key_at = partial(self.key_at, b)
            return inner_index.position_of(b, self.column, _place(self), key_at, key)
        b.inputs.derive(marshal.require_short, tables, _LARGEST_SEARCHED)
        wanted, keys = hash_table.as_key(b, key)[0], self.iterator(b)
        found = control.JoinPoint(b.scope, None)

        def compare(index: Expr) -> None:
            is_same = operators.same_item(b, keys.item(index), wanted)
            control.branch(
                b, is_same, lambda: control.jump(b, found, python_int(index)), lambda: None
            )

        def look() -> Value:
            control.loop(b, keys.length, [], compare, from_numpy=True)
            return python_int(_ABSENT)

        return scalars.as_index(b, control.block(b, found, look))

    def contains(self, b: Builder, item: Value) -> Expr:
        return op("ne", self.position_of(b, item), _ABSENT)

    def source(self, boxer: Boxer, number: Number) -> str:
        return Element(self.parts, self.column).source(boxer, number)


@dataclass(frozen=True)
class InputSet(_Table):
    changes_in_place: ClassVar[bool] = True

    def describe(self) -> str:
        return "a set from a container"

    @property
    def is_reversible(self) -> bool:
        return False


@dataclass(frozen=True)
class InputDict(_Table):
    def describe(self) -> str:
        return "a dict from a container"

    def value_at(self, b: Builder, place: Place) -> Value:
        values, finalisers = self.column.then("values"), b.input_objects.finalisers

        def require_unchanged(_: ir.Program) -> list[str]:
            if any(isinstance(c, Column) and c.parent == self.column for c in finalisers):
                raise ContainerUse("it changes a dict from a container that it also goes through")
            return []

        finalisers["unchanged", values] = require_unchanged
        return load(b, values, place)

    def values(self, b: Builder) -> Indexed:
        return self.entries(b, lambda place: self.value_at(b, place))

    def get_item(self, b: Builder, key: Value) -> Value:
        position = self.position_of(b, key)
        b.replay_unless(op("ne", position, _ABSENT), "a key is missing", raises=KeyError)
        return self.values(b).item(position)


@dataclass(frozen=True)
class _TableView(_Table):
    """What `keys`, `values` or `items` gives."""

    aspect: str

    def describe(self) -> str:
        return f"the {self.aspect} of a dict"

    def iterator(self, b: Builder) -> Indexed:
        table = InputDict(self.parts, self.column)
        if self.aspect != "items":
            return table.iterator(b) if self.aspect == "keys" else table.values(b)
        return self.entries(b, lambda p: TupleValue((table.key_at(b, p), table.value_at(b, p))))

    def contains(self, b: Builder, item: Value) -> Expr:
        return (
            super().contains(b, item) if self.aspect == "keys" else Compound.contains(self, b, item)
        )

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"{super().source(boxer, number)}.{self.aspect}()"


def _view(aspect: str, b: Builder, table: InputDict) -> Value:
    return _TableView(table.parts, table.column, aspect)


for _aspect in ("keys", "values", "items"):
    method(InputDict, _aspect)(partial(_view, _aspect))


@method(InputDict, "get")
def _get(b: Builder, table: InputDict, key: Value, default: Value = NONE, /) -> Value:
    position, fallback = table.position_of(b, key), variables.storable(b, default, "default")
    is_found = op("ne", position, _ABSENT)
    return control.branch(b, is_found, lambda: table.values(b).item(position), lambda: fallback)


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    kind = type(pyobject.sample)
    if kind in (list, tuple):
        return InputList((), columns.column_of(b, pyobject))
    if classes.is_named_tuple(kind):
        b.inputs.guard(f"len({pyobject.path}) == {len(pyobject.sample)}")
        items = zip(pyobject.sample._fields, pyobject.sample, strict=True)
        fetched = (b.inputs.fetch(f"{pyobject.path}.{name}", item, name) for name, item in items)
        return TupleValue(
            tuple(fetched), kind, origin=Origin.of_input(pyobject.path, pyobject.sample)
        )
    return None


UNBOXERS.append(_unbox)
