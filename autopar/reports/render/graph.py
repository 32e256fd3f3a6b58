"""The dependence graph of a page: boxes and arrows on the grid rows of the lines that they show."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from autopar.reports import wording
from autopar.reports.records import Excerpt
from autopar.reports.render.markup import Markup, tag
from autopar.reports.wording import Remark

COLORS = 6  # in the style sheet; later ones repeat them
_LANES = 4  # side by side, for arrows

Anchor = Callable[[str, int], str]  # the id of a line of a file


class _Box(NamedTuple):
    remark: Remark
    first: int
    last: int
    around: tuple[int, ...]  # the first lines of the boxes that hold it


def row_of(line: int, excerpt: Excerpt) -> int:
    """The headings have the first row."""
    return line - excerpt.first_line + 2


def style_of(remark: Remark) -> str:
    return (remark.outcome or "carried").lower().replace(" ", "-")


def graph_of(
    excerpt: Excerpt, remarks: Mapping[tuple[str, int], Sequence[Remark]], anchor: Anchor
) -> Iterator[Markup]:
    """A box from each loop's first line to its last, and an arrow from what it must wait for."""
    boxes: dict[int, _Box] = {}
    end = excerpt.first_line + len(excerpt.lines) - 1
    for line in range(excerpt.first_line, end + 1):
        if here := remarks.get((excerpt.file, line)):
            outer = [box for box in boxes.values() if box.last >= line]
            last = min(here[0].loop.last_line, end, *(box.last for box in outer))
            boxes[line] = _Box(here[0], line, last, tuple(box.first for box in outer))
    yield from (_node(box, excerpt, anchor) for box in boxes.values())
    for lane, (start, stop, kind) in enumerate(_edges(boxes, excerpt.file)):
        rows = f"{row_of(start.first, excerpt)}/{row_of(stop.first, excerpt)}"
        style = f"grid-row:{rows};--lane:{lane % _LANES};--depth:{len(stop.around)}"
        yield tag("div", class_=f"arrow {kind}", style=style)


def _edges(boxes: Mapping[int, _Box], file: str) -> Iterator[tuple[_Box, _Box, str]]:
    def earlier(box: _Box) -> set[int]:
        lines = {quote.line for quote in box.remark.loop.after if quote.file == file}
        return {line for line in lines if line in boxes and line < box.first}

    before: dict[tuple[int, ...], _Box] = {}
    for box in boxes.values():
        implied = {further for line in earlier(box) for further in earlier(boxes[line])}
        yield from ((boxes[line], box, "data") for line in sorted(earlier(box) - implied))
        kernel, other = box.remark.loop.kernel, before.get(box.around)
        if other and (kernel is None or kernel != other.remark.loop.kernel):
            yield other, box, "order"
        before[box.around] = box


def _node(box: _Box, excerpt: Excerpt, anchor: Anchor) -> Markup:
    loop = box.remark.loop
    color = "plain" if loop.color is None else f"color{loop.color % COLORS}"
    label = f"fused into {loop.fused_into.line}" if loop.fused_into else loop.pattern
    tip = [loop.text, wording.verdict(loop), loop.effect, *textwrap.wrap(loop.reason)]
    rows = f"{row_of(box.first, excerpt)}/{row_of(box.last, excerpt) + 1}"
    return tag(
        "a",
        ", ".join(filter(None, [label, wording.threading(loop)])),
        href=f"#{anchor(loop.file, loop.line)}",
        title="\n".join(map(wording.printable, filter(None, tip))),
        class_=f"node {color} {style_of(box.remark)}",
        data_lines=anchor(loop.file, loop.line),
        style=f"grid-row:{rows};--depth:{len(box.around)}",
    )
