"""Folding: which functions, regions and lines of a long report are shown by default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autopar.analysis.common.reasons import Code
from autopar.reports.records import Advice, Findings, LoopRecord, RegionRecord

_LONGEST_WHOLE, _HEADING, _REMARK = 45, 5, 2  # in lines
_LEAST_SHARE = 0.02
_MOST_REGIONS = 8


def is_long(everything: Sequence[Findings]) -> bool:
    source = sum(len(e.lines) + _HEADING for findings in everything for e in findings.excerpts)
    loops = sum(len(region.loops) for findings in everything for region in findings.regions)
    return source + _REMARK * loops > _LONGEST_WHOLE


def folded(
    everything: Sequence[Findings], advice: Sequence[Advice]
) -> tuple[list[Findings], list[RegionRecord]]:
    """The findings, cut to what matters and is not in the advice; and the regions cut out."""
    told = {(item.loop.file, item.loop.line) for item in advice if item.outcome == "CPython"}
    untold = [
        region
        for findings in everything
        for region in findings.regions
        if region.target != "python" or (region.file, region.loops[0].line) not in told
    ]
    # With no times to go by, as before the first call, the first regions stand for the rest.
    is_timed = any(region.share for findings in everything for region in findings.regions)
    ranked = sorted(untold, key=lambda region: -region.share)[:_MOST_REGIONS]
    kept = {id(r) for r in ranked if r.share >= _LEAST_SHARE or r.parallel or not is_timed}
    cut = [
        replace(f, regions=tuple(_trimmed(region) for region in f.regions if id(region) in kept))
        for f in everything
    ]
    shown = [findings for findings in cut if findings.regions or len(cut) == 1]
    return shown, [region for region in untold if id(region) not in kept]


def _trimmed(region: RegionRecord) -> RegionRecord:
    def matters(loop: LoopRecord) -> bool:
        is_plain = loop.reason.code in (Code.OTHER_LOOP, Code.NO_LOOP_LEFT) or loop.fused_into
        return loop is region.representative or (
            loop.target != "python" and not is_plain and loop.depth < 2
        )

    return replace(region, loops=(region.loops[0], *filter(matters, region.loops[1:])))
