"""The pass order, for every target. `clean_up` follows each pass that changes the program."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.verify import verify
from autopar.analysis.passes.append_to_store import reserve_grids, reserve_lists, reserve_rows
from autopar.analysis.passes.collapse import collapse
from autopar.analysis.passes.contraction import contract_arrays
from autopar.analysis.passes.copy_elision import elide_copies
from autopar.analysis.passes.double_buffers import double_buffer
from autopar.analysis.passes.forward_substitution import split_updates, substitute_temporaries
from autopar.analysis.passes.fusion import fuse
from autopar.analysis.passes.induction import coalesce_cells, peel, substitute_inductions
from autopar.analysis.passes.interchange import (
    accumulate_in_place,
    interchange,
    move_parallel_loops_out,
    move_serial_loops_in,
)
from autopar.analysis.passes.invariant_branches import hoist_branches
from autopar.analysis.passes.manager import Entry, Pass, PassContext, PassManager
from autopar.analysis.passes.range_guard import guard_ranges
from autopar.analysis.passes.scalar_replacement import replace_scalars
from autopar.analysis.passes.strength_reduction import reduce_strength
from autopar.analysis.passes.zero_fill import fill_zeros
from autopar.analysis.pipeline import clean_up
from autopar.backends.loops.distribute import distribute
from autopar.backends.loops.heuristics import tile
from autopar.backends.loops.hoist_exits import hoist_exits
from autopar.backends.loops.outer_vectorise import vectorise_outer
from autopar.backends.loops.register_tile import interleave_recurrences, tile_registers
from autopar.backends.loops.stage_array import pack, transpose
from autopar.backends.loops.task_parallel import group_tasks
from autopar.backends.parallel.buffer_liveness import mark_live_buffers
from autopar.backends.parallel.fork_join import free_dead_results
from autopar.backends.parallel.stack_allocation import allocate_on_stack
from autopar.backends.plan import Plan, PlanningContext, parallelise
from autopar.backends.schedule.options import Schedule

Passes = tuple[Entry[PassContext], ...]

# fmt: off
EARLY_PASSES: Passes = (
    Pass(peel, repeats=3, if_changed=(clean_up,)), reduce_strength, substitute_inductions,
    hoist_branches, elide_copies,
    reserve_grids, reserve_rows, reserve_grids, reserve_lists, fill_zeros,
    split_updates, substitute_temporaries, double_buffer, fuse, contract_arrays,
    coalesce_cells, accumulate_in_place, interchange,
    # Nests that stepped through all of memory can then share their outer loops.
    Pass(move_parallel_loops_out, if_changed=(interchange, fuse, contract_arrays)),
)
# These obscure a nest, so they follow the passes that restructure one.
LATE_PASSES: Passes = (collapse, replace_scalars, guard_ranges)

CPU_PASSES: Passes = (
    hoist_exits, *EARLY_PASSES,
    transpose, vectorise_outer, pack,
    Pass(tile, if_changed=(clean_up,)), tile_registers, group_tasks,
    *LATE_PASSES,
    distribute, interleave_recurrences,
)
CUDA_PASSES: Passes = (*EARLY_PASSES, move_serial_loops_in, *LATE_PASSES)

# What the host runs, for any target: threads and vectors, then the reuse of memory.
PLANNING_PASSES: tuple[Entry[PlanningContext], ...] = (
    Pass(parallelise, is_planning=True),
    Pass(free_dead_results, is_planning=True),
    Pass(allocate_on_stack, is_planning=True),
    Pass(mark_live_buffers, is_planning=True),
)
# fmt: on


def optimise(
    program: ir.Program,
    schedule: Schedule,
    passes: Iterable[Entry[PassContext]] = CPU_PASSES,
    *,
    has_runtime_params: bool = True,
) -> ir.Program:
    """`has_runtime_params` says that the target's kernels can read numeric genes when they run."""
    decisions = Decisions(
        schedule.genes, explores=schedule.explores, has_runtime_params=has_runtime_params
    )
    program = replace(program, decisions=decisions)
    context = PassContext(program, force_parallel=schedule.force_parallel)
    program = PassManager(context, clean_up).run(passes)
    verify(program)
    return program


def plan(
    program: ir.Program,
    schedule: Schedule,
    passes: Iterable[Entry[PlanningContext]] = PLANNING_PASSES,
) -> Plan:
    context = PlanningContext(program, force_parallel=schedule.force_parallel)
    planned = PassManager(context).run(passes)
    return Plan(planned.body, context.dependences, context.notes)
