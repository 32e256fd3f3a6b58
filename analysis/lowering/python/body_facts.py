"""What inlining needs to know of a function's text, found once however often it is inlined."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from autopar.analysis.source.scopes import (
    NO_NAMES,
    Names,
    NestedFunction,
    assigned_names,
    declared_names,
    read_names,
    walk_scope,
)


class BodyFacts(NamedTuple):
    is_generator: bool
    locals: Names  # besides the parameters
    globals: Names  # that it declares
    nonlocals: Names
    closed_over: Names
    result_names: Names | None  # those that its last statement reads, if that is its only `return`


_known: weakref.WeakKeyDictionary[ast.stmt, BodyFacts] = weakref.WeakKeyDictionary()


def closed_over(body: Sequence[ast.stmt]) -> Names:
    """The names that functions defined in this code may read at any later time."""
    return read_names(node for node in walk_scope(body) if isinstance(node, NestedFunction))


def nonlocal_names(body: Sequence[ast.stmt]) -> Names:
    """The names that functions defined in this code may assign."""
    nodes = (node for statement in body for node in ast.walk(statement))
    return NO_NAMES.union(*(node.names for node in nodes if isinstance(node, ast.Nonlocal)))


def facts_of(body: Sequence[ast.stmt]) -> BodyFacts:
    """Of the whole body of a function."""
    *leading, last = body
    if (facts := _known.get(last)) is None:
        declared = declared_names(body, ast.Global)
        returns_early = any(isinstance(node, ast.Return) for node in walk_scope(leading))
        result = last.value if isinstance(last, ast.Return) and not returns_early else None
        facts = _known[last] = BodyFacts(
            any(isinstance(node, ast.Yield | ast.YieldFrom) for node in walk_scope(body)),
            assigned_names(body) - declared - declared_names(body, ast.Nonlocal),
            declared,
            nonlocal_names(body),
            closed_over(body),
            read_names([result]) if result else None,
        )
    return facts
