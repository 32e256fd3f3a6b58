"""Lower bounds on the time of pandas' own loops, by the number of rows that they will go over.

No head is visited during such a loop, and it often runs just once. So the only moment at which its
kernel can be asked for is its entry, when nothing has been timed yet.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.source import drivers
from autopar.analysis.source.regions import RegionStart

# The nanoseconds that pandas takes at least, for each row.
_TO_MAKE_A_SERIES, _TO_INDEX, _TO_CALL, _TO_ITERATE = 10e3, 4e3, 300, 200
_INDEXERS = ("loc", "iloc", "at", "iat")


def least_time(start: RegionStart, inputs: Sequence[object], namespace: Mapping[str, Any]) -> float:
    """In nanoseconds; zero for any other region. It runs none of the user's code."""
    pandas = sys.modules.get("pandas")
    if pandas is None or start.is_head or (found := _loop_in(start.statements[0])) is None:
        return 0
    ((name, *attributes), each), kinds = found, ("DataFrame", "Series")
    thing: Any = inputs[start.inputs.index(name)] if name in start.inputs else namespace.get(name)
    while not any(type(thing) is vars(pandas).get(kind) for kind in kinds):
        if not attributes:
            return 0
        thing = static_attribute(thing, attributes.pop(0), None)
    return each * len(thing)


@lru_cache(maxsize=256)
def _loop_in(statement: ast.stmt) -> tuple[list[str], float] | None:
    """The dotted name that leads to the table, and the time for a row."""
    each: float
    match statement:
        case ast.Return(ast.Call(callee) as call) if table := drivers.table_of(call):
            is_rolling = isinstance(callee, ast.Attribute) and callee.value is not table
            each = _TO_INDEX if is_rolling or drivers.goes_over_rows(call) else _TO_CALL
        case ast.For(_, ast.Call(ast.Attribute(table, "iterrows"))):
            each = _TO_MAKE_A_SERIES
        case ast.For(_, table):
            parts = (part for part in ast.walk(statement) if isinstance(part, ast.Subscript))
            indexes = any(getattr(part.value, "attr", "") in _INDEXERS for part in parts)
            each = _TO_INDEX if indexes else _TO_ITERATE
        case _:
            return None
    names = _dotted(table)
    return (names, each) if names else None


def _dotted(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(owner, name):
            return [*names, name] if (names := _dotted(owner)) else []
        case ast.Subscript(owner, ast.Constant()) | ast.Call(ast.Attribute(owner, "itertuples")):
            return _dotted(owner)
        case ast.Call(ast.Name("zip" | "enumerate"), [owner, *_]):
            return _dotted(owner)
    return []
