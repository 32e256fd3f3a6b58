"""Decides which loops are spread over threads, and records why the others are not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from autopar.analysis import graph, ir
from autopar.analysis.algebra import minus
from autopar.analysis.cost import work_of
from autopar.analysis.dependence import Dependences, Verdict
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.kinds import Kind
from autopar.analysis.patterns import patterns_of
from autopar.analysis.traversal import has_loop, in_order, map_bodies, rewrite
from autopar.backends.chains import StaysSerial
from autopar.backends.schedule import GRAIN, MOST_MARKS, LoopNote
from autopar.backends.spreading import Spread, spread

# A loop this short makes poor blocks, so one inside it is preferred.
_FEW_ITERATIONS = 8

# Turns a loop that holds no other into what the target runs best. The flag says that it is nested.
InnerLoopShaper = Callable[[ir.For, Verdict, Dependences, bool], Body]


@dataclass(frozen=True)
class Nest:
    """The plan of a block that holds an outermost loop, which is counted and timed."""

    number: int


@dataclass(frozen=True)
class Plan:
    body: Body
    dependences: Dependences
    notes: list[LoopNote]


def plan(program: ir.Program, shape: InnerLoopShaper, *, is_eager: bool) -> Plan:
    planner = _Planner(Dependences(program), shape, is_eager)
    body = planner.body(rewrite(program.body, planner.with_roots), 0, may_spread=True)
    return Plan(planner.shaped(body, is_nested=False), planner.dependences, planner.notes)


class _Planner:
    def __init__(self, dependences: Dependences, shape: InnerLoopShaper, is_eager: bool) -> None:
        self.dependences, self._shape, self._is_eager = dependences, shape, is_eager
        self.notes: list[LoopNote] = []
        self._verdicts: dict[ir.Var, Verdict] = {}
        self._nests = self._marks = 0

    def with_roots(self, statement: Stmt) -> Body:
        if not isinstance(statement, ir.Allocate):
            return (statement,)
        aliasing = self.dependences.aliasing
        roots = [
            variable
            for variable in in_order(self.dependences.live_after[statement.owner])
            if variable.kind is Kind.POINTER and variable is not statement.owner
            if any(map(aliasing.is_allocated, aliasing.sources(variable)))
        ]
        return (replace(statement, roots=tuple(roots)),)

    def body(self, body: Body, depth: int, *, may_spread: bool) -> Body:
        if not has_loop(body):
            return body
        nodes = graph.build(body, self.dependences.aliasing)
        return tuple(self._statement(node, depth, may_spread) for node in nodes)

    def _statement(self, node: graph.Node, depth: int, may_spread: bool) -> Stmt:
        statement = node.statement
        if not isinstance(statement, ir.For | ir.While):
            return map_bodies(statement, lambda body: self.body(body, depth, may_spread=may_spread))
        self._nests += not depth
        nest, planned = self._nests - 1, self._loop(node, statement, depth, may_spread)
        return (
            planned if depth else ir.Block(ir.Label("nest"), (planned,), planned.span, Nest(nest))
        )

    def _loop(
        self, node: graph.Node, loop: ir.For | ir.While, depth: int, may_spread: bool
    ) -> Stmt:
        reason = "each pass decides whether there is another"
        note = LoopNote(
            loop.span.number,
            (),
            self._nests - 1,
            depth,
            False,
            ("while",),
            node.color,
            None,
            reason,
            None,
        )
        blocks = None
        if isinstance(loop, ir.For):
            verdict = self._verdict(loop)
            try:
                blocks, reason = self._spread(loop, verdict, may_spread), ""
            except StaysSerial as serial:
                reason = str(serial)
            clash = verdict.conflict
            note = replace(
                note,
                fused=tuple(span.number for span in loop.fused),
                from_numpy=loop.from_numpy,
                patterns=tuple(patterns_of(node, verdict)),
                mark=blocks.mark if blocks else None,
                reason=reason,
                conflict=(clash.first.number, clash.second.number) if clash else None,
            )
        self.notes.append(note)
        body = self.body(loop.body, depth + 1, may_spread=may_spread and not blocks)
        if blocks and isinstance(loop, ir.For):
            return replace(loop, plan=self._completed(loop, blocks, is_nested=depth > 0))
        return replace(loop, body=body)

    def _verdict(self, loop: ir.For) -> Verdict:
        if loop.index not in self._verdicts:
            self._verdicts[loop.index] = self.dependences.verdict(loop)
        return self._verdicts[loop.index]

    def _spread(self, loop: ir.For, verdict: Verdict, may_spread: bool) -> Spread:
        if verdict.conflict:
            raise StaysSerial(verdict.conflict.reason)
        if not may_spread:
            raise StaysSerial("a loop around it is the one to spread")
        work, length = work_of([loop]), minus(loop.stop, loop.start)
        if not self._is_eager and work.constant is not None and work.constant < 2 * GRAIN:
            raise StaysSerial("it has too little work to share")
        if (
            isinstance(length, ir.Const)
            and length.value <= _FEW_ITERATIONS
            and self._has_better(loop)
        ):
            raise StaysSerial("a longer loop inside it is the one to spread")
        mark = min(self._marks, MOST_MARKS - 1)
        blocks = spread(loop, verdict, work, self.dependences, mark=mark, is_eager=self._is_eager)
        self._marks += 1
        return blocks

    def _has_better(self, loop: ir.For) -> bool:
        inner = [s for s in loop.body if isinstance(s, ir.For | ir.While)]
        return bool(inner) and all(
            isinstance(s, ir.For) and work_of([s]).constant is None and self._verdict(s).is_free
            for s in inner
        )

    def _completed(self, loop: ir.For, blocks: Spread, *, is_nested: bool) -> Spread:
        """Shapes the inner loops of each version of a spread loop."""
        chain, serial = blocks.chain, None
        if chain:
            *opening, summing = chain.summary
            assert isinstance(summing, ir.For)
            chain = replace(chain, summary=(*opening, *self._summing(summing)))
        # Inside another loop, even a launch of one block would cost too much.
        if is_nested or blocks.hit:
            serial = self.shaped(
                (replace(loop, start=blocks.low, stop=blocks.high),), is_nested=is_nested
            )
        return replace(
            blocks, body=self.shaped(blocks.body, is_nested=False), chain=chain, serial=serial
        )

    def _summing(self, loop: ir.For) -> Body:
        if has_loop(loop.body):
            return self.shaped((loop,), is_nested=False)
        return self._shape(loop, self.dependences.verdict(loop), self.dependences, False)

    def shaped(self, body: Body, *, is_nested: bool) -> Body:
        result: list[Stmt] = []
        for s in body:
            if isinstance(s, ir.For) and s.plan:
                result.append(s)
            elif isinstance(s, ir.For) and not has_loop(s.body):
                result += self._shape(s, self._verdict(s), self.dependences, is_nested)
            else:
                inside = is_nested or isinstance(s, ir.For | ir.While)
                result.append(map_bodies(s, partial(self.shaped, is_nested=inside)))
        return tuple(result)
