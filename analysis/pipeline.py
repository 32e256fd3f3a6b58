"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.dataflow.rollback_sets import with_reads_noted, written_inputs
from autopar.analysis.ir.algebra import disjoint, op
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.traversal import substituted
from autopar.analysis.ir.verify import InvalidProgram, verify
from autopar.analysis.lowering.core.refusals import ReadOnly
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.passes.dead_code import remove_dead_code
from autopar.analysis.passes.simplify import simplify
from autopar.analysis.passes.specialise_trips import fix_short_lengths
from autopar.analysis.passes.unroll import unroll

_MAX_PEELS = 3


def clean(program: ir.Program, assumptions: Assumptions | None = None) -> ir.Program:
    return remove_dead_code(simplify(program, assumptions))


def specialise(lowered: Lowered, *, exact: bool, hoists_checks: bool) -> ir.Program:
    """The passes that look at this call's inputs. Their result keys the cache."""
    assumptions = lowered.inputs.assumptions
    inputs = tuple(lowered.inputs.native.values())
    program = ir.Program(
        inputs, tuple(assumptions.conditions), lowered.body, exact, lowered.reads_fp_flags
    )
    verify(program)
    program = with_reads_noted(program)
    assuming = assumptions if hoists_checks else None
    program = clean(replace(program, body=substituted(program.body, assumptions.equalities)))
    program = clean(program, assuming)
    if assuming:
        fix_short_lengths(program, assuming)
    program = clean(unroll(clean(program, assuming)), assuming)
    program = clean(program, assuming)
    assume_separate_memory(program, lowered)
    if not all(map(assumptions.sample, assumptions.conditions)):
        raise InvalidProgram("an assumption fails for the very inputs that it was made for")
    return replace(program, assumptions=tuple(assumptions.conditions))


def optimise(program: ir.Program) -> ir.Program:
    """The passes that only a compile needs, and that suit every target."""
    # Imported here so that a start from the disk cache never loads ISL.
    from autopar.analysis.passes import (
        append_to_store,
        contraction,
        copy_elision,
        double_buffers,
        forward_substitution,
        fusion,
        induction,
        interchange,
        scalar_replacement,
        strength_reduction,
        zero_fill,
    )

    for _ in range(_MAX_PEELS):
        peeled = induction.peel(program)
        if peeled is None:
            break
        program = clean(clean(peeled))
    for transform in (
        strength_reduction.cheapen,
        induction.close_counters,
        copy_elision.elide_copies,
        append_to_store.reserve_grids,
        append_to_store.reserve_rows,
        append_to_store.reserve_grids,
        scalar_replacement.reserve_lists,
        zero_fill.clear_explicitly,
        forward_substitution.split_updates,
        forward_substitution.inline_temporaries,
        double_buffers.double_buffer,
        fusion.fuse,
        contraction.contract,
        induction.share_cells,
        interchange.accumulate_in_place,
        interchange.interchange,
    ):
        program = apply(transform, program)
    turned = apply(interchange.bring_parallel_loops_out, program)
    if program_text(turned) != program_text(program):
        # Nests that stepped through all of memory can now share their outer loops.
        for transform in (interchange.interchange, fusion.fuse, contraction.contract):
            turned = apply(transform, turned)
    return turned


def finish(program: ir.Program) -> ir.Program:
    """The passes that come after a target has restructured the loops, as they obscure a nest."""
    from autopar.analysis.passes import interchange, range_guard, scalar_replacement

    program = clean(scalar_replacement.use_registers(interchange.collapse(clean(program))))
    return apply(range_guard.check_products, program)


def apply(transform: Callable[[ir.Program], ir.Program], program: ir.Program) -> ir.Program:
    changed = transform(program)
    return changed if program_text(changed) == program_text(program) else clean(changed)


def assume_separate_memory(program: ir.Program, lowered: Lowered) -> None:
    """The passes took each input that is written to be apart from those that it now is."""
    aliasing, assumptions = Aliasing(program), lowered.inputs.assumptions
    natives = lowered.inputs.native.items()
    paths = {g.array.owner: path for path, g in natives if isinstance(g, ir.ArrayInput)}
    for given in written_inputs(program):
        array = given.array
        is_plain = op("and", given.writeable, lowered.inputs.unaliased[array.owner])
        if not assumptions.decide(is_plain):
            lowered.inputs.guard(f"not {lowered.inputs.constant(_is_plain)}({paths[array.owner]})")
            raise ReadOnly(f"`{array.name}` is read-only, or its elements overlap one another")
        for other in aliasing.inputs:
            if not aliasing.may_overlap(array.owner, other.array.owner):
                assumptions.assume(
                    disjoint(*sorted((array, other.array), key=lambda a: a.owner.key))
                )


def _is_plain(array: np.ndarray[Any, Any]) -> bool:
    """CuPy's arrays have no flag for being read-only."""
    return bool(getattr(array.flags, "writeable", True) and array.flags.forc)
