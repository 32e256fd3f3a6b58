"""Reading the cells of a table as they were at entry, and finding a row by its label."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.host import frames, marshal
from autopar.analysis.host.frames import Name
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, is_nan, minus, negate, op, plus
from autopar.analysis.lowering.containers import columns, strings
from autopar.analysis.lowering.containers.buffers import as_pythons
from autopar.analysis.lowering.containers.input_lists import Element
from autopar.analysis.lowering.containers.input_objects import ITEMS
from autopar.analysis.lowering.core import scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import TABLE_SLOWNESS, Path
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.registry import named, operator_rule
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    OptionalValue,
    PyObjectValue,
    Scalar,
    Value,
    numpy_scalar,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.pandas.times import Time, time_of
from autopar.analysis.lowering.python import iteration, operators, subscripts

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

NO_ROW = "a row is missing"


def note_slow_use(b: Builder) -> None:
    """To pick out a row or a cell takes pandas microseconds."""
    if b.loop_depth:
        b.inputs.slowness = TABLE_SLOWNESS


def fetched(b: Builder, conversion: Callable[..., Any], *operands: Any) -> Value:
    """What a quick conversion gives, guarded as any input is."""
    path = b.inputs.derive(conversion, *operands, is_quick=True)
    return b.inputs.fetch(path, b.inputs.sample_at(path), "column")


def row_count(b: Builder, table: PyObjectValue) -> Expr:
    return columns.size(b, b.inputs.derive(len, Path(table.path), is_quick=True))


def by_row(b: Builder, table: PyObjectValue, array: Value) -> View:
    """An array that the host derived from the table, with an element for each row."""
    if not isinstance(array, View):
        raise PythonObject("a column is not of plain numbers, strings or times")
    b.assumptions.equate(array.shape[0], row_count(b, table))
    return array


@dataclass(frozen=True)
class Column:
    """`name` is None for the one column of a series or an index."""

    table: PyObjectValue
    name: Name

    def path(self, b: Builder) -> Path:
        b.input_objects.touch(ITEMS, self.table.path)
        return b.inputs.derive(frames.cells_of, Path(self.table.path), self.name, is_quick=True)

    def dtype(self, b: Builder) -> np.dtype[Any]:
        """Each way to use the cells guards it."""
        dtype: np.dtype[Any] = b.inputs.sample_at(self.path(b)).dtype
        return dtype

    def stored(self, b: Builder) -> Path:
        """Its numbers, or the ticks of its times."""
        if self.dtype(b).kind in "mM":
            return b.inputs.derive(frames.ticks_in, self.path(b), self.dtype(b).str, is_quick=True)
        return self.path(b)

    def view(self, b: Builder) -> View:
        path = self.stored(b)
        array = b.inputs.fetch(path, b.inputs.sample_at(path), _identifier(self.name))
        b.input_objects.finalisers["unwritten", path] = partial(_require_unwritten, b, path)
        return by_row(b, self.table, array)

    def cell(self, b: Builder, row: Expr, *, is_pythons: bool, within: View | None = None) -> Value:
        """Iterating gives Python's numbers, and indexing NumPy's. `within` is a working copy."""
        if self.dtype(b).kind == "O":
            return self._object(b, row)
        view = within or self.view(b)
        if self.dtype(b).kind in "mM":
            return time_of(views.element(b, view, (row,)), self.dtype(b))
        if is_pythons:
            return as_pythons(b, view, row)
        return numpy_scalar(views.element(b, view, (row,)))

    def _object(self, b: Builder, row: Expr) -> Value:
        derive, cells = b.inputs.derive, self.path(b)
        objects = derive(frames.objects_in, cells, is_quick=True)
        kinds = b.inputs.inspect(marshal.types_in, objects)
        if str in kinds and not kinds.isdisjoint({float, NoneType}):
            with suppress(PythonObject):
                gaps = derive(frames.gaps_in, cells)
                is_gap = views.element(
                    b, by_row(b, self.table, b.inputs.converted(gaps, 50)), (row,)
                )
                text = _item(b, derive(frames.strings_in, cells, gaps, is_quick=True), row)
                return _TextOrGap((python_bool(is_gap), text, python_int(row)), objects)
        return _item(b, objects, row)


def _require_unwritten(b: Builder, cells: Path, program: ir.Program) -> list[str]:
    """pandas copies cells into rows before a kernel would read them, so no array may write them."""
    inputs, written = b.inputs, written_inputs(program)
    paths = (Path(path) for path, given in inputs.native.items() if given in written)
    if arrays := [path for path in paths if path not in (*inputs.tables, *inputs.rng_records)]:
        inputs.derive(frames.require_no_overlap, cells, *arrays, is_quick=True)
    return []


def _item(b: Builder, objects: Path, row: Expr) -> Value:
    return iteration.indexed(b, PyObjectValue(objects, b.inputs.sample_at(objects))).item(row)


def _identifier(name: Name) -> str:
    return name if name and name.isascii() and name.isidentifier() else "column"


@dataclass(frozen=True)
class _TextOrGap(Compound):
    """A cell among strings with gaps. The parts are whether it is one, its text, and its row."""

    objects: str

    def describe(self) -> str:
        return "a string that may be missing"

    def text(self, b: Builder) -> Value:
        b.replay_unless(negate(self.integer(0)), "a string is missing")
        return self.parts[1]

    def truth(self, b: Builder) -> Expr:
        return operators.truth(b, self.text(b))

    def length(self, b: Builder) -> Expr:
        return iteration.length(b, self.text(b))

    def contains(self, b: Builder, item: Value) -> Expr:
        return operators.contains(b, self.text(b), item)

    def get_item(self, b: Builder, key: Value) -> Value:
        return subscripts.get_item(b, self.text(b), key)

    def attribute(self, b: Builder, name: str) -> Value:
        return subscripts.get_attribute(b, self.text(b), name)

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"{self.objects}[{number(self.integer(2))}]"


@operator_rule
def _compare(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if isinstance(right, _TextOrGap):
        left, right = right, left
    if not isinstance(left, _TextOrGap) or action not in (operator.eq, operator.ne):
        return None
    if isinstance(right, _TextOrGap):
        b.replay_unless(
            negate(op("and", left.integer(0), right.integer(0))), "two gaps are compared"
        )
        has_gap, right = op("or", left.integer(0), right.integer(0)), right.parts[1]
    elif strings.is_text(right):
        has_gap = left.integer(0)
    else:
        return None
    is_equal = operators.truth(b, operators.binary(b, operator.eq, left.parts[1], right))
    is_equal = op("and", negate(has_gap), is_equal)
    return python_bool(b.let(is_equal if action is operator.eq else negate(is_equal)))


def _is_missing(b: Builder, value: Value) -> Expr:
    if isinstance(value, OptionalValue):
        with b.only_if(value.present):
            return op("or", negate(value.present), _is_missing(b, value.value))
    value = b.input_objects.unboxed(value)
    match value:
        case Scalar() if not value.expr.kind.is_complex:
            return is_nan(value.expr)
        case Time():
            return value.is_missing
        case _TextOrGap():
            return value.integer(0)
    if value is NONE or strings.is_text(value):
        return TRUE if value is NONE else FALSE
    raise PythonObject(f"it asks whether {value.describe()} is missing")


@named("pandas.core.dtypes.missing", "isna")
def _isna(_: object, b: Builder, obj: Value) -> Value:
    return python_bool(b.let(_is_missing(b, obj)))


@named("pandas.core.dtypes.missing", "notna")
def _notna(_: object, b: Builder, obj: Value) -> Value:
    return python_bool(b.let(negate(_is_missing(b, obj))))


def index_of(b: Builder, table: PyObjectValue) -> PyObjectValue:
    path = b.inputs.derive(frames.index_of, Path(table.path), is_quick=True)
    return PyObjectValue(path, b.inputs.sample_at(path))


def _first_label(b: Builder, index: PyObjectValue) -> Expr | None:
    """If the labels are consecutive integers."""
    if not frames.is_consecutive(index.sample):
        return None
    first = b.inputs.derive(frames.first_label, Path(index.path), is_quick=True)
    return scalars.as_index(b, b.inputs.converted(first, 0, "first_label"))


def _labels(b: Builder, table: PyObjectValue) -> Column:
    index = index_of(b, table)
    b.assumptions.equate(row_count(b, index), row_count(b, table))
    return Column(index, None)


def label_at(b: Builder, table: PyObjectValue, row: Expr, *, is_iterated: bool) -> Value:
    index = index_of(b, table)
    if (first := _first_label(b, index)) is not None:
        return python_int(plus(first, row))
    is_range = type(index.sample) is frames.pandas().RangeIndex
    if not is_iterated:  # a range gives Python's ints even so
        b.inputs.guard(f"type({index.path}) is {b.inputs.constant(type(index.sample))}")
    return _labels(b, table).cell(b, row, is_pythons=is_iterated or is_range)


def row_of(b: Builder, table: PyObjectValue, label: Value) -> Expr:
    """Where a label is missing, CPython raises the error or adds the row."""
    index, count = index_of(b, table), row_count(b, table)
    if scalars.is_integer(label) and (first := _first_label(b, index)) is not None:
        number = scalars.as_index(b, label)
        b.replay_unless(op("sub_fits", number, first), NO_ROW)
        b.replay_unless(op("within", minus(number, first), count), NO_ROW)
        return b.let(minus(number, first))
    labels = _labels(b, table)
    dtype = labels.dtype(b)
    if isinstance(label, Element) and dtype.kind == "O":
        objects = b.inputs.derive(frames.objects_in, labels.path(b), is_quick=True)
        own = columns.Column(id(b.inputs.sample_at(objects))).then("items")
        is_own = label.column == own and columns.root_of(b, own).path == objects
        if is_own and label.python_type(b) is str:
            b.inputs.derive(frames.require_unique, Path(index.path), is_quick=True)
            return label.integer(0)
    elif (
        isinstance(label, Time) and dtype.kind in "mM" and label == time_of(label.integer(0), dtype)
    ):
        b.replay_unless(negate(label.is_missing), NO_ROW)
        return _searched(b, labels, label.integer(0))
    elif scalars.is_integer(label) and dtype == np.int64:
        return _searched(b, labels, scalars.as_index(b, label))
    raise PythonObject(f"it looks for {label.describe()} in an index of {index.sample.dtype}")


def _searched(b: Builder, labels: Column, wanted: Expr) -> Expr:
    keys, derive = labels.view(b), b.inputs.derive
    order = derive(frames.order_of, Path(labels.table.path), labels.stored(b))
    rows, rising = (
        by_row(b, labels.table, b.inputs.converted(path, 2, "labels"))
        for path in (order, derive(operator.getitem, labels.stored(b), order))
    )
    with b.overhead_loops():
        found = b.call(Constant(np.searchsorted), [rising, numpy_scalar(wanted)], {})
    place = scalars.as_index(b, found)
    b.replay_unless(op("within", place, keys.shape[0]), NO_ROW)
    b.replay_unless(op("eq", views.element(b, rising, (place,)), wanted), NO_ROW)
    return views.element(b, rows, (place,))
