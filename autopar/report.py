"""`explain`: what became of the loops of a decorated function."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from autopar.decorator import Program, program_of

if TYPE_CHECKING:
    from rich.console import RenderableType

SourceKind: TypeAlias = Literal["cpu", "cuda", "ir"]

_COMMENT_SIGNS = {"cpu": ";", "cuda": "//", "ir": "#"}


def explain(function: object) -> Report:
    """What the calls of a decorated function have done so far; before any, what its source shows.

    Raises TypeError if the function is not decorated with `@autopar`.
    """
    return Report(program_of(function))


class Report:
    """A snapshot: later calls of the function do not change it. Print it to read it."""

    # Imports are put off, so that a program that never asks for a report does not pay for them.

    def __init__(self, program: Program) -> None:
        from autopar.findings import findings_of

        self.findings = findings_of(program)
        self._variants = [
            (site.start, variant) for site in list(program.sites) for variant in list(site.variants)
        ]

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON's types, with an entry in "regions" for each loop nest."""
        findings = self.findings
        return {
            "function": findings.function,
            "options": dict(findings.options),
            "notice": findings.notice,
            "regions": _as_json(findings.regions),
        }

    def to_html(self) -> str:
        """One page that needs no other file."""
        from autopar.listing import as_html

        return as_html(self, title=self.findings.function)

    def source(self, kind: SourceKind) -> str:
        """The code for each region: "ir" for autopar's own, "cpu" for LLVM's, or "cuda".

        The last is one whole translation unit. It needs no GPU, and any target will do.
        """
        if not isinstance(kind, str) or kind not in _COMMENT_SIGNS:
            allowed = " or ".join(map(repr, _COMMENT_SIGNS))
            raise ValueError(f"the kind of source must be {allowed}, not {kind!r}")
        regions = [
            f"{_COMMENT_SIGNS[kind]} {start.source.code.co_qualname}, "
            f"from line {start.statements[0].lineno}\n{text.rstrip()}\n"
            for start, variant in self._variants
            if (text := variant.source(kind))
        ]
        if kind == "cuda":
            from autopar.gpu import translation_unit

            return translation_unit(regions)
        return "\n".join(regions)

    def __rich__(self) -> RenderableType:
        from autopar.listing import Listing

        return Listing(self.findings)

    def __str__(self) -> str:
        from autopar.listing import as_text

        return as_text(self)

    def __repr__(self) -> str:
        # At a prompt, `explain(f)` alone is a wish to read it.
        return str(self)


def _as_json(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {name: _as_json(part) for name, part in vars(value).items()}
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value
