"""Lowering of `copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

import copy
import copyreg

import numpy as np

from autopar.analysis.ir.algebra import is_nan, negate
from autopar.analysis.lowering.containers import classes, enums, objects, strings
from autopar.analysis.lowering.core import control, variables
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import OpaqueCall, PythonObject
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Constant,
    Method,
    OptionalValue,
    Scalar,
    TupleValue,
    Value,
)
from autopar.analysis.lowering.heap.references import Reference
from autopar.analysis.lowering.python import iteration, operators

_INHERITED = ("__reduce_ex__", "__reduce__", "__getstate__")
_UNDEFINED = ("__setstate__", "__getnewargs__", "__getnewargs_ex__")


@function(copy.copy)
def _copy(b: Builder, x: Value) -> Value:
    if isinstance(maybe := x, OptionalValue):
        return control.branch(b, maybe.present, lambda: _copy(b, maybe.value), lambda: NONE)
    x = b.input_objects.unboxed(x)
    if isinstance(x, ArrayValue | Masked):
        return _copied_array(b, x)
    if _is_list(b, x):
        return b.call(Method(x, "copy"), [], {})
    if (isinstance(x, TupleValue) and x.kind is tuple) or _is_atomic(b, x):
        return x
    if isinstance(x, Reference) and len(x.tables) > 1:
        return x.by_class(b, lambda one: _copy(b, one))
    return classes.special(b, x, "__copy__") or objects.made(b, *_state_of(b, x, "__copy__"))


@function(copy.deepcopy)
def _deepcopy(b: Builder, x: Value) -> Value:
    return _deep(b, x, [], ())


def _deep(b: Builder, x: Value, met: list[Value], around: tuple[type, ...]) -> Value:
    """`met` gains what is copied. CPython copies a part only once, however it is reached."""
    if _is_atomic(b, x):
        return x
    x = b.input_objects.unboxed(x)
    if isinstance(x, ArrayValue | Masked):
        if any(isinstance(other, ArrayValue | Masked) for other in met):
            raise OpaqueCall("`copy.deepcopy` is not compiled for several arrays")
        met.append(x)
        return _copied_array(b, x)
    if _is_list(b, x):
        _require_new(b, x, [other for other in met if _is_list(b, other)])
        met.append(x)

        def require_atomic(item: Value) -> None:
            if not _is_atomic(b, item):
                raise OpaqueCall(f"`copy.deepcopy` of a list that holds {item.describe()}")

        iteration.each(b, x, require_atomic)
        return _copy(b, x)
    kind, state = _state_of(b, x, "__deepcopy__")
    if kind in around:
        raise OpaqueCall(f"`copy.deepcopy` of a {kind.__name__} that leads to another")
    _require_new(b, x, [other for other in met if classes.class_of(b, other) is kind])
    met.append(x)
    copies = {name: _deep(b, part, met, (*around, kind)) for name, part in state.items()}
    return objects.made(b, kind, copies)


def _require_new(b: Builder, value: Value, others: list[Value]) -> None:
    for other in others:
        is_same = operators.identical(b, value, other)
        b.replay_unless(negate(is_same), "`copy.deepcopy` meets a part twice")


def _copied_array(b: Builder, array: Value) -> Value:
    return variables.storable(b, b.call(Constant(np.copy), [array], {}), "copy")


def _is_list(b: Builder, value: Value) -> bool:
    return isinstance(value, AnyList) and value.python_type(b) is list


def _is_atomic(b: Builder, value: Value) -> bool:
    """Whether it is its own deep copy."""
    if isinstance(maybe := value, OptionalValue):
        with b.only_if(maybe.present):
            return _is_atomic(b, maybe.value)
    value = b.input_objects.unboxed(value)
    if isinstance(value, TupleValue):
        return value.kind is tuple and all(_is_atomic(b, item) for item in value.items)
    if isinstance(value, Scalar) and any(issubclass(kind, np.generic) for kind in value.types):
        # NumPy makes a new one, which only a NaN in a container could tell from the old.
        b.replay_unless(negate(is_nan(value.expr)), "a NaN of NumPy's is copied")
    return value is NONE or isinstance(value, Scalar | enums.Member) or strings.is_text(value)


def _state_of(b: Builder, thing: Value, hook: str) -> tuple[type, dict[str, Value]]:
    """The class and the attributes of an instance that is copied in the default way."""
    kind = classes.class_of(b, thing)
    if not (kind and objects.is_ordinary(kind) and _has_no_hooks(b, kind, hook)):
        raise OpaqueCall(f"the `copy` module is not compiled for {thing.describe()}")
    if isinstance(thing, objects.Object):
        b.heap.require_only(thing)
        return kind, thing.items
    if isinstance(thing, Reference):
        return kind, b.heap.whole_row(thing.tables[0], thing.row)
    b.heap.wish_for_rows(thing)
    raise PythonObject(f"it copies {thing.describe()}")


def _has_no_hooks(b: Builder, kind: type, hook: str) -> bool:
    inputs, is_registered = b.inputs, kind in copyreg.dispatch_table
    table = f"{inputs.constant(copyreg)}.dispatch_table"
    inputs.guard(f"({inputs.constant(kind)} in {table}) is {is_registered}")
    return (
        not is_registered
        and all(classes.defines(b, kind, name, vars(object)[name]) for name in _INHERITED)
        and all(classes.defines(b, kind, name, UNBOUND) for name in (hook, *_UNDEFINED))
    )
