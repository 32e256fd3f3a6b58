"""Hash index for the sets or dicts inside an input, built once when the region begins.

Each has two slots an entry, at twice the place of its keys among those of all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, TypeAlias

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, cast, constant, integer, op, plus, select, times
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns, hash_table
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.prelude import EMPTY
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Value, python_int
from autopar.analysis.lowering.python import operators

KeyAt: TypeAlias = Callable[[Place], Value]

_POSITION = ScalarType.I32
_HASH_BITS = 31


def position_of(b: Builder, tables: Column, place: Place, key_at: KeyAt, key: Value) -> Expr:
    """Where the key is among those of one table, or EMPTY."""
    slots, (wanted, code) = _slots(b, tables, key_at), hash_table.hashed(b, key)
    count, place_of = columns.contents(b, tables, place)

    def visit(at: Expr, leave: Callable[[Expr], NoReturn]) -> None:
        position = cast(views.element(b, slots, (at,)), ScalarType.I64)
        control.branch(b, op("eq", position, EMPTY), lambda: leave(position), lambda: None)
        is_same = operators.same_item(b, key_at(place_of(position)), wanted)
        control.branch(b, is_same, lambda: leave(position), lambda: None)

    found = control.branch(
        b,
        op("lt", 0, count),
        lambda: _probe(b, tables, place_of(ZERO), count, code, visit),
        lambda: python_int(integer(EMPTY)),
    )
    return scalars.as_index(b, found)


def _probe(
    b: Builder,
    tables: Column,
    first: Place,
    count: Expr,
    code: Expr,
    visit: Callable[[Expr, Callable[[Expr], NoReturn]], None],
) -> Value:
    """Visits a table's slots, from the one for this hash on, until the visitor leaves."""
    before = columns.origin_at(b, tables.then("items"), first).number
    assert before
    size, ended = times(count, 2), control.JoinPoint(b.scope, None)
    at = b.hidden_key("slot", python_int(b.op("shr", op("mul", code, size), _HASH_BITS)))

    def step(_: Expr) -> None:
        slot = scalars.as_index(b, b.env[at])
        visit(plus(times(before, 2), slot), lambda found: control.jump(b, ended, python_int(found)))
        b.env[at] = python_int(select(op("eq", plus(slot, 1), size), ZERO, plus(slot, 1)))

    return control.block(b, ended, lambda: control.loop(b, None, [at], step, from_numpy=True))


def _slots(b: Builder, tables: Column, key_at: KeyAt) -> View:
    indexes = b.input_objects.indexes
    if tables not in indexes:
        with b.at_entry(), b.overhead_loops():
            outer, b.divert = b.divert, None
            try:
                indexes[tables] = _built(b, tables, key_at)
            finally:
                b.divert = outer
    return indexes[tables]


def _built(b: Builder, tables: Column, key_at: KeyAt) -> View:
    total = columns.size(b, b.inputs.derive(len, columns.objects(b, tables.then("items"))))
    b.replay_unless(op("le", total, _POSITION.most // 2), "its inner sets or dicts are too large")
    slots = arrays.allocate(b, _POSITION, (times(total, 2),), name="slots")
    arrays.fill(b, slots, lambda _: constant(_POSITION, EMPTY))

    def index_table(place: Place) -> None:
        count, place_of = columns.contents(b, tables, place)

        def seat(position: Expr) -> None:
            def visit(at: Expr, leave: Callable[[Expr], NoReturn]) -> None:
                is_free = op("eq", views.element(b, slots, (at,)), EMPTY)
                control.branch(b, is_free, lambda: leave(at), lambda: None)

            code = hash_table.hashed(b, key_at(place_of(position)))[1]
            free = _probe(b, tables, place_of(ZERO), count, code, visit)
            arrays.store(b, slots, (scalars.as_index(b, free),), cast(position, _POSITION))

        control.loop(b, count, [], seat, from_numpy=True)

    shape = [columns.size(b, length) for length in columns.shape_of(b, tables)]
    arrays.each_index(b, shape, range(len(shape)), lambda place: index_table(tuple(place)))
    return slots
