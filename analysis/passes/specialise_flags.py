"""Unswitching by guard: compiles in an option that turns whole array operations on or off.

The operations before and after such a branch can then be fused, and the other arm costs no compile.
"""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.ir.algebra import FALSE, TRUE
from autopar.analysis.ir.traversal import has_loop, substituted, walk
from autopar.analysis.ir.types import ScalarType

_FEWEST_OPERATIONS = 4  # in the branch; fewer are not worth a kernel for each setting


def with_flags_fixed(body: ir.Body, assumptions: Assumptions) -> ir.Body:
    values: dict[ir.Var, ir.Expr] = {}
    for branch in (s for s in walk(body) if isinstance(s, ir.If)):
        flags = branch.condition.variables
        is_option = all(v.role == "input" and v.kind is ScalarType.BOOL for v in flags)
        if is_option and _array_operations(branch) >= _FEWEST_OPERATIONS:
            for flag in sorted(flags, key=lambda v: v.key):
                values[flag] = TRUE if assumptions.decide(flag) else FALSE
    return substituted(body, values) if values else body


def _array_operations(branch: ir.If) -> int:
    loops = (s for s in walk([branch]) if isinstance(s, ir.For))
    return sum(loop.from_numpy and not has_loop(loop.body) for loop in loops)
