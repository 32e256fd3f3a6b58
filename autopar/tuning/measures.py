"""Genomes and fitness measurements: what the search proposes, and what it learns by trying that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from autopar.analysis.ir.decisions import Locus
from autopar.backends.schedule.options import NUMERIC_GENES
from autopar.tuning.result import Outcome, Repair

# The genes that depart from the rules, in order.
Genome: TypeAlias = tuple[tuple[Locus, Any], ...]
DEFAULT: Genome = ()


def genome_of(genes: Mapping[Locus, Any]) -> Genome:
    return tuple(sorted((locus, value) for locus, value in genes.items() if value is not None))


def is_numeric(locus: Locus) -> bool:
    return locus[1] in NUMERIC_GENES


def structure_of(genome: Genome) -> Genome:
    """The genes of a genome that need a compile, which is all but the numeric ones."""
    return tuple(gene for gene in genome if not is_numeric(gene[0]))


@dataclass(frozen=True)
class LoopProfile:
    time_share: float = 0.0  # the share of the region's time that its nest takes
    pattern: str = ""
    # From the compiler: "strided", "not vectorised". From the clock: "bandwidth", "imbalance" or
    # "arithmetic", whichever holds its nest back.
    bottlenecks: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Measure:
    """The result of one trial of a genome."""

    genome: Genome  # as it ran: repaired, and without the genes that were refused
    outcome: Outcome
    relative: float = float("inf")  # its time, in that of the genome that ran beside it
    seconds: float = 0.0  # of one run
    compile_seconds: float = 0.0
    # The options that would change its code, and the knobs, which list none.
    offers: Mapping[Locus, Sequence[Any]] = field(default_factory=dict)
    loops: Mapping[int, LoopProfile] = field(default_factory=dict)
    refused: Genome = ()
    repairs: tuple[Repair, ...] = ()
    detail: str = ""


class Bench(Protocol):
    """What evaluates genomes for the search. Each method returns within `limit` seconds."""

    def trial(self, genome: Genome, beside: Genome, limit: float) -> Measure:
        """Checks a genome against the serial result, and times it in turn with another."""

    def duel(self, genomes: Sequence[Genome], seconds: float, limit: float) -> list[list[float]]:
        """Times genomes in interleaved rounds: for each, its times. All are empty if any fails."""
