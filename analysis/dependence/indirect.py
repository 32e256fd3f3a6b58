"""Indirect loops: those whose iterations depend on one another only where the data says so."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses
from autopar.analysis.dataflow.cost import Work, count_of
from autopar.analysis.dependence.array_reductions import rivals_of, without_stores
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.traversal import assigned, open_exits, reads, targets, walk

_UNDERSTOOD = (
    *(ir.Assign, ir.Store, ir.Allocate, ir.Append, ir.Resize, ir.Check),
    *(ir.If, ir.For, ir.While, ir.Block, ir.Exit),
)


@dataclass(frozen=True)
class IndirectLoop:
    loop: ir.For
    arrays: tuple[ir.Array, ...]  # written, and indexed by data
    written: tuple[ir.Array, ...]  # all the arrays from outside that it writes
    uses: tuple[MemoryAccess, ...]  # of `arrays`
    rest: Verdict  # what would hold if no two iterations met in `arrays`

    @property
    def accesses(self) -> Work:
        statements = {access.statement for access in self.uses}
        return count_of([self.loop], statements.__contains__)


def computed_from(body: Body, is_source: Callable[[Stmt], bool], given: Iterable[Var]) -> set[Var]:
    """The variables into which the given ones, or the sources' results, flow as data."""
    statements = list(walk(body))
    found, size = {*given, *(v for s in statements if is_source(s) for v in targets(s))}, -1
    while size != (size := len(found)):
        found.update(v for s in statements if found & reads(s) for v in targets(s))
    return found


def is_load(statement: Stmt) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Load)


def indirect_loop_of(
    loop: ir.For, dependences: Dependences, *, is_wide: bool = False
) -> IndirectLoop | None:
    """A wide one also takes in arrays whose indices need no data, but have defeated the proof."""
    if open_exits(loop.body) or any(type(s) not in _UNDERSTOOD for s in walk(loop.body)):
        return None
    aliasing, every, varying = dependences.aliasing, memory_accesses(loop.body), assigned([loop])
    loaded = computed_from(loop.body, is_load, ())
    moving = computed_from(loop.body, lambda _: False, [loop.index])
    writes = (t for t in every if t.writes and not aliasing.origins(t.owner) <= varying)
    written = tuple(dict.fromkeys(access.array for access in writes if access.array))
    arrays, uses = [], []
    for array in written:
        if any(part.variables & varying for part in array.parts):
            return None
        rivals = [t for t in rivals_of(array, every, aliasing) if t.array or t.writes]
        is_indirect = any(index.variables & loaded for access in rivals for index in access.indices)
        if not (is_indirect or (is_wide and _is_unproved(loop, array, written, dependences))):
            continue
        stores = (access for access in rivals if access.writes)
        if any(access.array != array for access in rivals) or not all(
            any(index.variables & moving for index in access.indices) for access in stores
        ):
            return None
        arrays.append(array)
        uses += rivals
    if not arrays:
        return None
    rest = dependences.verdict(without_stores(loop, arrays))
    return IndirectLoop(loop, tuple(arrays), written, tuple(uses), rest)


def _is_unproved(
    loop: ir.For, array: ir.Array, written: Iterable[ir.Array], dependences: Dependences
) -> bool:
    others = [other for other in written if other != array]
    return bool(dependences.verdict(without_stores(loop, others)).conflict)
