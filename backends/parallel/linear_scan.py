"""Parallel linear recurrences: sums up a chunk as a small matrix, whatever its start.

Each holder becomes a row: one coefficient for each cell's starting value, and a constant. In a
max-plus or min-plus recurrence, "sum" is the extreme and "product" is addition.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import TypeAlias

from autopar.analysis import ir
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.recurrences import Recurrence, extreme_of
from autopar.analysis.ir import Assign, Expr, Op, Stmt, Var
from autopar.analysis.ir.algebra import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    between,
    cast,
    constant,
    integer,
    is_finite,
    linear,
    minus,
    op,
    select,
    subexpressions,
    times,
)
from autopar.analysis.ir.traversal import in_order
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.reductions import Partials, with_shadows

# A missing coefficient is the one that changes no sum. The constant goes by None.
_Row: TypeAlias = dict[Var | None, Expr]

# Stands for infinity among integers: real values stay so far below that the two never mix.
_FAR = 1 << 62
_MOST_CANCELLED = 16
_ARITHMETIC = frozenset({"add", "sub", "mul", "div"})


def summarise(loop: ir.For, recurrence: Recurrence) -> Partials:
    """The merge applies the matrix to the cells, and fails a check where that would be wrong."""
    return _Summary(loop, recurrence).partials


class _Summary:
    def __init__(self, loop: ir.For, recurrence: Recurrence) -> None:
        self._cells, self._add = recurrence.cells, recurrence.operation
        self._is_tropical = self._add != "add"
        held = self._cells[0].kind
        self._kind = ScalarType.I64 if self._is_tropical and held.is_integer else held
        self._largest = min(held.most >> 1, _FAR >> 3)
        flow = TaintFlow(loop.body)
        self._influenced = flow.influenced(self._cells)
        self._offsets: list[Expr] = []
        self._rows: dict[Expr, dict[Var | None, Var]] = {}
        self._find_rows(in_order(recurrence.holders), flow)
        self._rounded = flow.influenced(
            holder
            for holder in recurrence.holders
            if any(self._rounds(s.value) for s in flow.assignments[holder])
        )

        partials = self.partials = Partials(loop.body, loop.span)
        # Wrapping, infinity and NaN all break the algebra of extremes, so offsets must be modest.
        self._sizes = Var("sizes", ScalarType.BOOL if held.is_float else ScalarType.I64, "cell")
        self._limit = self._offset_limit(minus(loop.stop, loop.start), len(self._offsets))
        partials.start(self._sizes, TRUE if held.is_float else ZERO)
        partials.body = with_shadows(loop.body, recurrence.holders, self._follow)
        for cell in self._cells:
            for key, coefficient in self._rows[cell].items():
                partials.start(coefficient, self._one if key is cell else self._zero)
        self._apply()

    @property
    def _one(self) -> Expr:
        return constant(self._kind, 0 if self._is_tropical else 1)

    @property
    def _zero(self) -> Expr:
        far = math.inf if self._kind.is_float else _FAR
        return constant(self._kind, {"add": 0, "min": far, "max": -far}[self._add])

    def _offset_limit(self, iterations: Expr, offsets_each: int) -> Expr:
        """A power of two so small that all of a chunk's offsets sum to under `_largest`."""
        spare = minus(
            self._largest.bit_length() - 1, op("bit_length", times(iterations, offsets_each))
        )
        return op("shl", ONE, spare)

    def _find_rows(self, holders: list[Var], flow: TaintFlow) -> None:
        for holder in holders:
            self._rows[holder] = {}
        for cell in self._cells:
            self._rows[cell][cell] = Var(cell.name, self._kind, "cell")
        size = -1
        while size != (size := sum(map(len, self._rows.values()))):
            self._offsets = []
            for holder in holders:
                for key in [k for s in flow.assignments[holder] for k in self._row(s.value)]:
                    self._rows[holder].setdefault(key, Var(holder.name, self._kind, holder.role))

    def _follow(self, statement: Assign) -> Iterator[Stmt]:
        self._offsets, span = [], statement.span
        row = self._row(statement.value)
        for key, coefficient in self._rows[statement.target].items():
            yield Assign(coefficient, row.get(key, self._zero), span)
        for offset in self._offsets if self._is_tropical else ():
            before = Var("sizes", self._sizes.kind)
            yield Assign(before, self._sizes, span)
            if offset.kind.is_float:
                yield Assign(self._sizes, op("and", before, is_finite(offset)), span)
            elif offset != ZERO:
                yield Assign(self._sizes, op("or", before, op("add", offset, self._limit)), span)

    def _is_free(self, expr: Expr) -> bool:
        return self._influenced.isdisjoint(expr.variables)

    def _rounds(self, expr: Expr) -> bool:
        return any(
            isinstance(part, Op) and part.name in _ARITHMETIC and not self._is_free(part)
            for part in subexpressions(expr)
        )

    def _offset(self, expr: Expr) -> Expr:
        self._offsets.append(cast(expr, self._kind))
        return self._offsets[-1]

    def _sum(self, rows: Iterable[_Row]) -> _Row:
        total: _Row = {}
        for key, value in (item for row in rows for item in row.items()):
            total[key] = op(self._add, total[key], value) if key in total else value
        return total

    def _row(self, expr: Expr) -> _Row:
        if expr in self._rows:
            return dict(self._rows[expr])
        if self._is_free(expr):
            return {None: self._offset(expr)}
        if isinstance(expr, Op) and expr.name == "select" and self._is_free(expr.operands[0]):
            first, second = map(self._row, expr.operands[1:])
            return {
                key: select(
                    expr.operands[0], first.get(key, self._zero), second.get(key, self._zero)
                )
                for key in first | second
            }
        if extreme := extreme_of(expr):
            return self._sum(map(self._row, extreme[1:]))
        if isinstance(expr, ir.Affine):
            held = [term for term in expr.terms if not self._is_free(term[0])]
            rest = linear((term for term in expr.terms if term not in held), expr.constant)
            if self._is_tropical:
                return self._each("add", held[0][0], rest)
            scaled = [self._each("mul", atom, integer(factor)) for atom, factor in held]
            return self._sum([*scaled, {None: rest}])
        assert isinstance(expr, Op)
        return self._arithmetic(expr.name, expr.operands[0], expr.operands[-1])

    def _arithmetic(self, name: str, first: Expr, second: Expr) -> _Row:
        if self._is_tropical or name in ("mul", "div"):
            return self._each(name, *((second, first) if self._is_free(first) else (first, second)))
        if name == "add":
            return self._sum([self._row(first), self._row(second)])
        negated: _Row = {key: op("neg", value) for key, value in self._row(second).items()}
        return negated if name == "neg" else self._sum([self._row(first), negated])

    def _each(self, name: str, held: Expr, free: Expr) -> _Row:
        operand = self._offset(free)
        return {key: op(name, value, operand) for key, value in self._row(held).items()}

    def _apply(self) -> None:
        partials, multiply = self.partials, "add" if self._is_tropical else "mul"
        starts = {cell: cast(partials.so_far(cell), self._kind) for cell in self._cells}
        ends, products = {}, list[Expr]()
        for cell in self._cells:
            row = [(key, partials.result(value)) for key, value in self._rows[cell].items()]
            terms = [op(multiply, value, starts[key]) if key else value for key, value in row]
            products += terms
            ends[cell] = reduce(lambda x, y: op(self._add, x, y), terms)
        sizes = partials.result(self._sizes)
        if self._kind.is_float:
            is_sound = all_of([sizes, *map(is_finite, (*starts.values(), *ends.values()))])
            # A value that is only passed along must keep its bits, but the matrix makes -0.0 0.0.
            passed = (end for cell, end in ends.items() if cell not in self._rounded)
            is_sound = all_of([is_sound, *(op("ne", end, 0) for end in passed)])
            if not self._is_tropical:
                states = [*starts.values(), *ends.values()]
                is_sound = op("and", is_sound, _cancels_little(products, states))
        elif self._is_tropical:
            modest = (between(-self._largest, start, self._largest) for start in starts.values())
            is_sound = all_of([op("within", sizes, times(self._limit, 2)), *modest])
        else:
            is_sound = TRUE
        partials.merge.append(ir.Check(is_sound, 0, (), True, partials.span))
        for cell, end in ends.items():
            partials.update(cell, cast(end, cell.kind))


def _cancels_little(terms: list[Expr], states: list[Expr]) -> Expr:
    """Whether the terms are not far larger than the values before and after the chunk.

    In `s = 2 * s - 1` they grow as 2**n while `s` stays at 1, and their sum is only rounding.
    """
    size = reduce(lambda x, y: op("max", x, y), (op("abs", state) for state in states))
    return all_of(op("le", op("abs", term), op("mul", size, _MOST_CANCELLED)) for term in terms)
