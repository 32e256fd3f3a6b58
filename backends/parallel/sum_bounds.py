"""Overflow check hoisting for an integer sum, by the triangle inequality.

A running total strays from its start by no more than the sum of its terms' magnitudes. That sum is
a plain reduction, so lanes and chunks can compute it, whereas the checks need each running total.
"""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.recurrences import Recurrence, overflow_checks
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ONE, TRUE, ZERO, all_of, cast, is_op, minus, op, plus
from autopar.analysis.ir.traversal import rewrite
from autopar.analysis.ir.types import ScalarType

# Numbers of 64 bits are counted in units of 2 ** 32, so that the bound itself has room.
_SHIFT = 32


@dataclass(frozen=True)
class SumBound:
    total: Var
    magnitudes: Var  # a cell, which must be zero before the loop
    may_fall: bool
    warns: bool  # an overflow is no failure, and so must not be reported on suspicion

    def holds(self, start: Expr, magnitudes: Expr) -> Expr:
        """That no running total overflowed, given the total before the loop."""
        kind = self.total.kind
        shift = _SHIFT if kind.size == 8 else 0
        units = _in_units(start)
        return all_of(
            [
                op("le", ZERO, magnitudes),
                op("le", magnitudes, minus(kind.most >> shift, units)),
                op("le", magnitudes, minus(units, kind.least >> shift)) if self.may_fall else TRUE,
            ]
        )


def with_bound(body: Body, recurrence: Recurrence) -> tuple[Body, SumBound | None]:
    """Puts an update of the bound in place of each check, if the recurrence is a checked sum."""
    is_sum = recurrence.form == "associative" and recurrence.operation == "add"
    if not (is_sum and recurrence.overflow) or recurrence.is_scan:
        return body, None
    (total,) = recurrence.cells
    checks = overflow_checks(TaintFlow(body), recurrence.holders)
    if any(operand.kind is not total.kind for check in checks for operand in _operands(check)):
        return body, None
    magnitudes = Var("magnitudes", ScalarType.I64, "cell")

    def bounding(s: Stmt) -> Body:
        if not isinstance(s, ir.Check) or s not in checks:
            return (s,)
        (term,) = (x for x in _operands(s) if recurrence.holders.isdisjoint(x.variables))
        size = op("add", op("abs", _in_units(term)), ONE if total.kind.size == 8 else ZERO)
        before = Var("magnitudes", ScalarType.I64)
        return Assign(before, magnitudes, s.span), Assign(magnitudes, plus(before, size), s.span)

    may_fall = total.kind.is_signed or any(is_op(s.condition, "sub_fits") for s in checks)
    bound = SumBound(total, magnitudes, may_fall, any(s.resumable for s in checks))
    return rewrite(body, bounding), bound


def _operands(check: ir.Check) -> tuple[Expr, ...]:
    assert isinstance(check.condition, ir.Op)
    return check.condition.operands


def _in_units(number: Expr) -> Expr:
    """Rounded down."""
    return cast(op("shr", number, _SHIFT) if number.kind.size == 8 else number, ScalarType.I64)
