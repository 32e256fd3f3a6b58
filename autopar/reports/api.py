"""Optimisation report API: `explain` shows what became of the loops of a decorated function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from autopar.api.decorator import DecoratedFunction, program_of

if TYPE_CHECKING:
    from rich.console import RenderableType

    from autopar.jit.specialisation import Specialisation
    from autopar.reports.records import Findings

SourceKind: TypeAlias = Literal["cpu", "cuda", "ir", "plan"]

_COMMENT_SIGNS = {"cpu": ";", "cuda": "//", "ir": "#", "plan": "#"}

# Imports are put off, so that a program that never asks for a report does not pay for them.


def explain(function: object, *, fold: bool = True) -> Report:
    """What the calls of a decorated function have done so far; before any, what its source shows.

    The text of a long report shows only what matters, unless `fold` is false.
    Raises TypeError if the function is not decorated with `@autopar`.
    """
    return report_on(program_of(function), fold=fold)


def report_on(program: DecoratedFunction, *, fold: bool = True) -> Report:
    from autopar.reports.findings import findings_of
    from autopar.reports.timing import with_shares

    return Report(program, with_shares(findings_of(program)), fold=fold)


class Report:
    """A function's optimisation report, which later calls do not change. Print it to read it."""

    def __init__(
        self, program: DecoratedFunction, findings: Findings, *, fold: bool = True
    ) -> None:
        from autopar.reports.records import Overview

        self.findings, self._folds = findings, fold
        self.overview = Overview(findings.account, findings.advice)
        self._specialisations = [
            (site.start, specialisation)
            for site in list(program.sites)
            for specialisation in list(site.specialisations)
        ]

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON's types, with an entry in "regions" for each loop nest."""
        from autopar.reports.render.json_report import function_document

        return function_document(self.findings)

    def to_html(self) -> str:
        """The report as one web page that needs no other file."""
        from autopar.reports.render.html import page

        return page(self.findings.function, self.overview, [self])

    def source(self, kind: SourceKind) -> str:
        """The generated code of each region: autopar's "ir", its loop "plan", or LLVM's for "cpu".

        "cuda" gives one whole translation unit. It needs no GPU, and any target will do.
        """
        if not isinstance(kind, str) or kind not in _COMMENT_SIGNS:
            allowed = " or ".join(map(repr, _COMMENT_SIGNS))
            raise ValueError(f"the kind of source must be {allowed}, not {kind!r}")
        regions = [
            f"{_COMMENT_SIGNS[kind]} {start.source.code.co_qualname}, "
            f"from line {start.statements[0].lineno}\n{text.rstrip()}\n"
            for start, specialisation in self._specialisations
            if (text := _source_of(specialisation, kind))
        ]
        if kind == "cuda":
            from autopar.targets.cuda import translation_unit

            return translation_unit(regions)
        return "\n".join(regions)

    def _repr_html_(self) -> str:
        from autopar.reports.render.html import framed

        return framed(self)

    def __rich__(self) -> RenderableType:
        from autopar.reports.render.terminal import Listing

        return Listing(self.overview, [self.findings], "`explain(..., fold=False)`" * self._folds)

    def __str__(self) -> str:
        from autopar.reports.render.terminal import as_text

        return as_text(self)

    def __repr__(self) -> str:
        # At a prompt, `explain(f)` alone should show the report.
        return str(self)


def _source_of(specialisation: Specialisation, kind: SourceKind) -> str:
    if kind != "plan":
        return specialisation.source(kind)
    from autopar.reports.render.plan import plan_text

    kernel = specialisation.kernel
    return plan_text(kernel.loops, specialisation.spans, specialisation.schedule) if kernel else ""
