"""Closure conversion: where a parallel loop's variables lie in the record that chunks share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from autopar.analysis.ir import Var
from autopar.analysis.ir.parallel import (
    Chunks,
)
from autopar.analysis.ir.traversal import assigned, in_order, used
from autopar.backends.cpu.codegen.expressions import ExpressionWriter, part_types
from autopar.backends.llvm.builder import (
    PTR,
    WORD,
    SsaValue,
)

_HEAD_BYTES = 384
_GAP = 64


class _VariableRecord:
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

    def copy_from(self, other: _VariableRecord, memory: SsaValue) -> None:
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
        self.scanned = _VariableRecord(scan.cells if scan else (), _HEAD_BYTES)
        self.put_off = _VariableRecord(scan.cells if scan else (), self.scanned.end)
        self.merged = _VariableRecord(plan.cells, self.put_off.end + _GAP)
        self.captured = _VariableRecord(in_order(needed - local - given), self.merged.end + _GAP)
        self.results = _VariableRecord(plan.results)
