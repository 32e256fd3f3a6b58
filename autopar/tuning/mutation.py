"""Mutation and crossover of schedules, guided by feedback from the compiler and the profile."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from autopar.analysis.ir.decisions import Locus
from autopar.tuning.measures import (
    Genome,
    LoopProfile,
    Measure,
    genome_of,
    is_numeric,
    structure_of,
)

_SIZES = sorted({*(1 << k for k in range(15)), *(3 << k for k in range(13))})
_NUMERIC_VALUES = {
    "grain": [1000 << k for k in range(13)],
    "tile": [size for size in _SIZES if 4 <= size <= 256],
    "width": [size for size in _SIZES if size >= 2],
    "depth": [size for size in _SIZES if size <= 512],
}
# How likely a change of each gene is to pay, before anything is known.
_PRIOR_WEIGHTS = {"transpose": 2.0, "unroll": 2.0, "tile": 2.0, "width": 3.0, "depth": 3.0}
_PRIOR_WEIGHTS |= {
    "swap": 0.4,
    "sink": 0.4,
    "spread": 0.3,
    "fuse": 0.4,
    "inline": 0.4,
    "threads": 0.3,
}
_PRIOR_WEIGHTS |= {"block": 2.0, "lanes": 3.0, "rows": 2.0, "device": 0.4}
# And how much more so on each bottleneck.
_WEIGHTS_BY_BOTTLENECK = {
    "strided": dict.fromkeys(("swap", "sink", "transpose", "pack"), 4.0),
    "not vectorised": dict.fromkeys(("swap", "sink", "unroll", "fuse", "split"), 2.0),
    "bandwidth": dict.fromkeys(("fuse", "inline", "tiled", "depth", "width", "threads"), 2.0),
    "imbalance": dict.fromkeys(("grain", "spread", "threads", "scatter", "split", "unproved"), 2.5),
    "arithmetic": dict.fromkeys(("unroll", "vectors"), 2.0),
}
_LEAST_TIME_SHARE = 0.01
_CROSSING, _DROPPING, _STEPPING, _TWICE = 0.25, 0.1, 0.6, 0.25  # chances
_HARMFUL = 1.1


def values_for(locus: Locus, offered: Sequence[Any], threads: int) -> Sequence[Any]:
    if locus[1] == "threads":
        return [size for size in _SIZES if size < threads]
    return _NUMERIC_VALUES.get(locus[1], offered)


class Mutator:
    def __init__(self, rng: random.Random, threads: int) -> None:
        self._rng, self._threads = rng, threads
        self._tries = Counter[tuple[Locus, Any]]()
        self._credit: dict[Locus, float] = {}

    def child(self, ranked: Sequence[Measure], *, may_compile: bool) -> tuple[str, Genome, Genome]:
        """A new genome, between its origin and its parent's genome. `ranked` has the best first."""
        parent = self._selected(ranked)
        if len(ranked) > 1 and self._rng.random() < _CROSSING:
            genome = self._crossed(parent, self._selected(ranked), may_compile)
            return "crossover", genome, parent.genome
        genes = dict(parent.genome)
        own = [locus for locus in genes if may_compile or is_numeric(locus)]
        if own and self._rng.random() < _DROPPING:
            del genes[self._rng.choice(own)]
        else:
            self._mutate(genes, parent, may_compile)
            if not may_compile and self._rng.random() < _TWICE:
                self._mutate(genes, parent, may_compile)
        return "mutation", genome_of(genes), parent.genome

    def learn(self, genome: Genome, parent: Genome, measure: Measure, slowdown: float) -> None:
        """Updates the genes' weights. `slowdown` is against the parent, and infinite if untimed."""
        changed = [gene for gene in genome if gene not in parent]
        for locus, value in changed:
            # A refusal or a race would only come again.
            is_settled = (locus, value) not in measure.genome or measure.outcome != "timed"
            self._tries[locus, value] += 4 if is_settled or slowdown > _HARMFUL else 1
            factor = 1.5 if slowdown < 0.97 else 0.6 if abs(slowdown - 1) < 0.03 else 0.85
            self._credit[locus] = min(max(self._credit.get(locus, 1.0) * factor, 0.05), 4.0)

    def _selected(self, ranked: Sequence[Measure]) -> Measure:
        """Picks a parent by tournament selection among three."""
        return ranked[min(self._rng.randrange(len(ranked)) for _ in range(3))]

    def _crossed(self, one: Measure, other: Measure, may_compile: bool) -> Genome:
        """Uniform crossover, which mostly keeps a gene that only one parent has."""
        genes = dict(one.genome)
        for locus, value in other.genome:
            is_usable = locus in one.offers and (may_compile or is_numeric(locus))
            if is_usable and self._rng.random() < (0.5 if locus in genes else 0.8):
                genes[locus] = value
        genome = genome_of(genes)
        assert may_compile or structure_of(genome) == structure_of(one.genome)
        return genome

    def _mutate(self, genes: dict[Locus, Any], parent: Measure, may_compile: bool) -> None:
        changes, weights = list[tuple[Locus, Any]](), list[float]()
        for locus, offered in parent.offers.items():
            if is_numeric(locus) == may_compile:
                continue
            values = self._candidates(locus, offered, genes)
            weight = self._weight(locus, parent.loops) / max(len(values), 1) ** 0.5
            changes += [(locus, value) for value in values]
            weights += [weight / (1 + self._tries[locus, value]) ** 2 for value in values]
        if changes:
            ((locus, value),) = self._rng.choices(changes, weights)
            genes[locus] = value

    def _candidates(
        self, locus: Locus, offered: Sequence[Any], genes: Mapping[Locus, Any]
    ) -> list[Any]:
        values, present = values_for(locus, offered, self._threads), genes.get(locus)
        if is_numeric(locus) and present in values and self._rng.random() < _STEPPING:
            place = values.index(present)
            values = values[max(place - 2, 0) : place + 3]
        return [value for value in values if value != present]

    def _weight(self, locus: Locus, loops: Mapping[int, LoopProfile]) -> float:
        span, gene = locus
        loop = loops.get(span, LoopProfile())
        weight = (
            max(loop.time_share, _LEAST_TIME_SHARE)
            * _PRIOR_WEIGHTS.get(gene, 1.0)
            * self._credit.get(locus, 1.0)
        )
        for bottleneck in sorted(loop.bottlenecks):
            weight *= _WEIGHTS_BY_BOTTLENECK[bottleneck].get(gene, 1.0)
        return weight
