"""Loop distribution: splits a serial loop, so that the work that needs no order is parallel.

Each statement gets a *stage*, which is never before that of a statement that it must follow,
whether in its own iteration or in an earlier one. Each stage then becomes a loop, and the values
that a later one needs wait in arrays. That alone keeps the answer: whether a stage may use threads
is for the planner to prove afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field, replace
from itertools import combinations_with_replacement

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.cost import cost_of, work_of
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.affine import AffineQuery, LoopAccess, TooHard
from autopar.analysis.dependence.query import Dependences, accesses_in, are_interleaved
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, integer, minus, negate, op, plus, times
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    copied,
    in_order,
    map_bodies,
    open_exits,
    rewrite,
    rewrite_top_down,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext
from autopar.backends.schedule.builder import IrBuilder
from autopar.backends.schedule.loop_kinds import LoopKind

# The stages take turns over so many iterations, which bounds the memory for what waits.
_WINDOW, _FORCED_WINDOW = 1 << 16, 1 << 10
_MOST_STEPS, _MOST_STAGES, _MOST_QUERIES = 200, 4, 400
_A_WAITING_VALUE = 12  # in simple instructions: what it costs to hand one to another core
_CHEAP = 2  # a step that costs no more than this is done again instead
_INDIVISIBLE = (
    ir.RegionExit | ir.RecursiveFunction | ir.RngOp | ir.ExternalCall
)  # an RNG plan parallelises a loop that draws


@dataclass(eq=False)
class _Atom:
    """A statement that is not divided."""

    statement: Stmt
    conditions: tuple[Expr, ...]  # of the branches around it
    defines: set[Var]
    uses: set[Var]
    accesses: list[LoopAccess]
    may_fail: bool
    # The steps that must not be in a later stage, and whether one is of an earlier iteration.
    after: dict[_Atom, bool] = field(default_factory=dict)
    stage: int = 0  # even if the step needs nothing of another iteration in it

    def follows(self, other: _Atom, *, is_carried: bool = False) -> None:
        self.after[other] = is_carried or self.after.get(other, False)


class _OverBudget(Exception):
    pass


def distribute(program: ir.Program, context: PassContext) -> ir.Program:
    """Splits those that are serial, where the schedule asks for it."""
    dependences, decisions = context.dependences, program.decisions
    if not any(decisions.is_asked(s.span, "split") for s in walk(program.body)):
        return program

    def divided(s: Stmt) -> Body | None:
        if isinstance(s, ir.RecursiveFunction) or getattr(s, "plan", None):
            return (s,)
        if isinstance(s, ir.For) and decisions.is_asked(s.span, "split"):
            if not graph.node_of(s, dependences).is_serial:
                return (s,)
            stages = _split(s, dependences, context.force_parallel)
            if stages and decisions.allows(s.span, "split", False):
                return stages
        return None

    return replace(program, body=rewrite_top_down(program.body, divided))


def _split(loop: ir.For, dependences: Dependences, force_parallel: bool) -> Body | None:
    if open_exits(loop.body) or any(isinstance(s, _INDIVISIBLE) for s in walk(loop.body)):
        return None
    body = _without_skips(loop.body)
    steps = list(_steps_in(body, ()))
    if len(steps) > _MOST_STEPS:
        return None
    try:
        _Ordering(loop, dependences).connect(steps)
    except _OverBudget:
        return None
    _assign_stages(steps)
    stages = _Partitions(replace(loop, body=body), steps, dependences)
    return stages.written(force_parallel) if stages.are_worthwhile(force_parallel) else None


def _without_skips(body: Body) -> Body:
    """Turns `if condition: continue` into a branch around the rest, which can be divided."""

    def branching(statements: Body, end: ir.Label) -> Body:
        for position, s in enumerate(statements):
            match s:
                case ir.If(condition, (*before, ir.Exit(label)), ()) if label is end:
                    rest = branching(statements[position + 1 :], end)
                    return (*statements[:position], ir.If(condition, tuple(before), rest, s.span))
        return statements

    result: list[Stmt] = []
    for s in body:
        inner = branching(s.body, s.label) if isinstance(s, ir.Block) and not s.plan else None
        result += (s,) if inner is None or open_exits(inner) else inner
    return tuple(result)


def _steps_in(body: Body, conditions: tuple[Expr, ...]) -> Iterator[_Atom]:
    for s in body:
        if isinstance(s, ir.If):
            yield from _steps_in(s.then, (*conditions, s.condition))
            yield from _steps_in(s.otherwise, (*conditions, negate(s.condition)))
            continue
        uses = used([s]).union(*(condition.variables for condition in conditions))
        may_fail = any(isinstance(inner, ir.Check) for inner in walk([s]))
        accesses = list(accesses_in((s,), (), conditions))
        yield _Atom(s, conditions, assigned([s]), uses, accesses, may_fail)


class _Ordering:
    def __init__(self, loop: ir.For, dependences: Dependences) -> None:
        self._aliasing, self._varying = dependences.aliasing, assigned([loop])
        self._query = AffineQuery(loop, self._varying, dependences.intervals)
        self._carried = set(dependences.carried(loop))
        self._queries = 0

    def connect(self, steps: list[_Atom]) -> None:
        for early, late in combinations_with_replacement(steps, 2):
            self._by_variables(early, late)
            self._by_memory(early, late)
            # What follows a check may count on it: for an index, a size, or to end at all.
            if early.may_fail:
                late.follows(early)
            # What may hang, or exhaust memory, must not overtake an earlier iteration's error.
            inside = walk([early.statement])
            if late.may_fail and any(isinstance(s, ir.While | ir.Allocate) for s in inside):
                early.follows(late)

    def _by_variables(self, early: _Atom, late: _Atom) -> None:
        shared = (early.defines & (late.uses | late.defines)) | (late.defines & early.uses)
        is_carried = not self._carried.isdisjoint(shared)
        if shared:
            late.follows(early, is_carried=is_carried)
        # Only plain numbers can wait in an array.
        if any(variable.is_cell or variable.kind is ScalarType.POINTER for variable in shared):
            early.follows(late, is_carried=is_carried)

    def _by_memory(self, early: _Atom, late: _Atom) -> None:
        for first in early.accesses:
            for second in late.accesses:
                one, other = first.reference, second.reference
                if not (one.writes or other.writes):
                    continue
                if not self._aliasing.may_overlap(one.owner, other.owner):
                    continue
                late.follows(early)
                if all(self._aliasing.origins(t.owner) <= self._varying for t in (one, other)):
                    early.follows(late)
                    continue
                if self._may_meet_later(first, second):
                    late.follows(early, is_carried=True)
                if self._may_meet_later(second, first):
                    early.follows(late, is_carried=True)

    def _may_meet_later(self, first: LoopAccess, second: LoopAccess) -> bool:
        one, other = first.reference.array, second.reference.array
        if not (one and other) or any(p.variables & self._varying for p in one.parts + other.parts):
            return True
        if one != other:
            return not are_interleaved(one, other)
        self._queries += 1
        if self._queries > _MOST_QUERIES:
            raise _OverBudget
        try:
            return self._query.independence(first, second, is_ordered=True) != TRUE
        except TooHard:
            return True


def _assign_stages(steps: list[_Atom]) -> None:
    """Steps that follow one another in a circle share a stage, an odd one if it is carried."""
    reach = {step: {step, *step.after} for step in steps}
    for middle in steps:
        for step in steps:
            if middle in reach[step]:
                reach[step] |= reach[middle]
    # Whatever a step follows from outside its circle has a smaller reach.
    for step in sorted(steps, key=lambda step: len(reach[step])):
        circle = {other for other in reach[step] if step in reach[other]}
        edges = [edge for member in circle for edge in member.after.items()]
        is_serial = any(is_carried for other, is_carried in edges if other in circle)
        earliest = max(
            (
                other.stage + (is_carried and not is_serial)
                for other, is_carried in edges
                if other not in circle
            ),
            default=0,
        )
        step.stage = earliest + (earliest % 2 != is_serial)


class _Partitions:
    def __init__(self, loop: ir.For, steps: list[_Atom], dependences: Dependences) -> None:
        self._loop, self._steps, self._aliasing = loop, steps, dependences.aliasing
        self._varying = assigned(loop.body)
        self._sources = {
            step.statement.target: step
            for step in steps
            if isinstance(step.statement, Assign) and not step.statement.target.is_cell
        }
        self._written = {
            a.reference.owner for step in steps for a in step.accesses if a.reference.writes
        }
        self._members: dict[int, set[_Atom]] = {}  # with those that are done again there
        self._waiting: dict[int, set[Var]] = {}  # what each stage takes from an array
        for stage in sorted({step.stage for step in steps}, reverse=True):
            self._fill(stage)

    def _fill(self, stage: int) -> None:
        handed_on = set[Var]().union(*self._waiting.values())
        pending = [
            step
            for step in self._steps
            if step.stage == stage and (step.defines & handed_on or not self._can_repeat(step))
        ]
        members, waiting = set[_Atom](), set[Var]()
        while pending:
            members.add(step := pending.pop())
            for variable in step.uses & self._sources.keys():
                source = self._sources[variable]
                if source.stage != stage and not self._can_repeat(source):
                    waiting.add(variable)
                elif source not in members:
                    pending.append(source)
        if members:
            self._members[stage], self._waiting[stage] = members, waiting

    def _can_repeat(self, step: _Atom) -> bool:
        """Whether it is cheap, and would give the same value in any later stage."""
        s = step.statement
        if not isinstance(s, Assign) or any(v.is_cell for v in step.defines | step.uses):
            return False
        if any(v.kind is ScalarType.POINTER for v in (step.defines | step.uses) & self._varying):
            return False
        owners = (access.reference.owner for access in step.accesses)
        is_stale = any(self._aliasing.may_overlap(o, w) for o in owners for w in self._written)
        return not is_stale and cost_of(s) <= _CHEAP

    def are_worthwhile(self, force_parallel: bool) -> bool:
        work = [0.0, 0.0]  # of the free stages, and of the serial ones
        for stage, members in self._members.items():
            work[stage % 2] += sum(work_of([step.statement]).typical for step in members)
        handing_on = _A_WAITING_VALUE * sum(map(len, self._waiting.values()))
        least = 0 if force_parallel else max(handing_on, work[1])
        return 1 < len(self._members) <= _MOST_STAGES and work[0] > least

    def written(self, force_parallel: bool) -> Body:
        loop, window = self._loop, _FORCED_WINDOW if force_parallel else _WINDOW
        w = IrBuilder(loop.span, self._aliasing, None)
        length = op("max", minus(loop.stop, loop.start), 0)
        with w.collecting() as body:
            arrays = {
                variable: w.array(variable.name, variable.kind, op("min", length, window))
                for variable in in_order(set[Var]().union(*self._waiting.values()))
            }
            windows = plus(op("quotient", minus(length, 1), window), 1)
            with w.when(op("lt", 0, length)), w.count(ZERO, windows, LoopKind.WINDOWS) as number:
                low = plus(loop.start, times(number, window))
                high = plus(low, op("min", minus(loop.stop, low), integer(window)))
                for stage in sorted(self._members):
                    part = self._part(loop.body, stage, arrays, minus(loop.index, low))
                    w.emit(*copied((replace(loop, start=low, stop=high, body=part),)))
        # Errors no longer come in the order of the source, so CPython has to find the first.
        failing = {step.stage for step in self._steps if step.may_fail}
        return rewrite(tuple(body), _replaying) if len(failing) > 1 else tuple(body)

    def _part(self, body: Body, stage: int, arrays: dict[Var, ir.Array], place: Expr) -> Body:
        members = {step.statement: step for step in self._members[stage]}

        def kept(statements: Body) -> Iterator[Stmt]:
            for s in statements:
                target = s.target if isinstance(s, Assign) else None
                if isinstance(s, ir.If):
                    branch = map_bodies(s, lambda inner: tuple(kept(inner)))
                    yield from [branch] * any(bodies(branch))
                elif s in members:
                    yield s
                    if target in arrays and members[s].stage == stage:
                        yield ir.Store(arrays[target], (place,), target, s.span)
                elif target in self._waiting[stage]:
                    yield Assign(target, ir.Load(arrays[target], (place,)), s.span)

        return tuple(kept(body))


def _replaying(s: Stmt) -> Body:
    if isinstance(s, ir.Check) and not s.replays:
        return (ir.Check(s.condition, ir.REGROUPING_FAILURE, (), True, s.span),)
    return (s,)
