"""The report on a whole run: its account, its advice, and the functions worth a section."""

from __future__ import annotations

from collections.abc import Sequence

from autopar.api.decorator import DecoratedFunction
from autopar.reports import account, timing
from autopar.reports.api import Report
from autopar.reports.findings import findings_of
from autopar.reports.profiler import Profile
from autopar.reports.records import Overview

_LEAST_SECONDS = 0.02


def reports_on(
    programs: Sequence[DecoratedFunction], profile: Profile
) -> tuple[Overview, list[tuple[DecoratedFunction, Report]]]:
    for site in (site for program in programs for site in list(program.sites)):
        if site.profile:
            site.profile.collect()
    whole = account.of_program(profile, programs)
    programs = [program for program in programs if _is_of_interest(program, profile)]
    everything, elsewhere = timing.with_samples(list(map(findings_of, programs)), profile)
    advice = timing.ranked([*(item for each in everything for item in each.advice), *elsewhere])
    reports = [(p, Report(p, findings)) for p, findings in zip(programs, everything, strict=True)]
    shown = [(p, report) for p, report in reports if report.findings.regions or not p.is_automatic]
    return Overview(whole, advice), shown


def _is_of_interest(program: DecoratedFunction, profile: Profile) -> bool:
    """Of the code that `autopar run` applied itself to, only what turned out hot is."""
    if not program.is_automatic or any(site.is_promising for site in program.overlaps):
        return True
    if any(site.specialisations or site.is_compiling for site in program.sites):
        return True
    if program.source is None or not any(site.has_run for site in program.sites):
        return False
    file, node = program.source.filename, program.source.node
    lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
    inside = (
        s for s in profile.samples if any(f.file == file and f.line in lines for f in s.stack)
    )
    return sum(sample.seconds for sample in inside) >= _LEAST_SECONDS
