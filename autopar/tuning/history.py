"""Search history: each search's trials, kept in the disk cache so that a report can draw them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from autopar.analysis.source.functions import FunctionSource
from autopar.compiler import cache
from autopar.tuning_db import loop_ids


@dataclass(frozen=True)
class SearchHistory:
    """The trials and repairs of one region's search. Times are seconds from the start of tuning."""

    region: str
    speedup: float  # of the winner; 1.0 if the default was kept
    trials: list[tuple[float, float | None]]  # when each ended, and its gain if it was timed
    repairs: list[tuple[float, str]]


def keep(source: FunctionSource, search: SearchHistory) -> None:
    """Stores a search's history, in place of any earlier one for that region."""
    histories = {known.region: vars(known) for known in [*histories_of(source), search]}
    cache.store(_key(source), histories, b"")


def histories_of(source: FunctionSource) -> list[SearchHistory]:
    entry = cache.load(_key(source))
    return [SearchHistory(**fields) for fields in entry[0].values()] if entry else []


def _key(source: FunctionSource) -> str:
    parts = (
        "histories",
        cache.compiler_fingerprint(),
        loop_ids.name_of(source),
        loop_ids.digest_of(source),
    )
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()
