"""Sends back to CPython a product of floats that regrouping may have spoilt."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import is_finite, minus
from autopar.analysis.cost import FEW_ITERATIONS
from autopar.analysis.dependence import Dependences
from autopar.analysis.ir import Body
from autopar.analysis.traversal import map_bodies, walk


def check_products(program: ir.Program) -> ir.Program:
    """A block's part may overflow although the running product, being zero by then, does not."""
    dependences = Dependences(program)

    def visit(body: Body) -> Body:
        result: list[ir.Stmt] = []
        for s in body:
            is_whole = isinstance(s, ir.For) and not _may_leave_the_threads(s, dependences)
            result.append(s if is_whole else map_bodies(s, visit))
            for cell in _products(s, dependences):
                product = ir.Var(cell.name, cell.kind)
                check = ir.Check(is_finite(product), ir.REGROUPING_FAILURE, (), True, s.span)
                result += [ir.Assign(product, cell, s.span), check]
        return tuple(result)

    return replace(program, body=visit(program.body))


def _products(loop: ir.Stmt, dependences: Dependences) -> list[ir.Var]:
    if not isinstance(loop, ir.For) or loop.plan:  # a back end's own loops regroup nothing
        return []
    recurrences = dependences.recurrences(loop, loop.body)
    return [
        r.cells[0]
        for r in recurrences
        if r.operation == "mul" and r.cells[0].kind.is_inexact and not r.is_scan
    ]


def _may_leave_the_threads(loop: ir.For, dependences: Dependences) -> bool:
    """Whether a product inside it may be cut into blocks, as the loop is short or serial."""
    if not any(_products(s, dependences) for s in walk(loop.body)):
        return False
    length = minus(loop.stop, loop.start)
    if isinstance(length, ir.Const) and length.value <= FEW_ITERATIONS:
        return True
    verdict = dependences.verdict(loop)
    return bool(verdict.conflict or verdict.scans)
