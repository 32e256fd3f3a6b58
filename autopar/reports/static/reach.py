"""Static call graph: the code that a loop reaches, through the user's own functions."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from autopar.analysis.source.candidates import may_report
from autopar.analysis.source.functions import FunctionSource, is_installed, original_of, source_of
from autopar.analysis.source.public_names import abbreviated, public_name
from autopar.analysis.source.scopes import UNKNOWN, as_module, assigned_names, parameter_names

_MOST_FUNCTIONS = 200


@dataclass(frozen=True, eq=False)
class Body:
    """One function's source, with the globals in which its names are looked up."""

    source: FunctionSource
    namespace: dict[str, Any]

    @cached_property
    def variables(self) -> frozenset[str]:
        """Its own, and those of the functions inside it."""
        names = set(self.source.code.co_freevars)
        for node in () if self.source.is_module_level else ast.walk(self.source.node):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    names |= assigned_names(node.body)
                case ast.arguments():
                    names |= parameter_names(node)
                case ast.Name(name, ast.Store()):
                    names.add(name)
        return frozenset(names)

    def resolve(self, node: ast.expr) -> object:
        """The value of a global name or of its attributes, else UNKNOWN. Runs no user code."""
        if isinstance(node, ast.Name) and node.id not in self.variables:
            return self.namespace.get(node.id, vars(builtins).get(node.id, UNKNOWN))
        if isinstance(node, ast.Attribute) and (owner := self.resolve(node.value)) is not UNKNOWN:
            if (module := as_module(owner)) is not None:
                return vars(module).get(node.attr, UNKNOWN)
            if issubclass(type(owner), type):
                found = inspect.getattr_static(owner, node.attr, UNKNOWN)
                return found if users_function(found) else UNKNOWN
        return UNKNOWN

    def full_name(self, node: ast.expr) -> str:
        """`scipy.stats.norm.pdf` for `stats.norm.pdf`. Empty unless it begins in a library."""
        if not isinstance(node, ast.Attribute):
            return public_name(self.resolve(node))
        if module := as_module(self.resolve(node.value)):
            return abbreviated(f"{vars(module).get('__name__')}.{node.attr}")
        owner = self.full_name(node.value)
        return owner and f"{owner}.{node.attr}"

    def inner_function(self, name: str) -> Sequence[ast.AST]:
        for node in ast.walk(self.source.node):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                    if node is not self.source.node:
                        return node.body
                case ast.Assign([ast.Name(target)], ast.Lambda(body=body)) if target == name:
                    return [body]
        return ()

    def methods(self, name: str) -> list[FunctionType]:
        """Those of that name in the user's classes that its module knows."""
        classes = (c for c in list(self.namespace.values()) if issubclass(type(c), type))
        found = (users_function(inspect.getattr_static(c, name, None)) for c in classes)
        return list(dict.fromkeys(filter(None, found)))


def users_function(thing: Any) -> FunctionType | None:
    """The user's plain function behind a function or a method, or that makes a class's objects."""
    if issubclass(type(thing), type):
        thing = inspect.getattr_static(thing, "__init__", None)
    if type(thing) in (staticmethod, classmethod, MethodType):
        thing = thing.__func__
    if type(thing) is not FunctionType or is_installed(thing.__code__.co_filename):
        return None
    return original_of(thing)


def reached_from(
    body: Body, code: Sequence[ast.AST], *, skips_exits: bool = False
) -> Iterator[tuple[Body, ast.AST]]:
    """Each node of the code and of the functions that it names, but for error handling.

    With `skips_exits`, also but for the branches that a kernel would likely leave to CPython.
    """
    waiting, seen = [(body, node) for node in reversed(code)], set[object](code)
    bodies = {body.source: body}
    while waiting:
        body, node = waiting.pop()
        if isinstance(node, ast.Raise | ast.ExceptHandler):
            continue
        yield body, node
        parts = [node.test] if isinstance(node, ast.Assert) else list(ast.iter_child_nodes(node))
        if skips_exits and isinstance(node, ast.If) and may_report(node.body):
            parts = [node.test, *node.orelse]
        following = [(body, part) for part in parts]
        functions: Sequence[FunctionType | None] = ()
        match node:
            case ast.Name(name, ast.Load()) if name in body.variables:
                following += ((body, part) for part in body.inner_function(name))
            case ast.Call(ast.Attribute(_, name) as callee) if body.resolve(callee) is UNKNOWN:
                functions = () if body.full_name(callee) else body.methods(name)
            case ast.Name() | ast.Attribute():
                functions = [users_function(body.resolve(node))]
        for function in filter(None, functions):
            if len(bodies) < _MOST_FUNCTIONS and (source := source_of(function)):
                helper = bodies.setdefault(source, Body(source, function.__globals__))
                following += ((helper, statement) for statement in source.node.body)
        waiting += reversed([pair for pair in following if pair[1] not in seen])
        seen.update(part for _, part in following)


def repeated_part(node: ast.AST) -> list[ast.AST]:
    """What a loop runs again and again. A statement that is no loop is taken whole."""
    if isinstance(node, ast.For | ast.AsyncFor):
        return [*node.body]
    return [node.test, *node.body] if isinstance(node, ast.While) else [node]
