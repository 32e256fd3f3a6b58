"""Which variables can still be observed: by name, through a cell, or through the frame."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType

from autopar.analysis.name_flow import Flows, Live, liveness
from autopar.analysis.names import (
    Names,
    NestedScope,
    Scope,
    as_module,
    read_names,
    walk_scope,
)
from autopar.analysis.source import is_user_code, is_user_module, nested_code, original_of

_READ_OWN_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec"})
# pandas and numexpr look up the names in an expression among their caller's variables.
_READ_CALLERS_FRAME = frozenset({"query", "eval", "evaluate"})
_REACH_ANY_FRAME = frozenset(
    {"_getframe", "currentframe", "f_locals", "f_back", "tb_frame", "set_trace", "breakpoint"}
)
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


class Visibility:
    """Computed on first use, when the helpers defined below the function exist too."""

    def __init__(self, scope: Scope, home: FunctionType) -> None:
        self._scope = scope
        self._home = home
        self._reaches_frames: dict[int, bool] = {}

    @cached_property
    def captured(self) -> Names:
        return self._scope.captured()

    def around(self, statement: ast.stmt) -> Live:
        live, always = self._liveness[statement], self._always_visible
        return Live(
            live.after | always,
            live.on_return | always,
            live.on_break | always,
            live.on_continue | always,
            live.on_exception | always,
        )

    @cached_property
    def _liveness(self) -> dict[ast.stmt, Live]:
        return liveness(self._scope.source.node.body, Flows(self._observed))

    @cached_property
    def _always_visible(self) -> Names:
        """A frame object, or a nested function that fetches one, can be used at any later time."""
        code = self._scope.source.code
        if _mentions_frames(_names_in(code)):
            return self._scope.variables
        for node in walk_scope(self._scope.source.node.body):
            if isinstance(node, NestedScope) and any(map(self._names_a_reader, ast.walk(node))):
                return self._scope.variables
        return self.captured

    def _observed(self, nodes: Iterable[ast.AST]) -> Names:
        nodes = list(nodes)
        names = set(read_names(nodes))
        for node in walk_scope(nodes):
            if self._reads_this_frame(node) or self._names_a_reader(node):
                return self._scope.variables
            if isinstance(node, ast.Call):
                names.update(_identifiers_in_strings([*node.args, *node.keywords]))
        return self._scope.variables & names

    def _reads_this_frame(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr in _READ_CALLERS_FRAME or node.attr == "locals"
        if not isinstance(node, ast.Name) or node.id in self._scope.variables:
            return False
        return node.id in _READ_OWN_FRAME or node.id in _READ_CALLERS_FRAME

    def _names_a_reader(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        value = self._scope.resolve(node)
        if id(value) not in self._reaches_frames:
            self._reaches_frames[id(value)] = _can_reach_frames(value, self._home)
        return self._reaches_frames[id(value)]


def _can_reach_frames(root: object, home: FunctionType) -> bool:
    """Whether `root`, or any of the user's code that it names, can look at a caller's frame."""
    pending, seen = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) is FunctionType or type(value) is BuiltinFunctionType:
            if _mentions_frames({value.__name__, str(value.__module__)}):
                return True
            if type(value) is FunctionType and is_user_code(value, home):
                names = _names_in(original_of(value).__code__)
                if _mentions_frames(names):
                    return True
                pending += _values_named(value, names, home)
            # A decorator from a library may hide the user's function.
            pending.append(getattr(value, "__wrapped__", None))
        elif type(value) is MethodType or type(value) is staticmethod or type(value) is classmethod:
            pending.append(value.__func__)
        elif issubclass(type(value), type):
            pending += vars(value).values()
    return False


def _values_named(function: FunctionType, names: set[str], home: FunctionType) -> Iterator[object]:
    for name in names:
        value = function.__globals__.get(name)
        yield value
        if (module := as_module(value)) and is_user_module(module, home):
            yield from map(vars(module).get, names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names_in, nested_code(code)))


def _mentions_frames(names: set[str]) -> bool:
    # Alone, `stack` is far more often NumPy's, or a list.
    return not _REACH_ANY_FRAME.isdisjoint(names) or {"inspect", "stack"} <= names


def _identifiers_in_strings(arguments: Iterable[ast.AST]) -> Iterator[str]:
    for node in walk_scope(arguments):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _IDENTIFIER.findall(node.value)
