"""Reads a function's sites: how each place in the source ran, natively or in CPython."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autopar.outline import Place, header_of, own_loops, place_of, reading_order, statement_around

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.backends.schedule import LoopNote
    from autopar.sites import RegionSite
    from autopar.variants import Variant


@dataclass(frozen=True)
class Sighting:
    """One copy of a source loop in one kernel."""

    place: Place
    caller: Span | None
    variant: Variant
    calls: int
    note: LoopNote | None = None  # None if no loop is left of it
    was_threaded: bool = False
    seconds: float = 0.0  # of the whole nest, on its outermost loop only
    fused_into: Place | None = None


class Sightings:
    """A snapshot, since other threads may go on calling the function."""

    def __init__(self, sites: Iterable[RegionSite]) -> None:
        self.native: list[Sighting] = []
        self.compiled: set[Place] = set()  # everything that a kernel has taken in
        # The loops and array expressions that some site answers for, entered or not.
        self.variants_at: dict[Place, list[Variant]] = {}
        starts: dict[Place, list[Variant]] = {}
        for site in list(sites):
            variants = list(site.variants)
            first = Place.of(site.start.source, site.start.statements[0])
            starts.setdefault(first, []).extend(variants)
            for variant in variants:
                self._read_kernel(variant)
        # An expression inside a statement may have a site of its own, which then has the last word.
        for first in sorted(starts, key=reading_order):
            for place in _work_at(first, starts[first]):
                if starts[first] or place not in self.variants_at:
                    self.variants_at[place] = starts[first]
        self.has_run = any(starts.values())

    def _read_kernel(self, variant: Variant) -> None:
        kernel, spans = variant.kernel, variant.spans
        if kernel is None or not kernel.calls:
            return
        for note in kernel.loops:
            host = _loop_at(spans[note.span], note)
            calls, was_threaded = kernel.nest_calls(note.nest), kernel.was_threaded(note)
            seconds = 0.0 if note.depth else kernel.nest_seconds(note.nest)
            caller = spans[note.span].caller
            self.native.append(Sighting(host, caller, variant, calls, note, was_threaded, seconds))
            for guest in (spans[number] for number in note.fused):
                if (place := _loop_at(guest, note)) != host:
                    self.native.append(
                        Sighting(place, guest.caller, variant, calls, note, was_threaded, 0.0, host)
                    )
        for span in spans:
            place = place_of(span)
            self.compiled.add(place)
            if place.kind != "expression":
                self.native.append(Sighting(place, span.caller, variant, kernel.calls))


def _loop_at(span: Span, note: LoopNote) -> Place:
    """The loops that NumPy or a builtin would run are told by the statement, not one by one."""
    place = place_of(span)
    is_written_out = place.kind != "expression" and not note.from_numpy
    return place if is_written_out else statement_around(place)


def _work_at(first: Place, variants: list[Variant]) -> Iterator[Place]:
    """The loops in the first statement of a site, or else that statement, if it is array work."""
    loops = list(own_loops(first))
    yield from loops
    is_simple = header_of(first) == first
    if not loops and is_simple and any(variant.has_loops for variant in variants):
        yield first
