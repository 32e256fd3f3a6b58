"""The compiler driver: gets a kernel for a job, from the disk cache or from its target."""

from __future__ import annotations

from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.analysis.dataflow.rollback_sets import inputs_to_save
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.traversal import walk
from autopar.backends.cpu.kernel import optimise
from autopar.compiler import cache
from autopar.compiler.loader import Compiled, digest, loaded
from autopar.compiler.target import Job, target_named


def cache_key(job: Job) -> str:
    """The program has its helpers inlined, so a change to one of them changes the key."""
    settings = job.schedule.structure, job.target, job.has_device_arrays
    return digest(program_text(job.program), repr(settings))


def find(job: Job) -> Compiled | None:
    """Loads the job's kernel from the disk cache, if it is there."""
    entry = cache.load(cache_key(job))
    return loaded(*entry, job.schedule) if entry else None


def build(job: Job) -> Compiled:
    """Compiles the job, caches the result and loads it."""
    return loaded(*cache.made_once(cache_key(job), partial(built, job)), job.schedule)


def built(job: Job) -> tuple[dict[str, Any], bytes]:
    """Compiles the job to a cache entry: the metadata that the host needs, and the object code."""
    artifact = target_named(job.target).build(job)
    program = artifact.program
    is_late = artifact.reports_failures_late and any(map(_may_stop, walk(program.body)))
    # Only this machine's own threads can resume after a warning.
    is_local = not (is_late or job.traits.is_distributed)
    stops = {
        "saved": bool if is_late else _fails if is_local else _may_stop,
        "saved_for_warnings": _may_stop,
        "saved_for_memory": _allocates,
    }
    metadata = {
        **{
            name: [program.inputs.index(given) for given in inputs_to_save(program, may_stop)]
            for name, may_stop in stops.items()
        },
        "loops": [note.to_json() for note in artifact.loops],
        "target": job.target,
        "details": artifact.details,
        "allocations": sorted({s.span.number for s in walk(program.body) if _is_an_array(s)}),
        "knobs": list(program.decisions.runtime_params),
        "offers": [(*locus, [*found.items()]) for locus, found in program.decisions.offers.items()],
        "remarks": list(program.decisions.remarks),
    }
    return metadata, artifact.code


def source_text(job: Job, kind: str) -> str:
    """The optimised IR if `kind` is "ir", and else the code of the target with that name."""
    if kind == "ir":
        return program_text(optimise(job.program, job.schedule))
    return target_named(kind).source(job)


def _may_stop(statement: ir.Stmt) -> bool:
    return isinstance(statement, ir.Check | ir.RecursiveFunction)  # which may run out of stack


def _fails(statement: ir.Stmt) -> bool:
    return _may_stop(statement) and not getattr(statement, "resumable", False)


def _allocates(statement: ir.Stmt) -> bool:
    return isinstance(statement, ir.Allocate | ir.Append | ir.Resize)


def _is_an_array(statement: ir.Stmt) -> bool:
    return isinstance(statement, ir.Allocate) and not isinstance(statement.size, ir.Const)
