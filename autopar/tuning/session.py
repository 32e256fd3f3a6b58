"""Tuning session: shares a time budget among regions, searches each, and stores the winners."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from autopar.jit import registry
from autopar.tuning import history
from autopar.tuning.bench import KernelBench
from autopar.tuning.measures import Genome, Measure
from autopar.tuning.mutation import Mutator
from autopar.tuning.progress import Progress
from autopar.tuning.recording import Recording
from autopar.tuning.result import Repair, Trial, TuneResult
from autopar.tuning.search import Search, Winner
from autopar.tuning.seeding import seeds_for
from autopar.tuning.worker import Worker
from autopar.tuning_db import lookup, loop_ids, store
from autopar.tuning_db.file_format import TunedLoop

_LEAST_SHARE = 0.05  # of the kernels' time, for a region to be worth a search
_SECONDS_AFTER_CTRL_C = 2.0


class Session:
    def __init__(self, budget: float, seed: int, progress: Progress) -> None:
        self._budget, self._rng = budget, random.Random(seed)
        self.progress, self.started = progress, time.monotonic()
        self.trials: list[Trial] = []
        self.repairs: dict[Repair, None] = {}
        self.notes: dict[str, None] = {}
        self._regions: list[_RegionListener] = []
        self._total = 0.0

    def run(self, recordings: Sequence[Recording]) -> None:
        """Tunes the recordings that matter. They must come with the busiest first."""
        self._total = sum(recording.seconds for recording in recordings)
        hot = [
            r for r in recordings if r is recordings[0] or r.seconds >= _LEAST_SHARE * self._total
        ]
        self.notes |= {f"{r.label} was not tuned: {r.obstacle}.": None for r in hot if r.obstacle}
        if not recordings:
            self.notes["No compiled code ran, so there was nothing to tune: see `explain`."] = None
        hot = [recording for recording in hot if not recording.obstacle]
        try:
            for position, recording in enumerate(hot):
                share = recording.seconds / sum(later.seconds for later in hot[position:])
                now = time.monotonic()
                self._search(recording, now + share * (self.started + self._budget - now))
        finally:
            registry.forget_specialisations(recording.blank.function for recording in hot)

    def _search(self, recording: Recording, deadline: float) -> None:
        region = _RegionListener(self, recording)
        self._regions.append(region)
        mutator = Mutator(self._rng, recording.job.schedule.threads)
        worker = Worker(partial(KernelBench, recording), is_fresh=recording.job.traits.uses_gpu)
        with closing(worker):
            search = Search(worker, mutator, region, time.monotonic, deadline)
            try:
                search.run(partial(seeds_for, recording))
            except KeyboardInterrupt:
                self.notes["Interrupted. What had been found is kept."] = None
                search.conclude(_SECONDS_AFTER_CTRL_C)
                raise
            finally:
                history.keep(recording.source, region.search_history)
        region.close(search)

    @property
    def result(self) -> TuneResult:
        won = [(region, region.winner) for region in self._regions if region.winner]
        saved = sum(r.recording.seconds * (1 - 1 / winner.speedup) for r, winner in won)
        return TuneResult(
            speedup=self._total / (self._total - saved) if won else 1.0,
            seconds=time.monotonic() - self.started,
            changes=tuple(line for r, winner in won for line in r.described(winner.measure.genome)),
            trials=tuple(self.trials),
            repairs=tuple(self.repairs),
            notes=tuple(self.notes),
        )


class _RegionListener:
    """Listens to the search of one recording."""

    def __init__(self, session: Session, recording: Recording) -> None:
        self._session, self.recording = session, recording
        self.winner: Winner | None = None
        self._patterns: dict[int, str] = {}  # under the default, which is all that a seed can see
        self._trials: list[tuple[float, float | None]] = []
        self._repairs: dict[str, float] = {}
        self._earlier = store.entries(recording.blank.function)

    @property
    def search_history(self) -> history.SearchHistory:
        repairs = [(seconds, text) for text, seconds in self._repairs.items()]
        speedup = self.winner.speedup if self.winner else 1.0
        return history.SearchHistory(self.recording.label, speedup, self._trials, repairs)

    def tried(self, generation: int, origin: str, measure: Measure, speedup: float | None) -> None:
        session = self._session
        if origin == "default":
            self._patterns = {span: loop.pattern for span, loop in measure.loops.items()}
        detail = measure.detail or "; ".join(
            f"refused {r}" for r in self.described(measure.refused)
        )
        trial = Trial(
            region=self.recording.label,
            generation=generation,
            origin=origin,
            changes=self.described(measure.genome),
            outcome=measure.outcome,
            speedup=speedup,
            elapsed=time.monotonic() - session.started,
            detail=detail,
        )
        session.trials.append(trial)
        self._trials.append((trial.elapsed, speedup))
        for repair in measure.repairs:
            self._repairs.setdefault(str(repair), trial.elapsed)
        session.repairs |= dict.fromkeys(measure.repairs)
        session.progress.show(trial, len(session.trials), self.winner.speedup if self.winner else 1)

    def winner_changed(self, winner: Winner | None) -> None:
        self.winner, blank = winner, self.recording.blank
        if winner is None:
            store.remove(blank)
            return
        spans = self.recording.spans
        loops = tuple(
            TunedLoop(
                loop_ids.position_of(spans[span]) or "",
                genes,
                spans[span].text,
                self._patterns.get(span, ""),
            )
            for span, genes in _by_loop(winner.measure.genome).items()
        )
        try:
            store.save(replace(blank, loops=loops, speedup=round(winner.speedup, 3)))
        except OSError as error:
            note = f"The winner lasts only as long as this process: it cannot be stored ({error})."
            self._session.notes[note] = None

    def close(self, search: Search) -> None:
        recording, default, note = self.recording, search.default, ""
        for entry in self._earlier:
            is_beaten = entry.identity == recording.blank.identity and not self.winner
            if lookup.is_outdated(entry, recording.source) or (is_beaten and search.is_settled):
                store.remove(entry)
        assert default
        if default.outcome == "wrong":
            note = "its result is not the same in every run, so no trial could be checked"
        elif default.outcome not in ("timed", "timed out"):
            note = f"its first trial {default.outcome} ({default.detail})"
        elif default.outcome == "timed" and not default.offers:
            note = "it has no gene to change"
        elif not (search.is_settled or self.winner):
            note = "the budget ran out first"
        if note:
            self._session.notes[f"{recording.label} was not tuned: {note}."] = None

    def described(self, genome: Genome) -> tuple[str, ...]:
        lines = []
        for number, genes in _by_loop(genome).items():
            span, settings = self.recording.spans[number], (f"{g}={v}" for g, v in genes.items())
            place = f"{loop_ids.name_of(span.source)}, line {span.line}"
            lines.append(f"{place}, `{span.text:.60}`: {', '.join(settings)}")
        return tuple(lines)


def _by_loop(genome: Genome) -> dict[int, dict[str, Any]]:
    groups = groupby(genome, lambda gene: gene[0][0])
    return {span: {gene: value for (_, gene), value in genes} for span, genes in groups}
