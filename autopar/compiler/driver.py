"""The compiler driver: gets a kernel for a job, from the disk cache or from its target."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.rollback_sets import inputs_to_save
from autopar.analysis.ir.decisions import Locus
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.traversal import walk
from autopar.backends.cpu.kernel import Kernel, optimise
from autopar.backends.cpu.runtime import native_library
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler import cache
from autopar.compiler.target import Job, target_named


@dataclass(frozen=True)
class Compiled:
    """A loaded kernel, with what its caller needs for rollback and for tuning."""

    kernel: Kernel
    saved: list[int]  # the positions of the inputs that may be written before a failure
    saved_for_warnings: list[int]  # and before a check that the kernel can be told to pass
    saved_for_memory: list[int]  # and before an allocation
    offers: dict[Locus, dict[Any, bool]]  # see `Decisions`; run-time parameters list none
    remarks: list[tuple[int, str]]
    allocations: list[int]  # the spans at which it makes arrays

    def refused(self, schedule: Schedule) -> list[Locus]:
        """The genes of the schedule that the compiler had no use for, or found illegal."""
        return [
            locus
            for locus, value in schedule.genes.items()
            if locus not in self.offers or value not in (self.offers[locus] or [value])
        ]


def cache_key(job: Job) -> str:
    """The program has its helpers inlined, so a change to one of them changes the key."""
    settings = job.schedule.structure, job.target, job.has_device_arrays
    return _digest(program_text(job.program), repr(settings))


def find(job: Job) -> Compiled | None:
    """Loads the job's kernel from the disk cache, if it is there."""
    entry = cache.load(cache_key(job))
    return loaded(*entry, job.schedule) if entry else None


def build(job: Job) -> Compiled:
    """Compiles the job, caches the result and loads it."""
    entry = built(job)
    cache.store(cache_key(job), *entry)
    return loaded(*entry, job.schedule)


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


def _digest(*parts: str) -> str:
    platform = (cache.compiler_fingerprint(), jit.host_signature(), sys.version, sys.abiflags)
    return hashlib.sha256("\0".join((*platform, np.__version__, *parts)).encode()).hexdigest()


def loaded(metadata: dict[str, Any], code: bytes, schedule: Schedule) -> Compiled:
    """Loads a cache entry as a callable kernel."""
    if not native_library.installed():
        install_runtime()
    loops = [LoopNote.from_json(fields) for fields in metadata["loops"]]
    knobs = [(span, gene) for span, gene in metadata["knobs"]]
    offers = {(span, gene): dict(options) for span, gene, options in metadata["offers"]}
    kernel = target_named(metadata["target"]).load(code, loops, schedule, metadata["details"])
    kernel.set_runtime_params(knobs, schedule)
    return Compiled(
        kernel,
        metadata["saved"],
        metadata["saved_for_warnings"],
        metadata["saved_for_memory"],
        offers | {locus: {} for locus in knobs},
        [(span, remark) for span, remark in metadata["remarks"]],
        metadata["allocations"],
    )


def install_runtime() -> None:
    """Loads the native runtime library, which is compiled once a machine."""
    key = _digest("runtime")
    entry = cache.load(key)
    if entry is None:
        entry = {}, jit.compile_object(native_library.runtime_ir())
        cache.store(key, *entry)
    native_library.install(entry[1])
