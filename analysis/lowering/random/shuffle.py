"""Fisher-Yates shuffles, and sampling with and without replacement."""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, minus, op, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.values import (
    Value,
    known,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.python import iteration, subscripts

# Draws a position from zero up to and including the one given.
Picker = Callable[[Expr], Expr]
# Gives the position chosen for an element of the result. Elements are asked for in order.
Pick = Callable[[Indices], Expr]

_SPREADER = 0x9E3779B1


def repeat(b: Builder, count: Expr, step: Callable[[Expr], object]) -> None:
    """A loop that the plain code runs inside a library."""
    arrays.each_index(b, [count], [0], lambda indices: step(indices[0]))


def positions(b: Builder, count: Expr) -> View:
    return arrays.fill(
        b, arrays.allocate(b, ScalarType.I64, [count], name="positions"), lambda i: i[0]
    )


def shuffle(b: Builder, items: Value, pick: Picker, *, kept: Expr = ONE) -> None:
    """Fisher and Yates's, from the end down to the first few positions, which are `kept`."""
    if not isinstance(b.input_objects.unboxed(items), View | AnyList):
        raise RandomForm(f"it shuffles {items.describe()}")
    count = iteration.length(b, items)

    def step(done: Expr) -> None:
        last = minus(count, plus(done, 1))
        _swap(b, items, last, pick(last))

    repeat(b, minus(count, kept), step)
    b.epoch += 1


def _swap(b: Builder, items: Value, first: Expr, second: Expr) -> None:
    if not isinstance(items, View):
        keys = python_int(first), python_int(second)
        held = [subscripts.get_item(b, items, key) for key in keys]
        for key, item in zip(keys, reversed(held), strict=True):
            subscripts.set_item(b, items, key, item)
        return

    def exchange(indices: Indices) -> None:
        places = [(row, *indices[1:]) for row in (first, second)]
        elements = [views.element(b, items, place) for place in places]
        for place, element in zip(places, reversed(elements), strict=True):
            arrays.store(b, items, place, element)

    arrays.each_index(b, items.shape, range(1, items.ndim), exchange)


class Taken:
    """A set of positions that will never hold more than `most`, with open addressing."""

    def __init__(self, b: Builder, most: Expr) -> None:
        self._b = b
        self._bits = b.let(plus(op("bit_length", op("max", most, 1)), 1))
        self._room = b.op("shl", 1, self._bits)
        self._table = arrays.allocate(b, ScalarType.I64, [self._room], zeroed=True, name="taken")

    def add(self, position: Expr) -> Expr:
        """Adds a position to the set, and tells whether it is new."""
        b, entry = self._b, self._b.let(plus(position, 1))
        start, found = op("shr", op("mul", entry, _SPREADER), 16), control.JoinPoint(b.scope, None)
        slot = b.hidden_key("slot", python_int(b.let(start)))

        def look(_: Expr) -> None:
            place = b.op("and", scalars.as_index(b, b.env[slot]), minus(self._room, 1))
            held = views.element(b, self._table, [place])

            def settle() -> None:
                arrays.store(b, self._table, [place], entry)
                control.jump(b, found, python_bool(op("eq", held, 0)))

            control.branch(
                b, op("or", op("eq", held, 0), op("eq", held, entry)), settle, lambda: None
            )
            b.env[slot] = python_int(plus(place, 1))

        is_new = control.block(
            b, found, lambda: control.loop(b, None, [slot], look, from_numpy=True)
        )
        return scalars.as_scalar(b, is_new).expr


def running_totals(b: Builder, weights: ArrayValue) -> View:
    """Added strictly in order, as the last bit of a total can decide a draw."""
    totals = arrays.allocate(b, ScalarType.F64, weights.shape, name="totals")
    total = b.hidden_key("total", known(-0.0))

    def add(indices: Indices) -> None:
        weight = views.element(b, weights, indices)
        following = b.op("ordered_add", scalars.as_float(b, b.env[total]), weight)
        arrays.store(b, totals, indices, following)
        b.env[total] = python_float(following)

    arrays.each_index(b, weights.shape, [0], add, [total])
    return totals


def bisect_right(
    b: Builder, at: Callable[[Expr], Expr], count: Expr, number: Expr, *, start: Expr = ZERO
) -> Expr:
    """Probes the same positions as `bisect.bisect_right`, from `start` to just below `count`."""
    low, high = b.hidden_key("low", python_int(start)), b.hidden_key("high", python_int(count))
    found = control.JoinPoint(b.scope, None)

    def halve(_: Expr) -> None:
        first, end = (scalars.as_index(b, b.env[key]) for key in (low, high))
        control.branch(
            b, op("le", end, first), lambda: control.jump(b, found, python_int(first)), lambda: None
        )
        middle = b.op("shr", op("add", first, end), 1)
        is_below = b.op("lt", number, at(middle))
        b.env[low] = python_int(b.let(select(is_below, first, op("add", middle, 1))))
        b.env[high] = python_int(b.let(select(is_below, middle, end)))

    result = control.block(
        b, found, lambda: control.loop(b, None, [low, high], halve, from_numpy=True)
    )
    return scalars.as_index(b, result)
