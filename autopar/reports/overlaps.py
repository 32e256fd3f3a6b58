"""Report records for task regions: whether their calls overlapped, and if not, why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from autopar.analysis.common.reasons import NO_REASON, Code
from autopar.overlap.sites import OverlapSite
from autopar.reports.outline import SourceRange
from autopar.reports.records import LoopRecord, Quote, RegionRecord, Target

_TARGETS: dict[str, Target] = {"asyncio": "asyncio", "cluster": "cluster"}


def with_overlaps(
    regions: Sequence[RegionRecord], sites: Sequence[OverlapSite]
) -> tuple[RegionRecord, ...]:
    result = list(regions)
    # A helper has one set of sites for calls under a handler and one for the rest.
    for site in sorted(sites, key=lambda site: (bool(site.where), site.is_promising)):
        if site.where or site.reason:
            _add(result, site)
    return tuple(result)


def _add(regions: list[RegionRecord], site: OverlapSite) -> None:
    place = SourceRange.of(site.scope.source, site.task_region.node)
    if not site.task_region.repeats:
        is_inside = any(
            r.file == place.file and r.lines[0] <= place.line <= r.lines[1] for r in regions
        )
        if site.where or not is_inside:
            regions.append(_straight_line(site, place))
        return
    for position, region in enumerate(regions):
        for depth, loop in enumerate(region.loops):
            if (loop.file, loop.line, loop.column) != (place.file, *place.start):
                continue
            if loop.target not in ("python", "asyncio") and not site.where:
                continue
            updated = _with_overlap(loop, site)
            loops = (*region.loops[:depth], updated, *region.loops[depth + 1 :])
            regions[position] = replace(region, loops=loops)
            if site.where or (depth == 0 and not region.parallel):
                regions[position] = _represented_by(regions[position], updated, site)
            return


def _straight_line(site: OverlapSite, place: SourceRange) -> RegionRecord:
    last = site.task_region.statements[-1]
    lines = place.line, last.end_lineno or last.lineno
    blank = replace(LoopRecord.bare(place, 0, "python", NO_REASON), kind="expression")
    blank = replace(blank, pattern="awaits", last_line=lines[1])
    loop, name = _with_overlap(blank, site), place.source.code.co_qualname
    return _represented_by(
        RegionRecord(name, place.file, lines, (loop,), loop, site.declined), loop, site
    )


def _with_overlap(loop: LoopRecord, site: OverlapSite) -> LoopRecord:
    if not site.where:
        return _declined(loop, site)
    widths = Counter(site.colors.values())
    pattern = "pipeline" if len(widths) > 1 and site.task_region.repeats else "calls"
    if site.where == "asyncio":
        pattern = pattern.replace("calls", "awaits")
    elif site.where != "cluster":
        pattern += f" on {site.where}"
    return replace(
        loop,
        pattern=pattern,
        target=_TARGETS.get(site.where, "python"),
        parallel=True,
        color=0 if site.task_region.repeats else widths.most_common(1)[0][0],
        reason=Code.CALL_ORDER("; ".join(site.notes)) if site.notes else NO_REASON,
        cause=None,
        effect="await" if site.task_region.is_awaited else "opaque",
    )


def _declined(loop: LoopRecord, site: OverlapSite) -> LoopRecord:
    cause = (
        Quote.of(SourceRange.of(site.scope.source, site.cause.node)) if site.cause else loop.cause
    )
    return replace(loop, reason=site.reason, cause=cause)


def _represented_by(region: RegionRecord, loop: LoopRecord, site: OverlapSite) -> RegionRecord:
    if not site.where:
        return replace(region, representative=loop)
    declined = site.declined if site.task_region.repeats else 0
    return replace(
        region,
        representative=loop,
        calls=site.runs,
        seconds=site.seconds,
        python_calls=declined,
        fallback=_declined(loop, site) if declined else None,
        python_seconds=0.0,
    )
