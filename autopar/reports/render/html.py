"""HTML renderer: one web page with no script and no outside resource, safe to pass around."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from autopar.reports import wording
from autopar.reports.records import Account, Advice, Excerpt, Findings, Overview
from autopar.reports.remedies import HELP
from autopar.reports.render import charts, graph
from autopar.reports.render.markup import Content, Markup, tag
from autopar.reports.wording import Phrase, Remark
from autopar.tuning.result import REPAIRS_HEADING

if TYPE_CHECKING:
    from autopar.reports.api import Report, SourceKind
    from autopar.tuning.history import SearchHistory

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    """style-src 'unsafe-inline'">"""
)
_CODE: dict[SourceKind, str] = {
    "plan": "Plan",
    "ir": "autopar's IR",
    "cpu": "CPU code (LLVM)",
    "cuda": "CUDA code",
}
_LEGEND = (
    "A box spans its loop's lines. Loops of one color, in one box, need nothing from one another. "
    "A solid arrow is a dependence; a dashed one is the order of the source. A thick border is "
    "parallel, a thin one is on one thread, and a dashed one is in CPython."
)


def page(
    title: str, overview: Overview, reports: Sequence[Report], preface: str = "", *, head: str = ""
) -> str:
    """The whole HTML document. `preface` is plain text, shown as it is laid out."""
    sections = [_Section(number, report) for number, report in enumerate(reports)]
    body: list[Content] = [tag("h1", "autopar: ", title), tag("pre", preface) if preface else ""]
    body += [_account(overview.account), _advice(overview.advice, sections), _times(sections)]
    body += [section.markup() for section in sections]
    body.append(_glossary([report.findings for report in reports], overview.advice))
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    style += "".join(rule for section in sections for rule in section.linking_rules())
    heading = [Markup(_HEAD + head), tag("title", f"autopar: {title}"), tag("style", Markup(style))]
    return f"<!DOCTYPE html>\n{tag('html', tag('head', heading), tag('body', body), lang='en')}\n"


def framed(report: Report) -> str:
    """A report's page in an iframe, which keeps its styles and ids apart from a notebook's."""
    # Without a base, a link within the page would load the notebook into the frame.
    inner = page(
        report.findings.function, report.overview, [report], head='<base href="about:srcdoc">'
    )
    style = "width:100%;height:720px;border:1px solid #8888;resize:vertical"
    return f'<iframe title="autopar report" style="{style}" srcdoc="{html.escape(inner)}"></iframe>'


def _account(account: Account | None) -> Content:
    if account is None:
        return ""
    heading = tag("h2", wording.account_heading(account))
    return [heading, charts.account_table(account), tag("p", _prose(wording.balance(account)))]


def _advice(advice: Sequence[Advice], sections: Sequence[_Section]) -> Content:
    owners = {id(item): section for section in sections for item in section.findings.advice}
    items = []
    for item in wording.worth_showing(advice):
        loop, owner = item.loop, owners.get(id(item))
        target = f"#{owner.anchor(loop.file, loop.line)}" if owner else ""
        headline = tag("a" if owner else "b", wording.headline(item), href=target)
        phrases = [Phrase("", loop.text), *wording.counsel(item)]
        items.append(tag("li", headline, map(_phrase, phrases)))
    heading = tag("h2", "Costliest, of what is left in CPython or on one thread")
    return [heading, tag("ol", items, class_="advice")] if items else ""


def _times(sections: Sequence[_Section]) -> Content:
    regions = [
        (region, section.anchor(region.file, region.lines[0]))
        for section in sections
        for region in section.findings.regions
    ]
    return [tag("h2", "Where the time went"), charts.time_breakdown(regions)] if regions else ""


def _glossary(everything: Sequence[Findings], advice: Sequence[Advice]) -> Content:
    regions = [region for findings in everything for region in findings.regions]
    loops = [loop for region in regions for loop in (*region.loops, region.fallback) if loop]
    reasons = [loop.reason for loop in (*loops, *(item.loop for item in advice))]
    reasons += (blocker.reason for item in advice for blocker in item.blockers)
    entries = [
        [tag("dt", tag("code", code.value), id=code.value), tag("dd", _prose(HELP[code].meaning))]
        for code in dict.fromkeys(reason.code for reason in reasons if reason)
    ]
    return [tag("h2", "Reason codes"), tag("dl", entries)] if entries else ""


class _Section:
    """The part of the page for one function."""

    def __init__(self, number: int, report: Report) -> None:
        self._number, self._report, self.findings = number, report, report.findings
        self._remarks = wording.remarks_by_line(self.findings)
        self._files: dict[str, int] = {}

    def anchor(self, file: str, line: int) -> str:
        return f"f{self._number}-{self._files.setdefault(file, len(self._files))}-{line}"

    def linking_rules(self) -> Iterator[str]:
        """CSS by which pointing at a source line highlights its graph node, and the reverse."""
        for line in (self.anchor(*place) for place in self._remarks):
            node = f'[data-lines~="{line}"]'
            yield f"section:has(#{line}:is(:hover,:target)) {node},"
            yield f"section:has({node}:hover) #{line}{{background:var(--mark)}}\n"

    def markup(self) -> Markup:
        findings = self.findings
        return tag(
            "section",
            tag("h2", wording.title(findings)),
            (
                tag("p", text)
                for text in (findings.notice, wording.summary(findings.regions))
                if text
            ),
            map(self._excerpt, findings.excerpts),
            tag("p", _LEGEND, class_="legend") if findings.regions else "",
            map(_search_section, findings.searches),
            self._generated() if any(region.threads for region in findings.regions) else "",
        )

    def _excerpt(self, excerpt: Excerpt) -> Content:
        """One grid holds the lines and the graph, so that they line up however the text wraps."""
        place = f"{wording.short_path(excerpt.file)}:{excerpt.first_line}, in {excerpt.function}"
        words = (tag("div", word) for word in ("color", "pattern", "target"))
        lines = enumerate(_highlighted(excerpt.lines), excerpt.first_line)
        rows = (self._row(excerpt, number, code) for number, code in lines)
        shapes = graph.graph_of(excerpt, self._remarks, self.anchor)
        headings = tag("div", words, class_="line headings")
        return [tag("h3", place), tag("div", headings, rows, shapes, class_="source")]

    def _row(self, excerpt: Excerpt, number: int, code: Markup) -> Markup:
        file = excerpt.file
        remarks, anchor = self._remarks.get((file, number), []), self.anchor(file, number)
        margin = [tag("div")] * 3
        if remarks:
            loop = remarks[0].loop
            color = f"chip color{(loop.color or 0) % graph.COLORS}"
            chip = "" if loop.color is None else tag("span", str(loop.color), class_=color)
            margin = [tag("div", part) for part in (chip, loop.pattern, loop.target)]
        notes = (_note(remark, is_crowded=len(remarks) > 1) for remark in remarks)
        link = tag("div", tag("a", str(number), href=f"#{anchor}"), class_="number")
        return tag(
            "div",
            margin,
            link,
            tag("div", tag("pre", code or " "), notes),
            id=anchor,
            class_="line",
            style=f"grid-row:{graph.row_of(number, excerpt)}",
        )

    def _generated(self) -> Iterator[Markup]:
        yield tag("h3", "Generated code")
        for kind, name in _CODE.items():
            yield tag("details", tag("summary", name), tag("pre", self._report.source(kind)))


def _note(remark: Remark, *, is_crowded: bool) -> Markup:
    loop = remark.loop
    heading = wording.verdict(loop) if is_crowded else wording.threading(loop)
    return tag(
        "div",
        _phrase(Phrase("", loop.text)) if is_crowded else "",
        tag("b", heading) if heading else "",
        map(_phrase, wording.details(remark)),
        class_=f"note {graph.style_of(remark)}",
    )


def _phrase(phrase: Phrase) -> Markup:
    quote = tag("code", phrase.quote) if phrase.quote else ""
    code = (
        [" ", tag("a", phrase.code, href=f"#{phrase.code}", class_="code")] if phrase.code else ""
    )
    label = tag("b", phrase.label) if phrase.label else ""
    is_indented = phrase.label.startswith(" ")
    return tag("div", label, _prose(phrase.words), quote, code, class_="indented" * is_indented)


def _prose(text: str) -> Content:
    """Text as markup, with what lies between backticks set as code."""
    return [tag("code", part) if k % 2 else part for k, part in enumerate(text.split("`"))]


def _search_section(search: SearchHistory) -> Content:
    outcome = "The default was kept"
    if search.speedup > 1:
        outcome = f"The winner is {search.speedup:.2f}x as fast as the default"
    caption = (
        f"{outcome}, after {wording.count(len(search.trials), 'trial')}. A dot is a trial's gain "
        "by a short timing, the line is the best so far, and an x is a trial that was not timed."
    )
    repairs = [tag("li", text) for _, text in search.repairs]
    return [
        tag("h3", f"Tuning of {search.region}"),
        tag("figure", tag("div", charts.progress_curve(search)), tag("figcaption", caption)),
        [tag("p", REPAIRS_HEADING), tag("ol", repairs)] if repairs else "",
    ]


def _highlighted(lines: Sequence[str]) -> list[Markup]:
    code = textwrap.dedent("\n".join(map(wording.printable, lines)))
    marked = highlight(code, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return list(map(Markup, marked.split("\n")[: len(lines)]))
