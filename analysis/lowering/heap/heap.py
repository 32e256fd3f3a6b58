"""The heap of one attempt at lowering: loads, stores and allocation in the tables.

A change to the schema does not end an attempt, so that one attempt can find many. Its code is
then of no use, and lowering starts over at its end.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.host import marshal
from autopar.analysis.host.heap import graph, plans
from autopar.analysis.host.heap.plans import Format
from autopar.analysis.host.heap.update import Update
from autopar.analysis.ir import Array, Expr, Load
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    cast,
    constant,
    integer,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import classes, columns
from autopar.analysis.lowering.containers.alias_guards import Holders
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.input_objects import ITEMS, ORDER
from autopar.analysis.lowering.containers.objects import Object
from autopar.analysis.lowering.core import (
    arrays,
    control,
    layouts,
    list_storage,
    nested_lists,
    views,
)
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.boxing import Boxer
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.layouts import Layout, TupleLayout, layout_of, widen
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import (
    ContainerUse,
    MixedTypes,
    NeededLater,
    PythonObject,
    TooLarge,
)
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import (
    Choice,
    ConflictingValue,
    Constant,
    Origin,
    TupleValue,
    Value,
    origin_of,
    parts_in,
)
from autopar.analysis.lowering.heap import reclaiming, wishes
from autopar.analysis.lowering.heap.references import Reference
from autopar.analysis.lowering.heap.schema import (
    Decision,
    Root,
    Schema,
    Slot,
    Table,
    can_have_a_table,
)
from autopar.analysis.lowering.heap.shared_lists import SharedList

_MOST_BYTES = 1 << 30  # of a block, past which CPython, which frees what is dead, takes over
_MOST_ATTRIBUTES = 200
_NANOSECONDS_A_ROW, _NANOSECONDS_A_FIELD = 150, 40
_BYTE = ScalarType.U8


class Heap:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._schema.has_changed = False
        self._wishes: list[Decision] = []
        self.switches: dict[str, Value] = {}  # see `references`
        self.rows: dict[Hashable, list[Hashable]] = {}  # by place: the keys of its inner lists
        self._graph: Path | None = None  # the host's copy of what the region is given
        self._roots: list[tuple[Hashable, Path]] = []
        # The kernel's inputs. Each is a block, or else a root's column and the shape of that.
        self._inputs: dict[tuple[int, int], Array] = {}
        self._block_paths: dict[tuple[int, int], Path] = {}
        self._root_paths: dict[tuple[Path, int], tuple[Path, tuple[Path, ...]]] = {}
        self._first_rows: dict[Path, Expr] = {}
        self._buffers: dict[tuple[int, int], Expr] = {}
        self._handed_out: dict[Boxer, set[Table]] = {}
        self.events: list[reclaiming.Growth | reclaiming.Link] = []
        self._cut: dict[Expr, Expr] = {}  # see `reclaiming.reclaim`
        self._table_keys: dict[Path, Hashable] = {}
        b.inputs.adopt_object = self._adopt

    @property
    def _schema(self) -> Schema:
        inference = self._b.inference
        inference.schema = inference.schema or Schema()
        return inference.schema

    # Decisions

    def holds(self, *decision: Any) -> bool:
        return self._schema.holds(decision)

    def wish(self, *decisions: Decision) -> None:
        self._wishes += (decision for decision in decisions if not self._schema.holds(decision))

    def wish_for_rows(self, value: Value) -> None:
        self.wish(*wishes.for_rows(self._b, value))

    def wish_to_meet(self, first: Value, second: Value) -> None:
        self.wish(*wishes.for_meeting(self._b, first, second))

    def note_item(self, container: ListValue, item: Value) -> None:
        """A container cannot hold lists both by reference and in its own memory."""
        b = self._b
        if keys := wishes.list_keys(b, item):
            for place in container.items.places:
                self.rows.setdefault(place, []).extend(keys)
            every = wishes.rows_of(b, container)
            if any(map(self._schema.is_shared, every)):
                self.wish(*(("same lists", every[0], key) for key in every))
        elif isinstance(item, Object) and any(wishes.list_keys(b, part) for part in item.parts):
            self.wish_for_rows(item)

    def wish_to_share(self, holders: Holders) -> None:
        """For objects that are changed, and have turned out to be reached in several ways."""
        groups = {}
        for (path, is_many), writes in holders.items():
            sample = self._b.inputs.sample_at(path)
            many = self._table_keys.get(path) or self._b.input_objects.columns.get(path)
            key = many if is_many else Column(id(sample))
            if key:
                groups[key] = (sample if is_many else [sample]), writes
        self.wish(*wishes.for_shared(groups))

    @property
    def has_wishes(self) -> bool:
        return bool(self._wishes)

    @property
    def is_unsettled(self) -> bool:
        return self._schema.has_changed

    def settle(self) -> None:
        if self.is_unsettled:
            raise Retry

    def grant_wishes(self) -> bool:
        for decision in self._wishes:
            self._schema.decide(decision)
        if self._wishes:
            self._schema.clear()
            self._forget_layouts()
        return bool(self._wishes)

    def insist(self, decision: Decision) -> None:
        """Starts over with the decision, unless it holds or cannot be had."""
        if not self._schema.holds(decision) and (
            decision[0] == "same lists" or can_have_a_table(decision[1])
        ):
            self._wishes = [decision]
            self.grant_wishes()
            raise Retry

    def _forget_layouts(self) -> None:
        inference = self._b.inference
        for known in (inference.item_layouts, inference.nestings, inference.pooled):
            known.clear()
        inference.summaries.clear()

    def _after_a_survey(self) -> None:
        """The instances of a class that it has given a table may have had other forms so far."""
        if self._schema.has_new_class:
            self._schema.has_new_class = False
            self._forget_layouts()
            raise Retry

    # Roots

    def graph(self) -> Path:
        if self._graph is None:
            self._graph = self._b.inputs.promise(None)
            self._b.input_objects.identities.base_of(f"{self._graph}.kept")
        return self._graph

    def _adopt(self, path: Path, sample: Any) -> Value | None:
        key, kind = Column(id(sample)), type(sample)
        if not (self._schema.is_shared(key) if kind is list else self.holds("tabled", kind)):
            return None
        objects = self._b.inputs.derive(marshal.boxed, path, is_quick=True)
        root = self._root(key, objects, is_single=True)
        return root.layout.rebuild(iter([self._first_row(objects)]))

    def element(self, column: Column, place: Place) -> Value | None:
        """One of a column's objects, if they have rows."""
        b, kinds = self._b, columns.types_in(self._b, column) - {NoneType}
        is_tabled = any(self.holds("tabled", kind) for kind in kinds)
        are_lists = kinds == {list} and self._schema.is_shared(column)
        if not (are_lists or (is_tabled and all(map(can_have_a_table, kinds)))):
            return None
        objects, shape = columns.objects(b, column), columns.shape_of(b, column)
        root = self._root(column, objects, is_single=False)
        if root.is_dense:  # which lets the dependence query tell the objects apart
            index = columns.origin_at(b, column, place).number
            assert index
            return root.layout.rebuild(iter([plus(self._first_row(objects), index)]))
        fields = []
        for position, kind in enumerate(root.layout.kinds()):
            path = self._root_column(objects, position, kind, shape)
            fields.append(views.element(b, columns.table(b, path, column, 0), place))
        return root.layout.rebuild(iter(fields))

    def _root(self, key: Hashable, objects: Path, *, is_single: bool) -> Root:
        self.graph()
        root = self._schema.root(key, self._b.inputs.sample_at(objects), is_single=is_single)
        self._after_a_survey()
        if (key, objects) not in self._roots:
            self._roots.append((key, objects))
        return root

    def _root_column(
        self, objects: Path, position: int, kind: ScalarType, shape: tuple[Path, ...]
    ) -> Path:
        inputs = self._b.inputs
        if (objects, position) not in self._root_paths:
            sample = np.empty([inputs.sample_at(length) for length in shape] or 1, kind.dtype)
            self._root_paths[objects, position] = inputs.promise(sample), shape
        return self._root_paths[objects, position][0]

    def _first_row(self, objects: Path) -> Expr:
        """It is loaded, and no input itself, so that no assumption comes to rest on it."""
        b = self._b
        if objects not in self._first_rows:
            rows = b.inputs.converted(self._root_column(objects, 0, ScalarType.I64, ()), 0, "row")
            assert isinstance(rows, View)
            with b.at_entry():
                self._first_rows[objects] = columns.bounded(b, views.element(b, rows, (ZERO,)))
        return self._first_rows[objects]

    # Memory

    def format_of(self, table: Table, block: int) -> Format:
        return self._schema.plan_of(table).formats[block]

    def _input(self, table: Table, block: int) -> Array:
        key, row = (table.number, block), self.format_of(table, block)
        if key not in self._inputs:
            self.graph()
            path = self._b.inputs.promise(np.empty((2, row.size), np.uint8))
            cost = _NANOSECONDS_A_FIELD * len(row.kinds) + _NANOSECONDS_A_ROW * (
                block == plans.ROWS
            )
            view = self._b.inputs.converted(path, cost / row.size, _name_of(table))
            assert isinstance(view, View)
            self._block_paths[key], self._inputs[key] = path, view.base
        return self._inputs[key]

    def buffer(self, table: Table, block: int) -> Expr:
        """The memory of a table that grows. It begins as a copy of the given rows."""
        b, key = self._b, (table.number, block)
        if key not in self._buffers:
            self.graph()
            with b.at_entry(), b.overhead_loops():
                self._buffers[key] = list_storage.buffer(b, _name_of(table))
                if table in self._schema.given():
                    given, row = self._input(table, block), self.format_of(table, block)
                    fields = _columns(table, row, given.owner, given.data, given.shape[0])

                    def copy(k: Expr) -> None:
                        self._append(key, row, [b.read(Load(field, (k,))) for field in fields])

                    count = columns.bounded(b, op("max", minus(given.shape[0], 1), 0))
                    control.loop(b, count, [], copy, from_numpy=True)
        return self._buffers[key]

    def _append(self, key: tuple[int, int], row: Format, fields: Sequence[Expr]) -> None:
        padding = [constant(_BYTE, 0)] * (row.size - sum(field.kind.size for field in fields))
        list_storage.append_to(
            self._b, self._buffers[key], [*(fields[k] for k in row.order), *padding]
        )

    def columns(self, table: Table, block: int) -> list[Array]:
        """They are valid until the table next grows."""
        b, row = self._b, self.format_of(table, block)
        if not table.grows:
            given = self._input(table, block)
            return _columns(table, row, given.owner, given.data, given.shape[0])
        owner = self.buffer(table, block)
        data = b.read(ir.ListField(owner, ScalarType.POINTER), "rows")
        return _columns(table, row, owner, data, list_storage.count_in(b, owner))

    def note_growth(self, table: Table) -> None:
        if not table.grows:
            table.grows = True
            self._schema.note_change()

    def growing(self, table: Table, block: int) -> Expr:
        """The buffer, to which rows are about to be added."""
        self.events.append(reclaiming.Growth(table, self.buffer(table, block)))
        return self.buffer(table, block)

    def note_link(self, holder: Table | Expr, value: Value, *, is_birth: bool = False) -> None:
        if self._graph and (targets := frozenset(reclaiming.tables_in(self._b, value))):
            self.events.append(reclaiming.Link(holder, targets, is_birth))

    def end_iteration(self, since: int, survivors: Iterable[Value]) -> None:
        """`since` counts the events before it began."""
        if self.events[since:] and not self._b.activations:  # whose calls have no events
            self._cut |= reclaiming.reclaim(self._b, self.events[since:], survivors)

    def privatised(self, body: ir.Body) -> ir.Body:
        return reclaiming.privatised(body, self._cut, self._buffers.values())

    def unchanged_buffers(self) -> set[Expr]:
        """Those in which no given object changes, so that adding rows there has no effect."""
        changed = {table.number for table in self._schema.given() if table.is_written}
        return {owner for (number, _), owner in self._buffers.items() if number not in changed}

    def require_room(self, count: Expr, size: int) -> None:
        self._b.replay_unless(op("le", count, _MOST_BYTES // size), "it makes too many objects")

    def add_row(self, table: Table, fields: Sequence[Expr]) -> Expr:
        row = list_storage.count_in(self._b, self.growing(table, plans.ROWS))
        self.require_room(row, self.format_of(table, plans.ROWS).size)
        self._append((table.number, plans.ROWS), self.format_of(table, plans.ROWS), fields)
        return row

    # Attributes and items

    def note_use(self, table: Table, name: str, *, writes: bool = False) -> Slot:
        b, schema = self._b, self._schema
        if name not in table.slots and len(table.slots) >= _MOST_ATTRIBUTES:
            raise TooLarge(f"a {table.kind.__name__} has over {_MOST_ATTRIBUTES} attributes")
        if writes and table.is_copied:
            self.insist(("allocated", table.kind))
        if writes and not table.slot(name).is_written:
            table.slot(name).is_written = True
            schema.note_change()
        if not writes:
            schema.read(table, name)
            self._after_a_survey()
            is_given = table in schema.given()
            b.inputs.shared_reads += is_given
            b.input_objects.reads += is_given
        slot = table.slot(name)
        if slot.sampled:
            self._widen(table, name, slot.sampled)
        return slot

    def _widen(self, table: Table, name: str, more: Layout) -> Layout:
        slot = table.slot(name)
        wider = layouts.with_origins(
            layouts.as_stored(widen(self._b, slot.layout, more) if slot.layout else more), _kept
        )
        if self._schema.codec_of(wider) is None:
            what = (
                "a list that an object holds"
                if name == ITEMS
                else f"`.{name}` of a {table.kind.__name__}"
            )
            value = layouts.example_of(wider)
            if isinstance(value, ConflictingValue):
                raise MixedTypes(f"{what} has no one type: {value.reason}")
            raise ContainerUse(f"it puts {value.describe()} in {what}")
        if wider != slot.layout:
            self._schema.note_change()
        slot.layout = wider
        return wider

    def _columns_of(self, table: Table, name: str) -> tuple[Array | None, list[Array]]:
        """That of the ranks, if there is one, and those of the values."""
        plan = self._schema.plan_of(table)
        own = self.columns(table, len(plan.formats) - 1)[plan.places[name]]
        is_ranked = next(field.is_ranked for field in plan.fields if field.name == name)
        return (own[0], own[1:]) if is_ranked else (None, own)

    def has(self, table: Table, name: str, row: Expr) -> Expr:
        """Whether the object itself has the attribute."""
        if self.note_use(table, name).layout is None:
            return FALSE
        ranks, _ = self._columns_of(table, name)
        return op("ne", self._b.read(Load(ranks, (row,)), "rank"), 0) if ranks else TRUE

    def load(self, table: Table, name: str, row: Expr) -> Value:
        b, layout = self._b, self.note_use(table, name).layout
        if layout is None:
            b.replay_unless(FALSE, "an item is taken from a container that nothing was put in")
            raise PathEnded
        label = name if name.isidentifier() else "item"
        _, fields = self._columns_of(table, name)
        return layout.rebuild(iter([b.read(Load(field, (row,)), label) for field in fields]))

    def whole_row(self, table: Table, row: Expr) -> dict[str, Value]:
        shape = self._schema.common_shape(table)
        if shape is None:
            raise PythonObject(f"it copies a {table.kind.__name__}, and their attributes differ")
        return {name: self.load(table, name, row) for name in shape}

    def _fields_for(self, table: Table, name: str, value: Value) -> list[Expr]:
        b = self._b
        if name not in table.slots:
            self._schema.note_change()
        slot = table.slot(name)
        value = nested_lists.with_origins(b, [slot.key], arrays.materialise(b, value))
        self.wish(*wishes.for_storing(b, value, slot.key))
        for part in parts_in(value):
            for text in part.options if isinstance(part, Choice) else ():
                self._require_interned(text)
            if isinstance(part, Constant) and type(part.object) is str:
                self._require_interned(part.object)
        if slot.sampled:
            self._widen(table, name, slot.sampled)
        return self._widen(table, name, layout_of(b, value, 0)).flatten(b, value)

    def _require_interned(self, text: str) -> None:
        """A table gives back the interned string, so an input must be that one."""
        inputs = self._b.inputs
        if path := inputs.options.get(id(text)):
            if sys.intern(text) is not text:
                raise ContainerUse("it puts a string that is no literal in an object")
            inputs.guard(f"{inputs.constant(sys.intern)}({path}) is {path}")

    def store(
        self, table: Table, name: str, row: Expr, value: Value, *, is_birth: bool = False
    ) -> None:
        b = self._b
        if not is_birth:
            self.note_use(table, name, writes=True)
        fields = self._fields_for(table, name, value)
        self.note_link(table, value, is_birth=is_birth)
        ranks, own = self._columns_of(table, name)
        list_storage.store(b, own, (row,), fields)
        if ranks:
            gained, rank = (
                self.columns(table, plans.ROWS)[plans.GAINED],
                b.read(Load(ranks, (row,))),
            )
            is_new, so_far = op("eq", rank, 0), cast(b.read(Load(gained, (row,))), ScalarType.I64)
            count = b.read(cast(plus(so_far, select(is_new, ONE, ZERO)), _BYTE))
            list_storage.store(b, (gained, ranks), (row,), (count, select(is_new, count, rank)))

    def require_inherited(self, kind: type, name: str) -> None:
        """No given instance may have an attribute of its own in the place of the class's."""
        table, member = self._schema.tables.get(kind), class_attribute(kind, name, None)
        can_be_hidden = kind.__dictoffset__ and not hasattr(type(member), "__set__")
        if table and can_be_hidden and name not in table.inherited:
            table.inherited.append(name)
            self._schema.note_change()

    @property
    def writes_back(self) -> bool:
        return any(table.is_written for table in self._schema.given())

    # New objects, and objects held by value

    def allocate(self, kind: type, attributes: Mapping[str, Value]) -> Reference:
        table, names = self._schema.table_of(kind), tuple(attributes)
        self.note_growth(table)
        if names not in table.births:
            table.births.append(names)
            self._schema.note_change()
        if len(table.births) > _MOST_ATTRIBUTES:
            raise TooLarge(f"a {kind.__name__} is made in over {_MOST_ATTRIBUTES} ways")
        values = {name: self._fields_for(table, name, value) for name, value in attributes.items()}
        self.note_link(table, TupleValue(tuple(attributes.values())), is_birth=True)
        plan = self._schema.plan_of(table)
        fields = [constant(_BYTE, n) for n in (table.births.index(names), 0)][: len(plan.header)]
        row: list[Expr] = [*fields]
        for field in plan.fields:
            rank = [constant(_BYTE, plans.FROM_THE_START)] * field.is_ranked
            blank = [constant(kind, 0) for kind in field.kinds]
            row += [*rank, *values[field.name]] if field.name in values else blank
        if len(row) != len(plan.formats[plans.ROWS].kinds):  # a later value widened an earlier one
            raise Retry
        return Reference.to([table], ZERO, self.add_row(table, row))

    def shared(self, made: ListValue) -> Value:
        """The list that the present expression gives, with a row if it makes one that needs it."""
        b, key = self._b, wishes.made_at(self._b.span.route)
        is_new = made.owner in b.fresh and wishes.list_keys(b, made) == [key]
        if b.scope.is_prelude or not (is_new and self._schema.is_shared(key)):
            return made
        return SharedList.moved_from(b, self._schema.table_of(list, key), made)

    def by_value(self, form: Object, given: Value) -> Object | None:
        """A given object in the form of the new ones of its class, none of which may change."""
        b = self._b
        if not (isinstance(given, Reference) and [t.kind for t in given.tables] == [form.kind]):
            return None
        (table,) = given.tables
        if table.is_written or not all(self.note_use(table, name).layout for name in form.names):
            self.insist(("allocated", form.kind))
        if not table.is_copied:
            table.is_copied = True
            self._schema.note_change()
        row = b.let(select(b.condition, given.row, ZERO))
        for name in form.names:
            b.replay_unless(self.has(table, name, row), f"an object has no `{name}`")
        parts = tuple(self.load(table, name, row) for name in form.names)
        pool = f"{self.graph()}.tables[{table.number}].objects"
        return replace(form, parts=parts, origin=Origin(None, row, pool, births=frozenset()))

    def require_only(self, form: Object) -> None:
        """It may stand for a given object, which must then have just its attributes, in order."""
        table = self._schema.tables.get(form.kind)
        if table and table.is_copied and self._schema.common_shape(table) != form.names:
            self.insist(("allocated", form.kind))

    def are_identical(self, left: Value, right: Value) -> Expr | None:
        """None unless either has a row, or would need one."""
        b, both = self._b, (left, right)
        match left, right:
            case Reference(), Reference():
                return op("and", op("eq", left.tag, right.tag), op("eq", left.row, right.row))
            case SharedList(), SharedList():
                self.insist(("same lists", left.table.key, right.table.key))
                return op("eq", left.integer(0), right.integer(0))
        if not any(isinstance(value, Reference | Object | SharedList) for value in both):
            return None
        kinds = [set(classes.classes_of(b, value)) for value in both]
        if all(kinds) and kinds[0].isdisjoint(kinds[1]):
            return FALSE
        self.wish_to_meet(left, right)
        for value in both if all(kinds) else ():
            self.wish_for_rows(value)
        raise PythonObject(f"it asks whether {left.describe()} is {right.describe()}")

    def hash_of(self, key: Value) -> Expr:
        """For an object that is equal only to itself."""
        if not isinstance(key, Reference):
            self.wish_for_rows(key)
            raise PythonObject(f"a key is {key.describe()}")
        return self._b.op("xor", key.row, self._b.op("shl", key.tag, 32))

    # The host's part

    def update_in(self, boxer: Boxer, needed: Value) -> str:
        """The name of the `Update` that follows the kernel, and hands the value out."""
        if not boxer.keeps_identities:
            raise NeededLater(f"{needed.describe()} is needed before the compiled code has ended")
        self._handed_out.setdefault(boxer, set()).update(reclaiming.tables_in(self._b, needed))
        return "heap"

    def last_writes(self, boxer: Boxer) -> list[str]:
        if not (boxer in self._handed_out or self.writes_back):
            return []
        grown = []
        for table in self._reached({*self._handed_out.get(boxer, ()), *self._schema.given()}):
            for slot in table.slots.values():
                if slot.layout and (table.grows or slot.is_written):
                    parts = parts_in(layouts.example_of(slot.layout))
                    for origin in filter(None, map(origin_of, parts)):
                        boxer.hand_out_in_container(origin)
            for block in range(len(self._schema.plan_of(table).formats) * table.grows):
                memory = boxer.array_source(self._bytes_of(table, block))
                grown.append(f"({table.number}, {block}): {memory}")
        boxer.first("heap", boxer.call(Update, self.graph(), f"{{{', '.join(grown)}}}"))
        if self.writes_back:
            boxer.validations.append(f"{self._graph}.is_intact()")
        return [f"heap.finish({boxer.pools()}, {boxer.serials()})"]

    def _reached(self, found: set[Table]) -> list[Table]:
        """The tables, and those that their rows may lead to."""
        pending = list(found)
        while pending:
            for slot in (slot for slot in pending.pop().slots.values() if slot.layout):
                assert slot.layout
                more = set(reclaiming.tables_in(self._b, layouts.example_of(slot.layout))) - found
                found |= more
                pending += more
        return [table for table in self._schema.tables.values() if table in found]

    def _bytes_of(self, table: Table, block: int) -> Array:
        b, owner = self._b, self.buffer(table, block)
        data = b.read(ir.ListField(owner, ScalarType.POINTER), "rows")
        size = times(list_storage.count_in(b, owner), self.format_of(table, block).size)
        return Array("rows", _BYTE, owner, data, (size,), (ONE,))

    def close(self) -> None:
        """Adds the steps by which the host copies the graph in, once all its roots are known."""
        b, schema, inputs = self._b, self._schema, self._b.inputs
        for table in list(schema.tables.values()):
            for name, slot in list(table.slots.items()):
                if slot.sampled:  # an earlier attempt may have been the last to read it
                    self._widen(table, name, slot.sampled)
        self.settle()
        if self._graph is None:
            return
        for table in schema.tables.values():  # first, as the walk must not run a new property
            inputs.watch(table.kind)
        # A root that is dense must come before any other that holds its objects.
        order = {key: (not root.is_dense, k) for k, (key, root) in enumerate(schema.roots.items())}
        roots = sorted(self._roots, key=lambda root: order[root[0]])
        paths = [path for _, path in roots]
        operands = (self._plan([schema.roots[key] for key, _ in roots]), *paths)
        copy: graph.Graph = inputs.inspect(graph.copied_in, *operands)
        source = inputs.call_source(graph.copied_in, *operands)
        inputs.fulfil(self._graph, source, copy, is_conversion=bool(roots))
        for key, path in self._block_paths.items():
            inputs.fulfil(path, f"{self._graph}.memory[{key}]", copy.memory[key])
        for (objects, position), (path, shape) in self._root_paths.items():
            k, lengths = paths.index(objects), ", ".join(shape) or "1"
            sample = copy.roots[k][position].reshape(inputs.sample_at(path).shape)
            inputs.fulfil(path, f"{self._graph}.roots[{k}][{position}].reshape({lengths})", sample)
        for table in schema.given() if roots else ():
            path = inputs.promise(None)
            source = f"{self._graph}.tables[{table.number}].objects"
            inputs.fulfil(path, source, copy.tables[table.number].objects)
            self._table_keys[path] = table.key
            b.input_objects.classes[path] = table.kind
            for field in schema.plan_of(table).fields:
                b.input_objects.touch(field.name, path, is_many=True, writes=field.is_written)
                if field.is_ranked and field.is_written:
                    b.input_objects.touch(ORDER, path, is_many=True, writes=True)

    def _plan(self, roots: Sequence[Root]) -> plans.Plan:
        schema = self._schema
        root_codecs = filter(None, (schema.codec_of(root.layout) for root in roots))
        return plans.Plan(
            tuple(map(schema.plan_of, schema.tables.values())),
            tuple(table.number for table in schema.given()),
            tuple(map(plans.RootPlan, root_codecs, (root.is_dense for root in roots))),
            self._b.input_objects.identities.base_of(f"{self._graph}.kept"),
        )


def _kept(layout: Layout, origin: layouts.OriginLayout) -> layouts.OriginLayout:
    """A later call may be given tuples in a slot that now has only new ones."""
    if isinstance(layout, TupleLayout):
        return replace(origin, is_known=True, is_numbered=True)
    return origin


def _name_of(table: Table) -> str:
    return table.kind.__name__ if table.kind.__name__.isidentifier() else "objects"


def _columns(table: Table, row: Format, owner: Expr, data: Expr, count: Expr) -> list[Array]:
    name, stride = _name_of(table), (integer(row.size),)
    return [
        Array(name, kind, owner, op("offset", data, integer(offset)), (count,), stride)
        for kind, offset in zip(row.kinds, row.offsets, strict=True)
    ]
