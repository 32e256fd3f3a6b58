"""Strip-mining around library calls: one call for a cache-sized strip, in place of one an element.

For each strip, a loop gathers a call's operands into buffers on the stack, and the library's vector
loop runs over them. Then the loop's own body runs, and loads the results. Gathering has no effect,
so a strip in which anything goes wrong is simply run again, one element at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Assign, Body, Const, Expr, ExternalCall, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, integer, minus, negate, op, plus
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    open_exits,
    reads,
    substituted,
    targets,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.backends.vector.vectorise import VectorPlan, may_be_padded, vectorise

_SCRATCH_BYTES = 24 << 10  # with the loop's own data, about a first-level cache
_GAP = 64  # between buffers, so that NumPy sees no overlap
LONGEST_STRIP, _SHORTEST = 512, 16
_FEWEST_ITERATIONS = 3


def in_strips(loop: ir.For, verdict: Verdict, dependences: Dependences) -> Body | None:
    """None unless the loop has calls whose operands can be computed ahead."""
    if not any(isinstance(s, ExternalCall) for s in loop.body) or open_exits(loop.body):
        return None
    if any(isinstance(s, ir.Allocate) for s in walk(loop.body)):
        return None
    length = minus(loop.stop, loop.start)
    is_recursive = any(isinstance(s, ir.RecursiveFunction) for s in walk(dependences.program.body))
    if is_recursive or (isinstance(length, Const) and length.value < _FEWEST_ITERATIONS):
        return None
    calls = list(_calls_ahead(loop, verdict, dependences))
    while calls and _capacity(calls) < _SHORTEST:
        calls.pop()
    return _Strips(loop, calls, dependences).written(verdict) if calls else None


def _calls_ahead(
    loop: ir.For, verdict: Verdict, dependences: Dependences
) -> Iterator[ExternalCall]:
    varying, overlap = assigned([loop]), dependences.aliasing.may_overlap
    known = {loop.index}  # of the variables that vary, those that can be had ahead
    # A load may go ahead of the stores that follow it, if no other iteration reads those.
    is_doall = verdict.conflict is None and not verdict.private and verdict.guard == TRUE
    written = [] if is_doall else [t.owner for t in memory_accesses(loop.body) if t.writes]
    is_checked = True  # all the checks so far can be made ahead
    for s in loop.body:
        accesses = memory_accesses([s])
        written += [t.owner for t in accesses if t.writes]
        is_known = reads(s) & varying <= known
        if isinstance(s, ExternalCall) and is_known and _takes_strips(s, varying):
            known.update(targets(s))
            yield s
        elif isinstance(s, Assign) and is_known and not s.target.is_cell:
            is_stale = any(overlap(t.owner, other) for t in accesses for other in written)
            known.update([] if is_stale or (accesses and not is_checked) else [s.target])
        elif not (isinstance(s, ir.Check) and is_known):
            is_checked &= not any(map(_guards_loads, walk([s])))


def _guards_loads(s: Stmt) -> bool:
    return isinstance(s, ir.Check) and not s.resumable


def _takes_strips(call: ExternalCall, varying: set[Var]) -> bool:
    """A step other than the size of an item picks a path in the library, so it must stay."""
    pairs = zip((*call.inputs, *call.results), call.steps, strict=False)
    return call.is_elementwise and all(
        step == integer(operand.kind.size) or (step == ZERO and not operand.variables & varying)
        for operand, step in pairs
    )


def _buffered(call: ExternalCall) -> list[Expr]:
    pairs = zip((*call.inputs, *call.results), call.steps, strict=True)
    return [operand for operand, step in pairs if step != ZERO and isinstance(operand, Expr)]


def _numbers(calls: Sequence[ExternalCall]) -> list[Expr]:
    return list(dict.fromkeys(number for call in calls for number in _buffered(call)))


def _capacity(calls: Sequence[ExternalCall]) -> int:
    numbers = _numbers(calls)
    most = (_SCRATCH_BYTES - _GAP * len(numbers)) // sum(n.kind.size for n in numbers)
    return min(most - most % _SHORTEST, LONGEST_STRIP)


class _Strips:
    def __init__(self, loop: ir.For, calls: list[ExternalCall], dependences: Dependences) -> None:
        self._loop, self._calls, self._dependences = loop, calls, dependences
        self._w, self._capacity = StatementBuilder(loop.span), _capacity(calls)
        self._low, self._high = Var("low", ScalarType.I64), Var("high", ScalarType.I64)
        self._is_padded = may_be_padded(loop, dependences)
        self._lane = (minus(loop.index, self._low),)
        owner, data = Var("strip", ScalarType.POINTER), Var("strip_data", ScalarType.POINTER)
        self._w.emit(
            ir.Allocate(owner, data, integer(_SCRATCH_BYTES), False, loop.span, place="scratch")
        )
        dependences.aliasing.note_allocation(owner)
        numbers = _numbers(calls)
        offsets = accumulate((n.kind.size * self._capacity + _GAP for n in numbers), initial=0)
        self._buffers = {
            number: ir.Array(
                "strip",
                number.kind,
                owner,
                op("offset", data, integer(offset)),
                (integer(self._capacity),),
                (integer(number.kind.size),),
            )
            for number, offset in zip(numbers, offsets, strict=False)
        }
        self._body, self._gathered = self._with_results_loaded(), set[Stmt]()

    def written(self, verdict: Verdict) -> Body:
        w, loop, low, high = self._w, self._loop, self._low, self._high
        position = w.cell("position", loop.start)
        with w.forever() as done:
            w.set(low, position)
            w.leave(done, op("le", loop.stop, low))
            w.set(high, plus(low, op("min", minus(loop.stop, low), self._capacity)))
            w.set(position, high)
            with w.block() as following:
                with w.block() as troubled:
                    for calls in self._stages():
                        self._gather(calls, troubled)
                        for call in calls:
                            self._call(call, troubled)
                    body = sliced(self._body, lambda s: s not in self._gathered)
                    rest = replace(loop, start=low, stop=high, body=body)
                    w.emit(
                        *vectorise(
                            rest, verdict, self._dependences, True, is_padded=self._is_padded
                        )
                    )
                    w.emit(ir.Exit(following, w.span))
                w.emit(replace(loop, start=low, stop=high, plan=VectorPlan(is_rare=True)))
        return tuple(w)

    def _stages(self) -> list[list[ExternalCall]]:
        """The calls of a stage need only the results of earlier stages."""
        depth: dict[Var, int] = {}
        stages: list[list[ExternalCall]] = []
        guarded = 0  # a load comes no earlier than the checks before it
        for s in self._loop.body:
            own = max((depth.get(variable, 0) for variable in reads(s)), default=0)
            if _guards_loads(s):
                guarded = max(guarded, own)
            elif memory_accesses([s]):
                own = max(own, guarded)
            elif isinstance(s, ExternalCall) and s in self._calls:
                stages += [[]] * (own == len(stages))
                stages[own].append(s)
                own += 1
            depth.update(dict.fromkeys(targets(s), own))
        return stages

    def _with_results_loaded(self) -> Body:
        body: list[Stmt] = []
        for s in self._loop.body:
            if isinstance(s, ExternalCall) and s in self._calls:
                body += (
                    Assign(r, ir.Load(self._buffers[r], self._lane), s.span) for r in s.results
                )
            else:
                body.append(s)
        quiet = substituted(tuple(body), {call.status: ZERO for call in self._calls})
        return tuple(s for s in quiet if not _always_passes(s))

    def _gather(self, calls: Sequence[ExternalCall], troubled: ir.Label) -> None:
        results = {result for call in self._calls for result in call.results}
        stores = tuple(
            ir.Store(self._buffers[number], self._lane, number, self._loop.span)
            for number in _numbers(calls)
            if number not in results
        )
        if not stores:
            return
        body = (*filter(_has_no_effect, self._body), *stores)
        loads = [
            s
            for s in sliced(body, stores.__contains__)
            if any(t.owner is not stores[0].array.owner for t in memory_accesses([s]))
        ]
        before = body[: body.index(loads[-1])] if loads else ()
        needed = sliced(body, {*stores, *filter(_guards_loads, before)}.__contains__)
        self._gathered.update(s for s in needed if isinstance(s, Assign))
        leaving = tuple(
            ir.If(negate(s.condition), (ir.Exit(troubled, s.span),), (), s.span)
            if isinstance(s, ir.Check)
            else s
            for s in needed
        )
        (loop,) = copied((replace(self._loop, start=self._low, stop=self._high, body=leaving),))
        assert isinstance(loop, ir.For)
        self._w.emit(
            replace(loop, plan=VectorPlan(is_independent=True, hides_length=self._is_padded))
        )

    def _call(self, call: ExternalCall, troubled: ir.Label) -> None:
        inputs = tuple(
            self._buffers[number] if step != ZERO and isinstance(number, Expr) else number
            for number, step in zip(call.inputs, call.steps, strict=False)
        )
        whole = replace(
            call,
            inputs=inputs,
            outputs=tuple(self._buffers[result] for result in call.results),
            results=(),
            lengths=(minus(self._high, self._low),),
            status=replace(call.status),
            cursor=replace(call.cursor),
        )
        self._w.emit(whole)
        statements = list(walk(self._loop.body))
        users = tuple(s for s in statements if call.status in reads(s))
        are_warnings = all(
            isinstance(s, ir.Check) and s.resumable and s in self._loop.body for s in users
        )
        if are_warnings and used(users) <= {call.status} and not any(map(_ends_midway, statements)):
            # It does not matter which element a warning is for.
            self._w.emit(*substituted(users, {call.status: whole.status}))
        elif users:
            self._w.leave(troubled, op("ne", whole.status, ZERO))


def _ends_midway(s: Stmt) -> bool:
    return isinstance(s, ir.RegionExit) or (isinstance(s, ir.Check) and not s.replays)


def _has_no_effect(s: Stmt) -> bool:
    return isinstance(s, ir.Check) or (isinstance(s, Assign) and not s.target.is_cell)


def _always_passes(s: Stmt) -> bool:
    return isinstance(s, ir.Check) and isinstance(s.condition, Const) and bool(s.condition.value)
