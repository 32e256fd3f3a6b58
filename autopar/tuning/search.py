"""Genetic search for one region's schedule, within a time budget.

A *trial* times a new genome briefly against its parent. A *duel* times the most promising ones
again, in interleaved rounds with the default, and only that can make a winner.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from autopar.tuning.measures import DEFAULT, Bench, Genome, Measure, genome_of, structure_of
from autopar.tuning.mutation import Mutator

_POPULATION, _OF_ONE_STRUCTURE, _CHILDREN, _CHALLENGERS = 6, 3, 8, 3
# The share of the time for compiles, and that after so many free trials in a row gained nothing.
_SHARE_FOR_COMPILES, _SHARE_WHEN_STALLED, _STALL_TRIALS = 0.65, 0.88, 8
_ATTEMPTS = 60  # at a child that has not been seen
_COST_OF_A_GENE = 0.006  # so that those which do nothing are selected against
_CLEAR_GAIN, _SHARE_OF_ROUNDS = 1.03, 0.7
_WORTH_A_DUEL = 1.015
_ROUNDS, _ROUNDS_AT_LAST = 7, 15


@dataclass(frozen=True)
class Winner:
    measure: Measure
    speedup: float


class Listener(Protocol):
    def tried(self, generation: int, origin: str, measure: Measure, speedup: float | None) -> None:
        """Reports a trial. `speedup` is against the default, and None if it was not timed."""

    def winner_changed(self, winner: Winner | None) -> None:
        """Reports that a genome has beaten the default in a duel or, given None, lost the last."""


class Search:
    """A steady-state genetic algorithm. Times are relative to the default's, as machines drift."""

    def __init__(
        self,
        bench: Bench,
        mutator: Mutator,
        listener: Listener,
        clock: Callable[[], float],
        deadline: float,
    ) -> None:
        self._bench, self._mutator, self._listener = bench, mutator, listener
        self._clock, self._deadline, self._started = clock, deadline, clock()
        self._measures: dict[Genome, Measure] = {}
        self._times: dict[Genome, float] = {}
        self._seen: set[Genome] = set()
        self._structures: set[Genome] = set()
        self._dueled = Counter[Genome]()
        self._generation, self._compiling_seconds, self._idle_trials = 0, 0.0, 0
        self.default: Measure | None = None
        self.winner: Winner | None = None
        self.is_settled = False  # by a last duel, or by there being no challenger

    def run(self, seeds: Callable[[Measure], Iterable[Genome]] = lambda _: ()) -> None:
        """Searches until the deadline. `seeds` gives first guesses, given the default's measure."""
        self.default = self._try("default", DEFAULT, DEFAULT, self._deadline - self._clock())
        if self.default.outcome != "timed":
            return
        serial = genome_of({locus: 1 for locus in self.default.offers if locus[1] == "threads"})
        for origin, genome in [*(("similar", g) for g in seeds(self.default)), ("serial", serial)]:
            if genome not in self._seen and self._has_time_for(genome):
                self._try(origin, genome, DEFAULT, self._limit)
        self._challenge()
        while self._run_generation():
            self._challenge()
        self.conclude()

    def conclude(self, seconds: float = 0.0) -> None:
        """Settles the best so far against the default, if need be in some `seconds` more."""
        if DEFAULT not in self._times:
            return
        self._deadline = self._clock() + seconds if seconds else self._deadline
        self._challenge()
        if self.winner is None:
            self.is_settled = len(self._times) > 1 and not self._challengers()
            return
        # The best of several timings is biased, so the verdict comes from fresh rounds.
        left = self._deadline - self._clock()
        pair = DEFAULT, self.winner.measure.genome
        wanted = min(self._duel_seconds(2, _ROUNDS_AT_LAST), left / 2)
        default, own = self._bench.duel(pair, wanted, left)
        if own:
            speedup, self.is_settled = _gain(default, own), True
            self._set_winner(
                Winner(self.winner.measure, speedup) if _is_clear(default, own) else None
            )

    def _run_generation(self) -> bool:
        """Tries one generation. False if there was no time for a child, or no new one to make."""
        self._generation += 1
        for count in range(_CHILDREN):
            child = self._child()
            if child is None:
                return count > 0
            self._try(*child, self._limit)
        return True

    def _child(self) -> tuple[str, Genome, Genome] | None:
        share = self._compiling_seconds / max(self._clock() - self._started, 1e-9)
        ranked = [self._measures[genome] for genome in self._population()]
        best = ranked[0].genome
        for simpler in (tuple(other for other in best if other is not gene) for gene in best):
            is_free = structure_of(simpler) in self._structures
            if is_free and simpler not in self._seen and self._has_time_for(simpler):
                return "mutation", simpler, best
        is_due = share < (
            _SHARE_FOR_COMPILES if self._idle_trials < _STALL_TRIALS else _SHARE_WHEN_STALLED
        )
        for may_compile in (is_due, not is_due):
            for _ in range(_ATTEMPTS):
                origin, genome, parent = self._mutator.child(ranked, may_compile=may_compile)
                if genome not in self._seen and self._has_time_for(genome):
                    return origin, genome, parent
        return None

    def _population(self) -> list[Genome]:
        kept, counts = list[Genome](), Counter[Genome]()
        for genome in sorted(self._times, key=self._cost):
            counts[structure_of(genome)] += 1
            if counts[structure_of(genome)] <= _OF_ONE_STRUCTURE:
                kept.append(genome)
        return kept[:_POPULATION]

    def _cost(self, genome: Genome) -> float:
        return self._times[genome] * (1 + _COST_OF_A_GENE * len(genome))

    def _try(self, origin: str, genome: Genome, parent: Genome, limit: float) -> Measure:
        started, is_new = self._clock(), structure_of(genome) not in self._structures
        measure = self._bench.trial(genome, parent, limit)
        self._compiling_seconds += (self._clock() - started) * is_new
        self._seen |= {genome, measure.genome}
        self._structures.add(structure_of(genome))
        own = None
        if measure.outcome == "timed":
            own = measure.relative * self._times.get(parent, 1.0)
            # Without its refused genes it may be one that is known, and better measured, already.
            self._times.setdefault(measure.genome, own)
            self._measures.setdefault(measure.genome, measure)
        self._idle_trials = (
            0 if measure.relative * _CLEAR_GAIN < 1 else self._idle_trials + (not is_new)
        )
        self._mutator.learn(genome, parent, measure, measure.relative)
        self._listener.tried(self._generation, origin, measure, 1 / own if own else None)
        return measure

    def _challengers(self) -> list[Genome]:
        champion = self.winner.measure.genome if self.winner else DEFAULT
        cost = self._cost(champion)
        bar = cost / (_WORTH_A_DUEL if self.winner else _CLEAR_GAIN)
        ranked = (g for g in sorted(self._times, key=self._cost) if g not in (champion, DEFAULT))
        promising = (
            genome
            for genome in ranked
            if self._dueled[genome] < 2
            and self._cost(genome) < (cost * _WORTH_A_DUEL if set(genome) < set(champion) else bar)
        )
        return list(promising)[:_CHALLENGERS]

    def _challenge(self) -> None:
        """Times the most promising again, and hands on at once one that is better than the best."""
        challengers = self._challengers()
        champion = [self.winner.measure.genome] if self.winner else []
        left = self._deadline - self._clock()
        while challengers and self._duel_seconds(len(challengers) + len(champion) + 1, 5) > left:
            challengers.pop()
        if not challengers:
            return
        genomes = [DEFAULT, *champion, *challengers]
        wanted = min(self._duel_seconds(len(genomes), _ROUNDS), left / 2)
        default, *others = self._bench.duel(genomes, wanted, min(left, wanted + 2 * self._timeout))
        self._dueled.update(challengers)
        if not default:
            # The fault is most likely the newest best's, which must not spoil the next duel too.
            del self._times[challengers[0]]
            return
        rounds = dict(zip(genomes[1:], others, strict=True))
        self._times |= {genome: 1 / _gain(default, own) for genome, own in rounds.items()}
        clear = [genome for genome, own in rounds.items() if _is_clear(default, own)]
        if clear:
            best = min(clear, key=self._cost)
            self._set_winner(Winner(self._measures[best], 1 / self._times[best]))

    def _set_winner(self, winner: Winner | None) -> None:
        self.winner = winner
        self._listener.winner_changed(winner)

    def _duel_seconds(self, count: int, rounds: int) -> float:
        assert self.default
        return max(count * rounds * self.default.seconds, 0.02 * rounds)

    @property
    def _reserve(self) -> float:
        """The seconds kept back for the last duels."""
        whole = self._deadline - self._started
        wanted = self._duel_seconds(2, _ROUNDS + _ROUNDS_AT_LAST) * 1.5
        return max(min(wanted, whole / 4), self._duel_seconds(2, 6))

    @property
    def _timeout(self) -> float:
        """The seconds after which a trial is taken to hang."""
        assert self.default
        return 5 + 8 * self.default.compile_seconds + 30 * self.default.seconds

    @property
    def _limit(self) -> float:
        return min(self._timeout, self._deadline - self._clock() - self._reserve / 2)

    def _has_time_for(self, genome: Genome) -> bool:
        assert self.default
        needed = 4 * self.default.seconds
        if structure_of(genome) not in self._structures:
            needed += max(m.compile_seconds for m in self._measures.values()) / 2
        return self._clock() + needed < self._deadline - self._reserve


def _gain(default: Sequence[float], own: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(default, own, strict=True))


def _is_clear(default: Sequence[float], own: Sequence[float]) -> bool:
    wins = sum(a > b for a, b in zip(default, own, strict=True))
    return _gain(default, own) >= _CLEAR_GAIN and wins >= _SHARE_OF_ROUNDS * len(own)
