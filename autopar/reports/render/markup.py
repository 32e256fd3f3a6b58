"""HTML and SVG elements. Whatever is not yet markup is escaped, so the user's text stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from autopar.reports.wording import printable

Content: TypeAlias = "str | Iterable[Content]"


class Markup(str):
    """Text that needs no escaping."""


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """`class_` gives `class`, and `aria_label` gives `aria-label`. Empty ones are left out."""
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(_attribute(value))}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{''.join(pairs)}>{_joined(content)}</{name}>")


def _attribute(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _joined(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return html.escape("\n".join(map(printable, content.split("\n"))))
    return "".join(map(_joined, content))
