"""Merge sort and quickselect in the IR, for short arrays and for those inside a parallel loop.

Both stay in bounds and come to an end even where the order is inconsistent, as it is with NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, cast, integer, minus, negate, op, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.plain_loops import IndexCell, counted_loop, endless_loop

Record = Sequence[Expr]  # one element of each column
Precedes = Callable[[Record, Record], Expr]  # whether the first belongs strictly before the second

# Moves the pivots about, so that no ordinary pattern in the data makes them all poor.
_SCRAMBLE = 0x9E3779B1


def _load(b: Builder, columns: Sequence[View], *indices: Expr) -> Record:
    return [views.element(b, column, indices) for column in columns]


def _store(b: Builder, columns: Sequence[View], record: Record, *indices: Expr) -> None:
    for column, field in zip(columns, record, strict=True):
        arrays.store(b, column, indices, field)


def sort(b: Builder, columns: Sequence[View], precedes: Precedes) -> None:
    """Sorts equally long vectors together, in place. Records that tie keep their order."""
    (length,) = columns[0].shape
    # Each round of merging goes from one row of these to the other.
    rows = [arrays.allocate(b, c.kind, (integer(2), length), name="merged") for c in columns]
    with counted_loop(b, ZERO, length) as index:
        _store(b, rows, _load(b, columns, index), ZERO, index)
    width, side = IndexCell(b, "width", ONE), IndexCell(b, "side", ZERO)
    with endless_loop(b) as leave_if:
        run, source = width.get(), side.get()
        leave_if(op("le", length, run))
        _merge_runs(b, rows, source, run, precedes)
        width.set(plus(run, run))
        side.set(minus(1, source))
    source = side.get()
    with counted_loop(b, ZERO, length) as index:
        _store(b, columns, _load(b, rows, source, index), index)
    b.epoch += 1


def _merge_runs(
    b: Builder, rows: Sequence[View], source: Expr, run: Expr, precedes: Precedes
) -> None:
    length, done = rows[0].shape[1], IndexCell(b, "done", ZERO)
    with endless_loop(b) as leave_if:
        start = done.get()
        leave_if(op("le", length, start))
        middle, end = (b.read(op("min", plus(start, *[run] * k), length)) for k in (1, 2))
        taken = IndexCell(b, "taken", start)
        with counted_loop(b, start, end) as index:
            left = taken.get()
            right = minus(plus(middle, index), left)
            # A run that is used up still offers a record, so that no branch is needed.
            first = _load(b, rows, source, op("min", left, minus(middle, 1)))
            second = _load(b, rows, source, op("min", right, minus(end, 1)))
            wins = op("and", op("lt", right, end), precedes(second, first))
            is_second = b.read(op("or", op("le", middle, left), wins))
            chosen = [b.let(select(is_second, y, x)) for x, y in zip(first, second, strict=True)]
            _store(b, rows, chosen, minus(1, source), index)
            taken.set(plus(left, cast(negate(is_second), ScalarType.I64)))
        done.set(end)


def partition(b: Builder, vector: View, rank: Expr) -> None:
    """Puts at `rank` the number that sorting would, with none greater before it or less after."""
    low, high = IndexCell(b, "low", ZERO), IndexCell(b, "high", vector.shape[0])
    with endless_loop(b) as leave_if:
        start, stop = low.get(), high.get()
        size = minus(stop, start)
        leave_if(op("le", size, 1))
        pivot = _pivot(b, vector, start, size)
        less = _move_forward(b, vector, start, stop, lambda x: op("lt", x, pivot))
        # Nothing is less than a pivot that is the least, so its equals are set aside instead.
        is_least = op("eq", less, start)
        end = b.read(select(is_least, stop, start))
        equal = _move_forward(b, vector, start, end, lambda x: negate(op("lt", pivot, x)))
        leave_if(op("and", is_least, op("lt", rank, equal)))
        border = b.read(select(is_least, equal, less))
        is_before = op("lt", rank, border)
        low.set(select(is_before, start, border))
        high.set(select(is_before, border, stop))
    b.epoch += 1


def _pivot(b: Builder, vector: View, start: Expr, size: Expr) -> Expr:
    scrambled = op("and", op("shr", op("mul", plus(start, size), _SCRAMBLE), 16), 0xFFFF)
    third = b.read(op("quotient", size, 3))
    shift = b.read(op("shr", op("mul", third, scrambled), 16))
    x, y, z = (views.element(b, vector, [plus(start, shift, *[third] * k)]) for k in range(3))
    small, large = b.let(select(op("lt", x, y), x, y)), b.let(select(op("lt", x, y), y, x))
    capped = b.let(select(op("lt", z, large), z, large))
    return b.read(select(op("lt", small, capped), capped, small), "pivot")


def _move_forward(
    b: Builder, vector: View, start: Expr, stop: Expr, belongs: Callable[[Expr], Expr]
) -> Expr:
    """Gathers some numbers at the front of a range, with no branch. Gives where they end."""
    border = IndexCell(b, "border", start)
    with counted_loop(b, start, stop) as index:
        place = border.get()
        number, other = (views.element(b, vector, [k]) for k in (index, place))
        arrays.store(b, vector, [index], other)
        arrays.store(b, vector, [place], number)
        border.set(plus(place, cast(belongs(number), ScalarType.I64)))
    return border.get()
