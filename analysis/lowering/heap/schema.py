"""The schema: which classes and lists have tables, and what their attributes hold.

It outlives the attempts at lowering a region, and only grows. What an attribute holds comes from
the stores that are lowered, and from a survey of the objects that this call was given.
"""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field, replace
from functools import reduce
from operator import is_, itemgetter
from types import NoneType
from typing import Any, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.host import class_guards, marshal
from autopar.analysis.host.heap import codecs
from autopar.analysis.host.heap.codecs import Codec
from autopar.analysis.host.heap.graph import ABSENT, Absent, GivenTable, Graph, shape_of
from autopar.analysis.host.heap.plans import Field, TablePlan
from autopar.analysis.host.marshal import Objects
from autopar.analysis.ir.types import SCALAR_KINDS, TAGGED_TYPES, ScalarType
from autopar.analysis.lowering.containers import classes, enums
from autopar.analysis.lowering.containers.input_objects import ITEMS
from autopar.analysis.lowering.containers.objects import Object
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.layouts import (
    ChoiceLayout,
    CompoundLayout,
    Fixed,
    Layout,
    OptionalLayout,
    OriginLayout,
    ScalarLayout,
    TupleLayout,
)
from autopar.analysis.lowering.core.values import NONE, Compound, Constant
from autopar.analysis.lowering.heap.references import Handle, Reference
from autopar.analysis.lowering.heap.shared_lists import SharedList

# One of these, after which lowering starts over:
#   ("tabled", class)       the instances that the region is given are rows of a table
#   ("allocated", class)    and so are those that it makes
#   ("early", class)        which get their rows before `__init__` runs
#   ("same lists", a, b)    the lists with these keys are rows of one table
Decision: TypeAlias = tuple[Any, ...]

_LONGEST_TUPLE, _MOST_STRINGS, _DEEPEST = 8, 16, 6
_LIBRARIES = ("autopar", "numba", "numpy", "pandas", "scipy", "tqdm")
_INDEX = ScalarLayout((int,), ScalarType.I64, None)
_NUMBERED = OriginLayout(True, True)


def can_have_a_table(kind: type) -> bool:
    """Whether its instances are nothing but attributes, and die unnoticed."""
    package = str(kind.__module__).partition(".")[0]
    return (
        type(kind) in (type, ABCMeta)
        and kind is not object
        and all(map(class_guards.can_change, kind.__mro__[:-1]))
        and package not in _LIBRARIES
        and (package == "__main__" or package not in sys.stdlib_module_names)
        and classes.is_plain(kind)
        and class_attribute(kind, "__del__", None) is None
        and class_attribute(kind, "__class__", None) is vars(object)["__class__"]
    )


@dataclass(eq=False)
class Slot:
    """An attribute of one class, or the items of one table of lists."""

    key: Hashable
    layout: Layout | None = None
    sampled: Layout | None = None  # of the values that the given objects have
    surveyed: int = 0  # how many of those it covers
    is_read: bool = False
    is_written: bool = False  # other than at birth
    is_lacking: bool = False  # in some given object


@dataclass(eq=False)
class Table:
    number: int
    kind: type
    key: Hashable
    slots: dict[str, Slot] = field(default_factory=dict)
    births: list[tuple[str, ...]] = field(default_factory=list)  # what new objects begin with
    inherited: list[str] = field(default_factory=list)
    grows: bool = False
    is_copied: bool = False  # its rows are also held by value, so none may change
    shape: tuple[str, ...] | None = None  # see `TablePlan`

    def slot(self, name: str) -> Slot:
        return self.slots.setdefault(name, Slot((self.key, name)))

    @property
    def is_written(self) -> bool:
        return any(slot.is_written for slot in self.slots.values())


@dataclass(frozen=True)
class Root:
    layout: Layout
    is_dense: bool


class Schema:
    def __init__(self) -> None:
        self.decisions: set[Decision] = set()
        self._parents: dict[Hashable, Hashable] = {}  # of the keys of lists, for union-find
        self.has_new_class = False  # which the survey has found
        self.clear()

    def clear(self) -> None:
        """Keeps only the decisions."""
        self.tables: dict[Hashable, Table] = {}
        self.roots: dict[Hashable, Root] = {}
        self._graph = Graph()
        self._in_roots: set[int] = set()
        self.note_change()

    def note_change(self) -> None:
        self.has_changed = True
        self._plans: dict[Table, TablePlan] = {}
        self._given: list[Table] | None = None

    def holds(self, decision: Decision) -> bool:
        if decision[0] != "same lists":
            return decision in self.decisions
        return self.is_shared(decision[1]) and self._find(decision[1]) == self._find(decision[2])

    def decide(self, decision: Decision) -> None:
        what, *subjects = decision
        if what == "same lists":
            first, second = map(self._find, subjects)
            self._parents[first] = self._parents[second] = first
            return
        levels = ("tabled", "allocated", "early")
        self.decisions.update((level, *subjects) for level in levels[: levels.index(what) + 1])

    def is_shared(self, key: Hashable) -> bool:
        return key in self._parents

    def _find(self, key: Hashable) -> Hashable:
        while (parent := self._parents.get(key, key)) != key:
            key = parent
        return key

    def table_of(self, kind: type, key: Hashable = None) -> Table:
        """That of a class, or of the lists with a key."""
        key = self._find(key) if kind is list else kind
        if key not in self.tables:
            self.tables[key] = Table(len(self.tables), kind, key)
            self._graph.tables.append(GivenTable(kind))
            self.note_change()
            if kind is list:
                self._parents.setdefault(key, key)
                self.tables[key].slot(ITEMS)
            elif not self.holds(("tabled", kind)):
                self.decide(("tabled", kind))
                self.has_new_class = True
        return self.tables[key]

    def read(self, table: Table, name: str) -> None:
        if not (slot := table.slot(name)).is_read:
            slot.is_read = True
            self.note_change()
            self._graph.declare(table.number, name, None)
            self._survey()

    def common_shape(self, table: Table) -> tuple[str, ...] | None:
        """The attributes of all its instances, unless they differ in those or in their order."""
        shapes = {*table.births, *map(shape_of, self._graph.tables[table.number].objects)}
        written = (name for name, slot in table.slots.items() if slot.is_written)
        if len(shapes) != 1 or not set(written) <= set(shape := shapes.pop()):
            return None
        if table.shape is None:
            table.shape = shape
            self.note_change()
        return shape

    def root(self, key: Hashable, values: Objects, *, is_single: bool) -> Root:
        if key not in self.roots:
            layout = self._layout_for(values, key, 0)
            assert layout
            codec = self.codec_of(layout)
            assert codec
            count = len(self._in_roots)
            self._in_roots.update(() if is_single else map(id, values))
            is_new = len(self._in_roots) == count + len(values)
            self.roots[key] = Root(layout, is_new and len(layout.kinds()) == 1)
            self.note_change()
            codec.follow(self._graph, values)
            self._survey()
        return self.roots[key]

    def _survey(self) -> None:
        self._graph.walk()
        while unseen := list(self._unseen()):
            for table, name, values in unseen:
                slot = table.slots[name]
                slot.surveyed = len(values)
                own = [value for value in values if value is not ABSENT]
                found = self._layout_for(own, slot.key, _depth(slot.key)), len(own) < len(values)
                if found != (slot.sampled, slot.is_lacking):
                    slot.sampled, slot.is_lacking = found
                    self.note_change()
                    codec = self.codec_of(slot.sampled)
                    self._graph.declare(table.number, name, codec)
            self._graph.walk()

    def _unseen(self) -> Iterator[tuple[Table, str, Objects]]:
        for table, given in zip(self.tables.values(), self._graph.tables, strict=True):
            for name, values in given.values.items():
                if len(values) > table.slots[name].surveyed:
                    yield table, name, values

    def _layout_for(self, values: Objects, key: Hashable, depth: int) -> Layout | None:
        kinds = marshal.types_in(values) - {Absent}
        if NoneType in kinds:
            inner = self._layout_for([v for v in values if v is not None], key, depth)
            return OptionalLayout(inner, NONE) if inner else Fixed(NONE)
        if not kinds:
            return None
        if kinds <= SCALAR_KINDS.keys():
            types = tuple(sorted(kinds, key=TAGGED_TYPES.index))
            common = reduce(scalars.common_kind, (SCALAR_KINDS[option] for option in types))
            has_nans = common.is_inexact and marshal.has_nan(values)
            return ScalarLayout(types, common, None, _NUMBERED if has_nans else OriginLayout())
        ordered = sorted(kinds, key=lambda kind: kind.__qualname__)
        if all(map(can_have_a_table, kinds)):
            tables = sorted(map(self.table_of, ordered), key=lambda table: table.number)
            return _compound(Reference((), tuple(tables)), min(len(tables), 2))
        found = self._layout_of_one(values, ordered[0], key, depth) if len(kinds) == 1 else None
        return found or _compound(
            Handle((), f"a {' or '.join(k.__name__ for k in ordered[:3])}"), 1
        )

    def _layout_of_one(
        self, values: Objects, kind: type, key: Hashable, depth: int
    ) -> Layout | None:
        if enums.members_of(kind):
            return _compound(enums.Member((), kind), 1)
        if kind is str:
            options = sorted(set(values))
            is_few = len(options) <= _MOST_STRINGS and all(
                map(is_, map(sys.intern, values), values)
            )
            return ChoiceLayout(tuple(options)) if is_few else None
        if depth >= _DEEPEST:
            return None
        if kind is list:
            return _compound(SharedList((), self.table_of(list, key)), 1)
        if kind is tuple or classes.is_named_tuple(kind):
            length, *others = marshal.lengths_in(values)
            if not others and length <= _LONGEST_TUPLE:
                parts = (
                    self._layout_for(list(map(itemgetter(k), values)), (key, k), depth + 1)
                    for k in range(length)
                )
                return TupleLayout(tuple(filter(None, parts)), kind, _NUMBERED)
        return None

    def codec_of(self, layout: Layout | None) -> Codec | None:
        """None if a table cannot hold such values."""
        match layout:
            case Fixed(Constant(thing)) if thing is None or type(thing) is str:
                return codecs.OneOf((thing,), is_constant=True)
            case ScalarLayout(types, kind):
                has_nans = layout.origin.is_numbered
                return codecs.Numbers(marshal.Encoding(types, kind, False, has_nans=has_nans))
            case ChoiceLayout(options):
                return codecs.OneOf(options)
            case OptionalLayout(inner, absent) if absent is NONE:
                codec = self.codec_of(inner)
                return codec and codecs.Optional(codec)
            case TupleLayout(items, kind) if (parts := self._codecs(items)) is not None:
                return codecs.Tuples(kind, parts, layout.origin.is_numbered)
            case CompoundLayout(Reference(tables=tables)):
                return codecs.References(tuple(table.number for table in tables))
            case CompoundLayout(SharedList(table=table)):
                return codecs.References((table.number,))
            case CompoundLayout(Handle()):
                return codecs.Handles()
            case CompoundLayout(enums.Member() as member):
                return codecs.OneOf(member.options)
            case CompoundLayout(Object() as form) if (
                parts := self._codecs(layout.parts)
            ) is not None:
                own = self.tables.get(form.kind)
                number = own.number if own and own.is_copied else None
                return codecs.Records(
                    form.kind, parts, layout.origin.is_numbered, form.names, number
                )
        return None

    def _codecs(self, layouts: Sequence[Layout]) -> tuple[Codec, ...] | None:
        found = tuple(filter(None, map(self.codec_of, layouts)))
        return found if len(found) == len(layouts) else None

    def plan_of(self, table: Table) -> TablePlan:
        if table not in self._plans:
            fields = tuple(self._field(table, name) for name in table.slots)
            births, inherited = tuple(table.births), tuple(table.inherited)
            self._plans[table] = TablePlan(table.kind, fields, births, inherited, table.shape)
        return self._plans[table]

    def _field(self, table: Table, name: str) -> Field:
        slot = table.slots[name]
        plain = Field(name, self.codec_of(slot.layout), slot.is_read, slot.is_written)
        may_be_absent = slot.is_lacking or any(name not in names for names in table.births)
        # The rank of an attribute that is never read also tells that it has been assigned.
        is_ranked = may_be_absent or (slot.is_written and not slot.is_read)
        return replace(plain, is_ranked=is_ranked and plain.codec is not None)

    def given(self) -> list[Table]:
        """The tables that may have rows when the kernel starts."""
        if self._given is None:
            tables, found = list(self.tables.values()), set[int]()
            pending = [self.codec_of(root.layout) for root in self.roots.values()]
            while pending:
                codec = pending.pop()
                for number in set(codec.targets if codec else ()) - found:
                    found.add(number)
                    pending += (f.codec for f in self.plan_of(tables[number]).fields if f.is_read)
            self._given = [table for table in tables if table.number in found or not table.grows]
        return self._given


def _compound(form: Compound, count: int) -> Layout:
    return CompoundLayout(form, (_INDEX,) * count)


def _depth(key: Hashable) -> int:
    """How many lists and tuples lie around a slot."""
    return 1 + _depth(key[0]) if isinstance(key, tuple) and key else 0
