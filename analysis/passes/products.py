"""Sends back to CPython a product of floats that regrouping may have spoilt."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import is_finite
from autopar.analysis.dependence import Dependences
from autopar.analysis.ir import Body
from autopar.analysis.traversal import map_bodies


def check_products(program: ir.Program) -> ir.Program:
    """A block's part may overflow although the running product, being zero by then, does not."""
    dependences = Dependences(program)

    def visit(body: Body) -> Body:
        result: list[ir.Stmt] = []
        for s in body:
            result.append(s if isinstance(s, ir.For) else map_bodies(s, visit))
            for recurrence in dependences.recurrences(s, s.body) if isinstance(s, ir.For) else ():
                cell = recurrence.cells[0]
                if (
                    recurrence.operation == "mul"
                    and cell.kind.is_inexact
                    and not recurrence.is_scan
                ):
                    product = ir.Var(cell.name, cell.kind)
                    check = ir.Check(is_finite(product), ir.REGROUPING_FAILURE, (), True, s.span)
                    result += [ir.Assign(product, cell, s.span), check]
        return tuple(result)

    return replace(program, body=visit(program.body))
