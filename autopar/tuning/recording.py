"""Input recording: keeps a copy of each running kernel's inputs, on which to replay it.

A kernel only computes: what a region prints or hands to Python is done by its host. Running the
kernel alone therefore repeats no effect of the function.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from autopar.analysis.common.lock import ProcessLock, compiler_lock
from autopar.analysis.ir import Span
from autopar.analysis.source.functions import FunctionSource
from autopar.compiler.target import Job
from autopar.jit import registry
from autopar.jit.compiled import CompiledSpecialisation
from autopar.jit.function import CompilationUnit
from autopar.jit.region_site import RegionSite
from autopar.jit.specialisation import observers
from autopar.racing.array_copies import ArrayCopies, bytes_spanned
from autopar.tuning_db import lookup, loop_ids
from autopar.tuning_db.file_format import Entry

_SHARE_OF_MEMORY = 0.25


@dataclass
class Recording:
    """One region, at one class of sizes."""

    source: FunctionSource
    spans: Sequence[Span]
    job: Job  # with no tuned gene
    blank: Entry  # what its entry will be, less the loops
    label: str
    inputs: Sequence[Any] = ()  # as they were before a call that reached an outcome
    obstacle: str = "no call of it ran to its end"
    seconds: float = 0.0


class Recorder:
    """Records the kernels that run. The given compilation unit compiles even with little work."""

    def __init__(self, unit: CompilationUnit | None = None) -> None:
        self._unit, self._lock = unit, ProcessLock()
        self._recordings: dict[tuple[int, int], Recording] = {}
        self._undoing: list[Callable[[], None]] = []
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        self._room = _SHARE_OF_MEMORY * memory

    @property
    def recordings(self) -> list[Recording]:
        """The busiest recording for each stored entry, with the busiest of all first."""
        found: dict[str, Recording] = {}
        for recording in sorted(self._recordings.values(), key=lambda r: -r.seconds):
            found.setdefault(recording.blank.identity, recording)
        return list(found.values())

    @contextmanager
    def recording(self) -> Iterator[None]:
        with compiler_lock:
            for site in list(self._unit.sites) if self._unit else ():
                site.forget()
            for site in (site for unit in registry.all_units() for site in unit.sites):
                for specialisation in site.specialisations:
                    if isinstance(specialisation, CompiledSpecialisation):
                        self.watch(site, specialisation)
            observers.append(self)
        try:
            yield
        finally:
            with compiler_lock:
                observers.remove(self)
                while self._undoing:
                    self._undoing.pop()()

    def insists_on(self, site: RegionSite) -> bool:
        return site.rewritten.unit is self._unit

    def watch(self, site: RegionSite, specialisation: CompiledSpecialisation) -> None:
        if specialisation.kernel is None:
            return
        run, classify = (
            specialisation.kernel.run,
            lookup.size_classifier(specialisation.untuned.program),
        )

        def recorded(control: object, *inputs: Any) -> Any:
            recording = self._recording(site, specialisation, classify(*inputs))
            copies = self._copies(recording, inputs)
            started = time.perf_counter()
            result = run(control, *inputs)
            recording.seconds += time.perf_counter() - started
            if copies is not None and result is not None and result[0] >= 0:
                recording.inputs, recording.obstacle = copies, ""
                self._room -= bytes_spanned(copies)
            return result

        specialisation.run_through(recorded)
        self._undoing.append(lambda: specialisation.run_through(run))

    def _recording(
        self, site: RegionSite, specialisation: CompiledSpecialisation, size_class: int
    ) -> Recording:
        key = id(specialisation), size_class
        if key not in self._recordings:
            with self._lock():
                self._recordings.setdefault(key, _described(site, specialisation, size_class))
        return self._recordings[key]

    def _copies(self, recording: Recording, inputs: Sequence[Any]) -> Sequence[Any] | None:
        if not recording.obstacle:
            return None
        if recording.job.traits.is_distributed:
            recording.obstacle = "it is meant for a cluster"
            return None
        if recording.job.has_device_arrays:
            recording.obstacle = "it was given CuPy arrays"
            return None
        try:
            if bytes_spanned(inputs) <= self._room:
                return ArrayCopies(inputs).detach()
        except MemoryError:
            pass
        recording.obstacle = "there is too little memory for a copy of its inputs"
        return None


def _described(
    site: RegionSite, specialisation: CompiledSpecialisation, size_class: int
) -> Recording:
    source, first, job = site.start.source, site.start.statements[0], specialisation.untuned
    blank = Entry(
        function=loop_ids.name_of(source),
        file=os.path.abspath(source.filename),
        source=loop_ids.digest_of(source),
        region=loop_ids.position_in(source, first) or "",
        size_class=size_class,
        hardware=lookup.hardware(job.schedule.threads, has_gpu=job.traits.uses_gpu),
        loops=(),
        options=lookup.options_of(job),
        helpers=loop_ids.helpers_in(specialisation.spans),
    )
    return Recording(
        source, specialisation.spans, job, blank, f"{blank.function}, line {first.lineno}"
    )
