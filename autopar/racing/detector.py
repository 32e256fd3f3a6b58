"""Race detection with shadow memory: runs instrumented loops on copies of what they write."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.host import rng_state
from autopar.backends import pipeline
from autopar.backends.cpu.codegen import entry
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.cpu.runtime import native_library, shadow_memory
from autopar.backends.llvm import jit
from autopar.backends.parallel import race_instrument
from autopar.backends.parallel.buffer_liveness import mark_live_buffers
from autopar.backends.parallel.fork_join import free_dead_results
from autopar.backends.schedule.options import Schedule
from autopar.compiler import loader
from autopar.racing.array_copies import ArrayCopies
from autopar.racing.witnesses import Race, races_in


@dataclass
class DetectorRun:
    """What the watched loops did with one set of inputs."""

    races: list[Race] = field(default_factory=list)
    lengths: dict[ir.Span, int] = field(default_factory=dict)  # of each loop's longest run
    code: int = 0  # the kernel's: negative if it stopped early, as `abi` describes
    is_incomplete: bool = False  # shadow memory ran out, so races may have been missed


class Detector:
    """Detects races in the loops at the given spans. Two `commuting` statements never race."""

    def __init__(
        self, program: ir.Program, spans: Collection[int], commuting: Collection[ir.Stmt] = ()
    ) -> None:
        self._commuting = commuting
        self._written = [program.inputs.index(given) for given in written_inputs(program)]
        # Shadow memory follows one loop at a time, so each level of a nest has a run of its own.
        depths = range(race_instrument.depth_of(program.body, spans))
        levels = (race_instrument.watch(program, spans, depth) for depth in depths)
        self._levels = [(watched, bare_kernel(watched.program)) for watched in levels]

    def run(self, inputs: Sequence[Any]) -> DetectorRun | None:
        """The races for some inputs, which stay as they were; None if the program's guards fail."""
        run = DetectorRun()
        records = [given for given in inputs if isinstance(given, rng_state.RngRecord)]
        for watched, kernel in self._levels:
            copies = _with_copies(inputs, self._written)
            with shadow_memory.Shadow(len(watched.sites), len(watched.loops)) as memory:
                rng_state.Lease(records, is_exclusive=False).open()
                result = kernel.run(None, *copies, memory.address)
            if result is None:
                return None
            run.code, run.is_incomplete = (
                min(run.code, result[0]),
                run.is_incomplete or memory.is_incomplete,
            )
            run.races += races_in(watched, memory.collisions, self._commuting)
            for loop, length in zip(watched.loops, memory.lengths.tolist(), strict=True):
                if length >= 0:
                    run.lengths[loop.span] = max(run.lengths.get(loop.span, 0), length)
        return run


def bare_kernel(program: ir.Program) -> Kernel:
    """Compiles a program with no optimisation and no threads, so its accesses are the source's."""
    schedule = Schedule(threads=1)
    planned = pipeline.plan(program, schedule, (free_dead_results, mark_live_buffers))
    code = jit.compile_object(entry.module_text(program, planned))
    if not native_library.installed():
        loader.install_runtime()
    shadow_memory.install()
    return Kernel(code, (), schedule)


def _with_copies(inputs: Sequence[Any], written: Collection[int]) -> list[Any]:
    """The inputs, with copies in place of the written arrays and of those that overlap them."""
    # A generator's record is of a subclass, and is filled in place before each run.
    arrays = [given if type(given) is np.ndarray else None for given in inputs]
    copies = ArrayCopies(arrays, written).detach()
    return [given if copy is None else copy for given, copy in zip(inputs, copies, strict=True)]
