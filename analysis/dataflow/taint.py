"""Taint analysis: how values flow through a loop's body, by data and by control."""

from __future__ import annotations

from collections.abc import Iterable

from autopar.analysis import ir
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.traversal import bodies, open_exits, reads, targets


class TaintFlow:
    def __init__(self, body: Body) -> None:
        self.control: dict[Stmt, frozenset[Var]] = {}  # what decides whether a statement runs
        self.place: dict[Stmt, int] = {}  # the number of the list that it is in
        self.assignments: dict[Var, list[ir.Assign]] = {}
        self._lists = 0
        self._visit(body, frozenset(), frozenset())

    def _visit(
        self, body: Body, control: frozenset[Var], labels: frozenset[ir.Label]
    ) -> frozenset[Var]:
        """Gives the variables that decide whether the statements jump to one of the labels."""
        self._lists += 1
        place, skipping = self._lists, frozenset[Var]()
        for statement in body:
            here = self.control[statement] = control | skipping
            self.place[statement] = place
            if isinstance(statement, ir.Assign):
                self.assignments.setdefault(statement.target, []).append(statement)
            if isinstance(statement, ir.Exit) and statement.label in labels:
                skipping |= here
            inside = labels | {statement.label} if isinstance(statement, ir.Block) else labels
            deciding = frozenset[Var]()
            for inner in bodies(statement):
                found = self._visit(inner, here | reads(statement), inside)
                if found and isinstance(statement, ir.For | ir.While):
                    self._visit(inner, here | reads(statement) | found, inside)
                deciding |= found
            if deciding and open_exits([statement]) & labels:
                skipping |= deciding
        return skipping

    def influenced(self, sources: Iterable[Var]) -> set[Var]:
        """The sources, and every variable whose value they can affect."""
        found, size = set(sources), 0
        while size != (size := len(found)):
            for statement, control in self.control.items():
                if not found.isdisjoint(control) or not found.isdisjoint(reads(statement)):
                    found.update(targets(statement))
        return found

    def depends(self, statement: Stmt, variables: set[Var]) -> bool:
        return not variables.isdisjoint(self.control[statement] | reads(statement))

    def cycle(self, cells: Iterable[Var]) -> set[Var]:
        """The variables through which the cells' values pass on their way back to the cells."""
        sources = {
            v: {u for s in group for u in _data(s.value)} for v, group in self.assignments.items()
        }
        upstream, pending = set(), list(cells)
        downstream, size = set(pending), 0
        while pending:
            variable = pending.pop()
            if variable not in upstream:
                upstream.add(variable)
                pending += sources.get(variable, ())
        while size != (size := len(downstream)):
            downstream.update(v for v in upstream if not downstream.isdisjoint(sources.get(v, ())))
        return downstream


def _data(expr: ir.Expr) -> frozenset[Var]:
    """The variables of an expression, but for those that only choose between values."""
    if isinstance(expr, ir.Op):
        operands = expr.operands[1:] if expr.name == "select" else expr.operands
        return frozenset[Var]().union(*map(_data, operands))
    if isinstance(expr, ir.Affine):
        return frozenset[Var]().union(*(_data(atom) for atom, _ in expr.terms))
    return expr.variables
