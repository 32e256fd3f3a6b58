"""HTML and SVG charts: the time breakdown, and the autotuner's convergence curve."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from autopar.reports import wording
from autopar.reports.records import Account, RegionRecord
from autopar.reports.render.markup import Markup, tag

if TYPE_CHECKING:
    from autopar.tuning.history import SearchHistory

_MOST_BARS = 12
_WIDTH, _HEIGHT = 640, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 26, 38


def account_table(account: Account) -> Markup:
    rows = []
    for name, seconds, remark in wording.account_rows(account):
        share = (seconds or 0) / (account.seconds or 1)
        style = {"kernels": "parallel", "CPython": "cpython"}.get(name, "carried")
        bar = tag("span", class_=style, style=f"width:{100 * share:.2f}%") if seconds else ""
        figures = ("", "") if seconds is None else (wording.duration(seconds), f"{share:.0%}")
        label = tag("td", name, f" ({remark})" * bool(remark))
        rows.append(tag("tr", label, tag("td", bar, class_="bar"), (tag("td", f) for f in figures)))
    return tag("table", rows, class_="times")


def time_breakdown(regions: Sequence[tuple[RegionRecord, str]]) -> Markup:
    """A bar chart of the regions' times. Each comes with the anchor of its first line."""
    timed = sorted((pair for pair in regions if pair[0].total_seconds), key=lambda p: -p[0].share)
    rows = [_bar(region, target) for region, target in timed[:_MOST_BARS]]
    if rest := timed[_MOST_BARS:]:
        share = wording.percent(sum(region.share for region, _ in rest))
        rows.append(tag("tr", tag("td", f"{len(rest)} more, {share} in all", colspan=5)))
    return tag("table", rows, class_="times") if rows else tag("p", "Nothing has been timed yet.")


def _bar(region: RegionRecord, target: str) -> Markup:
    style = region.outcome.lower().replace(" ", "-")
    parts = ((style, region.seconds), ("cpython", region.python_seconds))
    scale = 100 * region.share / region.total_seconds
    bars = (tag("span", class_=s, style=f"width:{scale * t:.2f}%") for s, t in parts if t)
    return tag(
        "tr",
        tag("td", tag("a", f"{region.function}, line {region.lines[0]}", href=f"#{target}")),
        tag("td", region.outcome),
        tag("td", bars, class_="bar"),
        tag("td", wording.duration(region.total_seconds)),
        tag("td", wording.percent(region.share)),
    )


def progress_curve(search: SearchHistory) -> Markup:
    """A dot for each trial that was timed, a cross for each other, and a number for each repair."""
    gains = [gain for _, gain in search.trials if gain]
    longest, highest = max((t for t, _ in search.trials), default=1.0), max([*gains, 1.0]) * 1.1

    def x(seconds: float) -> float:
        return _LEFT + seconds / longest * (_WIDTH - _LEFT - _RIGHT)

    def y(gain: float) -> float:
        return _HEIGHT - _BOTTOM - gain / highest * (_HEIGHT - _TOP - _BOTTOM)

    shapes = []
    for gain in _ticks(highest):
        shapes.append(tag("path", d=f"M{x(0)} {y(gain):.1f}H{x(longest)}", class_="grid"))
        shapes.append(tag("text", f"{gain:g}x", x=x(0) - 8, y=y(gain) + 4, text_anchor="end"))
    shapes += (
        tag("text", f"{seconds:g} s", x=x(seconds), y=y(0) + 22, text_anchor="middle")
        for seconds in _ticks(longest)
    )
    best, curve = 1.0, f"M{x(0)} {y(1):.1f}"
    for seconds, found in search.trials:
        if found is None:
            shapes.append(tag("text", "x", x=x(seconds), y=y(0) - 2, text_anchor="middle"))
            continue
        shapes.append(tag("circle", cx=x(seconds), cy=y(found), r=2.5))
        if found > best:
            best, curve = found, f"{curve}H{x(seconds):.1f}V{y(found):.1f}"
    shapes.append(tag("path", d=f"{curve}H{x(longest)}", class_="best"))
    for number, (seconds, _) in enumerate(search.repairs, 1):
        shapes.append(tag("path", d=f"M{x(seconds):.1f} {_TOP - 6}V{y(0)}", class_="repair"))
        shapes.append(tag("text", f"repair {number}", x=x(seconds), y=_TOP - 11, text_anchor="end"))
    return tag(
        "svg",
        shapes,
        class_="curve",
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        width=_WIDTH,
        role="img",
        aria_label=f"The gain of each of {len(search.trials)} trials over the default, by time",
    )


def _ticks(limit: float) -> Iterator[float]:
    unit = 10.0 ** math.floor(math.log10(limit / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if limit / (unit * factor) <= 6)
    return (round(k * step, 9) for k in range(int(limit / step) + 1))
