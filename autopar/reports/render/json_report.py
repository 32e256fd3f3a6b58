"""JSON renderer. `schema.json` describes its output, and changes with it.

Keys may be added. Any other change needs a new version.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from autopar.reports.records import Account, Advice, Findings, LoopRecord, Overview, RegionRecord

FORMAT, VERSION = "autopar report", 1


def whole_document(
    script: str,
    overview: Overview,
    everything: Sequence[Findings],
    candidates: object,
    checks: object,
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "script": script,
        "account": _account(overview.account),
        "advice": list(map(_advice, overview.advice)),
        "functions": list(map(function_document, everything)),
        "candidates": _plain(candidates),
        "checks": _plain(checks),
    }


def function_document(findings: Findings) -> dict[str, Any]:
    return {
        "version": VERSION,
        "function": findings.function,
        "options": dict(findings.options),
        "notice": findings.notice,
        "account": _account(findings.account),
        "advice": list(map(_advice, findings.advice)),
        "regions": list(map(_region, findings.regions)),
        "searches": _plain(findings.searches),
    }


def _region(region: RegionRecord) -> dict[str, Any]:
    representative = _loop(region.representative)
    in_python = region.fallback or (region.loops[0] if region.target == "python" else None)
    return {
        **_fields(region, "representative", "fallback", "loops", "origin"),
        "is_estimate": False,
        **{key: representative[key] for key in ("pattern", "target", "parallel", "reason", "code")},
        "python_reason": str(in_python.reason) if in_python and region.python_calls else "",
        "loops": list(map(_loop, region.loops)),
    }


def _loop(loop: LoopRecord) -> dict[str, Any]:
    exits = [{**_fields(each), "code": each.reason.code.value} for each in loop.exits]
    return {
        **_fields(loop, "python_seconds"),
        "code": loop.code,
        "remedy": loop.remedy,
        "exits": exits,
    }


def _advice(advice: Advice) -> dict[str, Any]:
    loop = _loop(advice.loop)
    keys = ("file", "line", "text", "reason", "code", "remedy", "conflict", "cause")
    return {
        **_fields(advice, "loop"),
        **{key: loop[key] for key in keys},
        "is_estimate": False,
        "blockers": [{**_fields(b), "code": b.reason.code.value} for b in advice.blockers],
    }


def _account(account: Account | None) -> dict[str, Any] | None:
    return {**_fields(account), "gain": account.gain} if account else None


def _fields(record: object, *left_out: str) -> dict[str, Any]:
    return {name: _plain(part) for name, part in vars(record).items() if name not in left_out}


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, str) else value
