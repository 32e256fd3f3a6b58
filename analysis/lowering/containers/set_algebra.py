"""Lowering of set algebra. The order of a result is not kept, so nothing may rely on it."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, cast, linear, negate, op, plus
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns, dicts, hash_table
from autopar.analysis.lowering.containers.hash_table import HashTable
from autopar.analysis.lowering.containers.input_lists import InputSet
from autopar.analysis.lowering.core import control, scalars, syntactic_uses
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.registry import method, operator_rule
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    RangeValue,
    TupleValue,
    Value,
    known,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.python import iteration

AnySet: TypeAlias = HashTable | InputSet


def _as_set(value: Value) -> AnySet | None:
    if isinstance(value, HashTable):
        return value if value.kind is set else None
    return value if isinstance(value, InputSet) else None


def _members(b: Builder, given: AnySet) -> Value:
    return given.in_any_order(b) or given.iterator(b)


def _new(b: Builder, left: AnySet) -> HashTable:
    """For the result, which has the type of the left operand."""
    if isinstance(left, InputSet):
        is_frozen = columns.type_of(b, left.column) is frozenset
    else:
        is_frozen = left.is_marked(b, hash_table.FROZEN)
    result = hash_table.new(b, set)
    result.mark(b, hash_table.UNORDERED)
    if is_frozen:
        result.mark(b, hash_table.FROZEN)
    return result


def _add_those(
    b: Builder, into: HashTable, source: AnySet, is_kept: Callable[[Value], Expr]
) -> None:
    """None of the members that are kept may be in the result yet."""

    def add(member: Value) -> None:
        into.add(b, into.absent(b, member), None)

    def visit(member: Value) -> None:
        control.branch(b, is_kept(member), partial(add, member), lambda: None)

    iteration.each(b, _members(b, source), visit)


def _lacks(b: Builder, given: AnySet) -> Callable[[Value], Expr]:
    return lambda member: negate(given.contains(b, member))


def _intersection(b: Builder, left: AnySet, right: AnySet, *, may_swap: bool = True) -> HashTable:
    """Of two equal members, such as 1 and 1.0, CPython keeps that of the smaller set."""
    result = _new(b, left)
    control.branch(
        b,
        op("and", may_swap, op("lt", left.length(b), right.length(b))),
        lambda: _add_those(b, result, left, partial(right.contains, b)),
        lambda: _add_those(b, result, right, partial(left.contains, b)),
    )
    return result


def _union(b: Builder, left: AnySet, right: AnySet) -> Value:
    result = _new(b, left)
    _add_those(b, result, left, lambda _: TRUE)
    _add_those(b, result, right, _lacks(b, left))
    return result


def _difference(b: Builder, left: AnySet, right: AnySet) -> HashTable:
    result = _new(b, left)
    _add_those(b, result, left, _lacks(b, right))
    return result


def _symmetric_difference(b: Builder, left: AnySet, right: AnySet) -> Value:
    result = _difference(b, left, right)
    _add_those(b, result, right, _lacks(b, left))
    return result


@dataclass(frozen=True)
class _Counted(Compound):
    """A result of which only the length is taken. That is the part."""

    def describe(self) -> str:
        return "a result of set algebra"

    def length(self, b: Builder) -> Expr:
        return self.integer(0)


def _is_only_counted(b: Builder) -> bool:
    match syntactic_uses.parents(b.span.source.node).get(b.span.node):
        case ast.Call(ast.Name("len"), [only], []) if only is b.span.node:
            callee = b.variable("len") if isinstance(only, ast.BinOp) else None
            return isinstance(callee, Constant) and callee.object is len
    return False


def _count(b: Builder, action: Callable[..., Any], left: AnySet, right: AnySet) -> Value:
    """Every such length follows from the number of common members."""
    sizes, total = (left.length(b), right.length(b)), b.hidden_key("common", known(0))

    def count(smaller: AnySet, larger: AnySet) -> None:
        def visit(member: Value) -> None:
            is_common = cast(larger.contains(b, member), ScalarType.I64)
            b.env[total] = python_int(plus(scalars.as_index(b, b.env[total]), is_common))

        iteration.each(b, _members(b, smaller), visit, [total])

    control.branch(b, op("lt", *sizes), lambda: count(left, right), lambda: count(right, left))
    terms = (*sizes, scalars.as_index(b, b.env[total]))
    return _Counted((python_int(linear(zip(terms, _WEIGHTS[action], strict=True))),))


def _update(action: Callable[..., Any], b: Builder, target: AnySet, other: AnySet) -> Value:
    """`|=` or the like. If the two are one set, the loop finds its size changed, and replays."""
    if not isinstance(target, HashTable) or target.is_marked(b, hash_table.FROZEN):
        raise ContainerUse("it changes a frozenset, or a set from a container")
    target.lose_order(b)
    if action is operator.iand:
        kept = _intersection(b, target, other)
        target.clear(b)
        _add_those(b, target, kept, lambda _: TRUE)
        return NONE

    def visit(member: Value) -> None:
        probe = target.seek(b, member)

        def remove() -> None:
            if action is not operator.ior:
                target.remove(b, probe.entry)

        def add() -> None:
            if action is not operator.isub:
                target.add(b, probe, None)

        control.branch(b, probe.is_found, remove, add)

    iteration.each(b, _members(b, other), visit)
    return NONE


def _is_within(sizes: str, b: Builder, inner: AnySet, outer: AnySet) -> Value:
    """`sizes` names the comparison that their lengths must pass."""

    def by_members() -> Value:
        return python_bool(negate(iteration.search(b, _members(b, inner), _lacks(b, outer))))

    fits = op(sizes, inner.length(b), outer.length(b))
    return control.branch(b, fits, by_members, lambda: known(False))


def _differs(b: Builder, left: AnySet, right: AnySet) -> Value:
    return python_bool(negate(scalars.as_scalar(b, _is_within("eq", b, left, right)).expr))


def _is_disjoint(b: Builder, left: AnySet, right: AnySet) -> Value:
    return python_bool(negate(iteration.search(b, _members(b, right), partial(left.contains, b))))


_Operation: TypeAlias = Callable[[Builder, AnySet, AnySet], Value]
# Those of the two lengths, and of the number of common members, in the length of a result.
_WEIGHTS: dict[Callable[..., Any], tuple[int, int, int]] = {
    operator.and_: (0, 0, 1),
    operator.or_: (1, 1, -1),
    operator.sub: (1, 0, -1),
    operator.xor: (1, 1, -2),
}
_UPDATES = (operator.ior, operator.iand, operator.isub, operator.ixor)
_OPERATORS: dict[Callable[..., Any], _Operation] = {
    operator.and_: _intersection,
    operator.or_: _union,
    operator.sub: _difference,
    operator.xor: _symmetric_difference,
    **{action: partial(_update, action) for action in _UPDATES},
    operator.eq: partial(_is_within, "eq"),
    operator.ne: _differs,
    operator.le: partial(_is_within, "le"),
    operator.lt: partial(_is_within, "lt"),
    operator.ge: lambda b, left, right: _is_within("le", b, right, left),
    operator.gt: lambda b, left, right: _is_within("lt", b, right, left),
}
_METHODS: dict[str, _Operation] = {
    "intersection": _intersection,
    "union": _union,
    "difference": _difference,
    "symmetric_difference": _symmetric_difference,
    "difference_update": _OPERATORS[operator.isub],
    "symmetric_difference_update": _OPERATORS[operator.ixor],
    "issubset": _OPERATORS[operator.le],
    "issuperset": _OPERATORS[operator.ge],
    "isdisjoint": _is_disjoint,
}


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    first, second = _as_set(left), _as_set(right)
    if first and second and action in _WEIGHTS and _is_only_counted(b):
        return _count(b, action, first, second)
    return (
        _OPERATORS[action](b, first, second) if first and second and action in _OPERATORS else None
    )


def _call(name: str, b: Builder, receiver: AnySet, other: Value, /) -> Value:
    if not _as_set(receiver):
        return receiver.attribute(b, name)
    given = b.input_objects.unboxed(other)
    if operand := _as_set(given):
        return _METHODS[name](b, receiver, operand)
    # CPython may stop short of the end, which only an iterator would show.
    if not isinstance(given, AnyList | TupleValue | RangeValue):
        raise ContainerUse(f"it calls `{name}` of a set with {given.describe()}")
    operand = _as_set(dicts.make(set, b, given))
    assert operand
    if name == "intersection":
        return _intersection(b, receiver, operand, may_swap=False)
    return _METHODS[name](b, receiver, operand)


for _name in _METHODS:
    for _kind in (HashTable, InputSet):
        method(_kind, _name)(partial(_call, _name))
