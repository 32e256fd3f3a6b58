"""The sets and dicts inside an input, which are only read, as lists of entries in their order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import integer, op
from autopar.analysis.lowering.containers import columns, hash_table, input_lists, marshal
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.core import control, scalars, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Indexed,
    TupleValue,
    Value,
    python_int,
)
from autopar.analysis.lowering.python import operators

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_LARGEST_SEARCHED = 128  # up to here, looking at every key is as quick as CPython's hashing
_ABSENT = integer(-1)


@dataclass(frozen=True)
class _Table(Compound):
    """The parts are its place in the column."""

    column: Column

    def entries(self, b: Builder, item: Callable[[Place], Value]) -> Indexed:
        place = tuple(map(self.integer, range(len(self.parts))))
        count, place_of = columns.contents(b, self.column, place)
        return Indexed(count, lambda index: item(place_of(index)))

    def key_at(self, b: Builder, place: Place) -> Value:
        return input_lists.load(b, self.column.then("items"), place)

    def length(self, b: Builder) -> Expr:
        return self.iterator(b).length

    def iterator(self, b: Builder) -> Indexed:
        return self.entries(b, lambda place: self.key_at(b, place))

    def position_of(self, b: Builder, key: Value) -> Expr:
        tables = columns.objects(b, self.column)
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

    def source(self, packer: Boxer, number: Number) -> str:
        return input_lists.Element(self.parts, self.column).source(packer, number)


@dataclass(frozen=True)
class InputSet(_Table):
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
        values, closings = self.column.then("values"), b.outside.closings

        def require_unchanged(_: ir.Program) -> list[str]:
            if any(isinstance(c, Column) and c.parent == self.column for c in closings):
                raise ContainerUse("it changes a dict from a container that it also goes through")
            return []

        closings["unchanged", values] = require_unchanged
        return input_lists.load(b, values, place)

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

    def source(self, packer: Boxer, number: Number) -> str:
        return f"{super().source(packer, number)}.{self.aspect}()"


def _view(aspect: str, b: Builder, table: InputDict) -> Value:
    return _TableView(table.parts, table.column, aspect)


for _aspect in ("keys", "values", "items"):
    method(InputDict, _aspect)(partial(_view, _aspect))


@method(InputDict, "get")
def _get(b: Builder, table: InputDict, key: Value, default: Value = NONE, /) -> Value:
    position, fallback = table.position_of(b, key), variables.storable(b, default, "default")
    is_found = op("ne", position, _ABSENT)
    return control.branch(b, is_found, lambda: table.values(b).item(position), lambda: fallback)
