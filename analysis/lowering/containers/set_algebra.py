"""Lowering of set algebra. The order of a result is not kept, so nothing may rely on it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, negate, op
from autopar.analysis.lowering.containers import columns, dicts, hash_table
from autopar.analysis.lowering.containers.hash_table import HashTable
from autopar.analysis.lowering.containers.input_lists import InputSet
from autopar.analysis.lowering.core import control, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.registry import method, operator_rule
from autopar.analysis.lowering.core.values import (
    RangeValue,
    TupleValue,
    Value,
    known,
    python_bool,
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


def _intersection(b: Builder, left: AnySet, right: AnySet, *, may_swap: bool = True) -> Value:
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
_OPERATORS: dict[Callable[..., Any], _Operation] = {
    operator.and_: _intersection,
    operator.or_: _union,
    operator.sub: _difference,
    operator.xor: _symmetric_difference,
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
    "issubset": _OPERATORS[operator.le],
    "issuperset": _OPERATORS[operator.ge],
    "isdisjoint": _is_disjoint,
}


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    first, second = _as_set(left), _as_set(right)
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
