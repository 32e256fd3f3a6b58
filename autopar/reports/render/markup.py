"""HTML and SVG element builder, which escapes all text that is not yet markup."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from autopar.reports.wording import printable

Content: TypeAlias = "str | Iterable[Content]"


class Markup(str):
    """Text that needs no escaping."""


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """An element, less its empty attributes. `class_` gives `class`, `a_b` gives `a-b`."""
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
