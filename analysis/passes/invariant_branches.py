"""Loop-invariant code motion for branches, such as the body of a helper with several returns.

The simplifier moves single assignments. This moves a whole branch that only computes numbers.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.traversal import assigned, open_exits, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext

_PURE = (ir.Assign, ir.If, ir.Block, ir.Exit)


def hoist_branches(program: ir.Program, context: PassContext) -> ir.Program:
    def hoisted(loop: Stmt) -> Body:
        if not isinstance(loop, ir.For) or not any(map(_is_a_pure_branch, loop.body)):
            return (loop,)
        varying, before = assigned([loop]), list[Stmt]()
        # The cells whose values before the loop, or between its iterations, may still be read.
        visible = exposed(loop.body) | context.dependences.live_after[loop.index]
        writers = Counter(variable for s in loop.body for variable in assigned([s]))
        for s in loop.body:
            if open_exits([s]):
                break  # what follows may be rare, and the jump may lead to a reader of its cells
            changed = assigned([s])
            is_own = all(writers[v] == 1 and not (v.is_cell and v in visible) for v in changed)
            if is_own and _is_pure(s) and varying.isdisjoint(exposed((s,))):
                varying -= changed
                before.append(s)
        if not any(map(_is_a_pure_branch, before)):
            return (loop,)
        return (*before, replace(loop, body=tuple(s for s in loop.body if s not in before)))

    return replace(program, body=rewrite(program.body, hoisted))


def _is_a_pure_branch(s: Stmt) -> bool:
    return isinstance(s, ir.If | ir.Block) and not open_exits([s]) and _is_pure(s)


def _is_pure(s: Stmt) -> bool:
    return (
        all(type(inner) in _PURE for inner in walk([s]))
        and not memory_accesses([s])
        and not any(variable.kind is ScalarType.POINTER for variable in assigned([s]))
    )
