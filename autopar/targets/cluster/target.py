"""The cluster target: portable LLVM code whose parallel loops can run in chunks on Dask workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.backends.cpu.kernel import Kernel, optimise, translate
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler.target import Artifact, Job, Target


class ClusterTarget(Target):
    def build(self, job: Job) -> Artifact:
        program = optimise(job.program, job.schedule)
        text, loops, details = _translate(program, job.schedule)
        return Artifact(program, jit.compile_portable(text), loops, details)

    def load(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: Any
    ) -> Kernel:
        from autopar.targets.cluster.kernel import ClusterKernel

        return ClusterKernel(code, loops, schedule, details)

    def source(self, job: Job) -> str:
        return _translate(optimise(job.program, job.schedule), job.schedule)[0]


def _translate(program: ir.Program, schedule: Schedule) -> tuple[str, list[LoopNote], Any]:
    """The LLVM text, what became of the loops, and the details that a `ClusterKernel` needs."""
    from autopar.backends.cluster.codegen import ClusterEntryWriter, RemoteLoops

    remote_loops = RemoteLoops()
    writer = partial(
        ClusterEntryWriter, survey=remote_loops, force_parallel=schedule.force_parallel
    )
    text, notes = translate(program, schedule, writer)
    text = jit.portable_text(text)
    details = {
        "text": text if remote_loops.launches else "",
        "launches": [asdict(launch) for launch in remote_loops.launches],
        "refusals": list(remote_loops.refusals.items()),
    }
    return text, notes, details


TARGET = ClusterTarget()
