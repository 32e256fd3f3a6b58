"""The rows of a DataFrame, as `iloc` picks them and as `iterrows` and `itertuples` give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import frames
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import cast, op
from autopar.analysis.ir.types import kind_of_dtype
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
    PyObjectValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.pandas import cells, references, writes
from autopar.analysis.lowering.pandas.cells import Column

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number


def column_named(b: Builder, frame: PyObjectValue, key: Value) -> Column:
    name = key.object if isinstance(key, Constant) else None
    if type(name) is not str:
        raise PythonObject(f"it names a column of a DataFrame by {key.describe()}")
    return Column(frame, name)


def row_dtype(b: Builder, frame: PyObjectValue, find: Callable[[Any], Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = scalars.as_constant(b, cells.fetched(b, find, Path(frame.path)))
    if not (dtype.kind == "O" or kind_of_dtype(dtype)):
        raise PythonObject("the rows of a DataFrame are of a dtype that is not compiled")
    return dtype


@dataclass(frozen=True)
class _Row(Compound):
    """The parts are the frame, the row's position, and then any cells that it holds.

    A row shows the frame as it was when the row was made. Which assigned columns are read through
    rows is a fact. A picked row holds those cells, and any other checks that they are as at entry.
    """

    @property
    def frame(self) -> PyObjectValue:
        assert isinstance(self.parts[0], PyObjectValue)
        return self.parts[0]

    def describe(self) -> str:
        return "a row of a DataFrame"

    def column(self, b: Builder, key: Value, sort: str) -> Column:
        column = column_named(b, self.frame, key)
        if writes.is_assigned(b, column):
            b.refine_and_restart((sort, id(self.frame.sample), column.name))
        return column


def _read_through(b: Builder, frame: PyObjectValue, sort: str) -> list[frames.Name]:
    names = writes.assigned_names(b, frame)
    return [name for name in names if (sort, id(frame.sample), name) in b.inference.facts]


def _iterated(b: Builder, frame: PyObjectValue, row: Expr) -> tuple[Value, ...]:
    for name in _read_through(b, frame, "iterated"):
        writes.writes_to(b, frame).require_untouched(name, row)
    return frame, python_int(row)


@dataclass(frozen=True)
class _RowTuple(_Row):
    has_index: bool

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "Index" and self.has_index:
            return cells.label_at(b, self.frame, self.integer(1), is_iterated=True)
        if name.startswith("_"):
            return super().attribute(b, name)
        return self.column(b, known(name), "iterated").cell(b, self.integer(1), is_pythons=True)


def as_tuple(b: Builder, frame: PyObjectValue, row: Expr, *, has_index: bool) -> Value:
    return _RowTuple(_iterated(b, frame, row), has_index)


@dataclass(frozen=True)
class _RowSeries(_Row):
    dtype: np.dtype[Any]
    is_picked: bool = False

    def get_item(self, b: Builder, key: Value) -> Value:
        column, kind = self.column(b, key, self._sort), kind_of_dtype(self.dtype)
        if self.is_picked and writes.is_assigned(b, column):
            cell = self.parts[2 + _read_through(b, self.frame, "picked").index(column.name)]
        else:
            cell = column.cell(b, self.integer(1), is_pythons=not (self.is_picked or kind))
        return numpy_scalar(b.let(cast(scalars.as_scalar(b, cell).expr, kind))) if kind else cell

    @property
    def _sort(self) -> str:
        return "picked" if self.is_picked else "iterated"

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "name":
            return cells.label_at(b, self.frame, self.integer(1), is_iterated=not self.is_picked)
        if name.startswith("_") or hasattr(frames.pandas().Series, name):
            return super().attribute(b, name)
        return self.get_item(b, known(name))

    def source(self, boxer: Boxer, number: Number) -> str:
        if writes.assigned_names(boxer.b, self.frame):
            return super().source(boxer, number)

        def build() -> str:
            row = number(self.integer(1))
            return boxer.call(frames.row_at, self.frame.path, row, repr(self.is_picked))

        return boxer.shared(self, build) if number == boxer.word else build()


def picked(b: Builder, frame: PyObjectValue, row: Expr) -> Value:
    if writes.new_names(b, frame):
        raise PythonObject("it picks a row of a DataFrame to which it adds a column")
    references.note_taken(b, frame, None, writes.assigned_names(b, frame))
    dtype = row_dtype(b, frame, frames.picked_row_dtype)
    held = (writes.current(b, Column(frame, n), row) for n in _read_through(b, frame, "picked"))
    return _RowSeries((frame, python_int(row), *held), dtype, is_picked=True)


def begin_iteration(b: Builder, frame: PyObjectValue) -> None:
    """A column that is added later is not among the fields of the rows."""
    if writes.new_names(b, frame):
        made = writes.writes_to(b, frame).columns_made()
        b.replay_unless(op("eq", made, 0), "a column is added before a loop over the rows")


def as_series(b: Builder, frame: PyObjectValue, row: Expr, dtype: np.dtype[Any]) -> Value:
    cells.note_slow_use(b)
    if writes.assigned_names(b, frame):
        writes.writes_to(b, frame).note_iterated_row()
    return _RowSeries(_iterated(b, frame, row), dtype)
