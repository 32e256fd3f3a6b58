"""Collection of run data: how each source loop ran, natively or in CPython."""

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
    specialisation: Specialisation
    calls: int
    note: LoopNote | None = None  # None if no loop is left of it
    was_threaded: bool = False
    seconds: float = 0.0  # of the whole nest, on its outermost loop only
    fused_into: SourceRange | None = None

    @property
    def after(self) -> list[SourceRange]:
        """The loops that this one depends on. An implicit loop is given by its statement."""
        notes = (
            {note.span: note for note in self.specialisation.kernel.loops}
            if self.specialisation.kernel
            else {}
        )
        numbers = self.note.after if self.note else ()
        places = (_loop_at(self.specialisation.spans[n], notes[n]) for n in numbers if n in notes)
        return [place for place in dict.fromkeys(places) if place != self.place]


class LoopInstances:
    """A snapshot of a function's loop instances, as other threads may go on calling it."""

    def __init__(self, sites: Iterable[RegionSite]) -> None:
        self.native: list[LoopInstance] = []
        self.compiled: set[SourceRange] = set()  # everything that a kernel has taken in
        # The loops and array expressions that some site covers, entered or not.
        self.specialisations_at: dict[SourceRange, list[Specialisation]] = {}
        self.has_run = False
        # A helper has one set of sites for calls under a handler and one for the rest.
        sites_at: dict[SourceRange, list[RegionSite]] = defaultdict(list)
        self.sites_at: dict[SourceRange, list[RegionSite]] = {}  # by the keys of the above
        for site in list(sites):
            sites_at[SourceRange.of(site.start.source, site.start.statements[0])].append(site)
        # In this order, the site of an expression overrides that of its statement.
        for first in sorted(sites_at, key=reading_order):
            specialisations = [
                specialisation
                for site in sites_at[first]
                for specialisation in list(site.specialisations)
            ]
            self._read_site(sites_at[first], first, specialisations)

    def _read_site(
        self, sites: list[RegionSite], first: SourceRange, specialisations: list[Specialisation]
    ) -> None:
        site, has_run = sites[0], any(each.has_run for each in sites)
        self.has_run |= has_run
        for specialisation in specialisations:
            self._read_kernel(specialisation)
        places = list(own_loops(first))
        if not places and header_of(first) == first and _is_array_work(site, specialisations):
            places = [statement_around(first) if site.start.is_expression else first]
        for place in places:
            is_new = place not in self.sites_at or (has_run and not self.specialisations_at[place])
            if specialisations or is_new:
                self.specialisations_at[place], self.sites_at[place] = specialisations, sites

    def _read_kernel(self, specialisation: Specialisation) -> None:
        kernel, spans = specialisation.kernel, specialisation.spans
        if kernel is None or not specialisation.native_calls:
            return
        for note in kernel.loops:
            surviving = _loop_at(spans[note.span], note)
            calls, was_threaded = (
                min(kernel.nest_calls(note.nest), specialisation.native_calls),
                kernel.was_threaded(note),
            )
            seconds = 0.0 if note.depth else kernel.nest_seconds(note.nest)
            caller = spans[note.span].caller
            self.native.append(
                LoopInstance(surviving, caller, specialisation, calls, note, was_threaded, seconds)
            )
            for merged in (spans[number] for number in note.fused):
                if (place := _loop_at(merged, note)) != surviving:
                    self.native.append(
                        LoopInstance(
                            place,
                            merged.caller,
                            specialisation,
                            calls,
                            note,
                            was_threaded,
                            0.0,
                            surviving,
                        )
                    )
        if not kernel.loops and all(place_of(span).kind == "expression" for span in spans):
            start = specialisation.site.start  # of a long formula
            first = SourceRange.of(start.source, start.statements[0])
            self.native.append(
                LoopInstance(first, None, specialisation, specialisation.native_calls)
            )
        for span in spans:
            place = place_of(span)
            self.compiled.add(place)
            if place.kind != "expression":
                self.native.append(
                    LoopInstance(place, span.caller, specialisation, specialisation.native_calls)
                )


def _loop_at(span: Span, note: LoopNote) -> SourceRange:
    """The source range of a kernel's loop, or of its statement if the loop is implicit."""
    place = place_of(span)
    is_written_out = place.kind != "expression" and not note.from_numpy
    return place if is_written_out else statement_around(place)


def _is_array_work(site: RegionSite, specialisations: list[Specialisation]) -> bool:
    """Guesses whether a site's first statement computes on arrays.

    A specialisation records only whether all of its statements together hold any work.
    """
    working = [
        specialisation for specialisation in specialisations if specialisation.may_have_loops
    ]
    if not working:
        return False
    scope = Scope(site.start.source, site.rewritten.function)
    first, *rest = site.start.statements
    if _shows_arrays(first, scope):
        return True
    # Plain operators are array work if nothing else in the region accounts for its loops.
    return any(
        specialisation.count
        and all(
            place_of(span).kind == "expression" and not span.caller for span in specialisation.spans
        )
        and not any(
            _shows_arrays(statement, scope) for statement in rest[: specialisation.count - 1]
        )
        for specialisation in working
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
