"""The account: what the wall time went on, and what the kernels gained. All of it is measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from autopar.analysis.common.reasons import Code
from autopar.base import overhead
from autopar.jit.loop_heads import HeadSite
from autopar.reports.activity import activity_of, is_importing
from autopar.reports.outline import SourceRange
from autopar.reports.records import Account

if TYPE_CHECKING:
    from autopar.api.decorator import DecoratedFunction
    from autopar.jit.region_site import RegionSite
    from autopar.reports.profiler import Profile

# The budget's other activities hold estimates.
_TIMED: tuple[overhead.Activity, ...] = ("compiling", "loading", "rewriting")


def of_program(profile: Profile, programs: Sequence[DecoratedFunction]) -> Account:
    """The main thread's time by its samples, with the kernels' part by their own clocks."""
    sites = [site for program in programs for site in list(program.sites)]
    wall: dict[str, float] = dict.fromkeys(("cpython", "libraries", "autopar", "imports"), 0.0)
    busy = dict(wall)
    for sample in (sample for sample in profile.samples if sample.is_main):
        activity: str = activity_of(sample.stack)
        if activity == "libraries" and is_importing(sample.stack):
            activity = "imports"
        wall[activity] += sample.seconds
        busy[activity] += sample.busy
    busy = {activity: min(busy[activity], wall[activity]) for activity in wall}
    # A kernel counts whole, even while its caller waits for the other threads or for a GPU.
    kernels = min(sum(map(_kernel_seconds, sites)), wall["autopar"])
    busy["autopar"] = max(busy["autopar"], kernels)
    own = busy["autopar"] - kernels
    parts = {activity: overhead.by_activity[activity] / 1e9 for activity in _TIMED}
    saved, compared, entering = _comparison(sites)
    return Account(
        seconds=profile.seconds,
        kernels=kernels,
        cpython=busy["cpython"],
        libraries=busy["libraries"] + busy["imports"],
        imports=busy["imports"],
        waiting=sum(wall.values()) - sum(busy.values()),
        own=own,
        own_parts={name: min(seconds, own) for name, seconds in parts.items() if seconds and own},
        saved=saved + min(entering, own),
        kernels_compared=min(compared, kernels),
    )


def of_function(program: DecoratedFunction) -> Account:
    """As much as the sites have timed, which is the statements that might have become kernels."""
    sites = list(program.sites)
    for site in sites:
        if site.profile:
            site.profile.collect()
    kernels = sum(map(_kernel_seconds, sites))
    entering = sum(max(entry_seconds(s) - _kernel_seconds(s), 0) for s in sites)
    preparing = sum(site.preparing_time for site in sites) / 1e9
    own, (saved, compared, entering_compared) = entering + preparing, _comparison(sites)
    outermost = _outermost([site for site in sites if site.start.source is program.source])
    timed = sum(s.stopwatch.measured + s.preparing_time + entry_seconds(s) * 1e9 for s in outermost)
    cpython = max(timed / 1e9 - kernels - own, 0) if program.options.is_timed else None
    return Account(
        seconds=kernels + own + (cpython or 0),
        kernels=kernels,
        cpython=cpython,
        own=own,
        own_parts={"getting kernels": preparing} if preparing else {},
        saved=saved + entering_compared,
        kernels_compared=compared,
    )


def _outermost(sites: Sequence[RegionSite]) -> list[RegionSite]:
    places = {s: SourceRange.of(s.start.source, s.start.statements[0]) for s in sites if s.profile}
    holders = Counter(p for p in places.values() for other in places.values() if other.holds(p))
    return [site for site, place in places.items() if holders[place] == 1]


def _kernel_seconds(site: RegionSite) -> float:
    kernels = (each.kernel for each in list(site.specialisations) if each.kernel)
    return sum(k.nest_seconds(nest) for k in kernels for nest in {note.nest for note in k.loops})


def entry_seconds(site: RegionSite) -> float:
    """In its kernels, with their guards and conversions."""
    timer = site if isinstance(site, HeadSite) else site.profile
    return timer.kernel_time / 1e9 if timer else 0.0


def _comparison(sites: Sequence[RegionSite]) -> tuple[float, float, float]:
    """Of the kernels that were timed against CPython: the gain, their time, and that to enter them.

    The cost of entering them has been taken off the gain. A loss counts only if a fresh trial bore
    it out, as the calls may have grown since CPython was timed.
    """
    saved = compared = entering = 0.0
    for site in sites:
        timer = site if isinstance(site, HeadSite) else site.profile
        has_lost = site.why_retired is not None and site.why_retired.code is Code.SLOWER
        if timer and (timer.saved > 0 or has_lost):
            gain = timer.saved
            if isinstance(site, HeadSite) and site.pace.iterations and not has_lost:
                # Its pace is that of the latest iterations, which one stall can distort.
                plain = site.iterations * site.pace.total / site.pace.iterations
                gain = min(gain, plain - site.kernel_time)
            saved, compared = saved + gain / 1e9, compared + _kernel_seconds(site)
            entering += max(entry_seconds(site) - _kernel_seconds(site), 0)
    return saved, compared, entering
