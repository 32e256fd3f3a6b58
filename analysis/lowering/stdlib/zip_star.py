"""Transposition by `zip(*rows)`, where the rows are too many to unroll."""

from __future__ import annotations

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, op
from autopar.analysis.lowering.containers.long_tuples import LongTuple
from autopar.analysis.lowering.core import control, lists, scalars
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import Indexed, TupleValue, Value, python_int
from autopar.analysis.lowering.python import iteration


def columns_of(b: Builder, table: Value) -> Indexed | None:
    """Nothing if the rows are not in a list."""
    rows = b.input_objects.unboxed(table)
    if not isinstance(rows, AnyList):
        return None
    # CPython takes the rows at once, and these are looked up again for each column.
    fact = "reread", b.span.route
    if fact in b.inference.facts:
        return None
    b.input_objects.unless_unchanged(rows, fact)

    def row(index: Expr) -> Indexed:
        found = b.input_objects.unboxed(lists.item(b, rows, index))
        if not isinstance(found, AnyList | TupleValue | View):
            raise ContainerUse(f"it zips {found.describe()} with others from a list")
        return iteration.indexed(b, found)

    count = lists.length(b, rows)
    first = control.branch(
        b, op("lt", 0, count), lambda: python_int(row(ZERO).length), lambda: python_int(ZERO)
    )
    shortest = b.hidden_key("shortest", first)

    def narrow(index: Expr) -> None:
        so_far = scalars.as_index(b, b.env[shortest])
        b.env[shortest] = python_int(b.op("min", so_far, row(index).length))

    control.loop(b, count, [shortest], narrow, from_numpy=True)

    def column(place: Expr) -> Value:
        return LongTuple((iteration.collect(b, Indexed(count, lambda k: row(k).item(place))),))

    return Indexed(scalars.as_index(b, b.env[shortest]), column, lists.indexed(b, rows).lists)
