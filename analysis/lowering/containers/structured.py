"""Structured arrays: each field is a strided view of the same bytes."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ONE, ZERO, dense_strides, integer, op
from autopar.analysis.ir.types import kind_of_dtype
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import scalars, views
from autopar.analysis.lowering.core.array_values import Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_DIMENSIONS
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
    Indexed,
    PyObjectValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing

_SLOWNESS = 5  # NumPy takes several times as long over a record's field as over an element


def bytes_of(records: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return records[..., np.newaxis].view(np.uint8)


@dataclass(frozen=True)
class Structured(Compound):
    """The part is a view of the first byte of each record. One record has an axis of length one."""

    dtype: np.dtype[Any]
    is_record: bool = False

    def describe(self) -> str:
        return "a record" if self.is_record else "a structured array"

    @property
    def view(self) -> View:
        assert isinstance(self.parts[0], View)
        return self.parts[0]

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def field(self, b: Builder, name: str) -> View:
        """With no axis, for a number in one record."""
        assert self.dtype.fields
        dtype, offset = self.dtype.fields[name][:2]
        kind, view = kind_of_dtype(dtype.base), self.view
        if kind is None:
            raise ContainerUse(f"the field `{name}` is of dtype {dtype}")
        if self.is_record and b.loop_depth:
            b.inputs.slowness = max(b.inputs.slowness, _SLOWNESS)
        inner = tuple(map(integer, dtype.shape))
        base = replace(
            view.base,
            name=name if name.isidentifier() else "field",
            kind=kind,
            data=op("offset", view.base.data, integer(offset)),
            shape=view.base.shape + inner,
            strides=view.base.strides + dense_strides(kind, inner, range(len(inner))),
        )
        axes = (*view.axes, *(Axis(ZERO, view.ndim + k) for k in range(len(inner))))
        ranks = (*view.ranks, *range(MAX_DIMENSIONS, MAX_DIMENSIONS + len(inner)))
        whole = View(base, axes, view.shape + inner, ranks, FALSE)
        return _first(whole) if self.is_record else whole

    def length(self, b: Builder) -> Expr:
        return integer(len(self.names)) if self.is_record else self.view.shape[0]

    def truth(self, b: Builder) -> Expr:
        self.refuse("tests the truth of")

    def iterator(self, b: Builder) -> Value:
        if self.is_record:
            return TupleValue(tuple(self.get_item(b, known(name)) for name in self.names))
        rest = [Axis(ZERO, axis) for axis in range(self.view.ndim - 1)]
        return Indexed(
            self.length(b),
            lambda k: self._of(views.rearranged(self.view, [Axis(k), *rest], self.view.shape[1:])),
        )

    def _of(self, view: Value) -> Structured:
        assert isinstance(view, View)
        if view.ndim:
            return Structured((view,), self.dtype)
        return Structured((views.rearranged(view, [], [ONE]),), self.dtype, is_record=True)

    def _name(self, b: Builder, key: Value) -> str | None:
        name = key.object if isinstance(key, Constant) else None
        if self.is_record and isinstance(key, Scalar):
            name = dict(enumerate(self.names)).get(scalars.as_constant(b, key))
        if name not in self.names and (self.is_record or not _is_basic(key)):
            super().get_item(b, key)
        return name

    def get_item(self, b: Builder, key: Value) -> Value:
        name = self._name(b, key)
        if name is None:
            return self._of(indexing.select(b, self.view, key).view)
        field = self.field(b, name)
        return field if field.ndim else numpy_scalar(views.element(b, field, ()))

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        if name := self._name(b, key):
            indexing.put(b, self.field(b, name), TupleValue(()), value)
            return
        target, source = (
            self._of(indexing.select(b, self.view, key).view),
            b.input_objects.unboxed(value),
        )
        if isinstance(source, Structured) and source.dtype == self.dtype:
            for name in self.names:
                target.set_item(b, known(name), source.get_item(b, known(name)))
        elif (
            isinstance(source, TupleValue)
            and target.is_record
            and len(source.items) == len(self.names)
        ):
            for name, item in zip(self.names, source.items, strict=True):
                target.set_item(b, known(name), scalars.as_scalar(b, item))
        else:
            raise ContainerUse(f"it assigns {value.describe()} to {target.describe()}")

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "shape" and not self.is_record:
            return TupleValue(tuple(map(python_int, self.view.shape)))
        return super().attribute(b, name)


def _is_basic(key: Value) -> bool:
    parts = key.items if isinstance(key, TupleValue) else (key,)
    return bool(parts) and all(
        isinstance(part, SliceValue) or scalars.is_integer(part) for part in parts
    )


def _first(view: View) -> View:
    axes = [Axis(ZERO), *(Axis(ZERO, axis) for axis in range(view.ndim - 1))]
    rest = views.rearranged(view, axes, view.shape[1:])
    assert isinstance(rest, View)
    return rest


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    sample, inputs = pyobject.sample, b.inputs
    if type(sample) is not np.ndarray or not sample.dtype.names or sample.dtype.hasobject:
        return None
    fields = sample.dtype.fields or {}
    spans = sorted((fields[name][1], fields[name][0].itemsize) for name in sample.dtype.names)
    if not 1 <= sample.ndim < MAX_DIMENSIONS or any(
        start + size > after for (start, size), (after, _) in pairwise(spans)
    ):
        return None
    raw = inputs.fetch(f"{inputs.constant(bytes_of)}({pyobject.path})", bytes_of(sample), "records")
    assert isinstance(raw, View)
    b.assumptions.equate(raw.shape[-1], integer(sample.itemsize))
    base = replace(raw.base, shape=raw.shape[:-1], strides=raw.base.strides[:-1])
    return Structured((views.view_of(base, raw.ranks[:-1], FALSE),), sample.dtype)


UNBOXERS.append(_unbox)
