"""Terminal renderer: the costliest findings first, then the annotated source listing."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.syntax import Syntax
from rich.text import Text

from autopar.reports import folding, wording
from autopar.reports.records import Account, Advice, Excerpt, Findings, Overview, RegionRecord
from autopar.reports.wording import Phrase, Remark

WIDTH = 120
"""The columns of a listing that has no terminal to fit."""

_NARROWEST_WITH_MARGIN = 96
_NARROWEST_NOTE = 40
_MARGIN = "{:>5} {:<10} {:<7} "
_STYLES = {"parallel": "green", "one thread": "yellow", "CPython": "red", None: ""}
_COLORS = ("blue", "magenta", "cyan", "bright_blue", "bright_magenta", "bright_cyan")


def as_text(renderable: RenderableType) -> str:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_jupyter=False)
    console.print(renderable)
    return console.export_text().rstrip("\n")


class Listing:
    """Reports as a rich renderable: ASCII but for the user's text, and readable without hue."""

    def __init__(self, overview: Overview, everything: Sequence[Findings], unfolding: str) -> None:
        """`unfolding` is how to ask for the whole of a long report. If it is empty, none folds."""
        self._overview, self._everything, self._unfolding = overview, everything, unfolding

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        layout, everything = _Columns(console, options.max_width), self._everything
        account, advice = self._overview.account, self._overview.advice
        advice = tuple(wording.worth_showing(advice) if self._unfolding else advice)
        parts = [layout.account(account)] if account else []
        parts += [layout.advice(advice)] if advice else []
        if self._unfolding and folding.is_long(everything):
            shown, rest = folding.folded(everything, advice)
            parts += [*map(layout.folded_function, shown), layout.rest(rest, self._unfolding)]
        else:
            parts += map(layout.function, everything)
        for number, part in enumerate(parts):
            yield from [Text()] * bool(number)
            yield from part


class _Columns:
    def __init__(self, console: Console, width: int) -> None:
        self._console, self._width = console, width
        self._has_margin = width >= _NARROWEST_WITH_MARGIN

    def advice(self, advice: Sequence[Advice]) -> Iterator[Text]:
        yield Text("Costliest, of what is left in CPython or on one thread", style="bold")
        for rank, item in enumerate(advice, 1):
            lines = [
                Text(wording.headline(item), style=f"bold {_STYLES[item.outcome]}"),
                _styled(Phrase("", item.loop.text)),
            ]
            phrases = map(_styled, wording.counsel(item))
            hanging = (part for phrase in phrases for part in self._hanging(phrase))
            for index, part in enumerate([*self._wrapped(lines, self._width - 4), *hanging]):
                yield Text.assemble(" " * len(f"{rank}. ") if index else f"{rank}. ", part)

    def _hanging(self, text: Text) -> Iterator[Text]:
        indent = "  " * text.plain.startswith(("- ", "  Remedy"))
        for index, part in enumerate(self._wrapped([text], self._width - 4 - len(indent))):
            yield Text.assemble(indent * bool(index), part)

    def account(self, account: Account) -> Iterator[Text]:
        yield Text(wording.account_heading(account), style="bold")
        for name, seconds, remark in wording.account_rows(account):
            time = "" if seconds is None else wording.duration(seconds)
            share = "" if seconds is None else f"{seconds / (account.seconds or 1):.0%}"
            row = Text.assemble(f"  {name:<9} {time:>9} {share:>4}  ", (remark, "dim"))
            yield from self._wrapped([row], self._width)
        yield from self._wrapped(map(Text, filter(None, [wording.balance(account)])), self._width)

    def folded_function(self, findings: Findings) -> Iterator[Text]:
        """Only the lines that have a remark."""
        yield Text(wording.printable(wording.title(findings)), style="bold")
        yield from self._wrapped(map(Text, filter(None, [findings.notice])), self._width)
        remarks = wording.remarks_by_line(findings)
        for excerpt in findings.excerpts:
            numbers = range(excerpt.first_line, excerpt.first_line + len(excerpt.lines))
            if any((excerpt.file, number) in remarks for number in numbers):
                place = f"{wording.short_path(excerpt.file)}, in {excerpt.function}"
                yield from self._wrapped([Text(wording.printable(place), style="dim")], self._width)
                yield from self._annotated(excerpt, remarks, is_folded=True)

    def rest(self, regions: Sequence[RegionRecord], unfolding: str) -> Iterator[Text]:
        text = f"{unfolding} shows every loop, in its source."
        if regions:
            share = wording.percent(sum(region.share for region in regions))
            text = (
                f"Folded: {wording.count(len(regions), 'more region')}, {share} of the time. {text}"
            )
        yield from self._wrapped([Text(text, style="dim")], self._width)

    def function(self, findings: Findings) -> Iterator[Text]:
        yield Text(wording.printable(wording.title(findings)), style="bold")
        lines = filter(None, [findings.notice, wording.summary(findings.regions)])
        yield from self._wrapped(map(Text, lines), self._width)
        remarks = wording.remarks_by_line(findings)
        for excerpt in findings.excerpts:
            place = f"{wording.short_path(excerpt.file)}:{excerpt.first_line}"
            yield Text()
            heading = Text(wording.printable(f"{place}, in {excerpt.function}"), style="bold")
            yield from self._wrapped([heading], self._width)
            yield from self._annotated(excerpt, remarks)

    def _annotated(
        self,
        excerpt: Excerpt,
        remarks: dict[tuple[str, int], list[Remark]],
        *,
        is_folded: bool = False,
    ) -> Iterator[Text]:
        digits = len(str(excerpt.first_line + len(excerpt.lines) - 1)) + 1
        blank = Text(_MARGIN.format("", "", "") if self._has_margin else "")
        room = max(self._width - len(blank) - digits - 3, 1)

        def row(margin: Text, number: int | str, text: Text) -> Text:
            line = Text.assemble(margin, (f"{number:>{digits}} | ", "dim"), text)
            line.rstrip()
            return line

        if self._has_margin and not is_folded:
            yield Text(_MARGIN.format("color", "pattern", "target").rstrip(), style="dim")
        for number, code in enumerate(_highlighted(excerpt.lines), excerpt.first_line):
            here = remarks.get((excerpt.file, number), [])
            if is_folded and not here:
                continue
            margin = _margin(here[0]) if here and self._has_margin else blank
            for index, part in enumerate(self._wrapped([code], room)):
                yield row(blank, "", part) if index else row(margin, number, part)
            indent = len(code.plain) - len(code.plain.lstrip())
            indent = max(0, min(indent, room - _NARROWEST_NOTE))
            for remark in here:
                parts = self._wrapped(self._note(remark, here), room - indent - 2)
                for index, part in enumerate(parts):
                    sign = "  " if index else "^ "
                    yield row(blank, "", Text.assemble(" " * indent, (sign, "bold"), part))

    def _note(self, remark: Remark, on_its_line: Sequence[Remark]) -> list[Text]:
        loop, lines = remark.loop, list(map(_styled, wording.details(remark)))
        style = f"bold {_STYLES[remark.outcome]}"
        is_in_margin = self._has_margin and len(on_its_line) == 1
        if not is_in_margin or loop.pattern not in (
            _brief(loop.pattern),
            "array expression",
            "comprehension",
        ):
            lines.insert(0, Text(wording.verdict(loop), style=style))
        elif threading := wording.threading(loop):
            rest = ["; " if loop.parallel else ": ", lines[0]] if lines else []
            lines[:1] = [Text.assemble((threading, style), *rest)]
        if len({other.loop.column for other in on_its_line}) > 1:
            lines.insert(
                0, _styled(Phrase("", textwrap.shorten(loop.text, 60, placeholder=" ...")))
            )
        return lines

    def _wrapped(self, texts: Iterable[Text], width: int) -> Iterator[Text]:
        for text in texts:
            for line in text.wrap(self._console, max(width, 1), justify="default", overflow="fold"):
                line.rstrip()
                yield line


def _margin(remark: Remark) -> Text:
    loop = remark.loop
    color = "" if loop.color is None else loop.color
    margin = Text(_MARGIN.format(color, _brief(loop.pattern), loop.target))
    margin.stylize(f"bold {_COLORS[(loop.color or 0) % len(_COLORS)]}", 0, 5)
    margin.stylize(_STYLES[remark.outcome], 5)
    return margin


def _brief(pattern: str) -> str:
    # NumPy's scans begin with a map, which copies the first item.
    first = pattern.replace("map + scan", "scan").partition(" + ")[0]
    return first if len(first) <= 10 else first.split()[0].replace("comprehension", "loop")[:10]


def _styled(phrase: Phrase) -> Text:
    code = f" [{phrase.code}]" if phrase.code else ""
    words, quote = map(wording.printable, (phrase.words, phrase.quote))
    return Text.assemble((phrase.label, "bold"), words, (quote, "cyan"), (code, "dim"))


def _highlighted(lines: Sequence[str]) -> list[Text]:
    code = textwrap.dedent("\n".join(map(wording.printable, lines)))
    text = Syntax(code, "python", theme="ansi_light", background_color="default").highlight(code)
    return [Text.assemble(line) for line in text.split("\n", allow_blank=True)][: len(lines)]
