"""Lowering of `Timestamp` and `Timedelta`, each a count of ticks in a unit. Zones are refused."""

from __future__ import annotations

import datetime
import operator
import re
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import frames
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    between,
    cast,
    integer,
    minus,
    negate,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import function, method, named, operator_rule
from autopar.analysis.lowering.core.values import (
    Compound,
    PyObjectValue,
    Scalar,
    Value,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.python.python_numbers import COMPARISONS

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_NOT_A_TIME = integer(ScalarType.I64.least)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_MICROSECONDS = {
    "weeks": 7 * _DAY * 10**6,
    "days": _DAY * 10**6,
    "hours": 3600 * 10**6,
    "minutes": 60 * 10**6,
    "seconds": 10**6,
    "milliseconds": 10**3,
    "microseconds": 1,
}
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999
_HAS_A_DATE = re.compile(r"\d{4}-\d\d")  # any other text may depend on when it is read
_TOO_FAR = "a time is out of range"


@dataclass(frozen=True)
class Time(Compound):
    """The part is its count of ticks, or the least integer for NaT."""

    unit: str

    @property
    def is_missing(self) -> Expr:
        return op("eq", self.integer(0), _NOT_A_TIME)

    def is_like_nan(self) -> Expr:
        return self.is_missing

    def converted(self, b: Builder, other: Value) -> Compound | None:
        time = b.input_objects.unboxed(other) if isinstance(other, PyObjectValue) else None
        is_alike = isinstance(time, Time) and (type(time), time.unit) == (type(self), self.unit)
        return time if is_alike and isinstance(time, Time) else None

    def split(self, b: Builder) -> tuple[Expr, Expr, Expr]:
        """Whole days, the seconds after those, and the ticks after those."""
        b.replay_unless(negate(self.is_missing), "a field of NaT is read")
        ticks, rate = self.integer(0), _TICKS_A_SECOND[self.unit]
        seconds = b.op("floordiv", ticks, rate)
        return b.op("floordiv", seconds, _DAY), b.op("mod", seconds, _DAY), b.op("mod", ticks, rate)


@dataclass(frozen=True)
class Timestamp(Time):
    def describe(self) -> str:
        return "a Timestamp"

    def truth(self, b: Builder) -> Expr:
        return TRUE

    def attribute(self, b: Builder, name: str) -> Value:
        days, seconds, _ = self.split(b)
        b.replay_unless(between(_FIRST_DAY, days, _LAST_DAY), _TOO_FAR)
        match name:
            case "hour":
                return python_int(b.op("floordiv", seconds, 3600))
            case "minute":
                return python_int(b.op("mod", b.op("floordiv", seconds, 60), 60))
            case "second":
                return python_int(b.op("mod", seconds, 60))
            case "dayofweek" | "day_of_week" if _is_quiet(name):
                return python_int(b.op("mod", plus(days, 3), 7))
            case "year" | "month" | "day" | "quarter":
                return python_int(_civil(b, days)[name])
        return super().attribute(b, name)

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.call(frames.timestamp, number(self.integer(0)), repr(self.unit))


@cache
def _is_quiet(name: str) -> bool:
    """Whether this pandas has not deprecated a field, so that reading it gives no warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        getattr(frames.pandas().Timestamp(0), name)
    return not caught


def _civil(b: Builder, days: Expr) -> dict[str, Expr]:
    """The Gregorian date, reckoned in years that begin in March, so that a leap day comes last."""

    def whole(count: Expr, length: int) -> Expr:
        return b.read(op("floordiv", count, length))

    shifted = plus(days, 719_468)
    centuries = whole(plus(times(shifted, 4), 3), 146_097)
    in_century = minus(shifted, whole(times(centuries, 146_097), 4))
    years = whole(plus(times(in_century, 4), 3), 1461)
    in_year = minus(in_century, whole(times(years, 1461), 4))
    months = whole(plus(times(in_year, 5), 2), 153)
    is_next_year = whole(months, 10)
    month = minus(plus(months, 3), times(is_next_year, 12))
    return {
        "year": plus(times(centuries, 100), years, is_next_year),
        "month": month,
        "day": plus(minus(in_year, whole(plus(times(months, 153), 2), 5)), 1),
        "quarter": whole(plus(month, 2), 3),
    }


@method(Timestamp, "weekday")
def _weekday(b: Builder, time: Timestamp) -> Scalar:
    days = time.split(b)[0]
    b.replay_unless(between(_FIRST_DAY, days, _LAST_DAY), _TOO_FAR)
    return python_int(b.op("mod", plus(days, 3), 7))


@method(Timestamp, "isoweekday")
def _isoweekday(b: Builder, time: Timestamp) -> Value:
    return python_int(plus(_weekday(b, time).expr, 1))


@method(Timestamp, "normalize")
def _normalize(b: Builder, time: Timestamp) -> Value:
    ticks = _checked(b, "mul", time.split(b)[0], integer(_DAY * _TICKS_A_SECOND[time.unit]))
    return Timestamp((python_int(ticks),), time.unit)


@dataclass(frozen=True)
class Timedelta(Time):
    def describe(self) -> str:
        return "a Timedelta"

    def truth(self, b: Builder) -> Expr:
        return op("ne", self.integer(0), 0)

    def attribute(self, b: Builder, name: str) -> Value:
        if name not in ("days", "seconds"):
            return super().attribute(b, name)
        return python_int(self.split(b)[name == "seconds"])

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.call(frames.timedelta, number(self.integer(0)), repr(self.unit))


@method(Timedelta, "total_seconds")
def _total_seconds(b: Builder, time: Timedelta) -> Value:
    """Versions of pandas round a fraction of a second in different ways."""
    _, _, fraction = time.split(b)
    b.replay_unless(op("eq", fraction, 0), "`total_seconds` has a fraction")
    seconds = b.op("floordiv", time.integer(0), _TICKS_A_SECOND[time.unit])
    return python_float(scalars.embed(b, seconds, ScalarType.F64))


@dataclass(frozen=True)
class _PlainDuration(Time):
    """A `datetime.timedelta`, which serves only as an operand beside one of pandas' times."""

    def describe(self) -> str:
        return "a `timedelta`"

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.call(datetime.timedelta, "0", "0", number(self.integer(0)))


def time_of(ticks: Expr, dtype: np.dtype[Any]) -> Time:
    kind = Timestamp if dtype.kind == "M" else Timedelta
    return kind((python_int(ticks),), np.datetime_data(dtype)[0])


def _checked(b: Builder, name: str, x: Expr, y: Expr) -> Expr:
    result = b.op(name, x, y)
    b.replay_unless(op("and", op(f"{name}_fits", x, y), op("ne", result, _NOT_A_TIME)), _TOO_FAR)
    return result


def _in_unit(b: Builder, time: Time, unit: str) -> Expr:
    factor = _TICKS_A_SECOND[unit] // _TICKS_A_SECOND[time.unit]
    return time.integer(0) if factor == 1 else _checked(b, "mul", time.integer(0), integer(factor))


def _as_operand(b: Builder, value: Value) -> Value:
    if isinstance(value, PyObjectValue) and type(value.sample) is datetime.timedelta:
        count = b.inputs.derive(frames.microseconds_in, Path(value.path), is_quick=True)
        ticks = scalars.as_index(b, b.inputs.converted(count, 0, "duration"))
        b.replay_unless(op("ne", ticks, _NOT_A_TIME), _TOO_FAR)
        return _PlainDuration((python_int(ticks),), "us")
    return value


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if not any(isinstance(each, Timestamp | Timedelta) for each in (left, right)):
        return None
    left, right = _as_operand(b, left), _as_operand(b, right)
    if not (isinstance(left, Time) and isinstance(right, Time)):
        return None
    are_dates = isinstance(left, Timestamp), isinstance(right, Timestamp)
    unit = max(left.unit, right.unit, key=_TICKS_A_SECOND.__getitem__)
    are_there = b.let(negate(op("or", left.is_missing, right.is_missing)))
    with b.only_if(are_there):
        x, y = _in_unit(b, left, unit), _in_unit(b, right, unit)
    if action is operator.ne and are_dates[0] == are_dates[1]:
        return python_bool(b.op("or", negate(are_there), op("ne", x, y)))
    if action in COMPARISONS and are_dates[0] == are_dates[1]:
        return python_bool(b.op("and", are_there, COMPARISONS[action](x, y)))
    if action is operator.truediv and not any(are_dates):
        b.replay_unless(op("and", are_there, op("ne", y, 0)), "a duration is NaT or zero")
        return python_float(b.op("div", *(b.let(cast(n, ScalarType.F64)) for n in (x, y))))
    is_sum = action is operator.add and not all(are_dates)
    if not (is_sum or (action is operator.sub and are_dates != (False, True))):
        return None
    with b.only_if(are_there):
        ticks = _checked(b, action.__name__, x, y)
    kind = Timestamp if are_dates[0] != are_dates[1] else Timedelta
    return kind((python_int(b.read(select(are_there, ticks, _NOT_A_TIME))),), unit)


def _microseconds(b: Builder, fields: dict[str, Value]) -> Expr:
    total: Expr = ZERO
    for name, value in fields.items():
        if name not in _MICROSECONDS or getattr(value, "types", ()) != (int,):
            raise OpaqueCall(f"a duration is made with `{name}` as {value.describe()}")
        count = _checked(b, "mul", scalars.as_index(b, value), integer(_MICROSECONDS[name]))
        total = _checked(b, "add", total, count)
    return total


@function(datetime.timedelta)
def _plain_duration(b: Builder, days: Value | None = None, **fields: Value) -> Value:
    ticks = _microseconds(b, fields | ({"days": days} if days else {}))
    return _PlainDuration((python_int(ticks),), "us")


def _constant(b: Builder, kind: Any, *arguments: Value, **keywords: Value) -> Value:
    given = [scalars.as_constant(b, argument) for argument in arguments]
    by_name = {name: scalars.as_constant(b, value) for name, value in keywords.items()}
    is_date = kind is frames.pandas().Timestamp
    texts = [each for each in (*given, *by_name.values()) if type(each) not in (int, float)]
    if not all(type(text) is str and (not is_date or _HAS_A_DATE.match(text)) for text in texts):
        raise OpaqueCall(f"this form of `pd.{kind.__name__}` is not compiled")
    try:
        with warnings.catch_warnings(action="error"):
            time = kind(*given, **by_name)
        return time_of(integer(frames.ticks_of(time, time.unit)), time.asm8.dtype)
    except (ArithmeticError, AttributeError, TypeError, ValueError, Warning) as error:
        raise OpaqueCall(f"this form of `pd.{kind.__name__}` is not compiled: {error}") from None


def _duration(kind: Any, b: Builder, *arguments: Value, **fields: Value) -> Value:
    if arguments or not fields or kind(days=1).unit != "us":
        return _constant(b, kind, *arguments, **fields)
    ticks = _microseconds(b, fields)
    b.replay_unless(between(-(1 << 53), ticks, 1 << 53), _TOO_FAR)
    return Timedelta((python_int(ticks),), "us")


def _date(kind: Any, b: Builder, *arguments: Value, **keywords: Value) -> Value:
    return _constant(b, kind, *arguments, **keywords)


named("pandas", "Timedelta")(_duration)
named("pandas", "Timestamp")(_date)


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    time, pandas = pyobject.sample, sys.modules.get("pandas")
    if not (pandas and type(time) in (pandas.Timestamp, pandas.Timedelta)):
        return None
    ticks = b.inputs.derive(frames.ticks_of, Path(pyobject.path), time.unit, is_quick=True)
    return time_of(scalars.as_index(b, b.inputs.converted(ticks, 0, "ticks")), time.asm8.dtype)


UNBOXERS.append(_unbox)
