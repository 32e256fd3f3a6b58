"""Input dicts and sets: access by constant keys in place, and otherwise copy-in and write-back."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import write_back
from autopar.analysis.host.write_back import HASH_BITS
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, plus
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import (
    columns,
    copy_in_out,
    hash_table,
    input_lists,
    objects,
)
from autopar.analysis.lowering.containers.columns import Place
from autopar.analysis.lowering.containers.input_objects import (
    COPIERS,
    ITEMS,
    UNBOXERS,
    CopiedInput,
)
from autopar.analysis.lowering.core import list_storage, lists
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    PyObjectValue,
    Scalar,
    Value,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer

# Building the index is native work, which the cost model would otherwise take for a gain.
_NANOSECONDS_AN_ENTRY = 500


def constant_key(key: Value) -> str | int | None:
    match key:
        case Constant(name) if type(name) is str:
            return name
        case Scalar(Const(_, number), types) if types == (int,):
            return int(number)
    return None


@dataclass(frozen=True)
class Settings(Compound):
    """An input dict, read and assigned by constant keys. Any other use copies it in."""

    @property
    def pyobject(self) -> PyObjectValue:
        assert isinstance(self.parts[0], PyObjectValue)
        return self.parts[0]

    def describe(self) -> str:
        return "a dict"

    def name_of(self, b: Builder, key: Value) -> str | int:
        name = constant_key(key)
        if name is None:
            b.input_objects.copy_in(self.pyobject)
        assert name is not None
        return name

    def length(self, b: Builder) -> Expr:
        pyobject = b.input_objects.canonical(self.pyobject)
        b.input_objects.touch(ITEMS, pyobject.path)
        return columns.size(b, b.inputs.derive(len, Path(pyobject.path), is_quick=True))

    def iterator(self, b: Builder) -> Value:
        self.name_of(b, NONE)
        return super().iterator(b)

    def contains(self, b: Builder, item: Value) -> Expr:
        name, pyobject = self.name_of(b, item), b.input_objects.canonical(self.pyobject)
        b.input_objects.touch(ITEMS, pyobject.path)
        b.inputs.guard(f"{name!r} {'in' if name in pyobject.sample else 'not in'} {pyobject.path}")
        b.inputs.shared_reads += 1
        return TRUE if name in pyobject.sample else FALSE

    def get_item(self, b: Builder, key: Value) -> Value:
        return objects.pyobject_item(b, self.pyobject, self.name_of(b, key)) or self._missing(b)

    def _missing(self, b: Builder) -> Value:
        b.replay_unless(FALSE, "a key is missing", raises=KeyError)
        raise PathEnded

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        name = self.name_of(b, key)
        if name not in self.pyobject.sample:
            b.input_objects.copy_in(self.pyobject)
        objects.set_pyobject_item(b, self.pyobject, name, value)

    def delete_item(self, b: Builder, key: Value) -> None:
        b.input_objects.copy_in(self.pyobject)

    def attribute(self, b: Builder, name: str) -> Value:
        b.input_objects.copy_in(self.pyobject)
        return super().attribute(b, name)


@method(Settings, "get")
def _get_setting(b: Builder, settings: Settings, key: Value, default: Value = NONE, /) -> Value:
    return objects.pyobject_item(b, settings.pyobject, settings.name_of(b, key)) or default


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    if type(pyobject.sample) in (set, frozenset, Counter, defaultdict):
        b.input_objects.copy_in(pyobject)
    return Settings((pyobject,)) if type(pyobject.sample) is dict else None


def _copied_input(b: Builder, pyobject: PyObjectValue) -> CopiedInput:
    root, kind, path = columns.column_of(b, pyobject), type(pyobject.sample), pyobject.path
    is_set = kind in (set, frozenset)
    factory: Value = NONE
    if kind is defaultdict:
        factory = b.inputs.fetch(
            f"{path}.default_factory", pyobject.sample.default_factory, "factory"
        )
    changed, keys = len(b.changed), root.then("items")
    count = columns.size(b, *columns.shape_of(b, keys))
    table = hash_table.new(
        b,
        set if is_set else kind,
        factory,
        lambda role: list_storage.new_at(b, (role, root)),
        count,
    )
    if kind is frozenset:
        table.mark(b, hash_table.FROZEN)
    columns.number_the_strings(b, keys)

    def add(place: Place, value: Value) -> None:
        if is_set:
            table.add(b, table.absent(b, value), None, is_given=True)
            return
        new = table.absent(b, input_lists.load(b, keys, place))
        origin = b.op("shl", plus(place[0], 1), HASH_BITS)
        table.add(b, replace(new, code=b.op("or", new.code, origin)), value)

    columns.touch(b, root, ITEMS)
    columns.charge(b, root, _NANOSECONDS_AN_ENTRY)
    column = keys if is_set else root.then("values")
    own = copy_in_out.Items(b, column, table.lists[3], copy_in_out.copy_in(b, column, add))
    del b.changed[changed:]

    def hand_back(boxer: Boxer, is_changed: bool) -> None:
        own.adopt_rows(boxer, is_changed=is_changed)
        if is_changed and is_set:
            _patch_set(boxer, path, table, columns.objects(b, keys))
        elif is_changed:
            _patch_dict(boxer, path, table, own)
        boxer.stands_for(table.lists[0], path)

    return CopiedInput(table, table.lists, own.holders(pyobject), hand_back)


def _patch_set(boxer: Boxer, path: str, table: hash_table.HashTable, given: Path) -> None:
    table.require_order(boxer.b)
    if table.is_marked(boxer.b, hash_table.LOGGED):
        copies = boxer.copies_source(table.lists[3], "")
        boxer.validations.append(boxer.call(write_back.set_is_intact, path, copies))
        boxer.define(boxer.call(write_back.patch_set, path, boxer.items_source(table.lists[3])))
        return
    count = boxer.word(lists.length(boxer.b, table.lists[2]))
    positions = boxer.call(np.arange, f"len({given})", count)
    boxer.validations.append(f"{path}.isdisjoint({boxer.copies_source(table.lists[2], positions)})")
    added = boxer.items_source(table.lists[2], positions)
    boxer.define(boxer.call(write_back.add_members, path, added))


def _patch_dict(
    boxer: Boxer, path: str, table: hash_table.HashTable, own: copy_in_out.Items
) -> None:
    b, (_, codes, keys, _, _) = boxer.b, table.lists
    given = (columns.objects(b, column) for column in (own.column.parent.then("items"), own.column))
    entries = boxer.call(
        write_back.Entries, *given, f"*{boxer.fields_source(codes.owner, [ScalarType.I64])}"
    )
    added = boxer.copies_source(keys, f"{entries}.added")
    boxer.validations.append(boxer.call(write_back.dict_is_intact, path, entries, added))
    entries = boxer.define(entries)
    added = boxer.items_source(keys, f"{entries}.added")
    values = own.at(boxer, boxer.define(f"{entries}.written()"))
    boxer.define(boxer.call(write_back.patch_dict, path, entries, added, values))


UNBOXERS.append(_unbox)
COPIERS.update(dict.fromkeys((dict, set, frozenset, Counter, defaultdict), _copied_input))
