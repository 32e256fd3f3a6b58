"""Warm start: seeds a region's search with stored winners."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from autopar.analysis.ir.decisions import Locus
from autopar.tuning.measures import Genome, Measure, genome_of
from autopar.tuning.recording import Recording
from autopar.tuning_db import lookup, store
from autopar.tuning_db.file_format import Entry

_MOST_SEEDS = 3


def seeds_for(recording: Recording, default: Measure) -> list[Genome]:
    """First guesses for a region: its own function's winners, then those of like patterns."""
    blank = recording.blank

    def distance(entry: Entry) -> tuple[Any, ...]:
        is_other = entry.source != blank.source, entry.identity != blank.identity
        gap = abs(entry.size_class - blank.size_class)
        return *is_other, entry.hardware != blank.hardware, gap, -entry.speedup

    seeds: dict[Genome, None] = {}
    for entry in sorted(store.entries(), key=distance):
        is_own = entry.source == blank.source
        genes = lookup.genes_of(entry, recording.spans) if is_own else dict(_like(entry, default))
        if genes and len(seeds) < _MOST_SEEDS:
            seeds[genome_of(genes)] = None
    return list(seeds)


def _like(entry: Entry, default: Measure) -> Iterator[tuple[Locus, Any]]:
    for loop in (loop for loop in entry.loops if loop.pattern):
        for span, profile in sorted(default.loops.items(), key=lambda item: -item[1].time_share):
            if profile.pattern == loop.pattern and _are_offered(span, loop.genes, default):
                yield from (((span, gene), value) for gene, value in loop.genes.items())
                break


def _are_offered(span: int, genes: Mapping[str, Any], default: Measure) -> bool:
    offers = default.offers
    return all(
        (span, gene) in offers and value in (offers[span, gene] or [value])
        for gene, value in genes.items()
    )
