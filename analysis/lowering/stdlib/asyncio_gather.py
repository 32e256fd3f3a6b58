"""Lowering of `asyncio.gather` over coroutines that never suspend, as a loop.

Each coroutine is lowered where it is made, so that a comprehension of them is one loop. If one
raises, the others still run, so every error is left to CPython.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import cache

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import event_loop
from autopar.analysis.lowering.core import registry, syntactic_uses, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.deferred_reads import DeferredCopy
from autopar.analysis.lowering.core.refusals import RealAwait
from autopar.analysis.lowering.core.values import (
    AnyIterator,
    ConflictingValue,
    IteratorValue,
    Key,
    PyObjectValue,
    TupleValue,
    Value,
    Visit,
)
from autopar.analysis.lowering.python import comprehensions, exceptions, iteration
from autopar.analysis.source.scopes import read_names


@dataclass(frozen=True, eq=False)
class Coroutines(AnyIterator):
    """A list of coroutines that the next statement gathers."""

    node: ast.ListComp | ast.GeneratorExp
    loop: ast.stmt | ast.expr  # as it is written

    def describe(self) -> str:
        return "a list of coroutines"


def _is_of_asyncio(callee: Value, *names: str) -> bool:
    name = registry.name_of(callee.sample) if isinstance(callee, PyObjectValue) else None
    return name in [("asyncio.tasks", each) for each in names]


def is_gather(callee: Value) -> bool:
    return _is_of_asyncio(callee, "gather")


def _guard_identity(b: Builder, callee: Value) -> None:
    assert isinstance(callee, PyObjectValue)
    b.inputs.guard(f"{callee.path} is {b.inputs.constant(callee.sample)}")


def gather(b: Builder, callee: Value, node: ast.Call) -> Value:
    _guard_identity(b, callee)
    is_alone = event_loop.was_alone.get(event_loop.is_alone())
    b.inputs.guard(f"{b.inputs.constant(event_loop.is_alone)}() is {is_alone}")
    if not is_alone:
        raise RealAwait("other tasks, timers or I/O may have their turn during this gather")
    b.gathers = True
    if any(keyword.arg != "return_exceptions" for keyword in node.keywords):
        raise RealAwait("this form of `asyncio.gather` is not compiled")
    for keyword in node.keywords:
        b.test(keyword.value)
    with exceptions.replaying(b):
        match node.args:
            case [ast.Starred(many)]:
                made = _coroutines(b, many)
                with b.at(made.loop):
                    results = iteration.collect(b, _results(b, made.node))
                if b.input_objects.has_assignments:
                    raise RealAwait("what it gathers may assign what later arguments read")
                return results
        return _gather_few(b, node)


def _coroutines(b: Builder, node: ast.expr) -> Coroutines:
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        return Coroutines(node, node)
    match node:
        case ast.Call(ast.Name() as name, [callee, items], []) if _is_dotted_name(callee):
            if getattr(b.value(name), "object", None) is map and type(items) is not ast.Starred:
                return Coroutines(_mapping(node), node)
    made = b.value(node)
    if not isinstance(made, Coroutines):
        raise RealAwait(f"it gathers {made.describe()}")
    return made


def _prepared(b: Builder, call: ast.expr) -> Callable[[], Value]:
    """Makes a coroutine, and gives what runs it."""
    if not isinstance(call, ast.Call):
        raise RealAwait(f"it gathers `{ast.unparse(call)}`, which is no call")
    with b.at(call):
        callee = b.value(call.func)
        if _is_of_asyncio(callee, "create_task", "ensure_future") and not call.keywords:
            _guard_identity(b, callee)
            if len(call.args) == 1:
                return _prepared(b, call.args[0])
        arguments, keywords = b.visitor.arguments(b, callee, call)
        kept = [variables.storable(b, argument, "argument") for argument in arguments]
        named = {name: variables.storable(b, value, name) for name, value in keywords.items()}

    def run() -> Value:
        with b.at(call):
            return variables.storable(b, b.call(callee, kept, named, is_awaited=True), "result")

    return run


def _gather_few(b: Builder, node: ast.Call) -> Value:
    pending = [_prepared(b, argument) for argument in node.args]
    results = [run() for run in pending]
    parents = syntactic_uses.parents(b.span.source.node)
    match parents.get(parents.get(node, node)):
        case ast.Assign([ast.Tuple() | ast.List()]) | ast.Expr():
            return TupleValue(tuple(results))  # which unlike a list may hold anything
    return iteration.collect(b, TupleValue(tuple(results)))


def _results(b: Builder, node: ast.ListComp | ast.GeneratorExp) -> IteratorValue:
    """CPython makes all the coroutines first, so making them must be blind to running them."""
    deferred = DeferredCopy(b, "`asyncio.gather`")

    def result(element: ast.expr) -> Value:
        run = _prepared(b, element)
        with deferred.apart():
            return run()

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def store(item: Value) -> None:
            with deferred.apart():
                visit(item)

        before, horizon = dict(b.env), ir.next_serial()
        with deferred.reading():
            comprehensions.stream(b, node, result).run(store, carried)
        deferred.end()
        for (scope, name), value in b.env.items():
            is_outer = scope.serial < horizon and (scope, name) not in carried
            if (
                is_outer
                and value is not before.get((scope, name))
                and type(value) is not ConflictingValue
            ):
                raise RealAwait(f"what it gathers assigns to `{name}`")

    return IteratorValue(run)


def coroutines_made_by(statement: ast.stmt, function: ast.AST) -> tuple[str, Coroutines] | None:
    """The name and the value, if the statement fills a list for the next one to gather."""
    parent = syntactic_uses.parents(function).get(statement)
    fields = ast.iter_fields(parent) if parent else ()
    block = next((v for _, v in fields if isinstance(v, list) and statement in v), [statement])
    position = block.index(statement)
    match block[position - 1] if position else None, statement:
        case _, ast.Assign([ast.Name(name)], ast.ListComp() as node):
            made = Coroutines(node, node)
        case (
            ast.Assign([ast.Name(name)], ast.List([])),
            ast.For(
                _, _, [ast.Expr(ast.Call(ast.Attribute(ast.Name(same), "append"), [item], []))], []
            ),
        ) if same == name:
            made = Coroutines(_as_comprehension(statement, item), statement)
        case _:
            return None
    following = block[position + 1] if position + 1 < len(block) else None
    value = getattr(following, "value", None) if not isinstance(following, ast.AugAssign) else None
    while isinstance(value, ast.Call) and value.args and _is_dotted_name(value.func):
        value = value.args[0]  # which is the first thing that the call computes
    match value:
        case ast.Await(ast.Call(callee, [ast.Starred(ast.Name(gathered))])) if gathered == name:
            is_named_so = ast.unparse(callee) in ("gather", "asyncio.gather")
            return (name, made) if is_named_so and name not in read_names([made.node]) else None
    return None


def _is_dotted_name(node: ast.expr) -> bool:
    return (
        _is_dotted_name(node.value) if isinstance(node, ast.Attribute) else type(node) is ast.Name
    )


@cache
def _mapping(call: ast.Call) -> ast.GeneratorExp:
    callee, items = call.args
    each = ast.Call(callee, [ast.Name("<item>", ast.Load())], [])
    clause = ast.comprehension(ast.Name("<item>", ast.Store()), items, [], 0)
    return ast.fix_missing_locations(ast.copy_location(ast.GeneratorExp(each, [clause]), call))


@cache
def _as_comprehension(loop: ast.For, item: ast.expr) -> ast.ListComp:
    clause = ast.comprehension(loop.target, loop.iter, [], 0)
    return ast.copy_location(ast.ListComp(item, [clause]), loop)
