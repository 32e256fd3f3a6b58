"""Lowering of the arithmetic, constructors and functions of `datetime64` and `timedelta64`."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autopar.analysis.host import ticks
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import cast, constant, integer, negate, op, plus, select
from autopar.analysis.ir.types import ScalarType, kind_of_dtype
from autopar.analysis.lowering.core import arrays, registry, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import (
    FUNCTIONS,
    METHODS,
    Handler,
    function,
    method,
    takes_sequences,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    PyObjectValue,
    Scalar,
    SliceValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import (
    creation,  # noqa: F401  (it and `functions` register the handlers that this module wraps)
    functions,  # noqa: F401
    reductions,
    searching,
    ufuncs,
)
from autopar.analysis.lowering.numpy.times import (
    NOT_A_TIME,
    Times,
    checked,
    is_missing,
    is_time_dtype,
    mapped,
)
from autopar.analysis.lowering.python.python_numbers import COMPARISONS

_I64, _F64 = ScalarType.I64, ScalarType.F64
_IS_FIXED = re.compile(r"\d{4}|NaT$")  # "now" and "today" are not
_ARITHMETIC = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.floordiv,
    operator.mod,
)


def _compute(b: Builder, action: Callable[..., Any], x: Expr, y: Expr) -> Expr:
    has_nat = b.let(op("or", is_missing(x), is_missing(y)))
    if action is operator.ne:
        return op("or", has_nat, op("ne", x, y))
    if action in COMPARISONS:
        return op("and", negate(has_nat), COMPARISONS[action](x, y))
    if action in (operator.add, operator.sub, operator.mul):
        return checked(b, action.__name__, x, y)
    b.replay_unless(op("ne", y, 0), "it divides by a duration of zero")
    if action is operator.truediv:
        ratio = b.op("div", b.let(cast(x, _F64)), b.let(cast(y, _F64)))
        return select(has_nat, constant(_F64, np.nan), ratio)
    b.replay_unless(negate(has_nat), "it divides NaT")
    return op(action.__name__, x, y)


@registry.operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    pair = (left, right)
    times = [each for each in pair if isinstance(each, Times)]
    numbers = [
        each for each in pair if isinstance(each, Scalar) and set(each.types) <= {int, np.int64}
    ]
    if not times or len(times + numbers) < 2 or action not in (*_ARITHMETIC, *COMPARISONS):
        return None
    if numbers and action not in (operator.add, operator.sub, operator.mul):
        return None
    given = [each.dtype if isinstance(each, Times) else _I64.dtype for each in pair]
    try:
        *dtypes, result = ufuncs.OF_OPERATOR[action].resolve_dtypes((*given, None))
    except (TypeError, OverflowError):
        return None
    if action in COMPARISONS and given[0].kind != given[1].kind:
        return None
    counts = [
        each.counts_as(b, dtype) if isinstance(each, Times) else _whole(b, each)
        for each, dtype in zip(pair, dtypes, strict=True)
    ]
    kind = _I64 if result.kind in "mM" else kind_of_dtype(result)
    if kind is None:  # `//` gives a `longlong`
        return None
    found = arrays.materialise(b, mapped(b, kind, partial(_compute, b, action), *counts))
    return Times.of(b, found, result) if result.kind in "mM" else found


def _whole(b: Builder, value: Value) -> Scalar:
    count = scalars.as_index(b, value)
    b.replay_unless(negate(is_missing(count)), "a time is out of range")
    return numpy_scalar(count)


def _constructor(kind: Any, b: Builder, value: Value, unit: Value | None = None, /) -> Value:
    units = [scalars.as_constant(b, unit)] if unit else []
    is_text = isinstance(value, Constant) and type(value.object) is str
    text = value.object if isinstance(value, Constant) and is_text else ""
    if not (_IS_FIXED.match(text) or scalars.is_integer(value)):
        raise NumpyForm(f"it makes a {kind.__name__} of {value.describe()}")
    try:
        with warnings.catch_warnings(action="error"):
            model = kind(text or 0, *units)
    except (ArithmeticError, TypeError, ValueError, Warning) as error:
        raise NumpyForm(f"this {kind.__name__} is not compiled: {error}") from None
    if not is_time_dtype(model.dtype):
        raise NumpyForm(f"it makes a {kind.__name__} with no unit")
    if text:
        return Times((numpy_scalar(integer(int(ticks.ticks_of(model)))),), model.dtype)
    if kind is np.datetime64 and getattr(value, "types", ()) != (int,):
        raise NumpyForm(f"it makes a datetime64 of {value.describe()}")
    return Times((_whole(b, value),), model.dtype)


function(np.datetime64)(partial(_constructor, np.datetime64))
function(np.timedelta64)(partial(_constructor, np.timedelta64))


def _as_times(b: Builder, value: Value) -> Times | None:
    sample = value.sample if isinstance(value, PyObjectValue) else None
    is_numpys = type(sample) in (np.ndarray, np.datetime64, np.timedelta64)
    time = b.input_objects.unboxed(value) if is_numpys else value
    return time if isinstance(time, Times) else None


def _time_dtype(b: Builder, dtype: Value) -> np.dtype[Any] | None:
    try:
        found = np.dtype(scalars.as_constant(b, dtype))
    except (TypeError, ValueError):
        return None
    return found if is_time_dtype(found) else None


@method(Times, "astype")
def _astype(b: Builder, time: Times, dtype: Value) -> Value:
    target = _time_dtype(b, dtype)
    if target is not None and target.kind == time.dtype.kind:
        counts, kind = time.counts_as(b, target), _I64
    elif (kind := scalars.as_kind(b, dtype)) in (_I64, _F64):
        counts = time.counts
    else:
        raise NumpyForm(f"it casts {time.describe()} to {kind.value}")
    cast_counts = mapped(b, kind, lambda count: cast(count, kind), counts)
    if isinstance(cast_counts, ArrayValue):
        cast_counts = arrays.as_copy(b, cast_counts, views.kept_order(b, time.view))
    return cast_counts if target is None else Times.of(b, cast_counts, target)


@method(Times, "copy")
def _copy(b: Builder, time: Times) -> Value:
    return Times.of(b, METHODS[ArrayValue, "copy"](b, time.view), time.dtype)


def _extreme(name: str, b: Builder, time: Times) -> Value:
    """NaT is the least count, and wins either way."""
    least, most = (
        scalars.as_index(b, reductions.extreme(each, b, time.view)) for each in ("min", name)
    )
    return Times((numpy_scalar(b.let(select(is_missing(least), NOT_A_TIME, most))),), time.dtype)


def _isnat(b: Builder, time: Times, /) -> Value:
    return mapped(b, ScalarType.BOOL, is_missing, time.counts)


def _absolute(b: Builder, time: Times, /) -> Value:
    return time.operated(b, abs) or time.refuse("takes the absolute value of")


def _diff(b: Builder, time: Times) -> Value:
    if time.view.ndim > 1:
        time.refuse("takes differences along the rows of")
    keys = SliceValue(known(1), NONE, NONE), SliceValue(NONE, known(-1), NONE)
    gaps = _operate(b, operator.sub, *(time.get_item(b, key) for key in keys))
    assert gaps
    return gaps


@method(Times, "searchsorted")
def _searchsorted(b: Builder, table: Times, v: Value, side: Value = Constant("left")) -> Value:
    keys = _as_times(b, v)
    if not (keys and keys.dtype.kind == table.dtype.kind and np.can_cast(keys.dtype, table.dtype)):
        raise NumpyForm(f"it looks for {v.describe()} in {table.describe()}")

    def rank(count: Expr) -> Expr:
        """NaT sorts last."""
        return b.read(select(is_missing(count), integer(_I64.most), plus(count, -1)))

    return searching.search(b, table.view, keys.counts_as(b, table.dtype), side, rank)


def _like(plain: Handler, b: Builder, time: Times) -> Value:
    return Times.of(b, plain(b, time.view), time.dtype)


def _by_first_argument(
    handler: Handler, plain: Handler, name: str, b: Builder, /, *given: Value, **keywords: Value
) -> Value:
    if given and (time := _as_times(b, given[0])):
        return registry.apply(handler, name, b, [time, *given[1:]], keywords)
    return registry.apply(plain, name, b, given, keywords)


def _by_dtype(plain: Handler, name: str, b: Builder, /, *given: Value, **keywords: Value) -> Value:
    """For a function or method whose second parameter is a dtype."""
    dtype = _time_dtype(b, given[1] if len(given) > 1 else keywords.get("dtype", NONE))
    if dtype is None:
        return registry.apply(plain, name, b, given, keywords)
    is_whole = not isinstance(given[0], ArrayValue) or given[0].kind is _I64 if given else False
    if not is_whole or len(given) + len(keywords) != 2:
        raise NumpyForm(f"this form of `{name}` is not compiled for {dtype}")
    return Times.of(b, plain(b, given[0], known(_I64.dtype)), dtype)


def _extend(name: str, handler: Handler) -> None:
    plain = registry.handler_of(getattr(np, name))
    assert plain
    FUNCTIONS[getattr(np, name)] = partial(_by_first_argument, handler, plain, f"np.{name}")


_extend("isnat", _isnat)
_extend("absolute", _absolute)
_extend("diff", _diff)
_extend("searchsorted", _searchsorted)
for _name in ("min", "max"):
    _extend(_name, method(Times, _name)(partial(_extreme, _name)))
for _name in ("empty", "zeros"):
    _plain = FUNCTIONS[getattr(np, _name)]
    FUNCTIONS[getattr(np, _name)] = takes_sequences(partial(_by_dtype, _plain, f"np.{_name}"))
    _extend(f"{_name}_like", partial(_like, FUNCTIONS[getattr(np, f"{_name}_like")]))
METHODS[ArrayValue, "astype"] = partial(_by_dtype, METHODS[ArrayValue, "astype"], "astype")
