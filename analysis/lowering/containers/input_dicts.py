"""The dicts and sets that a region is given."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, plus
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import (
    columns,
    copy_in_out,
    hash_table,
    input_lists,
    objects,
    prelude,
    write_back,
)
from autopar.analysis.lowering.containers.columns import Place
from autopar.analysis.lowering.containers.input_objects import (
    ITEMS,
    OPENERS,
    RESIDENTS,
    UnboxedInput,
)
from autopar.analysis.lowering.core import list_storage, lists
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import ContainerUse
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
    """A dict from outside, read and assigned by constant keys. Any other use copies it in."""

    @property
    def host(self) -> PyObjectValue:
        assert isinstance(self.parts[0], PyObjectValue)
        return self.parts[0]

    def describe(self) -> str:
        return "a dict"

    def name_of(self, b: Builder, key: Value) -> str | int:
        name = constant_key(key)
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


def _open(b: Builder, host: PyObjectValue) -> Value | None:
    if type(host.sample) in (set, frozenset, Counter, defaultdict):
        b.outside.move_in(host)
    return Settings((host,)) if type(host.sample) is dict else None


def _resident(b: Builder, host: PyObjectValue) -> UnboxedInput:
    root, kind, path = columns.column_of(b, host), type(host.sample), host.path
    is_set = kind in (set, frozenset)
    factory: Value = NONE
    if kind is defaultdict:
        factory = b.inputs.fetch(f"{path}.default_factory", host.sample.default_factory, "factory")
    changed, keys = len(b.changed), root.then("items")
    count = columns.size(b, *columns.shape_of(b, keys))
    table = hash_table.new(
        b,
        set if is_set else kind,
        factory,
        lambda role: list_storage.new_at(b, (role, root)),
        count,
    )
    columns.number_the_strings(b, keys)

    def add(place: Place, value: Value) -> None:
        if is_set:
            table.add(b, table.absent(b, value), None)
            return
        new = table.absent(b, input_lists.load(b, keys, place))
        origin = b.op("shl", plus(place[0], 1), prelude.HASH_BITS)
        table.add(b, replace(new, code=b.op("or", new.code, origin)), value)

    columns.touch(b, root, ITEMS)
    columns.charge(b, root, _NANOSECONDS_AN_ENTRY)
    column = keys if is_set else root.then("values")
    own = copy_in_out.Items(b, column, table.lists[3], copy_in_out.copy_in(b, column, add))
    del b.changed[changed:]

    def hand_back(packer: Boxer, is_changed: bool) -> None:
        if is_changed and kind is frozenset:
            raise ContainerUse("it changes a frozenset")
        own.adopt_rows(packer, is_changed=is_changed)
        if is_changed and is_set:
            _add_members(packer, path, table, columns.objects(b, keys))
        elif is_changed:
            _patch_dict(packer, path, table, own)
        packer.stands_for(table.lists[0], path)

    return UnboxedInput(table, table.lists, own.holders(host), hand_back)


def _add_members(packer: Boxer, path: str, table: hash_table.HashTable, given: Path) -> None:
    table.require_order(packer.b)
    count = packer.word(lists.length(packer.b, table.lists[2]))
    positions = packer.call(np.arange, f"len({given})", count)
    packer.validations.append(
        f"{path}.isdisjoint({packer.copies_source(table.lists[2], positions)})"
    )
    added = packer.items_source(table.lists[2], positions)
    packer.define(packer.call(write_back.add_members, path, added))


def _patch_dict(
    packer: Boxer, path: str, table: hash_table.HashTable, own: copy_in_out.Items
) -> None:
    b, (_, codes, keys, _, _) = packer.b, table.lists
    given = (columns.objects(b, column) for column in (own.column.parent.then("items"), own.column))
    entries = packer.call(
        write_back.Entries, *given, f"*{packer.fields_source(codes.owner, [ScalarType.I64])}"
    )
    added = packer.copies_source(keys, f"{entries}.added")
    packer.validations.append(packer.call(write_back.dict_is_intact, path, entries, added))
    entries = packer.define(entries)
    added = packer.items_source(keys, f"{entries}.added")
    values = own.at(packer, packer.define(f"{entries}.written()"))
    packer.define(packer.call(write_back.patch_dict, path, entries, added, values))


OPENERS.append(_open)
RESIDENTS.update(dict.fromkeys((dict, set, frozenset, Counter, defaultdict), _resident))
