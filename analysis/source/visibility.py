"""Escape analysis of variables: which can still be observed by name, by a cell or by the frame.

Any opaque call may read every variable. A variable that nothing reads still holds its object.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType

from autopar.analysis.source.functions import is_user_code, is_user_module, nested_code, original_of
from autopar.analysis.source.liveness import Live, NameFlows, liveness
from autopar.analysis.source.opaque_calls import OpaqueCalls
from autopar.analysis.source.scopes import (
    NO_NAMES,
    Loop,
    Names,
    NestedScope,
    Scope,
    as_module,
    assigned_names,
    read_names,
    walk_scope,
)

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
        self._analyses: dict[frozenset[ast.AST], tuple[NameFlows, dict[ast.stmt, Live]]] = {}

    def detach(self, home: FunctionType) -> None:
        self._home = home

    @cached_property
    def captured(self) -> Names:
        return self._scope.captured()

    def around(self, statement: ast.stmt) -> Live:
        live = self._liveness(self._opaque_calls)[1][statement]
        always = self._always_visible
        return Live(
            live.after | always | self._released,
            live.on_return | always,
            live.on_break | always | self._released,
            live.on_continue | always | self._released,
            live.on_exception | always,
        )

    def unnamed(
        self,
        compiled: Sequence[ast.stmt],
        skipped: Iterable[ast.stmt],
        last: ast.stmt,
        names: Names,
    ) -> tuple[Names, Names]:
        """Those of some visible variables that no code is known to read once `last` is left.

        The second set holds those that only the calls in the compiled statements might read.
        The `skipped` ones lie among those, but are left to CPython.
        """
        calls, released = self._opaque_calls, self._released
        if not (names and (calls or released)):
            return NO_NAMES, NO_NAMES
        optional = names & (self._near(last, calls) | released) - self._near(last, frozenset())
        if not optional:
            return NO_NAMES, NO_NAMES
        outside = calls.difference(walk_scope(compiled)) | calls.intersection(walk_scope(skipped))
        return optional, optional - self._near(last, outside) - released

    def may_hold_objects(self, compiled: Sequence[ast.stmt]) -> Names:
        """The variables that other statements may have bound to more than a number by then."""
        first, inside = compiled[0], set(walk_scope(compiled))
        loops = (node for node in self._nodes if isinstance(node, Loop) and node not in inside)
        line = max((_last_line(n) for n in loops if n.lineno <= first.lineno), default=0)
        line, numeric = max(line, first.lineno), set[ast.AST]()
        found = set(self._scope.parameters)
        for node in (node for node in self._nodes if node not in inside):
            match node:
                case ast.For(target, ast.Call(f)) if self._scope.is_builtin(f, ["range"]):
                    numeric.add(target)
                case ast.Assign(targets, ast.Constant()):
                    numeric.update(targets)
                case ast.Name(name, ast.Store()) if node not in numeric and node.lineno <= line:
                    found.add(name)
        return frozenset(found)

    def _near(self, statement: ast.stmt, observers: frozenset[ast.AST]) -> Names:
        """What is visible on any way out of the statement, or at the head of its loop."""
        flows, around = self._liveness(observers)
        live = around[statement]
        ways_out = live.after, live.on_return, live.on_break, live.on_continue, live.on_exception
        return self._always_visible.union(flows.of(statement).reads, *ways_out)

    def _liveness(self, observers: frozenset[ast.AST]) -> tuple[NameFlows, dict[ast.stmt, Live]]:
        if observers not in self._analyses:
            flows = NameFlows(partial(self._observed, observers))
            self._analyses[observers] = flows, liveness(self._scope.source.node.body, flows)
        return self._analyses[observers]

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(walk_scope(self._scope.source.node.body))

    @cached_property
    def _opaque_calls(self) -> frozenset[ast.AST]:
        opaque = OpaqueCalls(self._scope, self._home, self._can_reach_frames)
        return frozenset(n for n in self._nodes if isinstance(n, ast.Call) and n in opaque)

    @cached_property
    def _released(self) -> Names:
        """The variables that a branch sets to None, so that the path taken frees an object."""
        branches = walk_scope(node for node in self._nodes if isinstance(node, ast.If))
        if not (cleared := {node for node in branches if is_release(node)}):
            return NO_NAMES
        in_loops = set(walk_scope(node for node in self._nodes if isinstance(node, Loop)))
        stores = {node for node in in_loops if isinstance(node, ast.Name)}
        return assigned_names(cleared) - assigned_names(stores.difference(walk_scope(cleared)))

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

    def _observed(self, observers: Collection[ast.AST], nodes: Iterable[ast.AST]) -> Names:
        nodes = list(nodes)
        names = set(read_names(nodes))
        for node in walk_scope(nodes):
            if node in observers or self._reads_this_frame(node) or self._names_a_reader(node):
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
        return self._can_reach_frames(self._scope.resolve(node))

    def _can_reach_frames(self, value: object) -> bool:
        if id(value) not in self._reaches_frames:
            self._reaches_frames[id(value)] = _can_reach_frames(value, self._home)
        return self._reaches_frames[id(value)]


def is_release(node: ast.AST) -> bool:
    """Whether a statement is `name = None`."""
    match node:
        case ast.Assign(targets, ast.Constant(None)):
            return all(isinstance(target, ast.Name) for target in targets)
    return False


def _last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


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
