"""Lets the loops at the top level of a module be compiled, though their variables are globals.

Each becomes

    if GATE.is_hot():
        with GATE:
            GATE.run()
    else:
        <the loop>

where `run` is the loop as a rewritten function that declares its variables global. It is planned
when it is reached, by when the modules and helpers that it names exist.
"""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any

from autopar.analysis.common.limits import excess_of
from autopar.analysis.source.functions import (
    FUTURE_FLAGS,
    FunctionSource,
    blank_def,
    compile_quietly,
    nested_code,
    no_syntax_warnings,
    put_on_line,
)
from autopar.analysis.source.scopes import assigned_names, read_names, walk_scope
from autopar.base.options import Options
from autopar.jit import registry
from autopar.jit.function import CompilationUnit, blank_function
from autopar.jit.hotness_stub import HiddenFrame
from autopar.rewrite.recompile import Constants
from autopar.rewrite.static_cost import HUGE, enough_steps, steps_in

# What would mean something else inside a function, or would lose its gate there.
_NEED_THE_MODULES_FRAME = frozenset({"locals", "vars", "dir", "exec", "eval", "breakpoint"})
_ONLY_AT_THE_TOP = (
    *(ast.AnnAssign, ast.Global, ast.Await, ast.AsyncFor, ast.AsyncWith),
    *(ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef),
)


@dataclass(frozen=True)
class ModuleContext:
    """Where a module's statements come from, and how they are run."""

    filename: str
    lines: tuple[str, ...]
    flags: int  # for `compile`
    options: Options
    echoes: bool = False  # an expression statement shows its value, as at a prompt
    handled: bool = False  # a handler would see the state after an exception


def with_loop_gates(statements: Sequence[ast.stmt], setting: ModuleContext) -> CodeType | None:
    """Code that runs a module's statements, or None if they hold no loop that could be taken."""
    constants = Constants()
    body = _gated_block(statements, setting, constants)
    if not constants.by_placeholder:
        return None
    unit = ast.Interactive(body) if setting.echoes else ast.Module(body, [])
    mode = "single" if setting.echoes else "exec"
    with no_syntax_warnings():
        code: CodeType = compile(unit, setting.filename, mode, setting.flags, dont_inherit=True)
    return code.replace(co_consts=tuple(map(constants.restore, code.co_consts)))


def _gated_block(
    statements: Sequence[ast.stmt], setting: ModuleContext, constants: Constants
) -> list[ast.stmt]:
    return [_gated(statement, setting, constants) for statement in statements]


def _gated(statement: ast.stmt, setting: ModuleContext, constants: Constants) -> ast.stmt:
    if _is_loop(statement, setting):
        return _behind_gate(statement, constants.node(LoopStub(statement, setting)))
    if not isinstance(statement, ast.If | ast.With | ast.Try | ast.TryStar):
        return statement
    result: Any = copy.copy(statement)
    inside = setting if isinstance(statement, ast.If) else replace(setting, handled=True)
    for field in ("body", "orelse", "finalbody"):
        if hasattr(statement, field):
            setattr(result, field, _gated_block(getattr(statement, field), inside, constants))
    gated: ast.stmt = result
    return gated


def _is_loop(statement: ast.stmt, setting: ModuleContext) -> bool:
    if isinstance(statement, ast.For | ast.While):
        return True
    if isinstance(statement, ast.Expr) and setting.echoes:
        return False
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr) and any(
        isinstance(node, ast.ListComp | ast.GeneratorExp) for node in walk_scope([statement])
    )


def _behind_gate(loop: ast.stmt, gate: ast.expr) -> ast.stmt:
    def call(method: str) -> ast.expr:
        return ast.Call(ast.Attribute(gate, method, ast.Load()), [], [])

    run = ast.With([ast.withitem(gate)], [ast.Expr(call("run"))])
    choice = ast.If(call("is_hot"), [run], [])
    put_on_line(choice, loop.lineno)
    choice.orelse = [loop]
    return choice


class LoopStub(HiddenFrame):
    def __init__(self, loop: ast.stmt, setting: ModuleContext) -> None:
        self._loop, self._setting = loop, setting
        self._ready: list[FunctionType] = []

    @property
    def run(self) -> Callable[[], None]:
        # Handed over, as the collector would not see the globals from the code that holds the gate.
        return self._ready.pop()

    def is_hot(self) -> bool:
        frame, setting = sys._getframe(1), self._setting
        namespace = frame.f_globals
        if frame.f_locals is not namespace:
            return False
        force_parallel = setting.options.parallel == "always"
        if not force_parallel and steps_in([self._loop], {}, namespace, HUGE) < enough_steps():
            return False
        try:
            family = self._family(namespace) if self._can_be_a_function(namespace) else None
        except (RecursionError, SyntaxError):  # Python's own limits on nesting
            return False
        if family is None:
            return False
        registry.register(family)
        if family.root.live:
            self._ready.append(FunctionType(family.root.code, namespace))
        return family.root.live

    def _can_be_a_function(self, namespace: dict[str, Any]) -> bool:
        nodes = list(walk_scope([self._loop]))
        if self._setting.echoes and any(_echoing(nodes, namespace)):
            return False
        return (
            not excess_of(ast.Module([self._loop], []))
            and not any(isinstance(node, _ONLY_AT_THE_TOP) for node in nodes)
            and "*" not in assigned_names([self._loop])
            and _NEED_THE_MODULES_FRAME.isdisjoint(read_names([self._loop]))
        )

    def _family(self, namespace: dict[str, Any]) -> CompilationUnit:
        setting, source = self._setting, _as_function(self._loop, self._setting)
        return CompilationUnit(
            blank_function(source.code, namespace),
            setting.options,
            is_automatic=True,
            source=source,
            handled=setting.handled,
        )


def _echoing(nodes: Sequence[ast.AST], namespace: dict[str, Any]) -> Iterator[ast.Expr]:
    """The expression statements that may have a value for the prompt to show."""
    rebound = assigned_names(nodes[:1])
    for node in nodes:
        match node:
            case ast.Expr(ast.Call(ast.Name("print"))) if "print" not in {*namespace, *rebound}:
                pass
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"))) if (
                type(namespace.get(name)) is list and name not in rebound
            ):
                pass
            case ast.Expr():
                yield node


def _as_function(loop: ast.stmt, setting: ModuleContext) -> FunctionSource:
    """To the planner the globals are cells: shared with other code, and perhaps unbound."""

    def parameters(names: Sequence[str]) -> ast.arguments:
        return ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])

    names = sorted(assigned_names([loop]))
    node = ast.copy_location(blank_def("<module>", parameters([]), [loop]), loop)
    declared = copy.copy(node)
    declared.body = [ast.Nonlocal(names), loop] if names else [loop]
    unit = ast.Module([blank_def("<cells>", parameters(names), [declared])], [])
    flags = setting.flags & FUTURE_FLAGS
    compiled = compile_quietly(ast.fix_missing_locations(unit), setting.filename, flags)
    code = nested_code(nested_code(compiled)[0])[0].replace(co_qualname="<module>")
    return FunctionSource(code, node, setting.filename, setting.lines, is_module_level=True)
