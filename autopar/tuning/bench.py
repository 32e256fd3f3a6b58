"""Fitness evaluation: compiles, checks, times and profiles one recorded region's schedules."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis.common.lock import cached_property
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.backends.schedule.options import Schedule
from autopar.base.targets import CPU
from autopar.compiler import cache, driver, loader
from autopar.compiler.target import Job
from autopar.racing import array_copies
from autopar.tuning import comparison
from autopar.tuning.measures import Genome, LoopProfile, Measure, genome_of
from autopar.tuning.recording import Recording
from autopar.tuning.result import Repair
from autopar.tuning_db import loop_ids
from autopar.tuning_db.lookup import with_genes

# In seconds.
_SHORTEST_SAMPLE = 1e-3
_TRIAL = 0.1

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 9  # of a trial
_MOST_ROUNDS_OF_A_DUEL = 61
_HOPELESS = 1.25
_KEPT_KERNELS = 12
_POOR_USE_OF_THREADS = 0.7
_STREAM_BYTES = 32 << 20


class Disagrees(Exception):
    """A schedule's kernel did not give the serial result."""

    pass


class KernelBench:
    """Runs trials and duels. It runs the user's code natively, so it belongs in a child process."""

    def __init__(self, recording: Recording) -> None:
        self._job, self._spans = recording.job, recording.spans
        self._inputs, program = recording.inputs, recording.job.program
        self._written = [program.inputs.index(given) for given in written_inputs(program)]
        self._copies = array_copies.ArrayCopies(recording.inputs, self._written)
        self._built: dict[str, tuple[dict[str, Any], bytes]] = {}
        self._kernels: dict[Genome, loader.Compiled] = {}
        self._examined: dict[Genome, tuple[dict[Any, Any], tuple[Repair, ...]]] = {}
        self._serial_seconds: dict[int, float] = {}  # of each loop's nest, by its span

    def trial(self, genome: Genome, beside: Genome) -> Measure:
        started = time.perf_counter()
        genome, repairs = self._repaired(genome)
        schedule = self._schedule(genome)
        compiled = self._compiled(genome)
        compile_seconds = time.perf_counter() - started
        lost = set(compiled.refused(schedule))
        measure = Measure(
            tuple(gene for gene in genome if gene[0] not in lost),
            "timed",
            compile_seconds=compile_seconds,
            offers=self._offers(compiled),
            refused=tuple(gene for gene in genome if gene[0] in lost),
            repairs=repairs,
        )
        if genome != beside and self._is_same(genome, beside):
            return replace(measure, outcome="refused" if measure.refused else "no change")
        try:
            self._check(compiled)
        except Disagrees:
            return replace(measure, outcome="wrong")
        relative, seconds = self._time_paired(compiled, self._compiled(beside))
        return replace(measure, relative=relative, seconds=seconds, loops=self._profile(compiled))

    def duel(self, genomes: Sequence[Genome], seconds: float) -> list[list[float]]:
        kernels = [self._compiled(genome) for genome in genomes]
        for genome, compiled in zip(genomes, kernels, strict=True):
            if not set(compiled.refused(self._schedule(genome))).isdisjoint(dict(genome)):
                raise Disagrees
            self._check(compiled)
            # Where later calls will look for it.
            job = replace(self._job, schedule=self._schedule(genome))
            cache.store(driver.cache_key(job), *self._entry(genome))
        times: list[list[float]] = [[] for _ in kernels]
        end = time.perf_counter() + seconds
        for number in range(_MOST_ROUNDS_OF_A_DUEL):
            if number >= _FEWEST_ROUNDS and time.perf_counter() > end:
                break
            # No kernel always finds the caches as the same other one leaves them.
            for k in range(len(kernels))[:: -1 if number % 2 else 1]:
                times[k].append(self._sample(kernels[k]))
        return times

    def _schedule(self, genome: Genome) -> Schedule:
        return with_genes(self._job.schedule, dict(genome))

    def _entry(self, genome: Genome) -> tuple[dict[str, Any], bytes]:
        return self._entry_of(replace(self._job, schedule=self._schedule(genome)))

    def _entry_of(self, job: Job) -> tuple[dict[str, Any], bytes]:
        job = replace(job, schedule=replace(job.schedule, explores=True))
        structure = repr((job.schedule.structure, job.target))
        if structure not in self._built:
            # On disk too, or a crash would cost every compile so far.
            entry = cache.load(driver.cache_key(job))
            if entry is None:
                entry = driver.built(job)
                cache.store(driver.cache_key(job), *entry)
            self._built[structure] = entry
        return self._built[structure]

    def _compiled(self, genome: Genome) -> loader.Compiled:
        compiled = self._kernels.pop(genome, None)
        compiled = compiled or loader.loaded(*self._entry(genome), self._schedule(genome))
        self._kernels[genome] = compiled
        if len(self._kernels) > _KEPT_KERNELS:
            del self._kernels[next(iter(self._kernels))]
        return compiled

    def _is_same(self, *genomes: Genome) -> bool:
        """Whether the genomes compile to the same code, with the same numeric parameters."""
        forms = set()
        for genome in genomes:
            (metadata, code), genes = self._entry(genome), dict(genome)
            numbers = tuple(genes.get((span, gene)) for span, gene in metadata["knobs"])
            forms.add((code, repr(metadata["details"]), numbers))
        return len(forms) == 1

    def _offers(self, compiled: loader.Compiled) -> dict[Any, list[Any]]:
        """The genes that could change a kernel, less those of loops with no stable id."""
        given, alone = self._job.schedule.genes, self._job.schedule.threads == 1
        return {
            (span, gene): [option for option, departs in options.items() if departs]
            for (span, gene), options in compiled.offers.items()
            if loop_ids.position_of(self._spans[span])
            and (span, gene) not in given
            and not (alone and gene in ("threads", "unproved", "split"))
        }

    def _repaired(self, genome: Genome) -> tuple[Genome, tuple[Repair, ...]]:
        """The genome with its races repaired, as found by running its `unproved` loops."""
        requests = tuple(gene for gene in genome if gene[0][1] == "unproved" and gene[1])
        if not requests:
            return genome, ()
        if requests not in self._examined:
            from autopar.racing.repairs import examine

            spans = {span for (span, _), _ in requests}
            bare = with_genes(replace(self._job.schedule, loops={}), dict(requests))
            found = examine(self._job.program, bare, self._inputs)
            genes = dict.fromkeys(dict(requests)) | found.schedule.genes
            repairs = tuple(
                Repair(
                    r.loop.source.filename, r.loop.line, r.array, r.cell, r.iterations, r.lines, way
                )
                for r, way in ((repair.race, repair.way) for repair in found.repairs)
            )
            self._examined[requests] = {k: v for k, v in genes.items() if k[0] in spans}, repairs
        genes, repairs = self._examined[requests]
        return genome_of(genes | {k: v for k, v in genome if k[1] != "unproved"}), repairs

    @cached_property
    def _reference(self) -> list[Any]:
        entry = self._entry_of(replace(self._job, target=CPU))
        serial = loader.loaded(*entry, replace(self._job.schedule, threads=1))
        values = [value.copy() for value in self._values(serial)]
        self._serial_seconds = _nest_seconds(serial)
        return values

    @cached_property
    def _mass(self) -> float:
        return comparison.mass_of(self._inputs)

    def _values(self, compiled: loader.Compiled) -> list[Any]:
        self._copies.restore()
        inputs = self._copies.things
        result = compiled.kernel.run(None, *inputs)
        if result is None or result[0] < 0:
            raise Disagrees
        return comparison.values_of(self._job.program, result, [inputs[k] for k in self._written])

    def _check(self, compiled: loader.Compiled) -> None:
        if self._agrees(compiled):
            return
        # Perhaps only in what nothing wrote. Blanking touches every page, so it is not the rule.
        del self._reference
        with comparison.blank_memory():
            if not self._agrees(compiled):
                raise Disagrees

    def _agrees(self, compiled: loader.Compiled) -> bool:
        wanted, got = self._reference, self._values(compiled)
        return comparison.agree(wanted, got, is_exact=self._job.program.exact, mass=self._mass)

    def _sample(self, compiled: loader.Compiled) -> float:
        """The seconds of one call, with the copies that its host would make for a replay."""
        run, inputs = compiled.kernel.run, self._copies.things
        spent, count, end = 0.0, 0, time.perf_counter() + _SHORTEST_SAMPLE
        while not count or time.perf_counter() < end:
            self._copies.restore()
            started = time.perf_counter()
            saved = [inputs[k].copy("K") for k in compiled.saved]
            result = run(None, *inputs)
            spent, count = spent + time.perf_counter() - started, count + 1
            del saved, result
        return spent / count

    def _time_paired(self, one: loader.Compiled, other: loader.Compiled) -> tuple[float, float]:
        """The time of one kernel relative to another's, and its own in seconds.

        Alternating the two cancels whatever else the machine is doing.
        """
        if one is other:
            return 1.0, self._sample(one)
        mine, theirs, end = list[float](), list[float](), time.perf_counter() + _TRIAL
        for rounds in range(1, _MOST_ROUNDS + 1):
            mine.append(self._sample(one))
            theirs.append(self._sample(other))
            is_late, ratio = time.perf_counter() > end, min(mine) / min(theirs)
            if (rounds >= 2 - is_late and ratio > _HOPELESS) or (
                rounds >= _FEWEST_ROUNDS and is_late
            ):
                break
        paired = statistics.median(a / b for a, b in zip(mine, theirs, strict=True))
        return (paired * ratio) ** 0.5, min(mine)

    @cached_property
    def _streaming_seconds(self) -> float:
        """How long one thread would take just to read the inputs and write the results."""
        source, best = np.ones(_STREAM_BYTES, np.uint8), float("inf")
        target = source.copy()
        for _ in range(2):
            started = time.perf_counter()
            np.copyto(target, source)
            best = min(best, time.perf_counter() - started)
        size = array_copies.bytes_spanned([*self._inputs, *self._reference])
        return best * size / (2 * _STREAM_BYTES)

    def _profile(self, compiled: loader.Compiled) -> dict[int, LoopProfile]:
        kernel, seconds = compiled.kernel, _nest_seconds(compiled)
        nests = {note.nest for note in kernel.loops}
        total = sum(map(kernel.nest_seconds, nests)) / kernel.calls or 1.0
        loops: dict[int, LoopProfile] = {}
        for note in sorted(kernel.loops, key=lambda note: kernel.nest_seconds(note.nest)):
            spent, alone = seconds[note.span], self._serial_seconds.get(note.span)
            bottlenecks = {
                remark
                for span, remark in compiled.remarks
                if any(n.nest == note.nest and n.span == span for n in kernel.loops)
            }
            if spent < 2 * self._streaming_seconds:
                bottlenecks.add("bandwidth")
            elif alone and alone < spent * self._job.schedule.threads * _POOR_USE_OF_THREADS:
                bottlenecks.add("imbalance")
            else:
                bottlenecks.add("arithmetic")
            profile = LoopProfile(spent / total, " + ".join(note.patterns), frozenset(bottlenecks))
            loops |= dict.fromkeys((note.span, *note.fused), profile)
        # A loop that was inlined or rebuilt has no note, and is taken for the nearest that has.
        noted = dict(loops)
        for span in {span for span, _ in compiled.offers} - noted.keys() if noted else ():
            line = self._spans[span].line
            nearest = min(
                noted, key=lambda n: (abs(self._spans[n].line - line), -noted[n].time_share)
            )
            loops[span] = replace(noted[nearest], pattern="")
        return loops


def _nest_seconds(compiled: loader.Compiled) -> dict[int, float]:
    """For each loop, the time that the busiest nest with a copy of it takes in a call."""
    kernel, seconds = compiled.kernel, dict[int, float]()
    for note in kernel.loops:
        spent = kernel.nest_seconds(note.nest) / max(kernel.calls, 1)
        seconds[note.span] = max(seconds.get(note.span, 0.0), spent)
    return seconds
