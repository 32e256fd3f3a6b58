"""Advice on a costly loop: its blockers, the costliest first, and the options that would pay."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autopar.analysis.common.reasons import Code, Reason
from autopar.reports.activity import is_users
from autopar.reports.outline import SourceRange
from autopar.reports.profiler import Sample
from autopar.reports.records import Advice, Blocker, Quote
from autopar.reports.remedies import NOT_COMPILED, remedy_for
from autopar.reports.site_reasons import LATE, UNDECIDED
from autopar.reports.static.blockers import blockers_in
from autopar.reports.static.independence import separate_calls
from autopar.reports.static.reach import Body

_INEXACT = (Code.EXACT_BITS, Code.EXACT_ORDER)
_LEAST_FOR_WORKERS = 0.3  # seconds, below which no worker process is started
_MOST_OF_THE_TIME = 0.8


def completed(advice: Advice, body: Body, place: SourceRange, samples: Sequence[Sample]) -> Advice:
    """The advice with its blockers and its opportunities. `samples` are those charged to it."""
    loop = advice.loop
    code, is_undecided = loop.reason.code, loop.reason == UNDECIDED
    is_refused = code in NOT_COMPILED and code is not Code.NESTED_SCOPE
    found: list[tuple[Reason, SourceRange]] = []
    if advice.outcome == "CPython" and (is_refused or is_undecided or code is Code.UNWATCHED):
        found = list(blockers_in(body, place.node))
    blockers = _grouped(found, samples, place)
    same = next((each for each in blockers if _is_the_same(each, advice)), None)
    if is_refused and same is None:
        blockers.insert(0, Blocker(loop.reason, (loop.cause,) if loop.cause else (), loop.remedy))
    elif is_refused and same:  # the compiler knows the types
        blockers[blockers.index(same)] = replace(same, reason=loop.reason, remedy=loop.remedy)
    # One that is no call has no time to rank it by. The compiler met it, so it goes first.
    first = blockers[0] if is_refused and same is None else None
    blockers.sort(key=lambda each: (each.reason.code in _INEXACT, each is not first, -each.seconds))
    if is_undecided and blockers:
        blamed = replace(loop, reason=blockers[0].reason, cause=blockers[0].places[0])
        advice = replace(advice, loop=blamed)
    opportunities = [*_inexactness(advice, blockers), *_independence(advice, body, place, samples)]
    if code is Code.CALLBACK:
        opportunities += _callbacks(samples, place)
    return replace(advice, blockers=tuple(blockers), opportunities=tuple(opportunities))


def _grouped(
    found: Sequence[tuple[Reason, SourceRange]], samples: Sequence[Sample], loop: SourceRange
) -> list[Blocker]:
    places: dict[Reason, list[SourceRange]] = defaultdict(list)
    for reason, place in found:
        places[reason].append(place)
    return [
        Blocker(
            reason,
            tuple(Quote.of(place) for place in sorted(calls, key=lambda p: (p.file, p.start))),
            remedy_for(reason, "", is_loop=loop.kind != "expression"),
            sum(sample.seconds for sample in _inside(samples, calls)),
        )
        for reason, calls in places.items()
    ]


def _inside(samples: Sequence[Sample], calls: Sequence[SourceRange]) -> list[Sample]:
    # The position of a method call that spans lines starts at the method's name.
    ends = {(call.file, call.end, isinstance(call.node, ast.Call)) for call in calls}
    return [
        sample
        for sample in samples
        if any((f.file, f.end, "CALL" in f.operation) in ends for f in sample.stack)
    ]


def _is_the_same(blocker: Blocker, advice: Advice) -> bool:
    """Whether the survey has found what the compiler gave as its reason."""
    reason = advice.loop.reason
    names = [re.findall(r"`(?:[^`]*\.)?(\w+)`", text)[:1] for text in (reason, blocker.reason)]
    return bool(names[0]) and names[0] == names[1]


def _inexactness(advice: Advice, blockers: Sequence[Blocker]) -> Iterator[str]:
    if advice.loop.reason.code is Code.EXACT_ORDER:
        yield "`exact=False` would pay here: it lets this loop use all the threads."
    elif blockers and all(blocker.reason.code in _INEXACT for blocker in blockers):
        yield "`exact=False` would pay here: nothing else that its text shows keeps it in CPython."


def _independence(
    advice: Advice, body: Body, place: SourceRange, samples: Sequence[Sample]
) -> Iterator[str]:
    """If one call, which looks self-contained, takes nearly all of a loop's time in CPython."""
    if advice.outcome != "CPython" or advice.loop.reason == LATE:
        return
    total = sum(sample.seconds for sample in samples)
    for call in separate_calls(body, place.node) if total else ():
        inside = _inside(samples, [SourceRange.of(place.source, call)])
        seconds, name = sum(sample.seconds for sample in inside), ast.unparse(call.func)
        if seconds < _MOST_OF_THE_TIME * total:
            continue
        if 2 * sum(sample.busy for sample in inside) < seconds:
            yield (
                f"`@independent` on `{name}` would pay here, if its calls may run in any order: "
                "they mostly wait, and would then wait together."
            )
        elif seconds > _LEAST_FOR_WORKERS:
            yield (
                f"`@independent(processes=True)` on `{name}` would spread its calls over the "
                "cores, if their arguments are quick to copy. They take "
                f"{min(seconds / total, 1):.0%} of this loop, and show no shared state."
            )
        return


def _callbacks(samples: Sequence[Sample], place: SourceRange) -> Iterator[str]:
    seconds: dict[str, float] = defaultdict(float)
    for sample in samples:
        frame = next(filter(is_users, sample.stack), None)
        if frame and frame.code.co_qualname != place.source.code.co_qualname:
            seconds[frame.code.co_name] += sample.seconds
    if seconds:
        name = max(seconds, key=seconds.__getitem__)
        share = seconds[name] / sum(sample.seconds for sample in samples)
        yield f"Of your functions, `{name}` takes the most: {share:.0%}, with its library calls."
