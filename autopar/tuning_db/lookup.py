"""Schedule lookup: the tuned schedule for a region, its size class and this machine."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import work_of
from autopar.analysis.ir.decisions import Locus
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.source.functions import FunctionSource
from autopar.analysis.source.regions import RegionStart
from autopar.backends.cuda import device
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import Schedule
from autopar.compiler import driver, loader
from autopar.compiler.target import Job
from autopar.tuning_db import loop_ids, store
from autopar.tuning_db.file_format import Damaged, Entry, Hardware

# An entry also serves the classes on either side of its own.
_REACH = 1


def apply(
    start: RegionStart, lowered: Lowered, job: Job, inputs: Sequence[Any]
) -> tuple[Job, loader.Compiled | None]:
    """The job with its tuned schedule, if any, and the kernel compiled to check that schedule."""
    entry = None if job.traits.is_distributed else _entry_for(start, lowered, job, inputs)
    if entry:
        genes = genes_of(entry, lowered.spans)
        tuned = replace(job, schedule=with_genes(job.schedule, genes))
        try:
            compiled = driver.find(tuned) or driver.build(tuned)
        except RecursionError:
            raise
        except Exception as error:
            _ignore(entry, f"it does not compile ({error!r})")
        else:
            refused = [locus for locus in compiled.refused(tuned.schedule) if locus in genes]
            if not refused:
                return tuned, compiled
            # The other arithmetic allows other transforms, so nothing is amiss with its entry.
            if not _has_other_arithmetic(entry, job):
                span, gene = lowered.spans[refused[0][0]], refused[0][1]
                _ignore(entry, f"{gene}={genes[refused[0]]} is not legal for line {span.line}")
    return job, None


def with_genes(schedule: Schedule, genes: Mapping[Locus, Any]) -> Schedule:
    for (span, gene), value in genes.items():
        schedule = schedule.with_genes(span, **{gene: value})
    return schedule


def genes_of(entry: Entry, spans: Sequence[ir.Span]) -> dict[Locus, Any]:
    """The entry's genes for the loops among these spans."""
    numbers = {loop_ids.position_of(span): span.number for span in spans}
    return {
        (numbers[loop.position], gene): value
        for loop in entry.loops
        if loop.position in numbers
        for gene, value in loop.genes.items()
    }


def hardware(threads: int, *, has_gpu: bool = False) -> Hardware:
    """This machine as entries describe it. The GPU counts only for a region that uses it."""
    gpu = (
        "" if not has_gpu else "none" if device.what_is_missing() else f"sm_{device.architecture()}"
    )
    return Hardware(f"{platform.machine()} {jit.processor_name()}", threads, gpu)


def options_of(job: Job) -> dict[str, Any]:
    """The job's options as entries store them. No "exact" means `exact=False`."""
    options = {"exact": job.program.exact, "parallel": job.schedule.force_parallel and "always"}
    return {name: value for name, value in options.items() if value}


def _has_other_arithmetic(entry: Entry, job: Job) -> bool:
    return bool(entry.options.get("exact")) != job.program.exact


def _is_for(entry: Entry, job: Job) -> bool:
    """True if the entry suits the job's machine and options. `exact` plays no part."""
    is_for_machine = entry.hardware == hardware(job.schedule.threads, has_gpu=job.traits.uses_gpu)
    return is_for_machine and {**entry.options, "exact": None} == {**options_of(job), "exact": None}


def size_source(program: ir.Program, names: Sequence[str]) -> str:
    """Python for a call's size class: the bits in the count of its elements and loop bounds."""
    lengths = (length for term in work_of(program.body).terms for length in term)
    bounds = {variable for length in lengths for variable in length.variables}
    terms = [
        f"{name}.size" if isinstance(given, ir.ArrayInput) else f"abs(int({name}))"
        for name, given in zip(names, program.inputs, strict=True)
        if isinstance(given, ir.ArrayInput)
        or (given.variable in bounds and given.variable.kind.is_integer)
    ]
    return f"({' + '.join(terms) or 0}).bit_length()"


def size_classifier(program: ir.Program) -> Callable[..., int]:
    names = [f"n{k}" for k in range(len(program.inputs))]
    classify: Callable[..., int] = eval(f"lambda {', '.join(names)}: {size_source(program, names)}")
    return classify


def is_outdated(entry: Entry, source: FunctionSource) -> bool:
    """True if the entry is for an earlier text of this function. Lambdas cannot be told apart."""
    return (
        entry.function == loop_ids.name_of(source)
        and not entry.function.endswith(">")
        and entry.file in (os.path.abspath(source.filename), os.path.basename(source.filename))
        and entry.source != loop_ids.digest_of(source)
    )


def take_up(path: Path, *, any_hardware: bool, threads: int) -> list[Entry]:
    """Reads an exported file. With `any_hardware`, relabels its entries for this machine."""
    try:
        entries = store.read(path)
    except Damaged as damage:
        raise ValueError(f"{path} is not a file of schedules: {damage}") from None
    if not any_hardware:
        return entries
    pairs = [
        (e, replace(e, hardware=hardware(threads, has_gpu=bool(e.hardware.gpu)))) for e in entries
    ]
    # One that was tuned here comes last, and so prevails.
    return [new for old, new in sorted(pairs, key=lambda pair: pair[0] == pair[1])]


def _entry_for(
    start: RegionStart, lowered: Lowered, job: Job, inputs: Sequence[Any]
) -> Entry | None:
    """The best entry for these inputs. Adds a guard against sizes that call for another."""
    source = start.source
    named = store.entries(loop_ids.name_of(source))
    if not named:
        return None
    digest = loop_ids.digest_of(source)
    current = [entry for entry in named if entry.source == digest]
    if not current and (old := next((e for e in named if is_outdated(e, source)), None)):
        _ignore(old, "the function has changed since it was tuned")
    suited = [e for e in current if _is_for(e, job) and _fits(e, start, lowered)]
    # Later ones prevail: the nearer class, this arithmetic, and then this very region.
    region = loop_ids.position_in(source, start.statements[0])
    by_class = {
        entry.size_class + sign * distance: entry
        for distance in range(_REACH, -1, -1)
        for entry in sorted(
            suited, key=lambda e: (not _has_other_arithmetic(e, job), e.region == region)
        )
        for sign in (-1, 1)
    }
    if not by_class:
        return None
    entry = by_class.get(size_classifier(job.program)(*inputs))
    classes = frozenset(c for c, other in by_class.items() if entry in (None, other))
    size = size_source(job.program, list(lowered.inputs.native))
    lowered.inputs.guard(f"{size} {'in' if entry else 'not in'} {lowered.inputs.constant(classes)}")
    return entry


def _fits(entry: Entry, start: RegionStart, lowered: Lowered) -> bool:
    """True if the entry has genes for this region's loops, which it finds by position."""
    positions = set(loop_ids.positions_of(start.source).values())
    for loop in entry.loops:
        if loop.position.partition(" > ")[0].removeprefix("value of ") not in positions:
            _ignore(entry, f"the function has no {loop.position!r}")
            return False
    region = loop_ids.position_in(start.source, start.statements[0])
    if entry.region != region and not genes_of(entry, lowered.spans):
        return False
    for name, digest in loop_ids.helpers_in(lowered.spans).items():
        if entry.helpers.get(name, digest) != digest:
            _ignore(entry, f"{name} has changed since it was tuned")
            return False
    return bool(genes_of(entry, lowered.spans))


def _ignore(entry: Entry, reason: str) -> None:
    advice = "Tune it again, or use `autopar cache clear`."
    store.warn_once(f"a tuned schedule of {entry.function}", f"{reason}. {advice}")
