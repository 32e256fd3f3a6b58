"""Whole-module instrumentation: puts hotness stubs on code that has no decorator."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from autopar.analysis.source.drivers import mentions_a_library, names_a_driver
from autopar.analysis.source.functions import (
    FUTURE_FLAGS,
    is_installed,
    is_rewritten,
    nested_code,
    no_syntax_warnings,
)
from autopar.auto.module_loops import ModuleContext, with_loop_stubs
from autopar.base.options import Options
from autopar.jit.decorated import compilation_units
from autopar.jit.hotness_stub import is_worth_a_stub, stubbed
from autopar.rewrite.bytecode import jumps_back
from autopar.rewrite.recompile import with_nested_code

_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<setcomp>", "<dictcomp>")


def apply_to_module(code: CodeType, lines: Sequence[str], options: Options) -> CodeType:
    """A module's code with stubs. Without its source `lines`, top-level loops get none."""
    statements = _parsed(lines, code) if _loops_at_top_level(code, lines) else []
    context = ModuleContext(code.co_filename, tuple(lines), code.co_flags & FUTURE_FLAGS, options)
    return _apply(code, statements, context)


def apply_to_input(code: CodeType, lines: Sequence[str], options: Options) -> CodeType:
    """Like `apply_to_module`, for a prompt, which runs one statement of `lines` at a time."""
    flags = code.co_flags & FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for statement in _parsed(lines, code) if _loops_at_top_level(code, lines) else []:
        for module, mode in (
            (ast.Module([statement], []), "exec"),
            (ast.Interactive([statement]), "single"),
        ):
            try:
                with no_syntax_warnings():
                    alone = compile(module, code.co_filename, mode, flags, dont_inherit=True)
            except (SyntaxError, RecursionError):
                continue
            if alone == code:
                context = ModuleContext(
                    code.co_filename, tuple(lines), flags, options, mode == "single"
                )
                return _apply(code, [statement], context)
    return _with_function_stubs(code, options)


def apply_to_functions(namespace: dict[str, Any], options: Options) -> None:
    """Puts stubs on the functions and methods that a module has already defined."""
    for function in _defined_in(namespace):
        code = function.__code__
        is_taken = (
            is_rewritten(code) or function in compilation_units or is_installed(code.co_filename)
        )
        if function.__globals__ is namespace and not is_taken and is_worth_a_stub(code):
            function.__code__ = stubbed(code, options)


def _defined_in(namespace: dict[str, Any]) -> Iterator[FunctionType]:
    pending, seen = list(namespace.values()), set()
    while pending:
        thing = pending.pop()
        if type(thing) is FunctionType:
            yield thing
        elif type(thing) in (staticmethod, classmethod):
            pending.append(thing.__func__)
        elif issubclass(type(thing), type) and id(thing) not in seen:
            seen.add(id(thing))
            if vars(thing).get("__module__") == namespace.get("__name__"):
                pending += vars(thing).values()


def _loops_at_top_level(code: CodeType, lines: Sequence[str]) -> bool:
    has_comprehension = any(c.co_name in _COMPREHENSIONS[:2] for c in nested_code(code))
    has_driver = names_a_driver(code.co_names) and mentions_a_library(lines)
    return jumps_back(code) or has_comprehension or has_driver


def _parsed(lines: Sequence[str], code: CodeType) -> list[ast.stmt]:
    try:
        with no_syntax_warnings():
            return ast.parse("".join(lines), code.co_filename).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _apply(code: CodeType, statements: Sequence[ast.stmt], context: ModuleContext) -> CodeType:
    with suppress(SyntaxError, RecursionError):  # a tree may nest less deeply than a text may
        code = with_loop_stubs(statements, context) or code
    return _with_function_stubs(code, context.options)


def _with_function_stubs(outer: CodeType, options: Options) -> CodeType:
    def replace(code: CodeType) -> CodeType:
        is_class = not code.co_flags & inspect.CO_NEWLOCALS
        if is_class or code.co_name.startswith("<generic parameters"):
            return _with_function_stubs(code, options)
        # `types.coroutine` changes a flag of the code that it finds, which would be the stub's.
        may_be_changed = code.co_flags & inspect.CO_GENERATOR and "coroutine" in outer.co_names
        if code.co_name in _COMPREHENSIONS or may_be_changed or not is_worth_a_stub(code):
            return code
        return stubbed(code, options)

    return with_nested_code(outer, replace)
