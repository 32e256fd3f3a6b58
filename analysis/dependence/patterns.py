"""Pattern recognition: whether a loop is a map, a stencil, a reduction, or several at once."""

from __future__ import annotations

from enum import StrEnum

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.query import Verdict, accesses_in
from autopar.analysis.ir.algebra import linear_terms, minus, subexpressions
from autopar.analysis.ir.traversal import assigned
from autopar.analysis.ir.types import ScalarType


class Pattern(StrEnum):
    """The values are the names in reports."""

    MAP = "map"
    STENCIL = "stencil"
    SLIDING_WINDOW = "sliding window"
    REDUCTION = "reduction"
    SCAN = "scan"
    FILTER = "filter"
    SEARCH = "search"
    SCATTER = "scatter"  # it writes at indices that it loads
    RECURRENCE = "recurrence"  # any other dependence between iterations
    WHILE = "while"
    RECURSION = "recursion"


def patterns_of(
    loop: ir.For, verdict: Verdict, *, has_array_reductions: bool, is_indirect: bool
) -> tuple[Pattern, ...]:
    writes = [access for access in memory_accesses([loop]) if access.writes]
    if verdict.conflict:
        return (Pattern.SCATTER if is_indirect and writes else Pattern.RECURRENCE,)
    if has_array_reductions:
        return (Pattern.SCATTER if is_indirect else Pattern.REDUCTION,)
    local = assigned(loop.body)
    stores = [access for access in writes if access.array and access.owner not in local]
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
        Pattern.SEARCH: verdict.is_search,
        Pattern.FILTER: bool(verdict.appended),
        Pattern.SCAN: bool(verdict.scans),
        **({_neighbourhood(loop) or Pattern.MAP: bool(stores)} if not verdict.scans else {}),
        Pattern.REDUCTION: bool(reductions),
    }
    names = [name for name, holds in found.items() if holds]
    if reductions and not stores and (neighbourhood := _neighbourhood(loop)):
        names.insert(0, neighbourhood)
    return tuple(names) or (Pattern.MAP,)


def _neighbourhood(loop: ir.For) -> Pattern | None:
    """Whether each iteration reads around its own position, at fixed offsets or in a window."""
    seen: dict[tuple[ir.Array, int], set[ir.Expr]] = {}
    is_window = False
    for access in accesses_in(loop.body):
        array = access.reference.array
        for axis, index in enumerate(
            access.reference.indices if array and not access.reference.writes else ()
        ):
            is_affine = not any(
                isinstance(p, ir.Op) and p.name == "mul" for p in subexpressions(index)
            )
            if array and loop.index in index.variables and is_affine:
                seen.setdefault((array, axis), set()).add(index)
                is_window |= any(inner.index in index.variables for inner in access.loops)
    if any(_are_shared(indices, loop.index) for indices in seen.values()):
        return Pattern.STENCIL
    return Pattern.SLIDING_WINDOW if is_window else None


def _are_shared(indices: set[ir.Expr], counter: ir.Var) -> bool:
    """Whether iterations read in common, unlike those of an unrolled map, which take a run each."""
    first = next(iter(indices))
    gaps = [minus(index, first) for index in indices]
    offsets = [gap.value for gap in gaps if isinstance(gap, ir.Const)]
    stride = dict(linear_terms(first)[0]).get(counter, 1)
    return len(offsets) < len(gaps) or bool(max(offsets) - min(offsets) >= abs(stride))
