"""Static branch prediction: how often a test in a loop holds, by its form and this call's inputs.

A wrong guess costs time, never correctness.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autopar.analysis import ir
from autopar.analysis.ir import Expr
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import Unsupported
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.source.scopes import NO_NAMES, Names, assigned_names, read_names, target_names

_LONG_PERIOD = 1000  # stands for one that is not known, and for a test that holds once


class Odds(NamedTuple):
    """Bounds on the share of the iterations in which a test holds."""

    low: float
    high: float
    is_scheduled: bool = False  # a counter decides, so it is bound to hold now and then

    @classmethod
    def once_in(cls, period: int) -> Odds:
        return cls(1 / period, 1 / period, is_scheduled=True)

    def negated(self) -> Odds:
        return Odds(1 - self.high, 1 - self.low, self.is_scheduled)


_UNKNOWN = Odds(0, 1)


def odds_of(b: Builder, test: ast.expr) -> Odds:
    """It lowers parts of the test again, so the present attempt at the region cannot be kept."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return odds_of(b, operand).negated()
        case ast.BoolOp(ast.And(), operands):
            return _of_all([odds_of(b, operand) for operand in operands])
        case ast.BoolOp(_, operands):
            return _of_all([odds_of(b, operand).negated() for operand in operands]).negated()
    truth = _tried(b, lambda: b.test(test))
    if truth and (holds := b.assumptions.sample(truth)) is not None:
        _guard_flags(b, truth)
        return Odds(holds, holds)
    match test:
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [right]):
            period = _period(b, left) or _period(b, right)
            if period or (_is_counter(b, left) and not _counters(b).isdisjoint(read_names([test]))):
                equal = Odds.once_in(period or _LONG_PERIOD)
                return equal if isinstance(comparison, ast.Eq) else equal.negated()
        case ast.BinOp() if period := _period(b, test):
            return Odds.once_in(period).negated()
    return _UNKNOWN


def _of_all(parts: Sequence[Odds]) -> Odds:
    low, high = math.prod(part.low for part in parts), math.prod(part.high for part in parts)
    return Odds(low, high, high > 0 and any(part.is_scheduled for part in parts))


def _tried(b: Builder, lower: Callable[[], Expr]) -> Expr | None:
    env, b.env = b.env, dict(b.env)
    try:
        with b.nested():
            return lower()
    except (Unsupported, PathEnded):
        return None
    finally:
        b.env = env


def _integer(b: Builder, node: ast.expr) -> Expr | None:
    return _tried(b, lambda: scalars.as_index(b, b.value(node)))


def _is_counter(b: Builder, node: ast.expr) -> bool:
    """An integer that no container holds."""
    is_loaded = any(isinstance(part, ast.Subscript) for part in ast.walk(node))
    number = _integer(b, node)
    return number is not None and (not is_loaded or b.assumptions.sample(number) is not None)


def _counters(b: Builder) -> Names:
    """The variables that the outermost loop seems to step in each iteration."""
    loop = b.outer_statement
    if loop is None:
        return NO_NAMES
    steps = (s for s in loop.body if isinstance(s, ast.AugAssign) and type(s.value) is ast.Constant)
    is_counted = isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call)
    return assigned_names(steps) | target_names(
        getattr(loop, "target", None) if is_counted else None
    )


def _period(b: Builder, node: ast.expr) -> int:
    """Of `counter % n` or `counter & mask`, and zero for anything else."""
    match node:
        case ast.BinOp(left, ast.Mod() | ast.BitAnd() as action, right) if _is_counter(b, left):
            operand = _integer(b, right)
            known = b.assumptions.sample(operand) if operand else None
            if known is None:
                return _LONG_PERIOD
            return abs(known) if isinstance(action, ast.Mod) else 1 << known.bit_count()
    return 0


def _guard_flags(b: Builder, truth: Expr) -> None:
    """If the region is refused because a flag is on, that says nothing of calls where it is off."""
    b.inputs.rests_on_a_flag |= bool(truth.variables)
    for path, given in b.inputs.native.items():
        flag = given.variable if isinstance(given, ir.ScalarInput) else None
        if flag and flag.kind is ScalarType.BOOL and truth.variables == {flag}:
            b.inputs.guard(f"{path} == {bool(b.assumptions.sample(flag))}")
