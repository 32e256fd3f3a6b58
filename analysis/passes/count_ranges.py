"""Value range analysis of an array's elements, to remove the overflow checks of counts.

An int64 that starts at zero and moves by small steps needs longer than any run to overflow.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.ir import Body, Const, Expr, Op, Stmt
from autopar.analysis.ir.traversal import rewrite, walk
from autopar.analysis.ir.types import ScalarType

_LARGEST_STEP = 1 << 8


def drop_count_checks(program: ir.Program) -> ir.Program:
    statements = list(walk(program.body))
    loads: dict[Expr, ir.Array] = {
        s.target: s.value.array
        for s in statements
        if isinstance(s, ir.Assign) and isinstance(s.value, ir.Load) and not s.target.is_cell
        if s.target.kind is ScalarType.I64
    }

    def stepped(expr: Expr, names: tuple[str, ...]) -> ir.Array | None:
        """The array, if the expression is on one of its elements and a small constant."""
        match expr:
            case Op(name, _, (element, Const(_, step))) if name in names and element in loads:
                return loads[element] if abs(step) <= _LARGEST_STEP else None
        return None

    checks = {
        s: array
        for s in statements
        if isinstance(s, ir.Check) and (array := stepped(s.condition, ("add_fits", "sub_fits")))
    }
    if not checks:
        return program
    aliasing = Aliasing(program)
    zeroed = {s.owner for s in statements if isinstance(s, ir.Allocate) and s.zeroed}
    writes = [access for access in memory_accesses(program.body) if access.writes]

    def holds_counts(array: ir.Array) -> bool:
        return aliasing.origins(array.owner) <= zeroed and all(
            isinstance(s := access.statement, ir.Store)
            and s.array == array == stepped(s.value, ("add", "sub"))
            for access in writes
            if aliasing.may_overlap(access.owner, array.owner)
        )

    def kept(s: Stmt) -> Body:
        return () if isinstance(s, ir.Check) and s in checks and holds_counts(checks[s]) else (s,)

    return replace(program, body=rewrite(program.body, kept))
