"""Inspector slicing: the part of a loop that tells which elements each iteration may access.

The slice runs before the loop, so it knows nothing that the loop writes. Where a branch or an inner
loop hangs on such a value, it takes every path. It drops the loop's checks, so whoever runs it must
test each index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.indirect import IndirectLoop, computed_from, is_load
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import FALSE, TRUE
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    map_bodies,
    open_exits,
    reads,
    rewrite,
    targets,
    used,
    walk,
)


@dataclass(frozen=True)
class Inspection:
    """In `body`, a store of true stands for a write of that element, and of false for a read."""

    body: Body
    # For each array, the axes by which its elements are told apart. Stores index only these.
    axes: dict[ir.Array, tuple[int, ...]]


def inspection_of(indirect: IndirectLoop, dependences: Dependences) -> Inspection | None:
    """None if the indices themselves hang on what the loop writes."""
    loop, flow = indirect.loop, TaintFlow(indirect.loop.body)
    unknown = _unknown(loop, flow, dependences)
    moving = computed_from(loop.body, is_load, [loop.index])
    axes = {}
    for array in indirect.arrays:
        columns = zip(*(t.indices for t in indirect.uses if t.array == array), strict=True)
        # An axis that some access just runs along, as over a row, would tell little apart.
        axes[array] = tuple(
            axis
            for axis, indices in enumerate(columns)
            if all(not index.variables & unknown and index.variables & moving for index in indices)
        )
        if not axes[array]:
            return None
    slicer = _Slicer(flow, unknown, {access.statement: access for access in indirect.uses}, axes)
    body = tuple(slicer.body(loop.body))
    # A check may be all that keeps a `while` loop from running for ever.
    keeps_checks = any(isinstance(s, ir.While) for s in walk(body))
    wanted = ir.Store | ir.Check if keeps_checks else ir.Store
    return Inspection(rewrite(sliced(body, lambda s: isinstance(s, wanted)), _run_once), axes)


def _unknown(loop: ir.For, flow: TaintFlow, dependences: Dependences) -> set[Var]:
    aliasing, varying = dependences.aliasing, assigned([loop])
    every = memory_accesses(loop.body)
    written = {access.owner for access in every if access.writes}
    unknown, size = set(dependences.carried(loop)), -1
    for access in every:
        if (
            access.array is None
            or any(part.variables & varying for part in access.array.parts)
            or any(aliasing.may_overlap(owner, access.owner) for owner in written)
        ):
            unknown.update(targets(access.statement))
    while size != (size := len(unknown)):
        for s, control in flow.control.items():
            if isinstance(s, ir.Allocate) or unknown & reads(s):
                unknown.update(targets(s))
            if unknown & control or _has_unknown_length(s, flow, unknown):
                unknown.update(variable for variable in assigned([s]) if variable.is_cell)
    return unknown


def _has_unknown_length(statement: Stmt, flow: TaintFlow, unknown: set[Var]) -> bool:
    if isinstance(statement, ir.While):
        leaving = open_exits(statement.body)
        exits = [s for s in walk(statement.body) if isinstance(s, ir.Exit) and s.label in leaving]
        return not exits or any(unknown & flow.control[s] for s in exits)
    return isinstance(statement, ir.For) and bool(unknown & reads(statement))


@dataclass(frozen=True)
class _Slicer:
    flow: TaintFlow
    unknown: set[Var]
    uses: dict[Stmt, MemoryAccess]
    axes: dict[ir.Array, tuple[int, ...]]

    def body(self, body: Body) -> Iterator[Stmt]:
        for s in body:
            is_known = not self.unknown & reads(s)
            if (access := self.uses.get(s)) and access.array:
                key = tuple(access.indices[axis] for axis in self.axes[access.array])
                yield ir.Store(access.array, key, TRUE if access.writes else FALSE, s.span)
            elif isinstance(s, Assign):
                if s.target not in self.unknown:
                    yield s
            elif isinstance(s, ir.Exit | ir.Check):
                if is_known and not self.unknown & self.flow.control[s]:
                    yield s
            elif isinstance(s, ir.If) and not is_known:
                yield from self.body((*s.then, *s.otherwise))
            elif isinstance(s, ir.For | ir.While) and _has_unknown_length(
                s, self.flow, self.unknown
            ):
                # What is known in it is the same in every pass. Its exits may not be taken.
                yield from rewrite(tuple(self.body(s.body)), _staying_in(open_exits(s.body)))
            elif isinstance(s, ir.If | ir.For | ir.While | ir.Block):
                yield map_bodies(s, lambda inner: tuple(self.body(inner)))


def _staying_in(labels: set[ir.Label]) -> Callable[[Stmt], Body]:
    return lambda s: () if isinstance(s, ir.Exit) and s.label in labels else (s,)


def _run_once(statement: Stmt) -> Body:
    """A loop whose passes all access the same elements says no more than one of them does."""
    if (
        isinstance(statement, ir.For)
        and statement.index not in used(statement.body)
        and not any(variable.is_cell for variable in assigned(statement.body))
        and not open_exits(statement.body)
    ):
        return statement.body
    return (statement,)
