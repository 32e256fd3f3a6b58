"""Run-time parameters: a kernel reads numeric genes when it runs, so a try needs no compile."""

from __future__ import annotations

from autopar.analysis.ir import Expr, Span, Var
from autopar.analysis.ir.algebra import ZERO, op, select
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.options import LARGEST_NUMBER, MOST_RUNTIME_PARAMS


def runtime_param(decisions: Decisions, span: Span, gene: str) -> Expr:
    """The gene's value, which is zero where it is left to its rule."""
    locus = span.number, gene
    if (
        locus not in decisions.runtime_params
        and decisions.has_runtime_params
        and len(decisions.runtime_params) < MOST_RUNTIME_PARAMS
    ):
        decisions.runtime_params[locus] = Var(gene, ScalarType.I64, "input", (0, LARGEST_NUMBER))
    return decisions.runtime_params.get(locus, ZERO)


def tuned(decisions: Decisions, span: Span, gene: str, rule: Expr) -> Expr:
    """Any positive number may come of it, so limits that legality needs are applied afterwards."""
    value = runtime_param(decisions, span, gene)
    return select(op("eq", value, 0), rule, value)
