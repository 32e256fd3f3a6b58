"""Reads a function's sites: how each place in the source ran, natively or in CPython."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autopar.analysis.source.scopes import Scope, walk_scope
from autopar.reports.outline import (
    SourceRange,
    header_of,
    own_loops,
    place_of,
    reading_order,
    statement_around,
)

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.backends.schedule.options import LoopNote
    from autopar.jit.region_site import RegionSite
    from autopar.jit.specialisation import Specialisation

_COMPUTE_NOTHING = ("numpy.empty", "numpy.zeros", "numpy.random.default_rng")


@dataclass(frozen=True)
class LoopInstance:
    """One copy of a source loop in one kernel."""

    place: SourceRange
    caller: Span | None
    variant: Specialisation
    calls: int
    note: LoopNote | None = None  # None if no loop is left of it
    was_threaded: bool = False
    seconds: float = 0.0  # of the whole nest, on its outermost loop only
    fused_into: SourceRange | None = None

    @property
    def after(self) -> list[SourceRange]:
        """The loops that it must wait for. Those of NumPy are told by their statements."""
        notes = (
            {note.span: note for note in self.variant.kernel.loops} if self.variant.kernel else {}
        )
        numbers = self.note.after if self.note else ()
        places = (_loop_at(self.variant.spans[n], notes[n]) for n in numbers if n in notes)
        return [place for place in dict.fromkeys(places) if place != self.place]


class LoopInstances:
    """A snapshot, since other threads may go on calling the function."""

    def __init__(self, sites: Iterable[RegionSite]) -> None:
        self.native: list[LoopInstance] = []
        self.compiled: set[SourceRange] = set()  # everything that a kernel has taken in
        # The loops and array expressions that some site answers for, entered or not.
        self.variants_at: dict[SourceRange, list[Specialisation]] = {}
        self.has_run = False
        # A helper has one set of sites for calls under a handler and one for the rest.
        twins: dict[SourceRange, list[RegionSite]] = defaultdict(list)
        for site in list(sites):
            twins[SourceRange.of(site.start.source, site.start.statements[0])].append(site)
        # In this order, the site of an expression has the last word over that of its statement.
        for first in sorted(twins, key=reading_order):
            variants = [variant for site in twins[first] for variant in list(site.specialisations)]
            self._read_site(twins[first][0], first, variants)

    def _read_site(
        self, site: RegionSite, first: SourceRange, variants: list[Specialisation]
    ) -> None:
        self.has_run |= bool(variants)
        for variant in variants:
            self._read_kernel(variant)
        places = list(own_loops(first))
        if not places and header_of(first) == first and _is_array_work(site, variants):
            places = [statement_around(first) if site.start.is_expression else first]
        for place in places:
            if variants or place not in self.variants_at:
                self.variants_at[place] = variants

    def _read_kernel(self, variant: Specialisation) -> None:
        kernel, spans = variant.kernel, variant.spans
        if kernel is None or not variant.native_calls:
            return
        for note in kernel.loops:
            host = _loop_at(spans[note.span], note)
            calls, was_threaded = (
                min(kernel.nest_calls(note.nest), variant.native_calls),
                kernel.was_threaded(note),
            )
            seconds = 0.0 if note.depth else kernel.nest_seconds(note.nest)
            caller = spans[note.span].caller
            self.native.append(
                LoopInstance(host, caller, variant, calls, note, was_threaded, seconds)
            )
            for guest in (spans[number] for number in note.fused):
                if (place := _loop_at(guest, note)) != host:
                    self.native.append(
                        LoopInstance(
                            place, guest.caller, variant, calls, note, was_threaded, 0.0, host
                        )
                    )
        for span in spans:
            place = place_of(span)
            self.compiled.add(place)
            if place.kind != "expression":
                self.native.append(LoopInstance(place, span.caller, variant, variant.native_calls))


def _loop_at(span: Span, note: LoopNote) -> SourceRange:
    """The loops that NumPy or a builtin would run are told by the statement, not one by one."""
    place = place_of(span)
    is_written_out = place.kind != "expression" and not note.from_numpy
    return place if is_written_out else statement_around(place)


def _is_array_work(site: RegionSite, variants: list[Specialisation]) -> bool:
    """A guess, as a variant tells only whether all of its statements together hold any work."""
    working = [variant for variant in variants if variant.may_have_loops]
    if not working:
        return False
    scope = Scope(site.start.source, site.rewritten.function)
    first, *rest = site.start.statements
    if _shows_arrays(first, scope):
        return True
    # Plain operators are array work if nothing else in the region accounts for its loops.
    return any(
        variant.count
        and all(place_of(span).kind == "expression" and not span.caller for span in variant.spans)
        and not any(_shows_arrays(statement, scope) for statement in rest[: variant.count - 1])
        for variant in working
    )


def _shows_arrays(statement: ast.stmt, scope: Scope) -> bool:
    for node in walk_scope([statement]):
        match node:
            case ast.MatMult() | ast.Subscript(slice=ast.Slice(), ctx=ast.Store()):
                return True
            case ast.Tuple(items) if any(isinstance(item, ast.Slice) for item in items):
                return True
            case ast.Call(callee) if (name := scope.qualified_name(callee)).startswith("numpy."):
                if not name.startswith(_COMPUTE_NOTHING):
                    return True
    return False
