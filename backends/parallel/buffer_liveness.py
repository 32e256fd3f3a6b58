"""Buffer liveness: tells each allocation which earlier ones are live, so it reuses the rest."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.liveness import live_after
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.parallel import Chunks, OrderedSection, ParallelFor
from autopar.analysis.ir.traversal import (
    assigned,
    in_order,
    reads,
    rewrite_top_down,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext


def mark_live_buffers(program: ir.Program, context: PassContext) -> ir.Program:
    return replace(program, body=_with_roots(program.body, context.dependences.aliasing))


def _with_roots(body: Body, aliasing: Aliasing, always: frozenset[Var] = frozenset()) -> Body:
    """`always` holds the owners that outlive these statements."""
    live = live_after(body)
    on_stack = {s.owner for s in walk(body) if isinstance(s, ir.Allocate) and s.place != "arena"}

    def owners(variables: frozenset[Var]) -> frozenset[Var]:
        pointers = (
            variable for variable in variables - on_stack if variable.kind is ScalarType.POINTER
        )
        return always.union(
            v for v in pointers if any(map(aliasing.is_allocated, aliasing.held_by(v)))
        )

    def rooted(s: Stmt) -> Body | None:
        if isinstance(s, ir.Allocate) and s.place == "arena":
            return (replace(s, roots=tuple(in_order(owners(live[s.owner]) - {s.owner}))),)
        if not isinstance(s, ParallelFor):
            return None
        # Its allocations know what a jump out of the loop needs, which its end may not.
        meaning = rewrite_top_down(s.body, rooted)
        needed = {v for a in walk(meaning) if isinstance(a, ir.Allocate) for v in reads(a)}
        local = {variable for variable in assigned(meaning) if not variable.is_cell}
        afterwards = owners(live[s.index] | (needed - local))
        return (replace(s, body=meaning, chunks=_in_chunks(s.chunks, aliasing, afterwards)),)

    return rewrite_top_down(body, rooted)


def _in_chunks(plan: Chunks, aliasing: Aliasing, afterwards: frozenset[Var]) -> Chunks:
    """A chunk has an arena of its own. Only the serial version shares its caller's."""
    private, made = frozenset(plan.private), list[Var]()
    opening: list[Stmt] = []
    for s in plan.opening:
        if isinstance(s, OrderedSection):
            (s,) = _with_roots((s,), aliasing, frozenset(made))
        opening.append(replace(s, roots=tuple(made)) if isinstance(s, ir.Allocate) else s)
        made += [s.owner] if isinstance(s, ir.Allocate) else []
    return replace(
        plan,
        opening=tuple(opening),
        body=_with_roots(plan.body, aliasing, private),
        scan=plan.scan
        and replace(plan.scan, summary=_with_roots(plan.scan.summary, aliasing, private)),
        serial=_with_roots(plan.serial, aliasing, afterwards),
    )
