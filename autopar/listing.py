"""Lays a report out as the user's source with a note under each loop: for terminals and pages."""

from __future__ import annotations

import html
import io
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType
from rich.syntax import Syntax
from rich.text import Text

from autopar.records import Excerpt, Findings, LoopRecord, Quote, RegionRecord

WIDTH = 100
"""The columns of a listing that has no terminal to fit."""

_NARROWEST_NOTE = 40
_STYLES = {"parallel": "green", "one thread": "yellow", "CPython": "red"}

# rich fills this in with `str.format`.
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<title>autopar: TITLE</title>
<style>
body {{ color: {foreground}; background: {background}; margin: 2em; }}
pre {{ font-family: ui-monospace, Menlo, Consolas, monospace; line-height: 1.35; }}
</style>
</head>
<body><pre>{code}</pre></body>
</html>
"""


def as_text(renderable: RenderableType) -> str:
    console = _offscreen_console(renderable)
    return console.export_text().rstrip("\n")


def as_html(renderable: RenderableType, *, title: str) -> str:
    safe_title = html.escape(title).replace("{", "{{").replace("}", "}}")
    page = _PAGE.replace("TITLE", safe_title)
    return _offscreen_console(renderable).export_html(code_format=page, inline_styles=True)


def _offscreen_console(renderable: RenderableType) -> Console:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_jupyter=False)
    console.print(renderable)
    return console


@dataclass(frozen=True)
class _Remark:
    loop: LoopRecord
    region: RegionRecord

    @property
    def heads_its_region(self) -> bool:
        return self.loop is self.region.loops[0]


class Listing:
    """A rich renderable. It is all ASCII but for the user's text, and no fact is told by hue."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._remarks: dict[tuple[str, int], list[_Remark]] = defaultdict(list)
        for region in findings.regions:
            for loop in region.loops:
                self._remarks[loop.file, loop.line].append(_Remark(loop, region))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        findings, width = self._findings, options.max_width
        settings = ", ".join(f"{name}={value!r}" for name, value in findings.options.items())
        yield Text.assemble((findings.function, "bold"), f" ({settings})" if settings else "")
        for line in filter(None, [findings.notice, _summary(findings.regions)]):
            yield from _wrapped(Text(line), console, width)
        for excerpt in findings.excerpts:
            yield Text()
            heading = f"{_short_path(excerpt.file)}:{excerpt.first_line}, in {excerpt.function}"
            yield Text(heading, style="bold")
            yield from self._annotated(excerpt, console, width)

    def _annotated(self, excerpt: Excerpt, console: Console, width: int) -> Iterator[Text]:
        digits = len(str(excerpt.first_line + len(excerpt.lines) - 1)) + 1
        room = max(width - digits - 3, 1)

        def row(number: int | str, text: Text) -> Text:
            line = Text.assemble((f"{number:>{digits}} | ", "dim"), text)
            line.rstrip()
            return line

        for number, code in enumerate(_highlighted(excerpt.lines), excerpt.first_line):
            for index, part in enumerate(_wrapped(code, console, room)):
                yield row("" if index else number, part)
            indent = len(code.plain) - len(code.plain.lstrip())
            indent = max(0, min(indent, room - _NARROWEST_NOTE))
            for note in _notes(self._remarks.get((excerpt.file, number), [])):
                parts = [p for text in note for p in _wrapped(text, console, room - indent - 2)]
                for index, part in enumerate(parts):
                    sign = "  " if index else "^ "
                    yield row("", Text.assemble(" " * indent, (sign, "bold"), part))


def _highlighted(lines: Sequence[str]) -> list[Text]:
    # A control character in a string or a comment must not reach the terminal as a command.
    shown = ["".join(c if c.isprintable() else " " for c in line.expandtabs(4)) for line in lines]
    code = textwrap.dedent("\n".join(shown))
    text = Syntax(code, "python", theme="ansi_light", background_color="default").highlight(code)
    return [Text.assemble(line) for line in text.split("\n", allow_blank=True)][: len(lines)]


def _wrapped(text: Text, console: Console, width: int) -> Iterator[Text]:
    for line in text.wrap(console, max(width, 1), justify="default", overflow="fold"):
        line.rstrip()
        yield line


def _notes(remarks: Sequence[_Remark]) -> Iterator[list[Text]]:
    """The notes for one line. A helper's loop may have fared differently in different nests."""
    is_crowded = len({(remark.loop.column, remark.loop.kind) for remark in remarks}) > 1
    told: list[list[Text]] = []
    for remark in sorted(remarks, key=lambda remark: remark.loop.column):
        note = [_verdict(remark), *_details(remark)]
        if is_crowded:
            note.insert(0, Text(f"`{textwrap.shorten(remark.loop.text, 60, placeholder=' ...')}`"))
        if note not in told:
            told.append(note)
            yield note


def _verdict(remark: _Remark) -> Text:
    loop, region = remark.loop, remark.region
    parts = [loop.pattern] if loop.color is None else [loop.pattern, f"color {loop.color}"]
    parts.append(loop.target)
    if loop.parallel or loop.conflict:
        parts.append("parallel" if loop.parallel else "serial")
    # The other loops of a parallel nest are nothing to worry about.
    is_carried = region.parallel and loop.target == region.target and not loop.parallel
    style = "bold" if is_carried else f"bold {_STYLES[_outcome(loop)]}"
    verdict = Text.assemble((", ".join(parts), style))
    if remark.heads_its_region and region.target != "python":
        time = f", {_duration(region.seconds)}" if region.seconds else ""
        verdict.append(f"  [{_count(region.calls, 'call')}{time}]")
    return verdict


def _details(remark: _Remark) -> Iterator[Text]:
    loop, region = remark.loop, remark.region
    if loop.fused_into:
        yield Text(f"fused into the loop at {_where(loop.fused_into, loop)}")
        return  # the rest is told there
    if loop.reason:
        yield Text(loop.reason)
    if loop.conflict:
        for label, access in zip(("between", "    and"), loop.conflict, strict=True):
            yield Text.assemble(f"{label} {_where(access, loop)}: ", (access.text, "cyan"))
    if loop.cause and loop.cause.text != loop.text:
        yield Text.assemble(f"at {_where(loop.cause, loop)}: ", (loop.cause.text, "cyan"))
    if remark.heads_its_region and region.target != "python" and region.python_calls:
        yield Text(f"{_count(region.python_calls, 'call')} ran in CPython: {region.python_reason}")


def _outcome(record: LoopRecord | RegionRecord) -> str:
    if record.target == "python" and not record.parallel:
        return "CPython"
    return "parallel" if record.parallel else "one thread"


def _summary(regions: Sequence[RegionRecord]) -> str:
    if not regions:
        return ""
    counts = Counter(map(_outcome, regions))
    wording = {"parallel": "parallel", "one thread": "on one thread", "CPython": "in CPython"}
    shares = ", ".join(f"{counts[key]} {words}" for key, words in wording.items() if counts[key])
    seconds = sum(
        region.seconds for region in regions if region.target not in ("python", "asyncio")
    )
    time = f"; {_duration(seconds)} in native loops" if seconds else ""
    return f"{_count(len(regions), 'region')}: {shares}{time}"


def _where(quote: Quote, loop: LoopRecord) -> str:
    in_same_file = quote.file == loop.file
    return f"line {quote.line}" if in_same_file else f"{_short_path(quote.file)}:{quote.line}"


def _short_path(file: str) -> str:
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory has been deleted
        return file


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
