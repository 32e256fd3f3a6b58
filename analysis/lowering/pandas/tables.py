"""Lowering of DataFrames and Series: their columns, indexers, index and iterators."""

from __future__ import annotations

import ast
import sys
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import frames
from autopar.analysis.host.frames import Name
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, op, plus
from autopar.analysis.lowering.containers.input_objects import ITEMS, UNBOXERS
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import (
    Compound,
    ConflictingValue,
    Constant,
    Indexed,
    PyObjectValue,
    SliceValue,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.pandas import cells, references, rows, writes
from autopar.analysis.lowering.pandas.cells import Column

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_BY_POSITION, _BY_LABEL = ("iloc", "iat"), ("loc", "at")


@dataclass(frozen=True)
class _OfTable(Compound):
    """The first part is the input that it belongs to."""

    @property
    def table(self) -> PyObjectValue:
        assert isinstance(self.parts[0], PyObjectValue)
        return self.parts[0]

    def truth(self, b: Builder) -> Expr:
        self.refuse("tests the truth of")


@dataclass(frozen=True)
class _Table(_OfTable):
    @property
    def is_reversible(self) -> bool:
        return False  # `reversed` would look up labels

    def length(self, b: Builder) -> Expr:
        return cells.row_count(b, self.table)

    def attribute(self, b: Builder, name: str) -> Value:
        if name in (*_BY_POSITION, *_BY_LABEL):
            return _Indexer((self.table, self), name)
        if name == "index":
            return _Index((self.table, known(0), python_int(self.length(b))))
        return super().attribute(b, name)

    def row(self, b: Builder, key: Value, route: str) -> Expr:
        cells.note_slow_use(b)
        key = scalars.present(b, key)
        key = b.input_objects.unboxed(key) if isinstance(key, PyObjectValue) else key
        if route not in _BY_POSITION:
            return cells.row_of(b, self.table, key)
        if not scalars.is_integer(key):
            raise PythonObject(f"it indexes {self.describe()} with {key.describe()}")
        position = b.op("wrap", scalars.as_index(b, key), self.length(b))
        b.replay_unless(op("within", position, self.length(b)), cells.NO_ROW)
        return position

    def load(self, b: Builder, key: Value, route: str) -> Value:
        raise NotImplementedError

    def store(self, b: Builder, key: Value, route: str, value: Value) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Series(_Table):
    """An input, or with a name, a column of one.

    A column is a copy to later assignments. So one that the region assigns has a `stamp`: a token
    for this pass through the loop, and how many assignments had been lowered when it was taken.
    """

    name: Name = None
    stamp: tuple[int, int] | None = None

    def describe(self) -> str:
        return "a Series"

    def column(self, b: Builder) -> Column:
        if self.stamp:
            since = writes.writes_to(b, self.table).log[self.stamp[1] :]
            if self.stamp not in b.fresh or self.name in since:
                raise PythonObject("it keeps a column as a Series while it assigns to that column")
        return Column(self.table, self.name)

    def unassigned(self, b: Builder) -> Column:
        if writes.is_assigned(b, column := Column(self.table, self.name)):
            raise PythonObject("it uses the whole of a column to which it assigns")
        return column

    def iterator(self, b: Builder) -> Value:
        column = self.column(b)

        def item(row: Expr) -> Value:
            if writes.is_assigned(b, column):
                writes.writes_to(b, self.table).require_untouched(self.name, row)
            return column.cell(b, row, is_pythons=True)

        return Indexed(self.length(b), item)

    def load(self, b: Builder, key: Value, route: str) -> Value:
        return writes.current(b, self.column(b), self.row(b, key, route))

    def store(self, b: Builder, key: Value, route: str, value: Value) -> None:
        if self.name is not None:
            raise PythonObject("it assigns to a copy of a column, which leaves the DataFrame as is")
        writes.assign(b, self.column(b), self.row(b, key, route), value)

    def get_item(self, b: Builder, key: Value) -> Value:
        return self.load(b, key, "loc")

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        self.store(b, key, "loc", value)

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "values":
            self.unassigned(b).path(b)
            values = cells.fetched(b, frames.values_of, Path(self.table.path), self.name)
            return cells.by_row(b, self.table, values)
        if name in ("size", "shape"):
            count = python_int(self.length(b))
            return count if name == "size" else TupleValue((count,))
        return super().attribute(b, name)

    def source(self, boxer: Boxer, number: Number) -> str:
        if self.name is None:
            return self.table.path
        if self.stamp:
            return super().source(boxer, number)
        return boxer.shared(self, lambda: f"{self.table.path}[{self.name!r}]")


@method(Series, "to_numpy")
def _to_numpy(b: Builder, series: Series) -> Value:
    return series.attribute(b, "values")


@dataclass(frozen=True)
class Frame(_Table):
    """A selection of columns is made once at entry, however often the code makes it."""

    is_selection: bool = False

    def describe(self) -> str:
        return "a DataFrame"

    def _selection(self, b: Builder, names: tuple[str, ...]) -> Value:
        if writes.assigned_names(b, self.table):
            raise PythonObject("it selects columns of a DataFrame to which it assigns")
        path = b.inputs.derive(frames.selection, Path(self.table.path), names, is_quick=True)
        table = b.input_objects.canonical(PyObjectValue(path, b.inputs.sample_at(path)))
        b.input_objects.touch(ITEMS, self.table.path)
        return Frame((table,), is_selection=True)

    def get_item(self, b: Builder, key: Value) -> Value:
        if isinstance(key, ListValue) and (names := _names_in(b.span.node)):
            return self._selection(b, names)
        column = rows.column_named(b, self.table, key)
        references.note_taken(b, self.table, column.name, writes.assigned_names(b, self.table))
        if not writes.is_assigned(b, column):
            b.inputs.derive(
                frames.require_column, Path(self.table.path), column.name, is_quick=True
            )
            return Series(self.parts, column.name)
        assigned = writes.writes_to(b, self.table)
        assigned.require_made(column.name)
        b.fresh.add(stamp := (ir.next_serial(), len(assigned.log)))
        return Series(self.parts, column.name, stamp)

    def _column(self, b: Builder, key: Value, route: str) -> Column:
        if route in _BY_LABEL:
            return rows.column_named(b, self.table, key)
        position, names = scalars.as_constant(b, key), self.table.sample.columns
        least = 0 if writes.new_names(b, self.table) else -len(names)
        if type(position) is not int or not least <= position < len(names):
            raise PythonObject(f"it picks a column of a DataFrame by {key.describe()}")
        name = b.inputs.constant(names[position])
        b.inputs.guard(f"{self.table.path}.columns[{position}] == {name}")
        return rows.column_named(b, self.table, Constant(names[position]))

    def _cell(self, b: Builder, key: Value, route: str) -> tuple[Column, Expr]:
        if not (isinstance(key, TupleValue) and len(key.items) == 2):
            raise PythonObject(f"it indexes `.{route}` of a DataFrame with {key.describe()}")
        return self._column(b, key.items[1], route), self.row(b, key.items[0], route)

    def load(self, b: Builder, key: Value, route: str) -> Value:
        if route in ("loc", "iloc") and not isinstance(key, TupleValue):
            return rows.picked(b, self.table, self.row(b, key, route))
        return writes.current(b, *self._cell(b, key, route))

    def store(self, b: Builder, key: Value, route: str, value: Value) -> None:
        if self.is_selection:
            self.refuse("assigns to a selection of the columns of")
        column, row = self._cell(b, key, route)
        if route != "loc" and writes.is_new(column):
            raise PythonObject(f"it adds a column to a DataFrame through `.{route}`")
        writes.assign(b, column, row, value)

    def attribute(self, b: Builder, name: str) -> Value:
        path, frame = self.table.path, self.table.sample
        if name == "columns":
            return _ColumnNames(self.parts)
        if name == "shape":
            width = b.inputs.fetch(f"{path}.shape[1]", frame.shape[1], "width")
            if writes.new_names(b, self.table):
                made = writes.writes_to(b, self.table).columns_made()
                width = python_int(plus(scalars.as_index(b, width), made))
            return TupleValue((python_int(self.length(b)), width))
        if hasattr(type(frame), name) or name.startswith("_"):
            return super().attribute(b, name)
        b.inputs.guard(f"({name!r} in {path}.__dict__) is {name in vars(frame)}")
        return super().attribute(b, name) if name in vars(frame) else self.get_item(b, known(name))


def _names_in(node: ast.AST) -> tuple[str, ...]:
    """Those of `frame[["a", "b"]]`."""
    items = (
        node.slice.elts
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.List)
        else []
    )
    names = [item.value for item in items if isinstance(item, ast.Constant)]
    strings = tuple(name for name in names if isinstance(name, str))
    return strings if len(strings) == len(items) else ()


@method(Frame, "itertuples")
def _itertuples(b: Builder, frame: Frame, index: Value = known(True)) -> Value:
    has_index, table = bool(scalars.as_constant(b, index)), frame.table
    rows.begin_iteration(b, table)
    return Indexed(frame.length(b), lambda k: rows.as_tuple(b, table, k, has_index=has_index))


@method(Frame, "iterrows")
def _iterrows(b: Builder, frame: Frame) -> Value:
    table = frame.table
    dtype = rows.row_dtype(b, table, frames.row_dtype)
    if dtype.kind == "O":
        b.inputs.derive(frames.require_rows_as_they_are, Path(table.path), is_quick=True)
    rows.begin_iteration(b, table)

    def pair(row: Expr) -> Value:
        try:
            label = cells.label_at(b, table, row, is_iterated=True)
        except PythonObject as refusal:  # which matters only if the label is used
            label = ConflictingValue(f"it is the label of a row, and {refusal}")
        return TupleValue((label, rows.as_series(b, table, row, dtype)))

    return Indexed(frame.length(b), pair)


@dataclass(frozen=True)
class _Indexer(_OfTable):
    """The second part is the frame or series."""

    route: str

    @property
    def _owner(self) -> _Table:
        assert isinstance(self.parts[1], _Table)
        return self.parts[1]

    def describe(self) -> str:
        return f"`.{self.route}` of {self._owner.describe()}"

    def get_item(self, b: Builder, key: Value) -> Value:
        return self._owner.load(b, key, self.route)

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        self._owner.store(b, key, self.route, value)


@dataclass(frozen=True)
class _Index(_OfTable):
    """The other parts are the position of its first label, and how many it has."""

    def describe(self) -> str:
        return "the index of a table"

    def length(self, b: Builder) -> Expr:
        return self.integer(2)

    @property
    def is_reversible(self) -> bool:
        return False  # `reversed` would index it, which gives numbers of other types

    def iterator(self, b: Builder) -> Value:
        def label(k: Expr) -> Value:
            return cells.label_at(b, self.table, plus(self.integer(1), k), is_iterated=True)

        return Indexed(self.length(b), label)

    def get_item(self, b: Builder, key: Value) -> Value:
        if isinstance(key, SliceValue):
            start, step, count = indexing.slice_of(b, key, self.length(b))
            if step == ONE:
                first = python_int(plus(self.integer(1), start))
                return _Index((self.table, first, python_int(count)))
        if not scalars.is_integer(key):
            return super().get_item(b, key)
        position = b.op("wrap", scalars.as_index(b, key), self.length(b))
        b.replay_unless(op("within", position, self.length(b)), cells.NO_ROW)
        cells.note_slow_use(b)
        return cells.label_at(b, self.table, plus(self.integer(1), position), is_iterated=False)


@dataclass(frozen=True)
class _ColumnNames(_OfTable):
    def describe(self) -> str:
        return "the columns of a DataFrame"


@method(_ColumnNames, "get_loc")
def _get_loc(b: Builder, names: _ColumnNames, key: Value) -> Value:
    frame, name = names.table, rows.column_named(b, names.table, key).name
    b.inputs.derive(frames.require_column, Path(frame.path), name, is_quick=True)
    source = f"{frame.path}.columns.get_loc({name!r})"
    return b.inputs.fetch(source, frame.sample.columns.get_loc(name), "position")


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    kind, pandas = type(pyobject.sample), sys.modules.get("pandas")
    if not (pandas and kind in (pandas.Series, pandas.DataFrame)):
        return None
    parts = (b.input_objects.canonical(pyobject),)
    return Frame(parts) if kind is pandas.DataFrame else Series(parts)


UNBOXERS.append(_unbox)
