"""Lowering of `match` on numbers, constant strings and tuples of them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, op
from autopar.analysis.lowering.core import control, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OddSyntax
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    OptionalValue,
    Scalar,
    TupleValue,
    Value,
    known,
    python_bool,
)
from autopar.analysis.lowering.python import iteration, operators, type_tests
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.scopes import NO_NAMES, Names, assigned_names

Captures = dict[str, Value]


def lower_match(b: Builder, node: ast.Match, live: Live) -> None:
    subject = variables.storable(b, b.value(node.subject), "subject")

    def attempt(cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        case, captures = cases[0], Captures()

        def capture(unless: Names = NO_NAMES) -> None:
            for name in sorted(captures.keys() - unless):
                b.bind_name(name, captures[name])

        def passes_guard() -> Value:
            capture()
            return python_bool(b.test(case.guard) if case.guard else TRUE)

        def chosen() -> None:
            capture(unless=assigned_names([case.guard] if case.guard else []))
            b.block(case.body, live)

        fits = _fits(b, case.pattern, subject, captures)
        if case.guard:
            fits = operators.truth(b, control.branch(b, fits, passes_guard, lambda: known(False)))
        control.branch(b, fits, chosen, lambda: attempt(cases[1:]), b.kept_names(live.after))

    attempt(node.cases)


def _fits(b: Builder, pattern: ast.pattern, subject: Value, captures: Captures) -> Expr:
    match pattern:
        case ast.MatchValue(constant):
            return _equals(b, subject, b.value(constant))
        case ast.MatchSingleton(constant):
            if constant is not None and isinstance(subject, Constant):
                return FALSE
            return operators.identical(b, subject, known(constant))
        case ast.MatchAs(inner, name):
            fits = _fits(b, inner, subject, captures) if inner else TRUE
            captures.update({name: subject} if name else {})
            return fits
        case ast.MatchOr(options) if not assigned_names(options):
            fits = FALSE
            for option in options:
                fits = op("or", fits, _fits(b, option, subject, captures))
            return b.let(fits)
        case ast.MatchClass(kind, [], [], []) if isinstance(named := b.value(kind), Constant):
            return type_tests.is_instance(b, subject, named)
        case ast.MatchSequence(parts) if not any(isinstance(p, ast.MatchStar) for p in parts):
            if isinstance(subject, Scalar) or subject is NONE:
                return FALSE
            if isinstance(subject, TupleValue):
                return _all_fit(b, parts, iteration.at_hand(b, subject), captures)
    raise OddSyntax(f"it matches {subject.describe()} with `{ast.unparse(pattern)}`")


def _all_fit(
    b: Builder, parts: Sequence[ast.pattern], items: Sequence[Value], captures: Captures
) -> Expr:
    fits: Expr = TRUE if len(parts) == len(items) else FALSE
    for part, item in zip(parts, items, strict=True) if fits == TRUE else ():
        fits = op("and", fits, _fits(b, part, item, captures))
    return b.let(fits)


def _equals(b: Builder, subject: Value, wanted: Value) -> Expr:
    if isinstance(subject, OptionalValue) and wanted is not NONE:
        with b.only_if(subject.present):
            return op("and", subject.present, _equals(b, subject.value, wanted))
    for number, other in ((subject, wanted), (wanted, subject)):
        is_no_number = isinstance(other, Constant) and type(other.object) in (str, type(None))
        if isinstance(number, Scalar) and is_no_number:
            return FALSE
    return operators.truth(b, operators.binary(b, operator.eq, subject, wanted))
