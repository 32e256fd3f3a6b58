"""Unrolls short loops of constant length, so that the loop around them can be vectorised."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import integer
from autopar.analysis.traversal import copied, has_loop, rewrite, walk

MAX_ITERATIONS = 16
_MAX_STATEMENTS = 400


def unroll(program: ir.Program) -> ir.Program:
    return replace(program, body=rewrite(program.body, _unrolled))


def _unrolled(loop: ir.Stmt) -> ir.Body:
    if not (
        isinstance(loop, ir.For)
        and isinstance(loop.start, ir.Const)
        and isinstance(loop.stop, ir.Const)
    ):
        return (loop,)
    values = range(loop.start.value, min(loop.stop.value, loop.start.value + MAX_ITERATIONS + 1))
    size = len(values) * sum(1 for _ in walk(loop.body))
    if len(values) > 1 and (
        len(values) > MAX_ITERATIONS or size > _MAX_STATEMENTS or has_loop(loop.body)
    ):
        return (loop,)
    return tuple(s for value in values for s in copied(loop.body, {loop.index: integer(value)}))
