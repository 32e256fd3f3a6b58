"""Names what a loop does: a map, a stencil, a reduction, or several of them at once."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dependence.graph import MemoryUse, Node
from autopar.analysis.dependence.query import Verdict, accesses_in
from autopar.analysis.ir.algebra import linear_terms, minus, subexpressions
from autopar.analysis.ir.traversal import assigned
from autopar.analysis.ir.types import ScalarType


def patterns_of(node: Node, verdict: Verdict, *, has_array_reductions: bool) -> list[str]:
    loop = node.statement
    assert isinstance(loop, ir.For)
    if verdict.conflict:
        writes_indirectly = node.effect is MemoryUse.INDIRECT and any(
            t.writes for t in node.accesses
        )
        return ["scatter" if writes_indirectly else "recurrence"]
    if has_array_reductions:
        return ["scatter" if node.effect is MemoryUse.INDIRECT else "reduction"]
    local = assigned(loop.body)
    stores = [t for t in node.accesses if t.writes and t.array and t.owner not in local]
    # A tag only follows the number that it describes.
    reductions = [
        r
        for r in verdict.recurrences
        if not r.is_scan
        and r.form != "last"
        and not (
            r.operation == "max"
            and r.cells[0].kind is ScalarType.U8
            and len(verdict.recurrences) > 1
        )
    ]
    found = {
        "search": verdict.is_search,
        "filter": bool(verdict.appended),
        "scan": bool(verdict.scans),
        **({_neighbourhood(loop) or "map": bool(stores)} if not verdict.scans else {}),
        "reduction": bool(reductions),
    }
    names = [name for name, holds in found.items() if holds]
    if reductions and not stores and (neighbourhood := _neighbourhood(loop)):
        names.insert(0, neighbourhood)
    return names or ["map"]


def _neighbourhood(loop: ir.For) -> str | None:
    """Whether each iteration reads around its own position, at fixed offsets or in a window."""
    seen: dict[tuple[ir.Array, int], set[ir.Expr]] = {}
    is_window = False
    for access in accesses_in(loop.body):
        array = access.touch.array
        for axis, index in enumerate(
            access.touch.indices if array and not access.touch.writes else ()
        ):
            is_affine = not any(
                isinstance(p, ir.Op) and p.name == "mul" for p in subexpressions(index)
            )
            if array and loop.index in index.variables and is_affine:
                seen.setdefault((array, axis), set()).add(index)
                is_window |= any(inner.index in index.variables for inner in access.loops)
    if any(_are_shared(indices, loop.index) for indices in seen.values()):
        return "stencil"
    return "sliding window" if is_window else None


def _are_shared(indices: set[ir.Expr], counter: ir.Var) -> bool:
    """Whether iterations read in common, unlike those of an unrolled map, which take a run each."""
    first = next(iter(indices))
    gaps = [minus(index, first) for index in indices]
    offsets = [gap.value for gap in gaps if isinstance(gap, ir.Const)]
    stride = dict(linear_terms(first)[0]).get(counter, 1)
    return len(offsets) < len(gaps) or bool(max(offsets) - min(offsets) >= abs(stride))
