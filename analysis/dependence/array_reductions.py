"""Array reduction recognition: arrays that a loop only accumulates into, as in a histogram."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.query import Dependences, Verdict, are_interleaved
from autopar.analysis.dependence.recurrences import extreme_of
from autopar.analysis.ir import Affine, Assign, Body, Expr, Op, Var
from autopar.analysis.ir.algebra import TRUE, linear_terms
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import assigned, bodies, open_exits, reads, rewrite
from autopar.analysis.ir.types import ScalarType

# The operation of an array that is never read, and only ever given one value. It needs no copy.
MARK = "mark"


@dataclass(frozen=True)
class ArrayReduction:
    array: ir.Array
    operation: str
    fixed: dict[int, Expr]  # the axes on which the index never changes, with that index
    overflow: ir.Check | None = None  # a Python int's check, which also applies to combining
    is_stepwise: bool = True  # each store has a load of its own


class _NoReduction(Exception):
    pass


def verdict_with_array_reductions(
    loop: ir.For, dependences: Dependences
) -> tuple[Verdict, list[ArrayReduction]]:
    """The verdict, given a private copy of each array listed. None is listed unless that helps."""
    verdict = dependences.verdict(loop)
    array_reductions = (
        _array_reductions_in(loop, dependences)
        if verdict.conflict and not open_exits(loop.body)
        else []
    )
    if array_reductions:
        otherwise = dependences.verdict(
            without_stores(loop, {reduction.array for reduction in array_reductions})
        )
        if not otherwise.conflict and not otherwise.scans:
            return otherwise, array_reductions
    return verdict, []


def without_stores(loop: ir.For, arrays: Collection[ir.Array]) -> ir.For:
    """A check that never fails stands for each, so that what it stores still counts as seen."""

    def kept(s: ir.Stmt) -> Body:
        if isinstance(s, ir.Store) and s.array in arrays:
            return (ir.Check(TRUE, ir.REGROUPING_FAILURE, (*s.indices, s.value), True, s.span),)
        return (s,)

    return replace(loop, body=rewrite(loop.body, kept))


def rivals_of(array: ir.Array, every: list[MemoryAccess], aliasing: Aliasing) -> list[MemoryAccess]:
    """The accesses that may reach the array's elements."""
    return [
        access
        for access in every
        if aliasing.may_overlap(access.owner, array.owner)
        and not (access.array and access.array != array and are_interleaved(access.array, array))
    ]


def from_memory(body: Body) -> set[Var]:
    """The variables whose values hang on something that the statements load."""
    loads = (t.statement for t in memory_accesses(body) if t.array and not t.writes)
    return TaintFlow(body).influenced(s.target for s in loads if isinstance(s, Assign))


def reduction_operation(array: ir.Array, body: Body) -> str | None:
    """The operation with which the statements accumulate into the array, if that is all they do."""
    matcher = _UpdateMatcher(array)
    try:
        matcher.match(body)
    except _NoReduction:
        return None
    return matcher.operations.pop() if len(matcher.operations) == 1 else None


def _array_reductions_in(loop: ir.For, dependences: Dependences) -> list[ArrayReduction]:
    every, varying = memory_accesses(loop.body), assigned([loop])
    array_reductions = []
    for array in dict.fromkeys(access.array for access in every if access.writes):
        if array is None or any(part.variables & varying for part in array.parts):
            continue
        rivals = rivals_of(array, every, dependences.aliasing)
        if any(access.array != array for access in rivals) or _follows_the_loop(
            rivals, loop.index, varying
        ):
            continue
        if _only_marks(loop, rivals, varying):
            array_reductions.append(ArrayReduction(array, MARK, {}))
            continue
        matcher = _UpdateMatcher(array)
        try:
            matcher.match(loop.body)
        except _NoReduction:
            continue
        # A copy's product may overflow although the running one, being zero by then, does not.
        ordered = {"add", "mul"} if dependences.program.exact else {"mul"}
        operations = matcher.operations
        keeps_order = (array.kind.is_inexact and operations & ordered) or matcher.may_wrap_apart
        if len(operations) == 1 and not keeps_order:
            fixed = {
                axis: index
                for axis, index in enumerate(rivals[0].indices)
                if not index.variables & varying and all(t.indices[axis] == index for t in rivals)
            }
            array_reductions.append(
                ArrayReduction(
                    array, operations.pop(), fixed, matcher.overflow, matcher.is_stepwise
                )
            )
    return array_reductions


def _follows_the_loop(uses: list[MemoryAccess], counter: Var, varying: set[Var]) -> bool:
    """Whether each iteration keeps to elements near its own, where copies would be a waste."""
    return any(
        all(
            [a for a, _ in linear_terms(t.indices[axis])[0] if a.variables & varying] == [counter]
            for t in uses
        )
        for axis in range(len(uses[0].indices))
    )


def _only_marks(loop: ir.For, uses: list[MemoryAccess], varying: set[Var]) -> bool:
    """As `seen[k[i]] = True` does. The index must move with the loop, or threads share no work."""
    values = {t.statement.value if isinstance(t.statement, ir.Store) else None for t in uses}
    value = values.pop()
    if values or value is None or value.variables & varying:
        return False
    scattered = from_memory(loop.body) & TaintFlow(loop.body).influenced([loop.index])
    return all(any(index.variables & scattered for index in t.indices) for t in uses)


def _may_wrap_apart(test: str, kind: ScalarType, operands: tuple[Expr, ...]) -> bool:
    """A sum that only grows wraps in parts if it does as a whole. One of 64 bits has room."""
    if kind.is_unsigned:
        return test == "sub_fits"
    is_count = kind.size == 4 and any(isinstance(operand, ir.Const) for operand in operands)
    return kind.size < 8 and not is_count


@dataclass
class _UpdateMatcher:
    array: ir.Array
    # The element that each variable's value came from.
    holders: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)
    operations: set[str] = field(default_factory=set)
    overflow: ir.Check | None = None
    is_stepwise: bool = True
    may_wrap_apart: bool = False  # a copy could wrap, and so warn, where the array would not

    def _is_held(self, expr: Expr) -> bool:
        return not self.holders.keys().isdisjoint(expr.variables)

    def _source_of(self, expr: Expr, fresh: set[Expr]) -> Expr:
        if expr in fresh:
            return expr
        if expr.kind.is_integer and (extreme := extreme_of(expr)):
            expr = Op(extreme[0], expr.kind, extreme[1:])
        if isinstance(expr, Affine):
            terms = [term for term in expr.terms if self._is_held(term[0])]
            if len(terms) == 1 and terms[0][1] == 1:
                self.operations.add("add")
                return self._source_of(terms[0][0], fresh)
        if isinstance(expr, Op) and len(expr.operands) == 2:
            name = "add" if expr.name == "sub" else expr.name
            held = list(map(self._is_held, expr.operands))
            if TABLE[name].identity and sum(held) == 1 and (held[0] or name == expr.name):
                self.operations.add(name)
                return self._source_of(expr.operands[held.index(True)], fresh)
        raise _NoReduction

    def match(self, body: Body) -> None:
        array, holders = self.array, self.holders
        fresh: set[Expr] = set()  # the holders that no store has overtaken
        stored: set[Expr] = set()
        for s in body:
            uses_holder = not holders.keys().isdisjoint(reads(s))
            match s:
                case Assign(target, ir.Load(source, indices)) if source == array:
                    if uses_holder or target.is_cell:
                        raise _NoReduction
                    holders[target] = indices
                    fresh.add(target)
                case ir.Store(target, indices, value) if target == array:
                    source_of_value = self._source_of(value, fresh)
                    if holders[source_of_value] != indices:
                        raise _NoReduction
                    self.is_stepwise &= source_of_value not in stored
                    fresh = {value} & fresh
                    stored |= fresh
                case Assign(target, value) if uses_holder and not target.is_cell:
                    previous = self._source_of(value, fresh)
                    self.is_stepwise &= previous not in stored
                    holders[target] = holders[previous]
                    fresh.add(target)
                case ir.Check(Op("add_fits" | "sub_fits" as name, _, pair), replays=True) if (
                    uses_holder
                ):
                    self._source_of(Op(name.removesuffix("_fits"), array.kind, pair), fresh)
                    self.overflow = s
                    self.may_wrap_apart |= _may_wrap_apart(name, array.kind, pair)
                case _:
                    if uses_holder:
                        raise _NoReduction
                    for inner in bodies(s):
                        self.match(inner)
                        fresh = set()
