"""Short lists of whole arrays, as a helper returns its results in. They are never changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import integer
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.array_values import ArrayValue
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Compound, Scalar, TupleValue, Value

HOLDS_ARRAYS = "holds arrays"  # a fact for the inference state, with the route of a comprehension


@dataclass(frozen=True)
class FrozenList(Compound):
    """Its parts are its items."""

    count: int

    def describe(self) -> str:
        return "a list of arrays"

    def length(self, b: Builder) -> Expr:
        return integer(self.count)

    def iterator(self, b: Builder) -> Value:
        return TupleValue(self.parts)

    def get_item(self, b: Builder, key: Value) -> Value:
        index = scalars.as_constant(b, key) if scalars.is_integer(key) else self.count
        return self.parts[index] if -self.count <= index < self.count else super().get_item(b, key)


def is_too_deep(item: Value) -> bool:
    """Whether it is an array that a list's own memory has no room for."""
    return isinstance(item, ArrayValue) and item.ndim > 1


def suits(items: Sequence[Value]) -> bool:
    """Whether a list display has no other form, as `[vector, number]` has none."""
    is_mixed = all(any(isinstance(item, sort) for item in items) for sort in (ArrayValue, Scalar))
    return is_mixed or any(map(is_too_deep, items))


def noticing_arrays(b: Builder, visit: Callable[[Value], None]) -> Callable[[Value], None]:
    """The consumer of a comprehension's items, which starts over once one is too deep."""
    fact = HOLDS_ARRAYS, b.span.route

    def checked(item: Value) -> None:
        if is_too_deep(item):
            b.refine_and_restart(fact)
        visit(item)

    return checked


def as_tuple(value: Value) -> Value:
    """For a function to which any sequence is the same."""
    return TupleValue(value.parts) if isinstance(value, FrozenList) else value
