"""Static check for `@independent`: the call that a loop makes afresh for each of its items."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autopar.analysis.source.marks import is_marked
from autopar.analysis.source.scopes import (
    Comprehension,
    assigned_names,
    parameter_names,
    read_names,
    target_names,
    walk_scope,
)
from autopar.reports.static.reach import Body, reached_from, users_function

_MUTATORS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "sort", "update"}
)
_DRAWS = frozenset(
    {"choice", "gauss", "integers", "normal", "randint", "random", "sample", "shuffle", "uniform"}
)


def separate_calls(body: Body, loop: ast.AST) -> Iterator[ast.Call]:
    """Unmarked calls of the user's functions that show no sign of needing an earlier iteration."""
    if isinstance(loop, ast.For):
        changing = assigned_names(loop.body) | _changed_in(loop)
        calls = (node for node in walk_scope(loop.body) if isinstance(node, ast.Call))
        if any(isinstance(node, ast.Break | ast.Return) for node in walk_scope(loop.body)):
            return
        changing -= target_names(loop.target)
    elif isinstance(loop, Comprehension):
        changing = frozenset()
        calls = (node for node in walk_scope([loop]) if isinstance(node, ast.Call))
    else:
        return
    for call in calls:
        callee = body.resolve(call.func)
        is_plain = not isinstance(callee, type) and users_function(callee) and not is_marked(callee)
        is_fresh = changing.isdisjoint(read_names([call]))
        if is_plain and is_fresh and not _shares_state(body, call):
            yield call


def _changed_in(node: ast.AST) -> frozenset[str]:
    """The variables through which it stores, or calls a method that changes its object."""
    names = set[str]()
    for part in ast.walk(node):
        match part:
            case ast.Subscript(owner, ctx=ast.Store()) | ast.Attribute(owner, ctx=ast.Store()):
                pass
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                pass
            case _:
                continue
        while isinstance(owner, ast.Subscript | ast.Attribute):
            owner = owner.value
        names.update([owner.id] if isinstance(owner, ast.Name) else [])
    return frozenset(names)


def _shares_state(body: Body, call: ast.Call) -> bool:
    """Whether the callee draws from a stream that it is given, or changes what is not its own."""
    reached = list(reached_from(body, [call.func]))
    nodes = [node for _, node in reached]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    if any(isinstance(node, ast.Global) for node in nodes):
        return True
    if attributes & _DRAWS and attributes.isdisjoint({"default_rng", "Random", "RandomState"}):
        return True
    for owner in {owner for owner, _ in reached} - {body}:
        function = owner.source.node
        own = owner.variables - parameter_names(function.args)
        if _changed_in(function) - own - ({"self"} if function.name == "__init__" else set()):
            return True
    return False
