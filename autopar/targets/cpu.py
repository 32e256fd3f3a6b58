"""The CPU target: LLVM code that runs on this process's thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autopar.backends.cpu.kernel import Kernel, optimise, translate
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler.target import Artifact, Job, Target


class CpuTarget(Target):
    def build(self, job: Job) -> Artifact:
        program = optimise(job.program, job.schedule)
        text, loops = translate(program, job.schedule)
        return Artifact(program, jit.compile_object(text), loops)

    def load(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: Any
    ) -> Kernel:
        return Kernel(code, loops, schedule)

    def source(self, job: Job) -> str:
        return translate(optimise(job.program, job.schedule), job.schedule)[0]


TARGET = CpuTarget()
