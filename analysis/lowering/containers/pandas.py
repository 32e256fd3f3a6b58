"""Lowering of read-only pandas series and frames. Numeric columns are read in place."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import cast, op
from autopar.analysis.ir.types import kind_of_dtype
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.buffers import as_pythons, part_of
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import (
    Compound,
    ConflictingValue,
    Constant,
    Indexed,
    PyObjectValue,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.python import iteration

_SLOWNESS = 30


def _note_slow_use(b: Builder) -> None:
    """To pick out a row or a cell takes pandas microseconds."""
    if b.loop_depth:
        b.inputs.slowness = _SLOWNESS


def _column(series: Any) -> np.ndarray[Any, Any] | None:
    """Nothing for pandas' own dtypes, whose items are not NumPy's."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else None


def _holds_objects(series: Any) -> bool:
    return bool(series.dtype == object) or type(series.dtype).__name__ == "StringDtype"


def _objects(series: Any) -> list[Any]:
    if not _holds_objects(series):
        raise TypeError("a column is of another dtype")
    return list(series.to_numpy(object))


def _as_numpys(b: Builder, view: View, index: Expr) -> Value:
    return numpy_scalar(views.element(b, view, (index,)))


def _counts_rows(table: Any) -> bool:
    index = table.index
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


@dataclass(frozen=True)
class _Pandas(Compound):
    """A series or a frame, which is only read. `route` names the indexer in use, if any."""

    is_frame: bool
    route: str = ""

    @property
    def pyobject(self) -> PyObjectValue:
        assert isinstance(self.parts[0], PyObjectValue)
        return self.parts[0]

    def describe(self) -> str:
        return "a DataFrame" if self.is_frame else "a Series"

    def truth(self, b: Builder) -> Expr:
        self.refuse("tests the truth of")

    @property
    def is_reversible(self) -> bool:
        return False  # `reversed` would look up labels

    def length(self, b: Builder) -> Expr:
        if self.route:
            super().length(b)
        return columns.size(b, b.inputs.derive(len, Path(self.pyobject.path), is_quick=True))

    def numbers(self, b: Builder) -> View:
        view = None if self.is_frame else part_of(b, self.pyobject, _column, "column")
        if not isinstance(view, View):
            raise PythonObject(f"{self.describe()} is no column of plain numbers")
        return view

    def cells(self, b: Builder, number: Callable[[Builder, View, Expr], Value]) -> Indexed:
        """Strings and other objects come as they are, and a number as the function makes it."""
        if self.is_frame or not _holds_objects(self.pyobject.sample):
            view = self.numbers(b)
            return Indexed(view.shape[0], lambda k: number(b, view, k))
        path = b.inputs.derive(_objects, Path(self.pyobject.path), is_quick=True)
        return iteration.indexed(b, PyObjectValue(path, b.inputs.sample_at(path)))

    def has_plain_index(self, b: Builder) -> bool:
        counts = _counts_rows(self.pyobject.sample)
        b.inputs.guard(f"{b.inputs.constant(_counts_rows)}({self.pyobject.path}) is {counts}")
        return counts

    def require_plain_index(self, b: Builder) -> None:
        if not self.has_plain_index(b):
            raise PythonObject(f"the index of {self.describe()} is not 0, 1, 2, ...")

    def column(self, b: Builder, key: Value) -> Value:
        name, frame = key.object if isinstance(key, Constant) else None, self.pyobject.sample
        if type(name) is not str or name not in frame.columns:
            return super().get_item(b, key)
        # One series for every attempt at lowering, since a list of its objects is known by its id.
        series = b.inputs.inspect(operator.getitem, Path(self.pyobject.path), name)
        return b.inputs.fetch(f"{self.pyobject.path}[{name!r}]", series, "column")

    def _column_at(self, b: Builder, key: Value) -> Value:
        position, frame = scalars.as_constant(b, key), self.pyobject.sample
        if type(position) is not int or not -frame.shape[1] <= position < frame.shape[1]:
            return super().get_item(b, key)
        name = frame.columns[position]
        b.inputs.guard(f"{self.pyobject.path}.columns[{position}] == {b.inputs.constant(name)}")
        return self.column(b, Constant(name))

    def _row_number(self, b: Builder, key: Value, count: Expr) -> Expr:
        index = scalars.as_index(b, key)
        if self.route in ("iloc", "iat"):
            index = b.op("wrap", index, count)
        else:
            self.require_plain_index(b)
        b.replay_unless(op("within", index, count), "a row is missing")
        _note_slow_use(b)
        return index

    def iterator(self, b: Builder) -> Value:
        if self.route:
            super().iterator(b)
        return self.cells(b, as_pythons)

    def get_item(self, b: Builder, key: Value) -> Value:
        series: Value = self
        if self.is_frame and not self.route:
            return self.column(b, key)
        if self.is_frame and self.route in ("loc", "iloc") and scalars.is_integer(key):
            index = self._row_number(b, key, _Pandas(self.parts, is_frame=True).length(b))
            dtype = _dtype_of_rows(b, self, _picked_row_dtype)
            return _RowSeries((self.pyobject, python_int(index)), dtype, is_picked=True)
        if self.is_frame and isinstance(key, TupleValue) and len(key.items) == 2:
            column = self.column if self.route in ("at", "loc") else self._column_at
            series, key = b.input_objects.unboxed(column(b, key.items[1])), key.items[0]
        if not (isinstance(series, _Pandas) and scalars.is_integer(key)):
            return super().get_item(b, key)
        cells = series.cells(b, _as_numpys)
        return cells.item(self._row_number(b, key, cells.length))

    def attribute(self, b: Builder, name: str) -> Value:
        sample = self.pyobject.sample
        if self.route:
            return super().attribute(b, name)
        if name in ("at", "iat", "loc", "iloc"):
            return _Pandas(self.parts, self.is_frame, name)
        if name == "values":
            return self.numbers(b)
        if name == "index":
            self.require_plain_index(b)
            return _RowNumbers((python_int(self.length(b)),))
        if self.is_frame and not hasattr(type(sample), name) and name not in vars(sample):
            return self.column(b, known(name))
        return super().attribute(b, name)


@dataclass(frozen=True)
class _RowNumbers(Compound):
    def describe(self) -> str:
        return "the index of a table"

    def length(self, b: Builder) -> Expr:
        return self.integer(0)

    def truth(self, b: Builder) -> Expr:
        self.refuse("tests the truth of")

    def iterator(self, b: Builder) -> Value:
        return Indexed(self.integer(0), python_int)


@method(_Pandas, "to_numpy")
def _to_numpy(b: Builder, series: _Pandas) -> Value:
    return series.attribute(b, "values")


@dataclass(frozen=True)
class _RowTuple(Compound):
    """What `itertuples` gives. The parts are the frame and the row's number."""

    has_index: bool

    def describe(self) -> str:
        return "a row of a DataFrame"

    def attribute(self, b: Builder, name: str) -> Value:
        frame = _Pandas(self.parts[:1], is_frame=True)
        if name == "Index" and self.has_index:
            frame.require_plain_index(b)
            return self.parts[1]
        series = b.input_objects.unboxed(frame.column(b, known(name)))
        if not isinstance(series, _Pandas) or name.startswith("_"):
            return super().attribute(b, name)
        return series.cells(b, as_pythons).item(self.integer(1))


@method(_Pandas, "itertuples")
def _itertuples(b: Builder, frame: _Pandas, index: Value = known(True)) -> Value:
    if frame.route or not frame.is_frame:
        frame.refuse("calls `itertuples` of")
    has_index = bool(scalars.as_constant(b, index))
    return Indexed(frame.length(b), lambda k: _RowTuple((frame.pyobject, python_int(k)), has_index))


def _row_dtype(frame: Any) -> np.dtype[Any]:
    """The dtype of the series which `iterrows` makes of each row."""
    dtype: np.dtype[Any] = frame.iloc[:0].to_numpy().dtype
    return dtype


def _picked_row_dtype(frame: Any) -> Any:
    return frame.iloc[0].dtype if len(frame) else None


def _dtype_of_rows(b: Builder, frame: _Pandas, find: Callable[[Any], Any]) -> np.dtype[Any]:
    found = part_of(b, frame.pyobject, find, "dtype")
    dtype = found.object if isinstance(found, Constant) else None
    if not (isinstance(dtype, np.dtype) and (dtype.kind == "O" or kind_of_dtype(dtype))):
        raise PythonObject("the rows of a DataFrame are of a dtype that is not compiled")
    return dtype


@dataclass(frozen=True)
class _RowSeries(Compound):
    """What `iterrows` gives, or `iloc` picks. The parts are the frame and the row's number."""

    dtype: np.dtype[Any]
    is_picked: bool = False

    def describe(self) -> str:
        return "a row of a DataFrame"

    def get_item(self, b: Builder, key: Value) -> Value:
        series = b.input_objects.unboxed(_Pandas(self.parts[:1], is_frame=True).column(b, key))
        if not isinstance(series, _Pandas):
            return super().get_item(b, key)
        kind = kind_of_dtype(self.dtype)
        if kind is None:
            cells = series.cells(b, _as_numpys if self.is_picked else as_pythons)
            return cells.item(self.integer(1))
        view = series.numbers(b)
        return numpy_scalar(b.let(cast(views.element(b, view, (self.integer(1),)), kind)))

    def attribute(self, b: Builder, name: str) -> Value:
        if name.startswith("_") or hasattr(sys.modules["pandas"].Series, name) or name == "name":
            return super().attribute(b, name)
        return self.get_item(b, known(name))


@method(_Pandas, "iterrows")
def _iterrows(b: Builder, frame: _Pandas) -> Value:
    if frame.route or not frame.is_frame:
        frame.refuse("calls `iterrows` of")
    dtype = _dtype_of_rows(b, frame, _row_dtype)
    is_counted = frame.has_plain_index(b)

    def pair(k: Expr) -> Value:
        _note_slow_use(b)
        label = python_int(k) if is_counted else ConflictingValue("it is the label of a row")
        return TupleValue((label, _RowSeries((frame.pyobject, python_int(k)), dtype)))

    return Indexed(frame.length(b), pair)


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    kind, pandas = type(pyobject.sample), sys.modules.get("pandas")
    if pandas and kind in (pandas.Series, pandas.DataFrame):
        return _Pandas((pyobject,), is_frame=kind is pandas.DataFrame)
    return None


UNBOXERS.append(_unbox)
