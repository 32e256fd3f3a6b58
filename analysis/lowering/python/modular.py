"""Modular arithmetic on Python's ints: a product may pass 64 bits on its way to a `%` or a mask.

Operations on ints have no effects and raise nothing, so those that lead to the remainder are put
off until the modulus is known. Then each of them is done on residues.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import all_of, op, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import control, scalars, syntactic_uses
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Scalar, Value, python_int
from autopar.analysis.lowering.python import operators, python_numbers

Action = Callable[..., Any]
_NAMES: dict[Action, str] = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_RING = (ast.Add, ast.Sub, ast.Mult, ast.Pow)


@dataclass(frozen=True, eq=False)
class _Pending(Value):
    """An operation on ints that has been put off. It never leaves its statement."""

    action: Action
    left: Value
    right: Value
    span: ir.Span


def operands(
    b: Builder, node: ast.BinOp | ast.AugAssign, action: Action, left: Value, right: Value
) -> Value | tuple[Value, Value]:
    """The operation's result if it is a part of modular arithmetic, and else its plain operands."""
    if _is_int(left) and _is_int(right) and _has_big_ints(b):
        if isinstance(left, _Pending) and action in (operator.mod, operator.and_):
            return _reduced(b, left, action, _computed(b, right))
        if (pending := _put_off(b, action, left, right)) and _leads_to_a_remainder(b, node):
            modulus = _modulus_after(b, node)
            return _reduced_early(b, pending, modulus) if modulus else pending
    return _computed(b, left), _computed(b, right)


def _has_big_ints(b: Builder) -> bool:
    return b.visitor.has_big_ints and not (b.njit or b.scope.is_prelude)


def _is_int(value: Value) -> bool:
    if isinstance(value, Scalar):
        return value.types == (int,) and value.expr.kind is ScalarType.I64
    return isinstance(value, _Pending)


def _put_off(b: Builder, action: Action, left: Value, right: Value) -> _Pending | None:
    if action is operator.pow and isinstance(right, Scalar):
        exponent, power = python_numbers.small_exponent(right.expr) or 0, left
        for _ in range(exponent - 1):
            power = _Pending(operator.mul, power, left, b.span)
        return power if exponent > 1 and isinstance(power, _Pending) else None
    are_plain = isinstance(left, Scalar) and isinstance(right, Scalar)
    if action not in _NAMES or (are_plain and action is not operator.mul):
        return None
    return _Pending(action, left, right, b.span)


def _leads_to_a_remainder(b: Builder, node: ast.AST) -> bool:
    parent = syntactic_uses.parents(b.scope.source.node).get(node)
    if _modulus_after(b, node):
        return True
    match parent:
        case ast.BinOp(left, ast.Mod() | ast.BitAnd()):
            return left is node
        case ast.BinOp(op=action) | ast.AugAssign(ast.Name(), action):
            return isinstance(action, _RING) and _leads_to_a_remainder(b, parent)
    return False


def _modulus_after(b: Builder, node: ast.AST) -> ast.expr | None:
    """The `m`, if the node gives `x` its value and the next statement is `x %= m`."""
    parents = syntactic_uses.parents(b.scope.source.node)
    statement = node if isinstance(node, ast.AugAssign) else parents.get(node)
    match statement:
        case ast.Assign([ast.Name(name)]):
            pass
        case ast.AugAssign(ast.Name(name)) if statement is node:
            pass
        case _:
            return None
    blocks = (getattr(parents.get(statement), field, ()) for field in ("body", "orelse"))
    block = next((each for each in blocks if statement in each), [statement])
    match block[block.index(statement) + 1 :][:1]:
        case [ast.AugAssign(ast.Name(target) as source, ast.Mod(), modulus)]:
            pass
        case [ast.Assign([ast.Name(target)], ast.BinOp(ast.Name() as source, ast.Mod(), modulus))]:
            pass
        case _:
            return None
    is_plain = isinstance(modulus, ast.Name | ast.Constant) and getattr(modulus, "id", "") != name
    # A handler would find `x` reduced too soon, or not yet assigned.
    return modulus if is_plain and name == target == source.id and not b.divert else None


def _reduced_early(b: Builder, pending: _Pending, node: ast.expr) -> Value:
    """Taking the remainder a second time, in the next statement, changes nothing."""
    modulus = b.value(node)
    if not (_is_int(modulus) and isinstance(modulus, Scalar)) or _fits(b, pending, modulus.expr):
        return _computed(b, pending)
    b.replay_unless(op("ne", modulus.expr, 0), "a modulus is zero")
    return _reduced(b, pending, operator.mod, modulus)


def _computed(b: Builder, value: Value) -> Value:
    """In 64 bits, with a replay for whatever outgrows them."""
    if not isinstance(value, _Pending):
        return value
    left, right = _computed(b, value.left), _computed(b, value.right)
    with b.at_span(value.span):
        return operators.binary(b, value.action, left, right)


def _fits(b: Builder, pending: _Pending, modulus: Expr) -> bool:
    """A guess, which takes each number that is not known for a residue."""
    known = b.assumptions.sample(modulus)

    def size(value: Value) -> int:
        if isinstance(value, _Pending):
            combine = operator.mul if value.action is operator.mul else operator.add
            return int(combine(size(value.left), size(value.right)))
        number = b.assumptions.sample(scalars.as_scalar(b, value).expr)
        return abs(known or 0) if number is None else abs(number)

    return known is not None and size(pending) <= ScalarType.I64.most


def _reduced(b: Builder, pending: _Pending, action: Action, operand: Value) -> Value:
    modulus = scalars.as_scalar(b, operand).expr
    # The low bits of a result depend only on the low bits of its operands.
    is_mask = action is operator.and_
    if _fits(b, pending, modulus) or (is_mask and not b.assumptions.decide(op("le", 0, modulus))):
        return operators.binary(b, action, _computed(b, pending), operand)
    wrapped = python_int(_evaluated(b, pending, lambda x: x, b.op))
    is_shift = isinstance(modulus, Const) and modulus.value > 0 and modulus.value.bit_count() == 1
    if is_mask or is_shift:
        return operators.binary(b, action, wrapped, operand)
    b.require(op("ne", modulus, 0), action, python_int(modulus), operand)
    return control.branch(
        b,
        all_of(_overflow_tests(b, pending)),
        lambda: python_int(b.op("mod", wrapped.expr, modulus)),
        lambda: python_int(_residue(b, pending, modulus)),
    )


def _evaluated(
    b: Builder, value: Value, leaf: Callable[[Expr], Expr], apply: Callable[[str, Expr, Expr], Expr]
) -> Expr:
    if not isinstance(value, _Pending):
        return leaf(scalars.as_scalar(b, value).expr)
    left, right = (_evaluated(b, side, leaf, apply) for side in (value.left, value.right))
    return apply(_NAMES[value.action], left, right)


def _overflow_tests(b: Builder, pending: _Pending) -> list[Expr]:
    tests = []

    def apply(name: str, x: Expr, y: Expr) -> Expr:
        tests.append(op(f"{name}_fits", x, y))
        return b.op(name, x, y)

    _evaluated(b, pending, lambda x: x, apply)
    return tests


def _residue(b: Builder, pending: _Pending, modulus: Expr) -> Expr:
    if b.assumptions.decide(op("lt", 0, modulus)):
        size = modulus
    else:
        b.replay_unless(op("ne", modulus, ScalarType.I64.least), python_numbers.OUTGROWS)
        size = b.op("abs", modulus)
    residue = _evaluated(b, pending, lambda x: x, partial(_on_residues, b, size, set()))
    is_moved = op("and", op("lt", modulus, 0), op("ne", residue, 0))
    return (
        residue if size is modulus else b.read(select(is_moved, op("sub", residue, size), residue))
    )


def _on_residues(b: Builder, size: Expr, reduced: set[Expr], name: str, x: Expr, y: Expr) -> Expr:
    if name == "mul":
        result = b.read(op("mul_mod", x, y, size))
    else:
        x, y = (each if each in reduced else b.read(op("mod", each, size)) for each in (x, y))
        gap = b.read(op("sub", x, y if name == "sub" else op("sub", size, y)))
        result = b.read(select(op("lt", gap, 0), op("add", gap, size), gap))
    reduced.add(result)
    return result
