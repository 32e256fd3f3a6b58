"""Lowering of statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import NoReturn

from autopar.analysis.ir.algebra import FALSE, negate, op
from autopar.analysis.lowering.containers import dict_reductions
from autopar.analysis.lowering.core import boxing, control, variables
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import (
    OddSyntax,
    RunsInSlices,
    Unsupported,
    VariableUse,
)
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import DEAD, NONE, Constant, Unread, Value
from autopar.analysis.lowering.python import (
    exceptions,
    iteration,
    match,
    modular,
    operators,
    side_exits,
    subscripts,
)
from autopar.analysis.lowering.python.counted_while import Counted, counted_range
from autopar.analysis.lowering.python.expressions import ACTIONS, lower_closure, materialised
from autopar.analysis.lowering.python.loop_slices import LoopSlice
from autopar.analysis.lowering.stdlib import asyncio_gather
from autopar.analysis.source.liveness import Live, NameFlows
from autopar.analysis.source.regions import loop_id
from autopar.analysis.source.scopes import Loop, assigned_names, read_names

_IN_WORDS = {
    ast.TryStar: "`except*`",
    ast.AsyncWith: "`async with`",
    ast.ImportFrom: "a relative `import`",
    ast.ClassDef: "a class definition",
}
_IN_SLICES = "it runs in slices, each entered at the loop's head"
FLOWS = NameFlows(read_names)


def lives_in(statements: Sequence[ast.stmt], live: Live) -> list[Live]:
    """What is live around each statement, given what is live around them all."""
    lives = [live]
    for statement in reversed(statements[1:]):
        lives.append(replace(live, after=lives[-1].before(FLOWS.of(statement))))
    return lives[::-1]


def lower_block(b: Builder, statements: Sequence[ast.stmt], live: Live) -> None:
    with ExitStack() as arms:
        for position, around in enumerate(lives_in(statements, live) if statements else ()):
            b.statement(statement := statements[position], around)
            if isinstance(statement, ast.If) and side_exits.skips_the_rest(statement):
                rest = statements[position + 1 :]
                arms.enter_context(side_exits.arm(b, statement, False, rest))


def _arm(b: Builder, node: ast.If, outcome: bool, live: Live) -> None:
    statements = node.body if outcome else node.orelse
    if statements:
        with side_exits.arm(b, node, outcome, statements):
            lower_block(b, statements, live)


def lower_statement(b: Builder, node: ast.stmt, live: Live) -> None:
    try:
        with b.at(node):
            _lower(b, node, live)
    except Unsupported:
        if b.skips_refusals:
            raise PathEnded from None
        raise


def _lower(b: Builder, node: ast.stmt, live: Live) -> None:
    match node:
        case ast.Assign() | ast.For() if _defers_coroutines(b, node, live):
            pass
        case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
            b.bind(target, b.value(source))
        case ast.Assign(targets, source):
            value = variables.storable(b, b.value(source), ast.unparse(targets[0]))
            for target in targets:
                b.bind(target, value)
        case ast.AugAssign():
            _augment(b, node)
        case ast.Expr(ast.YieldFrom(source)) if b.scope.give:
            iteration.each(b, materialised(b, source), b.scope.give, b.scope.consumer_keys)
        case ast.Expr(source):
            materialised(b, source)
        case ast.If():
            arms = partial(_arm, b, node, True, live), partial(_arm, b, node, False, live)
            control.branch(b, side_exits.test_of(b, node), *arms, b.kept_names(live.after))
        case ast.For() | ast.AsyncFor() | ast.While():
            b.visitor.loop(b, node, live, None)
        case ast.Try():
            exceptions.lower_try(b, node, live)
        case ast.With():
            exceptions.lower_with(b, node, live)
        case ast.Match():
            match.lower_match(b, node, live)
        case ast.Import(aliases):
            for alias in aliases:
                top = alias.name if alias.asname else alias.name.partition(".")[0]
                _imported(b, alias.name)
                b.bind_name(alias.asname or top, _imported(b, top))
        case ast.ImportFrom(str(module), aliases, 0):
            for alias in aliases:
                value = subscripts.get_attribute(b, _imported(b, module), alias.name)
                b.bind_name(alias.asname or alias.name, value)
        case ast.Delete(targets):
            for target in targets:
                _delete(b, target, live)
        case ast.Break() | ast.Continue():
            b.scope.loops[-1][type(node)]()
        case ast.Return(source):
            assert b.scope.leave
            b.scope.leave(variables.storable(b, b.value(source), "result") if source else NONE)
        case ast.Raise():
            _raise(b, node)
        case ast.Assert(test, message) if __debug__:
            arguments = [message] if message else []
            fails = negate(b.test(test))
            control.branch(b, fails, lambda: _throw(b, None, arguments), lambda: None)
        case ast.FunctionDef(name, arguments, body, []) if not _is_annotated(node):
            b.bind_name(name, lower_closure(b, name, arguments, body))
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.Assert() | ast.AnnAssign(ast.Name()):
            pass
        case _:
            raise OddSyntax(f"{_IN_WORDS.get(type(node), 'this statement')} is not compiled")


def _defers_coroutines(b: Builder, node: ast.stmt, live: Live) -> bool:
    function = b.scope.source.node
    is_async = isinstance(function, ast.AsyncFunctionDef)
    made = asyncio_gather.coroutines_made_by(node, function) if is_async else None
    if not made or made[0] not in b.scope.names:
        return False
    if b.kept_names(live.after) & assigned_names([node]) - {made[0]}:
        return False
    b.env[b.scope, made[0]] = variables.for_variable(b, made[1], made[0])
    return True


def _imported(b: Builder, name: str) -> Value:
    module, modules = sys.modules.get(name), b.inputs.constant(sys.modules)
    b.inputs.guard(f"{modules}.get({name!r}) is {b.inputs.constant(module)}")
    if type(module) is not ModuleType or getattr(module.__spec__, "_initializing", False):
        raise VariableUse(f"`{name}` has yet to be imported")
    return Constant(module)


def _delete(b: Builder, target: ast.expr, live: Live) -> None:
    """A region can rebind its function's variables, but has no way to unbind them."""
    if isinstance(target, ast.Subscript):
        with b.at(target):
            return subscripts.delete_item(b, materialised(b, target.value), b.value(target.slice))
    if not isinstance(target, ast.Name):
        raise OddSyntax(f"it deletes `{ast.unparse(target)}`")
    key = b.scope, target.id
    if target.id in b.kept_names(live.after) or isinstance(b.env.get(key), Unread):
        raise VariableUse(f"it deletes `{target.id}`, which other code knows of")
    b.variable(target.id)
    b.bind_name(target.id, DEAD)


def _augment(b: Builder, node: ast.AugAssign) -> None:
    action, target = ACTIONS[type(node.op)], node.target
    if isinstance(target, ast.Name):
        current = b.visitor.left_operand(b, b.variable(target.id), node.op)
        found = modular.operands(b, node, action, current, b.value(node.value))
        b.bind(target, operators.in_place(b, action, *found) if isinstance(found, tuple) else found)
        return
    if isinstance(target, ast.Attribute):
        owner = materialised(b, target.value)
        with b.at(target):
            current = subscripts.get_attribute(b, owner, target.attr)
        result = operators.in_place(b, action, current, b.value(node.value))
        with b.at(target):
            return subscripts.set_attribute(b, owner, target.attr, result)
    container, key = materialised(b, target.value), b.value(target.slice)
    with b.at(target):
        current = b.visitor.left_operand(b, subscripts.get_item(b, container, key), node.op)
    result = operators.in_place(b, action, current, b.value(node.value))
    is_inside = isinstance(current, View) and subscripts.lies_in(b, current, container)
    if not is_inside:
        with b.at(target):
            subscripts.set_item(b, container, key, result)


def _raise(b: Builder, node: ast.Raise) -> NoReturn:
    match node:
        case ast.Raise(ast.Call(error, arguments, []), None):
            _throw(b, error, arguments)
        case ast.Raise(ast.expr() as error, None):
            _throw(b, error, [])
    _leave_to_cpython(b)


def _throw(b: Builder, error: ast.expr | None, arguments: Sequence[ast.expr]) -> NoReturn:
    """Raises an exception of the class that `error` names, or else an AssertionError."""
    env, edges = dict(b.env), len(b.edges)
    try:
        with b.nested() as evaluation:
            error_type = b.value(error) if error else Constant(AssertionError)
            operands = [error_type, *map(b.value, arguments)]
    except Unsupported:
        b.env = env
        del b.edges[edges:]
        _leave_to_cpython(b)
    except PathEnded:
        b.body += evaluation
        raise
    thing = getattr(error_type, "object", None)
    if not (
        isinstance(thing, type)
        and issubclass(thing, BaseException)
        and not issubclass(thing, StopIteration)  # an inlined generator would change its type
        and boxing.can_report(operands)
    ):
        _leave_to_cpython(b)
    b.body += evaluation
    b.fail(exceptions.throw, *operands)


def _leave_to_cpython(b: Builder) -> NoReturn:
    b.replay_unless(FALSE, "an exception is raised that only CPython can build")
    raise PathEnded


def lower_loop(b: Builder, node: Loop, live: Live, part: LoopSlice | None) -> None:
    """With a `part`, control goes on only once the loop is over, and never to `else`."""
    is_outermost = not (b.loop_depth or b.scope.give or b.scope.is_prelude)
    is_whole = is_outermost and not part
    if is_whole and loop_id(node) in b.sliced_loops:
        raise RunsInSlices(_IN_SLICES)
    outer, has_ended = b.outer_statement, False
    b.outer_statement = node if is_outermost else outer
    try:
        _loop(b, node, live, part)
    except PathEnded:
        has_ended = True
    finally:
        b.outer_statement = outer
    if is_whole and any(side_exit.is_scheduled for side_exit in b.side_exits):
        raise RunsInSlices(_IN_SLICES)
    if has_ended:
        raise PathEnded


def _loop(b: Builder, node: Loop, live: Live, part: LoopSlice | None) -> None:
    scope = b.scope
    iteration_flow = FLOWS.of_iteration(node)
    after_last = live.before(FLOWS.of_block(node.orelse))
    at_head = iteration_flow.reads | after_last | live.after | live.on_return
    inside = replace(live, after=at_head, on_break=live.after, on_continue=at_head)
    changed = (
        assigned_names([node.test if isinstance(node, ast.While) else node.target, *node.body])
        & scope.names
    )
    carried = [(scope, name) for name in sorted(changed & b.kept_names(at_head))]
    carried += scope.consumer_keys
    broken = control.JoinPoint(scope, b.kept_names(live.after))

    def forget_the_rest() -> None:
        b.env = b.env | {(scope, name): DEAD for name in changed if (scope, name) not in carried}

    def body() -> None:
        continued = control.JoinPoint(scope, b.kept_names(at_head))
        jumps: dict[type[ast.stmt], Callable[[], NoReturn]] = {
            ast.Break: lambda: control.jump(b, broken),
            ast.Continue: lambda: control.jump(b, continued),
        }
        scope.loops.append(jumps)
        try:
            control.block(b, continued, lambda: lower_block(b, node.body, inside))
        finally:
            scope.loops.pop()

    def for_loop(loop: ast.For | ast.AsyncFor) -> None:
        def visit(item: Value) -> None:
            b.bind(loop.target, item)
            body()

        is_async = isinstance(loop, ast.AsyncFor)
        iterable = part.items(b) if part else b.visitor.iterable(b, loop.iter, is_async)
        forget_the_rest()
        if carried or not dict_reductions.lowered_loop(b, loop, iterable, visit):
            iteration.each(b, iterable, visit, carried)
        if part:
            part.pause()

    def while_loop(loop: ast.While) -> None:
        finished = control.JoinPoint(scope, b.kept_names(after_last))

        def once(tests: Sequence[ast.expr]) -> None:
            for test in tests:
                control.branch(b, b.test(test), lambda: None, lambda: control.jump(b, finished))
            body()

        # The consumer of an inner generator may assign to the variables around it.
        is_exposed = scope.give and scope.parent and read_names([loop.test]) - scope.names
        counted = None if is_exposed else counted_range(b, loop, b.value)
        forget_the_rest()

        def uncounted() -> None:
            most = part.count if part else None
            control.loop(b, most, carried, lambda _: once([loop.test]))
            if part:
                part.pause()

        def over_a_range(counted: Counted) -> None:
            def visit(item: Value) -> None:
                b.bind_name(counted.name, item)
                once(counted.other_tests)

            values = iteration.indexed(b, counted.values)
            iteration.each(b, part.among(b, values) if part else values, visit, carried)
            if part:
                is_left = op("lt", part.count, values.length)
                control.branch(b, is_left, part.pause, lambda: None)

        control.block(b, finished, partial(over_a_range, counted) if counted else uncounted)

    def whole() -> None:
        while_loop(node) if isinstance(node, ast.While) else for_loop(node)
        lower_block(b, node.orelse, live)

    control.block(b, broken, whole)


def _is_annotated(node: ast.FunctionDef) -> bool:
    """Whether evaluating one of a function's annotations could fail or have an effect."""
    annotations = [
        node.returns,
        *(a.annotation for a in ast.walk(node.args) if isinstance(a, ast.arg)),
    ]
    return any(
        not isinstance(a, ast.Name | ast.Constant | ast.Attribute | None) for a in annotations
    )
