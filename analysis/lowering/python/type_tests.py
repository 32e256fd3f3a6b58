"""Constant folding of `isinstance`, `type`, `hasattr` and `callable`, by the types of a region."""

from __future__ import annotations

import abc
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, any_of, negate, op
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.containers.classes import Instance
from autopar.analysis.lowering.containers.objects import Object
from autopar.analysis.lowering.containers.strings import StringValue
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList, ListValue
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    UNBOUND,
    Choice,
    Closure,
    Constant,
    Formatted,
    OptionalValue,
    PyObjectValue,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
    python_bool,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim
from autopar.analysis.lowering.heap.references import Reference

_TYPES: dict[type[Value], type] = {
    ArrayValue: np.ndarray,
    Masked: np.ndarray,
    ZeroDim: np.ndarray,
    RangeValue: range,
    SliceValue: slice,
    Formatted: str,
    Choice: str,
    Closure: types.FunctionType,
}


def _possible_types(b: Builder, value: Value) -> list[tuple[Expr, type]]:
    """Each type that the value may have, with the condition under which it has it."""
    match value:
        case Scalar():
            return [(has_it, number.type) for has_it, number in scalars.alternatives(value)]
        case OptionalValue(present, inner):
            options = [(op("and", present, c), kind) for c, kind in _possible_types(b, inner)]
            return [*options, (negate(present), type(None))]
        case Constant(thing) if type(thing) is not tuple:
            return [(TRUE, type(thing))]
        case PyObjectValue(_, sample) if sample.__class__ is type(sample):
            return [(TRUE, type(sample))]
        case TupleValue(_, kind) | StringValue(_, kind):
            return [(TRUE, kind)]
        case Instance():
            return value.possible_types(b)
        case AnyList() if value.python_type(b) is not Iterable:
            return [(TRUE, value.python_type(b))]
    for sort, kind in _TYPES.items():
        if isinstance(value, sort):
            return [(TRUE, kind)]
    raise PythonObject(f"it asks for the type of {value.describe()}")


def _classes(b: Builder, value: Value) -> list[type]:
    if isinstance(value, TupleValue):
        return [kind for item in value.items for kind in _classes(b, item)]
    thing: Any = value.object if isinstance(value, Constant) else getattr(value, "sample", None)
    if isinstance(value, PyObjectValue) and isinstance(thing, types.UnionType):
        b.inputs.guard(f"{value.path} == {b.inputs.constant(thing)}")
    kinds = list(thing.__args__) if isinstance(thing, types.UnionType) else [thing]
    if not all(type(kind) in (type, abc.ABCMeta) for kind in kinds):
        raise PythonObject(f"it tests for {value.describe()}, which has rules of its own")
    return kinds


def union(left: Value, right: Value) -> Value | None:
    """`int | float`, if that is what the operands are."""
    things = [value.object for value in (left, right) if isinstance(value, Constant)]
    are_types = all(t is None or isinstance(t, type | types.UnionType) for t in things)
    return (
        Constant(things[0] | things[1]) if len(things) == 2 and are_types and any(things) else None
    )


def is_instance(b: Builder, value: Value, kinds: Value) -> Expr:
    wanted = tuple(_classes(b, kinds))
    return b.let(any_of(c for c, kind in _possible_types(b, value) if _is_among(b, kind, wanted)))


def _is_among(b: Builder, kind: type, wanted: tuple[type, ...]) -> bool:
    answer = issubclass(kind, wanted)
    if abc.ABCMeta in map(type, wanted):  # it may yet be registered, or not be in a later process
        b.inputs.guard(f"{b.inputs.call_source(issubclass, kind, wanted)} is {answer}")
    return answer


@function(isinstance)
def _isinstance(b: Builder, value: Value, kinds: Value, /) -> Value:
    return python_bool(is_instance(b, value, kinds))


@function(type)
def _type(b: Builder, value: Value, /) -> Value:
    (_, kind), *others = _possible_types(b, value)
    if others:
        raise PythonObject(f"it takes the type of {value.describe()}")
    return known(kind)


@function(hasattr)
def _hasattr(b: Builder, value: Value, name: Value, /) -> Value:
    value = scalars.present(b, value)
    text = name.object if isinstance(name, Constant) else None
    if not (type(text) is str and classes.classes_of(b, value)):
        raise PythonObject(f"it asks whether {value.describe()} has an attribute")
    if isinstance(value, Reference):
        return value.by_class(b, lambda one: python_bool(_has(b, one, text)))
    return python_bool(_has(b, value, text))


def _has(b: Builder, value: Value, name: str) -> Expr:
    (kind,) = classes.classes_of(b, value)
    member = class_attribute(kind, name, UNBOUND)
    if type(member) is not types.FunctionType and not classes.is_field(kind, name):
        raise PythonObject(f"`.{name}` of a {kind.__name__} is computed by its class")
    classes.guard_presence(b, kind, name)
    if member is not UNBOUND and not isinstance(member, types.MemberDescriptorType):
        return TRUE
    if isinstance(value, Reference):
        return b.heap.has(value.tables[0], name, value.row)
    if isinstance(value, Object):
        b.heap.require_only(value)
        return TRUE if name in value.names else FALSE
    b.heap.wish_for_rows(value)
    raise PythonObject(f"it asks whether {value.describe()} has `{name}`")


@function(callable)
def _callable(b: Builder, value: Value, /) -> Value:
    return _isinstance(b, value, Constant(Callable))


@function(np.isscalar)
def _isscalar(b: Builder, element: Value) -> Value:
    if not isinstance(element, Scalar | ArrayValue | ZeroDim | ListValue | TupleValue):
        raise PythonObject(f"it asks whether {element.describe()} is a scalar")
    return known(isinstance(element, Scalar))
