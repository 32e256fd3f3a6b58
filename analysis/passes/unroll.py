"""Full loop unrolling of short constant loops, so that the loop around them can vectorise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.ir.algebra import integer, minus
from autopar.analysis.ir.traversal import assigned, bodies, copied, has_loop, rewrite, size_of, walk
from autopar.analysis.passes.manager import PassContext

_MOST_IN_A_MAP, _MOST_ELSEWHERE = 16, 9
_MAX_STATEMENTS = 400
# Past this growth of the whole program, only loops too short for vector lanes are unrolled.
_MOST_ADDED, _TOO_SHORT_FOR_LANES = 2500, 4


def limits_of(body: ir.Body, most: int = _MOST_ELSEWHERE) -> Iterator[tuple[ir.For, int]]:
    """Each loop, and the most iterations for which it is worth unrolling.

    Inside a loop that carries values, and so may not vectorise, a longer one is better in lanes.
    """
    for statement in body:
        inner_most = most
        if isinstance(statement, ir.For):
            yield statement, most
            is_map = exposed(statement.body).isdisjoint(assigned(statement.body))
            inner_most = _MOST_IN_A_MAP if is_map else _MOST_ELSEWHERE
        for inner in bodies(statement):
            yield from limits_of(inner, inner_most)


def _growth(loop: ir.For, most: int) -> int:
    length = minus(loop.stop, loop.start)
    if not isinstance(length, ir.Const) or not 1 < length.value <= most or has_loop(loop.body):
        return 0
    return int(length.value - 1) * size_of(loop.body)


def unroll(program: ir.Program, context: PassContext) -> ir.Program:
    loops = list(limits_of(program.body))
    is_bloated = sum(_growth(loop, most) for loop, most in loops) > _MOST_ADDED
    limits = {loop.index: _TOO_SHORT_FOR_LANES if is_bloated else most for loop, most in loops}

    def unrolled(loop: ir.Stmt) -> ir.Body:
        match loop:
            case ir.For(index, ir.Const(_, start), ir.Const(_, stop), body):
                size = (stop - start) * sum(1 for _ in walk(body))
                is_short = stop - start <= limits[index] and size <= _MAX_STATEMENTS
                if stop - start <= 1 or (is_short and not has_loop(body)):
                    copies = (copied(body, {index: integer(k)}) for k in range(start, stop))
                    return tuple(s for copy in copies for s in copy)
        return (loop,)

    return replace(program, body=rewrite(program.body, unrolled))
