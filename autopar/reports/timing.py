"""Time attribution: each region's share, and a ranking of what is left serial or in CPython."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from autopar.analysis.common.reasons import Code
from autopar.reports import hot_spots
from autopar.reports.activity import activity_of, is_users
from autopar.reports.advice import completed
from autopar.reports.profiler import Profile, Sample
from autopar.reports.records import Advice, Findings, LoopRecord, Outcome, RegionRecord
from autopar.reports.site_reasons import UNDECIDED

_Key: TypeAlias = tuple[str, tuple[int, int]]
_Change: TypeAlias = Callable[[LoopRecord], LoopRecord]

_NOTHING_LEFT = (Code.NONE, Code.NOT_RUN, Code.NO_LOOP_LEFT)
# Such a region could compile only as a part of the loop around it, which therefore gets its time.
_PARTS = (Code.SMALL_WORK, Code.NESTED_SCOPE, Code.NO_LOOP_LEFT)
_NOT_COLD = 0.1  # seconds
_LEAST_SHARE_TO_SURVEY = 0.01
_ESTIMATED_COLD = Code.COMPILING("it is hot, though its text and sizes made it look too small")


def with_shares(findings: Findings) -> Findings:
    """With advice, and with shares of the time that the function's own sites have measured."""
    total = sum(region.total_seconds for region in findings.regions)
    return _advised(findings, total or 1, {})


def with_samples(
    everything: Sequence[Findings], profile: Profile
) -> tuple[list[Findings], list[Advice]]:
    """The findings with shares of the wall time, and the advice on code that is in no region."""
    regions = [r for findings in everything for r in findings.regions if _has_run(r)]
    charged = _charged(regions, profile.samples)
    # A helper of two functions has a region in each, so its time is divided between them.
    sharers: dict[_Key, int] = defaultdict(int)
    for region in regions:
        sharers[_key(region)] += 1

    def timed(region: RegionRecord) -> RegionRecord:
        # Overlapped calls have been timed as a whole.
        is_sampled = _has_run(region) and (region.python_calls or not region.seconds)
        samples = charged[_key(region)] if is_sampled else []
        seconds = sum(sample.seconds for sample in samples) / max(sharers[_key(region)], 1)
        return _with_loops(replace(region, python_seconds=seconds), partial(_with_samples, samples))

    everything = [replace(f, regions=tuple(map(timed, f.regions))) for f in everything]
    in_regions = sum(r.total_seconds for findings in everything for r in findings.regions)
    total = max(profile.seconds, in_regions) or 1  # threads may add up to more
    elsewhere = []
    for body, place, loop, samples in hot_spots.hot_spots(charged[None]):
        seconds = sum(sample.seconds for sample in samples)
        if seconds >= max(_LEAST_SHARE_TO_SURVEY * total, _NOT_COLD / 5):
            item = Advice(place.source.code.co_qualname, loop, "CPython", seconds, seconds / total)
            elsewhere.append(completed(item, body, place, samples))
    return [_advised(findings, total, charged) for findings in everything], elsewhere


def ranked(advice: Sequence[Advice]) -> tuple[Advice, ...]:
    """The costliest first. A loop in CPython that was not timed is taken for the costliest."""
    return tuple(sorted(advice, key=lambda item: (item.is_timed, -item.seconds)))


def _key(region: RegionRecord) -> _Key:
    return region.file, region.lines


def _has_run(region: RegionRecord) -> bool:
    return region.reason.code is not Code.NOT_RUN


def _charged(
    regions: Sequence[RegionRecord], samples: Sequence[Sample]
) -> dict[_Key | None, list[Sample]]:
    """Each sample under the innermost region on its stack, but for those in autopar or a kernel."""
    around: dict[tuple[str, int], list[RegionRecord]] = defaultdict(list)
    for region in sorted(regions, key=lambda region: region.lines[1] - region.lines[0]):
        for line in range(region.lines[0], region.lines[1] + 1):
            around[region.file, line].append(region)
    charged: dict[_Key | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        if activity_of(sample.stack) != "autopar":
            places = ((frame.file, frame.line) for frame in sample.stack if is_users(frame))
            found = [region for place in places for region in around.get(place, ())]
            wholes = [region for region in found if region.reason.code not in _PARTS]
            if chosen := wholes[:1] or found[-1:]:
                charged[_key(chosen[0])].append(sample)
            elif sample.is_main:  # others may only be waiting for work
                charged[None].append(sample)
    return charged


def _with_samples(samples: Sequence[Sample], loop: LoopRecord) -> LoopRecord:
    if loop.reason.code is not Code.COLD:
        return loop
    lines = range(loop.line, loop.last_line + 1)
    inside = (s for s in samples if any(f.file == loop.file and f.line in lines for f in s.stack))
    return replace(loop, python_seconds=sum(sample.seconds for sample in inside))


def _with_loops(region: RegionRecord, change: _Change) -> RegionRecord:
    loops = {id(loop): change(loop) for loop in region.loops}
    representative = loops.get(id(region.representative)) or change(region.representative)
    return replace(
        region,
        loops=tuple(loops.values()),
        representative=representative,
        fallback=region.fallback and change(region.fallback),
    )


def _advised(
    findings: Findings, total: float, charged: dict[_Key | None, list[Sample]]
) -> Findings:
    def never_falsely_cold(loop: LoopRecord) -> LoopRecord:
        if loop.reason.code is not Code.COLD or loop.python_seconds < _NOT_COLD:
            return loop
        return replace(loop, reason=_ESTIMATED_COLD if findings.waits else UNDECIDED)

    regions, advice = [], []
    for region in findings.regions:
        region = replace(region, share=region.total_seconds / total)
        region = _with_loops(region, never_falsely_cold)
        for item in _advice_on(region, total, is_timed=findings.is_timed or bool(charged)):
            if region.origin and (item.share >= _LEAST_SHARE_TO_SURVEY or not item.is_timed):
                samples = charged.get(_key(region), [])
                before, item = (
                    item.loop,
                    completed(item, *region.origin, samples),
                )
                region = _with_loops(region, partial(_swapped, before, item.loop))
            advice.append(item)
        regions.append(region)
    return replace(findings, regions=tuple(regions), advice=ranked(advice))


def _swapped(old: LoopRecord, new: LoopRecord, loop: LoopRecord) -> LoopRecord:
    return new if loop is old else loop


def _advice_on(region: RegionRecord, total: float, *, is_timed: bool) -> Iterator[Advice]:
    is_interpreted = region.target == "python" and not region.parallel
    cases: list[tuple[Outcome, LoopRecord, float]] = []
    if is_interpreted:
        cases.append(("CPython", region.representative, region.python_seconds))
    elif not region.parallel and not region.representative.fused_into:
        cases.append(("one thread", region.representative, region.seconds))
    if region.fallback and not is_interpreted:
        is_exit = any(each.reason == region.fallback.reason for each in region.loops[0].exits)
        if not is_exit or region.python_seconds > region.seconds:
            cases.append(("CPython", region.fallback, region.python_seconds))
    for place, loop, seconds in cases:
        if loop.reason.code not in _NOTHING_LEFT:
            is_known = is_timed or place != "CPython" or loop.reason.code in (*_PARTS, Code.COLD)
            yield Advice(region.function, loop, place, seconds, seconds / total, is_known)
