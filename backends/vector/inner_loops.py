"""Loop versioning: gives each innermost loop of a planned body its vector and scalar versions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.common.reasons import Code
from autopar.analysis.dependence.graph import Classifier
from autopar.analysis.dependence.query import Conflict, Dependences, Verdict
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.parallel import ParallelFor, ScanPlan
from autopar.analysis.ir.traversal import has_loop, map_bodies
from autopar.backends.parallel.in_order import repeated_if_out_of_range
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.vector.call_strips import in_strips
from autopar.backends.vector.filter_probes import with_probes
from autopar.backends.vector.vectorise import vectorise

SAME_ELEMENT = Code.SCATTERED_UPDATES("iterations update the same element")


class InnerLoops:
    def __init__(self, dependences: Dependences, classify: Classifier) -> None:
        self._dependences, self._classify = dependences, classify

    def vectorised(self, body: Body, *, is_nested: bool) -> Body:
        """`is_nested` says that the statements are inside a loop. Parallel loops are left alone."""
        dependences, result = self._dependences, list[Stmt]()
        for s in body:
            if isinstance(s, ParallelFor):
                result.append(s)
            elif isinstance(s, ir.For) and not has_loop(s.body) and s.plan is LoopKind.COPYING:
                dependences.live_after[s.index] = frozenset()
                result += vectorise(replace(s, plan=None), Verdict(), dependences, is_nested)
            elif isinstance(s, ir.For) and not has_loop(s.body) and not s.plan:
                verdict, array_reductions = self._classify(s)
                # Vector lanes, unlike chunks, have no private copies.
                if array_reductions:
                    verdict = Verdict(Conflict(SAME_ELEMENT, s.span, s.span))
                versions = (
                    in_strips(s, verdict, dependences)
                    or with_probes(s, verdict, dependences)
                    or vectorise(s, verdict, dependences, is_nested)
                )
                sums = [r for r in verdict.recurrences if r.operation == "add"]
                result += repeated_if_out_of_range(versions, s, sums, dependences)
            else:
                inside = is_nested or isinstance(s, ir.For | ir.While)
                result.append(map_bodies(s, partial(self.vectorised, is_nested=inside)))
        return tuple(result)

    def vectorised_scan(self, scan: ScanPlan) -> ScanPlan:
        """The loop that sums up a chunk is a new one, and so has a verdict of its own."""
        *start, loop = scan.summary
        assert isinstance(loop, ir.For)
        if has_loop(loop.body):
            versions = self.vectorised((loop,), is_nested=False)
        else:
            versions = vectorise(loop, self._dependences.verdict(loop), self._dependences, False)
        return replace(scan, summary=(*start, *versions))
