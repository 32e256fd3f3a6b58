"""Time attribution: each region's share, and a ranking of what is left serial or in CPython."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autopar.analysis.common.reasons import Code
from autopar.analysis.source.functions import is_installed, is_own_file
from autopar.reports.profiler import Samples, Stack
from autopar.reports.records import Advice, Findings, LoopRecord, Outcome, RegionRecord

_Key = tuple[str, tuple[int, int]]
_NOTHING_LEFT = (Code.NONE, Code.NOT_RUN, Code.NO_LOOP_LEFT)


def with_shares(everything: Sequence[Findings], samples: Samples | None) -> list[Findings]:
    """The findings with advice, and shares of their joint time.

    Without samples, the time in CPython is a static estimate.
    """
    if samples is not None:
        everything = _measured(everything, samples)
    total = sum(region.total_seconds for findings in everything for region in findings.regions)
    result = []
    for findings in everything:
        regions = [replace(r, share=r.total_seconds / (total or 1)) for r in findings.regions]
        advice = ranked([item for region in regions for item in _advice_on(region, total or 1)])
        result.append(replace(findings, regions=tuple(regions), advice=advice))
    return result


def ranked(advice: Sequence[Advice]) -> tuple[Advice, ...]:
    return tuple(sorted(advice, key=lambda item: -item.seconds))


def _measured(everything: Sequence[Findings], samples: Samples) -> list[Findings]:
    # A helper of two functions has a region in each, so its time is divided between them.
    sharers: dict[_Key, int] = defaultdict(int)
    for region in (region for findings in everything for region in findings.regions):
        sharers[region.file, region.lines] += _has_run(region)
    innermost = {
        (file, line): (file, lines)
        for file, lines in sorted(sharers, key=lambda key: key[1][0] - key[1][1])
        for line in range(lines[0], lines[1] + 1)
    }
    seconds: dict[_Key | None, float] = defaultdict(float)
    for stack, duration in samples.items():
        seconds[_region_of(stack, innermost)] += duration

    def timed(region: RegionRecord) -> RegionRecord:
        key = region.file, region.lines
        # Overlapped calls have been timed as a whole.
        is_sampled = _has_run(region) and (region.python_calls or not region.seconds)
        own = seconds[key] / sharers[key] if is_sampled else 0.0
        return replace(region, python_seconds=own, is_estimate=False)

    return [replace(f, regions=tuple(map(timed, f.regions))) for f in everything]


def _has_run(region: RegionRecord) -> bool:
    return region.reason.code is not Code.NOT_RUN


def _region_of(stack: Stack, innermost: dict[tuple[str, int], _Key]) -> _Key | None:
    """The region to charge for a stack: None outside all, or in autopar's compiler or a kernel."""
    is_in_users_code = False
    for file, line in stack:
        if (file, line) in innermost:
            return innermost[file, line]
        if is_own_file(file) and not is_in_users_code:
            return None
        # The methods that `dataclass` and `namedtuple` write for autopar have no file.
        is_in_users_code |= file != "<string>" and not is_installed(file)
    return None


def _advice_on(region: RegionRecord, total: float) -> Iterator[Advice]:
    is_interpreted = region.target == "python" and not region.parallel
    cases: list[tuple[Outcome, LoopRecord, float]] = []
    if is_interpreted:
        cases.append(("CPython", region.representative, region.python_seconds))
    elif not region.parallel and not region.representative.fused_into:
        cases.append(("one thread", region.representative, region.seconds))
    if region.fallback and not is_interpreted:
        cases.append(("CPython", region.fallback, region.python_seconds))
    for place, loop, seconds in cases:
        if loop.reason.code not in _NOTHING_LEFT:
            is_estimate = region.is_estimate and place == "CPython"
            yield Advice(region.function, loop, place, seconds, seconds / total, is_estimate)
