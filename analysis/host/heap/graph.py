"""Copy-in of an object graph: a walk from its roots, along only the attributes that are read.

Each object gets one row however it is reached, so sharing and cycles need no care.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import repeat
from operator import attrgetter, eq, is_
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.host import marshal
from autopar.analysis.host.heap import codecs, plans
from autopar.analysis.host.heap.codecs import Codec, Columns
from autopar.analysis.host.heap.plans import Field, Format, Plan, TablePlan
from autopar.analysis.host.heap.row_index import have_method, row_index
from autopar.analysis.host.marshal import Objects, Table


class Absent:
    """The class of what stands for an attribute that an object lacks."""


ABSENT = Absent()


def shape_of(thing: object) -> tuple[str, ...]:
    """The names of the attributes that `copy` would give to a copy, in their order."""
    state = object.__getstate__(thing)
    parts = state if type(state) is tuple else (state,)
    return tuple(name for part in parts for name in part or ())


class GivenTable:
    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.objects: list[Any] = []
        self.index = row_index(kind, self.objects)
        self.links: list[str] = []  # the attributes that may hold another of its objects
        self.walked = 0  # how many of the objects have had their values gathered
        self.codecs: dict[str, Codec | None] = {}
        self.values: dict[str, list[Any]] = {}  # of lists, the items end to end
        self.lengths: list[int] = []
        self.defaults: set[str] = set()  # the attributes for which the class has a value too

    def own(self, name: str, objects: Objects) -> list[Any]:
        if name in self.defaults:
            return [vars(thing).get(name, ABSENT) for thing in objects]
        if name.isidentifier():
            with suppress(AttributeError):
                return list(map(attrgetter(name), objects))
        return list(map(getattr, objects, repeat(sys.intern(name)), repeat(ABSENT)))

    def gather(self, name: str, objects: Objects) -> Objects:
        if self.kind is list:
            lengths, found, _ = marshal.contents_of(objects)
            self.lengths += lengths
        else:
            found = self.own(name, objects)
        self.values[name] += found
        return found


class Graph:
    plan: Plan

    def __init__(self) -> None:
        self.tables: list[GivenTable] = []
        self.kept: list[Any] = []  # the objects that have a number, or a handle, but no row
        self.roots: list[Columns] = []
        # By table and block, with a spare last row, so that there is always a first one to load.
        self.memory: dict[tuple[int, int], Table] = {}
        self.before: dict[tuple[int, int], Table] = {}  # copies of the blocks that may be written
        self._pending: dict[GivenTable, None] = {}
        self._is_walking = False

    def add(self, number: int, values: Objects) -> None:
        table = self.tables[number]
        # The objects of a root get consecutive rows.
        table.index.add(values, table.links if self._is_walking else [])
        if len(table.objects) > table.walked:
            self._pending[table] = None

    def keep(self, values: Objects) -> int:
        """Gives the number of the first."""
        self.kept += values
        return self.plan.first_kept + len(self.kept) - len(values)

    def declare(self, number: int, name: str, codec: Codec | None) -> None:
        """Has an attribute gathered and followed, also for the objects that were walked before."""
        table = self.tables[number]
        if name not in table.values:
            default = class_attribute(table.kind, name, ABSENT)
            if not (default is ABSENT or isinstance(default, MemberDescriptorType)):
                table.defaults.add(name)
            table.values[name] = []
            table.gather(name, table.objects[: table.walked])
        table.codecs[name] = codec if codec and codec.targets else None
        is_link = codec and codec.is_a_reference_to(number) and table.kind is not list
        table.links = [link for link in table.links if link != name]
        table.links += [sys.intern(name)] if is_link and name not in table.defaults else []
        if codec:
            codec.follow(self, table.values[name])

    def walk(self) -> None:
        self._is_walking = True
        while self._pending:
            table, _ = self._pending.popitem()
            new, table.walked = table.objects[table.walked :], len(table.objects)
            for name, codec in table.codecs.items():
                found = table.gather(name, new)
                if codec:
                    codec.follow(self, found)
        self._is_walking = False

    def as_key(self, number: int, row: int) -> object:
        """For a validation, which builds nothing: a new object is in no container yet."""
        objects = self.tables[number].objects
        return objects[row] if row < len(objects) else object()

    @staticmethod
    def _present(table: GivenTable, name: str) -> tuple[Objects, Iterable[Any]]:
        if table.kind is list:
            return marshal.contents_of(table.objects)[:2]
        return table.lengths, table.own(name, table.objects)

    def is_intact(self) -> bool:
        """Whether all that the region has read, and may assign, is still as it was."""
        for plan, table in zip(self.plan.tables, self.tables, strict=True):
            for field in (field for field in plan.fields if field.is_read and field.is_written):
                lengths, now = self._present(table, field.name)
                if lengths != table.lengths or not all(map(is_, now, table.values[field.name])):
                    return False
        return True


def copied_in(plan: Plan, *roots: Objects) -> Graph:
    graph = Graph()
    graph.plan, graph.tables = plan, [GivenTable(table.kind) for table in plan.tables]
    for number, table in enumerate(plan.tables):
        for field in (field for field in table.fields if field.is_read):
            graph.declare(number, field.name, field.codec)
    for root, values in zip(plan.roots, roots, strict=True):
        root.codec.follow(graph, values)
    graph.walk()
    for root, values in zip(plan.roots, roots, strict=True):
        columns = root.codec.encode(graph, values)
        graph.roots.append([_first_of_a_run(*columns)] if root.is_dense else columns)
    for number in plan.given:
        _encode(graph, number)
    return graph


def _first_of_a_run(rows: Table) -> Table:
    if (np.diff(rows) != 1).any():
        raise ValueError("an object occurs twice")
    return rows[:1].copy() if len(rows) else np.zeros(1, np.int64)


def _encode(graph: Graph, number: int) -> None:
    plan, table = graph.plan.tables[number], graph.tables[number]
    for name in plan.inherited if table.objects else ():
        _require_inherited(table, name)
    for field in (field for field in plan.fields if field.is_written):
        _require_no_finaliser(table, field)
    if plan.shape is not None and set(map(shape_of, table.objects)) - {plan.shape}:
        raise TypeError("they have different attributes")
    blocks, count = [], len(table.objects)
    if table.kind is list:
        lengths = np.array(table.lengths or [0] * count, np.int64)  # unless they are never read
        blocks.append(_block(plan.formats[plans.ROWS], count))
        extents = (marshal.starts_of(lengths), lengths, lengths)
        _fill(plan.formats[plans.ROWS].columns(blocks[0][:-1]), extents)
        count = int(lengths.sum())
    blocks.append(_block(plan.formats[-1], count))
    if count:
        _encode_fields(graph, plan, table, plan.formats[-1].columns(blocks[-1][:-1]))
    for block, memory in enumerate(blocks):
        graph.memory[number, block] = memory
        if plan.is_written:
            graph.before[number, block] = memory[:-1].copy()


def _encode_fields(graph: Graph, plan: TablePlan, table: GivenTable, columns: Columns) -> None:
    for field in (field for field in plan.fields if field.is_read):
        found = _columns_of(graph, field, table.values[field.name])
        _fill(columns[plan.places[field.name]], found)


def _columns_of(graph: Graph, field: Field, values: Objects) -> Columns:
    if field.codec is None:
        marshal.require_types(values, frozenset({Absent}))
        return []
    is_there, *columns = codecs.encode_others(field.codec, graph, values, ABSENT)
    if field.is_ranked:
        return [is_there * plans.FROM_THE_START, *columns]
    if not is_there.all():
        raise AttributeError(f"one has no `{field.name}`")
    return columns


def _block(row: Format, count: int) -> Table:
    return np.zeros((count + 1, row.size), np.uint8)


def _fill(columns: Columns, values: Columns) -> None:
    for column, own in zip(columns, values, strict=False):
        column[...] = own


def _require_no_finaliser(table: GivenTable, field: Field) -> None:
    """What a kernel overwrites dies only at the write-back, and in another order."""
    name = field.name
    held = table.values[name] if field.is_read else table.own(name, table.objects)
    if any(class_attribute(kind, "__del__", None) for kind in marshal.types_in(held)):
        raise TypeError("it may overwrite an object that has `__del__`")


def _require_inherited(table: GivenTable, name: str) -> None:
    """It does not ask for the objects' `__dict__`s, which would slow them down for good."""
    member, found = class_attribute(table.kind, name, None), map(attrgetter(name), table.objects)
    holds: Iterable[bool]
    if type(member) is FunctionType:
        holds = [have_method(table.objects, sys.intern(name), member)]
    elif hasattr(type(member), "__get__"):
        holds = map(eq, map(member.__get__, table.objects, repeat(table.kind)), found)
    else:
        holds = map(is_, repeat(member), found)
    if not all(map(is_, holds, repeat(True))):
        raise TypeError(f"one has its own `{name}`")
