"""Trip count specialisation: compiles in the length of a short loop inside much work.

An inner one can then be unrolled, and an outer one can leave the threads to a longer loop. Any
other size stays an argument, so that a new shape needs no compile.
"""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.dataflow.cost import FEW_ITERATIONS, work_of
from autopar.analysis.ir.algebra import integer, minus
from autopar.analysis.ir.traversal import has_loop
from autopar.analysis.passes.unroll import limits_of

_MUCH_WORK = 1e6


def fix_short_lengths(program: ir.Program, assumptions: Assumptions) -> None:
    """Adds the lengths to the assumptions, from which the next simplification takes them."""
    for nest in program.body:
        work = work_of([nest]).at(assumptions.sample)
        for loop, most in limits_of((nest,)) if work > _MUCH_WORK else ():
            length = minus(loop.stop, loop.start)
            sample = assumptions.sample(length) if _is_an_axis(length, program) else None
            if sample and 0 < sample <= (FEW_ITERATIONS if has_loop(loop.body) else most):
                assumptions.equate(length, integer(sample))


def _is_an_axis(length: ir.Expr, program: ir.Program) -> bool:
    """A number of steps or the like is too apt to change from call to call."""
    return any(isinstance(g, ir.ArrayInput) and length in g.array.shape for g in program.inputs)
