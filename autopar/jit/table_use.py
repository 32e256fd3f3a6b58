"""What can be told of a statement that uses a pandas table, with no compiler and no timing.

No head is visited during a loop over rows, and it often runs just once. So its kernel can be asked
for only at its entry, on a lower bound for its time. And a call of most of pandas' methods is slow
enough to be hot, but would keep the helper busy just to be refused.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.source import drivers
from autopar.analysis.source.regions import RegionStart
from autopar.analysis.source.scopes import walk_scope

# The nanoseconds that pandas takes at least, for each row.
_TO_MAKE_A_SERIES, _TO_INDEX, _TO_CALL, _TO_ITERATE = 15e3, 4e3, 300, 200
_INDEXERS = ("loc", "iloc", "at", "iat")
_COMPILED = frozenset({"apply", "map", "rolling", "iterrows", "itertuples", "to_numpy"})


def least_time_of(code: CodeType, arguments: Sequence[object]) -> float:
    """Of a call, if its function goes over the rows of the longest frame that it is given."""
    kind = getattr(sys.modules.get("pandas"), "DataFrame", None)
    frames: list[Any] = [argument for argument in arguments if type(argument) is kind]
    each = _TO_INDEX * ("apply" in code.co_names and ("axis",) in code.co_consts)
    each = _TO_MAKE_A_SERIES if "iterrows" in code.co_names else each
    return each * max(map(len, frames), default=0)


class TableUse(NamedTuple):
    least_time: float = 0  # in nanoseconds
    left_to_pandas: str = ""  # the text of a part that is not compiled


def table_use(
    start: RegionStart, inputs: Sequence[object], namespace: Mapping[str, Any]
) -> TableUse:
    """Of a region's first statement. It runs none of the user's code."""
    pandas = sys.modules.get("pandas")
    if pandas is None or start.is_head:
        return TableUse()
    kinds = [vars(pandas).get(kind) for kind in ("DataFrame", "Series")]

    def table_at(name: str, *attributes: str) -> tuple[Any, Sequence[str]]:
        """The first on the way, if any, and the attributes that are taken of that."""
        thing = inputs[start.inputs.index(name)] if name in start.inputs else namespace.get(name)
        for position in range(len(attributes) + 1):
            if any(type(thing) is kind for kind in kinds):
                return thing, attributes[position:]
            thing = static_attribute(thing, "".join(attributes[position : position + 1]), None)
        return None, ()

    for names, node in _suspects_in(start.statements[0]):
        table, attributes = table_at(*names)
        is_a_field = isinstance(node, ast.Subscript) and type(table) is kinds[1] and not attributes
        if is_a_field or (isinstance(node, ast.Attribute) and len(attributes) == 1):
            return TableUse(left_to_pandas=ast.unparse(node))
    names, each = _loop_in(start.statements[0]) or ([""], 0)
    table = table_at(*names)[0]
    return TableUse(0 if table is None else each * len(table))


@lru_cache(maxsize=256)
def _suspects_in(statement: ast.stmt) -> list[tuple[list[str], ast.expr]]:
    """The methods that it calls and the items that it takes by a string, with dotted names."""
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    parts = [statement.test] if isinstance(statement, ast.If) else [statement] * is_simple
    suspects: list[ast.expr] = []
    for node in walk_scope(parts):
        match node:
            case ast.Call(ast.Attribute(_, name) as method) if name not in _COMPILED:
                suspects.append(method)
            case ast.Subscript(_, ast.Constant(str())):
                suspects.append(node)
    return [(names, node) for node in suspects if (names := _dotted(node))]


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
        case ast.Subscript(owner, ast.Constant() | ast.List()) | ast.Call(
            ast.Attribute(owner, "itertuples")
        ):
            return _dotted(owner)
        case ast.Call(ast.Name("zip" | "enumerate"), [owner, *_]):
            return _dotted(owner)
    return []
