"""Copy-on-write: while a row or a column of a frame is alive, a write copies the cells it shares.

NumPy's views of the frame then miss the write. A kernel makes no such rows and columns, and writes
only at its end, so it leaves to CPython the frames for which they could make a difference.
"""

from __future__ import annotations

import ast

from autopar.analysis.host import frames
from autopar.analysis.host.frames import Name
from autopar.analysis.ir import Span
from autopar.analysis.lowering.core import syntactic_uses
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.values import PyObjectValue

_GIVE_NO_SERIES = ("len", "zip", "enumerate")
_INDEXERS = ("loc", "iloc", "at", "iat")


def note_taken(b: Builder, frame: PyObjectValue, name: Name, assigned: list[Name]) -> None:
    """For the expression being lowered: a column, or with no name a row."""
    if assigned and not _is_dropped_at_once(b, b.span.node):
        require_unshared(b, frame, name, assigned)


def require_unshared(b: Builder, frame: PyObjectValue, name: Name, assigned: list[Name]) -> None:
    b.inputs.derive(frames.require_unshared, Path(frame.path), name, *assigned, is_quick=True)


def statement_at(span: Span) -> ast.AST:
    node: ast.AST = span.node
    above = syntactic_uses.parents(span.source.node)
    while not isinstance(node, ast.stmt) and node in above:
        node = above[node]
    return node


def is_in(loops: set[ast.AST], span: Span | None) -> bool:
    """Whether the code is in one of the loops, or is called from there."""
    if span is None:
        return False
    bodies = (ast.walk(loop) for loop in loops if isinstance(loop, ast.For))
    return any(span.node in nodes for nodes in bodies) or is_in(loops, span.caller)


def _is_dropped_at_once(b: Builder, node: ast.AST) -> bool:
    match parent := syntactic_uses.parents(b.span.source.node).get(node):
        case ast.Attribute(attr=name):
            return name not in _INDEXERS or _is_dropped_at_once(b, parent)
        case ast.Subscript(whole) | ast.For(iter=whole) | ast.comprehension(iter=whole):
            return whole is node
        case ast.Call(ast.Name(callee)):
            return callee in _GIVE_NO_SERIES
    return False
