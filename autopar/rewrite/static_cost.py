"""Static cost estimation on the AST: loop trip counts and work.

`steps_in` takes trip counts from the values at hand, and `assumed_work` assumes them, for source
that is not run. A wrong estimate costs time, never correctness, and making one runs no code of the
user's.
"""

from __future__ import annotations

import ast
import dis
import itertools
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.source.functions import original_of
from autopar.analysis.source.scopes import (
    Comprehension,
    Loop,
    NestedScope,
    assigned_names,
    read_names,
    target_names,
)

# A step is one simple statement in CPython: about a tenth of a microsecond.
STEPS_A_SECOND = 1e7
_ELEMENTS_A_STEP = 50
_STEPS_OF_A_LOOPING_CALL = 1000
_ITEMS_LOOKED_AT = 8
HUGE = 1e18
_MOST_TRIPS = 1e11  # a larger number is not a count
WORD_BITS = 64
_ASSUMED_TRIPS = 10  # of a loop for which no value is at hand
_SHRINK = (ast.FloorDiv, ast.RShift)

_JUMPS_BACK = frozenset(
    code for name, code in dis.opmap.items() if "BACKWARD" in name and "NO_INTERRUPT" not in name
)
CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_PASS_SIZES_ON = frozenset(
    {"len", "range", "enumerate", "zip", "reversed", "sorted", "list", "tuple", "set", "iter"}
    | {"int", "float", "abs", "round", "min", "max", "sum", "str", "dict", "map", "filter"}
    | {"items", "keys", "values", "split", "splitlines", "strip", "copy", "tolist", "get"}
)
_ABSENT = object()


def jumps_back(code: CodeType) -> bool:
    """Whether the code object itself has a backward jump, and so a loop."""
    return not _JUMPS_BACK.isdisjoint(code.co_code[::2])


def has_loop(code: CodeType) -> bool:
    """Whether there is a loop or a comprehension in this code, or in any scope inside it."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return jumps_back(code) or any(map(has_loop, inner))


def steps_in(
    statements: Sequence[ast.stmt],
    variables: Mapping[str, object],
    namespace: Mapping[str, object],
    unknown: float,
) -> float:
    """The estimated steps of some statements; zero if they have no loop, array or Python call.

    `unknown` is the size to assume for what a call returns, or what an object iterates over.
    """
    try:
        return _Estimator(variables, namespace, unknown).count(statements)
    except (RecursionError, RuntimeError):  # or another thread changed a container meanwhile
        return 0.0


def extent_of(values: Iterable[object]) -> float:
    """A size by which to compare one call's arguments with another's."""
    sizes = map(_measure, filter(_has_size, values))
    return sum(max(size.trips, size.elements) for size in sizes)


def largest_of(values: Iterable[object]) -> object:
    """The int, array or nested sequence that stands for the most elements, if any."""
    return max(values, key=_element_count, default=None)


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


def _element_count(value: Any) -> float:
    kind = type(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return int(value.size)
    if kind is list or kind is tuple:
        is_measurable = value and value[0] is not value
        return len(value) * max(_element_count(value[0]), 1) if is_measurable else 0
    return abs(value) if kind is int else 0


class _Size(NamedTuple):
    """The abstract value of an expression: its magnitude as a trip count and as an array."""

    trips: float = 1.0  # how long a loop over it, or up to it, may be
    elements: float = 0.0  # if it is or holds an array
    value: Any = _ABSENT


def _largest(sizes: Iterable[_Size]) -> _Size:
    count, elements = 1.0, 0.0
    for size in sizes:
        count, elements = max(count, size.trips), max(elements, size.elements)
    return _Size(count, elements)


def _measure(value: Any, depth: int = 2) -> _Size:
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind is int or kind is float:
        magnitude = abs(value) if abs(value) < HUGE else HUGE
        # A small float is a step or a tolerance, and so a sign of many iterations.
        return _Size(min(1 / magnitude, HUGE) if 0 < magnitude < 1 else magnitude, 0, value)
    if kind in (str, bytes, bytearray):
        return _Size(len(value), 0, value)
    if kind is range:
        return _Size(min(abs((value.stop - value.start) // value.step), HUGE), 0, value)
    if kind is getattr(numpy, "ndarray", None):
        return _Size(max(value.shape, default=1), value.size, value)
    if issubclass(kind, getattr(numpy, "number", ())) and kind.__module__ == "numpy":
        return _measure(value.item())
    if kind in CONTAINERS:
        items = itertools.islice(value.values() if kind is dict else value, _ITEMS_LOOKED_AT)
        inner = _largest(_measure(item, depth - 1) for item in items if depth and _has_size(item))
        return _Size(max(len(value), inner.trips), inner.elements, value)
    return _Size(value=value)


def _loops(function: FunctionType) -> bool:
    return has_loop(original_of(function).__code__)


def _has_size(item: object) -> bool:
    """False for a float: in a container that is data, and says nothing of trip counts."""
    return type(item) is not float


class _Estimator:
    """An abstract interpreter that tracks sizes, and adds up steps times trip counts."""

    def __init__(
        self, variables: Mapping[str, object], namespace: Mapping[str, object], unknown: float
    ) -> None:
        self._variables, self._namespace, self._unknown = variables, namespace, unknown
        self._sizes: dict[str, _Size] = {}
        self._steps = 0.0
        self._repeats = 1.0
        self._loop_depth = 0

    def count(self, statements: Iterable[ast.AST]) -> float:
        for statement in statements:
            self._steps += self._repeats if self._loop_depth else 0
            self._statement(statement)
        return self._steps

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                size = self._size(value)
                for target in targets:
                    self._bind(target, size)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, self._size(value))
            case ast.AugAssign(target, action, value):
                self._size(ast.BinOp(target, action, value))
            case ast.For(target, items, body) | ast.AsyncFor(target, items, body):
                self._repeat(self._iterate(target, items), body)
            case ast.While(_, body):
                self._repeat(self._while_trips(node), body)
            case ast.expr():
                self._size(node)
            case _ if not isinstance(node, NestedScope):
                for child in ast.iter_child_nodes(node):
                    self._statement(child)

    def _iterate(self, target: ast.expr, items: ast.expr) -> float:
        size = self._size(items)
        self._bind(target, _Size(size.trips, size.elements / max(size.trips, 1)))
        is_object = size.value is not _ABSENT and size.trips == 1 and not size.elements
        is_of_any_length = is_object and type(size.value) not in (*CONTAINERS, range, str, bytes)
        return self._unknown if is_of_any_length else size.trips

    def _while_trips(self, loop: ast.While) -> float:
        """The size of the largest thing that the loop mentions, unless it divides what it tests."""
        tested = read_names([loop.test])
        for node in loop.body:
            if isinstance(node, ast.Assign | ast.AugAssign) and tested & assigned_names([node]):
                steps = [node, node.value, *getattr(node.value, "elts", ())]
                if any(isinstance(getattr(s, "op", 0), _SHRINK) for s in steps):
                    return WORD_BITS
        names = (node for node in ast.walk(loop) if isinstance(node, ast.Name | ast.Attribute))
        mentioned = _largest(size for size in map(self._size, names) if size.trips < _MOST_TRIPS)
        return max(self._size(loop.test).trips, mentioned.trips, mentioned.elements)

    def _repeat(self, trips: float, body: Iterable[ast.AST]) -> None:
        outer, self._repeats = self._repeats, min(self._repeats * max(trips, 1), HUGE)
        self._loop_depth += 1
        self.count(body)
        self._repeats, self._loop_depth = outer, self._loop_depth - 1

    def _bind(self, target: ast.expr, size: _Size) -> None:
        for name in target_names(target):
            is_whole = isinstance(target, ast.Name)
            self._sizes[name] = size if is_whole else _Size(size.trips, size.elements)

    def _size(self, node: ast.expr) -> _Size:
        match node:
            case ast.Constant(value):
                return _measure(value)
            case ast.Name(name):
                if name not in self._sizes:
                    held = self._variables.get(name, self._namespace.get(name, _ABSENT))
                    self._sizes[name] = _measure(held)
                return self._sizes[name]
            case ast.Attribute(owner, name):
                return self._attribute(self._size(owner), name)
            case ast.Subscript(container, key):
                return self._item(self._size(container), key)
            case ast.BinOp(left, action, right):
                return self._combine(self._size(left), action, self._size(right))
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return _Size()
        if isinstance(node, Comprehension):
            trips = math.prod(self._iterate(c.target, c.iter) for c in node.generators[:8])
            self._repeat(trips, [node.value if isinstance(node, ast.DictComp) else node.elt])
            return _Size(min(trips, HUGE))
        parts = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        return _largest(map(self._size, parts))

    def _attribute(self, owner: _Size, name: str) -> _Size:
        if name == "size":
            return _Size(max(owner.trips, owner.elements))
        if owner.value is _ABSENT or owner.elements:
            return _Size(owner.trips, 0 if name == "shape" else owner.elements)
        found = static_attribute(owner.value, name, _ABSENT)
        if type(found) is MemberDescriptorType and not issubclass(type(owner.value), type):
            with suppress(AttributeError, TypeError):
                found = found.__get__(owner.value)
        is_computed = found is _ABSENT or hasattr(type(found), "__set__")
        return _Size(self._unknown) if is_computed else _measure(found)

    def _item(self, container: _Size, key: ast.expr) -> _Size:
        if type(container.value) is dict and isinstance(key, ast.Constant):
            return _measure(container.value.get(key.value))
        is_part = any(isinstance(node, ast.Slice) for node in ast.walk(key))
        return _Size(container.trips, container.elements if is_part else 0)

    def _combine(self, left: _Size, action: ast.operator, right: _Size) -> _Size:
        both = _largest([left, right])
        self._steps += self._repeats * both.elements / _ELEMENTS_A_STEP
        count = both.trips
        if both.elements:
            return both
        if isinstance(action, ast.Mult | ast.Div):
            count = left.trips * right.trips
        elif isinstance(action, ast.Pow):
            count = min(left.trips, 1e6) ** min(right.trips, 40)
        elif isinstance(action, ast.LShift):
            count = left.trips * 2 ** min(right.trips, 60)
        return _Size(min(count, HUGE))

    def _call(self, node: ast.Call) -> _Size:
        if isinstance(node.func, ast.Attribute):
            owner, name = self._size(node.func.value), node.func.attr
            callee = self._attribute(owner, name)
        else:
            owner, name, callee = _Size(), getattr(node.func, "id", ""), self._size(node.func)
        sizes = [*map(self._size, node.args), *(self._size(k.value) for k in node.keywords)]
        given = _largest([owner, *sizes])
        if name in _PASS_SIZES_ON:
            return _Size(given.trips, 0 if name in ("len", "range") else given.elements)
        function = callee.value.__func__ if type(callee.value) is MethodType else callee.value
        if type(function) is FunctionType:
            is_long = self._loop_depth and _loops(function)
            self._steps += self._repeats * (_STEPS_OF_A_LOOPING_CALL if is_long else 1)
        self._steps += self._repeats * given.elements / _ELEMENTS_A_STEP
        if owner.value is sys.modules.get("numpy"):
            # Its arguments may be a shape, of which only the longest axis is known.
            rank = len(getattr(node.args[0], "elts", [0])) if node.args else 1
            return _Size(given.trips, given.elements or min(given.trips ** min(rank, 8), HUGE))
        if self._loop_depth:
            return _Size(max(given.trips, self._unknown), given.elements)
        return _Size(max(given.trips, self._unknown), self._unknown if self._unknown > 1 else 0)
