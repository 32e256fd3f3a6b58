"""Exclusive times: a stopwatch's reading, less that of the regions which ran meanwhile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from autopar.reports.account import entry_seconds
from autopar.reports.outline import SourceRange
from autopar.reports.records import RegionRecord
from autopar.reports.static.reach import reached_from

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite


def with_own_times(
    regions: Mapping[SourceRange, RegionRecord],
    sites_at: Mapping[SourceRange, list[RegionSite]],
    sites: Sequence[RegionSite],
) -> list[RegionRecord]:
    """Takes out of each region's time that of the regions in it, and in the helpers it calls.

    A helper's time is divided among its callers in proportion to theirs.
    """
    timed = {place: region for place, region in regions.items() if region.python_seconds}
    inner: dict[SourceRange, list[SourceRange]] = {}
    for place, region in timed.items():
        assert region.origin
        reached = {body.source for body, _ in reached_from(region.origin[0], [place.node])}
        helpers = reached - {place.source}
        inner[place] = [
            p for p in regions if p.source in helpers or (place.holds(p) and p != place)
        ]
    callers = {p: [place for place in timed if p in inner[place]] for p in regions}
    preparing = dict.fromkeys(regions, 0.0)
    for site in sites:
        # A kernel may begin at a statement before its first loop.
        first = SourceRange.of(site.start.source, site.start.statements[0])
        later = [p for p in regions if p.source is first.source and p.end > first.start]
        for place in ([p for p in later if p.holds(first)][-1:] or later)[:1]:
            preparing[place] += site.preparing_time / 1e9
    own = {place: region.python_seconds for place, region in regions.items()}
    for place in sorted(timed, key=lambda place: len(inner[place])):
        heads = (site for site in sites_at[place] if site.start.is_head)
        at_head = sum(site.preparing_time / 1e9 + entry_seconds(site) for site in heads)
        inside = 0.0
        for other in inner[place]:
            outermost = [c for c in callers[other] if set(callers[c]).isdisjoint(callers[other])]
            whole = sum(timed[c].python_seconds for c in outermost) if place in outermost else 0
            part = timed[place].python_seconds / whole if whole else 1
            inside += part * (own[other] + regions[other].seconds + preparing[other])
        own[place] = max(own[place] - inside - at_head, 0)
    return [replace(region, python_seconds=own[place]) for place, region in regions.items()]
