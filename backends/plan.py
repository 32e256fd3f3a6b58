"""Decides which loops are spread over threads, and records why the others are not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from autopar.analysis import ir
from autopar.analysis.common.reasons import NO_REASON, Code
from autopar.analysis.dataflow.cost import FEW_ITERATIONS, work_of
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.array_reductions import (
    ArrayReduction,
    verdict_with_array_reductions,
)
from autopar.analysis.dependence.indirect import indirect_loop_of
from autopar.analysis.dependence.patterns import patterns_of
from autopar.analysis.dependence.query import NEEDS_STATE, Conflict, Dependences, Verdict
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.algebra import TRUE, minus, op
from autopar.analysis.ir.calls import open_calls
from autopar.analysis.ir.traversal import has_loop, map_bodies, walk
from autopar.backends.parallel.buffer_liveness import with_roots
from autopar.backends.parallel.fork_join import planned_routine, with_collections
from autopar.backends.parallel.in_order import repeated_if_spoilt
from autopar.backends.parallel.irregular.select import is_a_row, regroups_floats, strategy_for
from autopar.backends.parallel.irregular.strategy import Strategy, StrategyContext
from autopar.backends.parallel.parallel_for import Chunks, chunked
from autopar.backends.parallel.parallel_rng import RngPlan, with_rng_plans
from autopar.backends.parallel.scan import StaysSerial
from autopar.backends.schedule.builder import IrBuilder
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import (
    DECIDES_EACH_PASS,
    GRAIN,
    MOST_MARKS,
    MOST_TRIALS,
    SPREAD_OUTSIDE,
    LoopNote,
    Scatter,
)

_PATTERNS = {
    LoopKind.TILES: "tiles",
    LoopKind.TIME_TILES: "time tiles",
    LoopKind.STRIPS: "map",
    LoopKind.TASKS: "tasks",
    LoopKind.PIPELINE: "wavefront",
}
_SAME_ELEMENT = Code.SCATTERED_UPDATES("iterations update the same element")
_UNREPORTED = (
    LoopKind.BOOKKEEPING,
    LoopKind.IN_STEP,
    LoopKind.REMAINDER,
    LoopKind.STEPS,
    LoopKind.WINDOWS,
)

# Turns a loop that holds no other into what the target runs best. The flag says that it is nested.
InnerLoopShaper = Callable[[ir.For, Verdict, Dependences, bool], Body]


@dataclass(frozen=True)
class TimedNest:
    """The plan of a block that holds an outermost loop, which is counted and timed."""

    number: int


@dataclass(frozen=True)
class Plan:
    body: Body
    dependences: Dependences
    notes: list[LoopNote]


@dataclass(frozen=True)
class _Context:
    depth: int = 0  # among the loops that are reported
    is_nested: bool = False
    may_spread: bool = True
    around: tuple[ir.For | ir.While, ...] = ()  # outermost first
    is_in_shared: bool = False  # some loop around it may run on several threads
    # Those of the branches and blocks between it and the loop around it.
    color: int = 0
    after: tuple[int, ...] = ()

    def at(self, node: graph.Node) -> _Context:
        awaited = (span.number for span in node.awaited_loops)
        return replace(self, color=self.color + node.color, after=(*self.after, *awaited))

    def within(self, loop: ir.For | ir.While) -> _Context:
        return replace(self, is_nested=True, around=(*self.around, loop), color=0, after=())


def plan(
    program: ir.Program, shape: InnerLoopShaper, *, force_parallel: bool, scatter: Scatter = "auto"
) -> Plan:
    program, relays = with_rng_plans(program, force_parallel=force_parallel)
    planner = _Planner(Dependences(program), shape, force_parallel, scatter)
    planner.relays = relays
    body = planner.shaped(planner.body(program.body, _Context()), is_nested=False)
    body = with_collections(body)
    return Plan(with_roots(body, planner.dependences.aliasing), planner.dependences, planner.notes)


def _out_of_step(statement: Stmt) -> Stmt:
    """Where a pipeline runs on one thread, its waves have nothing to wait for."""
    if isinstance(statement, ir.For) and statement.plan is LoopKind.IN_STEP:
        return replace(statement, plan=LoopKind.BOOKKEEPING)
    return map_bodies(statement, lambda body: tuple(map(_out_of_step, body)))


class _Planner:
    def __init__(
        self,
        dependences: Dependences,
        shape: InnerLoopShaper,
        force_parallel: bool,
        scatter: Scatter,
    ) -> None:
        self.dependences, self._shape, self._is_eager = dependences, shape, force_parallel
        self.notes: list[LoopNote] = []
        self.relays: dict[ir.Var, RngPlan] = {}
        self._verdicts: dict[ir.Var, tuple[Verdict, list[ArrayReduction]]] = {}
        self._scatter = scatter
        self._nests = self._marks = self._trials = 0

    def body(self, body: Body, context: _Context) -> Body:
        if not has_loop(body):
            return body
        nodes = graph.build(body, self.dependences.aliasing)
        return tuple(self._statement(node, context) for node in nodes)

    def _statement(self, node: graph.Node, context: _Context) -> Stmt:
        statement = node.statement
        if not has_loop([statement]):
            return statement
        context = context.at(node)
        if not isinstance(statement, ir.For | ir.While):
            return map_bodies(statement, partial(self.body, context=context))
        if context.is_nested:
            return self._loop(node, statement, context)
        noted, planned = len(self.notes), self._loop(node, statement, context)
        if len(self.notes) == noted:
            return planned
        self._nests += 1
        return ir.Block(ir.Label("nest"), (planned,), planned.span, TimedNest(self._nests - 1))

    def _loop(self, node: graph.Node, loop: ir.For | ir.While, context: _Context) -> Stmt:
        if isinstance(loop, ir.For) and loop.plan in _UNREPORTED:
            if loop.plan is LoopKind.REMAINDER:
                return loop
            return replace(loop, body=self.body(loop.body, context.within(loop)))
        note = LoopNote(
            span=loop.span.number,
            fused=(),
            nest=self._nests,
            depth=context.depth,
            from_numpy=False,
            patterns=("while",),
            color=context.color,
            mark=None,
            reason=DECIDES_EACH_PASS,
            conflict=None,
            after=context.after,
            effect=node.effect.value,
        )
        inside = replace(context.within(loop), depth=context.depth + 1)
        if isinstance(loop, ir.RecursiveFunction):
            mark = min(self._marks, MOST_MARKS - 1) if context.may_spread else None
            loop, note = planned_routine(loop, note, mark, self.dependences.aliasing)
            self._marks += bool(loop.plan)
            inside = replace(inside, may_spread=inside.may_spread and not loop.plan)
        elif isinstance(loop, ir.While) and open_calls(loop.body):
            note = replace(
                note,
                patterns=("recursion",),
                reason=Code.DEPENDENT_CALLS("it holds a recursive call"),
            )
        if isinstance(loop, ir.While):
            self.notes.append(note)
            return replace(loop, body=self.body(loop.body, inside))

        verdict, folds = self._verdict(loop)
        blocks, clash = None, verdict.conflict
        try:
            blocks, reason = self._spread(loop, verdict, folds, context), NO_REASON
        except StaysSerial as serial:
            reason = serial.reason
        patterns = [] if loop.plan else patterns_of(node, verdict, has_array_reductions=bool(folds))
        relay = self.relays.get(loop.index)
        patterns += [relay.pattern] if relay else []
        outer = [getattr(around, "plan", None) for around in context.around[-1:]]
        patterns += ["split"] * (LoopKind.WINDOWS in outer)
        mark, strategy = blocks.mark if blocks else None, None
        if clash or (blocks and blocks.folded):
            strategy = self._strategy(loop, verdict, folds, context)
        if strategy and (clash or strategy.name == self._scatter_of(loop)):
            blocks, mark = None, self._new_mark() if mark is None else mark
            patterns = ["scatter", strategy.name]
            reason = Code.SCATTERED_UPDATES(f"{reason or _SAME_ELEMENT}; {strategy.in_vain}")
        position = len(self.notes)
        self.notes.append(
            replace(
                note,
                fused=tuple(span.number for span in loop.fused),
                computes=tuple({s.span.number for s in loop.body if isinstance(s, ir.Assign)}),
                is_guarded=verdict.guard != TRUE,
                from_numpy=loop.from_numpy,
                patterns=tuple(patterns),
                mark=mark,
                reason=reason,
                conflict=(clash.first.number, clash.second.number) if clash else None,
            )
        )
        # Where private copies would cost too much, the loops inside get their chance.
        may_spread = context.may_spread and (not blocks or bool(folds)) and not relay
        is_in_shared = context.is_in_shared or mark is not None
        inside = replace(inside, may_spread=may_spread, is_in_shared=is_in_shared)
        if loop.plan is LoopKind.PIPELINE and not blocks:
            loop = replace(loop, body=tuple(map(_out_of_step, loop.body)))
        body = self.body(loop.body, inside)
        if loop.plan:
            # A loop that was rebuilt is named for the loops in it, and for how it runs.
            inner = (n for n in self.notes[position:] if n.depth == inside.depth)
            names = dict.fromkeys([*(p for n in inner for p in n.patterns), _PATTERNS[loop.plan]])
            self.notes[position] = replace(self.notes[position], patterns=tuple(names))
        planned = replace(loop, body=body)
        shared = self._following(strategy, planned, mark) if strategy else None
        if blocks:
            whole = replace(loop, plan=self._completed(planned, blocks, context.is_nested, shared))
            if relay:  # its body runs only in a block
                return whole
            run = repeated_if_spoilt(
                (whole,), loop, verdict.recurrences, self.dependences, blocks.doubts
            )
            return ir.Block(ir.Label("regrouped"), run, loop.span) if len(run) > 1 else whole
        return shared or planned

    def _new_mark(self) -> int:
        self._marks += 1
        return min(self._marks, MOST_MARKS) - 1

    def _strategy(
        self, loop: ir.For, verdict: Verdict, folds: list[ArrayReduction], context: _Context
    ) -> Strategy | None:
        inner = [s for s in walk(loop.body) if isinstance(s, ir.For)]
        # Whatever strategy grants this wish checks, at each call, that it keeps the answer.
        may_wish = bool(verdict.conflict) and context.may_spread and not loop.from_numpy
        is_wished = may_wish and self.dependences.program.choices.allows(
            loop.span, "unproved", False
        )
        if (
            not context.may_spread
            or self._trials == MOST_TRIALS
            or any(s.index in self.relays for s in (loop, *inner))
            or any(s.plan for s in (loop, *inner) if s.plan is not LoopKind.REMAINDER)
            or any(isinstance(outer, ir.RecursiveFunction) for outer in context.around)
            or (context.is_in_shared and is_a_row(loop, context.around[-1]))
            or not (tangle := indirect_loop_of(loop, self.dependences, is_wide=is_wished))
        ):
            return None
        inside = [self._verdict(s) for s in inner if not s.plan]
        verdicts = [tangle.rest, verdict, *(found for found, _ in inside)]
        copied = (fold for _, found in inside for fold in found if fold.operation == "add")
        regroups = any(map(regroups_floats, verdicts)) or any(
            fold.array.kind.is_inexact for fold in copied
        )
        scatter = self._scatter_of(loop)
        setting = StrategyContext(
            tangle,
            folds,
            verdict,
            self.dependences,
            partial(self.shaped, is_nested=True),
            is_rigid=not regroups,
            force_parallel=self._is_eager,
            is_forced=self._is_eager or scatter != "auto",
            number=self._trials,
            outermost=(*context.around, loop)[0],
        )
        strategy = strategy_for(setting, scatter)
        self._trials += strategy is not None
        return strategy

    def _scatter_of(self, loop: ir.For) -> Scatter:
        choices = self.dependences.program.choices
        scatter: Scatter = choices.pick(loop.span, "scatter", self._scatter, get_args(Scatter))
        return scatter

    def _following(self, strategy: Strategy, serial: ir.For, mark: int | None) -> Stmt:
        writer = IrBuilder(serial.span, self.dependences.aliasing, mark)
        with writer.collecting() as body:
            strategy.write(writer, serial)
        return ir.Block(ir.Label(strategy.name), tuple(body), serial.span)

    def _verdict(self, loop: ir.For) -> tuple[Verdict, list[ArrayReduction]]:
        if relay := self.relays.get(loop.index):
            return relay.verdict, relay.folds
        if loop.index not in self._verdicts:
            is_vouched_for = loop.plan in _PATTERNS
            found = (
                (Verdict(), [])
                if is_vouched_for
                else verdict_with_array_reductions(loop, self.dependences)
            )
            # A relay's draws are in its plan, where the analysis of an outer loop cannot see them.
            for inner in walk(loop.body) if self.relays and not found[0].conflict else ():
                if isinstance(inner, ir.For) and inner.index in self.relays:
                    found = Verdict(Conflict(NEEDS_STATE, inner.span, inner.span)), []
            self._verdicts[loop.index] = found
        return self._verdicts[loop.index]

    def _spread(
        self, loop: ir.For, verdict: Verdict, folds: list[ArrayReduction], context: _Context
    ) -> Chunks:
        may_spread = context.may_spread
        if relay := self.relays.get(loop.index):
            assert may_spread, "its body needs what the opening of a block prepares"
            self._marks += 1
            return relay.spread(self.dependences, mark=min(self._marks, MOST_MARKS) - 1)
        if verdict.conflict:
            raise StaysSerial(verdict.conflict.reason)
        if not may_spread:
            raise StaysSerial(SPREAD_OUTSIDE)
        work, length = work_of([loop]), minus(loop.stop, loop.start)
        is_small = not self._is_eager and work.constant is not None and work.constant < 2 * GRAIN
        is_short = isinstance(length, ir.Const) and length.value <= FEW_ITERATIONS
        objection = NO_REASON
        if is_small and not loop.plan:
            objection = Code.SMALL_WORK("it has too little work to share")
        elif is_short and self._has_better(loop):
            objection = Code.OTHER_LOOP("a longer loop inside it is the one to spread")
        # The axes of an array expression share their genes, and this one is for the outermost.
        is_axis = any(outer.span is loop.span for outer in context.around)
        if not loop.plan and not is_axis and (objection or has_loop(loop.body)):
            is_wanted = self.dependences.program.choices.allows(loop.span, "spread", not objection)
            objection = (
                NO_REASON
                if is_wanted
                else objection or Code.TUNED_SERIAL("its schedule leaves it on one thread")
            )
        if objection:
            raise StaysSerial(objection)
        if loop.plan is not LoopKind.PIPELINE:
            loop = replace(loop, body=tuple(map(_out_of_step, loop.body)))
        mark = min(self._marks, MOST_MARKS - 1)
        blocks = chunked(
            loop, verdict, folds, work, self.dependences, mark=mark, force_parallel=self._is_eager
        )
        self._marks += 1
        return blocks

    def _has_better(self, loop: ir.For) -> bool:
        inner = [s for s in loop.body if isinstance(s, ir.For | ir.While)]
        return bool(inner) and all(
            isinstance(s, ir.For)
            and not s.plan
            and work_of([s]).constant is None
            and not self._verdict(s)[0].conflict
            for s in inner
        )

    def _completed(
        self, loop: ir.For, blocks: Chunks, is_nested: bool, without_copies: Stmt | None
    ) -> Chunks:
        """Shapes the inner loops of each version of a spread loop."""
        chain, serial = blocks.chain, None
        shaped = partial(self.shaped, is_nested=False)
        if chain:
            *start, summing = chain.summary
            assert isinstance(summing, ir.For)
            chain = replace(chain, summary=(*start, *self._summing(summing)))
        # Inside another loop, even a launch of one block would cost too much.
        needs_serial = (is_nested and not blocks.hint) or blocks.hit or blocks.folded
        if without_copies:
            is_whole = op("lt", blocks.low, blocks.high)
            serial = self.shaped(
                (ir.If(is_whole, (without_copies,), (), loop.span),), is_nested=is_nested
            )
        elif needs_serial and loop.index not in self.relays:
            serial = self.shaped(
                (replace(loop, start=blocks.low, stop=blocks.high),), is_nested=is_nested
            )
        opening, body, merge = map(shaped, (blocks.opening, blocks.body, blocks.merge))
        return replace(
            blocks,
            opening=opening,
            body=body,
            merge=merge,
            chain=chain,
            is_nested=is_nested,
            serial=serial,
            outline=(*blocks.opening, *blocks.body),
        )

    def _summing(self, loop: ir.For) -> Body:
        if has_loop(loop.body):
            return self.shaped((loop,), is_nested=False)
        return self._shape(loop, self.dependences.verdict(loop), self.dependences, False)

    def shaped(self, body: Body, *, is_nested: bool) -> Body:
        result: list[Stmt] = []
        for s in body:
            if isinstance(s, ir.For) and isinstance(s.plan, Chunks):
                result.append(s)
            elif isinstance(s, ir.For) and not has_loop(s.body) and s.plan is LoopKind.COPYING:
                self.dependences.live_after[s.index] = frozenset()
                result += self._shape(replace(s, plan=None), Verdict(), self.dependences, is_nested)
            elif isinstance(s, ir.For) and not has_loop(s.body) and not s.plan:
                verdict, folds = self._verdict(s)
                # Lanes, unlike blocks, have no private copies.
                if folds:
                    verdict = Verdict(Conflict(_SAME_ELEMENT, s.span, s.span))
                lanes = self._shape(s, verdict, self.dependences, is_nested)
                sums = [r for r in verdict.recurrences if r.operation == "add"]
                result += repeated_if_spoilt(lanes, s, sums, self.dependences)
            else:
                inside = is_nested or isinstance(s, ir.For | ir.While)
                result.append(map_bodies(s, partial(self.shaped, is_nested=inside)))
        return tuple(result)
