"""Layered drawing of the dependence graph in SVG: a row for each color, with nested boxes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from autopar.reports import wording
from autopar.reports.records import Findings, LoopRecord, Quote
from autopar.reports.render.markup import Markup, tag
from autopar.reports.wording import Remark

COLORS = 6  # in the style sheet; later ones repeat them

_WIDTH, _LINE, _PAD, _ACROSS, _DOWN = 236, 16, 9, 14, 30
_LETTERS = 31

Anchor = Callable[[str, int], str]  # the id of a line of a file


@dataclass(eq=False)
class _GraphBox:
    remark: Remark
    inner: list[_GraphBox] = field(default_factory=list)
    fused: list[LoopRecord] = field(default_factory=list)
    after: list[_GraphBox] = field(default_factory=list)
    follows: _GraphBox | None = None  # in the order of the source, which CPython keeps
    x: float = 0
    y: float = 0
    width: float = _WIDTH
    height: float = 0

    @property
    def labels(self) -> list[str]:
        loop = self.remark.loop
        color = [] if loop.color is None else [f"color {loop.color}"]
        fused = ", ".join(dict.fromkeys(str(fused_loop.line) for fused_loop in self.fused))
        lines = [
            f"{loop.line}: {loop.text}",
            loop.pattern,
            ", ".join(filter(None, [*color, loop.target, wording.threading(loop)])),
            f"fused with {fused}" if fused else "",
        ]
        return [
            text if len(text) <= _LETTERS else f"{text[: _LETTERS - 1]}…" for text in lines if text
        ]


def graph_of(findings: Findings, anchor: Anchor) -> Markup:
    roots = _nodes(findings)
    width, height = _arrange(roots)
    return tag(
        "svg",
        _shapes(roots, 2, 2, anchor),
        class_="graph",
        viewBox=f"0 0 {width + 4} {height + 4}",
        width=width + 4,
        role="group",
        aria_label=f"The loops of {findings.function}, and which must wait for which",
    )


def _nodes(findings: Findings) -> list[_GraphBox]:
    roots: list[_GraphBox] = []
    at: dict[Quote, _GraphBox] = {}
    heads: list[_GraphBox] = []
    fused_loops: list[LoopRecord] = []
    for region in findings.regions:
        around = [head for head in heads if _holds(head.remark, region.loops[0])][-1:]
        path: list[tuple[int, _GraphBox]] = [(-1, head) for head in around]
        for loop in region.loops:
            if loop.fused_into:
                fused_loops.append(loop)
                continue
            node = at[Quote(loop.file, loop.line, loop.column, loop.text)] = _GraphBox(
                Remark(loop, region)
            )
            path = [(depth, outer) for depth, outer in path if depth < loop.depth]
            (path[-1][1].inner if path else roots).append(node)
            path.append((loop.depth, node))
            heads += [node] * (loop is region.loops[0] and loop.target == "python")
    for fused_loop in fused_loops:
        if surviving := fused_loop.fused_into and at.get(fused_loop.fused_into):
            surviving.fused.append(fused_loop)
    for node in at.values():
        node.after = [at[quote] for quote in node.remark.loop.after if quote in at]
    return roots


def _holds(head: Remark, loop: LoopRecord) -> bool:
    first, last = head.region.lines
    return head.region.file == loop.file and first <= loop.line <= last


def _rows(nodes: Sequence[_GraphBox]) -> list[list[_GraphBox]]:
    """The loops of a kernel by color, below whatever ran before that kernel."""
    groups: dict[object, list[_GraphBox]] = {}
    for node in nodes:
        kernel = node.remark.loop.kernel
        groups.setdefault(node if kernel is None else kernel, []).append(node)
    rows: list[list[_GraphBox]] = []
    for group in groups.values():
        by_color: dict[int, list[_GraphBox]] = {}
        color = 0
        for node in group:
            # One that was unrolled has none, and goes beside the one before it.
            color = color if node.remark.loop.color is None else node.remark.loop.color
            by_color.setdefault(color, []).append(node)
        own = [row for _, row in sorted(by_color.items())]
        if rows and rows[-1][0].remark.region.function == own[0][0].remark.region.function:
            own[0][0].follows = rows[-1][0]
        rows += own
    return rows


def _arrange(nodes: Sequence[_GraphBox]) -> tuple[float, float]:
    """Places the nodes from a corner of their own, and gives the room that they take."""
    for node in nodes:
        width, height = _arrange(node.inner)
        node.width = max(_WIDTH, width + 2 * _PAD)
        node.height = _heading_height(node) + (height + _PAD if node.inner else 0)
    rows = _rows(nodes)
    widths = [sum(node.width + _ACROSS for node in row) - _ACROSS for row in rows]
    y = 0.0
    for row, width in zip(rows, widths, strict=True):
        x = (max(widths) - width) / 2
        for node in row:
            node.x, node.y, x = x, y, x + node.width + _ACROSS
        y += max(node.height for node in row) + _DOWN
    return max(widths, default=0), max(y - _DOWN, 0)


def _heading_height(node: _GraphBox) -> float:
    return len(node.labels) * _LINE + 1.5 * _PAD


def _shapes(nodes: Sequence[_GraphBox], x: float, y: float, anchor: Anchor) -> Markup:
    boxes = (_box(node, anchor) for node in nodes)
    return tag("g", _arrows(nodes), boxes, transform=f"translate({x} {y})")


def _box(node: _GraphBox, anchor: Anchor) -> Markup:
    loop = node.remark.loop
    color = "plain" if loop.color is None else f"color{loop.color % COLORS}"
    target = anchor(loop.file, loop.line)
    tip = [loop.text, wording.verdict(loop), loop.effect, *textwrap.wrap(loop.reason)]
    link = tag(
        "a",
        tag("title", "\n".join(filter(None, tip))),
        tag("rect", width=node.width, height=node.height, rx=6),
        (tag("text", text, x=_PAD, y=_PAD + 11 + k * _LINE) for k, text in enumerate(node.labels)),
        href=f"#{target}",
        class_=f"node {color} {style_of(node.remark)}",
        data_lines=" ".join(anchor(each.file, each.line) for each in (loop, *node.fused)),
    )
    inside = _shapes(node.inner, _PAD, _heading_height(node), anchor) if node.inner else ""
    return tag("g", link, inside, transform=f"translate({node.x} {node.y})")


def style_of(remark: Remark) -> str:
    return (remark.outcome or "carried").lower().replace(" ", "-")


def _arrows(nodes: Sequence[_GraphBox]) -> Iterator[Markup]:
    for node in nodes:
        earlier = [other for other in node.after if other in nodes and other.y < node.y]
        implied = {further for other in earlier for further in other.after}
        yield from (_arrow(other, node, "data") for other in earlier if other not in implied)
        if node.follows:
            yield _arrow(node.follows, node, "order")


def _arrow(start: _GraphBox, end: _GraphBox, kind: str) -> Markup:
    x0, y0 = start.x + start.width / 2, start.y + start.height
    x1, y1 = end.x + end.width / 2, end.y - 7
    middle = (y0 + y1) / 2
    return tag(
        "g",
        tag("path", d=f"M{x0} {y0}C{x0} {middle} {x1} {middle} {x1} {y1}"),
        tag("polygon", points=f"{x1 - 4},{y1} {x1 + 4},{y1} {x1},{end.y}"),
        class_=f"arrow {kind}",
    )
