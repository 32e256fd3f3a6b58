"""Reduction and scan recognition: classifies the scalars that a loop carries.

The variables through which a cell's value passes are its *holders*. If every assignment to a
holder has one of a few forms, the cell's final value can be put together from those of separate
chunks of iterations, whatever path each iteration takes. That makes it a reduction or, if anything
else looks at its running value, a scan.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Any, Literal

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.running_values import sensitive_use
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.ir import Affine, Expr, Op, Var
from autopar.analysis.ir.algebra import children, conjuncts, negate
from autopar.analysis.ir.operations import OVERFLOW_TESTS, TABLE
from autopar.analysis.ir.types import ScalarType

_INVERSES = {"sub": "add", "div": "mul"}
_MAX_COUPLED = 4


@dataclass(frozen=True)
class Test:
    """How a candidate is compared with the best so far."""

    name: str  # "lt" or "le"
    candidate_first: bool
    is_negated: bool  # only for floats, where it lets NaN win

    def wins(self, candidate: Expr, best: Expr) -> Expr:
        operands = (candidate, best) if self.candidate_first else (best, candidate)
        comparison = Op(self.name, ScalarType.BOOL, operands)
        return negate(comparison) if self.is_negated else comparison


@dataclass(frozen=True)
class Recurrence:
    """
    associative: one `operation`.
    pick: the first cell keeps the best candidate by `test`; the others keep what came with it.
    last: whatever was assigned last.
    linear: the cells are sums of multiples of one another or, where `operation` is "min" or
    "max", extremes of one another plus offsets.
    """

    form: Literal["associative", "pick", "last", "linear"]
    cells: tuple[Var, ...]
    holders: frozenset[Var]  # for a pick, those of its first cell
    operation: str = ""
    test: Test | None = None
    overflow: ir.Check | None = None  # an integer's check, which also applies to combining
    is_scan: bool = False

    @property
    def rounds(self) -> bool:
        """Whether regrouping its steps may change its bits."""
        is_arithmetic = self.form == "linear" or self.operation in ("add", "mul")
        return is_arithmetic and self.cells[0].kind.is_inexact


class IrregularRecurrence(Exception):
    """The cell's next value depends on its last in a way that cannot be regrouped."""

    def __init__(self, cell: Var, use: str | None = None) -> None:
        self.cell = cell
        self.use = use  # what the loop does that hangs on the last bit, if only that is in the way


class _Mismatch(Exception):
    pass


def extreme_of(expr: Expr) -> tuple[str, Expr, Expr] | None:
    """Reads an expression as the "min" or "max" of two values, if it is one."""
    match expr:
        case Op("min" | "max" as name, _, (first, second)):
            return name, first, second
        case Op("select", _, (Op("lt" | "le", _, (low, high)), chosen, otherwise)):
            if {low, high} == {chosen, otherwise}:
                return "min" if chosen == low else "max", chosen, otherwise
    return None


@dataclass
class _RecurrenceMatcher:
    """Checks the assignments to the holders of some cells against each form."""

    flow: TaintFlow
    cells: Sequence[Var]
    holders: set[Var] = field(init=False)
    influenced: set[Var] = field(init=False)

    def __post_init__(self) -> None:
        self.holders, self.influenced = (
            self.flow.cycle(self.cells),
            self.flow.influenced(self.cells),
        )

    def is_free(self, expr: Expr) -> bool:
        return self.influenced.isdisjoint(expr.variables)

    def assignments(self) -> Iterator[ir.Assign]:
        for statement, control in self.flow.control.items():
            # A cell that a pass adds beside a holder would not be passed to a recursive call.
            if isinstance(statement, ir.RecursiveFunction) and self.holders & set(
                statement.parameters
            ):
                raise _Mismatch
            if isinstance(statement, ir.Assign) and statement.target in self.holders:
                if not self.influenced.isdisjoint(control):
                    raise _Mismatch
                yield statement

    def is_holder(self, expr: Expr) -> bool:
        return isinstance(expr, Var) and expr in self.holders

    def free_choice(self, expr: Expr) -> tuple[Expr, ...]:
        is_choice = (
            isinstance(expr, Op) and expr.name == "select" and self.is_free(expr.operands[0])
        )
        return expr.operands[1:] if is_choice and isinstance(expr, Op) else ()

    def reduction_operations(self, expr: Expr) -> set[str]:
        if self.is_holder(expr):
            return set()
        if decisions := self.free_choice(expr):
            return self.reduction_operations(decisions[0]) | self.reduction_operations(decisions[1])
        if isinstance(expr, Affine):
            held = [term for term in expr.terms if not self.is_free(term[0])]
            if len(held) == 1 and held[0][1] == 1:
                return {"add"} | self.reduction_operations(held[0][0])
        elif isinstance(expr, Op) and len(expr.operands) == 2:
            name, (first, second) = _INVERSES.get(expr.name, expr.name), expr.operands
            if TABLE[name].identity and self.is_free(second):
                return {name} | self.reduction_operations(first)
            if TABLE[expr.name].identity and self.is_free(first):
                return {name} | self.reduction_operations(second)
        raise _Mismatch

    def check_last(self, expr: Expr) -> None:
        if not (self.is_holder(expr) or self.is_free(expr)):
            for choice in self.free_choice(expr) or _mismatch():
                self.check_last(choice)

    def pick_of(self, expr: Expr) -> tuple[Expr, Test, Expr, Expr]:
        """The condition, the test, the candidate and the incumbent of an update of the best."""
        if isinstance(expr, Op) and expr.name == "select":
            condition, *arms = expr.operands
            for taken, (candidate, best) in ((condition, arms), (negate(condition), arms[::-1])):
                tests = [part for part in conjuncts(taken) if not self.is_free(part)]
                if len(tests) == 1 and self.is_free(candidate):
                    for test in _TESTS:
                        if (expr.kind.is_float or not test.is_negated) and test.wins(
                            candidate, best
                        ) == tests[0]:
                            return taken, test, candidate, best
        raise _Mismatch

    def outline(self, tests: set[Test] | None, picks: set[Expr]) -> list[Any]:
        """The reads and writes of cells, less the values, for a best value or what goes with it.

        With `tests`, collects them and the conditions of the picks; without, expects those.
        """
        shapes: dict[Expr, Any] = {}
        numbers = itertools.count()

        def shape(expr: Expr) -> Any:
            if self.is_holder(expr):
                return shapes[expr] if expr in shapes else shapes.setdefault(expr, next(numbers))
            if tests is None and isinstance(expr, Op) and expr.name == "select":
                condition, *arms = expr.operands
                for taken, (new, old) in ((condition, arms), (negate(condition), arms[::-1])):
                    if taken in picks and self.is_free(new):
                        return taken, shape(old)
            if decisions := self.free_choice(expr):
                return children(expr)[0], shape(decisions[0]), shape(decisions[1])
            if tests is None:
                raise _Mismatch
            taken, test, _, best = self.pick_of(expr)
            tests.add(test)
            picks.add(taken)
            return taken, shape(best)

        steps = []
        for s in self.assignments():
            if s.target.is_cell or (isinstance(s.value, Var) and s.value.is_cell):
                steps.append((self.flow.place[s], shape(s.target), shape(s.value)))
            else:
                shapes[s.target] = shape(s.value)
        return steps

    def linear_operations(self, expr: Expr) -> set[str]:
        """Which of "scale", "min" and "max" it takes to describe the expression."""
        if self.is_holder(expr) or self.is_free(expr):
            return set()
        found: set[str] = set()
        if decisions := self.free_choice(expr):
            parts = decisions
        elif extreme := extreme_of(expr):
            found, parts = {extreme[0]}, extreme[1:]
        elif isinstance(expr, Affine):
            factors = [factor for atom, factor in expr.terms if not self.is_free(atom)]
            found, parts = set() if factors == [1] else {"scale"}, children(expr)
        elif isinstance(expr, Op) and expr.name in ("add", "sub", "neg", "mul", "div"):
            parts = expr.operands
            held = [not self.is_free(part) for part in parts]
            if (expr.name == "mul" and all(held)) or (expr.name == "div" and held[1]):
                raise _Mismatch
            is_offset = (expr.name == "add" and not all(held)) or (
                expr.name == "sub" and not held[1]
            )
            found = set() if is_offset else {"scale"}
        else:
            raise _Mismatch
        return found.union(*map(self.linear_operations, parts))


_TESTS = [
    Test(n, first, negated)
    for n in ("lt", "le")
    for first in (True, False)
    for negated in (False, True)
]


def _mismatch() -> tuple[Expr, ...]:
    raise _Mismatch


def overflow_checks(flow: TaintFlow, holders: Collection[Var]) -> list[ir.Check]:
    return [
        s
        for s in flow.control
        if isinstance(s, ir.Check)
        and isinstance(s.condition, Op)
        and s.condition.name in OVERFLOW_TESTS
        if not s.condition.variables.isdisjoint(holders)
    ]


def _simple(flow: TaintFlow, cell: Var, others: Sequence[Var], exact: bool) -> Recurrence | None:
    if cell.kind is ScalarType.POINTER:
        return None
    matcher = _RecurrenceMatcher(flow, [cell])
    holders = frozenset(matcher.holders)
    with suppress(_Mismatch):
        operations = set().union(
            *(matcher.reduction_operations(s.value) for s in matcher.assignments())
        )
        rounds = cell.kind.is_inexact and operations & {"add", "mul"}
        if len(operations) == 1 and not (exact and rounds):
            checks = overflow_checks(flow, holders)
            return Recurrence(
                "associative", (cell,), holders, operations.pop(), overflow=next(iter(checks), None)
            )
    with suppress(_Mismatch):
        for statement in matcher.assignments():
            matcher.check_last(statement.value)
        return Recurrence("last", (cell,), holders)
    with suppress(_Mismatch):
        tests, picks = set[Test](), set[Expr]()
        outline = matcher.outline(tests, picks)
        if len(tests) == 1:
            companions = [
                c
                for c in others
                if c in matcher.influenced and _follows(flow, c, outline, picks, matcher)
            ]
            return Recurrence("pick", (cell, *companions), holders, test=tests.pop())
    return None


def _follows(
    flow: TaintFlow, cell: Var, outline: list[Any], picks: set[Expr], leader: _RecurrenceMatcher
) -> bool:
    """Whether the cell takes a new value exactly when the best value does."""
    matcher = _RecurrenceMatcher(flow, [cell])
    matcher.influenced |= leader.influenced
    with suppress(_Mismatch):
        return cell.kind is not ScalarType.POINTER and matcher.outline(None, picks) == outline
    return False


def linear_recurrence(flow: TaintFlow, cells: Sequence[Var], exact: bool) -> Recurrence:
    matcher, kind = _RecurrenceMatcher(flow, cells), cells[0].kind
    is_uniform = all(holder.kind is kind for holder in matcher.holders)
    if (
        is_uniform
        and len(cells) <= _MAX_COUPLED
        and (kind.is_integer or (kind.is_float and not exact))
    ):
        with suppress(_Mismatch):
            operations = set().union(
                *(matcher.linear_operations(s.value) for s in matcher.assignments())
            )
            operation = next(iter(operations - {"scale"}), "add")
            # A Python int that has overflowed would give later chunks a wrong start.
            may_wrap = operation == "add" and overflow_checks(flow, matcher.holders)
            if (
                len(operations) <= 1
                and not may_wrap
                and not (operation != "add" and kind.is_unsigned)
            ):
                return Recurrence(
                    "linear", tuple(cells), frozenset(matcher.holders), operation, is_scan=True
                )
    raise IrregularRecurrence(cells[0])


def _is_observed(
    flow: TaintFlow,
    recurrence: Recurrence,
    carried: Sequence[Var],
    exact: bool,
    can_warn_later: bool,
) -> bool:
    influenced = flow.influenced(recurrence.cells)
    if any(cell in influenced for cell in carried if cell not in recurrence.cells):
        return True
    # Partial results are checked on their own, and again as they are combined. That misses a
    # product of NumPy's ints that wraps, with a warning, before a factor of zero.
    is_checked_in_parts = recurrence.form == "associative" and (
        recurrence.operation == "add" or not exact
    )
    own = overflow_checks(flow, recurrence.holders) if is_checked_in_parts else []
    own = [c for c in own if can_warn_later or not c.resumable]
    own = [c for c in own if _is_own_check(flow, c, recurrence, influenced)]
    passive = (ir.Assign, ir.If, ir.For, ir.While, ir.Block)
    return any(
        flow.depends(s, influenced)
        for s in flow.control
        if not isinstance(s, passive) and s not in own
    )


def _is_own_check(
    flow: TaintFlow, check: ir.Check, recurrence: Recurrence, influenced: set[Var]
) -> bool:
    assert isinstance(check.condition, Op)
    action = check.condition.name.removesuffix("_fits")
    held = [
        operand
        for operand in check.condition.operands
        if not influenced.isdisjoint(operand.variables)
    ]
    is_update = _INVERSES.get(action, action) == recurrence.operation and len(held) == 1
    return is_update and influenced.isdisjoint(flow.control[check])


def classify(
    flow: TaintFlow, carried: Sequence[Var], exact: bool, *, can_warn_later: bool = True
) -> list[Recurrence]:
    """Raises Irregular unless every carried cell is part of a reduction or a scan.

    A sum that warns when it wraps is a reduction only if the loop can be run again to warn.
    """
    recurrences = _recurrences(flow, carried, exact, can_warn_later)
    for found in recurrences:
        if found.is_scan and found.rounds and (use := sensitive_use(flow, found.cells)):
            raise IrregularRecurrence(found.cells[0], use)
    return recurrences


def _recurrences(
    flow: TaintFlow, carried: Sequence[Var], exact: bool, can_warn_later: bool
) -> list[Recurrence]:
    simple = {
        cell: _simple(flow, cell, [c for c in carried if c is not cell], exact) for cell in carried
    }
    companions = {c for found in simple.values() if found for c in found.cells[1:]}
    recurrences = [
        replace(found, is_scan=_is_observed(flow, found, carried, exact, can_warn_later))
        for cell, found in simple.items()
        if found and cell not in companions
    ]
    covered = [cell for recurrence in recurrences for cell in recurrence.cells]
    if len(covered) != len(set(covered)):
        raise IrregularRecurrence(covered[0])
    scans = [recurrence for recurrence in recurrences if recurrence.is_scan]
    rest = [cell for cell in carried if cell not in covered]
    are_coupled = any(
        not flow.influenced(one.cells).isdisjoint(other.cells)
        for one in scans
        for other in scans
        if one is not other
    )
    if not rest and not are_coupled:
        return recurrences
    coupled = rest + [cell for scan in scans for cell in scan.cells]
    return [linear_recurrence(flow, coupled, exact), *(r for r in recurrences if not r.is_scan)]
