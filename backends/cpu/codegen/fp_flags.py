"""Floating-point exception flags: makes LLVM keep every operation that may raise one.

LLVM takes arithmetic to have no effect. It would compute an arm of a choice only where that is
chosen, and so lose the division by zero in `np.where(b != 0, a / b, 0)`, of which NumPy warns.
"""

from __future__ import annotations

from collections.abc import Sequence

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.algebra import children
from autopar.analysis.ir.operations import may_raise_flags
from autopar.analysis.ir.traversal import reads, walk


def results_to_keep(body: Sequence[Stmt]) -> set[Var]:
    """The results, among these statements but not their bodies, that may go unused on some path."""
    needed, kept = set[Var](), set[Var]()
    overwritten: set[tuple[ir.Array, tuple[Expr, ...]]] = set()
    carried = {s.value for s in body if isinstance(s, ir.Assign) and isinstance(s.value, Var)}
    for s in reversed(body):
        if isinstance(s, ir.Assign):
            is_needed = s.target in (carried if s.target.is_cell else needed)
            if not is_needed and may_raise_flags(s.value):
                kept.add(s.target)
            if is_needed or s.target in kept:
                needed |= _always_evaluated(s.value)
        elif isinstance(s, ir.Store) and (s.array, s.indices) not in overwritten:
            needed |= _always_evaluated(s.value)
        elif isinstance(s, ir.If | ir.Check):
            needed |= _always_evaluated(s.condition)
        elif isinstance(s, ir.Append | ir.ExternalCall | ir.RegionExit):
            needed |= reads(s)
        overwritten.update((t.array, t.indices) for t in walk([s]) if isinstance(t, ir.Store))
    return kept


def _always_evaluated(expr: Expr) -> frozenset[Var]:
    if isinstance(expr, ir.Op) and expr.name == "select":
        condition, chosen, otherwise = map(_always_evaluated, expr.operands)
        return condition | (chosen & otherwise)
    if isinstance(expr, ir.Op) and expr.name in ("and", "or", "real", "imag"):
        return frozenset()
    if isinstance(expr, ir.Op | ir.Affine):
        return frozenset[Var]().union(*map(_always_evaluated, children(expr)))
    return expr.variables
