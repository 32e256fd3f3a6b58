"""Syntactic pattern matching: a loop's likely pattern, weight and obstacles, with no types."""

from __future__ import annotations

import ast
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from autopar.analysis.source.scopes import (
    Comprehension,
    Loop,
    NestedScope,
    read_names,
    target_names,
)

_LEAST_WEIGHT = 30
_ARRAY_DEPTH, _RECURSION_DEPTH = 1, 2  # the loops that each is weighed as
_FEWEST_ARRAY_OPERATIONS = 3
# Importing these to look a function up runs nothing of the user's.
_LOOKED_UP = frozenset(
    {"bisect", "builtins", "cmath", "collections", "functools", "heapq", "itertools", "math"}
    | {"numpy", "operator", "random"}
)
_LIBRARIES = sys.stdlib_module_names | {"PIL", "cv2", "httpx", "matplotlib", "requests", "scipy"}
_OPAQUE_METHODS = frozenset({"decode", "encode", "execute", "read", "readline", "write"})


@dataclass(frozen=True)
class Names:
    """What a module's imports and the builtins stand for."""

    meanings: Mapping[str, str]

    def qualified(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            owner = self.qualified(node.value)
            return owner and f"{owner}.{node.attr}"
        return self.meanings.get(node.id, "") if isinstance(node, ast.Name) else ""


@dataclass(frozen=True)
class Guess:
    """What the text of some code suggests. `weight` is its work at assumed trip counts."""

    node: ast.stmt | ast.expr
    pattern: str = ""
    weight: float = 0.0
    obstacle: str = ""
    awaited: str = ""  # a function whose calls a loop awaits one at a time

    @property
    def is_worthwhile(self) -> bool:
        return self.weight >= _LEAST_WEIGHT or bool(self.awaited)


def guess_about(code: Sequence[ast.stmt | ast.expr], names: Names, function: str) -> Guess:
    """The guess for one loop, or for statements that have none, in the named function."""
    nodes = [pair for part in code for pair in with_loop_depths(part)]
    operations = [(node, depth) for node, depth in nodes if _is_operation(node, names)]
    if not (code and isinstance(code[0], Loop | Comprehension)):
        return _about_straight_code(code, [node for node, _ in operations], names, function)
    calls = [node for node, depth in nodes if depth and isinstance(node, ast.Call)]
    weight = assumed_work(depth for _, depth in operations)
    awaits = (node.value for node, depth in nodes if depth and isinstance(node, ast.Await))
    for call in (call for call in awaits if isinstance(call, ast.Call)):
        if weight < _LEAST_WEIGHT and not names.qualified(call.func).startswith("asyncio."):
            return Guess(code[0], "awaits in turn", weight, awaited=ast.unparse(call.func))
    has_arithmetic = any(depth and not isinstance(n, ast.Subscript) for n, depth in operations)
    opaque = next((call for call in calls if _is_opaque(call, names)), None)
    obstacle = opaque and f"`{ast.unparse(opaque.func)}` on line {opaque.lineno} is not compiled."
    pattern = _pattern(code[0], [node for node, depth in nodes if depth])
    return Guess(code[0], pattern, weight * has_arithmetic, obstacle or "")


def _about_straight_code(
    code: Sequence[ast.stmt | ast.expr], operations: Sequence[ast.AST], names: Names, function: str
) -> Guess:
    calls = [node for part in code for node in ast.walk(part) if isinstance(node, ast.Call)]
    for call in calls:
        if isinstance(call.func, ast.Name) and call.func.id == function.rpartition(".")[2]:
            return Guess(call, "recursion", assumed_work(_RECURSION_DEPTH for _ in operations))
    in_numpy = [call for call in calls if names.qualified(call.func).startswith("numpy.")]
    computing = [node for node in operations if not isinstance(node, ast.Subscript)]
    stencils = (n for n in operations if isinstance(n, ast.Subscript) and _has_slice(n.slice))
    if len(computing) < _FEWEST_ARRAY_OPERATIONS or not (in_numpy or len(list(stencils)) > 2):
        return Guess(ast.Pass())
    busiest = max(code, key=lambda part: len(set(ast.walk(part)).intersection(computing)))
    return Guess(busiest, "array expressions", assumed_work(_ARRAY_DEPTH for _ in computing))


def _has_slice(index: ast.expr) -> bool:
    return any(isinstance(node, ast.Slice) for node in ast.walk(index))


def _is_operation(node: ast.AST, names: Names) -> bool:
    if isinstance(node, ast.Call):
        return names.qualified(node.func).startswith(("math.", "cmath.", "numpy."))
    if isinstance(node, ast.BinOp | ast.AugAssign):
        parts = ast.iter_child_nodes(node)
        return not any(
            isinstance(p, ast.JoinedStr) or type(getattr(p, "value", 0)) is str for p in parts
        )
    return isinstance(node, ast.Subscript)


def _is_opaque(call: ast.Call, names: Names) -> bool:
    name = names.qualified(call.func)
    if not name:
        return getattr(call.func, "attr", "") in _OPAQUE_METHODS
    home = name.partition(".")[0]
    return not _is_compiled(name) if home in _LOOKED_UP else home in _LIBRARIES - {"asyncio"}


@functools.cache
def _is_compiled(name: str) -> bool:
    # Only now, as a program that is to be run must not find NumPy loaded.
    from autopar.analysis.lowering import libraries  # noqa: F401
    from autopar.analysis.lowering.core import registry

    home, *path = name.split(".")
    thing: object = importlib.import_module(home)
    for part in path:
        thing = getattr(thing, part, None)
    is_error = isinstance(thing, type) and issubclass(thing, BaseException)
    return is_error or registry.handler_of(thing) is not None


def _pattern(loop: ast.AST, inside: Sequence[ast.AST]) -> str:
    counters = target_names(getattr(loop, "target", None))
    depth = 1 + max(depth for _, depth in with_loop_depths(loop, -1))
    found = dict.fromkeys(pattern for node in inside for pattern in _signs(node, counters))
    if isinstance(loop, ast.While):
        found = {"while": None, **found}
    if "stencil" in found:
        found.pop("map", None)
    kinds = " + ".join(found) or ("map" if isinstance(loop, Comprehension) else "loop")
    return kinds + (f", {depth} loops deep" if depth > 1 else "")


def _signs(node: ast.AST, counters: frozenset[str]) -> Iterator[str]:
    match node:
        case ast.AugAssign(ast.Name()):
            yield "reduction"
        case ast.Subscript(_, index, ast.Store()):
            is_chosen = any(isinstance(part, ast.Subscript) for part in ast.walk(index))
            yield "scatter" if is_chosen else "map"
        case ast.Subscript(_, index) if any(
            _is_shifted(part, counters) for part in ast.walk(index)
        ):
            yield "stencil"
        case ast.Call(ast.Attribute(_, "append")):
            yield "map"
        case ast.Break() | ast.Return():
            yield "search"


def _is_shifted(node: ast.AST, counters: frozenset[str]) -> bool:
    match node:
        case ast.BinOp(ast.Name() as name, ast.Add() | ast.Sub(), ast.Constant()):
            return bool(read_names([name]) & counters)
        case ast.Slice(ast.Constant(), None) | ast.Slice(None, ast.UnaryOp()):
            return True
    return False


_ASSUMED_TRIPS = 10  # of a loop for which no value is at hand


def with_loop_depths(node: ast.AST, depth: int = 0) -> Iterator[tuple[ast.AST, int]]:
    """Each node of one scope, with the number of loops that repeat it."""
    yield node, depth
    repeats = len(node.generators) if isinstance(node, Comprehension) else isinstance(node, Loop)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Comprehension) or not isinstance(child, NestedScope):
            is_once = child is getattr(node, "iter", None)
            yield from with_loop_depths(
                child,
                max(depth - isinstance(node, ast.comprehension), 0) if is_once else depth + repeats,
            )


def assumed_work(depths: Iterable[int]) -> float:
    """How often operations at these loop depths run in all, when no value is at hand."""
    return float(sum(_ASSUMED_TRIPS**depth for depth in depths))
