"""Size limits and the inlining budget. They lie above real code, and make giving up quick."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Final

MOST_STATEMENTS: Final = 1000
MOST_NODES: Final = 50_000
MOST_NESTED_LOOPS: Final = 12
MOST_NESTED_BLOCKS: Final = 16  # Python allows 20, and the rewriter adds some of its own
MOST_DEPTH: Final = 100
MOST_INLINED_CALLS: Final = 500  # in one region
MOST_STORES: Final = 300  # in a function or a region, where each pair may be compared

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_BLOCKS = (*_LOOPS, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.ExceptHandler)


def excess_of(function: ast.AST) -> str:
    """The limit that a function is past, as words to follow its name; empty if there is none."""
    statements = nodes = stores = 0
    pending = [(child, 1, 0, 0) for child in ast.iter_child_nodes(function)]
    while pending:
        node, depth, loops, blocks = pending.pop()
        nodes += 1
        if type(node) is ast.Name and depth <= MOST_DEPTH:
            continue
        statements += isinstance(node, ast.stmt)
        stores += isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        loops += isinstance(node, _LOOPS) + len(getattr(node, "generators", ()))
        if isinstance(node, _BLOCKS):
            blocks += len(getattr(node, "items", [node]))
        if statements > MOST_STATEMENTS:
            return f"has over {MOST_STATEMENTS:,} statements"
        if stores > MOST_STORES:
            return f"assigns to items in over {MOST_STORES} places"
        if nodes > MOST_NODES:
            return f"has over {MOST_NODES:,} nodes in its syntax tree"
        if loops > MOST_NESTED_LOOPS:
            return f"nests loops over {MOST_NESTED_LOOPS} deep"
        if blocks > MOST_NESTED_BLOCKS:
            return f"nests loops, `try` and `with` over {MOST_NESTED_BLOCKS} deep"
        if depth > MOST_DEPTH:
            return f"nests statements and expressions over {MOST_DEPTH} deep"
        pending += (
            (child, depth + 1, loops, blocks)
            for child in ast.iter_child_nodes(node)
            if not isinstance(child, ast.expr_context | ast.operator)
        )
    return ""


class InliningBudget:
    """Counts the calls that one region inlines: helpers that each call the next twice add up."""

    # Functions known to need most of a budget, by their first statement. When a region is refused,
    # each helper in turn gets regions of its own, which would all spend a budget to learn as much.
    _sprawling: ClassVar[weakref.WeakSet[ast.stmt]] = weakref.WeakSet()

    def __init__(self) -> None:
        self._calls: set[object] = set()  # a loop is lowered again until its types settle

    def allows(self, first_statement: ast.stmt) -> bool:
        return len(self._calls) < MOST_INLINED_CALLS and first_statement not in self._sprawling

    @contextmanager
    def inlining(self, call: object, first_statement: ast.stmt) -> Iterator[None]:
        before = len(self._calls)
        self._calls.add(call)
        try:
            yield
        finally:
            spent = len(self._calls)
            if spent >= MOST_INLINED_CALLS and spent - before > MOST_INLINED_CALLS / 2:
                self._sprawling.add(first_statement)
