"""Write sets: for each input array, boxes that hold every element which a region may store to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    linear_terms,
    minus,
    negate,
    op,
    plus,
    substitute,
    times,
)
from autopar.analysis.ir.traversal import bodies, falls_through, is_pure, open_exits, walk
from autopar.analysis.ir.types import ScalarType

Range = tuple[Expr, Expr]  # the first and the last, in terms of the inputs
_TRACKED = (ScalarType.I64, ScalarType.BOOL)


@dataclass(frozen=True)
class WriteBox:
    ranges: tuple[Range | None, ...]  # None for all of an axis
    is_exact: bool  # a run that meets the conditions, and does not fail, stores to all of it
    conditions: tuple[Expr, ...] = ()  # on the inputs. A run that misses one stores to none


def write_sets(
    program: ir.Program, positions: Sequence[int], assumptions: Assumptions
) -> dict[int, list[WriteBox]]:
    """By position among the inputs. They hold for the optimised program too."""
    aliasing, found = (
        Aliasing(program),
        {position: dict[WriteBox, None]() for position in positions},
    )
    for store, box in _stores(program.body, {}, {}, (), is_reached=True):
        sources = aliasing.sources(store.array.owner)
        for position, boxes in found.items():
            given = program.inputs[position]
            assert isinstance(given, ir.ArrayInput)
            if given.array.owner not in sources:
                continue
            is_direct = _is_indexed_alike(store.array, given.array, assumptions)
            boxes[box if is_direct else WriteBox((None,) * len(given.array.shape), False)] = None
    return {position: list(boxes) for position, boxes in found.items()}


def _is_indexed_alike(view: ir.Array, given: ir.Array, assumptions: Assumptions) -> bool:
    """A view that lies in the input, and has its shape and its strides, is the whole input."""
    shapes = [tuple(map(assumptions.canonical, array.shape)) for array in (view, given)]
    strides = [tuple(map(assumptions.sample, array.strides)) for array in (view, given)]
    tells_order = len(set(strides[1])) == len(strides[1])
    return shapes[0] == shapes[1] and strides[0] == strides[1] and tells_order


def _stores(
    body: ir.Body,
    loops: Mapping[Expr, ir.For],
    values: dict[Var, Expr],
    conditions: tuple[Expr, ...],
    *,
    is_reached: bool,
) -> Iterator[tuple[ir.Store, WriteBox]]:
    """`is_reached` says that the conditions suffice for every iteration to get to the body."""
    for s in body:
        if isinstance(s, ir.Assign) and s.target.kind in _TRACKED and not s.target.is_cell:
            values |= {s.target: substitute(s.value, values)} if is_pure(s) else {}
        elif isinstance(s, ir.Store):
            indices = [substitute(index, values) for index in s.indices]
            ranges = tuple(_range_of(index, loops, values) for index in indices)
            yield s, WriteBox(ranges, is_reached and _fills(indices, loops, values), conditions)
        inside = {**loops, s.index: s} if isinstance(s, ir.For) else loops
        is_whole = isinstance(s, ir.If | ir.Block) or (isinstance(s, ir.For) and not _may_leave(s))
        going_on = []
        for inner, test in zip(bodies(s), _entry_tests(s, values), strict=True):
            known = (*conditions, test) if _is_given(test) and test != TRUE else conditions
            reaches = is_reached and is_whole and _is_given(test)
            yield from _stores(inner, inside, values, known, is_reached=reaches)
            going_on += [(inner, known, reaches)] if falls_through(inner) else []
        if isinstance(s, ir.If) and len(going_on) == 1:  # as after `if n == 0: return`
            ((inner, conditions, is_reached),) = going_on
            is_reached &= not any(map(_may_leave, inner))
        elif _may_leave(s):
            is_reached = False


def _entry_tests(s: ir.Stmt, values: Mapping[Var, Expr]) -> Sequence[Expr]:
    """For each of the statement's bodies, the condition on which it runs at all."""
    if isinstance(s, ir.If):
        return [substitute(test, values) for test in (s.condition, negate(s.condition))]
    if isinstance(s, ir.For):
        return [substitute(op("lt", s.start, s.stop), values)]
    return [TRUE for _ in bodies(s)]


def _may_leave(s: ir.Stmt) -> bool:
    return bool(open_exits([s])) or any(isinstance(inner, ir.RegionExit) for inner in walk([s]))


def _is_given(expr: Expr) -> bool:
    return all(variable.role == "input" for variable in expr.variables)


def _range_of(
    index: Expr, loops: Mapping[Expr, ir.For], values: Mapping[Var, Expr]
) -> Range | None:
    terms, offset = linear_terms(substitute(index, values))
    first = last = plus(offset)
    for atom, factor in terms:
        ends = (atom, atom)
        if loop := loops.get(atom):
            starts, stops = (_range_of(end, loops, values) for end in (loop.start, loop.stop))
            if starts is None or stops is None:
                return None
            ends = starts[0], minus(stops[1], 1)
        elif not _is_given(atom):
            return None
        low, high = ends if factor > 0 else ends[::-1]
        first, last = plus(first, times(low, factor)), plus(last, times(high, factor))
    return first, last


def _fills(
    indices: Sequence[Expr], loops: Mapping[Expr, ir.For], values: Mapping[Var, Expr]
) -> bool:
    """Whether each index is fixed, or steps by one with a loop of its own that has fixed bounds."""
    moving = [[t for t in linear_terms(index)[0] if not _is_given(t[0])] for index in indices]
    steps = dict(term for terms in moving for term in terms)
    return sum(map(bool, moving)) == sum(map(len, moving)) == len(steps) and all(
        abs(factor) == 1
        and atom in loops
        and all(_is_given(substitute(end, values)) for end in (loops[atom].start, loops[atom].stop))
        for atom, factor in steps.items()
    )
