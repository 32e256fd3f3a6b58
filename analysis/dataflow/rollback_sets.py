"""Rollback sets: the inputs that a region writes, and those to restore before a replay."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.ir.algebra import FALSE
from autopar.analysis.ir.traversal import bodies, expressions, walk


def _inputs_among(aliasing: Aliasing, owners: Iterable[ir.Expr]) -> list[ir.ArrayInput]:
    direct = {origin for owner in owners for origin in aliasing.sources(owner)}
    return [given for given in aliasing.inputs if given.array.owner in direct]


def written_inputs(program: ir.Program) -> list[ir.ArrayInput]:
    return _inputs_among(
        Aliasing(program), (t.owner for t in memory_accesses(program.body) if t.writes)
    )


def with_reads_noted(program: ir.Program) -> ir.Program:
    """Must come before any pass, as the source may read what the compiled code need not."""
    aliasing = Aliasing(program)
    read = {
        t.owner
        for t in memory_accesses(program.body)
        if not t.writes and isinstance(t.statement, ir.Assign | ir.ExternalCall)
    }
    # Past a check that always replays lies code that was never lowered.
    is_partial = any(replays(s) and expressions(s)[:1] == (FALSE,) for s in walk(program.body))
    # After a stop, chunks that are further on may have drawn numbers that the replay will not.
    is_partial |= any(isinstance(s, ir.RngOp) for s in walk(program.body))

    def noted(given: ir.ScalarInput | ir.ArrayInput) -> ir.ScalarInput | ir.ArrayInput:
        if isinstance(given, ir.ScalarInput) or is_partial:
            return given
        return replace(given, is_read=any(aliasing.may_overlap(given.array.owner, o) for o in read))

    return replace(program, inputs=tuple(map(noted, program.inputs)))


def replays(statement: ir.Stmt) -> bool:
    is_recursive = isinstance(statement, ir.RecursiveFunction)  # which may run out of stack
    return is_recursive or (isinstance(statement, ir.Check) and statement.replays)


def inputs_to_save(program: ir.Program, may_stop: Callable[[ir.Stmt], bool]) -> list[ir.ArrayInput]:
    """The inputs that may be written before a statement that may stop the region."""
    aliasing, at_risk = Aliasing(program), set[ir.Expr]()

    def visit(body: ir.Body, written: frozenset[ir.Expr]) -> None:
        for statement in body:
            inside = frozenset(
                access.owner for access in memory_accesses([statement]) if access.writes
            )
            if isinstance(statement, ir.If | ir.Block):
                for inner in bodies(statement):
                    visit(inner, written)
            elif any(map(may_stop, walk([statement]))):
                at_risk.update(written | inside)
            written |= inside

    visit(program.body, frozenset())
    return _inputs_among(aliasing, at_risk)
