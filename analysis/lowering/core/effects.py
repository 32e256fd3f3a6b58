"""Effect analysis: what other code could see of a region early, and what the region could miss."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.host.effects import Effects
from autopar.analysis.ir.traversal import assigned, bodies, open_exits, walk
from autopar.analysis.lowering.core.builder import Builder, OuterLoop
from autopar.analysis.source.regions import LoopId, loop_id
from autopar.analysis.source.scopes import Names


def written_arrays(b: Builder, program: ir.Program, aliasing: Aliasing) -> tuple[int, ...]:
    """Leaves out the arrays that the host makes for one call, and then reads or drops."""
    sources = {
        o for t in memory_accesses(program.body) if t.writes for o in aliasing.sources(t.owner)
    }
    return tuple(
        position
        for position, (path, given) in enumerate(b.inputs.native.items())
        if isinstance(given, ir.ArrayInput) and given.array.owner in sources
        if not (path in b.inputs.tables or path in b.inputs.rng_records)
        if given.array.owner not in b.scratch
    )


def effects_of(b: Builder, program: ir.Program, variables: Names) -> Effects:
    aliasing, inputs = Aliasing(program), b.inputs
    # What is made before the first statement is a copy of an input, or a log for the host.
    shared: set[ir.Expr] = {s.owner for s in walk(b.prologue) if isinstance(s, ir.Allocate)}
    shared -= b.heap.unchanged_buffers()
    for path, given in inputs.native.items():
        if isinstance(given, ir.ArrayInput) and path not in inputs.rng_records:
            shared |= {given.array.owner} - b.scratch

    def is_shared(touch: MemoryAccess) -> bool:
        return not shared.isdisjoint(aliasing.sources(touch.owner))

    progressing, polling, may_wait = list[LoopId | None](), list[LoopId | None](), False
    for loop, seen in _outer_loops(b, program.body):
        uses = list(filter(is_shared, memory_accesses([loop])))
        keeps = any(
            (scope.is_shared and scope.serial < 0) or (scope is b.root and name in variables)
            for scope, name in seen.carried
        )
        if keeps or any(touch.writes for touch in uses) or _may_lose_its_work(b, loop, seen):
            progressing.append(loop_id(seen.statement) if seen.statement else None)
        # A test on a constant, such as None, leaves no trace in the kernel.
        nodes = ast.walk(seen.statement) if seen.statement else ()
        may_end_early = any(map(_may_end_early, walk([loop]))) or any(
            isinstance(node, ast.Break | ast.Return | ast.Raise) for node in nodes
        )
        # A loop that waits may scan many flags in each iteration, as `while not all(done)` does.
        stepping = _dependents_of_index(loop) if may_end_early else assigned([loop])
        polls = seen.reads_shared or (may_end_early and seen.reads_containers)
        if polls or any(_may_be_a_flag(touch, stepping, aliasing) for touch in uses):
            polling.append(loop_id(seen.statement) if seen.statement else None)
            may_wait |= may_end_early
    recursion_polls = b.recursion_reads_shared or any(
        is_shared(touch) and _may_be_a_flag(touch, assigned([s]), aliasing)
        for s in walk(program.body)
        if isinstance(s, ir.RecursiveFunction)
        for touch in memory_accesses([s])
    )
    return Effects(
        written_arrays(b, program, aliasing),
        b.input_objects.writes_back,
        b.prints,
        variables,
        tuple(
            dict.fromkeys(
                loop_id(seen.statement) for seen in b.outer_loops.values() if seen.statement
            )
        ),
        tuple(progressing),
        tuple(polling),
        may_wait,
        recursion_polls,
        bool(b.outer_loops or b.inference.recursive),
        any(seen.follows_write_back for seen in b.outer_loops.values()),
    )


def _may_lose_its_work(b: Builder, loop: ir.Stmt, seen: OuterLoop) -> bool:
    """A side exit rolls back all that has not been committed, so a long loop needs slices."""
    match seen.statement:
        case ast.While() | ast.For(iter=ast.Call(ast.Name("range"))):
            checks = (s for s in walk([loop]) if isinstance(s, ir.Check))
            return any(b.failures[check.failure].is_side_exit for check in checks)
    return False


def _outer_loops(b: Builder, body: ir.Body) -> Iterator[tuple[ir.Stmt, OuterLoop]]:
    for s in body:
        if isinstance(s, ir.For | ir.While) and s.span in b.outer_loops:
            if not getattr(s, "from_numpy", False):
                yield s, b.outer_loops[s.span]
        elif not isinstance(s, ir.RecursiveFunction):
            for inner in bodies(s):
                yield from _outer_loops(b, inner)


def _dependents_of_index(loop: ir.Stmt) -> set[ir.Var]:
    found = {loop.index} if isinstance(loop, ir.For) else set()
    for s in walk([loop]):
        if isinstance(s, ir.Assign) and not s.target.is_cell and s.value.variables & found:
            found.add(s.target)
    return found


def _may_be_a_flag(touch: MemoryAccess, varying: set[ir.Var], aliasing: Aliasing) -> bool:
    if touch.writes or touch.array is None:
        return False
    is_a_copy = any(map(aliasing.is_allocated, aliasing.sources(touch.owner)))
    return is_a_copy or not any(index.variables & varying for index in touch.indices)


def _may_end_early(s: ir.Stmt) -> bool:
    if isinstance(s, ir.Check):
        return isinstance(s.span.node, ast.Raise | ast.Assert)
    return isinstance(s, ir.While) or (isinstance(s, ir.For) and bool(open_exits(s.body)))
