"""Python's operators and truth tests, on every kind of value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.algebra import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    cast,
    is_nan,
    negate,
    op,
)
from autopar.analysis.ir import Const, Expr
from autopar.analysis.kinds import PYTHON_KINDS, Kind
from autopar.analysis.lowering import (
    control,
    elementwise,
    iteration,
    lists,
    python_numbers,
    reductions,
    scalars,
    ufuncs,
)
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.inputs import MAX_TUPLE_LENGTH
from autopar.analysis.lowering.values import (
    NONE,
    ArrayValue,
    Closure,
    DictValue,
    Host,
    Known,
    ListValue,
    Masked,
    Maybe,
    RangeValue,
    Scalar,
    Table,
    TupleValue,
    Unsupported,
    Value,
    View,
    known,
    python_bool,
)

Action = Callable[..., Any]
_EQUALITIES = (operator.eq, operator.ne)
_LARGEST_FOLDED_EXPONENT = 1024


def truth(b: Builder, value: Value) -> Expr:
    match value:
        case Scalar():
            return b.let(cast(value.expr, Kind.BOOL))
        case Maybe() if isinstance(value.value, Scalar | TupleValue):
            return op("and", value.present, truth(b, value.value))
        case Known() if value is NONE or isinstance(value.object, str | int):
            return TRUE if value.object else FALSE
        case TupleValue() | DictValue():
            return TRUE if value.items else FALSE
        case ListValue() | Table() | RangeValue():
            return op("lt", 0, iteration.length(b, value))
        case Closure():
            return TRUE
    raise Unsupported(f"it tests the truth of {value.describe()}")


@cache
def _result_type(action: Action, types: tuple[type, ...]) -> type | None:
    """The type that CPython gives, which also tells whose arithmetic applies: its or NumPy's."""
    if action is operator.invert and types == (bool,):
        return None  # deprecated, so that CPython must issue its warning
    try:
        with np.errstate(all="ignore"):
            return type(action(*(option(1) for option in types)))
    except TypeError:
        return None


def _folded(action: Action, numbers: tuple[Scalar, ...]) -> Value | None:
    values = [
        n.type(n.expr.value)
        for n in numbers
        if isinstance(n.expr, Const)
        and n.type in PYTHON_KINDS
        and n.expr.kind is PYTHON_KINDS[n.type]
    ]
    grows = action in (operator.pow, operator.lshift)
    if len(values) < len(numbers) or (grows and abs(values[-1]) > _LARGEST_FOLDED_EXPONENT):
        return None
    try:
        return known(action(*values))
    except (ArithmeticError, ValueError):
        return None


def _on_numbers(b: Builder, action: Action, *numbers: Scalar) -> Value:
    def compute(*each: Scalar) -> Scalar:
        result_type = _result_type(action, tuple(number.type for number in each))
        if result_type is None:
            described = " and ".join(number.type.__name__ for number in each)
            raise Unsupported(f"`{action.__name__}` is not defined on {described}")
        if result_type not in PYTHON_KINDS:
            return ufuncs.on_scalars(b, ufuncs.OF_OPERATOR[action], *each, is_operator=True)
        if len(each) == 1:
            return python_numbers.unary(b, action, *each)
        return python_numbers.binary(b, action, *each)

    if all(n.tag is None for n in numbers) and _result_type(action, tuple(n.type for n in numbers)):
        folded = _folded(action, numbers)
        if folded:
            return folded
    return scalars.for_each_type(b, compute, *numbers)


def unary(b: Builder, action: Action, value: Value) -> Value:
    if elementwise.is_array(value):
        return elementwise.apply(b, ufuncs.OF_OPERATOR[action], [value])
    return _on_numbers(b, action, scalars.as_scalar(b, value))


def binary(b: Builder, action: Action, left: Value, right: Value) -> Value:
    if action in _EQUALITIES and not (elementwise.is_array(left) or elementwise.is_array(right)):
        equal = _equal_unless_numbers(b, left, right)
        if equal:
            return python_bool(equal if action is operator.eq else negate(equal))
    left, right = scalars.present(b, left), scalars.present(b, right)
    if action is operator.matmul:
        return reductions.dot(b, left, right)
    if isinstance(left, ArrayValue | Masked) or isinstance(right, ArrayValue | Masked):
        if action is operator.pow and isinstance(left, ArrayValue) and left.kind is Kind.BOOL:
            raise Unsupported("it raises an array of bools to a power")
        return elementwise.apply(b, ufuncs.OF_OPERATOR[action], [left, right])
    if isinstance(left, Scalar) and isinstance(right, Scalar):
        return _on_numbers(b, action, left, right)
    return _on_others(b, action, left, right)


def _on_others(b: Builder, action: Action, left: Value, right: Value) -> Value:
    match left, right:
        case TupleValue(), TupleValue() if action is operator.add:
            return TupleValue(left.items + right.items)
        case TupleValue(), TupleValue() if action in python_numbers.COMPARISONS:
            return _ordered(b, action, left, right)
        case TupleValue(), Scalar() if action is operator.mul and right.types == (int,):
            count = scalars.as_constant(b, right)
            if count * len(left.items) <= MAX_TUPLE_LENGTH:
                return TupleValue(left.items * count)
        case ListValue(), ListValue() if action is operator.add:
            joined = iteration.collect(b, left)
            iteration.extend(b, joined, right)
            return joined
        case ListValue(), Scalar() if action is operator.mul and right.types == (int,):
            repeated = lists.new(b, "repeated")
            count = scalars.as_index(b, right)
            control.loop(b, count, [], lambda _: iteration.extend(b, repeated, left))
            return repeated
        case Known(int(large)), Scalar(Const(Kind.I64, small), types) if types == (int,):
            if action is operator.sub:
                return known(large - small)  # as in 2**63 - 1
    raise Unsupported(f"it applies `{action.__name__}` to {left.describe()} and {right.describe()}")


def _equal_unless_numbers(b: Builder, left: Value, right: Value) -> Expr | None:
    """`==` where it gives Python's bool without comparing two numbers directly."""
    match left, right:
        case TupleValue(), TupleValue():
            if len(left.items) != len(right.items):
                return FALSE
            return all_of(same_item(b, x, y) for x, y in zip(left.items, right.items, strict=True))
        case Known(), Known():
            things = (left.object, right.object)
            if all(
                t is None or isinstance(t, str | int | np.dtype) or type(t) is type for t in things
            ):
                return TRUE if left.object == right.object else FALSE
    return None


def same_item(b: Builder, first: Value, second: Value) -> Expr:
    """Equality as containers test it. For them a NaN equals itself if it is the same object."""
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        both_nan = op("and", is_nan(first.expr), is_nan(second.expr))
        b.replay_unless(negate(both_nan), "NaN is compared inside a container")
    return truth(b, binary(b, operator.eq, first, second))


def _ordered(b: Builder, action: Action, left: TupleValue, right: TupleValue) -> Value:
    """What the first unequal items give, which is NumPy's bool if either of them is NumPy's."""
    result = known(action(len(left.items), len(right.items)))
    for x, y in reversed(list(zip(left.items, right.items, strict=False))):
        result = control.choose(b, same_item(b, x, y), result, binary(b, action, x, y))
    return result


def identical(b: Builder, left: Value, right: Value) -> Expr:
    for one, other in ((left, right), (right, left)):
        if other is NONE:
            return negate(one.present) if isinstance(one, Maybe) else TRUE if one is NONE else FALSE
        if isinstance(other, Scalar) and other.types == (bool,) and isinstance(one, Scalar):
            is_bool = any_of(has for has, n in scalars.alternatives(one) if n.type is bool)
            return op("and", is_bool, op("eq", truth(b, one), other.expr))
    match left, right:
        case Known(), Known() if not isinstance(left.object, str | int | np.dtype):
            return TRUE if left.object is right.object else FALSE
        case View(), View() if left.whole == right.whole == TRUE:
            return op("eq", left.base.owner, right.base.owner)
        case ListValue(), ListValue():
            return op("eq", left.owner, right.owner)
    raise Unsupported(f"it asks whether {left.describe()} is {right.describe()}")


def contains(b: Builder, container: Value, item: Value) -> Expr:
    if isinstance(container, TupleValue):
        return b.let(any_of(same_item(b, item, member) for member in container.items))
    match container, item:
        case Host(path, sample), Known(key) if type(sample) is dict and type(key) is str:
            b.inputs.guard(f"{key!r} {'in' if key in sample else 'not in'} {path}")
            b.inputs.shared_reads += 1
            return TRUE if key in sample else FALSE
    if not isinstance(item, Scalar) or (isinstance(container, ArrayValue) and container.ndim > 1):
        raise Unsupported(f"it looks for {item.describe()} in {container.describe()}")
    if isinstance(container, ArrayValue):
        return iteration.search(b, container, lambda m: truth(b, binary(b, operator.eq, m, item)))
    return iteration.search(b, container, lambda member: same_item(b, member, item))


def in_place(b: Builder, action: Action, target: Value, operand: Value) -> Value:
    """`target op= operand`: changes an array or list, and otherwise makes a new value."""
    target = scalars.present(b, target)
    if action is operator.matmul:
        raise Unsupported("`@=` is not compiled")
    if isinstance(target, View):
        return elementwise.apply_into(b, ufuncs.OF_OPERATOR[action], [target, operand], target)
    if isinstance(target, ListValue):
        if action is not operator.add or elementwise.is_array(operand):
            raise Unsupported(f"it applies `{action.__name__}` in place to a list")
        iteration.extend(b, target, operand)
        return target
    result = binary(b, action, target, operand)
    if isinstance(target, Masked):
        elementwise.require_same_kind(result, target.source.kind)
    return result
