"""Address slicing for software prefetch: the scattered elements that later iterations need.

It is a guess for the cache's sake: it takes every branch, and only the start of an inner loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from itertools import combinations

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses, memory_accesses_of
from autopar.analysis.ir import Assign, Body, Expr, Load, Stmt, Var
from autopar.analysis.ir.algebra import (
    byte_offset,
    integer,
    linear_terms,
    map_children,
    minus,
    subexpressions,
    substitute,
)
from autopar.analysis.ir.traversal import assigned, bodies, walk
from autopar.analysis.ir.types import ScalarType

LINE_BYTES = 64
_MOST_STATEMENTS, _MOST_PLACES, _DEEPEST = 600, 16, 2
_SHORT_LOOP, _LARGEST_INDEX = 4, 40
# These cost little, and give a number whatever their operands are.
_CHEAP = frozenset(
    {
        "cast",
        "add",
        "sub",
        "mul",
        "min",
        "max",
        "select",
        "and",
        "or",
        "not",
        "lt",
        "le",
        "eq",
        "ne",
    }
)


@dataclass(frozen=True)
class PrefetchAddress:
    array: ir.Array
    offset: Expr  # in bytes. It may lie outside the array.
    depth: int  # how many loads, one after another, it takes to find
    begins_a_run: bool  # an inner loop goes on from there


@dataclass(frozen=True)
class PrefetchPlan:
    """In terms of the loop's index and of `loads`, each of which needs only earlier ones."""

    position: int  # after so many statements of the body, the arrays in `loads` are known to exist
    loads: dict[Var, Load]
    places: list[PrefetchAddress]

    def loads_for(self, places: list[PrefetchAddress]) -> list[Var]:
        needed = {variable for place in places for variable in place.offset.variables}
        for variable, load in reversed(self.loads.items()):
            if variable in needed:
                needed |= load.variables
        return [variable for variable in self.loads if variable in needed]


def prefetch_plan_of(loop: ir.For, aliasing: Aliasing) -> PrefetchPlan | None:
    first = next((k for k, s in enumerate(loop.body) if _reads_along(s, loop)), None)
    if first is None or sum(1 for _ in walk(loop.body)) > _MOST_STATEMENTS:
        return None
    slicer = _AddressSlicer(loop, _readable(loop, first, aliasing))
    slicer.visit(loop.body, in_a_run=False)
    in_order = slicer.row_pointers()
    places = [p for p in slicer.places.values() if not slicer.roots_of(p.offset) <= in_order]
    loads = {variable: load for load, variable in slicer.loads.items()}
    return PrefetchPlan(first + 1, loads, places[:_MOST_PLACES]) if places else None


def _reads_along(statement: Stmt, loop: ir.For) -> bool:
    return (
        isinstance(statement, Assign)
        and isinstance(statement.value, Load)
        and statement.value.kind.is_integer
        and loop.index in statement.value.variables
    )


def _readable(loop: ir.For, first: int, aliasing: Aliasing) -> set[ir.Array]:
    """A view may rest on a check that has not run, so only inputs are safe before their use."""
    every = memory_accesses(loop.body)
    written = {access.owner for access in every if access.writes}
    inputs = {(g.array.data, g.array.kind, g.array.shape) for g in aliasing.inputs}
    used = {access.array for s in loop.body[: first + 1] for access in memory_accesses_of(s)}
    return {
        array
        for array in {access.array for access in every}
        if array is not None
        and array.kind.is_integer
        and (
            array in used
            or (
                (array.data, array.kind, array.shape) in inputs
                and array.strides == (integer(array.kind.size),)
            )
        )
        and not any(aliasing.may_overlap(owner, array.owner) for owner in written)
    }


def _without_wrapping(expr: Expr) -> Expr:
    if isinstance(expr, ir.Op) and expr.name == "wrap":
        return _without_wrapping(expr.operands[0])
    return map_children(expr, _without_wrapping)


def _is_cheap(expr: Expr) -> bool:
    return expr.size <= _LARGEST_INDEX and all(
        (part.kind.is_integer or part.kind is ScalarType.BOOL)
        and (not isinstance(part, ir.Op) or part.name in _CHEAP)
        for part in subexpressions(expr)
    )


@dataclass
class _AddressSlicer:
    loop: ir.For
    readable: set[ir.Array]
    known: dict[Var, Expr] = field(default_factory=dict)
    loads: dict[Load, Var] = field(default_factory=dict)
    depths: dict[Var, int] = field(default_factory=dict)  # of the loads that move with the loop
    places: dict[object, PrefetchAddress] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._varying = assigned(self.loop.body)

    def _value(self, expr: Expr) -> Expr | None:
        if not expr.variables & self._varying <= self.known.keys() or expr.size > _LARGEST_INDEX:
            return None
        value = substitute(_without_wrapping(expr), self.known)
        return value if _is_cheap(value) else None

    def _depth(self, expr: Expr) -> int:
        return max((self.depths.get(variable, 0) for variable in expr.variables), default=0)

    def visit(self, body: Body, *, in_a_run: bool) -> None:
        for s in body:
            load = self._access(s, in_a_run)
            if isinstance(s, Assign) and (
                s.target.kind.is_integer or s.target.kind is ScalarType.BOOL
            ):
                is_memory = isinstance(s.value, Load | ir.ListField)
                value = self._loaded(load) if is_memory else self._value(s.value)
                if value is None:
                    self.known.pop(s.target, None)
                else:
                    self.known[s.target] = value
            elif isinstance(s, ir.For):
                for index in self._first_indices(s):
                    self.known[s.index] = index
                    self.visit(s.body, in_a_run=in_a_run or not isinstance(s.stop, ir.Const))
            else:
                for inner in bodies(s):
                    before = {cell: v for cell, v in self.known.items() if cell.is_cell}
                    self.visit(inner, in_a_run=in_a_run)
                    self.known |= before

    def _first_indices(self, inner: ir.For) -> Iterator[Expr]:
        length = minus(inner.stop, inner.start)
        if isinstance(inner.start, ir.Const) and isinstance(length, ir.Const):
            count = length.value if length.value <= _SHORT_LOOP else 1
            yield from (integer(inner.start.value + k) for k in range(count))
        elif (start := self._value(inner.start)) is not None:
            yield start

    def _access(self, statement: Stmt, in_a_run: bool) -> Load | None:
        """Notes the element if it is a scattered one."""
        access = next(memory_accesses_of(statement), None)
        if not (access and access.array and isinstance(statement, Assign | ir.Store)):
            return None
        array, found = access.array, [self._value(index) for index in access.indices]
        indices = tuple(index for index in found if index is not None)
        if len(indices) < len(found) or any(p.variables & self._varying for p in array.parts):
            return None
        offset = byte_offset(array, indices)
        if 0 < (depth := self._depth(offset)) <= _DEEPEST:
            line = _line_of(offset)
            self.places.setdefault(
                (array.data, line), PrefetchAddress(array, offset, depth, in_a_run)
            )
        return Load(array, indices)

    def _loaded(self, load: Load | None) -> Var | None:
        if load is None or load.array not in self.readable:
            return None
        if load not in self.loads:
            variable = self.loads[load] = Var(load.array.name, load.kind)
            if self._depth(load) or self.loop.index in load.variables:
                self.depths[variable] = self._depth(load) + 1
        return self.loads[load]

    def roots_of(self, expr: Expr) -> set[Var]:
        """The loads at the loop's own index that lead to it."""
        found = set()
        for load, variable in self.loads.items():
            if variable in expr.variables and variable in self.depths:
                found |= {variable} if self.depths[variable] == 1 else self.roots_of(load)
        return found

    def row_pointers(self) -> set[Var]:
        """Where one row ends the next begins, and the processor predicts that by itself."""
        roots = [(load, v) for load, v in self.loads.items() if self.depths.get(v) == 1]
        return {
            variable
            for (one, first), (other, second) in combinations(roots, 2)
            if one.array == other.array
            and len(one.indices) == 1
            and isinstance(minus(one.indices[0], other.indices[0]), ir.Const)
            and any(self.roots_of(p.offset) & {first, second} for p in self._runs())
            for variable in (first, second)
        }

    def _runs(self) -> Iterator[PrefetchAddress]:
        return (place for place in self.places.values() if place.begins_a_run)


def _line_of(offset: Expr) -> object:
    """Tells offsets apart, unless they are likely to share a cache line."""
    terms, constant = linear_terms(offset)
    return terms, constant // LINE_BYTES
