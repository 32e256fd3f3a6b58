"""Lowering of `apply`, `map` and `rolling(...).apply`: pandas' loop, with the callback inlined."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import frames
from autopar.analysis.host.frames import Name
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    cast,
    constant,
    is_finite,
    is_infinite,
    minus,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.containers import strings
from autopar.analysis.lowering.containers.input_lists import Element
from autopar.analysis.lowering.core import (
    arrays,
    control,
    lists,
    nested_lists,
    scalars,
    views,
)
from autopar.analysis.lowering.core.array_values import Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.layouts import ScalarLayout
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import OpaqueCall, PythonObject
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import (
    NONE,
    Bound,
    Closure,
    Compound,
    OptionalValue,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.pandas import rows, writes
from autopar.analysis.lowering.pandas.tables import Frame, Series
from autopar.analysis.lowering.pandas.times import Timedelta, Timestamp
from autopar.analysis.lowering.python import callables

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_NO_ARGUMENTS = TupleValue(())
# pandas takes these for itself, and passes any other keyword on to the callback.
_OPTIONS = frozenset({"raw", "result_type", "by_row", "engine", "engine_kwargs", "na_action"})
_OF_ITEMS = ("__iter__", "__getitem__")
_OWN_DTYPE = (int, float, bool, np.int64, np.float64, np.bool_)
_NAN = constant(ScalarType.F64, float("nan"))


@dataclass(frozen=True)
class _Applied(Compound):
    """The Series that results. The parts are the table, and a list or an array of its items."""

    name: Name
    how: str

    def describe(self) -> str:
        return "the Series that `apply` gives"

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.shared(self, partial(self._built, boxer))

    def _built(self, boxer: Boxer) -> str:
        table, items = boxer.source(self.parts[0]), self._items(boxer)
        if self.how == "rows":
            return boxer.call(frames.applied_to_rows, table, items)
        if self.how == "windows":
            return boxer.call(frames.applied_to_windows, table, repr(self.name), items)
        return boxer.call(frames.applied_to_cells, table, repr(self.name), items, repr(self.how))

    def _items(self, boxer: Boxer) -> str:
        """An array, if they are numbers of one type, from which pandas would infer its dtype."""
        items = self.parts[1]
        if isinstance(items, ListValue) and isinstance(layout := items.items.layout, ScalarLayout):
            kind, *others = layout.types
            if not others and kind in _OWN_DTYPE and layout.kind is SCALAR_KINDS[kind]:
                items.items.was_read = True
                return f"{boxer.fields_source(items.owner, layout.kinds(), 1)}[0]"
        return boxer.source(items)


def _callback(
    b: Builder, given: Value, args: Value, keywords: Mapping[str, Value]
) -> Callable[[Value], Value]:
    """pandas treats NumPy's functions, names and containers in other ways than the user's code."""
    function = callables.unwrapped(b, given)
    if not isinstance(function, PyObjectValue | Closure | Bound | callables.Adapter):
        raise OpaqueCall(f"pandas applies {function.describe()}")
    if isinstance(given, PyObjectValue) and any(hasattr(type(given.sample), n) for n in _OF_ITEMS):
        raise OpaqueCall(f"pandas may take {given.describe()} for a container")
    if not isinstance(args, TupleValue) or not _OPTIONS.isdisjoint(keywords):
        raise OpaqueCall("this form of `apply` is not compiled")
    b.visitor.require_callable(b, function)
    # An error's traceback has pandas' frames, and pandas turns a few errors into others.
    b.leaves_errors_to_cpython = True
    return lambda item: b.call(function, [item, *args.items], keywords)


def _is_a_cell(b: Builder, value: Value) -> bool:
    """As against a sequence, which pandas may spread over several columns."""
    if isinstance(value, OptionalValue):
        return _is_a_cell(b, value.value)
    if isinstance(value, Element):
        return value.python_type(b) is str
    is_plain = value is NONE or strings.is_text(value)
    return is_plain or isinstance(value, Scalar | Timestamp | Timedelta)


def _collected(b: Builder, count: Expr, result_at: Callable[[Expr], Value]) -> ListValue:
    views.insist(b, op("lt", 0, count), "a function is applied to an empty table")
    results = lists.new(b, "applied")

    def add(row: Expr) -> None:
        if not _is_a_cell(b, result := result_at(row)):
            raise PythonObject(f"a function that pandas applies returns {result.describe()}")
        lists.append(b, results, result)

    with nested_lists.filling(b, results):
        control.loop(b, count, [], add)
    return results


@method(Frame, "apply")
def _apply_to_rows(
    b: Builder,
    frame: Frame,
    func: Value,
    axis: Value = known(0),
    *,
    args: Value = _NO_ARGUMENTS,
    **keywords: Value,
) -> Value:
    table, call = frame.table, _callback(b, func, args, keywords)
    if scalars.as_constant(b, axis) not in (1, "columns"):
        raise OpaqueCall("`apply` goes over the columns of a DataFrame")
    if writes.assigned_names(b, table):
        raise PythonObject("it applies a function to a DataFrame to which it assigns")
    dtype = rows.row_dtype(b, table, frames.applied_row_dtype)
    results = _collected(b, frame.length(b), lambda k: call(rows.as_series(b, table, k, dtype)))
    return _Applied((table, results), None, "rows")


def _apply_to_cells(b: Builder, series: Series, call: Callable[[Value], Value], how: str) -> Value:
    column, table = series.unassigned(b), Path(series.table.path)
    b.inputs.derive(frames.require_mapped_by_cell, table, series.name, is_quick=True)
    results = _collected(b, series.length(b), lambda k: call(column.cell(b, k, is_pythons=True)))
    return _Applied((series.table, results), series.name, how)


@method(Series, "apply")
def _apply(
    b: Builder, series: Series, func: Value, *, args: Value = _NO_ARGUMENTS, **keywords: Value
) -> Value:
    if "convert_dtype" in keywords:
        raise OpaqueCall("this form of `apply` is not compiled")
    return _apply_to_cells(b, series, _callback(b, func, args, keywords), "apply")


@method(Series, "map")
def _map(b: Builder, series: Series, func: Value, /) -> Value:
    return _apply_to_cells(b, series, _callback(b, func, _NO_ARGUMENTS, {}), "map")


@dataclass(frozen=True)
class Rolling(Compound):
    """The parts are the series, the width of a window, and the fewest numbers that one needs."""

    def describe(self) -> str:
        return "a rolling window"


@method(Series, "rolling")
def _rolling(b: Builder, series: Series, window: Value, min_periods: Value = NONE) -> Value:
    sizes = window, window if min_periods is NONE else min_periods
    if not all(map(scalars.is_integer, sizes)):
        raise OpaqueCall("the size of a rolling window is no integer")
    width, fewest = (scalars.as_index(b, size) for size in sizes)
    is_valid = op(
        "and", op("lt", 0, width), op("and", op("le", 0, fewest), op("le", fewest, width))
    )
    b.replay_unless(is_valid, "a rolling window is empty, or needs more numbers than it has")
    return Rolling((series, python_int(width), python_int(fewest)))


@method(Rolling, "apply")
def _apply_to_windows(
    b: Builder, rolling: Rolling, func: Value, raw: Value = known(False), *, args: Value = NONE
) -> Value:
    series, width, fewest = rolling.parts[0], rolling.integer(1), rolling.integer(2)
    assert isinstance(series, Series)
    if scalars.as_constant(b, raw) is not True:
        raise OpaqueCall("`rolling.apply` makes a Series of each window, unless it has `raw=True`")
    call = _callback(b, func, _NO_ARGUMENTS if args is NONE else args, {})
    column, count = series.unassigned(b), series.length(b)
    if column.dtype(b).kind not in "fiub":
        raise PythonObject("a rolling window goes over other things than real numbers")
    numbers, present = _as_windows_see_it(b, column.view(b))
    results = arrays.allocate(b, ScalarType.F64, (count,), name="applied")

    def visit(row: Expr) -> None:
        size = b.op("min", plus(row, 1), width)
        start = minus(plus(row, 1), size)
        ends = (views.element(b, present, (k,)) for k in (plus(row, 1), start))
        window = views.rearranged(numbers, [Axis(start, 0)], [size])

        def store(number: Expr) -> None:
            arrays.store(b, results, (row,), number)

        has_enough = op("le", fewest, minus(*ends))
        control.branch(
            b, has_enough, lambda: store(scalars.as_float(b, call(window))), lambda: store(_NAN)
        )

    outer, written = (b.fp_errors, b.raises_fp_errors), len(b.written)
    b.fp_errors, b.raises_fp_errors = frozenset(), False  # as pandas has NumPy ignore them
    try:
        control.loop(b, count, [], visit)
    finally:
        b.fp_errors, b.raises_fp_errors = outer
    if any(o == numbers.base.owner or o not in b.inputs.allocated for o in b.written[written:]):
        raise PythonObject("a function that is applied to windows may write to one")
    return _Applied((series.table, results), series.name, "windows")


def _as_windows_see_it(b: Builder, given: View) -> tuple[View, View]:
    """The numbers as floats with NaN for infinity, and how many before each place are not NaN."""
    numbers = arrays.allocate(b, ScalarType.F64, given.shape, name="numbers")
    present = arrays.allocate(b, ScalarType.I64, (plus(given.shape[0], 1),), name="present")
    total = b.hidden_key("total", known(0))
    arrays.store(b, present, (ZERO,), ZERO)

    def visit(row: Expr) -> None:
        number = b.let(cast(views.element(b, given, (row,)), ScalarType.F64))
        arrays.store(b, numbers, (row,), b.let(select(is_infinite(number), _NAN, number)))
        count = plus(scalars.as_index(b, b.env[total]), select(is_finite(number), ONE, ZERO))
        b.env[total] = python_int(count := b.read(count))
        arrays.store(b, present, (plus(row, 1),), count)

    control.loop(b, given.shape[0], [total], visit, from_numpy=True)
    return numbers, present
