"""Dispatch of subscripts and attribute access, on every kind of value."""

from __future__ import annotations

import array
import builtins
import itertools
import operator
import types
from abc import ABCMeta
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import op, plus, times
from autopar.analysis.lowering.containers import (
    classes,
    enums,
    list_methods,
    long_tuples,
    objects,
    strings,
)
from autopar.analysis.lowering.core import arrays, lists, registry, scalars
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.values import (
    Choice,
    Compound,
    Constant,
    Indexed,
    Method,
    PyObjectValue,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python import iteration
from autopar.analysis.source.functions import is_installed

_MAKES_IT_EMPTY: dict[type, tuple[object]] = {range: (0,), array.array: ("b",)}


def _read_past_end(_index: int, _length: int, container: type) -> None:
    _empty(container)[0]


def _empty(container: type) -> Any:
    return container(*_MAKES_IT_EMPTY.get(container, ()))


def _write_past_end(_index: int, _length: int, container: type) -> None:
    operator.setitem(_empty(container), 0, 0)


def _place(b: Builder, key: Value, length: Expr, action: Callable[..., None], kind: type) -> Expr:
    index = scalars.as_index(b, key)
    if b.scope.is_prelude:
        return index
    if kind is Iterable:
        b.replay_unless(op("within", b.op("wrap", index, length), length), "an index is too large")
    return indexing.position(b, index, length, action, known(kind))


def get_item(b: Builder, container: Value, key: Value) -> Value:
    container = b.input_objects.unboxed(container)
    match container, key:
        case ArrayValue(), _:
            return indexing.get(b, container, key)
        case Masked(), _:
            return indexing.get(b, arrays.gather(b, container), key)
        case TupleValue(items), SliceValue(start, stop, step):
            bounds = [scalars.as_constant(b, bound) for bound in (start, stop, step)]
            if all(bound is None or type(bound) is int for bound in bounds) and bounds[2] != 0:
                return TupleValue(items[slice(*bounds)])
        case TupleValue(items), Scalar(Const(_, int(index))) if scalars.is_integer(key):
            if -len(items) <= index < len(items):
                return items[index]
        case AnyList(), SliceValue() if container.python_type(b) is list:
            return iteration.collect(b, sliced(b, container, key))
        case AnyList(), SliceValue() if long_tuples.is_long(b, container):
            return long_tuples.sliced(b, container, key)
        case TupleValue() | AnyList() | RangeValue(), _:
            sequence = iteration.indexed(b, container)
            kind: type = range if isinstance(container, RangeValue) else tuple
            kind = container.python_type(b) if isinstance(container, AnyList) else kind
            length = b.op("max", sequence.length, 0)
            return sequence.item(_place(b, key, length, _read_past_end, kind))
        case Compound(), _:
            return container.get_item(b, key)
        case Constant(thing), _ if handler := registry.subscript_of(thing):
            return handler(b, key)
        case Constant() | Choice(), _ if strings.is_text(container):
            return strings.as_data(b, container).get_item(b, key)
        case PyObjectValue(), _ if item := classes.special(b, container, "__getitem__", key):
            return item
    raise PythonObject(f"it indexes {container.describe()} with {key.describe()}")


def sliced(b: Builder, container: AnyList, key: SliceValue) -> Indexed:
    items = lists.indexed(b, container)
    start, step, count = indexing.slice_of(b, key, items.length)
    return Indexed(count, lambda k: items.item(plus(start, times(k, step))), items.lists)


def slice_to_iterate(b: Builder, container: Value, key: Value) -> Value:
    """A slice that only a loop sees. Of a list that the region never changes, it is no copy."""
    unboxed = b.input_objects.unboxed(container)
    is_list = isinstance(unboxed, AnyList) and unboxed.python_type(b) in (list, tuple)
    if (
        not (is_list and isinstance(key, SliceValue))
        or ("copies", b.span.route) in b.inference.facts
    ):
        return get_item(b, container, key)
    assert isinstance(unboxed, AnyList)
    b.input_objects.unless_unchanged(unboxed, ("copies", b.span.route))
    return sliced(b, unboxed, key)


def set_item(b: Builder, container: Value, key: Value, value: Value) -> None:
    container = b.input_objects.unboxed(container)
    if isinstance(container, View):
        indexing.put(b, container, key, value)
    elif isinstance(container, AnyList) and isinstance(key, SliceValue):
        list_methods.set_slice(b, list_methods.as_list(b, container), key, value)
    elif isinstance(container, AnyList) and hasattr(container.python_type(b), "__setitem__"):
        length, kind = lists.length(b, container), container.python_type(b)
        lists.put(b, container, _place(b, key, length, _write_past_end, kind), value)
    elif isinstance(container, Compound):
        container.set_item(b, key, value)
    elif not classes.special(b, container, "__setitem__", key, value):
        raise PythonObject(f"it assigns to an item of {container.describe()}")


def lies_in(b: Builder, item: View, container: Value) -> bool:
    """Whether an array that a subscript gave is the container's own memory, not a copy."""
    if isinstance(container, View):
        return item.base == container.base
    unboxed = b.input_objects.unboxed(container)
    return isinstance(unboxed, AnyList) and unboxed.python_type(b) is list


def delete_item(b: Builder, container: Value, key: Value) -> None:
    container = b.input_objects.unboxed(container)
    if isinstance(container, AnyList):
        list_methods.delete(b, container, key)
    elif isinstance(container, Compound):
        container.delete_item(b, key)
    else:
        raise PythonObject(f"it deletes an item of {container.describe()}")


def get_attribute(b: Builder, owner: Value, name: str) -> Value:
    owner = scalars.present(b, owner)
    # The other fields of an input named tuple need not be looked at.
    if not (
        isinstance(owner, PyObjectValue) and name in getattr(type(owner.sample), "_fields", ())
    ):
        owner = b.input_objects.unboxed(owner)
    if strings.is_text(owner) and (strings.StringValue, name) in registry.METHODS:
        owner = strings.operand(b, owner)
    if isinstance(owner, Masked) and not registry.member(registry.METHODS, owner, name):
        owner = arrays.gather(b, owner)
    if handler := registry.member(registry.ATTRIBUTES, owner, name):
        return handler(b, owner)
    is_lacking = isinstance(owner, AnyList) and not hasattr(owner.python_type(b), name)
    is_replaced = isinstance(owner, TupleValue) and classes.overrides(owner.kind, name)
    if registry.member(registry.METHODS, owner, name) and not (is_lacking or is_replaced):
        return Method(owner, name)
    match owner:
        case Constant(types.ModuleType() as module):
            assigned = b.input_objects.globals.assigned(vars(module), name)
            return assigned or b.inputs.module_attribute(module, name)
        case Constant(np.ufunc() as ufunc) if (ufunc, name) in registry.FUNCTIONS:
            return Constant((ufunc, name))
        case Constant(itertools.chain) if name == "from_iterable":
            return Constant(itertools.chain.from_iterable)
        case Constant(builtins.dict) if name == "fromkeys":
            return Constant(dict.fromkeys)
        case Constant(builtins.str) if name == "maketrans":
            return Constant(str.maketrans)
        case Constant(np.dtype() as dtype) if name in ("type", "itemsize", "kind"):
            return known(getattr(dtype, name))
        case Constant(np.finfo() as limits) if name in ("eps", "tiny", "max", "min", "resolution"):
            return known(getattr(limits, name))
        case Constant(kind) if enums.members_of(kind):
            return enums.of_class(kind, name)
        case Constant(kind) if type(kind) in (type, ABCMeta) and _is_its_own(kind, name):
            return classes.member(b, kind, None, name)
        case TupleValue():
            return objects.tuple_attribute(b, owner, name)
        case Compound():
            return owner.attribute(b, name)
        case PyObjectValue():
            return objects.pyobject_attribute(b, owner, name)
    raise PythonObject(f"`.{name}` of {owner.describe()} is not compiled")


def _is_its_own(kind: type, name: str) -> bool:
    """Whether a class's attribute is not its metaclass's."""
    is_method = type(class_attribute(kind, name, None)) is types.FunctionType
    return not hasattr(type(kind), name) or (is_method and name == "__init__")


def _is_users_module(thing: object) -> bool:
    file = vars(thing).get("__file__") if type(thing) is types.ModuleType else None
    return isinstance(file, str) and not is_installed(file)


def set_attribute(b: Builder, owner: Value, name: str, value: Value) -> None:
    owner = b.input_objects.unboxed(owner)
    if isinstance(owner, Compound):
        owner.set_attribute(b, name, value)
    elif isinstance(owner, PyObjectValue):
        objects.set_pyobject_attribute(b, owner, name, value)
    elif isinstance(owner, Constant) and _is_users_module(owner.object) and name[:2] != "__":
        b.input_objects.globals.assign(vars(owner.object), name, value)
    else:
        raise PythonObject(f"it assigns to `.{name}` of {owner.describe()}")
