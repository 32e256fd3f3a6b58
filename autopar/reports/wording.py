"""Report wording that the terminal and HTML renderers share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autopar.analysis.common.reasons import Code
from autopar.reports.records import (
    Account,
    Advice,
    Blocker,
    Findings,
    LoopRecord,
    Outcome,
    Quote,
    RegionRecord,
)

MOST_ADVICE = 5
_LEAST_SHARE_FOR_ADVICE = 0.04
_MOST_LINES_NAMED = 4
_PLACES: dict[Outcome, str] = {
    "parallel": "parallel",
    "one thread": "on one thread",
    "CPython": "in CPython",
}


class Phrase(NamedTuple):
    words: str
    quote: str = ""  # source text, to follow them
    code: str = ""  # a reason code, to follow them
    label: str = ""  # to go before them, in bold


class Remark(NamedTuple):
    """A loop's record with its region's: one annotation of a source line."""

    loop: LoopRecord
    region: RegionRecord

    @property
    def heads_its_region(self) -> bool:
        return self.loop is self.region.loops[0]

    @property
    def outcome(self) -> Outcome | None:
        """The outcome to show; None for a serial loop of a parallel nest, which is no problem."""
        loop, region = self
        is_carried = region.parallel and loop.target == region.target and not loop.parallel
        return None if is_carried else loop.outcome


def remarks_by_line(findings: Findings) -> dict[tuple[str, int], list[Remark]]:
    """The remarks on each file and line. A helper's loop may have one for each nest it is in."""
    found: dict[tuple[str, int], list[Remark]] = {}
    for region in findings.regions:
        for loop in region.loops:
            remarks, remark = found.setdefault((loop.file, loop.line), []), Remark(loop, region)
            if _gist(remark) not in map(_gist, remarks):
                remarks.append(remark)
                remarks.sort(key=lambda remark: remark.loop.column)
    return found


def _gist(remark: Remark) -> tuple[object, ...]:
    return remark.loop.column, verdict(remark.loop), *details(remark)


def title(findings: Findings) -> str:
    settings = ", ".join(f"{name}={value!r}" for name, value in findings.options.items())
    return findings.function + (f" ({settings})" if settings else "")


def summary(regions: Sequence[RegionRecord]) -> str:
    if not regions:
        return ""
    counts = Counter(region.outcome for region in regions)
    shares = (f"{counts[key]} {words}" for key, words in _PLACES.items() if key in counts)
    native = sum(r.seconds for r in regions if r.target not in ("python", "asyncio"))
    time = f"; {duration(native)} in native loops" if native else ""
    return f"{count(len(regions), 'region')}: {', '.join(shares)}{time}"


def worth_showing(advice: Sequence[Advice]) -> list[Advice]:
    """The costliest piece of advice, and the next ones if their share matters."""
    rest = advice[1:MOST_ADVICE]
    others = (item for item in rest if item.share >= _LEAST_SHARE_FOR_ADVICE or not item.is_timed)
    return [*advice[:1], *others]


def headline(advice: Advice) -> str:
    loop = advice.loop
    place = f"{short_path(loop.file)}:{loop.line}, in {advice.function}"
    if loop.reason.code not in (Code.LIBRARY, Code.CALLBACK):
        place += f", {_PLACES[advice.outcome]}"
    if not advice.seconds:
        return place
    return f"{place}: {_cost(advice.seconds, advice.share)}"


def counsel(advice: Advice) -> Iterator[Phrase]:
    """Why a loop is where it is, and what to do. Blockers with one remedy come together."""
    loop, blockers = advice.loop, advice.blockers
    is_one = len(blockers) == 1 and blockers[0].reason == loop.reason
    if not blockers or is_one or loop.reason.code is Code.UNWATCHED:
        yield from causes(loop)
        yield from [Phrase(loop.remedy, label="Remedy: ")] * bool(loop.remedy)
    groups: dict[str, list[Blocker]] = {}
    for blocker in () if is_one else blockers:
        groups.setdefault(blocker.remedy, []).append(blocker)
    for remedy, group in groups.items():
        for blocker in group:
            lines = list(dict.fromkeys(where(place, loop) for place in blocker.places))
            more = ", ..." * (len(lines) > _MOST_LINES_NAMED)
            place = ", ".join(lines[:_MOST_LINES_NAMED]).replace(", line ", ", ") + more
            words = f"{blocker.reason} ({place})" if place else blocker.reason
            yield Phrase(words, code=blocker.reason.code.value, label="- ")
        yield from [Phrase(remedy, label="  Remedy: ")] * bool(remedy)
    yield from (Phrase(text, label="Hint: ") for text in advice.opportunities)


def account_heading(account: Account) -> str:
    if account.waiting is None:
        return f"Measured time: {duration(account.seconds)}"
    return f"Wall time: {duration(account.seconds)}"


def account_rows(account: Account) -> Iterator[tuple[str, float | None, str]]:
    """Each part's name, its seconds if they are known, and a remark."""
    yield "kernels", account.kernels, ""
    if account.cpython is None:
        yield "CPython", None, "not timed under these options; `autopar explain` times it"
    elif account.waiting is None:
        yield "CPython", account.cpython, "with its library calls and waits"
    else:
        imports = f"{duration(account.imports)} in imports" if account.imports else ""
        yield "CPython", account.cpython, ""
        yield "libraries", account.libraries, imports
        yield "waiting", account.waiting, ""
    parts = (f"{name} {duration(seconds)}" for name, seconds in account.own_parts.items())
    yield "autopar", account.own, ", ".join(parts)


def balance(account: Account) -> str:
    """The gain or loss against plain Python, as far as it has been measured."""
    cost, untimed = duration(account.own), account.kernels - account.kernels_compared
    if not account.kernels:
        return f"Loss: {cost}, which is autopar's own cost. No kernel ran." * bool(account.own)
    if not account.kernels_compared:
        return (
            f"Gain: not measured, as no kernel was timed against CPython. autopar cost {cost}. "
            "`autopar explain --verify` compares them."
        )
    verb = "saved" if account.saved >= 0 else "lost"
    text = (
        f"{'Gain' if account.gain >= 0 else 'Loss'}: {duration(abs(account.gain))}. Kernels {verb} "
        f"{duration(abs(account.saved))} at CPython's measured pace, and autopar cost {cost}."
    )
    if untimed > account.kernels / 10:
        text += f" That leaves out {duration(untimed)} of kernels that were not timed against it."
    return text


def verdict(loop: LoopRecord) -> str:
    color = [] if loop.color is None else [f"color {loop.color}"]
    return ", ".join(filter(None, [loop.pattern, *color, loop.target, threading(loop)]))


def threading(loop: LoopRecord) -> str:
    return "parallel" if loop.parallel else "serial" if loop.conflict else ""


def causes(loop: LoopRecord) -> Iterator[Phrase]:
    if loop.reason:
        yield Phrase(loop.reason, code=loop.code)
    if loop.conflict:
        for label, access in zip(("between", "    and"), loop.conflict, strict=True):
            yield Phrase(f"{label} {where(access, loop)}: ", access.text)
    if loop.cause and loop.cause.text != loop.text:
        yield Phrase(f"at {where(loop.cause, loop)}: ", loop.cause.text)


def details(remark: Remark) -> Iterator[Phrase]:
    loop, region = remark
    if remark.heads_its_region:
        yield from map(Phrase, filter(None, [_time(region), _savings(region)]))
    if loop.fused_into:
        yield Phrase(f"fused into the loop at {where(loop.fused_into, loop)}")
        return  # the rest is shown there
    yield from causes(loop)
    for reason, cause in ((each.reason, each.cause) for each in loop.exits):
        words = f"exits to CPython for the iterations that reach {where(cause, loop)}: {reason}"
        yield Phrase(words, code=reason.code.value)
    if loop.schedule:
        genes = ", ".join(f"{gene}={value}" for gene, value in loop.schedule.items())
        yield Phrase(f"schedule: {genes}")
    if remark.heads_its_region and (fallback := region.fallback):
        calls = count(region.python_calls, "call")
        yield Phrase(f"{calls} ran in CPython: {fallback.reason}", code=fallback.code)


def _time(region: RegionRecord) -> str:
    parts = []
    if region.total_seconds:
        parts.append(_cost(region.total_seconds, region.share))
    if region.target != "python" and not region.representative.fused_into:
        parts.append(count(region.calls, "call"))
        if region.threads:
            threads = f", up to {count(region.threads, 'thread')}" * region.parallel
            parts.append(f"{'tuned' if region.tuned else 'default'} schedule{threads}")
    return "; ".join(parts)


def _cost(seconds: float, share: float) -> str:
    return f"{duration(seconds)}, {percent(share)} of the time"


def _savings(region: RegionRecord) -> str:
    number = region.temporaries_saved
    if not number:
        return ""
    amount = f" ({size(region.bytes_saved)})" if region.bytes_saved else ""
    others = dict.fromkeys(where(quote, region.loops[0]) for quote in region.absorbed)
    fusion = f"fusion with {', '.join(others)}" if others else "fusion"
    return f"{fusion} saves {count(number, 'temporary array')}{amount} in each pass"


def where(quote: Quote, loop: LoopRecord) -> str:
    in_same_file = quote.file == loop.file
    return f"line {quote.line}" if in_same_file else f"{short_path(quote.file)}:{quote.line}"


def short_path(file: str) -> str:
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory has been deleted
        return file


def printable(text: str) -> str:
    """Text without control characters, which must not reach the terminal as commands."""
    return "".join(c if c.isprintable() else " " for c in text.expandtabs(4))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


def duration(seconds: float) -> str:
    if not seconds:
        return "0 s"
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def size(number: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:,.1f} GB"
