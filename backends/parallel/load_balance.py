"""Static load balancing: cuts a loop of uneven iterations by work and not by count."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.dataflow.cost import UNKNOWN_LENGTH, work_expression, work_of
from autopar.analysis.ir import Assign, Body, Expr, Load, Var
from autopar.analysis.ir.algebra import TRUE, all_of, cast, is_op, minus, op, plus, substitute
from autopar.analysis.ir.parallel import Balance
from autopar.analysis.ir.traversal import assigned, reads, walk
from autopar.analysis.ir.types import ScalarType

_ENTRIES_A_ROW_COSTS = 3


def balance_of(loop: ir.For, aliasing: Aliasing, *, has_few_chunks: bool) -> Balance | None:
    """With many chunks, stealing makes up for a steady slope, but not for a few heavy rows."""
    return _by_rows(loop, aliasing) or (_by_slope(loop) if has_few_chunks else None)


def _by_rows(loop: ir.For, aliasing: Aliasing) -> Balance | None:
    """In compressed rows, the row pointers are already a running total of the work."""
    varying, written = (
        assigned(loop.body),
        [t.owner for t in memory_accesses(loop.body) if t.writes],
    )
    for inner in (s for s in walk(loop.body) if isinstance(s, ir.For)):
        for first, second in permutations(_loads_behind(reads(inner), loop.body), 2):
            array = first.array
            here, after = _unwrapped(first.indices[0]), _unwrapped(second.indices[0])
            step = minus(after, here)
            if (
                array == second.array
                and isinstance(step, ir.Const)
                and abs(step.value) == 1
                and substitute(here, {loop.index: plus(loop.index, 1)}) == after
                and not here.variables & varying
                and not any(part.variables & (varying | {loop.index}) for part in array.parts)
                and not any(aliasing.may_overlap(owner, array.owner) for owner in written)
            ):
                return _through(loop, array, here, step.value)
    return None


def _through(loop: ir.For, pointers: ir.Array, index: Expr, direction: int) -> Balance:
    position, pointer = Var("position", ScalarType.I64), Var("pointer", pointers.kind)

    def at(iteration: Expr) -> Expr:
        return substitute(index, {loop.index: iteration})

    entries = op(
        "add",
        op("mul", cast(pointer, ScalarType.F64), direction),
        op("mul", cast(position, ScalarType.F64), _ENTRIES_A_ROW_COSTS),
    )
    # The estimate took every row to be of one length.
    guessed = op("mul", cast(minus(loop.stop, loop.start), ScalarType.F64), UNKNOWN_LENGTH)
    return Balance(
        position,
        (Assign(pointer, Load(pointers, (at(position),)), loop.span),),
        op("mul", entries, op("div", work_expression(work_of([loop])), guessed)),
        all_of(op("within", at(end), pointers.shape[0]) for end in (loop.start, loop.stop)),
    )


def _loads_behind(variables: frozenset[Var], body: Body) -> Iterator[Load]:
    """The elements of flat integer arrays from which the variables are computed."""
    pending = set(variables)
    for s in reversed(list(walk(body))):
        if isinstance(s, Assign) and s.target in pending:
            if not isinstance(s.value, Load):
                pending |= s.value.variables
            elif s.value.kind.is_integer and len(s.value.indices) == 1:
                yield s.value


def _unwrapped(index: Expr) -> Expr:
    return index.operands[0] if isinstance(index, ir.Op) and is_op(index, "wrap") else index


def _by_slope(loop: ir.For) -> Balance | None:
    """For a triangle, as in a loop over all pairs."""
    lengths = (minus(s.stop, s.start) for s in walk(loop.body) if isinstance(s, ir.For))
    position = Var("position", ScalarType.I64)
    work = work_of([replace(loop, stop=position)])
    if work.is_guess or not any(loop.index in length.variables for length in lengths):
        return None
    return Balance(position, (), work_expression(work), TRUE)
