"""Abstract values for `datetime64` and `timedelta64`: int64 counts of ticks, with their dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import ticks
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, integer, op, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import arrays, registry
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_DIMENSIONS
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
    Indexed,
    PyObjectValue,
    Scalar,
    Value,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import elementwise, indexing

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

NOT_A_TIME = integer(ScalarType.I64.least)
# Months and years have no one length.
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"D": 24 * _NANOSECONDS["h"], "W": 7 * 24 * _NANOSECONDS["h"]}
_SLOWNESS = 10  # NumPy's times have no arithmetic of their own, and go through its ufuncs


def is_missing(count: Expr) -> Expr:
    return op("eq", count, NOT_A_TIME)


def is_time_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "mM" and dtype.isnative and np.datetime_data(dtype)[0] != "generic"


def mapped(b: Builder, kind: ScalarType, compute: Callable[..., Expr], *counts: Value) -> Value:
    """`compute` on numbers, or on the elements of arrays."""
    operands = [c.expr if isinstance(c, Scalar) else elementwise.as_array(b, c) for c in counts]
    if all(isinstance(operand, Expr) for operand in operands):
        return numpy_scalar(b.let(compute(*operands)))
    return elementwise.combine(b, kind, lambda *each: b.let(compute(*each)), operands)


def checked(b: Builder, name: str, x: Expr, y: Expr) -> Expr:
    """NaT if either is. What an overflow gives depends on NumPy's version."""
    has_nat, result = b.let(op("or", is_missing(x), is_missing(y))), b.read(op(name, x, y))
    fits = op("and", op(f"{name}_fits", x, y), op("ne", result, NOT_A_TIME))
    b.replay_unless(op("or", has_nat, fits), "a time is out of range")
    return b.read(select(has_nat, NOT_A_TIME, result))


def rescaled(b: Builder, count: Expr, source: np.dtype[Any], target: np.dtype[Any]) -> Expr:
    """The count in another unit, rounded down."""
    units = np.datetime_data(source), np.datetime_data(target)
    if units[0] == units[1]:
        return count
    if not all(name in _NANOSECONDS for name, _ in units):
        raise NumpyForm(f"it converts {source} to {target}")
    old, new = (_NANOSECONDS[name] * multiple for name, multiple in units)
    if (old % new and new % old) or max(old, new) > ScalarType.I64.most:
        raise NumpyForm(f"it converts {source} to {target}")
    if old >= new:
        return checked(b, "mul", count, integer(old // new))
    checked(b, "sub", count, integer(new // old))  # as NumPy does to round a negative count
    return b.read(select(is_missing(count), NOT_A_TIME, op("floordiv", count, new // old)))


@dataclass(frozen=True)
class Times(Compound):
    """A scalar or an array. The part is its ticks: an int64, or a view of those."""

    dtype: np.dtype[Any]

    @classmethod
    def of(cls, b: Builder, counts: Value, dtype: np.dtype[Any]) -> Times:
        return cls((arrays.materialise(b, counts, "ticks"),), dtype)

    @property
    def counts(self) -> Value:
        return self.parts[0]

    @property
    def is_immutable(self) -> bool:
        return isinstance(self.counts, Scalar)

    @property
    def view(self) -> View:
        if not isinstance(self.counts, View):
            self.refuse("needs an array, and has")
        return self.counts

    def describe(self) -> str:
        return f"a {self.dtype}" if self.is_immutable else f"an array of {self.dtype}"

    def counts_as(self, b: Builder, dtype: np.dtype[Any]) -> Value:
        if np.datetime_data(dtype) == np.datetime_data(self.dtype):
            return self.counts
        return mapped(b, ScalarType.I64, lambda n: rescaled(b, n, self.dtype, dtype), self.counts)

    def length(self, b: Builder) -> Expr:
        return self.view.shape[0]

    def is_like_nan(self) -> Expr:
        return is_missing(self.integer(0)) if self.is_immutable else FALSE

    def truth(self, b: Builder) -> Expr:
        if not (self.is_immutable and self.dtype.kind == "m"):
            self.refuse("tests the truth of")
        return op("ne", self.integer(0), 0)

    def iterator(self, b: Builder) -> Value:
        return Indexed(
            self.length(b), lambda k: Times.of(b, indexing.row(b, self.view, k), self.dtype)
        )

    def get_item(self, b: Builder, key: Value) -> Value:
        return Times.of(b, indexing.get(b, self.view, key), self.dtype)

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        source = b.input_objects.unboxed(value)
        if not (isinstance(source, Times) and source.dtype.kind == self.dtype.kind):
            raise NumpyForm(f"it assigns {value.describe()} to {self.describe()}")
        indexing.put(b, self.view, key, source.counts_as(b, self.dtype))

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "dtype":
            return Constant(self.dtype)
        if name in ("shape", "size", "ndim"):
            return registry.ATTRIBUTES[ArrayValue, name](b, self.view)
        return super().attribute(b, name)

    def operated(self, b: Builder, action: Callable[..., Any]) -> Value | None:
        if self.dtype.kind != "m" or action not in (abs, operator.neg):
            return None
        # Both leave the least integer as it is, and so NaT.
        counts = mapped(b, ScalarType.I64, lambda n: op(action.__name__, n), self.counts)
        return Times.of(b, counts, self.dtype)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        """Not an input array, which would come back as another object."""
        time = b.input_objects.unboxed(other) if isinstance(other, PyObjectValue) else None
        if isinstance(time, Times) and time.is_immutable and time.dtype == self.dtype:
            return time
        return None

    def source(self, boxer: Boxer, number: Number) -> str:
        def built() -> str:
            dtype = boxer.b.inputs.constant(self.dtype)
            return boxer.call(ticks.times_of, boxer.source(self.counts, number), dtype)

        return built() if self.is_immutable else boxer.shared(self, built)


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    sample, inputs = pyobject.sample, b.inputs
    is_array = type(sample) is np.ndarray and 1 <= sample.ndim <= MAX_DIMENSIONS
    if not (is_array or type(sample) in (np.datetime64, np.timedelta64)):
        return None
    if sample.dtype.kind not in "mM":
        return None
    inputs.guard(f"{pyobject.path}.dtype == {inputs.constant(sample.dtype)}")
    if not is_time_dtype(sample.dtype):
        return None
    if b.loop_depth and not b.numpy_depth:
        inputs.slowness = max(inputs.slowness, _SLOWNESS)
    source = f"{inputs.constant(ticks.ticks_of)}({pyobject.path})"
    counts = inputs.fetch(source, ticks.ticks_of(sample), "ticks")
    return Times(
        (replace(counts, whole=FALSE) if isinstance(counts, View) else counts,), sample.dtype
    )


UNBOXERS.append(_unbox)
