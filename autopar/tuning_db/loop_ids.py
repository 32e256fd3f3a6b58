"""Stable ids for functions and loops, from the source alone, so that they outlive the compiler.

Stored schedules hold these names. Nothing here may change without a new version of their format.
"""

from __future__ import annotations

import ast
import hashlib
from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from autopar.analysis.ir import Span
from autopar.analysis.source.functions import FunctionSource
from autopar.analysis.source.regions import executable_body

_positions: WeakKeyDictionary[FunctionSource, dict[ast.AST, str]] = WeakKeyDictionary()


def name_of(source: FunctionSource) -> str:
    return source.code.co_qualname


def digest_of(source: FunctionSource) -> str:
    """A function's hash, which ignores comments, layout, docstring, decorators and annotations."""
    parameters = [node.arg for node in ast.walk(source.node.args) if isinstance(node, ast.arg)]
    text = "\n".join([",".join(parameters), *map(ast.unparse, executable_body(source))])
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def position_in(source: FunctionSource, node: ast.AST) -> str | None:
    """A node's id, such as `For 2` for the second `for`. None for a synthesised node."""
    known = positions_of(source)
    if node not in known and isinstance(node, ast.Return) and node.value in known:
        return f"value of {known[node.value]}"
    return known.get(node)


def positions_of(source: FunctionSource) -> dict[ast.AST, str]:
    if source not in _positions:
        nodes = (node for statement in executable_body(source) for node in ast.walk(statement))
        placed = [node for node in nodes if isinstance(node, ast.stmt | ast.expr)]
        counts, positions = Counter[str](), dict[ast.AST, str]()
        # The sort is stable, so of two that begin together the outer one comes first.
        for node in sorted(placed, key=lambda node: (node.lineno, node.col_offset)):
            kind = type(node).__name__
            counts[kind] += 1
            positions[node] = f"{kind} {counts[kind]}"
        _positions[source] = positions
    return _positions[source]


def position_of(span: Span) -> str | None:
    """A span's id. A loop in a helper is named through the call: `Call 1 > relax: For 2`."""
    own = position_in(span.source, span.node)
    if span.caller is None or own is None:
        return own
    call = position_of(span.caller)
    return call and f"{call} > {name_of(span.source)}: {own}"


def helpers_in(spans: Sequence[Span]) -> dict[str, str]:
    """The digest of each function that a region inlines. Those of one name are taken together."""
    digests: dict[str, set[str]] = {}
    for source in {span.source for span in spans if span.caller}:
        digests.setdefault(name_of(source), set()).add(digest_of(source))
    return {name: "+".join(sorted(found)) for name, found in sorted(digests.items())}
