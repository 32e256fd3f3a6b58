"""Induction-variable recognition: a `while` loop that steps a counter to a bound is a `range`."""

from __future__ import annotations

import ast
from collections.abc import Callable

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.algebra import integer
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.scalars import as_index, is_integer
from autopar.analysis.lowering.core.values import Constant, RangeValue, Scalar, Value
from autopar.analysis.lowering.python.python_numbers import checked
from autopar.analysis.source.scopes import Names, assigned_names

# For each comparison: the sign that the step must have, and whether the bound itself is reached.
_DIRECTIONS = {ast.Lt: (1, False), ast.LtE: (1, True), ast.Gt: (-1, False), ast.GtE: (-1, True)}


@dataclass(frozen=True)
class Counted:
    name: str
    values: RangeValue
    other_tests: list[ast.expr]


def counted_range(
    b: Builder, loop: ast.While, lower: Callable[[ast.expr], Value]
) -> Counted | None:
    is_conjunction = isinstance(loop.test, ast.BoolOp) and isinstance(loop.test.op, ast.And)
    first, *other_tests = (
        loop.test.values if is_conjunction and isinstance(loop.test, ast.BoolOp) else [loop.test]
    )
    match first:
        case ast.Compare(ast.Name(name) as counter, [comparison], [bound]) if (
            type(comparison) in _DIRECTIONS
        ):
            sign, is_inclusive = _DIRECTIONS[type(comparison)]
        case _:
            return None
    steps = {statement: _step(statement, name) for statement in loop.body}
    stepping = [statement for statement, step in steps.items() if step]
    if len(stepping) != 1 or steps[stepping[0]] * sign < 0:
        return None
    before = loop.body[: loop.body.index(stepping[0])]
    may_skip = any(isinstance(node, ast.Continue) for s in before for node in ast.walk(s))
    others = [loop.test, *(statement for statement in loop.body if statement is not stepping[0])]
    changed = assigned_names(others).union(*(scope.nonlocals for scope, _ in b.env))
    changed |= b.input_objects.globals.names
    if b.scope.give:  # a top-level loop that consumes the generator may assign its globals
        changed |= b.inputs.rebound_globals[1]
    if may_skip or name in changed or not _is_fixed(bound, changed | {name}, lower):
        return None
    start, limit = lower(counter), lower(bound)
    if not (isinstance(start, Scalar) and start.types == (int,) and is_integer(limit)):
        return None
    stop = checked(b, "add", as_index(b, limit), integer(sign * is_inclusive))
    return Counted(name, RangeValue(start.expr, stop, integer(steps[stepping[0]])), other_tests)


def _step(statement: ast.stmt, name: str) -> int:
    """What the statement adds to the counter, or zero if it is no such statement."""
    match statement:
        case ast.AugAssign(ast.Name(target), action, ast.Constant(step)):
            source = target
        case ast.Assign(
            [ast.Name(target)], ast.BinOp(ast.Name(source), action, ast.Constant(step))
        ):
            pass
        case _:
            return 0
    if not (target == source == name and type(step) is int and step < 1 << 31):
        return 0
    return step if isinstance(action, ast.Add) else -step if isinstance(action, ast.Sub) else 0


def _is_fixed(node: ast.expr, changed: Names, lower: Callable[[ast.expr], Value]) -> bool:
    """Whether the expression has no effect, and the same value at each test of the loop."""

    def is_array(inner: ast.expr) -> bool:
        return _is_fixed(inner, changed, lower) and isinstance(lower(inner), View)

    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            return name not in changed
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv(), right):
            return all(_is_fixed(s, changed, lower) and is_integer(lower(s)) for s in (left, right))
        case ast.Attribute(array, "size") | ast.Subscript(
            ast.Attribute(array, "shape"), ast.Constant()
        ):
            return is_array(array)
        case ast.Call(ast.Name(name) as function, [array], []) if name not in changed:
            callee = lower(function)
            return isinstance(callee, Constant) and callee.object is len and is_array(array)
    return False
