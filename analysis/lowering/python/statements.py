"""Lowers statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import NoReturn

from autopar.analysis.ir.algebra import FALSE, negate, op
from autopar.analysis.lowering.containers import dict_reductions
from autopar.analysis.lowering.core import boxing, control
from autopar.analysis.lowering.core.refusals import (
    OddSyntax,
    RunsInSlices,
    Unsupported,
    VariableUse,
)
from autopar.analysis.lowering.core.values import (
    DEAD,
    NONE,
    Constant,
    PathEnded,
    Unread,
    Value,
    View,
)
from autopar.analysis.lowering.python import exceptions, iteration, match, operators, subscripts
from autopar.analysis.lowering.python.counted_while import Counted, counted_range
from autopar.analysis.lowering.python.expressions import ACTIONS, Expressions
from autopar.analysis.lowering.python.loop_slices import LoopSlice
from autopar.analysis.lowering.stdlib import asyncio_gather
from autopar.analysis.source.liveness import Live, NameFlows
from autopar.analysis.source.scopes import Loop, Names, assigned_names, read_names

_IN_WORDS = {
    ast.TryStar: "`except*`",
    ast.AsyncWith: "`async with`",
    ast.ImportFrom: "a relative `import`",
    ast.ClassDef: "a class definition",
}
FLOWS = NameFlows(read_names)


def lives_in(statements: Sequence[ast.stmt], live: Live) -> list[Live]:
    """What is live around each statement, given what is live around them all."""
    lives = [live]
    for statement in reversed(statements[1:]):
        lives.append(replace(live, after=lives[-1].before(FLOWS.of(statement))))
    return lives[::-1]


class Statements(Expressions):
    sliced_loops: Collection[ast.stmt] = ()  # those that run from their own heads

    def block(self, statements: Sequence[ast.stmt], live: Live) -> None:
        for statement, around in zip(statements, lives_in(statements, live), strict=False):
            self.statement(statement, around)

    def statement(self, node: ast.stmt, live: Live) -> None:
        with self.at(node):
            self._lower_statement(node, live)

    def _lower_statement(self, node: ast.stmt, live: Live) -> None:
        match node:
            case ast.Assign() | ast.For() if self._defers_coroutines(node, live):
                pass
            case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
                self.bind(target, self.value(source))
            case ast.Assign(targets, source):
                value = self.keepable(self.value(source), ast.unparse(targets[0]))
                for target in targets:
                    self.bind(target, value)
            case ast.AugAssign():
                self._augment(node)
            case ast.Expr(ast.YieldFrom(source)) if self.scope.give:
                iteration.each(self, self.kept(source), self.scope.give, self.scope.consumer_keys)
            case ast.Expr(source):
                self.kept(source)
            case ast.If(test, body, orelse):
                arms = (lambda: self.block(body, live), lambda: self.block(orelse, live))
                control.branch(self, self.test(test), *arms, self.kept_names(live.after))
            case ast.For() | ast.AsyncFor() | ast.While():
                self.loop(node, live)
            case ast.Try():
                exceptions.lower_try(self, node, live)
            case ast.With():
                exceptions.lower_with(self, node, live)
            case ast.Match():
                match.lower_match(self, node, live)
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._imported(alias.name)
                    self.bind_name(alias.asname or top, self._imported(top))
            case ast.ImportFrom(str(module), aliases, 0):
                for alias in aliases:
                    value = subscripts.get_attribute(self, self._imported(module), alias.name)
                    self.bind_name(alias.asname or alias.name, value)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target, live)
            case ast.Break() | ast.Continue():
                self.scope.loops[-1][type(node)]()
            case ast.Return(source):
                assert self.scope.leave
                self.scope.leave(self.keepable(self.value(source), "result") if source else NONE)
            case ast.Raise():
                self._raise(node)
            case ast.Assert(test, message) if __debug__:
                arguments = [message] if message else []
                fails = negate(self.test(test))
                control.branch(self, fails, lambda: self._throw(None, arguments), lambda: None)
            case ast.FunctionDef(name, arguments, body, []) if not _is_annotated(node):
                self.bind_name(name, self.closure(name, arguments, body))
            case (
                ast.Pass()
                | ast.Global()
                | ast.Nonlocal()
                | ast.Assert()
                | ast.AnnAssign(ast.Name())
            ):
                pass
            case _:
                raise OddSyntax(f"{_IN_WORDS.get(type(node), 'this statement')} is not compiled")

    def _defers_coroutines(self, node: ast.stmt, live: Live) -> bool:
        function = self.scope.source.node
        is_async = isinstance(function, ast.AsyncFunctionDef)
        made = asyncio_gather.coroutines_made_by(node, function) if is_async else None
        if not made or self.kept_names(live.after) & assigned_names([node]) - {made[0]}:
            return False
        self.env[self.scope, made[0]] = self.for_variable(made[1], made[0])
        return True

    def _imported(self, name: str) -> Value:
        module, modules = sys.modules.get(name), self.inputs.constant(sys.modules)
        self.inputs.guard(f"{modules}.get({name!r}) is {self.inputs.constant(module)}")
        if type(module) is not ModuleType or getattr(module.__spec__, "_initializing", False):
            raise VariableUse(f"`{name}` has yet to be imported")
        return Constant(module)

    def _delete(self, target: ast.expr, live: Live) -> None:
        """A region can rebind its function's variables, but has no way to unbind them."""
        if isinstance(target, ast.Subscript):
            with self.at(target):
                return subscripts.delete_item(
                    self, self.kept(target.value), self.value(target.slice)
                )
        if not isinstance(target, ast.Name):
            raise OddSyntax(f"it deletes `{ast.unparse(target)}`")
        key = self.scope, target.id
        if target.id in self.kept_names(live.after) or isinstance(self.env.get(key), Unread):
            raise VariableUse(f"it deletes `{target.id}`, which other code knows of")
        self.variable(target.id)
        self.bind_name(target.id, DEAD)

    def kept_names(self, live: Names) -> Names:
        return live | self.scope.always_live

    def left_operand(self, value: Value, action: ast.operator) -> Value:
        """What an augmented assignment works on, for the lowerings that have other types."""
        return value

    def _augment(self, node: ast.AugAssign) -> None:
        action, target = ACTIONS[type(node.op)], node.target
        if isinstance(target, ast.Name):
            current = self.left_operand(self.variable(target.id), node.op)
            self.bind(target, operators.in_place(self, action, current, self.value(node.value)))
            return
        if isinstance(target, ast.Attribute):
            owner = self.kept(target.value)
            with self.at(target):
                current = subscripts.get_attribute(self, owner, target.attr)
            result = operators.in_place(self, action, current, self.value(node.value))
            with self.at(target):
                return subscripts.set_attribute(self, owner, target.attr, result)
        container, key = self.kept(target.value), self.value(target.slice)
        with self.at(target):
            current = self.left_operand(subscripts.get_item(self, container, key), node.op)
        result = operators.in_place(self, action, current, self.value(node.value))
        is_inside = isinstance(current, View) and subscripts.lies_in(self, current, container)
        if not is_inside:
            with self.at(target):
                subscripts.set_item(self, container, key, result)

    def _raise(self, node: ast.Raise) -> NoReturn:
        match node:
            case ast.Raise(ast.Call(error, arguments, []), None):
                self._throw(error, arguments)
            case ast.Raise(ast.expr() as error, None):
                self._throw(error, [])
        self._leave_to_cpython()

    def _throw(self, error: ast.expr | None, arguments: Sequence[ast.expr]) -> NoReturn:
        """Raises an exception of the class that `error` names, or else an AssertionError."""
        env, edges = dict(self.env), len(self.edges)
        try:
            with self.nested() as evaluation:
                error_type = self.value(error) if error else Constant(AssertionError)
                operands = [error_type, *map(self.value, arguments)]
        except Unsupported:
            self.env = env
            del self.edges[edges:]
            self._leave_to_cpython()
        except PathEnded:
            self.body += evaluation
            raise
        thing = getattr(error_type, "object", None)
        if not (
            isinstance(thing, type)
            and issubclass(thing, BaseException)
            and not issubclass(thing, StopIteration)  # an inlined generator would change its type
            and boxing.can_report(operands)
        ):
            self._leave_to_cpython()
        self.body += evaluation
        self.fail(exceptions.throw, *operands)

    def _leave_to_cpython(self) -> NoReturn:
        self.replay_unless(FALSE, "an exception is raised that only CPython can build")
        raise PathEnded

    def loop(self, node: Loop, live: Live, part: LoopSlice | None = None) -> None:
        """With a `part`, control goes on only once the loop is over, and never to `else`."""
        is_outermost = not (self.loop_depth or self.scope.give or self.scope.is_routine)
        if is_outermost and not part and node in self.sliced_loops:
            raise RunsInSlices("it runs in slices, each entered at the loop's head")
        outer = self.outer_statement
        self.outer_statement = node if is_outermost else outer
        try:
            self._loop(node, live, part)
        finally:
            self.outer_statement = outer

    def _loop(self, node: Loop, live: Live, part: LoopSlice | None) -> None:
        scope = self.scope
        iteration_flow = FLOWS.of_iteration(node)
        after_last = live.before(FLOWS.of_block(node.orelse))
        at_head = iteration_flow.reads | after_last | live.after | live.on_return
        inside = replace(live, after=at_head, on_break=live.after, on_continue=at_head)
        changed = (
            assigned_names([node.test if isinstance(node, ast.While) else node.target, *node.body])
            & scope.names
        )
        carried = [(scope, name) for name in sorted(changed & self.kept_names(at_head))]
        carried += scope.consumer_keys
        broken = control.JoinPoint(scope, self.kept_names(live.after))

        def forget_the_rest() -> None:
            self.env = self.env | {
                (scope, name): DEAD for name in changed if (scope, name) not in carried
            }

        def body() -> None:
            continued = control.JoinPoint(scope, self.kept_names(at_head))
            jumps: dict[type[ast.stmt], Callable[[], NoReturn]] = {
                ast.Break: lambda: control.jump(self, broken),
                ast.Continue: lambda: control.jump(self, continued),
            }
            scope.loops.append(jumps)
            try:
                control.block(self, continued, lambda: self.block(node.body, inside))
            finally:
                scope.loops.pop()

        def for_loop(loop: ast.For | ast.AsyncFor) -> None:
            def visit(item: Value) -> None:
                self.bind(loop.target, item)
                body()

            is_async = isinstance(loop, ast.AsyncFor)
            iterable = part.items(self) if part else self.iterable(loop.iter, is_async=is_async)
            forget_the_rest()
            if carried or not dict_reductions.lowered_loop(self, loop, iterable, visit):
                iteration.each(self, iterable, visit, carried)
            if part:
                part.pause()

        def while_loop(loop: ast.While) -> None:
            finished = control.JoinPoint(scope, self.kept_names(after_last))

            def once(tests: Sequence[ast.expr]) -> None:
                for test in tests:
                    control.branch(
                        self, self.test(test), lambda: None, lambda: control.jump(self, finished)
                    )
                body()

            # The consumer of an inner generator may assign to the variables around it.
            is_exposed = scope.give and scope.parent and read_names([loop.test]) - scope.names
            counted = None if is_exposed else counted_range(self, loop, self.value)
            forget_the_rest()

            def uncounted() -> None:
                most = part.count if part else None
                control.loop(self, most, carried, lambda _: once([loop.test]))
                if part:
                    part.pause()

            def over_a_range(counted: Counted) -> None:
                def visit(item: Value) -> None:
                    self.bind_name(counted.name, item)
                    once(counted.other_tests)

                values = iteration.indexed(self, counted.values)
                iteration.each(self, part.among(self, values) if part else values, visit, carried)
                if part:
                    is_left = op("lt", part.count, values.length)
                    control.branch(self, is_left, part.pause, lambda: None)

            control.block(self, finished, partial(over_a_range, counted) if counted else uncounted)

        def whole() -> None:
            while_loop(node) if isinstance(node, ast.While) else for_loop(node)
            self.block(node.orelse, live)

        control.block(self, broken, whole)


def _is_annotated(node: ast.FunctionDef) -> bool:
    """Whether it has an annotation that could fail or have an effect when it is evaluated."""
    annotations = [
        node.returns,
        *(a.annotation for a in ast.walk(node.args) if isinstance(a, ast.arg)),
    ]
    return any(
        not isinstance(a, ast.Name | ast.Constant | ast.Attribute | None) for a in annotations
    )
