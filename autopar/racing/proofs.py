"""Static proof of race freedom, so that a call may go to Numba's own parallel code.

The code is only simplified. Any other pass could remove a write that Numba still makes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir.traversal import rewrite, walk
from autopar.analysis.lowering.core.refusals import TooLarge
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.passes.simplify import simplify
from autopar.backends.parallel.race_instrument import without_markers
from autopar.racing.detector import bare_kernel
from autopar.racing.jitted_calls import CallAnalysis
from autopar.racing.numba_lowering import Notes


class Prover(CallAnalysis[bool]):
    def refused(self, reason: str) -> bool:
        return False

    def prepare(
        self, program: ir.Program, lowered: Lowered, notes: Notes
    ) -> Callable[..., bool | None]:
        if lowered.inputs.tables or lowered.inputs.rng_records:
            raise TooLarge("looking at its arguments would take too long")
        assumptions = lowered.inputs.assumptions
        program = simplify(replace(program, body=rewrite(program.body, without_markers)), None)
        dependences, nodes = Dependences(program), notes.nodes

        def is_safe(s: ir.Stmt) -> bool:
            if isinstance(s, ir.Check):  # past one that always replays, nothing was lowered
                is_certain = isinstance(s.condition, ir.Const)
                return not (is_certain and s.replays)
            if not (isinstance(s, ir.For) and s.span.node in nodes):
                return True
            verdict = dependences.verdict(s)
            needs_help = verdict.private or verdict.appended or verdict.is_search
            return not (verdict.conflict or needs_help) and bool(assumptions.decide(verdict.guard))

        is_known = not (notes.misuses_a_variable or any(loop.obstacle for loop in notes.loops))
        is_proved = is_known and all(map(is_safe, walk(program.body)))
        ending = ir.RegionExit(0, (), (), lowered.spans[0])
        guards = replace(program, assumptions=tuple(assumptions.conditions), body=(ending,))
        run = bare_kernel(guards).run
        return lambda *inputs: None if run(None, *inputs) is None else is_proved
