"""Constant and copy propagation, redundant check elimination and if-conversion."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import field, replace
from typing import Any, assert_never

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import (
    Aliasing,
    memory_accesses,
    memory_accesses_of,
)
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.facts import Facts
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.dataflow.known_memory import KnownMemory
from autopar.analysis.ir import Body, Const, Expr, Span, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    all_of,
    constant,
    map_array,
    minus,
    negate,
    op,
    plus,
    select,
    substitute,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import (
    assigned,
    falls_through,
    in_order,
    is_pure,
    map_bodies,
    map_expressions,
    open_exits,
    reads,
    summary,
    targets,
    updated,
    used_by,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.count_ranges import drop_count_checks
from autopar.analysis.passes.fold_facts import fold

_LARGEST_INLINED = 40
_SPECULATION_BUDGET = 24


def simplify(program: ir.Program, assumptions: Assumptions | None = None) -> ir.Program:
    """With `assumptions`, a check that the present inputs are sure to pass becomes one of them."""
    program = drop_count_checks(program)
    facts = Facts(Intervals(program.body), assumptions)
    simplifier = Simplifier(Aliasing(program), assumptions)
    simplifier.values.update(assumptions.equalities if assumptions else {})
    simplifier.reusable.update(walk(program.body))
    simplifier.premises = len(program.assumptions), assumptions is None
    for assumption in program.assumptions:
        facts.learn(simplifier.substituted(assumption))
    return replace(program, body=simplifier.body(program.body, AbstractState(facts)))


@dataclass
class AbstractState:
    facts: Facts
    cells: dict[Var, Expr] = field(default_factory=dict)
    computed: dict[Expr, Expr] = field(default_factory=dict)
    memory: KnownMemory = field(default_factory=KnownMemory)
    called: dict[Hashable, ir.ExternalCall] = field(default_factory=dict)

    def copy(self) -> AbstractState:
        return AbstractState(
            self.facts.copy(),
            dict(self.cells),
            dict(self.computed),
            self.memory.copy(),
            dict(self.called),
        )


class Simplifier:
    def __init__(self, aliasing: Aliasing, assumptions: Assumptions | None = None) -> None:
        self.aliasing, self.assumptions = aliasing, assumptions
        self.values: dict[Var, Expr] = {}
        self.reusable: set[Stmt] = set()  # see `updated`
        self.premises: Hashable = None  # all that it knows of the inputs
        self._definitions: dict[Expr, Expr] = {}
        self._arrivals: dict[ir.Label, list[dict[Var, Expr]]] = {}

    def substituted(self, expr: Expr) -> Expr:
        return substitute(expr, self.values)

    def _array(self, array: ir.Array) -> ir.Array:
        is_settled = self.values.keys().isdisjoint(array.variables)
        return array if is_settled else map_array(array, self.substituted)

    def expression(self, expr: Expr, state: AbstractState, *, is_required: bool = False) -> Expr:
        expr = substitute(expr, self.values)
        return fold(expr, state.facts, self.aliasing, is_required=is_required)

    def body(self, body: Iterable[Stmt], state: AbstractState) -> Body:
        out: list[Stmt] = []
        self._extend(body, state, out)
        return tuple(out)

    def _extend(self, body: Iterable[Stmt], state: AbstractState, out: list[Stmt]) -> None:
        for statement in body:
            match statement:
                case ir.Assign():
                    self._assign(statement, state, out)
                case ir.Check():
                    self._check(statement, state, out)
                case ir.If():
                    self._if(statement, state, out)
                case ir.For() | ir.While():
                    self._loop(statement, state, out)
                case ir.Block():
                    self._block(statement, state, out)
                case ir.Store() | ir.Allocate() | ir.Append() | ir.Resize() | ir.RngOp():
                    self._effect(statement, state, out)
                case ir.ExternalCall():
                    self._external_call(statement, state, out)
                case ir.Call() | ir.Exit() | ir.RegionExit():
                    self._effect(statement, state, out)
                case _:
                    assert_never(statement)
            if out and type(out[-1]) is not ir.Assign and not falls_through((out[-1],)):
                break

    def _name(self, value: Expr, source: ir.Assign, state: AbstractState, out: list[Stmt]) -> Expr:
        """An atom or a small index expression that has this value, in place of the source's."""
        target = source.target
        # A variable with limits of its own is worth more than the expression that it stands for.
        is_index = (
            value.kind in (ScalarType.I64, ScalarType.BOOL)
            and value.size <= _LARGEST_INLINED
            and not target.limits
        )
        is_costly = (
            isinstance(value, ir.Op) and value.name == "cast" and value.operands[0].kind.is_inexact
        )
        if isinstance(value, Const | Var) or (is_index and not is_costly):
            return value
        if value not in state.computed:
            variable = Var(target.name, target.kind) if target.is_cell else target
            if variable.kind is ScalarType.POINTER:
                self.aliasing.adopt(variable, value)
            out.append(updated(source, self.reusable, target=variable, value=value))
            state.computed[value], self._definitions[variable] = variable, value
        return state.computed[value]

    def _assign(self, statement: ir.Assign, state: AbstractState, out: list[Stmt]) -> None:
        target, value, span = statement.target, statement.value, statement.span
        if is_pure(statement):
            value = self._unconditional(self.expression(value, state), span, state, out)
            value = self._name(value, statement, state, out)
            if not target.is_cell:
                if value is not target:
                    self.values[target] = value
            elif state.cells.get(target) != value:
                out.append(updated(statement, self.reusable, value=value))
                state.cells[target] = value
            return
        if isinstance(value, ir.Load):
            indices = tuple(self.expression(index, state) for index in value.indices)
            array = self._array(value.array)
            if array is not value.array or indices != value.indices:
                value = ir.Load(array, indices)
        elif isinstance(value, ir.ListField):
            value = self.substituted(value)
        remembered: Any = state.cells if isinstance(value, Var) else state.memory
        if (earlier := remembered.get(value)) is not None:
            self.values[target] = earlier
        else:
            out.append(updated(statement, self.reusable, value=value))
            remembered[value] = target

    def _unconditional(
        self, value: Expr, span: Span, state: AbstractState, out: list[Stmt]
    ) -> Expr:
        """Turns "add it, or don't" into "add it, or add nothing", which vectorises."""
        if not (isinstance(value, ir.Op) and value.name == "select" and value.kind.is_float):
            return value
        condition, *arms = value.operands
        for taken, (changed, kept) in ((condition, arms), (negate(condition), arms[::-1])):
            update = self._definitions.get(changed)
            if (
                isinstance(update, ir.Op)
                and update.name in ("add", "sub", "mul")
                and update.operands[0] == kept
            ):
                identity = TABLE[update.name].identity
                nothing = constant(value.kind, identity(value.kind) if identity else 0.0)
                term = select(taken, update.operands[1], nothing)
                naming = ir.Assign(Var("term", value.kind), term, span)
                return op(update.name, kept, self._name(term, naming, state, out))
        return value

    def _check(self, check: ir.Check, state: AbstractState, out: list[Stmt]) -> None:
        condition = self.expression(check.condition, state, is_required=True)
        match condition:
            case ir.Op("not", _, (ir.Op("lt", _, (number, Const(_, 0))),)):
                condition = all_of(negate(op("lt", part, 0)) for part in self._signed_parts(number))
                is_settled = condition == TRUE or (
                    self.assumptions and self.assumptions.sample(condition)
                )
                condition = condition if is_settled else negate(op("lt", number, 0))
        if self.assumptions and self.assumptions.sample(condition):
            self.assumptions.assume(condition)
        elif condition != TRUE:
            operands = tuple(map(self.substituted, check.operands))
            out.append(updated(check, self.reusable, condition=condition, operands=operands))
        if not check.resumable:
            state.facts.learn(condition)

    def _signed_parts(self, number: Expr) -> list[Expr]:
        """Some floats, one of which must be negative if this one is."""
        match self._definitions.get(number, number):
            case ir.Op("abs" | "exp" | "sqrt" | "hypot"):
                return []
            case ir.Op("mul", _, (first, second)) if first == second:
                return []
            case ir.Op("add" | "mul", _, operands):
                return list({p: None for operand in operands for p in self._signed_parts(operand)})
        return [number]

    def _external_call(self, call: ir.ExternalCall, state: AbstractState, out: list[Stmt]) -> None:
        if call.is_elementwise:
            call = map_expressions(call, lambda expr: self.expression(expr, state))
            earlier = state.called.setdefault((call.symbol, call.inputs, call.steps), call)
            if earlier is call:
                out.append(call)
            else:
                self.values.update(zip(targets(call), targets(earlier), strict=True))
        else:
            self._effect(call, state, out)

    def _effect(self, statement: Stmt, state: AbstractState, out: list[Stmt]) -> None:
        if isinstance(statement, ir.Store):
            indices = tuple(self.expression(index, state) for index in statement.indices)
            array, value = self._array(statement.array), self.expression(statement.value, state)
            out.append(updated(statement, self.reusable, array=array, indices=indices, value=value))
            state.memory.store(ir.Load(array, indices), value, self.aliasing)
            return
        if isinstance(statement, ir.Allocate) and not statement.roots:
            statement = updated(
                statement, self.reusable, size=self.expression(statement.size, state)
            )
        else:
            statement = map_expressions(statement, lambda expr: self.expression(expr, state))
        out.append(statement)
        length = (
            state.memory.get(ir.ListField(statement.owner, ScalarType.I64))
            if isinstance(statement, ir.Append)
            else None
        )
        for access in memory_accesses_of(statement):
            if access.writes:
                state.memory.forget(access.owner, self.aliasing, resizes=True)
        match statement:
            case ir.Allocate(owner):
                state.memory[ir.ListField(owner, ScalarType.I64)] = ZERO
            case ir.Resize(owner, count):
                state.memory[ir.ListField(owner, ScalarType.I64)] = count
            case ir.Append(owner) if length:
                state.memory[ir.ListField(owner, ScalarType.I64)] = plus(length, 1)
            case ir.Call(results=results):
                state.cells = {c: v for c, v in state.cells.items() if c not in results}
            case ir.Return(label, cells=cells):  # the function's other cells were its own
                known = {cell: value for cell, value in state.cells.items() if cell in cells}
                self._arrivals.setdefault(label, []).append(known)
            case ir.Exit(label):
                self._arrivals.setdefault(label, []).append(dict(state.cells))

    def _forget(self, state: AbstractState, body: Body) -> None:
        """Drops what the statements may change."""
        if state.memory:
            for owner, resizes in {
                (a.owner, a.array is None) for a in memory_accesses(body) if a.writes
            }:
                state.memory.forget(self.substituted(owner), self.aliasing, resizes=resizes)
        if state.cells:
            for variable in assigned(body):
                state.cells.pop(variable, None)

    def _if(self, statement: ir.If, state: AbstractState, out: list[Stmt]) -> None:
        condition, span = self.expression(statement.condition, state), statement.span
        sources = (statement.then, statement.otherwise)
        if isinstance(condition, Const):
            self._extend(sources[not condition.value], state, out)
            return
        tests, states = (condition, negate(condition)), (state.copy(), state.copy())
        for test, inner in zip(tests, states, strict=True):
            inner.facts.learn(test)
        arms = [self.body(source, inner) for source, inner in zip(sources, states, strict=True)]
        for leaving, staying in ((0, 1), (1, 0)):
            if not falls_through(arms[leaving]):
                out += [self._leaving_if(tests[leaving], arms[leaving], span), *arms[staying]]
                vars(state).update(vars(states[staying]))
                return
        both = (*arms[0], *arms[1])
        cells = in_order(variable for variable in assigned(both) if variable.is_cell)
        is_cheap = all(map(is_pure, both)) and sum(
            map(cost_of, both)
        ) <= _SPECULATION_BUDGET + 2 * len(cells)
        if is_cheap and all(cell in inner.cells for cell in cells for inner in states):
            out += [s for s in both if isinstance(s, ir.Assign) and not s.target.is_cell]
            inside: set[Var] = set()
        else:
            out.append(
                updated(
                    statement, self.reusable, condition=condition, then=arms[0], otherwise=arms[1]
                )
                if arms[0]
                else replace(statement, condition=tests[1], then=arms[1], otherwise=())
            )
            self._forget(state, both)
            inside = assigned(both)
        for cell in cells:
            first, second = (inner.cells.get(cell) for inner in states)
            if first and second and not (first.variables | second.variables) & inside:
                self._assign(ir.Assign(cell, select(condition, first, second), span), state, out)

    def _leaving_if(self, condition: Expr, arm: Body, span: Span) -> Stmt:
        if len(arm) == 1 and isinstance(arm[0], ir.Check):
            return replace(arm[0], condition=negate(condition))
        return ir.If(condition, arm, (), span)

    def _loop(self, loop: ir.For | ir.While, state: AbstractState, out: list[Stmt]) -> None:
        if self._is_settled(loop, state):
            self._forget(state, loop.body)
            out.append(loop)
            return
        given = loop
        if isinstance(loop, ir.For):
            start, stop = self.expression(loop.start, state), self.expression(loop.stop, state)
            if start is not loop.start or stop is not loop.stop:
                loop = replace(loop, start=start, stop=stop)
            if state.facts.proves(minus(loop.start, loop.stop)):
                return
            if not falls_through(loop.body):
                self.values[loop.index] = loop.start
                self._if(
                    ir.If(op("lt", loop.start, loop.stop), loop.body, (), loop.span), state, out
                )
                return
        self._forget(state, loop.body)
        inner = state.copy()
        if isinstance(loop, ir.For):
            inner.facts.learn_nonnegative(minus(loop.index, loop.start))
            inner.facts.learn_nonnegative(minus(loop.stop, plus(loop.index, 1)))
        body = self._hoisted(self.body(loop.body, inner), loop, state, out)
        out.append(updated(loop, self.reusable, body=body))
        # A tag that each iteration sets the same way is known afterwards, if there was one.
        tags = {
            c: v for c, v in inner.cells.items() if isinstance(v, Const) and c not in state.cells
        }
        if out[-1] is given and not tags and not open_exits(body):
            _settled_under(given).add(self.premises)
        if isinstance(loop, ir.For) and tags.keys() & assigned(body):
            has_run = state.facts.proves(minus(loop.stop, plus(loop.start, 1)), may_assume=True)
            state.cells.update(tags if has_run else {})

    def _is_settled(self, loop: ir.For | ir.While, state: AbstractState) -> bool:
        """Whether an earlier run left the loop as it was, and nothing new is known of its operands.

        A pass changes few of a long program's loops, and simplifying the rest would only take time.
        """
        if not self.reusable or self.premises not in _settled_under(loop):
            return False
        operands, statements = used_by(loop), list(walk([loop]))
        is_settled = (
            self.values.keys().isdisjoint(operands)
            and assigned(loop.body).issuperset(state.cells.keys() & operands)
            and self.reusable.issuperset(statements)
        )
        if is_settled:
            self.reusable.difference_update(statements)
        return is_settled

    def _hoisted(
        self, body: Body, loop: ir.For | ir.While, state: AbstractState, out: list[Stmt]
    ) -> Body:
        """Moves what is the same in every iteration to before the loop."""
        varying = assigned(body).union(targets(loop))
        resized = [
            access.owner
            for access in memory_accesses(body)
            if access.writes and access.array is None
        ]

        def is_fixed(value: Expr) -> bool:
            if isinstance(value, ir.ListField):
                overlaps = any(self.aliasing.may_overlap(value.owner, other) for other in resized)
                return not overlaps and not self.aliasing.may_be_null(value.owner)
            return not isinstance(value, ir.Load)

        def sift(statements: Body, is_certain: bool) -> Body:
            kept: list[Stmt] = []
            for s in statements:
                is_movable = (
                    isinstance(s, ir.Assign)
                    and not s.target.is_cell
                    and not s.value.variables & varying
                )
                if (
                    is_movable
                    and isinstance(s, ir.Assign)
                    and is_fixed(s.value)
                    and (is_certain or cost_of(s) <= 1)
                ):
                    varying.discard(s.target)
                    out.append(s)
                elif is_certain and _is_invariant_call(s, varying):
                    varying.difference_update(targets(s))
                    out.append(s)
                elif isinstance(s, ir.If | ir.Block):
                    kept.append(map_bodies(s, lambda inner: sift(inner, False)))
                else:
                    kept.append(s)
            return tuple(kept)

        return sift(body, True)

    def _block(self, block: ir.Block, state: AbstractState, out: list[Stmt]) -> None:
        source = _without_exits(block.body, block.label)
        if block.label not in open_exits(source):
            self._extend(source, state, out)
            return
        inner = state.copy()
        self._arrivals[block.label] = []
        body = self.body(source, inner)
        out.append(updated(block, self.reusable, body=body))
        self._forget(state, body)
        arrivals = self._arrivals[block.label] + [inner.cells] * falls_through(body)
        inside = assigned(body)
        for cell, value in arrivals[0].items() if arrivals else ():
            if not value.variables & inside and all(other.get(cell) == value for other in arrivals):
                state.cells[cell] = value


@summary
def _settled_under(loop: Stmt) -> set[Hashable]:
    """The premises with which simplifying it has changed nothing."""
    return set()


def _is_invariant_call(s: Stmt, varying: set[Var]) -> bool:
    return isinstance(s, ir.ExternalCall) and s.is_elementwise and varying.isdisjoint(reads(s))


def _without_exits(body: Body, label: ir.Label) -> Body:
    """A block's statements, with the jumps to its end turned into plain branches where possible."""
    for position, statement in enumerate(body):
        before, rest = body[:position], body[position + 1 :]
        if isinstance(statement, ir.Exit) and statement.label is label:
            return before
        if isinstance(statement, ir.If) and label in open_exits([statement]):
            arms = [statement.then, statement.otherwise]
            if rest and all(map(falls_through, arms)):
                continue
            then, otherwise = (
                _without_exits(arm + rest * falls_through(arm), label) for arm in arms
            )
            return (*before, replace(statement, then=then, otherwise=otherwise))
    return body
