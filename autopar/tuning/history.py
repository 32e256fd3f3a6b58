"""How each search went, kept in the disk cache so that a later report can draw it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from autopar.analysis.source.functions import FunctionSource
from autopar.compiler import cache
from autopar.tuning_db import loop_ids


@dataclass(frozen=True)
class SearchHistory:
    """Times are in seconds from the start of tuning."""

    region: str
    speedup: float  # of the winner; 1.0 if the default was kept
    trials: list[tuple[float, float | None]]  # when each ended, and its gain if it was timed
    repairs: list[tuple[float, str]]


def keep(source: FunctionSource, course: SearchHistory) -> None:
    """In the place of any earlier search of that region."""
    courses = {known.region: vars(known) for known in [*courses_of(source), course]}
    cache.store(_key(source), courses, b"")


def courses_of(source: FunctionSource) -> list[SearchHistory]:
    entry = cache.load(_key(source))
    return [SearchHistory(**fields) for fields in entry[0].values()] if entry else []


def _key(source: FunctionSource) -> str:
    parts = (
        "courses",
        cache.compiler_fingerprint(),
        loop_ids.name_of(source),
        loop_ids.digest_of(source),
    )
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()
