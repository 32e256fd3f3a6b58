"""Cost model: work, natively and in CPython, as polynomials in the loops' lengths."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.algebra import cast, constant, minus, op, plus, subexpressions, substitute
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.rng_ops import ACTIONS, ENGINES
from autopar.analysis.ir.traversal import assigned, bodies, expressions, summary
from autopar.analysis.ir.types import ScalarType

# A loop this short makes poor chunks, so one inside it is preferred.
FEW_ITERATIONS = 7

UNKNOWN_LENGTH = 24
_LARGEST_LENGTH = 30
_ALLOCATION = 20
_NANOSECONDS_INTERPRETED = 45
_NANOSECONDS_IN_NUMPY = 0.5
_NANOSECONDS_TO_CALL_NUMPY = 1500
_NANOSECONDS_TO_DRAW = 300


@dataclass(frozen=True)
class Work:
    """A sum of terms, each a weight times the product of some lengths."""

    terms: Mapping[tuple[Expr, ...], float]
    is_guess: bool  # some loop's length depends on the data

    @property
    def constant(self) -> float | None:
        is_constant = not self.is_guess and not any(self.terms)
        return self.terms.get((), 0) if is_constant else None

    @property
    def typical(self) -> float:
        """With every length taken as an unknown one is."""
        return sum(weight * UNKNOWN_LENGTH ** len(key) for key, weight in self.terms.items())

    def at(self, sample: Callable[[Expr], int | None]) -> float:
        """For one call's inputs. A length that they do not decide counts as zero."""
        return sum(
            weight * math.prod(max(sample(length) or 0, 0) for length in key)
            for key, weight in self.terms.items()
        )


@summary
def cost_of(statement: Stmt) -> float:
    """Roughly how many simple instructions the statement itself takes."""
    match statement:
        case ir.Assign(_, ir.Load()) | ir.Store():
            return 1.5
        case ir.Allocate():
            return _ALLOCATION
        case ir.Append():
            return 4
        case ir.RngOp():
            return ACTIONS[statement.action].cost + ENGINES[statement.engine].extra_cost
        case ir.ExternalCall():
            return statement.cost
        case ir.Assign() | ir.Resize() | ir.Check() | ir.Call() | ir.RegionExit():
            pass
        case ir.If() | ir.For() | ir.While() | ir.Block() | ir.Exit():
            pass
        case _:
            assert_never(statement)
    parts = dict.fromkeys(part for e in expressions(statement)[:1] for part in subexpressions(e))
    return sum(
        TABLE[part.name].cost * (3 if part.kind.is_complex else 1)
        if isinstance(part, ir.Op)
        else 0.5
        for part in parts
        if isinstance(part, ir.Op | ir.Affine)
    )


def work_of(statements: Iterable[Stmt]) -> Work:
    """Native work, in terms of the variables that are defined before the statements."""
    return _estimate(tuple(statements), lambda statement, _: cost_of(statement))


def count_of(statements: Iterable[Stmt], counts: Callable[[Stmt], bool]) -> Work:
    """How often some of the statements run."""
    return _estimate(tuple(statements), lambda statement, _: float(counts(statement)))


def array_operations(statements: Iterable[Stmt]) -> tuple[Work, Work]:
    """How many of NumPy's operations they run, and the native work in those."""
    body = tuple(statements)
    return (
        _estimate(body, lambda s, inside: isinstance(s, ir.For) and s.from_numpy and not inside),
        _estimate(body, lambda s, inside: cost_of(s) if inside else 0),
    )


def work_expression(work: Work) -> Expr:
    total: Expr = constant(ScalarType.F64, 0)
    for lengths, weight in work.terms.items():
        term: Expr = constant(ScalarType.F64, weight)
        for length in lengths:
            term = op("mul", term, cast(op("max", length, 0), ScalarType.F64))
        total = op("add", total, term)
    return total


def plain_time(statements: Iterable[Stmt], slowness: float = 1) -> Work:
    """The nanoseconds that CPython and NumPy would take."""

    def weight(statement: Stmt, in_numpy: bool) -> float:
        if in_numpy:
            return _NANOSECONDS_IN_NUMPY * cost_of(statement)
        if isinstance(statement, ir.RngOp):
            return _NANOSECONDS_TO_DRAW
        starts_numpy = isinstance(statement, ir.For) and statement.from_numpy
        starts_numpy |= isinstance(statement, ir.ExternalCall) and not statement.is_elementwise
        return _NANOSECONDS_TO_CALL_NUMPY if starts_numpy else _NANOSECONDS_INTERPRETED * slowness

    return _estimate(tuple(statements), weight)


def _estimate(body: ir.Body, weight: Callable[[Stmt, bool], float]) -> Work:
    terms: dict[tuple[Expr, ...], float] = {}
    varying, typical = assigned(body), dict[Var, Expr]()
    is_guess = False

    def within(
        length: Expr | None, lengths: tuple[Expr, ...], scale: float
    ) -> tuple[tuple[Expr, ...], float]:
        nonlocal is_guess
        if isinstance(length, ir.Const):
            return lengths, scale * max(length.value, 0)
        if length is None or length.variables & varying or any(v.is_cell for v in length.variables):
            is_guess = True
            return lengths, scale * UNKNOWN_LENGTH
        return (*lengths, length), scale

    def visit(statements: ir.Body, lengths: tuple[Expr, ...], scale: float, in_numpy: bool) -> None:
        for s in statements:
            terms[lengths] = terms.get(lengths, 0) + scale * weight(s, in_numpy)
            if isinstance(s, ir.Assign) and s.target.kind is ScalarType.I64:
                # A cell is taken to keep the first value that it gets.
                value = (
                    s.target
                    if isinstance(s.value, ir.Load | ir.ListField)
                    else substitute(s.value, typical)
                )
                typical.setdefault(s.target, value if value.size < _LARGEST_LENGTH else s.target)
            if isinstance(s, ir.ExternalCall) and s.extents:
                # The library's own loops, each step of which is like a simple instruction.
                share = weight(s, True) / s.cost
                inner_lengths, inner_scale = lengths, scale * share
                for extent in s.extents:
                    inner_lengths, inner_scale = within(
                        substitute(extent, typical), inner_lengths, inner_scale
                    )
                terms[inner_lengths] = terms.get(inner_lengths, 0) + inner_scale
            if not isinstance(s, ir.For | ir.While):
                for inner in bodies(s):
                    visit(inner, lengths, scale * (0.75 if isinstance(s, ir.If) else 1), in_numpy)
                continue
            length = None
            if isinstance(s, ir.For):
                start, stop = substitute(s.start, typical), substitute(s.stop, typical)
                length = minus(stop, start)
                typical[s.index] = op("shr", plus(start, stop), 1)
            inside = in_numpy or (isinstance(s, ir.For) and s.from_numpy)
            visit(s.body, *within(length, lengths, scale), inside)

    visit(body, (), 1, False)
    return Work({lengths: total for lengths, total in terms.items() if total}, is_guess)
