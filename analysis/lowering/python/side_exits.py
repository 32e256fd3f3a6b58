"""Side exits, or uncommon traps: a rare branch that cannot be compiled does not stop its loop.

The kernel holds a replay in the branch's place, so CPython runs the iterations that take it, each
from its beginning. The site at the loop's head (see `jit.loop_heads`) runs those between.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from autopar.analysis.ir import Expr, Span
from autopar.analysis.ir.algebra import FALSE
from autopar.analysis.lowering.core import refusals
from autopar.analysis.lowering.core.builder import Builder, Failure, SideExit
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.python.branch_odds import Odds, odds_of
from autopar.analysis.source.candidates import may_report
from autopar.analysis.source.regions import can_be_entered_at_its_head
from autopar.analysis.source.scopes import walk_scope

# Above this share of the iterations, more is gained by compiling the statements of the body.
_RARE = 1 / 4
_MOST_EXITS = 16  # each costs another attempt at lowering
# What a branch that plots, saves or logs is refused for.
_OF_REPORTING = (
    *(refusals.OpaqueCall, refusals.OutputUse, refusals.HandlerForm),
    *(refusals.PythonObject, refusals.TextWork),
)


def test_of(b: Builder, node: ast.If) -> Expr:
    """The flags that switch an exit off become assumptions, so that no test of them is left."""
    route, outer = b.span_of(node).route, b.assumes_flags
    b.assumes_flags = any((route, outcome) in b.inference.exits for outcome in (True, False))
    try:
        return b.test(node.test)
    finally:
        b.assumes_flags = outer


def skips_the_rest(statement: ast.stmt) -> bool:
    """Whether the statements after this one are in effect its `else`."""
    match statement:
        case ast.If(_, [*_, ast.Continue() | ast.Return()], []):
            return True
    return False


@contextmanager
def arm(b: Builder, node: ast.If, outcome: bool, statements: Sequence[ast.stmt]) -> Iterator[None]:
    """For lowering the statements that run when the test has this outcome."""
    route, env = b.span_of(node).route, dict(b.env)
    if statements and (known := b.inference.exits.get((route, outcome))):
        leave(b, b.span_of(node), known)
    try:
        yield
    except refusals.Unsupported as refusal:
        b.heap.settle()
        exits, b.env = b.inference.exits, env
        if (route, not outcome) in exits or len(exits) >= _MOST_EXITS or not may_leave(b):
            raise
        odds = odds_of(b, node.test)
        odds = odds if outcome else odds.negated()
        # Where the data decide, only a branch that looks the part is taken to be rare.
        is_written_out = outcome or bool(node.orelse)
        reports = is_written_out and may_report(statements) and isinstance(refusal, _OF_REPORTING)
        is_rare = (odds.low if reports else odds.high) <= _RARE
        if not is_rare or (odds.is_scheduled and not _is_in_a_loop_with_a_head(b)):
            raise
        if b.heap.grant_wishes():  # with which the branch may compile after all
            raise Retry from None
        exits[route, outcome] = _side_exit(b, node, statements, refusal, odds)
        b.inference.forget_facts()
        raise Retry from None


def may_leave(b: Builder) -> bool:
    return b.takes_side_exits and b.loop_depth > 0 and not (b.scope.is_prelude or b.njit)


def _is_in_a_loop_with_a_head(b: Builder) -> bool:
    """From further in, every iteration of the outermost loop would come to the exit."""
    loop = b.outer_statement
    if loop is None or b.loop_depth > 1 or b.activations:
        return False
    return can_be_entered_at_its_head(loop) and loop in walk_scope(b.root.source.node.body)


def _side_exit(
    b: Builder,
    node: ast.If,
    statements: Sequence[ast.stmt],
    refusal: refusals.Unsupported,
    odds: Odds,
) -> SideExit:
    # Reports take each statement that has a span for compiled, so the cause is an expression.
    cause = refusal.span
    is_quotable = cause is not None and isinstance(cause.node, ast.expr)
    source, place = (cause.source, cause.node) if cause and is_quotable else (b.scope.source, None)
    return SideExit(refusal.reason, source, place or node.test, statements, odds.is_scheduled)


def leave(b: Builder, at: Span, side_exit: SideExit) -> NoReturn:
    # The cause may lie in a helper. It is reached through the place of the exit.
    span = Span(len(b.spans), side_exit.source, side_exit.cause, at)
    b.spans.append(span)
    b.side_exits.append(side_exit)
    with b.at_span(span):
        b.check(FALSE, Failure(span, None, (), side_exit.reason, is_side_exit=True))
    raise PathEnded
