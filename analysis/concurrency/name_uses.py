"""Syntactic use-def summary: what source reads, stores and calls, before any value is known."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from autopar.analysis.source.scopes import Comprehension

Path: TypeAlias = tuple[str, ...]
"""A name, and the attributes taken from it."""

_ALWAYS_ORDERED = (
    *(ast.With, ast.AsyncWith, ast.AsyncFor, ast.Yield, ast.YieldFrom),
    *(ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef),
)


def path_of(node: ast.AST) -> Path | None:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else None


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def part_of(whole: ast.expr) -> ast.expr:
    """An expression that stands for any item of another."""
    return ast.Subscript(whole, ast.Constant(0), ast.Load())


class Usage:
    """The flow-insensitive uses in some nodes: every part counts as if it might run at any time."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self.operands: set[Path] = set()  # looked into, so that their type decides what runs
        self.passed: set[Path] = set()  # only handed on, or called
        self.stores: list[ast.Attribute | ast.Subscript] = []
        self.updates: list[ast.AugAssign] = []  # which may work in place
        self.calls: list[ast.Call] = []
        self.awaited: set[ast.expr] = set()
        self.sources: dict[str, list[ast.expr]] = defaultdict(list)  # what each name may be given
        self.inner_names: set[str] = set()  # those of comprehensions and lambdas
        self.obstacle: ast.AST | None = None  # something that keeps its order whatever the values
        self.suspends = False
        for node in nodes:
            self._visit(node)

    def _visit(self, node: ast.AST, *, is_passed: bool = False) -> None:
        if isinstance(getattr(node, "ctx", None), ast.Load) and (path := path_of(node)):
            (self.passed if is_passed else self.operands).add(path)
            return
        self._note(node)
        match node:
            case ast.Call(callee):
                self._visit(callee, is_passed=True)
                for argument in node.args:
                    self._visit(argument, is_passed=True)
                for keyword in node.keywords:
                    self._visit(keyword.value, is_passed=keyword.arg is not None)
            case ast.Assign(targets, value):
                self._visit(value, is_passed=not isinstance(targets[0], ast.Tuple | ast.List))
                for target in targets:
                    self._visit(target)
            case ast.AnnAssign(target, _, value):
                for part in filter(None, (target, value)):
                    self._visit(part, is_passed=True)
            case ast.Tuple() | ast.List() | ast.Return() | ast.Await():
                for child in ast.iter_child_nodes(node):
                    self._visit(child, is_passed=is_passed or isinstance(node, ast.Return))
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                self._visit(left, is_passed=True)
                self._visit(right, is_passed=True)
            case _:
                for child in ast.iter_child_nodes(node):
                    self._visit(child)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, _ALWAYS_ORDERED) or getattr(node, "is_async", False):
            self.obstacle = self.obstacle or node
        if isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor):
            self.suspends = True
        match node:
            case ast.Await(value):
                self.awaited.add(value)
                if not isinstance(value, ast.Call):
                    self.obstacle = self.obstacle or node
            case ast.Call():
                self.calls.append(node)
            case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                self.stores.append(node)
            case ast.Assign(targets, value):
                for target in targets:
                    self.bind(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self.bind(target, value)
            case ast.AugAssign(target, _, value):
                self.updates.append(node)
                if path := path_of(target):
                    self.operands.add(path)
                self.bind(target, ast.List([part_of(value)], ast.Load()))
            case ast.For(target, items) | ast.AsyncFor(target, items):
                self.bind(target, part_of(items))
            case ast.withitem(manager, ast.expr() as target):
                self.bind(target, part_of(manager))
            case ast.Lambda(parameters):
                names = (n.arg for n in ast.walk(parameters) if isinstance(n, ast.arg))
                self.inner_names.update(names)
        if isinstance(node, Comprehension):
            for clause in node.generators:
                self.bind(clause.target, part_of(clause.iter))
                names = (n.id for n in ast.walk(clause.target) if isinstance(n, ast.Name))
                self.inner_names.update(names)

    def bind(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.sources[name].append(value)
            case ast.Starred(inner):
                self.bind(inner, value)
            case ast.Tuple(items) | ast.List(items):
                for item in items:
                    self.bind(item, part_of(value))
