"""Static analysis of a coroutine: whether other tasks may run while its region is compiled."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.source import marks
from autopar.analysis.source.functions import is_user_code, source_of
from autopar.analysis.source.regions import RegionStart
from autopar.analysis.source.scopes import Scope, walk_scope


class SuspensionAnalysis:
    """Looks at one region of a coroutine and its inputs, with no compiler loaded."""

    def __init__(self, start: RegionStart, function: FunctionType, inputs: Sequence[object]):
        self._start, self._home = start, function
        self._values = dict(zip(start.inputs, inputs, strict=True))
        self._scope = Scope(start.source, function)
        self._helpers: dict[FunctionType, Scope] = {}

    def does_io(self, statements: Iterable[ast.stmt]) -> bool:
        """Whether the statements await anything but the user's coroutines that only compute."""
        return self._does_io(statements, self._scope)

    def awaits_marked_work(self, *, is_marked: bool) -> bool:
        """Whether the region starts with work during whose compile other tasks may run.

        They may only if the coroutine, or a call in the region's first statement, is marked
        `@independent`.
        """
        statements: list[ast.stmt] = []
        for statement in self._start.statements:
            known = dict(self._helpers)
            if self.does_io([statement]):
                self._helpers = known
                break
            statements.append(statement)
        first = (n.func for n in walk_scope(statements[:1]) if isinstance(n, ast.Call))
        # A marked call in a later statement does not count, as it cannot start yet.
        if not is_marked and not any(marks.is_marked(self._callee(f, self._scope)) for f in first):
            return False
        if self._may_share_an_rng(statements):
            return False  # another task could draw during the compile, and take its numbers
        return bool(statements)

    def _may_share_an_rng(self, statements: Sequence[ast.stmt]) -> bool:
        bodies = [(scope.source.node.body, scope) for scope in self._helpers.values()]
        for body, scope in ((statements, self._scope), *bodies):
            for node in (n for n in walk_scope(body) if isinstance(n, ast.Name | ast.Attribute)):
                found = self._resolve(node) if scope is self._scope else scope.resolve(node)
                things = [found]
                if isinstance(node, ast.Attribute):
                    things += (static_attribute(v, node.attr, None) for v in self._values.values())
                if any(map(_is_an_rng, things)):
                    return True
        return False

    def _resolve(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name) and node.id in self._values:
            return self._values[node.id]
        return self._scope.resolve(node)

    def _callee(self, node: ast.expr, scope: Scope) -> object:
        is_own = scope is self._scope
        found = self._resolve(node) if is_own else scope.resolve(node)
        if type(found) is not FunctionType and isinstance(node, ast.Attribute):
            holders = [self._resolve(node.value)] if is_own else self._values.values()
            methods = (static_attribute(holder, node.attr, None) for holder in holders)
            return next((method for method in methods if type(method) is FunctionType), found)
        return found

    def _does_io(self, statements: Iterable[ast.stmt], scope: Scope) -> bool:
        nodes = list(walk_scope(statements))
        followed: set[ast.AST] = set()
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            callee = self._callee(call.func, scope)
            if scope.qualified_name(call.func) == "asyncio.gather":
                followed.add(call)
            elif type(callee) is FunctionType and is_user_code(callee, self._home):
                source = source_of(callee)
                if source and callee not in self._helpers:
                    inner = self._helpers[callee] = Scope(source, callee)
                    if self._does_io(source.node.body, inner):
                        del self._helpers[callee]
                        return True
                followed.add(call)
        return any(
            isinstance(node, ast.AsyncWith)
            or (isinstance(node, ast.Await) and node.value not in followed)
            for node in nodes
        )


def _is_an_rng(thing: Any) -> bool:
    """Whether it is a random generator, a list of them, or a method such as `random.gauss`."""
    if type(thing) in (list, tuple) and thing:
        thing = thing[0]
    holder = thing.__self__ if type(thing) in (MethodType, BuiltinMethodType) else thing
    return type(holder).__module__.startswith(("random", "numpy.random."))
