"""Numba's `prange` semantics: which source loops it parallelises, and their reductions."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autopar.analysis.lowering.core.registry import name_of
from autopar.analysis.lowering.numba.prange import DISPATCHER, PNDINDEX, PRANGE
from autopar.analysis.source.functions import nested_code, source_of, why_no_source
from autopar.analysis.source.liveness import NameFlows
from autopar.analysis.source.scopes import Names, assigned_names, read_names, walk_scope

_REDUCTION_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "+",
    ast.Mult: "*",
    ast.Div: "*",
}


@dataclass(frozen=True, eq=False)
class ParallelLoop:
    function: FunctionType
    line: int
    node: ast.For | None = None
    obstacle: str = ""  # why it cannot be checked
    exit: ast.stmt | None = None  # a second way out, because of which Numba runs it in order
    reductions: tuple[ast.stmt, ...] = ()  # the statements that update a reduction's variable


def is_dispatcher(thing: object) -> bool:
    return name_of(type(thing)) == DISPATCHER


def is_parallel(dispatcher: Any) -> bool:
    option = dispatcher.targetoptions.get("parallel")
    if isinstance(option, dict):
        return bool(option.get("prange", True))
    return bool(getattr(option, "prange", option))


def _value_of(name: str, function: FunctionType) -> object:
    if name not in function.__code__.co_freevars:
        return function.__globals__.get(name)
    with suppress(ValueError):
        assert function.__closure__
        return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
    return None


def _names_in(code: CodeType, *instructions: str) -> list[str]:
    own = {i.argval for i in dis.get_instructions(code) if i.opname in instructions}
    return sorted(own.union(*(_names_in(inner, *instructions) for inner in nested_code(code))))


def _mentioned(function: FunctionType) -> list[object]:
    """All that its globals and cells hold, with the attributes of modules that it may mean."""
    code = function.__code__
    found = [_value_of(n, function) for n in (*code.co_freevars, *_names_in(code, "LOAD_GLOBAL"))]
    names = _names_in(code, "LOAD_ATTR", "LOAD_METHOD")
    for value in found:
        if isinstance(value, ModuleType):
            members = (vars(value).get(name) for name in names)
            found += [m for m in members if not any(m is other for other in found)]
    return found


def _is_range(thing: object) -> bool:
    return name_of(thing) in (PRANGE, PNDINDEX)


def _resolved(node: ast.expr, function: FunctionType) -> object:
    match node:
        case ast.Name(name):
            return _value_of(name, function)
        case ast.Attribute(owner, name):
            module = _resolved(owner, function)
            return vars(module).get(name) if isinstance(module, ModuleType) else None
    return None


def has_ranges(function: FunctionType) -> bool:
    return any(map(_is_range, _mentioned(function)))


def parallel_loops(dispatcher: Any) -> list[ParallelLoop]:
    """The parallel loops that a dispatcher may run: its own, and those of the ones it names."""
    loops: list[ParallelLoop] = []
    pending, seen = [(dispatcher, False)], set()
    while pending:
        jitted, is_called_in_parallel = pending.pop()
        is_inlined = jitted.targetoptions.get("inline") == "always" and is_called_in_parallel
        is_on = is_inlined or is_parallel(jitted)
        if (id(jitted), is_on) in seen:
            continue
        seen.add((id(jitted), is_on))
        function = jitted.py_func
        loops += loops_of(function) if is_on and has_ranges(function) else ()
        pending += [(value, is_on) for value in _mentioned(function) if is_dispatcher(value)]
    return list(dict.fromkeys(loops))


@cache
def loops_of(function: FunctionType) -> tuple[ParallelLoop, ...]:
    source = source_of(function)
    if source is None:
        obstacle = f"the function {why_no_source(function)}"
        return (ParallelLoop(function, function.__code__.co_firstlineno, obstacle=obstacle),)
    return tuple(loop for s in source.node.body for loop in _loops_in(s, function))


def _loops_in(node: ast.AST, function: FunctionType) -> Iterator[ParallelLoop]:
    """The outermost parallel loops under a node, as Numba runs one inside another in order."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.For(iter=ast.Call(callee) as call) if _is_range(_resolved(callee, function)):
            leaving = next(_exits_in(node.body, may_break=True), None)
            reductions = () if leaving else tuple(_reductions_in(node))
            yield ParallelLoop(function, node.lineno, node, exit=leaving, reductions=reductions)
            children = [child for child in children if leaving and child is not call]
        case ast.Call(callee) if _is_range(_resolved(callee, function)):
            obstacle = "its range does not stand at the head of a `for` statement"
            yield ParallelLoop(function, node.lineno, obstacle=obstacle)
    for child in children:
        yield from _loops_in(child, function)


def _exits_in(body: list[ast.stmt], *, may_break: bool) -> Iterator[ast.stmt]:
    for s in body:
        if isinstance(s, ast.Return | ast.Raise | ast.Assert) or (
            may_break and isinstance(s, ast.Break)
        ):
            yield s
        elif isinstance(s, ast.If | ast.For | ast.While):
            yield from _exits_in(s.body, may_break=may_break and isinstance(s, ast.If))
            yield from _exits_in(s.orelse, may_break=may_break)


def _reductions_in(loop: ast.For) -> Iterator[ast.stmt]:
    """A loop's reductions: the updates of variables assigned by only one kind of self-update."""
    binders = [
        node
        for node in walk_scope(loop.body)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    statements = [node for node in walk_scope(loop.body) if isinstance(node, ast.stmt)]
    for name in sorted(assigned_names(loop.body) - assigned_names([loop.target])):
        updates = {s: operator for s in statements if (operator := _update_of(name, s))}
        count = sum(binder.id == name for binder in binders)
        if len(updates) == count and len(set(updates.values())) == 1:
            yield from updates


def may_misuse_a_variable(loop: ParallelLoop, live_after: Names) -> bool:
    """Whether a thread's own copy of some variable may be read as if it were the only one."""
    assert loop.node
    body, reduced = loop.node.body, assigned_names(loop.reductions)
    private = assigned_names([loop.node]) - reduced
    inherited = NameFlows(read_names).of_block(body).reads - assigned_names([loop.node.target])
    updating = {node for update in loop.reductions for node in ast.walk(update)}
    others = (node for s in body for node in ast.walk(s) if node not in updating)
    peeks = any(isinstance(node, ast.Name) and node.id in reduced for node in others)
    return peeks or not private.isdisjoint(inherited | live_after)


def up_to_the_last_loop(
    body: Sequence[ast.stmt], loops: Sequence[ParallelLoop]
) -> Sequence[ast.stmt]:
    """A function's statements, less those at the end that can have no part in a race."""
    positions = {node: k for k, statement in enumerate(body) for node in ast.walk(statement)}
    found = [positions.get(loop.node) if loop.node else None for loop in loops]
    if not found or None in found:
        return body
    end = 1 + max(position for position in found if position is not None)
    later = read_names(body[end:])
    is_needed = any(
        loop.function.__name__ in later or may_misuse_a_variable(loop, later) for loop in loops
    )
    return body if is_needed else body[:end]


def _update_of(name: str, statement: ast.stmt) -> str | None:
    match statement:
        case ast.AugAssign(ast.Name(target), action, value) if target == name:
            return None if _uses(value, name) else _REDUCTION_OPERATORS.get(type(action))
        case ast.Assign([ast.Name(target)], value) if target == name:
            return _operation_on(name, value)
    return None


def _operation_on(name: str, value: ast.expr) -> str | None:
    match value:
        case ast.BinOp(left, action, right):
            operator, may_swap = (
                _REDUCTION_OPERATORS.get(type(action)),
                isinstance(action, ast.Add | ast.Mult),
            )
        case ast.Call(ast.Name("min" | "max" as operator), [left, right], []):
            may_swap = True
        case _:
            return None
    for own, other in [(left, right), *[(right, left)] * may_swap]:
        if isinstance(own, ast.Name) and own.id == name and not _uses(other, name):
            return operator
    return None


def _uses(node: ast.AST, name: str) -> bool:
    """Whether it needs the variable's value, and not just the size of an array."""
    match node:
        case ast.Attribute(ast.Name(), "shape" | "size") | ast.Call(ast.Name("len"), [ast.Name()]):
            return False
        case ast.Name(found):
            return found == name
    return any(_uses(child, name) for child in ast.iter_child_nodes(node))
