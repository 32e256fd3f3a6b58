"""Probing of filters: vector lanes find the stretches that add nothing, and those are skipped.

Appending goes one element at a time. After each probe that finds something, twice as many elements
are appended before the next, so a filter that keeps much pays next to nothing for probes.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Assign, Body, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, cast, integer, minus, op, plus, select, times
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.operations import may_raise_flags
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import assigned, copied, reads
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.interchange import jumps
from autopar.backends.vector.vectorise import VectorPlan

_PROBE, _LONGEST_RUN = 32, 4096
_CHEAP_TEST = 16


def with_probes(loop: ir.For, verdict: Verdict, dependences: Dependences) -> Body | None:
    """None unless it is a selection by mask whose test suits vector lanes."""
    if not (loop.from_numpy and verdict.appended and verdict.guard == TRUE) or verdict.conflict:
        return None
    *steps, branch = loop.body
    if not isinstance(branch, ir.If) or branch.otherwise:
        return None
    values = [s.value for s in steps if isinstance(s, Assign)]
    if len(values) < len(steps) or any(v.is_cell for s in steps for v in reads(s) | assigned([s])):
        return None
    hits, before = Var("hits", ScalarType.I64, "cell"), Var("hits", ScalarType.I64)
    count = Assign(hits, op("add", before, cast(branch.condition, ScalarType.I64)), loop.span)
    test = sliced((*steps, Assign(before, hits, loop.span), count), {count}.__contains__)
    skipped = (value for s, value in zip(steps, values, strict=True) if s not in test)
    varying = assigned(loop.body)
    if (
        (dependences.program.reads_fp_flags and any(map(may_raise_flags, skipped)))
        or sum(map(cost_of, test)) > _CHEAP_TEST
        or any(
            not t.array or jumps(t, loop.index) or any(i.variables & varying for i in t.indices)
            for t in memory_accesses(test)
        )
    ):
        return None
    w = StatementBuilder(loop.span)
    position, run = w.cell("position", loop.start), w.cell("run", integer(_PROBE))
    low, high, length = (Var(name, ScalarType.I64) for name in ("low", "high", "run"))
    with w.forever() as done:
        w.set(low, position)
        w.leave(done, op("le", loop.stop, low))
        w.set(hits, integer(1))
        left = minus(loop.stop, low)
        with w.when(op("le", _PROBE, left)):
            w.set(hits, ZERO)
            (probe,) = copied((replace(loop, start=low, stop=plus(low, _PROBE), body=test),))
            assert isinstance(probe, ir.For)
            w.emit(replace(probe, plan=VectorPlan(is_independent=True)))
        is_empty = op("eq", w.read(hits), ZERO)
        w.set(length, run)
        w.set(high, plus(low, select(is_empty, integer(_PROBE), op("min", left, length))))
        w.set(position, high)
        w.set(run, select(is_empty, integer(_PROBE), op("min", times(length, 2), _LONGEST_RUN)))
        with w.when(op("not", is_empty)):
            w.emit(replace(loop, start=low, stop=high, plan=VectorPlan(is_rare=True)))
    return tuple(w)
