"""Columnar (structure-of-arrays) unboxing of nested input containers.

A column is every object that one route reaches from an input, such as the `x` of each item of a
list. It is gathered only if the code looks at it, and one of numbers becomes an array.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import reduce
from types import MemberDescriptorType, NoneType
from typing import Any, Literal, TypeAlias

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import marshal, write_back
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ONE, TRUE, ZERO, integer, op, plus, select, times
from autopar.analysis.ir.types import SCALAR_KINDS, TAGGED_TYPES, ScalarType
from autopar.analysis.lowering.containers import enums
from autopar.analysis.lowering.containers.input_objects import ITEMS, ORDER
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_DIMENSIONS, Path
from autopar.analysis.lowering.core.layouts import (
    ChoiceLayout,
    CompoundLayout,
    Layout,
    OptionalLayout,
    OriginLayout,
    ScalarLayout,
    layout_of,
    widen,
)
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Choice,
    Constant,
    Origin,
    PyObjectValue,
    Value,
    origin_of,
    parts_in,
)

Place: TypeAlias = tuple[Expr, ...]
Step: TypeAlias = Literal["items", "values", "attribute", "entry"]

NANOSECONDS_AN_OBJECT = 40
_NANOSECONDS_AN_ITEM = 5  # of a list that need not be gathered first
_LONGEST_ROUTE = 12
_MOST_OPTIONS = 16


@dataclass(frozen=True)
class Column:
    root: int  # the id of the input
    steps: tuple[tuple[Step, str | int], ...] = ()

    def then(self, step: Step, name: str | int = "") -> Column:
        if len(self.steps) >= _LONGEST_ROUTE:
            raise PythonObject("it follows a chain of objects")
        return Column(self.root, (*self.steps, (step, name)))

    @property
    def parent(self) -> Column:
        return Column(self.root, self.steps[:-1])

    @property
    def slot(self) -> str:
        """What its objects are to those of its parent."""
        step, name = self.steps[-1]
        return str(name) if step == "attribute" else ITEMS


def column_of(b: Builder, pyobject: PyObjectValue) -> Column:
    return Column(id(b.input_objects.canonical(pyobject).sample))


def root_of(b: Builder, column: Column) -> PyObjectValue:
    if column.root not in b.input_objects.pyobjects and (
        pyobject := b.input_objects.recalled(column.root)
    ):
        b.input_objects.canonical(pyobject)
    if column.root not in b.input_objects.pyobjects:
        raise PythonObject("it uses a part of an input before the input itself")
    return b.input_objects.pyobjects[column.root]


def touch(b: Builder, holders: Column, slot: str, *, writes: bool = False) -> None:
    path = objects(b, holders) if holders.steps else root_of(b, holders).path
    b.input_objects.columns[Path(path)] = holders
    b.input_objects.touch(slot, path, is_many=bool(holders.steps), writes=writes)


def snapshot(b: Builder, container: Column) -> Path:
    """What an input holds, taken in one step, as another thread may change it at any time.

    A list of numbers that is used in place needs none, since it is read only once.
    """
    inputs, root = b.inputs, root_of(b, container)
    path, kind = Path(root.path), type(root.sample)
    if issubclass(kind, dict):
        return inputs.derive(dict.copy, path)
    is_in_place = kind is list and not b.input_objects.is_copied_in(container.root)
    if is_in_place and inputs.inspect(marshal.types_in, path) <= SCALAR_KINDS.keys():
        return path
    return path if kind is tuple else inputs.derive(list, path)


def _is_ragged(b: Builder, holders: Column) -> bool:
    return type_of(b, holders) in (list, set, dict) and not is_even(b, holders)


def _gathered(b: Builder, holders: Column) -> Path:
    return b.inputs.derive(marshal.contents_of, objects(b, holders))


def objects(b: Builder, column: Column) -> Path:
    """A flat sequence of them all."""
    inputs, root = b.inputs, root_of(b, column)
    if not column.steps:
        return inputs.derive(marshal.boxed, Path(root.path))
    (step, name), parent = column.steps[-1], column.parent
    if type_of(b, parent) in (list, dict) or step == "attribute":
        touch(b, parent, column.slot)
    if not parent.steps and step in ("items", "values"):
        contents = snapshot(b, parent)
        if not isinstance(root.sample, dict):
            return contents
        holders = inputs.derive(marshal.boxed, contents)
    elif step in ("items", "values") and _is_ragged(b, parent):
        b.refine_and_restart(("gathers", parent))
        both = _gathered(b, parent)
        return inputs.derive(operator.getitem, both, 1 + (step == "values"))
    else:
        holders = objects(b, parent)
    if step in ("items", "values"):
        return inputs.derive(getattr(marshal, f"{step}_of"), holders)
    gather = marshal.attributes_of if step == "attribute" else marshal.entries_of
    return inputs.derive(gather, holders, name)


def types_in(b: Builder, column: Column) -> frozenset[type]:
    found: frozenset[type] = b.inputs.inspect(marshal.types_in, objects(b, column))
    for kind in found:
        b.inputs.watch(kind)
    return found


def type_of(b: Builder, column: Column) -> type | None:
    """The type of all its objects, or None if they have several."""
    if not column.steps:
        return type(root_of(b, column).sample)
    found = types_in(b, column)
    if len(found) > 1:
        return None
    b.inputs.derive(marshal.require_types, objects(b, column), found)
    return next(iter(found), None)


def require_objects(b: Builder, column: Column) -> None:
    """Ends the path if the column is empty, since there is then no telling what it would hold."""
    if not types_in(b, column):
        type_of(b, column)
        b.replay_unless(FALSE, "an item is taken from an empty container")
        raise PathEnded


def is_even(b: Builder, holders: Column) -> bool:
    """Whether a column's containers are equally long, so that their items take one more axis."""
    if len(shape_of(b, holders)) >= MAX_DIMENSIONS - 2:
        return False
    return len(b.inputs.inspect(marshal.lengths_in, objects(b, holders))) <= 1


def shape_of(b: Builder, column: Column) -> tuple[Path, ...]:
    if not column.steps:
        return ()
    parent, inputs = column.parent, b.inputs
    if column.steps[-1][0] in ("attribute", "entry"):
        return shape_of(b, parent)
    if not parent.steps and b.input_objects.is_copied_in(column.root):
        return (inputs.derive(len, snapshot(b, parent)),)
    if not parent.steps:
        return (inputs.derive(len, Path(root_of(b, column).path), is_quick=True),)
    type_of(b, parent)
    if is_even(b, parent):
        return (*shape_of(b, parent), inputs.derive(marshal.width_of, objects(b, parent)))
    return (inputs.derive(len, objects(b, column)),)


def size(b: Builder, path: Path) -> Expr:
    return scalars.as_index(b, b.inputs.converted(path, 0, "length"))


def table(b: Builder, path: Path, column: Column, nanoseconds: float, name: str = "items") -> View:
    """A converted array, whose leading axes are those of the column."""
    view = b.inputs.converted(path, nanoseconds, name)
    assert isinstance(view, View)
    for length, expected in zip(view.shape, shape_of(b, column), strict=False):
        b.assumptions.equate(length, size(b, expected))
    return view


def charge(b: Builder, holder: Column, nanoseconds: float) -> None:
    """Tells the cost model of a price for each of an input's items, beyond converting it."""
    stand_in = b.inputs.derive(marshal.one_for_each, Path(root_of(b, holder).path))
    b.inputs.converted(stand_in, nanoseconds)


def bounded(b: Builder, count: Expr) -> Expr:
    """A loaded length or offset, with its range known."""
    variable = ir.Var("length", ScalarType.I64, limits=(0, 1 << 47))
    b.emit(ir.Assign(variable, count, b.span))
    return variable


def _extents(b: Builder, holders: Column) -> tuple[Path, Path]:
    type_of(b, holders)
    derive, shape = b.inputs.derive, shape_of(b, holders)
    if ("gathers", holders) in b.inference.facts:
        lengths = derive(marshal.lengths_among, _gathered(b, holders), *shape)
    else:
        lengths = derive(marshal.lengths_of, objects(b, holders), *shape)
    return derive(marshal.starts_of, lengths), lengths


def extent(b: Builder, holders: Column, place: Place) -> tuple[Expr, Expr]:
    """Where one holder's items start among those of all, and how many it has."""
    start, length = (
        bounded(b, views.element(b, table(b, path, holders, NANOSECONDS_AN_OBJECT), place))
        for path in _extents(b, holders)
    )
    return start, length


def contents(b: Builder, holders: Column, place: Place) -> tuple[Expr, Callable[[Expr], Place]]:
    """How many items one holder has, and the place of each in the column of items."""
    touch(b, holders, ITEMS)
    if not holders.steps or is_even(b, holders):
        return size(b, shape_of(b, holders.then("items"))[-1]), lambda index: (*place, index)
    start, length = extent(b, holders, place)
    return length, lambda index: (plus(start, index),)


def holds_numbers(b: Builder, column: Column) -> bool:
    """Or strings or members of an enumeration, which are kept as numbers."""
    found = types_in(b, column)
    if len(found) == 1 and enums.members_of(kind := next(iter(found))):
        position = ScalarLayout((int,), ScalarType.I64, None)
        b.inference.item_layouts[column] = CompoundLayout(enums.Member((), kind), (position,))
    numeric = found - {NoneType}
    return column in b.inference.item_layouts or (bool(numeric) and numeric <= SCALAR_KINDS.keys())


def number_the_strings(b: Builder, column: Column) -> None:
    """If it holds a few different strings, makes them constants, which other constants can join."""
    if column not in b.inference.item_layouts and types_in(b, column) == {str}:
        options = b.inputs.inspect(frozenset, objects(b, column))
        if len(options) <= _MOST_OPTIONS:
            b.inference.item_layouts[column] = ChoiceLayout(tuple(sorted(options)))
            raise Retry


def _layout(b: Builder, column: Column) -> Layout:
    if column not in b.inference.item_layouts:
        found = types_in(b, column)
        types = tuple(sorted(found - {NoneType}, key=TAGGED_TYPES.index))
        kind = reduce(scalars.common_kind, (SCALAR_KINDS[option] for option in types))
        has_nans = kind.is_inexact and b.inputs.inspect(marshal.has_nan, objects(b, column))
        origin = OriginLayout(True, True, column) if has_nans else OriginLayout()
        layout = ScalarLayout(types, kind, None, origin)
        b.inference.item_layouts[column] = (
            OptionalLayout(layout, NONE) if NoneType in found else layout
        )
    return b.inference.item_layouts[column]


def _encoding(layout: Layout) -> marshal.Encoding | None:
    if isinstance(layout, ChoiceLayout):
        return marshal.Encoding((int,), ScalarType.I64, False, layout.options)
    if isinstance(layout, CompoundLayout) and isinstance(member := layout.form, enums.Member):
        return marshal.Encoding((int,), ScalarType.I64, False, member.options, member.kind)
    inner = layout.inner if isinstance(layout, OptionalLayout) else layout
    if not isinstance(inner, ScalarLayout):
        return None
    return marshal.Encoding(
        inner.types, inner.kind, inner is not layout, has_nans=inner.origin.is_numbered
    )


def _encoded(b: Builder, column: Column) -> Path:
    encoding = _encoding(_layout(b, column))
    given, derive = objects(b, column), b.inputs.derive
    fields = derive(marshal.encoded, given, encoding, *shape_of(b, column))
    if not (encoding and encoding.has_nans):
        return fields
    base = b.input_objects.identities.base_of(derive(marshal.nans_in, given, fields, encoding))
    return derive(marshal.numbered, fields, encoding, base)


def _fields(b: Builder, column: Column) -> list[View]:
    count, name = len(_layout(b, column).kinds()), str(column.steps[-1][1]) or "items"
    is_direct = column.steps == (("items", ""),) and count == 1
    cost = _NANOSECONDS_AN_ITEM if is_direct else NANOSECONDS_AN_OBJECT / count
    paths = (b.inputs.derive(operator.getitem, _encoded(b, column), k) for k in range(count))
    return [
        table(b, path, column, cost, name if name.isidentifier() else "items") for path in paths
    ]


def load_number(b: Builder, column: Column, place: Place) -> Value:
    b.input_objects.loads.setdefault(column, set()).add(place)
    fields = [views.element(b, field, place) for field in _fields(b, column)]
    return _layout(b, column).rebuild(iter(fields))


def store_number(b: Builder, column: Column, place: Place, value: Value) -> bool:
    """False, with nothing done, unless both the value and the column's objects are numbers."""
    require_objects(b, column)
    if isinstance(value, Constant | Choice):
        number_the_strings(b, column)
    if not holds_numbers(b, column):
        return False
    identities = b.input_objects.identities
    held, value = _layout(b, column), identities.stored(value, [column])
    needed = widen(b, held, layout_of(b, value, 0))
    encoding = _encoding(needed)
    if encoding is None:
        return False
    if needed != held:
        b.inference.item_layouts[column] = needed
        raise Retry
    for origin in filter(None, map(origin_of, parts_in(value))):
        identities.hand_out(origin, set(), in_container=True)
    for field, expr in zip(_fields(b, column), held.flatten(b, value), strict=True):
        arrays.store(b, field, place, expr)
    touch(b, column.parent, column.slot, writes=True)
    if column.steps == (("items", ""),):
        charge(b, column.parent, NANOSECONDS_AN_OBJECT)
    b.input_objects.stores += column.steps[-1][0] == "items"
    stores = b.input_objects.finalisers.setdefault(column, _Stores(b, column))
    assert isinstance(stores, _Stores)
    stores.note(place)
    return True


def _may_be_made(b: Builder, column: Column) -> bool:
    """Whether a column is an attribute for which some objects still have the class's default."""
    (step, name), inputs = column.steps[-1], b.inputs
    default = inspect.getattr_static(type_of(b, column.parent), str(name), UNBOUND)
    if step != "attribute" or default is UNBOUND or isinstance(default, MemberDescriptorType):
        return False
    namespaces = inputs.derive(marshal.namespaces_of, objects(b, column.parent))
    if inputs.inspect(marshal.all_have, namespaces, name):
        inputs.derive(marshal.require_own, namespaces, name)
        return False
    return True


@dataclass
class _Stores:
    """The finaliser of a column that is assigned in place.

    A cell that is read and then assigned is written back if it has changed, which leaves a sum
    into it a plain reduction. Any other store marks its cell. For an attribute that may have to
    be made, the mark is its rank among those of its object.
    """

    b: Builder
    column: Column
    marks: Path | None = None
    is_ranked: bool = False

    def note(self, place: Place) -> None:
        b, column = self.b, self.column
        self.is_ranked = _may_be_made(b, column)
        if place in b.input_objects.loads.get(column, ()) and not self.is_ranked:
            return
        dtype = np.int64 if self.is_ranked else np.bool_
        self.marks = b.inputs.derive(marshal.marks_for, _encoded(b, column), dtype)
        marks = table(b, self.marks, column, 0, "assigned")
        arrays.store(b, marks, place, self._rank(marks, place) if self.is_ranked else TRUE)

    def _rank(self, marks: View, place: Place) -> Expr:
        b, holders = self.b, self.column.parent
        touch(b, holders, ORDER, writes=True)
        path = b.inputs.derive(marshal.counters_for, objects(b, holders), *shape_of(b, holders))
        counters, rank = table(b, path, holders, 0, "made"), views.element(b, marks, place)
        is_first = op("eq", rank, 0)
        count = b.read(plus(views.element(b, counters, place), select(is_first, ONE, ZERO)))
        arrays.store(b, counters, place, count)
        return b.read(select(is_first, count, rank))

    def _call(self, function: Callable[..., Any], *operands: Any) -> str:
        b, column = self.b, self.column
        fields, encoding = _encoded(b, column), _encoding(_layout(b, column))
        before = b.inputs.derive(marshal.copies_of, fields) if self._is_read else None
        parts = (objects(b, column.parent), encoding, fields, before)
        pools = Path(
            b.input_objects.identities.pools_source if encoding and encoding.has_nans else "()"
        )
        cells = b.inputs.call_source(write_back.Cells, *parts, self.marks, pools)
        return b.inputs.call_source(function, Path(cells), *operands)

    @property
    def _is_read(self) -> bool:
        return self.column in self.b.input_objects.loads

    def __call__(self, _: ir.Program) -> list[str]:
        b, holders, (step, name) = self.b, self.column.parent, self.column.steps[-1]
        if step == "items":
            starts = _extents(b, holders)[0] if holders.steps and not is_even(b, holders) else None
            b.input_objects.validate(self._call(write_back.items_are_intact, starts))
            return [self._call(write_back.write_items, starts)]
        is_entry = step == "entry"
        if self._is_read:
            fetch = operator.getitem if is_entry else getattr
            b.input_objects.validate(self._call(write_back.fields_are_intact, fetch, name))
        if not self.is_ranked:
            return [
                self._call(write_back.write_fields, operator.setitem if is_entry else setattr, name)
            ]
        # Each of an object's ranked columns writes one rank of them all.
        every = (
            s for s in b.input_objects.finalisers.values() if isinstance(s, _Stores) and s.is_ranked
        )
        ranked = [stores for stores in every if stores.column.parent == holders]
        rank = [stores.column for stores in ranked].index(self.column) + 1
        return [
            s._call(write_back.write_fields, setattr, s.column.steps[-1][1], rank) for s in ranked
        ]


def origin_at(b: Builder, column: Column, place: Place) -> Origin:
    index = place[0] if place else ZERO
    for inner, length in zip(place[1:], shape_of(b, column)[1:], strict=True):
        index = plus(times(index, size(b, length)), inner)
    return Origin(column, index, objects(b, column))


def flat_index_source(
    b: Builder, column: Column, place: Place, number: Callable[[Expr], str]
) -> str:
    source = number(place[0]) if place else number(integer(0))
    for index, length in zip(place[1:], shape_of(b, column)[1:], strict=True):
        source = f"({source} * {length} + {number(index)})"
    return source
