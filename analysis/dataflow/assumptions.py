"""Guarded assumptions: facts about this call's inputs, which each later call must meet."""

from __future__ import annotations

from autopar.analysis.ir import Const, Expr, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    linear,
    linear_terms,
    map_children,
    minus,
    negate,
    op,
    substitute,
)


class Assumptions:
    def __init__(self) -> None:
        self.samples: dict[Var, Expr] = {}  # each input's value in this call
        self.conditions: dict[Expr, None] = {}
        self.equalities: dict[Var, Expr] = {}
        self._values: dict[Expr, Expr] = {}

    def sample(self, expr: Expr) -> int | None:
        """The value in this call of an integer or bool that depends on inputs alone."""
        if not self.samples.keys() >= expr.variables:
            return None
        value = self._evaluated(expr)
        return value.value if isinstance(value, Const) else None

    def _evaluated(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return self.samples[expr]
        if expr not in self._values:
            self._values[expr] = map_children(expr, self._evaluated) if expr.variables else expr
        return self._values[expr]

    def assume(self, condition: Expr) -> None:
        if condition != TRUE:
            self.conditions[condition] = None

    def decide(self, condition: Expr) -> bool | None:
        """Assumes that a condition on the inputs stays as it is now. None for any other."""
        truth = self.sample(condition)
        if truth is None:
            return None
        self.assume(condition if truth else negate(condition))
        return bool(truth)

    def equate(self, first: Expr, second: Expr) -> None:
        """Assumes that two lengths are equal, and from then on writes both the same way.

        They may mention variables of the region, if earlier equalities make those cancel out.
        """
        first, second = self.canonical(first), self.canonical(second)
        self.assume(op("eq", first, second))
        terms, offset = linear_terms(minus(first, second))
        if terms and isinstance(terms[-1][0], Var) and abs(terms[-1][1]) == 1:
            variable, sign = terms[-1][0], -terms[-1][1]
            value = linear(((atom, sign * factor) for atom, factor in terms[:-1]), sign * offset)
            if variable not in value.variables:
                solved = {variable: value}
                earlier = {v: substitute(e, solved) for v, e in self.equalities.items()}
                self.equalities = earlier | solved

    def canonical(self, expr: Expr) -> Expr:
        return substitute(expr, self.equalities)
