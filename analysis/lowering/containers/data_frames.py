"""The series and frames of pandas, whose columns of numbers are read where they lie."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from autopar.analysis.algebra import cast, op
from autopar.analysis.ir import Expr
from autopar.analysis.kinds import kind_of_dtype
from autopar.analysis.lowering import scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.buffers import as_pythons, part_of
from autopar.analysis.lowering.containers.outside import OPENERS
from autopar.analysis.lowering.inputs import Path
from autopar.analysis.lowering.library import method
from autopar.analysis.lowering.values import (
    Compound,
    Host,
    Indexed,
    Known,
    TupleValue,
    Unsupported,
    Unusable,
    Value,
    View,
    known,
    numpy_scalar,
    python_int,
)

_SLOWNESS = 30


def _note_slow_use(b: Builder) -> None:
    """To pick out a row or a cell takes pandas microseconds."""
    if b.loop_depth:
        b.inputs.slowness = _SLOWNESS


def _column(series: Any) -> np.ndarray[Any, Any] | None:
    """Nothing for pandas' own dtypes, whose items are not NumPy's."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else None


def _counts_rows(table: Any) -> bool:
    index = table.index
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


@dataclass(frozen=True)
class _Pandas(Compound):
    """A series or a frame, which is only read. `route` names the indexer in use, if any."""

    is_frame: bool
    route: str = ""

    @property
    def host(self) -> Host:
        assert isinstance(self.parts[0], Host)
        return self.parts[0]

    def describe(self) -> str:
        return "a DataFrame" if self.is_frame else "a Series"

    def truth(self, b: Builder) -> Expr:
        self.refuse("tests the truth of")

    def length(self, b: Builder) -> Expr:
        if self.route:
            super().length(b)
        return columns.size(b, b.inputs.derive(len, Path(self.host.path), is_quick=True))

    def numbers(self, b: Builder) -> View:
        view = None if self.is_frame else part_of(b, self.host, _column, "column")
        if not isinstance(view, View):
            raise Unsupported(f"{self.describe()} is no column of plain numbers")
        return view

    def has_plain_index(self, b: Builder) -> bool:
        counts = _counts_rows(self.host.sample)
        b.inputs.guard(f"{b.inputs.constant(_counts_rows)}({self.host.path}) is {counts}")
        return counts

    def require_plain_index(self, b: Builder) -> None:
        if not self.has_plain_index(b):
            raise Unsupported(f"the index of {self.describe()} is not 0, 1, 2, ...")

    def column(self, b: Builder, key: Value) -> Value:
        name, frame = key.object if isinstance(key, Known) else None, self.host.sample
        if type(name) is not str or name not in frame.columns:
            return super().get_item(b, key)
        return b.inputs.fetch(f"{self.host.path}[{name!r}]", frame[name], "column")

    def iterator(self, b: Builder) -> Value:
        if self.route:
            super().iterator(b)
        view = self.numbers(b)
        return Indexed(view.shape[0], lambda k: as_pythons(b, view, k))

    def get_item(self, b: Builder, key: Value) -> Value:
        series: Value = self
        if self.is_frame and not self.route:
            return self.column(b, key)
        if (
            self.route in ("at", "loc")
            and self.is_frame
            and isinstance(key, TupleValue)
            and len(key.items) == 2
        ):
            series, key = b.outside.opened(self.column(b, key.items[1])), key.items[0]
        if not (isinstance(series, _Pandas) and scalars.is_integer(key)):
            return super().get_item(b, key)
        view, index = series.numbers(b), scalars.as_index(b, key)
        if self.route in ("iloc", "iat"):
            index = b.op("wrap", index, view.shape[0])
        else:
            series.require_plain_index(b)
        b.replay_unless(op("within", index, view.shape[0]), "a row is missing")
        _note_slow_use(b)
        return numpy_scalar(views.element(b, view, (index,)))

    def attribute(self, b: Builder, name: str) -> Value:
        sample = self.host.sample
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
class _Row(Compound):
    """What `itertuples` gives. The parts are the frame and the row's number."""

    has_index: bool

    def describe(self) -> str:
        return "a row of a DataFrame"

    def attribute(self, b: Builder, name: str) -> Value:
        frame = _Pandas(self.parts[:1], is_frame=True)
        if name == "Index" and self.has_index:
            frame.require_plain_index(b)
            return self.parts[1]
        series = b.outside.opened(frame.column(b, known(name)))
        if not isinstance(series, _Pandas) or name.startswith("_"):
            return super().attribute(b, name)
        return as_pythons(b, series.numbers(b), self.integer(1))


@method(_Pandas, "itertuples")
def _itertuples(b: Builder, frame: _Pandas, index: Value = known(True)) -> Value:
    if frame.route or not frame.is_frame:
        frame.refuse("calls `itertuples` of")
    has_index = bool(scalars.as_constant(b, index))
    return Indexed(frame.length(b), lambda k: _Row((frame.host, python_int(k)), has_index))


def _row_dtype(frame: Any) -> np.dtype[Any]:
    """That of the series which `iterrows` makes of each row."""
    dtype: np.dtype[Any] = frame.iloc[:0].to_numpy().dtype
    return dtype


@dataclass(frozen=True)
class _RowSeries(Compound):
    """What `iterrows` gives. The parts are the frame and the row's number."""

    dtype: np.dtype[Any]

    def describe(self) -> str:
        return "a row of a DataFrame"

    def get_item(self, b: Builder, key: Value) -> Value:
        series = b.outside.opened(_Pandas(self.parts[:1], is_frame=True).column(b, key))
        if not isinstance(series, _Pandas):
            return super().get_item(b, key)
        view, kind = series.numbers(b), kind_of_dtype(self.dtype)
        if kind is None:
            return as_pythons(b, view, self.integer(1))
        return numpy_scalar(b.let(cast(views.element(b, view, (self.integer(1),)), kind)))

    def attribute(self, b: Builder, name: str) -> Value:
        if name.startswith("_") or hasattr(sys.modules["pandas"].Series, name) or name == "name":
            return super().attribute(b, name)
        return self.get_item(b, known(name))


@method(_Pandas, "iterrows")
def _iterrows(b: Builder, frame: _Pandas) -> Value:
    if frame.route or not frame.is_frame:
        frame.refuse("calls `iterrows` of")
    dtype = scalars.as_constant(b, part_of(b, frame.host, _row_dtype, "dtype"))
    if dtype.kind != "O" and not kind_of_dtype(dtype):
        raise Unsupported(f"the rows of a DataFrame are of dtype {dtype}")
    is_counted = frame.has_plain_index(b)

    def pair(k: Expr) -> Value:
        _note_slow_use(b)
        label = python_int(k) if is_counted else Unusable("it is the label of a row")
        return TupleValue((label, _RowSeries((frame.host, python_int(k)), dtype)))

    return Indexed(frame.length(b), pair)


def _open(b: Builder, host: Host) -> Value | None:
    kind, pandas = type(host.sample), sys.modules.get("pandas")
    if pandas and kind in (pandas.Series, pandas.DataFrame):
        return _Pandas((host,), is_frame=kind is pandas.DataFrame)
    return None


OPENERS.append(_open)
