"""Lists of slices of one array, as `[x[i : i + n] for i in ...]` makes, stored as their bounds."""

from __future__ import annotations

import ast

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.lowering.core import arrays, lists, scalars
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue, ListView
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import NONE, SliceValue, TupleValue, Value, python_int
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python import comprehensions, iteration
from autopar.analysis.source.scopes import target_names


@dataclass(frozen=True)
class Windows(ListView):
    """A list of slices. The parts are the array and the subscripts, with a triple for a slice."""

    def _subscripts(self) -> ListValue:
        assert isinstance(self.parts[1], ListValue)
        return self.parts[1]

    def length(self, b: Builder) -> Expr:
        return lists.length(b, self._subscripts())

    def item(self, b: Builder, index: Expr) -> Value:
        array, key = self.parts[0], lists.item(b, self._subscripts(), index)
        assert isinstance(array, View) and isinstance(key, TupleValue)
        parts = (SliceValue(*p.items) if isinstance(p, TupleValue) else p for p in key.items)
        return indexing.get(b, array, TupleValue(tuple(parts)))

    def describe(self) -> str:
        return "a list of slices"


def comprehension(b: Builder, node: ast.ListComp) -> Windows | None:
    """The list, if the comprehension is of that kind."""
    match node.elt:
        case ast.Subscript(ast.Name(name), key) if _has_slice(key):
            if any(name in target_names(clause.target) for clause in node.generators):
                return None
        case _:
            return None
    array = b.variable(name)
    if not isinstance(array, View):
        return None

    def subscript(element: ast.expr) -> Value:
        with b.at(element):
            if b.variable(name) != array:
                raise ContainerUse(f"`{name}` changes while it is sliced")
            given = arrays.materialise(b, b.value(key))
            parts = given.items if isinstance(given, TupleValue) else (given,)
            bounds = TupleValue(tuple(_bounds(b, part) for part in parts))
            indexing.get(b, array, given)  # for its checks
            return bounds

    return Windows((array, iteration.collect(b, comprehensions.stream(b, node, subscript))))


def _has_slice(key: ast.expr) -> bool:
    parts = key.elts if isinstance(key, ast.Tuple) else [key]
    return any(isinstance(part, ast.Slice) for part in parts)


def _bounds(b: Builder, part: Value) -> Value:
    if isinstance(part, SliceValue):
        return TupleValue(tuple(_bounds(b, n) for n in (part.start, part.stop, part.step)))
    if part is not NONE and not scalars.is_integer(part):
        raise ContainerUse(f"a list holds arrays that were indexed with {part.describe()}")
    return part if part is NONE else python_int(scalars.as_index(b, part))
