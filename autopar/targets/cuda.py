"""The CUDA target, with the cost model by which target="auto" chooses it."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache as remembered
from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import Work, count_of, work_of
from autopar.analysis.ir.traversal import walk
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.cuda import device, protocol
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler import cache, guard_codegen
from autopar.compiler.target import Artifact, Job, Target
from autopar.targets import cpu

# The estimate is in nanoseconds. It takes the GPU for a modest one, on a modest bus.
_CORE_INSTRUCTIONS, _GPU_INSTRUCTIONS, _BUS_BYTES = 4, 200, 6
_LAUNCH = 15e3
_CLEAR_GAIN = 3
# What a call must take on the CPU to be worth compiling kernels for, and to load CuPy too.
LONG_WITH_CUPY, _LONG_WITHOUT = 20e6, 500e6


class CudaTarget(Target):
    """The code generator is imported late, as target="auto" asks this class about every job."""

    def build(self, job: Job) -> Artifact:
        from autopar.backends.cuda import kernel

        translation = kernel.translate(job.program, job.schedule)
        program, details = translation.program, translation.details
        if translation.launched or job.has_device_arrays:
            text, loops = kernel.host_code(translation, job.schedule)
            code = jit.compile_object(text)
            return Artifact(program, code, loops, details, reports_failures_late=True)
        on_cpu = cpu.TARGET.build(job)
        # The tuner may still try these loops on the GPU.
        for span, gene in program.decisions.offers:
            if gene == "device":
                on_cpu.program.decisions.offers[span, gene] = {False: True, True: False}
        return replace(on_cpu, details={"reasons": details["reasons"]})

    def load(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: Any
    ) -> Kernel:
        from autopar.backends.cuda.kernel import DeviceKernel, HostKernel

        if "source" not in details:
            return HostKernel(code, loops, schedule, details)
        return DeviceKernel(code, loops, schedule, details, partial(_image, details["source"]))

    def source(self, job: Job) -> str:
        from autopar.backends.cuda import kernel

        return str(kernel.translate(job.program, job.schedule).details["source"])

    def require(self) -> None:
        if missing := device.what_is_missing():
            raise RuntimeError(f'autopar\'s target="cuda" {missing}')

    def is_clearly_better(self, job: Job, inputs: Sequence[Any]) -> bool:
        program, is_loaded = job.program, sys.modules.get("cupy") is not None
        if not (is_loaded or _has_driver()):
            return False

        def amount(work: Work) -> float:
            return guard_codegen.estimator(work, program)(*inputs)

        work = amount(work_of(program.body))
        on_cpu = work / (_CORE_INSTRUCTIONS * job.schedule.threads)
        copied = 2.0 * sum(getattr(given, "nbytes", 0) for given in inputs)
        arrays = (
            e.array for s in walk(program.body) if isinstance(s, ir.RegionExit) for e in s.arrays
        )
        copied += amount(Work({array.shape: array.kind.size for array in arrays}, False))
        at_best = copied / _BUS_BYTES + work / _GPU_INSTRUCTIONS
        is_long = on_cpu > (LONG_WITH_CUPY if is_loaded else _LONG_WITHOUT)
        if not is_long or at_best * _CLEAR_GAIN > on_cpu or device.what_is_missing():
            return False

        from autopar.backends.cuda import kernel

        translation = kernel.translate(program, job.schedule)
        body, loops = translation.program.body, set(translation.launched)
        left = set(walk(body)).difference(walk(loops))
        everything, on_host, launches = (
            amount(count_of(body, counts))
            for counts in (lambda _: True, left.__contains__, loops.__contains__)
        )
        on_gpu = (
            at_best + launches * _LAUNCH + work / _CORE_INSTRUCTIONS * on_host / max(everything, 1)
        )
        return bool(loops) and on_gpu * _CLEAR_GAIN < on_cpu


TARGET = CudaTarget()


@remembered
def _has_driver() -> bool:
    """True if an NVIDIA driver is installed, which is far quicker to test than importing CuPy."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _image(kernels: str, architecture: int) -> bytes:
    """The device code for one architecture, from the disk cache or from NVRTC."""
    parts = (
        device.prelude(),
        kernels,
        *device.OPTIONS,
        device.compiler_version(),
        str(architecture),
    )
    key = hashlib.sha256("\0".join(parts).encode()).hexdigest()
    if entry := cache.load(key):
        return entry[1]
    image = device.compile_for(kernels, architecture)
    cache.store(key, {}, image)
    return image


def translation_unit(regions: Sequence[str]) -> str:
    """One text for the kernels of several regions, whose names must then differ."""
    prefix = protocol.KERNEL_PREFIX
    renamed = (text.replace(prefix, f"region{k}_kernel") for k, text in enumerate(regions))
    return "\n".join([device.prelude(), *renamed])
