"""Closure conversion: where a parallel loop's variables lie in the record that chunks share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from autopar.analysis.ir import Stmt, Var
from autopar.analysis.ir.algebra import subexpressions
from autopar.analysis.ir.parallel import (
    Chunks,
)
from autopar.analysis.ir.traversal import (
    assigned,
    expressions,
    in_order,
    reads,
    targets,
    used,
    walk,
)
from autopar.backends.cpu.codegen.expressions import ExpressionWriter, part_types
from autopar.backends.llvm.builder import (
    PTR,
    WORD,
    SsaValue,
)

_HEAD_BYTES = 384
_GAP = 64


class VariableRecord:
    """A place for each of some variables, a word for each part."""

    def __init__(self, variables: Iterable[Var], start: int = 0) -> None:
        self.offsets, self._start, self.end = {}, start, start
        for variable in variables:
            self.offsets[variable] = self.end
            self.end += WORD * len(part_types(variable.kind))

    def write(self, values: ExpressionWriter, memory: SsaValue) -> None:
        for variable, offset in self.offsets.items():
            for k, part in enumerate(values.parts(variable)):
                (memory + (offset + k * WORD)).store(part)

    def copy_from(self, other: VariableRecord, memory: SsaValue) -> None:
        """The other has the same variables."""
        size = self.end - self._start
        memory.function.call("memcpy", PTR, memory + self._start, memory + other._start, size)

    def read(
        self, values: ExpressionWriter, memory: SsaValue, names: Mapping[Var, Var] | None = None
    ) -> None:
        for variable, offset in self.offsets.items():
            types = enumerate(part_types(variable.kind))
            parts = tuple((memory + (offset + k * WORD)).load(type) for k, type in types)
            values.bind(names[variable] if names else variable, parts)


def in_order_of_use(body: Iterable[Stmt]) -> list[Var]:
    """The variables of the statements, in an order that code of the same form shares."""
    found: dict[Var, None] = {}
    for statement in walk(body):
        if not found.keys() >= reads(statement):
            parts = (part for expr in expressions(statement) for part in subexpressions(expr))
            found.update(dict.fromkeys(part for part in parts if isinstance(part, Var)))
        found.update(dict.fromkeys(targets(statement)))
    return list(found)


class LaunchLayout:
    def __init__(self, plan: Chunks) -> None:
        scan, balance = plan.scan, plan.balance
        statements = [
            *plan.opening,
            *plan.body,
            *plan.merge,
            *(scan.summary + scan.advance if scan else ()),
            *(balance.steps if balance else ()),
        ]
        given = {plan.low, plan.high, plan.is_last, *(e.own for e in plan.private_lists)}
        given |= {*plan.results.values(), *(scan.results.values() if scan else ())}
        local = {variable for variable in assigned(statements) if not variable.is_cell}
        needed = used(statements).union(
            plan.cells, *(e.owner.variables for e in plan.private_lists)
        )
        needed |= plan.options.needed_in_chunks
        if balance:
            needed |= balance.so_far.variables | balance.guard.variables
            given.add(balance.position)
        needed -= local | given
        listed = dict.fromkeys([*in_order_of_use(statements), *in_order(needed)])
        captured = [variable for variable in listed if variable in needed]
        self.statements = statements
        self.scanned = VariableRecord(scan.cells if scan else (), _HEAD_BYTES)
        self.put_off = VariableRecord(scan.cells if scan else (), self.scanned.end)
        self.merged = VariableRecord(plan.cells, self.put_off.end + _GAP)
        self.captured = VariableRecord(captured, self.merged.end + _GAP)
        self.results = VariableRecord(plan.results)
