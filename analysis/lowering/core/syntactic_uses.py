"""Syntactic use analysis: what the source does with the expression being lowered.

The IR has no read-only arrays, so a view that NumPy protects is compiled only where the text shows
that nothing could write to it or look at its flags.
"""

from __future__ import annotations

import ast
from functools import lru_cache
from types import ModuleType

import numpy as np

from autopar.analysis.lowering.core.builder import Builder

_READING_METHODS = frozenset(
    {"copy", "flatten", "sum", "prod", "mean", "std", "var", "min", "max", "any", "all"}
    | {"argmin", "argmax", "cumsum", "dot"}
)
_READING_FUNCTIONS = frozenset(
    {*(getattr(np, name) for name in _READING_METHODS - {"flatten"}), np.where, np.outer}
)


@lru_cache(maxsize=64)
def parents(function: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}


def is_target(b: Builder) -> bool:
    """Whether the expression is the target of an assignment, as `a[i]` is in `a[i] += 1`."""
    return isinstance(getattr(b.span.node, "ctx", None), ast.Store)


def is_assigned_to_items(b: Builder) -> bool:
    """Whether the expression is part of a statement such as `a[mask] = f(x[mask])`."""
    above = parents(b.span.source.node)
    node: ast.AST = b.span.node
    while not isinstance(node, ast.stmt) and node in above:
        node = above[node]
    match node:
        case ast.Assign([ast.Subscript(slice=key)]) | ast.AugAssign(ast.Subscript(slice=key)):
            keys = (n.slice for n in ast.walk(node) if isinstance(n, ast.Subscript))
            is_repeated = sum(ast.dump(other) == ast.dump(key) for other in keys) > 1
            return is_repeated or isinstance(node, ast.AugAssign)
    return False


def is_plain_operand(b: Builder) -> bool:
    """Whether the expression is in arithmetic with no call, where 0-d arrays act as scalars."""
    parent = parents(b.span.source.node).get(b.span.node)
    return (
        isinstance(parent, ast.BinOp)
        and isinstance(parent.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
        and not any(isinstance(node, ast.Call | ast.List | ast.Tuple) for node in ast.walk(parent))
    )


def is_consumed(b: Builder) -> bool:
    """Whether its elements go straight into a new value, so that a copy would serve as well."""
    return _is_consumed(b, b.span.node)


def is_only_read(b: Builder) -> bool:
    """Whether the expression is consumed at once, or through a local that is only consumed."""
    above = parents(b.span.source.node)
    match above.get(b.span.node):
        case ast.Assign([ast.Name(name)]) if name in b.span.source.code.co_varnames:
            mentions = (n for n in above if isinstance(n, ast.Name) and n.id == name)
            return all(
                isinstance(above[n], ast.Assign)
                if isinstance(n.ctx, ast.Store)
                else _is_consumed(b, n)
                for n in mentions
            )
    return is_consumed(b)


def _is_consumed(b: Builder, node: ast.AST) -> bool:
    above = parents(b.span.source.node)
    match parent := above.get(node):
        case ast.BinOp() | ast.UnaryOp() | ast.AugAssign():
            return node is not getattr(parent, "target", None)
        case ast.Compare(_, actions):
            return not any(isinstance(action, ast.Is | ast.IsNot) for action in actions)
        case ast.Attribute(_, name):
            return name in _READING_METHODS or name in ("shape", "size")
        case ast.Subscript(ctx=ast.Load()):
            return _is_consumed(b, parent)
        case ast.Call(ast.Attribute(ast.Name(module), name), [first, *_]) if node is first:
            is_numpy = b.scope.function.sample.__globals__.get(module) is np
            callee = vars(np).get(name) if is_numpy and module not in b.scope.names else None
            return isinstance(callee, np.ufunc) or any(callee is f for f in _READING_FUNCTIONS)
    return False


def callee_of(b: Builder, node: ast.expr) -> object:
    """What a call calls, if it names a global or a member of a module. Otherwise None."""

    def named(part: ast.expr) -> object:
        code = b.span.source.code
        match part:
            case ast.Name(name) if name not in (*b.scope.names, *code.co_freevars):
                return None if b.scope.parent else b.scope.function.sample.__globals__.get(name)
            case ast.Attribute(owner, name) if type(module := named(owner)) is ModuleType:
                return vars(module).get(name)
        return None

    return named(node.func) if isinstance(node, ast.Call) else None
