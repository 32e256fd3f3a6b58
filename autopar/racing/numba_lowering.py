"""The lowering dialect for race detection: a jitted function in order, with Numba's semantics.

Its results are thrown away. What counts is which elements it touches, so integers are as wide as
Numba's and wrap as those do, and nothing is raised that Numba would let pass.
"""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.ir import Expr, Stmt
from autopar.analysis.ir.algebra import ONE, ZERO, cast, subexpressions
from autopar.analysis.ir.operations import PREDICATES
from autopar.analysis.ir.traversal import assigned
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import registry
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder, Failure, InlinedScope
from autopar.analysis.lowering.core.scalars import store_into
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    IteratorValue,
    PyObjectValue,
    RangeValue,
    Scalar,
    Value,
    python_int,
)
from autopar.analysis.lowering.core.visitor import Visitor
from autopar.analysis.lowering.numba.inline_njit import PYTHON_AND_NJIT
from autopar.analysis.lowering.numba.njit_arrays import NARROW
from autopar.analysis.lowering.python import iteration
from autopar.analysis.lowering.python.loop_slices import LoopSlice
from autopar.analysis.lowering.python.python_numbers import OUTGROWS, TOO_MANY_DIGITS
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.scopes import Loop, assigned_names
from autopar.backends.parallel.race_instrument import Counting, Mention
from autopar.racing.numba_rules import (
    ParallelLoop,
    is_dispatcher,
    may_misuse_a_variable,
    up_to_the_last_loop,
)

_THREAD_ID, _THREAD_COUNT = (
    ("numba.np.ufunc.parallel", name) for name in ("get_thread_id", "get_num_threads")
)
_UNROLL = "numba.misc.special", "literal_unroll"
_TYPED = {"numba.typed.typedlist": list, "numba.typed.typeddict": dict}
_NEVER_RAISE = (operator.truediv, operator.floordiv, operator.mod, store_into)


@dataclass
class Notes:
    """What the lowering is told of the parallel loops, and what it leaves for the detector."""

    loops: Sequence[ParallelLoop]
    reducing: set[Stmt] = field(default_factory=set)  # the parts of reductions
    thread_ids: set[Stmt] = field(default_factory=set)  # these assign a thread's number
    names: dict[Expr, str] = field(default_factory=dict)  # the user's, by owner
    misuses_a_variable: bool = False  # on some path, though perhaps on none that is ever taken

    @property
    def nodes(self) -> dict[ast.AST, ParallelLoop]:
        """Of the loops that Numba does run in parallel."""
        return {loop.node: loop for loop in self.loops if loop.node and not loop.exit}


def race_check_visitor(notes: Notes) -> Visitor:
    dialect = _RaceCheckDialect(notes)
    return replace(
        PYTHON_AND_NJIT,
        require_callable=dialect.require_callable,
        call=dialect.call,
        attribute=dialect.attribute,
        expression=dialect.expression,
        loop=dialect.loop,
        iterable=dialect.iterable,
        statement=dialect.statement,
        inline=dialect.inline,
        load=dialect.load,
        store=dialect.store,
        keeps_check=dialect.keeps_check,
        has_big_ints=False,
    )


class _RaceCheckDialect:
    """The overrides, with the state that they share during one attempt at lowering."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        loops = notes.nodes.values()
        self._ranges = {loop.node.iter for loop in loops if loop.node}
        self._updates = {update for loop in loops for update in loop.reductions}
        self._followed: dict[object, set[str]] = {}  # what parallel loops assign, by their code
        for loop in loops:
            assert loop.node
            names = self._followed.setdefault(loop.function.__code__, set())
            names |= assigned_names(loop.node.body)
        self._numbers: dict[object, int] = {}
        self._reduced: frozenset[str] = frozenset()  # the variable that this statement updates

    def require_callable(self, b: Builder, callee: Value) -> None:
        if not self._is_numbas(callee):
            PYTHON_AND_NJIT.require_callable(b, callee)

    def _is_numbas(self, callee: Value) -> bool:
        thing = _thing(callee)
        is_helper = registry.name_of(thing) in (_THREAD_ID, _THREAD_COUNT, _UNROLL)
        return is_helper or is_dispatcher(thing) or thing is print or bool(_plain_container(thing))

    def call(
        self,
        b: Builder,
        callee: Value,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value],
        is_awaited: bool,
    ) -> Value:
        thing, inputs = _thing(callee), b.inputs
        if not self._is_numbas(callee):
            return PYTHON_AND_NJIT.call(b, callee, arguments, keywords, is_awaited)
        if isinstance(callee, PyObjectValue):
            inputs.guard(f"{callee.path} is {inputs.constant(thing)}")
        if is_dispatcher(thing):
            function = inputs.fetch(f"{inputs.constant(thing)}.py_func", thing.py_func, "function")
            return PYTHON_AND_NJIT.call(b, function, arguments, keywords, False)
        if kind := _plain_container(thing):
            return PYTHON_AND_NJIT.call(
                b, Constant(kind), arguments if isinstance(thing, type) else (), {}, False
            )
        if registry.name_of(thing) == _THREAD_COUNT:
            return inputs.fetch(f"{inputs.constant(thing)}()", thing(), "threads")
        if registry.name_of(thing) == _THREAD_ID:
            number = b.read(ZERO, "thread")
            self._notes.thread_ids.add(b.body[-1])
            return python_int(number)
        return NONE if thing is print else arguments[0]

    def attribute(self, b: Builder, owner: Value, name: str) -> Value:
        thing = _thing(owner)
        if isinstance(thing, type) and _plain_container(thing) and name.startswith("empty"):
            return Constant(getattr(thing, name))
        return PYTHON_AND_NJIT.attribute(b, owner, name)

    def expression(self, b: Builder, node: ast.expr) -> Value:
        value = self._as_int64(b, PYTHON_AND_NJIT.expression(b, node))
        types = sys.modules["numba.core.types"]
        if isinstance(value, PyObjectValue) and isinstance(
            value.sample, types.Number | types.Boolean
        ):
            b.inputs.guard(f"{value.path} is {b.inputs.constant(value.sample)}")
            return Constant(np.dtype(str(value.sample)).type)
        return value

    def _as_int64(self, b: Builder, value: Value) -> Value:
        if isinstance(value, Scalar) and all(SCALAR_KINDS[t] in NARROW for t in value.types):
            return python_int(b.let(cast(value.expr, ScalarType.I64)))
        return value

    def keeps_check(self, condition: Expr, failure: Failure) -> bool:
        is_pythons = failure.reason in (OUTGROWS, TOO_MANY_DIGITS) or failure.action in _NEVER_RAISE
        tests = [p for p in subexpressions(condition) if getattr(p, "name", "") in PREDICATES]
        # No index counts on a test of floats, as the integer made of one is checked in its turn.
        is_on_floats = bool(tests) and all(
            isinstance(test, ir.Op) and test.operands[0].kind.is_inexact for test in tests
        )
        return isinstance(condition, ir.Const) or not (is_pythons or is_on_floats)

    def loop(self, b: Builder, node: Loop, live: Live, part: LoopSlice | None) -> None:
        if parallel := self._notes.nodes.get(node):
            self._notes.misuses_a_variable |= may_misuse_a_variable(parallel, live.after)
        PYTHON_AND_NJIT.loop(b, node, live, part)

    def iterable(self, b: Builder, node: ast.expr, is_async: bool) -> Value:
        items = PYTHON_AND_NJIT.iterable(b, node, is_async)
        if node not in self._ranges:
            return items
        numbers = (items.start, items.step) if isinstance(items, RangeValue) else (ZERO, ONE)
        steps = tuple(ir.Assign(ir.Var("bound", n.kind), n, b.span) for n in numbers)
        b.emit(ir.Block(ir.Label("counting"), steps, b.span, Counting()))
        # The axes of `pndindex` are all parallel, so they become one loop.
        return iteration.indexed(b, items) if isinstance(items, IteratorValue) else items

    def statement(self, b: Builder, node: ast.stmt, live: Live) -> None:
        if node not in self._updates:
            return PYTHON_AND_NJIT.statement(b, node, live)
        (name,) = self._reduced = assigned_names([node])
        emitted, before = len(b.body), b.env.get((b.scope, name))
        try:
            PYTHON_AND_NJIT.statement(b, node, live)
        finally:
            self._reduced = frozenset()
        made = b.body[emitted:]
        own = {*assigned(made), before.base.owner if isinstance(before, View) else None}
        self._notes.reducing.update(t.statement for t in memory_accesses(made) if t.owner in own)

    def inline(
        self, b: Builder, scope: InlinedScope, body: Sequence[ast.stmt], bound: Mapping[str, Value]
    ) -> Value:
        for name in sorted(bound):
            self._mention(b, scope, name, writes=True)
        is_outermost = b.scope is b.root
        wanted = up_to_the_last_loop(body, self._notes.loops) if is_outermost else body
        return PYTHON_AND_NJIT.inline(b, scope, wanted, bound)

    def load(self, b: Builder, name: str) -> Value:
        value, scope = PYTHON_AND_NJIT.load(b, name), b.scope
        while name not in scope.names and scope.parent:
            scope = scope.parent
        if name not in self._reduced:
            self._mention(b, scope, name, writes=False)
        return value

    def store(self, b: Builder, name: str, value: Value) -> None:
        before = b.env.get((b.scope, name))
        PYTHON_AND_NJIT.store(b, name, value)
        after = b.env.get((b.scope, name))
        if isinstance(after, View):
            self._notes.names.setdefault(after.base.owner, name)
        elif owner := getattr(after, "owner", None):
            self._notes.names.setdefault(owner, name)
        # An array that is reduced in place keeps its name and shape, which any iteration may use.
        is_same = isinstance(before, View) and isinstance(after, View) and before.base == after.base
        if not (is_same and name in self._reduced):
            self._mention(b, b.scope, name, writes=True)

    def _mention(self, b: Builder, scope: InlinedScope, name: str, *, writes: bool) -> None:
        is_functions = not (scope.parent or scope.is_prelude)
        if is_functions and name in self._followed.get(scope.source.code, ()):
            route = scope.caller.route if scope.caller else ()
            number = self._numbers.setdefault((route, name), len(self._numbers))
            mention = Mention(number, name, writes, name in self._reduced)
            b.emit(ir.Block(ir.Label("mention"), (), b.span, mention))


def _thing(value: Value) -> Any:
    return value.sample if isinstance(value, PyObjectValue) else getattr(value, "object", None)


def _plain_container(maker: object) -> type | None:
    """Python's own kind of what `numba.typed.List`, `Dict` or their `empty` methods make."""
    kind = getattr(maker, "__self__", maker)
    return _TYPED.get(kind.__module__) if isinstance(kind, type) else None
