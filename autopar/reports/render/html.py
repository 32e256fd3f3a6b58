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
from autopar.reports.records import Advice, Excerpt, Findings
from autopar.reports.remedies import HELP
from autopar.reports.render import charts, svg_graph
from autopar.reports.render.markup import Content, Markup, tag
from autopar.reports.timing import ranked
from autopar.reports.wording import Phrase, Remark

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
    "Loops of one color, side by side, need nothing from one another. A solid arrow is a "
    "dependence; a dashed one is the order of the source. A thick border is parallel, a thin one "
    "is on one thread, and a dashed one is in CPython."
)


def page(title: str, reports: Sequence[Report], preface: str = "", *, head: str = "") -> str:
    """The whole HTML document. `preface` is plain text, shown as it is laid out."""
    sections = [_Section(number, report) for number, report in enumerate(reports)]
    body: list[Content] = [tag("h1", "autopar: ", title), tag("pre", preface) if preface else ""]
    if sections:
        body += [_advice(sections), _times(sections), [s.markup() for s in sections]]
        body.append(_glossary([report.findings for report in reports]))
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    style += "".join(rule for section in sections for rule in section.linking_rules())
    heading = [Markup(_HEAD + head), tag("title", f"autopar: {title}"), tag("style", Markup(style))]
    return f"<!DOCTYPE html>\n{tag('html', tag('head', heading), tag('body', body), lang='en')}\n"


def framed(report: Report) -> str:
    """A report's page in an iframe, which keeps its styles and ids apart from a notebook's."""
    # Without a base, a link within the page would load the notebook into the frame.
    inner = page(report.findings.function, [report], head='<base href="about:srcdoc">')
    style = "width:100%;height:720px;border:1px solid #8888;resize:vertical"
    return f'<iframe title="autopar report" style="{style}" srcdoc="{html.escape(inner)}"></iframe>'


def _advice(sections: Sequence[_Section]) -> Content:
    owners = {id(item): section for section in sections for item in section.findings.advice}
    advice = ranked([item for section in sections for item in section.findings.advice])
    items = [owners[id(item)].advice(item) for item in wording.worth_showing(advice)]
    heading = tag("h2", "Costliest, of what is left in CPython or on one thread")
    return [heading, tag("ol", items, class_="advice")] if items else ""


def _times(sections: Sequence[_Section]) -> Content:
    regions = [
        (region, section.anchor(region.file, region.lines[0]))
        for section in sections
        for region in section.findings.regions
    ]
    return [tag("h2", "Where the time went"), charts.time_breakdown(regions)] if regions else ""


def _glossary(everything: Sequence[Findings]) -> Content:
    regions = [region for findings in everything for region in findings.regions]
    loops = [loop for region in regions for loop in (*region.loops, region.fallback) if loop]
    entries = [
        [tag("dt", tag("code", code.value), id=code.value), tag("dd", _prose(HELP[code].meaning))]
        for code in dict.fromkeys(loop.reason.code for loop in loops if loop.reason)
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
            yield f"section:has(#{line}:is(:hover,:target)) {node} rect,"
            yield f"section:has({node}:hover) #{line}{{fill:var(--mark);background:var(--mark)}}\n"

    def advice(self, item: Advice) -> Markup:
        loop = item.loop
        return tag(
            "li",
            tag("a", wording.headline(item), href=f"#{self.anchor(loop.file, loop.line)}"),
            map(_phrase, [Phrase("", loop.text), *wording.causes(loop)]),
            tag("div", tag("b", "Remedy: "), _prose(loop.remedy)) if loop.remedy else "",
        )

    def markup(self) -> Markup:
        findings = self.findings
        sources = tag("div", map(self._excerpt, findings.excerpts), class_="sources")
        graph = tag(
            "figure",
            tag("div", svg_graph.graph_of(findings, self.anchor)),
            tag("figcaption", _LEGEND),
        )
        return tag(
            "section",
            tag("h2", wording.title(findings)),
            (
                tag("p", text)
                for text in (findings.notice, wording.summary(findings.regions))
                if text
            ),
            tag("div", sources, graph if findings.regions else "", class_="linked"),
            map(_search_section, findings.searches),
            self._generated() if any(region.threads for region in findings.regions) else "",
        )

    def _excerpt(self, excerpt: Excerpt) -> Markup:
        place = f"{wording.short_path(excerpt.file)}:{excerpt.first_line}, in {excerpt.function}"
        headings = (tag("th", word) for word in ("color", "pattern", "target", "", ""))
        lines = enumerate(_highlighted(excerpt.lines), excerpt.first_line)
        rows = (self._row(excerpt.file, number, code) for number, code in lines)
        return tag("table", tag("caption", place), tag("tr", headings), rows, class_="source")

    def _row(self, file: str, number: int, code: Markup) -> Markup:
        remarks, anchor = self._remarks.get((file, number), []), self.anchor(file, number)
        margin = [tag("td")] * 3
        if remarks:
            loop = remarks[0].loop
            color = f"chip color{(loop.color or 0) % svg_graph.COLORS}"
            chip = "" if loop.color is None else tag("span", str(loop.color), class_=color)
            margin = [tag("td", part) for part in (chip, loop.pattern, loop.target)]
        notes = (_note(remark, is_crowded=len(remarks) > 1) for remark in remarks)
        link = tag("td", tag("a", str(number), href=f"#{anchor}"), class_="number")
        return tag("tr", margin, link, tag("td", tag("pre", code or " "), notes), id=anchor)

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
        class_=f"note {svg_graph.style_of(remark)}",
    )


def _phrase(phrase: Phrase) -> Markup:
    quote = tag("code", phrase.quote) if phrase.quote else ""
    code = (
        [" ", tag("a", phrase.code, href=f"#{phrase.code}", class_="code")] if phrase.code else ""
    )
    return tag("div", _prose(phrase.words), quote, code)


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
        [tag("p", "Races that were found and repaired:"), tag("ol", repairs)] if repairs else "",
    ]


def _highlighted(lines: Sequence[str]) -> list[Markup]:
    code = textwrap.dedent("\n".join(map(wording.printable, lines)))
    marked = highlight(code, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return list(map(Markup, marked.split("\n")[: len(lines)]))
