"""Outlining of top-level loops, to compile them though their variables are globals.

Each becomes

    if STUB.is_ready():
        with STUB:
            STUB.run()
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
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.limits import excess_of
from autopar.analysis.source.drivers import may_call_back, mentions_a_library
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
from autopar.base import overhead
from autopar.base.options import Options
from autopar.jit import registry
from autopar.jit.function import CompilationUnit, blank_function
from autopar.jit.hotness_stub import HiddenFrame
from autopar.rewrite.recompile import Constants

_NANOSECONDS_TO_OUTLINE = 3e6
# What would mean something else inside a function, or would lose its stub there.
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


def with_loop_stubs(statements: Sequence[ast.stmt], context: ModuleContext) -> CodeType | None:
    """Code that runs a module's statements, or None if they hold no loop that could be taken."""
    constants = Constants()
    body = _stubbed_block(statements, context, constants)
    if not constants.by_placeholder:
        return None
    module = ast.Interactive(body) if context.echoes else ast.Module(body, [])
    mode = "single" if context.echoes else "exec"
    with no_syntax_warnings():
        code: CodeType = compile(module, context.filename, mode, context.flags, dont_inherit=True)
    return code.replace(co_consts=tuple(map(constants.restore, code.co_consts)))


def _stubbed_block(
    statements: Sequence[ast.stmt], context: ModuleContext, constants: Constants
) -> list[ast.stmt]:
    return [_stubbed(statement, context, constants) for statement in statements]


def _stubbed(statement: ast.stmt, context: ModuleContext, constants: Constants) -> ast.stmt:
    if _is_loop(statement, context):
        return _behind_stub(statement, constants.node(LoopStub(statement, context)))
    if not isinstance(statement, ast.If | ast.With | ast.Try | ast.TryStar):
        return statement
    result: Any = copy.copy(statement)
    inside = context if isinstance(statement, ast.If) else replace(context, handled=True)
    for field in ("body", "orelse", "finalbody"):
        if hasattr(statement, field):
            setattr(result, field, _stubbed_block(getattr(statement, field), inside, constants))
    stubbed: ast.stmt = result
    return stubbed


def _is_loop(statement: ast.stmt, context: ModuleContext) -> bool:
    if isinstance(statement, ast.For | ast.While):
        return True
    if isinstance(statement, ast.Expr) and context.echoes:
        return False
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr) and any(
        isinstance(node, ast.ListComp | ast.GeneratorExp)
        or (may_call_back(node) and mentions_a_library(context.lines))
        for node in walk_scope([statement])
    )


def _behind_stub(loop: ast.stmt, stub: ast.expr) -> ast.stmt:
    def call(method: str) -> ast.expr:
        return ast.Call(ast.Attribute(stub, method, ast.Load()), [], [])

    run = ast.With([ast.withitem(stub)], [ast.Expr(call("run"))])
    choice = ast.If(call("is_ready"), [run], [])
    put_on_line(choice, loop.lineno)
    choice.orelse = [loop]
    return choice


class LoopStub(HiddenFrame):
    """The hotness stub of one top-level loop."""

    def __init__(self, loop: ast.stmt, context: ModuleContext) -> None:
        self._loop, self._setting = loop, context
        self._ready: list[FunctionType] = []

    @property
    def run(self) -> Callable[[], None]:
        # Handed over, as the collector would not see the globals from the code that holds the stub.
        return self._ready.pop()

    def is_ready(self) -> bool:
        frame, context = sys._getframe(1), self._setting
        namespace = frame.f_globals
        if frame.f_locals is not namespace:
            return False
        if not (context.options.waits or overhead.affords(_NANOSECONDS_TO_OUTLINE)):
            return False
        try:
            with overhead.charged("rewriting"):
                unit = self._unit(namespace) if self._can_be_a_function(namespace) else None
        except (RecursionError, SyntaxError):  # Python's own limits on nesting
            return False
        if unit is None:
            return False
        registry.register(unit)
        if unit.root.live:
            self._ready.append(FunctionType(unit.root.code, namespace))
        return unit.root.live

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

    def _unit(self, namespace: dict[str, Any]) -> CompilationUnit:
        context, source = self._setting, _as_function(self._loop, self._setting)
        return CompilationUnit(
            blank_function(source.code, namespace),
            context.options,
            registry.decorate,
            is_automatic=True,
            source=source,
            handled=context.handled,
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


def _as_function(loop: ast.stmt, context: ModuleContext) -> FunctionSource:
    """Outlines a loop. Its globals become cells: shared with other code, and perhaps unbound."""

    def parameters(names: Sequence[str]) -> ast.arguments:
        return ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])

    names = sorted(assigned_names([loop]))
    node = ast.copy_location(blank_def("<module>", parameters([]), [loop]), loop)
    declared = copy.copy(node)
    declared.body = [ast.Nonlocal(names), loop] if names else [loop]
    module = ast.Module([blank_def("<cells>", parameters(names), [declared])], [])
    flags = context.flags & FUTURE_FLAGS
    compiled = compile_quietly(ast.fix_missing_locations(module), context.filename, flags)
    code = nested_code(nested_code(compiled)[0])[0].replace(co_qualname="<module>")
    return FunctionSource(code, node, context.filename, context.lines, is_module_level=True)
