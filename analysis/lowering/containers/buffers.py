"""Buffer-backed sequences, read without unboxing: `bytearray`, `array.array` and `tolist`."""

from __future__ import annotations

import array
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import marshal
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import cast
from autopar.analysis.ir.types import PYTHON_KINDS
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import arrays, control, lists, nested_lists, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListView
from autopar.analysis.lowering.core.registry import method
from autopar.analysis.lowering.core.values import PyObjectValue, Scalar, Value
from autopar.analysis.lowering.numpy import indexing

_ARRAY_CODES = "bBhHiIlfd"


def as_pythons(b: Builder, view: View, index: Expr) -> Scalar:
    option = type(view.kind.dtype.type(0).item())
    return Scalar(
        scalars.embed(b, views.element(b, view, (index,)), PYTHON_KINDS[option]), (option,)
    )


@dataclass(frozen=True)
class _BufferSequence(ListView):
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
        return as_pythons(b, self.view, index)

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        kind = self.view.kind
        number = scalars.as_float(b, value) if kind.is_float else scalars.as_index(b, value)
        if kind.is_integer:
            b.replay_unless(scalars.fits(number, kind), f"a number does not fit {kind.value}")
        arrays.store(b, self.view, (index,), b.let(cast(number, kind)))
        b.epoch += 1


def part_of(b: Builder, pyobject: PyObjectValue, action: Any, name: str) -> Value:
    return b.inputs.fetch(
        f"{b.inputs.constant(action)}({pyobject.path})", action(pyobject.sample), name
    )


@method(ArrayValue, "tolist")
@method(Masked, "tolist")
def _tolist(b: Builder, given: ArrayValue | Masked) -> Value:
    view = arrays.in_memory(b, given)

    def item(index: Expr) -> Value:
        row = indexing.row(b, view, index)
        return _tolist(b, row) if isinstance(row, View) else as_pythons(b, view, index)

    result = lists.new(b, "listed", view.ndim)
    with nested_lists.filling(b, result):
        control.loop(
            b, view.shape[0], [], lambda k: lists.append(b, result, item(k)), from_numpy=True
        )
    return result


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    kind = type(pyobject.sample)
    if kind is bytearray or (kind is array.array and pyobject.sample.typecode in _ARRAY_CODES):
        return _BufferSequence((part_of(b, pyobject, marshal.elements_in, "items"),), kind)
    return None


UNBOXERS.append(_unbox)
