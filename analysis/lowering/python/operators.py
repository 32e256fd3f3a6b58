"""Operator dispatch: Python's operators and truth tests, on every kind of value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, all_of, any_of, cast, is_nan, negate, op
from autopar.analysis.ir.types import PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.containers import classes, enums
from autopar.analysis.lowering.core import control, registry, scalars
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_TUPLE_LENGTH
from autopar.analysis.lowering.core.list_values import AnyList, ListValue
from autopar.analysis.lowering.core.refusals import (
    BigInteger,
    ContainerUse,
    NumpyForm,
    PythonObject,
)
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    NONE,
    Choice,
    Closure,
    Compound,
    Constant,
    OptionalValue,
    PyObjectValue,
    RangeValue,
    Record,
    Scalar,
    TupleValue,
    Value,
    known,
    python_bool,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim
from autopar.analysis.lowering.numpy import elementwise, products, temporaries, ufuncs
from autopar.analysis.lowering.python import iteration, python_numbers

Action = Callable[..., Any]
_AnyArray = ArrayValue | Masked | ZeroDim
_INT64_AND_EITHER = {(np.int64,), (int, np.int64)}
_EQUALITIES = (operator.eq, operator.ne)
# What NumPy's `**` on an array does in place of `np.power`.
_POWER_SHORTCUTS = {known(2): np.square, known(-1): np.reciprocal, known(0.5): np.sqrt}
_LARGEST_FOLDED_EXPONENT = 1024
TIE = "tuples tie until they come to objects"


def truth(b: Builder, value: Value) -> Expr:
    value = value if isinstance(value, OptionalValue) else b.input_objects.polled(value)
    match value:
        case Scalar():
            return b.let(cast(value.expr, ScalarType.BOOL))
        case OptionalValue() if isinstance(value.value, Scalar | TupleValue):
            return op("and", value.present, truth(b, value.value))
        case OptionalValue(present, inner):
            is_true = control.branch(
                b, present, lambda: python_bool(truth(b, inner)), lambda: known(False)
            )
            return scalars.as_scalar(b, is_true).expr
        case Constant() if value is NONE or isinstance(value.object, str | int):
            return TRUE if value.object else FALSE
        case TupleValue():
            return TRUE if value.items else FALSE
        case ListValue() | RangeValue() | Choice():
            return op("lt", 0, iteration.length(b, value))
        case Compound():
            return value.truth(b)
        case PyObjectValue() if found := classes.truth(b, value):
            return found
        case Closure():
            return TRUE
    raise PythonObject(f"it tests the truth of {value.describe()}")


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
            raise PythonObject(f"`{action.__name__}` is not defined on {described}")
        if result_type not in PYTHON_KINDS:
            return ufuncs.on_scalars(b, ufuncs.OF_OPERATOR[action], *each, is_operator=True)
        if len(each) == 1:
            return python_numbers.unary(b, action, *each)
        return python_numbers.binary(b, action, *each)

    if all(n.tag is None for n in numbers) and _result_type(action, tuple(n.type for n in numbers)):
        folded = _folded(action, numbers)
        if folded:
            return folded
    # Beside an int64, an int acts as one. A check for each type would make a loop carry the tag.
    if action in (operator.add, operator.sub) and {n.types for n in numbers} == _INT64_AND_EITHER:
        return compute(*(Scalar(number.expr, (np.int64,)) for number in numbers))
    return scalars.for_each_type(b, compute, *numbers)


def unary(b: Builder, action: Action, value: Value) -> Value:
    if elementwise.is_array(value) or isinstance(value, ZeroDim):
        return elementwise.apply(b, ufuncs.OF_OPERATOR[action], [value])
    defined = classes.special(b, scalars.present(b, value), classes.special_name(action))
    if not defined and isinstance(unboxed := b.input_objects.unboxed(value), Compound):
        defined = unboxed.operated(b, action)
    return defined or _on_numbers(b, action, scalars.as_scalar(b, value))


def binary(b: Builder, action: Action, left: Value, right: Value) -> Value:
    if action in _EQUALITIES and not (elementwise.is_array(left) or elementwise.is_array(right)):
        is_identity = classes.compares_by_identity(b, left, right)
        equal = identical(b, left, right) if is_identity else _equal_unless_numbers(b, left, right)
        if equal:
            return python_bool(equal if action is operator.eq else negate(equal))
    left, right = enums.as_operands(b, action, scalars.present(b, left), scalars.present(b, right))
    if defined := classes.operate(b, action, left, right):
        return defined
    if action is operator.matmul:
        return products.matmul(b, left, right)
    if isinstance(left, _AnyArray) or isinstance(right, _AnyArray):
        has_bools = isinstance(left, ArrayValue | ZeroDim) and left.kind is ScalarType.BOOL
        if action is operator.pow and has_bools:
            raise NumpyForm("it raises an array of bools to a power")
        result = elementwise.apply(b, *_as_a_ufunc(action, left, right))
        return temporaries.in_reused_order(b, action, left, right, result)
    if isinstance(left, Scalar) and isinstance(right, Scalar):
        return _on_numbers(b, action, left, right)
    return _on_others(b, action, left, right)


def _as_a_ufunc(action: Action, left: Value, right: Value) -> tuple[np.ufunc, list[Value]]:
    is_complex = isinstance(left, ArrayValue | Masked) and elementwise.kind_of(left).is_complex
    is_power = action is operator.pow and is_complex and isinstance(right, Scalar)
    if is_power and right in _POWER_SHORTCUTS:
        return _POWER_SHORTCUTS[right], [left]
    return ufuncs.OF_OPERATOR[action], [left, right]


def _on_others(b: Builder, action: Action, left: Value, right: Value) -> Value:
    left, right = b.input_objects.unboxed(left), b.input_objects.unboxed(right)
    for rule in registry.OPERATORS:
        if result := rule(b, action, left, right):
            return result
    match left, right:
        case TupleValue(), TupleValue() if action in _EQUALITIES:
            return binary(b, action, left, right)
        case TupleValue(), TupleValue() if action is operator.add:
            return TupleValue(left.items + right.items)
        case TupleValue(), TupleValue() if action in python_numbers.COMPARISONS:
            return _ordered(b, action, left, right)
        case TupleValue(), Scalar() if action is operator.mul and right.types == (int,):
            count = scalars.as_constant(b, right)
            if count * len(left.items) <= MAX_TUPLE_LENGTH:
                return TupleValue(left.items * count)
        case Constant(int(large)), Scalar(Const(ScalarType.I64, small), types) if types == (int,):
            if action is operator.sub:
                return known(large - small)  # as in 2**63 - 1
    if any(isinstance(each, PyObjectValue) and type(each.sample) is int for each in (left, right)):
        raise BigInteger("an integer has outgrown 64 bits")
    raise PythonObject(
        f"it applies `{action.__name__}` to {left.describe()} and {right.describe()}"
    )


def _equal_unless_numbers(b: Builder, left: Value, right: Value) -> Expr | None:
    """`==` where it gives Python's bool without comparing two numbers directly."""
    match left, right:
        case TupleValue(), TupleValue():
            if len(left.items) != len(right.items):
                return FALSE
            return all_of(same_item(b, x, y) for x, y in zip(left.items, right.items, strict=True))
        case Constant(), Constant():
            things = (left.object, right.object)
            if all(
                t is None or isinstance(t, str | int | np.dtype) or type(t) is type for t in things
            ):
                return TRUE if left.object == right.object else FALSE
    return None


def same_item(b: Builder, first: Value, second: Value) -> Expr:
    """Equality as containers test it. For them a NaN equals itself if it is the same object."""
    first, second = enums.as_operands(b, operator.eq, first, second)
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        both_nan = op("and", is_nan(first.expr), is_nan(second.expr))
        b.replay_unless(negate(both_nan), "NaN is compared inside a container")
    elif classes.compares_by_identity(b, first, second):
        return identical(b, first, second)
    elif classes.classes_of(b, b.input_objects.unboxed(first)):
        raise ContainerUse(f"a container compares {first.describe()} with another")
    elif isinstance(item := b.input_objects.unboxed(first), Compound):
        b.replay_unless(negate(item.is_like_nan()), "NaN is compared inside a container")
    return truth(b, binary(b, operator.eq, first, second))


def _ordered(b: Builder, action: Action, left: TupleValue, right: TupleValue) -> Value:
    """What the first unequal items give, which is NumPy's bool if either of them is NumPy's."""
    if not all(isinstance(item, Scalar) for item in (*left.items, *right.items)):
        return _ordered_lazily(b, action, left.items, right.items)
    result = known(action(len(left.items), len(right.items)))
    for x, y in reversed(list(zip(left.items, right.items, strict=False))):
        result = control.choose(b, same_item(b, x, y), result, binary(b, action, x, y))
    return result


def is_unordered(b: Builder, item: Value) -> bool:
    """Whether CPython must take over when the order of two tuples comes down to such items."""
    item = b.input_objects.unboxed(item)
    is_tuple = isinstance(item, AnyList) and item.python_type(b) is tuple
    return isinstance(item, classes.Instance | AnyList | Record) and not is_tuple


def _ordered_lazily(
    b: Builder, action: Action, left: Sequence[Value], right: Sequence[Value]
) -> Value:
    """Items after the first often cannot be compared, and are never meant to be."""
    if not (left and right):
        return known(action(len(left), len(right)))

    def rest() -> Value:
        if left[1:] and is_unordered(b, left[1]):
            b.replay_unless(FALSE, TIE)
            raise PathEnded
        return _ordered_lazily(b, action, left[1:], right[1:])

    decide = partial(binary, b, action, left[0], right[0])
    return control.branch(b, same_item(b, left[0], right[0]), rest, decide)


def identical(b: Builder, left: Value, right: Value) -> Expr:
    for one, other in ((left, right), (right, left)):
        if other is NONE:
            return (
                negate(one.present)
                if isinstance(one, OptionalValue)
                else TRUE
                if one is NONE
                else FALSE
            )
        if isinstance(other, Scalar) and other.types == (bool,) and isinstance(one, Scalar):
            is_bool = any_of(has for has, n in scalars.alternatives(one) if n.type is bool)
            return op("and", is_bool, op("eq", truth(b, one), other.expr))
    if isinstance(right, OptionalValue):
        left, right = right, left
    if isinstance(maybe := left, OptionalValue):
        is_same = control.branch(
            b,
            maybe.present,
            lambda: python_bool(identical(b, maybe.value, right)),
            lambda: python_bool(identical(b, NONE, right)),
        )
        return scalars.as_scalar(b, is_same).expr
    left, right = b.input_objects.copy_if_any(left), b.input_objects.copy_if_any(right)
    if found := b.heap.are_identical(left, right):
        return found
    if classes.class_of(b, left) and classes.class_of(b, right):
        return op("eq", classes.identity(b, left), classes.identity(b, right))
    match left, right:
        case Constant(), Constant() if not isinstance(left.object, str | int | np.dtype):
            return TRUE if left.object is right.object else FALSE
        case View(), View() if left.whole == right.whole == TRUE:
            return op("eq", left.base.owner, right.base.owner)
        case ListValue(), ListValue():
            return op("eq", left.owner, right.owner)
    raise PythonObject(f"it asks whether {left.describe()} is {right.describe()}")


def contains(b: Builder, container: Value, item: Value) -> Expr:
    container = b.input_objects.polled(container)
    if isinstance(container, TupleValue):
        return b.let(any_of(same_item(b, item, member) for member in container.items))
    is_text = isinstance(container, Constant) and type(container.object) in (str, bytes)
    if is_text or isinstance(container, Choice):
        return truth(b, _on_others(b, operator.contains, container, item))
    if isinstance(container, Compound) and not isinstance(container, AnyList):
        return container.contains(b, item)
    if isinstance(container, ArrayValue) and (container.ndim > 1 or not isinstance(item, Scalar)):
        raise PythonObject(f"it looks for {item.describe()} in {container.describe()}")
    if isinstance(container, ArrayValue):
        return iteration.search(b, container, lambda m: truth(b, binary(b, operator.eq, m, item)))
    if isinstance(container, PyObjectValue) and classes.has_method(b, container, "__contains__"):
        raise PythonObject(f"it looks for {item.describe()} in {container.describe()}")
    return iteration.search(b, container, lambda member: same_item(b, member, item))


def in_place(b: Builder, action: Action, target: Value, operand: Value) -> Value:
    """`target op= operand`: changes an array or list, and otherwise makes a new value."""
    target = scalars.present(b, target)
    if action is operator.matmul:
        raise NumpyForm("`@=` is not compiled")
    if isinstance(target, View):
        return elementwise.apply_into(b, *_as_a_ufunc(action, target, operand), target)
    if defined := classes.special(b, target, classes.special_name(action, "i"), operand):
        return defined
    unboxed = b.input_objects.unboxed(target)
    if isinstance(unboxed, AnyList) and unboxed.python_type(b) is not tuple:
        if action is not operator.add or elementwise.is_array(operand):
            raise ContainerUse(f"it applies `{action.__name__}` in place to a list")
        iteration.extend(b, unboxed, operand)
        return target
    if isinstance(unboxed, Compound) and unboxed.is_immutable:
        return binary(b, action, target, operand)
    if isinstance(unboxed, Compound) and unboxed.changes_in_place:
        if unboxed.updated(b, action, operand):
            return target
        raise ContainerUse(f"it applies `{action.__name__}` in place to {unboxed.describe()}")
    if isinstance(unboxed, Compound | PyObjectValue) and classes.has_method(
        b, unboxed, classes.special_name(action, "i")
    ):
        raise PythonObject(f"it applies `{action.__name__}` in place to {target.describe()}")
    result = binary(b, action, target, operand)
    if isinstance(target, Masked):
        elementwise.require_same_kind(result, target.source.kind)
    return result
