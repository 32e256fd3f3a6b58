"""Gets the machine code for a program, from the disk cache or by compiling it."""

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
from autopar.backends.cpu.kernel import Kernel, optimise, translate
from autopar.backends.cpu.runtime import native_library
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler import cache


@dataclass(frozen=True)
class Job:
    program: ir.Program
    schedule: Schedule
    is_distributed: bool = False  # its parallel loops may run on a cluster
    is_on_gpu: bool = False  # or on a GPU
    has_device_arrays: bool = False  # among its inputs

    @property
    def key(self) -> str:
        """The program has its helpers inlined, so a change to one of them changes this."""
        settings = (self.schedule.structure, self.is_distributed)
        return _digest(
            program_text(self.program), repr((*settings, self.is_on_gpu, self.has_device_arrays))
        )


@dataclass(frozen=True)
class Compiled:
    kernel: Kernel
    saved: list[int]  # the positions of the inputs that may be written before a failure
    saved_for_warnings: list[int]  # and before a check that the kernel can be told to pass
    saved_for_memory: list[int]  # and before an allocation
    offers: dict[Locus, dict[Any, bool]]  # as in `Choices`, and the knobs, which list no options
    remarks: list[tuple[int, str]]
    allocations: list[int]  # the spans at which it makes arrays

    def refused(self, schedule: Schedule) -> list[Locus]:
        """The genes for which the compiler had no place, or which the analysis ruled out."""
        return [
            locus
            for locus, value in schedule.genes.items()
            if locus not in self.offers or value not in (self.offers[locus] or [value])
        ]


def find(job: Job) -> Compiled | None:
    entry = cache.load(job.key)
    return loaded(*entry, job.schedule) if entry else None


def build(job: Job) -> Compiled:
    entry = built(job)
    cache.store(job.key, *entry)
    return loaded(*entry, job.schedule)


def built(job: Job) -> tuple[dict[str, Any], bytes]:
    """What the host must know of the kernel, and its object code."""
    program = cluster_details = gpu_details = None
    if job.is_on_gpu:
        from autopar.targets import cuda

        program, code, notes, gpu_details = cuda.build(job)
    # A kernel's failure is noticed late, when the host may have written to any input.
    is_late = program is not None and any(map(_may_stop, walk(program.body)))
    if program is None:
        program = optimise(job.program, job.schedule)
        code, notes, cluster_details = _machine_code(program, job)
        for span in gpu_details["kept_on_host"] if gpu_details else ():
            program.choices.offers[span, "device"] = {False: True, True: False}
    # Only this machine's own threads can pass a warning.
    is_local = not (is_late or job.is_distributed)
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
        "loops": [note.to_json() for note in notes],
        "cluster": cluster_details,
        "gpu": gpu_details,
        "allocations": sorted({s.span.number for s in walk(program.body) if _is_an_array(s)}),
        "knobs": list(program.choices.knobs),
        "offers": [(*locus, [*found.items()]) for locus, found in program.choices.offers.items()],
        "remarks": list(program.choices.remarks),
    }
    return metadata, code


def source_text(job: Job, kind: str) -> str:
    if kind == "cuda":
        from autopar.targets import cuda

        return cuda.kernels_of(job)
    program = optimise(job.program, job.schedule)
    return program_text(program) if kind == "ir" else translate(program, job.schedule)[0]


def _machine_code(program: ir.Program, job: Job) -> tuple[bytes, list[LoopNote], Any]:
    if job.is_distributed:
        from autopar.targets.cluster import kernel

        return kernel.build(program, job.schedule)
    text, notes = translate(program, job.schedule)
    return jit.compile_object(text), notes, None


def _kernel(code: bytes, loops: list[LoopNote], schedule: Schedule, metadata: Any) -> Kernel:
    if gpu_details := metadata.get("gpu"):
        from autopar.targets import cuda

        return cuda.load(code, loops, schedule, gpu_details)
    if cluster_details := metadata.get("cluster"):
        from autopar.targets.cluster.kernel import ClusterKernel

        return ClusterKernel(code, loops, schedule, cluster_details)
    return Kernel(code, loops, schedule)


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
    if not native_library.installed():
        install_runtime()
    loops = [LoopNote.from_json(fields) for fields in metadata["loops"]]
    knobs = [(span, gene) for span, gene in metadata["knobs"]]
    offers = {(span, gene): dict(options) for span, gene, options in metadata["offers"]}
    kernel = _kernel(code, loops, schedule, metadata)
    kernel.set_knobs(knobs, schedule)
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
    key = _digest("runtime")
    entry = cache.load(key)
    if entry is None:
        entry = {}, jit.compile_object(native_library.runtime_ir())
        cache.store(key, *entry)
    native_library.install(entry[1])
