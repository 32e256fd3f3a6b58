"""Strength reduction: arithmetic for elementary functions, where that is as accurate."""

from __future__ import annotations

import math
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.libm_demand import decisive_functions
from autopar.analysis.ir import Const, Expr, Op
from autopar.analysis.ir.algebra import (
    constant,
    is_infinite,
    map_children,
    op,
    select,
    subexpressions,
)
from autopar.analysis.ir.traversal import expressions, map_expressions, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext

# The square of a radius in this range is far from overflow and underflow, in float32 too.
_LEAST_RADIUS, _GREATEST_RADIUS = 2.0**-30, 2.0**30


def reduce_strength(program: ir.Program, context: PassContext) -> ir.Program:
    if program.exact:
        return _with_filtered_moduli(program)
    keeps_pow = "pow" in decisive_functions(program.body)
    moduli: dict[Expr, Op] = {
        s.target: s.value
        for s in walk(program.body)
        if isinstance(s, ir.Assign)
        and isinstance(s.value, Op)
        and s.value.name == "hypot"
        and not s.target.is_cell
    }

    def cheaper(expr: Expr) -> Expr:
        match expr := map_children(expr, cheaper):
            case Op("pow", _, (base, Const(_, exponent))) if not keeps_pow:
                return _power(base, exponent) or expr
            case Op("lt" | "le" as name, _, (size, Const(_, radius))) if size in moduli:
                if _LEAST_RADIUS < radius < _GREATEST_RADIUS:
                    return op(name, _squared(moduli[size]), radius * radius)
            case Op("lt" | "le" as name, _, (Const(_, radius), size)) if size in moduli:
                if _LEAST_RADIUS < radius < _GREATEST_RADIUS:
                    # An infinite part makes the modulus infinite, even beside a NaN.
                    is_endless = op("or", *map(is_infinite, moduli[size].operands))
                    return op("or", op(name, radius * radius, _squared(moduli[size])), is_endless)
        return expr

    return replace(program, body=rewrite(program.body, lambda s: (map_expressions(s, cheaper),)))


def _with_filtered_moduli(program: ir.Program) -> ir.Program:
    """`abs(z) < r` needs `hypot` only close to the circle."""
    parts = [p for s in walk(program.body) for e in expressions(s) for p in subexpressions(e)]

    def radius_for(size: ir.Var) -> float | None:
        """The one constant that it is compared with, if only a test for infinity sees it too."""
        forms, radii = (size, op("abs", size)), set()
        uses = sum(part == size for part in parts)
        for part in parts:
            match part:
                case Op("lt" | "le", _, (x, Const(_, r)) | (Const(_, r), x)) if x in forms:
                    uses -= 1
                    radii.add(r)
        radii.discard(math.inf)
        return radii.pop() if not uses and len(radii) == 1 else None

    def filtered(s: ir.Stmt) -> ir.Body:
        match s:
            case ir.Assign(size, Op("hypot", ScalarType.F64, sides)) if not size.is_cell:
                radius = radius_for(size)
                if radius and _LEAST_RADIUS < radius < _GREATEST_RADIUS:
                    return (replace(s, value=op("hypot_against", *sides, radius)),)
        return (s,)

    return replace(program, body=rewrite(program.body, filtered))


def _squared(modulus: Op) -> Expr:
    return op("add", *(op("mul", part, part) for part in modulus.operands))


def _power(x: Expr, exponent: float) -> Expr | None:
    """At most three roundings, and C's answers for zeros and infinities."""
    # Adding zero clears the sign of a zero.
    reciprocal = op("div", 1, op("add", x, 0))
    if exponent in (0.5, 1.5):
        root = op("sqrt", op("add", x, 0))
        value = root if exponent == 0.5 else op("abs", op("mul", x, root))
        return select(op("eq", x, -math.inf), constant(x.kind, math.inf), value)
    if exponent == -0.5:
        return select(
            op("eq", x, -math.inf), constant(x.kind, 0), op("div", 1, op("sqrt", op("add", x, 0)))
        )
    if exponent == -1.5:
        return op("mul", reciprocal, op("sqrt", reciprocal))
    if exponent == -2:
        return op("mul", reciprocal, reciprocal)
    return op("div", 1, x) if exponent == -1 else None
