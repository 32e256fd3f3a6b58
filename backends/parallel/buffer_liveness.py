"""Tells each allocation which earlier ones are still in use, so that it can reuse the rest."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.liveness import live_after
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.traversal import assigned, in_order, reads, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.parallel_for import Chunks, OrderedSection


def with_roots(body: Body, aliasing: Aliasing, always: frozenset[Var] = frozenset()) -> Body:
    """`always` holds the owners that outlive these statements."""
    live = live_after(body)

    def owners(variables: frozenset[Var]) -> frozenset[Var]:
        pointers = (variable for variable in variables if variable.kind is ScalarType.POINTER)
        return always.union(
            v for v in pointers if any(map(aliasing.is_allocated, aliasing.held_by(v)))
        )

    def rooted(s: Stmt) -> Body:
        if isinstance(s, ir.Allocate):
            return (replace(s, roots=tuple(in_order(owners(live[s.owner]) - {s.owner}))),)
        if isinstance(s, ir.For) and isinstance(s.plan, Chunks):
            # Its allocations know what a jump out of the loop needs, which its end may not.
            needed = {
                variable
                for inner in walk(s.body)
                if isinstance(inner, ir.Allocate)
                for variable in reads(inner)
            }
            local = {variable for variable in assigned([s]) if not variable.is_cell}
            afterwards = owners(live[s.index] | (needed - local))
            return (replace(s, plan=_in_blocks(s.plan, aliasing, afterwards)),)
        return (s,)

    return rewrite(body, rooted)


def _in_blocks(plan: Chunks, aliasing: Aliasing, afterwards: frozenset[Var]) -> Chunks:
    """A block has an arena of its own. Only the serial version shares its caller's."""
    private, made = frozenset(plan.private), list[Var]()
    opening: list[Stmt] = []
    for s in plan.opening:
        if isinstance(s, OrderedSection):
            (s,) = with_roots((s,), aliasing, frozenset(made))
        opening.append(replace(s, roots=tuple(made)) if isinstance(s, ir.Allocate) else s)
        made += [s.owner] if isinstance(s, ir.Allocate) else []
    return replace(
        plan,
        opening=tuple(opening),
        body=with_roots(plan.body, aliasing, private),
        chain=plan.chain
        and replace(plan.chain, summary=with_roots(plan.chain.summary, aliasing, private)),
        serial=plan.serial and with_roots(plan.serial, aliasing, afterwards),
    )
