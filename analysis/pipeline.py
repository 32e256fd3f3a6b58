"""Specialisation: the passes that look at one call's inputs. Their result keys the cache."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.dataflow.cost import array_operations
from autopar.analysis.dataflow.rollback_sets import with_reads_noted, written_inputs
from autopar.analysis.ir.algebra import disjoint, op
from autopar.analysis.ir.traversal import substituted
from autopar.analysis.ir.verify import InvalidProgram, verify
from autopar.analysis.lowering.core.refusals import ReadOnly
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.passes.dead_code import remove_dead_code
from autopar.analysis.passes.manager import Entry, Pass, PassContext, PassManager
from autopar.analysis.passes.simplify import simplify
from autopar.analysis.passes.specialise_flags import with_flags_fixed
from autopar.analysis.passes.specialise_trips import fix_short_lengths
from autopar.analysis.passes.unroll import unroll

_DWARFS_A_CALL = 5000  # simple instructions


class SpecialisingContext(PassContext):
    """With `hoists_checks`, a check that these inputs are sure to pass becomes a guard."""

    def __init__(self, program: ir.Program, assumptions: Assumptions, hoists_checks: bool) -> None:
        super().__init__(program)
        self.assumptions, self.hoists_checks = assumptions, hoists_checks


def clean_up(program: ir.Program, context: PassContext) -> ir.Program:
    return remove_dead_code(simplify(program))


def note_reads(program: ir.Program, context: PassContext) -> ir.Program:
    return with_reads_noted(program)


def bind_known_values(program: ir.Program, context: SpecialisingContext) -> ir.Program:
    body = (
        with_flags_fixed(program.body, context.assumptions)
        if context.hoists_checks
        else program.body
    )
    return replace(program, body=substituted(body, context.assumptions.equalities))


def hoist_checks(program: ir.Program, context: SpecialisingContext) -> ir.Program:
    assumptions = context.assumptions if context.hoists_checks else None
    return remove_dead_code(simplify(program, assumptions))


def specialise_trip_counts(program: ir.Program, context: SpecialisingContext) -> ir.Program:
    if context.hoists_checks:
        fix_short_lengths(program, context.assumptions)
    return hoist_checks(program, context)


SPECIALISING_PASSES: tuple[Entry[SpecialisingContext], ...] = (
    *(note_reads, bind_known_values, clean_up),
    *(hoist_checks, specialise_trip_counts, unroll, Pass(hoist_checks, repeats=2)),
)


def specialise(lowered: Lowered, *, exact: bool, hoists_checks: bool) -> ir.Program:
    assumptions = lowered.inputs.assumptions
    inputs = tuple(lowered.inputs.native.values())
    program = ir.Program(
        inputs, tuple(assumptions.conditions), lowered.body, exact, lowered.reads_fp_flags
    )
    verify(program)
    context = SpecialisingContext(program, assumptions, hoists_checks)
    program = PassManager(context).run(SPECIALISING_PASSES)
    assume_separate_memory(program, lowered)
    if not all(map(assumptions.sample, assumptions.conditions)):
        raise InvalidProgram("an assumption fails for the very inputs that it was made for")
    is_coarse = _is_coarse(program, assumptions)
    return replace(program, assumptions=tuple(assumptions.conditions), is_coarse=is_coarse)


def _is_coarse(program: ir.Program, assumptions: Assumptions) -> bool:
    """Only a hint. On shorter arrays the kernel pays for a call at each operation."""
    repeated = [s for s in program.body if not (isinstance(s, ir.For) and s.from_numpy)]
    count, work = (each.at(assumptions.sample) for each in array_operations(repeated))
    return work > _DWARFS_A_CALL * count > 0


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
