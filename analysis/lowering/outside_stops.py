"""Refuses loops that are meant to be ended from outside: by a flag, or by Ctrl-C.

A kernel reads its inputs once, so it would never see another thread or a signal handler set a
flag. Such a loop stays in CPython, and the loops inside it get regions of their own.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Span, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.lowering.jitted import Jitted
from autopar.analysis.lowering.refusals import HandlerForm, VariableUse
from autopar.analysis.lowering.values import PathEnded
from autopar.analysis.name_flow import Live
from autopar.analysis.names import Loop, assigned_names, read_names
from autopar.analysis.traversal import assigned, has_loop, used, walk


@dataclass(frozen=True)
class _Flag:
    """A test that ends a loop and depends on inputs alone, some of which others can change."""

    span: Span
    memory: frozenset[Var]  # it is no flag if the loop itself writes here


class OutsideStops(Jitted):
    expects_interrupt = False
    captured: frozenset[str] = frozenset()  # the function's variables that others share
    _watched: tuple[tuple[frozenset[ast.expr], list[_Flag]], ...] = ()  # for each open loop

    def loop(self, node: Loop, live: Live) -> None:
        outer, emitted = self._watched, len(self.body)
        flags: list[_Flag] = []
        self._watched = (*outer, (frozenset(_steady_exit_tests(node)), flags))
        try:
            super().loop(node, live)
        except PathEnded:
            self._review(self.body[emitted:], flags)
            raise
        finally:
            self._watched = outer
        self._review(self.body[emitted:], flags)

    def test(self, node: ast.expr) -> Expr:
        # A generator's loops lie between a loop over it and that loop's body.
        flags = next((found for tests, found in reversed(self._watched) if node in tests), None)
        if flags is None:
            return super().test(node)
        # A loop is lowered again until its types settle, and only the last time counts.
        flags = self._watched[-1][1]
        flags[:] = [flag for flag in flags if flag.span is not self.span_of(node)]
        emitted, shared_reads = len(self.body), self.inputs.shared_reads
        truth = super().test(node)
        body = self.body[emitted:]
        given = (used(body) | truth.variables) - assigned(body)
        memory = frozenset(variable for variable in given if variable.kind is Kind.POINTER)
        reads_a_cell = not self.scope.caller and read_names([node]) & self.captured
        is_shared = memory or reads_a_cell or self.inputs.shared_reads > shared_reads
        if is_shared and given <= self.assumptions.samples.keys():
            flags.append(_Flag(self.span_of(node), memory))
        return truth

    def _review(self, loop: Sequence[ir.Stmt], flags: Sequence[_Flag]) -> None:
        statements = list(walk(loop))
        written = {s.array.owner for s in statements if isinstance(s, ir.Store)}
        written |= {s.owner for s in statements if isinstance(s, ir.Draw)}
        for flag in flags:
            if written.isdisjoint(flag.memory):
                with self.at_span(flag.span):
                    raise VariableUse("it waits for a value that only other code can change")
        # An interrupted region is undone, which for a program's main loop would lose everything.
        if self.expects_interrupt and not self.loop_depth and any(map(_may_run_long, statements)):
            raise HandlerForm("`except KeyboardInterrupt` must see how far the loop has got")


def _may_run_long(statement: ir.Stmt) -> bool:
    return isinstance(statement, ir.While) or (
        isinstance(statement, ir.For) and has_loop(statement.body)
    )


def _steady_exit_tests(loop: Loop) -> Iterator[ast.expr]:
    """The tests that can end the loop by themselves, and that name nothing which it assigns."""
    tests = list(_deciding(loop.test, False)) if isinstance(loop, ast.While) else []
    for statement in loop.body:
        if isinstance(statement, ast.If):
            for arm, outcome in ((statement.body, True), (statement.orelse, False)):
                if arm and isinstance(arm[-1], ast.Break | ast.Return):
                    tests += _deciding(statement.test, outcome)
    changed = assigned_names([loop])
    return (test for test in tests if changed.isdisjoint(read_names([test])))


def _deciding(test: ast.expr, outcome: bool) -> Iterator[ast.expr]:
    """The parts of a test, any one of which can give it this outcome."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _deciding(operand, not outcome)
        case ast.BoolOp(action, operands) if isinstance(action, ast.Or) == outcome:
            for operand in operands:
                yield from _deciding(operand, outcome)
        case _:
            yield test
