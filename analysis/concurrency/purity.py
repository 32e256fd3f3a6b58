"""Purity proof by reachability: all that a call can get at is plain data and fixed C functions.

Such a call gives the same in any process, and leaves no trace there. Libraries that are written in
Python are left out, since a program can patch or configure them. So is the order of a set, which
depends on the hash seed, and which pickling does not keep.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import itertools
from collections import deque
from collections.abc import Iterable
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from autopar.analysis.concurrency import reachability
from autopar.analysis.concurrency.name_uses import path_of
from autopar.analysis.concurrency.pure_library import name_of, words
from autopar.analysis.source.functions import original_of, source_of

_ATOMS = frozenset({type(None), bool, int, str, bytes, range})
_SETS = (set, frozenset)
_BUILTINS = words(
    "abs all any ascii bin bool bytearray bytes chr complex dict divmod enumerate filter float "
    "format hex int isinstance iter len list map max min next oct ord pow range repr reversed "
    "round slice sorted str sum tuple zip set frozenset"
)
# Running out of stack or memory, or missing a codec, depends on the process: none may be caught.
_ERRORS = words(
    "ArithmeticError AssertionError IndexError KeyError OverflowError StopIteration TypeError "
    "ValueError ZeroDivisionError"
)
_C_MODULES = words("math cmath itertools _heapq _bisect _hashlib _blake2 zlib binascii unicodedata")
_C_FUNCTIONS = words("collections.deque _functools.reduce _struct.pack _struct.unpack")
_CONSTANTS = {
    "pi": 3.141592653589793,
    "tau": 6.283185307179586,
    "e": 2.718281828459045,
    "inf": float("inf"),
}
_HAVE_METHODS = (int, float, complex, str, bytes, bytearray, list, dict, set, range, deque)
_ATTRIBUTES = frozenset(
    name
    for kind in (*_HAVE_METHODS, hashlib.blake2b, itertools.chain)
    for name in dir(kind)
    if name[0] != "_"
)
_SET_UPDATES = ("add", "discard", "remove", "update", "clear")
_CONSUMERS = ("dict", "enumerate", "len", "list", "max", "min", "sorted", "tuple")
_UNFOLLOWED = (
    *(ast.Import, ast.ImportFrom, ast.Global, ast.ClassDef, ast.With, ast.Match, ast.TryStar),
    *(ast.AsyncFunctionDef, ast.Await),
)
_UNBOUND = object()


class Unproved(Exception):
    """The proof failed. The message is a predicate for "it", such as "uses a NaN"."""


class Proof:
    """An incremental purity proof, which remembers the functions and shared data it has covered."""

    def __init__(self) -> None:
        self._proved: dict[int, object] = {}
        self._bindings: list[tuple[FunctionType, dict[str, object]]] = []

    def is_outdated(self) -> bool:
        """Whether a variable that one of the functions reads has been given another value."""
        return any(
            value is not then[name]
            for function, then in self._bindings
            for name, value in _outer_values(function).items()
        )

    def check(self, things: Iterable[object], *, are_shared: bool = False) -> None:
        """Raises Unproved unless it is pure to call any of the things with any of the others."""
        for thing in other_than_data(things, self._proved):
            if type(thing) is FunctionType and reachability.is_users(thing):
                self._proved[id(thing)] = thing
                self._check_function(thing)
            elif type(thing) is partial and not vars(thing):
                self.check([thing.func, thing.args, thing.keywords])
            elif not _is_fixed(thing) or thing in _SETS:
                raise Unproved(f"uses {_described(thing)}")
        if are_shared:
            self._proved |= {id(thing): thing for thing in things}

    def _check_function(self, function: FunctionType) -> None:
        source = source_of(function)
        if source is None or not _ATTRIBUTES.isdisjoint(vars(function)):
            raise Unproved(f"calls `{function.__name__}`, which cannot be followed")
        outer = _outer_values(function)
        self._bindings.append((function, outer))
        used = _Body(source.node.body, outer).check(source.node.args)
        self.check([*used, function.__defaults__, function.__kwdefaults__], are_shared=True)


def _outer_values(function: Any) -> dict[str, object]:
    code, namespace = original_of(function).__code__, function.__globals__
    names = (path[0] for path in reachability.global_paths(code))
    outer = {name: namespace.get(name, function.__builtins__.get(name, _UNBOUND)) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            outer[name] = cell.cell_contents
        except ValueError:
            outer[name] = _UNBOUND
    return outer


def other_than_data(things: Iterable[object], known: Iterable[int] = ()) -> list[Any]:
    """What things hold besides numbers, text, lists, tuples and dicts, which pickling keeps whole.

    A NaN is among it, since containers compare those by identity.
    """
    pending: list[Any] = list(things)
    found, seen = [], set(known)
    while pending:
        thing = pending.pop()
        kind = type(thing)
        if kind in _ATOMS or (kind in (float, complex) and thing == thing) or id(thing) in seen:
            continue
        seen.add(id(thing))
        if kind not in (list, tuple, dict):
            found.append(thing)
            continue
        for group in (thing, thing.values()) if kind is dict else (thing,):
            pending += () if _ATOMS.issuperset(map(type, group)) else group
    return found


def _is_fixed(thing: Any) -> bool:
    """Whether it is a function or class in C that only computes, and has no setting."""
    is_function = type(thing) is BuiltinFunctionType and type(thing.__self__) is ModuleType
    if not is_function and (type(thing) is not type or reachability.is_users(thing)):
        return False
    module, name = thing.__module__, thing.__name__
    if module == "builtins":
        return name in _BUILTINS or name in _ERRORS
    return module in _C_MODULES or f"{module}.{name}" in _C_FUNCTIONS


def _described(thing: object) -> str:
    if type(thing) in (FunctionType, BuiltinFunctionType, type, ModuleType):
        return f"`{getattr(thing, '__name__', '')}`"
    return "a NaN" if type(thing) in (float, complex) else f"a value of type {type(thing).__name__}"


class _Body:
    """One function's statements. A name counts as an outer one wherever it might be that."""

    def __init__(self, body: list[ast.stmt], outer: dict[str, object]) -> None:
        self._outer = outer
        self._parents: dict[ast.AST, ast.AST] = {}
        pending: list[ast.AST] = [ast.Module(body, [])]
        while pending:
            parent = pending.pop()
            for field, value in ast.iter_fields(parent):
                # A variable's annotation is never evaluated.
                if not (field == "annotation" and isinstance(parent, ast.AnnAssign)):
                    parts = value if isinstance(value, list) else [value]
                    children = [part for part in parts if isinstance(part, ast.AST)]
                    self._parents |= dict.fromkeys(children, parent)
                    pending += children
        self._sets = {name for name, value in outer.items() if type(value) in _SETS}

    def check(self, parameters: ast.arguments) -> list[object]:
        """Raises Unproved, or gives the outer values that are still to be proved."""
        nodes = self._parents
        if shadowed := self._outer.keys() & set(map(_bound_by, (*nodes, *ast.walk(parameters)))):
            raise Unproved(f"rebinds `{min(shadowed)}`")
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign) and self._makes_set(node.value):
                self._sets.add(_only_target(node))
        used: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Name) and node.id in self._outer:
                used += self._values_of(node)
            if self._shows_order(node):
                raise Unproved(f"may go through a set on line {getattr(node, 'lineno', 0)}")
            if not self._is_followed(node):
                shown = ast.unparse(node).splitlines()[0].rstrip(":")
                raise Unproved(f"has `{shown}`")
        return used

    def _values_of(self, node: ast.Name) -> Iterable[object]:
        value: Any = self._outer[node.id]
        name, parent = node.id, self._parents[node]
        is_library = value is vars(builtins).get(name, _UNBOUND)
        if type(value) is ModuleType and isinstance(parent, ast.Attribute):
            is_math, is_library = value.__name__ in ("math", "cmath"), True
            if reachability.is_users(value):  # all of it would have to be pickled
                raise Unproved(f"uses the module `{name}`")
            name, value = parent.attr, vars(value).get(parent.attr, _UNBOUND)
            if is_math and type(value) is float and value == _CONSTANTS.get(name):
                return ()
        is_raised = isinstance(parent, ast.Call) and isinstance(self._parents[parent], ast.Raise)
        is_error = type(value) is type and issubclass(value, Exception)
        if is_raised and is_error and name_of(value) == f"builtins.{name}":
            return ()
        if is_library:
            # A worker looks it up in its own copy of the module, which nobody has patched.
            if not _is_fixed(value) or value.__name__.removeprefix("openssl_") != name:
                raise Unproved(f"uses `{ast.unparse(parent) if name != node.id else name}`")
            is_made = isinstance(parent, ast.Call) and parent.func is node
            return [value] if value in _SETS and not is_made else ()
        if type(value) not in _SETS:
            return [value]
        if isinstance(parent, ast.Attribute):
            raise Unproved(f"changes `{name}`")
        return [list(value)]

    def _is_followed(self, node: ast.AST) -> bool:
        match node:
            case ast.Attribute(ast.Name(name)) if type(self._outer.get(name)) is ModuleType:
                return isinstance(node.ctx, ast.Load)
            case ast.Attribute(_, name, context):
                return name in _ATTRIBUTES and isinstance(context, ast.Load)
            case ast.Compare(left, operators, others) if any(
                isinstance(operator, ast.Is | ast.IsNot) for operator in operators
            ):
                # Pickling does not keep the identity of numbers.
                return len(others) == 1 and (_is_singleton(left) or _is_singleton(others[0]))
            case ast.Try(finalbody=final):
                return not final
            case ast.ExceptHandler(caught):
                return caught is not None
        return not isinstance(node, _UNFOLLOWED)

    def _builtin_called(self, node: ast.AST | None) -> str:
        path = path_of(node.func) if isinstance(node, ast.Call) else None
        name = path[0] if path and len(path) == 1 else ""
        return name if self._outer.get(name, _UNBOUND) is vars(builtins).get(name) else ""

    def _makes_set(self, node: ast.AST | None) -> bool:
        is_display = isinstance(node, ast.Set | ast.SetComp)
        return is_display or self._builtin_called(node) in ("set", "frozenset")

    def _shows_order(self, node: ast.AST) -> bool:
        parent = self._parents[node]
        if isinstance(node, ast.Attribute) and node.attr in ("keys", "items"):
            # An operator makes a set of such a view.
            user = self._parents.get(parent)
            is_called = isinstance(parent, ast.Call) and parent.func is node
            is_looped = isinstance(user, ast.For | ast.comprehension) and user.iter is parent
            is_read = isinstance(user, ast.Call) and user.args == [parent]
            return not (
                is_called and (is_looped or (is_read and self._builtin_called(user) in _CONSUMERS))
            )
        is_named = isinstance(node, ast.Name) and node.id in self._sets
        if not (is_named or self._makes_set(node)):
            return False
        match parent:
            case ast.Compare(_, [ast.In() | ast.NotIn()], [container]):
                return container is not node
            case ast.Attribute(_, name):
                return name not in _SET_UPDATES
            case ast.Assign() | ast.AnnAssign():
                return parent.value is node and (is_named or not _only_target(parent))
            case ast.If() | ast.While() | ast.UnaryOp(ast.Not()):
                return False
        return self._builtin_called(parent) != "len"


def _only_target(node: ast.Assign | ast.AnnAssign) -> str:
    first, *others = node.targets if isinstance(node, ast.Assign) else [node.target]
    return first.id if isinstance(first, ast.Name) and not others else ""


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.FunctionDef | ast.ExceptHandler):
        return node.name
    return node.arg if isinstance(node, ast.arg) else None


def _is_singleton(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (type(None), bool)
