"""Numeric genes: a kernel reads them when it runs, so that trying one compiles nothing."""

from __future__ import annotations

from autopar.analysis.ir import Expr, Span, Var
from autopar.analysis.ir.algebra import ZERO, op, select
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.options import LARGEST_NUMBER, MOST_KNOBS


def knob(choices: Decisions, span: Span, gene: str) -> Expr:
    """The gene's value, which is zero where it is left to its rule."""
    locus = span.number, gene
    if locus not in choices.knobs and choices.has_knobs and len(choices.knobs) < MOST_KNOBS:
        choices.knobs[locus] = Var(gene, ScalarType.I64, "input", (0, LARGEST_NUMBER))
    return choices.knobs.get(locus, ZERO)


def tuned(choices: Decisions, span: Span, gene: str, rule: Expr) -> Expr:
    """Any positive number may come of it, so limits that legality needs are applied afterwards."""
    value = knob(choices, span, gene)
    return select(op("eq", value, 0), rule, value)
