"""Automatic parallelisation: turns loops into `ParallelFor`s, and records why the others are not.

The planner walks the semantic graph, and each loop's node decides its plan:

- a map, stencil, reduction, scan, filter or search is cut into chunks;
- a scatter or a recurrence gets a strategy for irregular loops, if one suits it;
- a recursion gets fork-join, if its calls are independent;
- any other loop stays serial, and the loops inside it are tried next.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import get_args

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.dataflow.cost import FEW_ITERATIONS, Work, work_of
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.indirect import indirect_loop_of
from autopar.analysis.dependence.patterns import Pattern
from autopar.analysis.dependence.query import NEEDS_STATE, Conflict, Dependences, Verdict
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.algebra import TRUE, minus, op
from autopar.analysis.ir.parallel import Chunks, ParallelFor
from autopar.analysis.ir.traversal import has_loop, map_bodies, walk
from autopar.analysis.passes.manager import PassContext
from autopar.backends.parallel.fork_join import planned_recursion
from autopar.backends.parallel.in_order import repeated_if_out_of_range
from autopar.backends.parallel.irregular.select import is_a_row, regroups_floats, strategy_for
from autopar.backends.parallel.irregular.strategy import Strategy, StrategyContext
from autopar.backends.parallel.parallel_for import chunked
from autopar.backends.parallel.parallel_rng import RngPlan, with_rng_plans
from autopar.backends.parallel.scan import StaysSerial
from autopar.backends.schedule.builder import IrBuilder
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import (
    DECIDES_EACH_PASS,
    GRAIN,
    MOST_ADAPTIVE_CHOICES,
    MOST_THREADED_BITS,
    PARALLEL_OUTSIDE,
    LoopNote,
    Scatter,
)
from autopar.backends.vector.inner_loops import SAME_ELEMENT, InnerLoops

_NAME_OF_KIND: dict[ir.Annotation | None, str] = {
    LoopKind.TILES: "tiles",
    LoopKind.TIME_TILES: "time tiles",
    LoopKind.STRIPS: "map",
    LoopKind.TASKS: "tasks",
    LoopKind.PIPELINE: "wavefront",
}
_UNREPORTED = (
    LoopKind.BOOKKEEPING,
    LoopKind.IN_STEP,
    LoopKind.REMAINDER,
    LoopKind.STEPS,
    LoopKind.WINDOWS,
)


@dataclass(frozen=True)
class TimedNest(ir.Annotation):
    """The plan of a block that holds an outermost loop, which is counted and timed."""

    number: int


@dataclass(frozen=True)
class Plan:
    body: Body
    dependences: Dependences
    notes: list[LoopNote]


@dataclass(frozen=True)
class _Position:
    """Where a statement stands among the loops around it."""

    depth: int = 0  # among the loops that are reported
    is_nested: bool = False
    may_parallelise: bool = True
    around: tuple[ir.For | ir.While, ...] = ()  # outermost first
    is_in_parallel: bool = False  # some loop around it may run on several threads
    # Those of the branches and blocks between it and the loop around it.
    color: int = 0
    after: tuple[int, ...] = ()

    def at(self, node: graph.Node) -> _Position:
        awaited = (span.number for span in node.awaited_loops)
        return replace(self, color=self.color + node.color, after=(*self.after, *awaited))

    def within(self, loop: ir.For | ir.While) -> _Position:
        return replace(self, is_nested=True, around=(*self.around, loop), color=0, after=())


@dataclass(frozen=True)
class _Parallelisation:
    """How a loop gets threads. With both, the strategy serves if private copies would not pay."""

    chunks: Chunks | None = None
    strategy: Strategy | None = None
    threaded_bit: int | None = None
    reason: Reason = NO_REASON  # why it is serial, or may be


class PlanningContext(PassContext):
    def __init__(self, program: ir.Program, *, force_parallel: bool) -> None:
        super().__init__(program, force_parallel=force_parallel)
        self.notes: list[LoopNote] = []


def parallelise(program: ir.Program, context: PlanningContext) -> ir.Program:
    program, rng_plans = with_rng_plans(program, context)
    if rng_plans:
        context.program = program
        context.invalidate()
    planner = _Planner(context, rng_plans)
    body = planner.body(program.body, _Position())
    return replace(program, body=planner.inner_loops.vectorised(body, is_nested=False))


def _out_of_step(statement: Stmt) -> Stmt:
    """Where a pipeline runs on one thread, its waves have nothing to wait for."""
    if isinstance(statement, ir.For) and statement.plan is LoopKind.IN_STEP:
        return replace(statement, plan=LoopKind.BOOKKEEPING)
    return map_bodies(statement, lambda body: tuple(map(_out_of_step, body)))


class _Planner:
    def __init__(self, context: PlanningContext, rng_plans: dict[ir.Var, RngPlan]) -> None:
        self._dependences, self._force_parallel = context.dependences, context.force_parallel
        self._decisions, self._notes = context.program.decisions, context.notes
        self._rng_plans = rng_plans  # by the index of the loop
        self.inner_loops = InnerLoops(self._dependences, self._classify)
        self._classified: dict[ir.Var, graph.Classification] = {}
        self._nests = self._threaded_bits = self._adaptive_choices = 0

    def body(self, body: Body, position: _Position) -> Body:
        if not has_loop(body):
            return body
        nodes = graph.build(body, self._dependences, self._classify)
        return tuple(self._statement(node, position) for node in nodes)

    def _classify(self, loop: ir.For) -> graph.Classification:
        """Kept by index, as a loop's verdict also holds for each part of its range."""
        if rng_plan := self._rng_plans.get(loop.index):
            return graph.Classification(rng_plan.verdict, rng_plan.array_reductions)
        if loop.index not in self._classified:
            found = graph.classify(self._dependences, loop)
            # The draws of a parallel RNG plan are hidden from the analysis of an outer loop.
            for inner in walk(loop.body) if self._rng_plans and not found.verdict.conflict else ():
                if isinstance(inner, ir.For) and inner.index in self._rng_plans:
                    conflict = Conflict(NEEDS_STATE, inner.span, inner.span)
                    found = graph.Classification(Verdict(conflict), [])
            self._classified[loop.index] = found
        return self._classified[loop.index]

    def _statement(self, node: graph.Node, position: _Position) -> Stmt:
        statement = node.statement
        if not node.has_loop:
            return statement
        position = position.at(node)
        if not isinstance(statement, ir.For | ir.While):
            return map_bodies(statement, partial(self.body, position=position))
        noted = len(self._notes)
        if isinstance(statement, ir.While):
            planned = self._while(node, statement, position)
        elif statement.plan is LoopKind.REMAINDER:
            planned = statement
        elif statement.plan in _UNREPORTED or statement.on_characters:
            planned = replace(statement, body=self.body(statement.body, position.within(statement)))
        else:
            planned = self._for(node, position)
        if position.is_nested or len(self._notes) == noted:
            return planned
        self._nests += 1
        return ir.Block(ir.Label("nest"), (planned,), planned.span, TimedNest(self._nests - 1))

    def _note(self, node: graph.Node, position: _Position) -> LoopNote:
        return LoopNote(
            span=node.statement.span.number,
            fused=(),
            nest=self._nests,
            depth=position.depth,
            from_numpy=False,
            patterns=()
            if getattr(node.statement, "plan", None)
            else tuple(map(str, node.patterns)),
            color=position.color,
            threaded_bit=None,
            reason=DECIDES_EACH_PASS,
            conflict=None,
            after=position.after,
            effect=node.memory_use.value,
        )

    def _while(self, node: graph.Node, loop: ir.While, position: _Position) -> Stmt:
        note = self._note(node, position)
        inside = replace(position.within(loop), depth=position.depth + 1)
        if isinstance(loop, ir.RecursiveFunction):
            threaded_bit = self._next_threaded_bit if position.may_parallelise else None
            loop, note = planned_recursion(loop, note, threaded_bit, self._dependences.aliasing)
            self._threaded_bits += bool(loop.plan)
            inside = replace(inside, may_parallelise=inside.may_parallelise and not loop.plan)
        elif Pattern.RECURSION in node.patterns:
            note = replace(note, reason=Code.DEPENDENT_CALLS("it holds a recursive call"))
        self._notes.append(note)
        return replace(loop, body=self.body(loop.body, inside))

    def _for(self, node: graph.Node, position: _Position) -> Stmt:
        loop, choice = node.loop, self._choose(node, position)
        chunks, rng_plan = choice.chunks, self._rng_plans.get(loop.index)
        place = len(self._notes)
        self._notes.append(self._note_of_choice(node, choice, position))
        # Where private copies would cost too much, the loops inside get their chance.
        is_free_inside = not rng_plan and (not chunks or bool(node.array_reductions))
        inside = replace(
            position.within(loop),
            depth=position.depth + 1,
            may_parallelise=position.may_parallelise and is_free_inside,
            is_in_parallel=position.is_in_parallel or choice.threaded_bit is not None,
        )
        if loop.plan is LoopKind.PIPELINE and not chunks:
            loop = replace(loop, body=tuple(map(_out_of_step, loop.body)))
        serial = replace(loop, body=self.body(loop.body, inside))
        if loop.plan:
            # A loop that was rebuilt is named for the loops in it, and for how it runs.
            inner = (p for n in self._notes[place:] if n.depth == inside.depth for p in n.patterns)
            names = tuple(dict.fromkeys([*inner, _NAME_OF_KIND[loop.plan]]))
            self._notes[place] = replace(self._notes[place], patterns=names)
        irregular = (
            self._written(choice.strategy, serial, choice.threaded_bit) if choice.strategy else None
        )
        if not chunks:
            return irregular or serial
        parallel = ParallelFor.of(loop, self._completed(serial, chunks, position, irregular))
        if rng_plan:  # its body runs only in a chunk
            return parallel
        run = repeated_if_out_of_range(
            (parallel,), loop, node.verdict.recurrences, self._dependences, chunks.doubts
        )
        return ir.Block(ir.Label("regrouped"), run, loop.span) if len(run) > 1 else parallel

    def _choose(self, node: graph.Node, position: _Position) -> _Parallelisation:
        if conflict := node.verdict.conflict:
            regular = _Parallelisation(reason=conflict.reason)
        else:
            try:
                chunks = self._chunks(node, position)
            except StaysSerial as serial:
                return _Parallelisation(reason=serial.reason)
            regular = _Parallelisation(chunks, threaded_bit=chunks.threaded_bit)
        has_private_copies = regular.chunks and regular.chunks.reduced_elements
        strategy = self._strategy(node, position) if conflict or has_private_copies else None
        if not strategy or not (conflict or strategy.name == self._scatter_gene(node.loop)):
            return replace(regular, strategy=strategy)
        reason = Code.SCATTERED_UPDATES(f"{regular.reason or SAME_ELEMENT}; {strategy.in_vain}")
        threaded_bit = (
            self._next_threaded_bit if regular.threaded_bit is None else regular.threaded_bit
        )
        self._threaded_bits += regular.threaded_bit is None
        return _Parallelisation(None, strategy, threaded_bit, reason)

    def _note_of_choice(
        self, node: graph.Node, choice: _Parallelisation, position: _Position
    ) -> LoopNote:
        loop, note, conflict = node.loop, self._note(node, position), node.verdict.conflict
        patterns = list(note.patterns)
        if rng_plan := self._rng_plans.get(loop.index):
            patterns.append(rng_plan.pattern)
        if any(getattr(outer, "plan", None) is LoopKind.WINDOWS for outer in position.around[-1:]):
            patterns.append("split")
        if choice.strategy and not choice.chunks:
            patterns = [Pattern.SCATTER.value, choice.strategy.name]
        return replace(
            note,
            fused=tuple(span.number for span in loop.fused),
            computes=tuple({s.span.number for s in loop.body if isinstance(s, ir.Assign)}),
            is_guarded=node.verdict.guard != TRUE,
            from_numpy=loop.from_numpy,
            patterns=tuple(patterns),
            threaded_bit=choice.threaded_bit,
            reason=choice.reason,
            conflict=(conflict.first.number, conflict.second.number) if conflict else None,
        )

    @property
    def _next_threaded_bit(self) -> int:
        return min(self._threaded_bits, MOST_THREADED_BITS - 1)

    def _chunks(self, node: graph.Node, position: _Position) -> Chunks:
        """For a regular pattern. Raises StaysSerial where threads would not pay."""
        loop = node.loop
        if rng_plan := self._rng_plans.get(loop.index):
            assert position.may_parallelise, "its body needs what the opening of a chunk prepares"
            chunks = rng_plan.chunked(self._dependences, threaded_bit=self._next_threaded_bit)
        else:
            if not position.may_parallelise:
                raise StaysSerial(PARALLEL_OUTSIDE)
            work = work_of([loop])
            if objection := self._objection(loop, work, position):
                raise StaysSerial(objection)
            if loop.plan is not LoopKind.PIPELINE:
                node = graph.Node(
                    replace(loop, body=tuple(map(_out_of_step, loop.body))), self._classify
                )
            chunks = chunked(
                node,
                work,
                self._dependences,
                threaded_bit=self._next_threaded_bit,
                force_parallel=self._force_parallel,
            )
        self._threaded_bits += 1
        return chunks

    def _objection(self, loop: ir.For, work: Work, position: _Position) -> Reason:
        """Why a loop that may run in parallel should not, by the cost model or by its genes."""
        length = minus(loop.stop, loop.start)
        is_small = work.constant is not None and work.constant < 2 * GRAIN
        is_short = isinstance(length, ir.Const) and length.value <= FEW_ITERATIONS
        objection = NO_REASON
        if is_small and not (loop.plan or self._force_parallel):
            objection = Code.SMALL_WORK("it has too little work to share")
        elif is_short and self._has_longer_parallel_loops(loop):
            objection = Code.OTHER_LOOP("a longer loop inside it is the one to parallelise")
        # The axes of an array expression share their genes, and this one is for the outermost.
        is_axis = any(outer.span is loop.span for outer in position.around)
        if loop.plan or is_axis or not (objection or has_loop(loop.body)):
            return objection
        if self._decisions.allows(loop.span, "spread", not objection):
            return NO_REASON
        return objection or Code.TUNED_SERIAL("its schedule leaves it on one thread")

    def _has_longer_parallel_loops(self, loop: ir.For) -> bool:
        inner = [s for s in loop.body if isinstance(s, ir.For | ir.While)]
        return bool(inner) and all(
            isinstance(s, ir.For)
            and not (s.plan or s.on_characters)
            and work_of([s]).constant is None
            and not self._classify(s).verdict.conflict
            for s in inner
        )

    def _completed(
        self, loop: ir.For, chunks: Chunks, position: _Position, without_copies: Stmt | None
    ) -> Chunks:
        """Adds the serial version, and vectorises the inner loops of each version."""
        vectorised, is_nested = self.inner_loops.vectorised, position.is_nested
        scan = chunks.scan and self.inner_loops.vectorised_scan(chunks.scan)
        # Inside another loop, even a launch of one chunk would cost too much.
        needs_serial = (is_nested and not loop.plan) or chunks.hit or chunks.reduced_elements
        serial: Body = ()
        if without_copies:
            serial = (ir.If(op("lt", chunks.low, chunks.high), (without_copies,), (), loop.span),)
        elif needs_serial and loop.index not in self._rng_plans:
            serial = (replace(loop, start=chunks.low, stop=chunks.high),)
        return replace(
            chunks,
            serial=vectorised(serial, is_nested=is_nested),
            opening=vectorised(chunks.opening, is_nested=False),
            body=vectorised(chunks.body, is_nested=False),
            merge=vectorised(chunks.merge, is_nested=False),
            scan=scan,
            is_nested=is_nested,
            outline=(*chunks.opening, *chunks.body),
        )

    def _strategy(self, node: graph.Node, position: _Position) -> Strategy | None:
        """For a loop whose iterations may meet in elements that the data chooses."""
        loop = node.loop
        inner = [s for s in walk(loop.body) if isinstance(s, ir.For)]
        # Whatever strategy grants this wish checks, at each call, that it keeps the answer.
        may_wish = node.is_serial and position.may_parallelise and not loop.from_numpy
        is_wished = may_wish and self._decisions.allows(loop.span, "unproved", False)
        if (
            not position.may_parallelise
            or self._adaptive_choices == MOST_ADAPTIVE_CHOICES
            or any(s.index in self._rng_plans for s in (loop, *inner))
            or any(s.plan for s in (loop, *inner) if s.plan is not LoopKind.REMAINDER)
            or any(isinstance(outer, ir.RecursiveFunction) for outer in position.around)
            or (position.is_in_parallel and is_a_row(loop, position.around[-1]))
            or not (indirect := indirect_loop_of(loop, self._dependences, is_wide=is_wished))
        ):
            return None
        inside = [self._classify(s) for s in inner if not s.plan]
        verdicts = [indirect.rest, node.verdict, *(each.verdict for each in inside)]
        regroups = any(map(regroups_floats, verdicts)) or any(
            reduction.operation == "add" and reduction.array.kind.is_inexact
            for each in inside
            for reduction in each.array_reductions
        )
        scatter = self._scatter_gene(loop)
        context = StrategyContext(
            indirect,
            node.array_reductions,
            node.verdict,
            self._dependences,
            partial(self.inner_loops.vectorised, is_nested=True),
            is_bit_stable=not regroups,
            force_parallel=self._force_parallel,
            is_forced=self._force_parallel or scatter != "auto",
            number=self._adaptive_choices,
            outermost=(*position.around, loop)[0],
        )
        strategy = strategy_for(context, scatter)
        self._adaptive_choices += strategy is not None
        return strategy

    def _scatter_gene(self, loop: ir.For) -> Scatter:
        scatter: Scatter = self._decisions.pick(loop.span, "scatter", "auto", get_args(Scatter))
        return scatter

    def _written(self, strategy: Strategy, serial: ir.For, threaded_bit: int | None) -> Stmt:
        builder = IrBuilder(serial.span, self._dependences.aliasing, threaded_bit)
        with builder.collecting() as body:
            strategy.write(builder, serial)
        return ir.Block(ir.Label(strategy.name), tuple(body), serial.span)
