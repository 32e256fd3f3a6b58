"""Finds the arrays that a loop only accumulates into, as a column sum or a histogram does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autopar.analysis import ir
from autopar.analysis.algebra import linear_terms
from autopar.analysis.aliasing import Touch, touches
from autopar.analysis.dependence import Dependences, Verdict
from autopar.analysis.ir import Assign, Body, Expr, Op, Var
from autopar.analysis.operations import TABLE
from autopar.analysis.recurrences import extreme_of
from autopar.analysis.traversal import assigned, bodies, open_exits, reads, rewrite


@dataclass(frozen=True)
class ArrayFold:
    array: ir.Array
    operation: str
    fixed: dict[int, Expr]  # the axes on which the index never changes, with that index


class _NoFold(Exception):
    pass


def verdict_with_folds(loop: ir.For, dependences: Dependences) -> tuple[Verdict, list[ArrayFold]]:
    """The verdict, given a private copy of each array listed. None is listed unless that helps."""
    verdict = dependences.verdict(loop)
    folds = _folds_in(loop, dependences) if verdict.conflict and not open_exits(loop.body) else []
    if folds:
        arrays = {fold.array for fold in folds}
        rest = rewrite(
            loop.body, lambda s: () if isinstance(s, ir.Store) and s.array in arrays else (s,)
        )
        otherwise = dependences.verdict(replace(loop, body=rest))
        if not otherwise.conflict and not otherwise.scans:
            return otherwise, folds
    return verdict, []


def _folds_in(loop: ir.For, dependences: Dependences) -> list[ArrayFold]:
    every, varying = touches(loop.body), assigned([loop])
    folds = []
    for array in dict.fromkeys(touch.array for touch in every if touch.writes):
        if array is None or any(part.variables & varying for part in array.parts):
            continue
        rivals = [t for t in every if dependences.aliasing.may_overlap(t.owner, array.owner)]
        if any(touch.array != array for touch in rivals) or _follows_the_loop(
            rivals, loop.index, varying
        ):
            continue
        operations: set[str] = set()
        try:
            _match(loop.body, array, {}, operations)
        except _NoFold:
            continue
        # A copy's product may overflow although the running one, being zero by then, does not.
        ordered = {"add", "mul"} if dependences.program.exact else {"mul"}
        if len(operations) == 1 and not (array.kind.is_inexact and operations & ordered):
            fixed = {
                axis: index
                for axis, index in enumerate(rivals[0].indices)
                if not index.variables & varying and all(t.indices[axis] == index for t in rivals)
            }
            folds.append(ArrayFold(array, operations.pop(), fixed))
    return folds


def _follows_the_loop(uses: list[Touch], counter: Var, varying: set[Var]) -> bool:
    """Whether each iteration keeps to elements near its own, where copies would be a waste."""
    return any(
        all(
            [a for a, _ in linear_terms(t.indices[axis])[0] if a.variables & varying] == [counter]
            for t in uses
        )
        for axis in range(len(uses[0].indices))
    )


def _match(
    body: Body, array: ir.Array, holders: dict[Expr, tuple[Expr, ...]], operations: set[str]
) -> None:
    """`holders` gives the element that each variable's value came from."""
    fresh: set[Expr] = set()  # the holders that no store has overtaken

    def source_of(expr: Expr) -> Expr:
        if expr in fresh:
            return expr
        if expr.kind.is_integer and (extreme := extreme_of(expr)):
            expr = Op(extreme[0], expr.kind, extreme[1:])
        if isinstance(expr, Op) and len(expr.operands) == 2:
            name = "add" if expr.name == "sub" else expr.name
            held = [not holders.keys().isdisjoint(operand.variables) for operand in expr.operands]
            if TABLE[name].identity and sum(held) == 1 and (held[0] or name == expr.name):
                operations.add(name)
                return source_of(expr.operands[held.index(True)])
        raise _NoFold

    for s in body:
        match s:
            case Assign(target, ir.Load(source, indices)) if source == array and not target.is_cell:
                if not holders.keys().isdisjoint(reads(s)):
                    raise _NoFold
                holders[target] = indices
                fresh.add(target)
            case ir.Store(target, indices, value) if target == array:
                if holders[source_of(value)] != indices:
                    raise _NoFold
                fresh = {value} & fresh
            case Assign(target, value) if not target.is_cell and not holders.keys().isdisjoint(
                reads(s)
            ):
                holders[target] = holders[source_of(value)]
                fresh.add(target)
            case _:
                is_read = (
                    isinstance(s, Assign)
                    and isinstance(s.value, ir.Load)
                    and s.value.array == array
                )
                if is_read or not holders.keys().isdisjoint(reads(s)):
                    raise _NoFold
                for inner in bodies(s):
                    _match(inner, array, holders, operations)
                    fresh = set()
