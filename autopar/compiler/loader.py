"""The loader: makes a callable kernel from a cache entry. It imports no compiler."""

from __future__ import annotations

import hashlib
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autopar.backends.cpu.kernel import Kernel
from autopar.backends.cpu.runtime import native_library
from autopar.backends.llvm import jit
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.compiler import cache
from autopar.compiler.target import target_named

if TYPE_CHECKING:
    from autopar.analysis.ir.decisions import Locus


class Compiled(NamedTuple):
    """A loaded kernel, with what its caller needs for rollback and for tuning."""

    kernel: Kernel
    saved: list[int]  # the positions of the inputs that may be written before a failure
    saved_for_warnings: list[int]  # and before a check that the kernel can be told to pass
    saved_for_memory: list[int]  # and before an allocation
    offers: dict[Locus, dict[Any, bool]]  # see `Decisions`; run-time parameters list none
    remarks: list[tuple[int, str]]
    allocations: list[int]  # the spans at which it makes arrays
    entry: tuple[dict[str, Any], bytes]  # that it was loaded from

    def refused(self, schedule: Schedule) -> list[Locus]:
        """The genes of the schedule that the compiler had no use for, or found illegal."""
        return [
            locus
            for locus, value in schedule.genes.items()
            if locus not in self.offers or value not in (self.offers[locus] or [value])
        ]


def digest(*parts: str) -> str:
    """A cache key for machine code, which also depends on the processor and the versions."""
    platform = (cache.compiler_fingerprint(), jit.host_signature(), sys.version, sys.abiflags)
    # These choose NumPy's inner loops, whose bits a kernel may have checked and then counts on.
    loops = (os.environ.get(f"NPY_{verb}_CPU_FEATURES", "") for verb in ("ENABLE", "DISABLE"))
    return hashlib.sha256(
        "\0".join((*platform, np.__version__, *loops, *parts)).encode()
    ).hexdigest()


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
        (metadata, code),
    )


def install_runtime() -> None:
    """Loads the native runtime library, which is compiled once a machine."""
    key = digest("runtime")
    entry = cache.made_once(key, lambda: ({}, jit.compile_object(native_library.runtime_ir())))
    native_library.install(entry[1])
