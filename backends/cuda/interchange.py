"""Moves a loop's independent inner loop outside it, so that each thread takes all of the steps.

A sum down columns then needs no atomics, and a time loop over separate particles only one launch.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.algebra import TRUE
from autopar.analysis.ir.traversal import assigned, map_bodies, open_exits, reads, used, walk


def with_names_inside(outer: ir.For, dependences: Dependences) -> ir.For | None:
    """The one loop in the body, with the values named before it moved into it, if they may be."""
    match outer.body:
        case (*names, ir.For() as inner) if all(isinstance(s, ir.Assign) for s in names):
            varying, written = (
                assigned([outer]),
                [t.owner for t in memory_accesses([inner]) if t.writes],
            )
            is_stale = any(
                dependences.aliasing.may_overlap(touch.owner, owner)
                for touch in memory_accesses(names)
                for owner in written
            )
            has_cells = any(v.is_cell for v in assigned(names) | (used(names) & varying))
            if not (is_stale or has_cells or varying & reads(inner)):
                return replace(inner, body=(*names, *inner.body))
    return None


def exchange(program: ir.Program) -> ir.Program:
    dependences = Dependences(program)

    def visit(body: Body) -> Body:
        return tuple(turned(map_bodies(s, visit)) for s in body)

    def turned(outer: Stmt) -> Stmt:
        inner = with_names_inside(outer, dependences) if isinstance(outer, ir.For) else None
        if inner is None or not isinstance(outer, ir.For) or open_exits(outer.body):
            return outer
        # The order of iterations decides which error is raised.
        raises = any(isinstance(s, ir.Check) and not s.replays for s in walk(inner.body))
        if raises or dependences.carried(outer) or dependences.carried(inner):
            return outer
        if not dependences.verdict(outer).conflict:
            return outer
        steps = replace(outer, body=inner.body)
        verdict = dependences.verdict(replace(inner, body=(steps,)))
        is_legal = verdict.is_free and verdict.guard == TRUE
        if is_legal and program.choices.allows(outer.span, "swap", True):
            return replace(inner, body=(turned(steps),))
        return outer

    return replace(program, body=visit(program.body))
