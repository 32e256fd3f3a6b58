"""Sequences whose numbers already lie in memory: `bytearray`, `array.array` and pandas columns."""

from __future__ import annotations

import array
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from autopar.analysis.algebra import cast, op
from autopar.analysis.ir import Expr
from autopar.analysis.kinds import PYTHON_KINDS
from autopar.analysis.lowering import arrays, scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.outside import OPENERS
from autopar.analysis.lowering.inputs import Path
from autopar.analysis.lowering.library import method
from autopar.analysis.lowering.values import (
    Compound,
    Host,
    Indexed,
    Known,
    ListView,
    Scalar,
    TupleValue,
    Unsupported,
    Value,
    View,
    known,
    numpy_scalar,
    python_int,
)

_ARRAY_CODES = "bBhHiIlfd"


def _as_pythons(b: Builder, view: View, index: Expr) -> Scalar:
    option = type(view.kind.dtype.type(0).item())
    return Scalar(
        scalars.embed(b, views.element(b, view, (index,)), PYTHON_KINDS[option]), (option,)
    )


@dataclass(frozen=True)
class _Buffer(ListView):
    kind: type

    @property
    def view(self) -> View:
        assert isinstance(self.parts[0], View)
        return self.parts[0]

    def describe(self) -> str:
        return f"a `{self.kind.__name__}`"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def length(self, b: Builder) -> Expr:
        return self.view.shape[0]

    def item(self, b: Builder, index: Expr) -> Value:
        return _as_pythons(b, self.view, index)

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        kind = self.view.kind
        number = scalars.as_float(b, value) if kind.is_float else scalars.as_index(b, value)
        if kind.is_integer:
            b.replay_unless(scalars.fits(number, kind), f"a number does not fit {kind.value}")
        arrays.store(b, self.view, (index,), b.let(cast(number, kind)))
        b.epoch += 1


def _elements(buffer: Any) -> np.ndarray[Any, Any]:
    return np.frombuffer(buffer, getattr(buffer, "typecode", "B"))


def _column(series: Any) -> np.ndarray[Any, Any] | None:
    """Nothing for pandas' own dtypes, whose items are not NumPy's."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else None


def _counts_rows(table: Any) -> bool:
    index = table.index
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def _fetch(b: Builder, host: Host, action: Any, name: str) -> Value:
    return b.inputs.fetch(f"{b.inputs.constant(action)}({host.path})", action(host.sample), name)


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
        view = None if self.is_frame else _fetch(b, self.host, _column, "column")
        if not isinstance(view, View):
            raise Unsupported(f"{self.describe()} is no column of plain numbers")
        return view

    def require_plain_index(self, b: Builder) -> None:
        counts = _counts_rows(self.host.sample)
        b.inputs.guard(f"{b.inputs.constant(_counts_rows)}({self.host.path}) is {counts}")
        if not counts:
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
        return Indexed(view.shape[0], lambda k: _as_pythons(b, view, k))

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
        return _as_pythons(b, series.numbers(b), self.integer(1))


@method(_Pandas, "itertuples")
def _itertuples(b: Builder, frame: _Pandas, index: Value = known(True)) -> Value:
    if frame.route or not frame.is_frame:
        frame.refuse("calls `itertuples` of")
    has_index = bool(scalars.as_constant(b, index))
    return Indexed(frame.length(b), lambda k: _Row((frame.host, python_int(k)), has_index))


def _open(b: Builder, host: Host) -> Value | None:
    kind, pandas = type(host.sample), sys.modules.get("pandas")
    if kind is bytearray or (kind is array.array and host.sample.typecode in _ARRAY_CODES):
        return _Buffer((_fetch(b, host, _elements, "items"),), kind)
    if pandas and kind in (pandas.Series, pandas.DataFrame):
        return _Pandas((host,), is_frame=kind is pandas.DataFrame)
    return None


OPENERS.append(_open)
