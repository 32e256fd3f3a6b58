"""Subscripts and attributes, on every kind of value."""

from __future__ import annotations

import itertools
import operator
import types

import numpy as np

from autopar.analysis.algebra import plus, times
from autopar.analysis.ir import Const
from autopar.analysis.lowering import arrays, indexing, iteration, library, lists, scalars
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.values import (
    ArrayValue,
    DictValue,
    Host,
    Indexed,
    Known,
    ListValue,
    Masked,
    Method,
    RangeValue,
    Scalar,
    SliceValue,
    Table,
    TupleValue,
    Unsupported,
    Value,
    View,
    known,
)

_CONTAINER_TYPES = {TupleValue: tuple, ListValue: list, RangeValue: range}
_PLAIN_KEYS = (str, int)


def _read_past_end(_index: int, _length: int, container: type) -> None:
    (range(0) if container is range else container())[0]


def _write_past_end(_index: int, _length: int) -> None:
    operator.setitem([0], 1, 0)


def get_item(b: Builder, container: Value, key: Value) -> Value:
    container = scalars.present(b, container)
    if isinstance(container, Host) and type(container.sample) in (list, tuple):
        container = b.inputs.table(container)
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
        case ListValue() | Table(), SliceValue() if _container_type(container) is list:
            return _sliced(b, container, key)
        case TupleValue() | ListValue() | Table() | RangeValue(), _:
            sequence = iteration.indexed(b, container)
            length = b.op("max", sequence.length, 0)
            kind = known(_container_type(container))
            place = indexing.position(b, scalars.as_index(b, key), length, _read_past_end, kind)
            return sequence.item(place)
        case DictValue(fields), Known(str(name)) if name in fields:
            return fields[name]
        case Host(path, sample), _ if type(sample) is dict:
            name = scalars.as_constant(b, key)
            if type(name) in _PLAIN_KEYS and name in sample:
                return b.inputs.fetch(f"{path}[{name!r}]", sample[name], "item")
    raise Unsupported(f"it indexes {container.describe()} with {key.describe()}")


def _container_type(container: Value) -> type:
    return container.types[0] if isinstance(container, Table) else _CONTAINER_TYPES[type(container)]


def _sliced(b: Builder, container: Value, key: SliceValue) -> Value:
    items = iteration.indexed(b, container)
    start, step, count = indexing.slice_of(b, key, items.length)
    return iteration.collect(b, Indexed(count, lambda k: items.item(plus(start, times(k, step)))))


def set_item(b: Builder, container: Value, key: Value, value: Value) -> None:
    container = scalars.present(b, container)
    if isinstance(container, View):
        indexing.put(b, container, key, value)
    elif isinstance(container, ListValue) and not isinstance(key, SliceValue):
        length = lists.length(b, container)
        place = indexing.position(b, scalars.as_index(b, key), length, _write_past_end)
        lists.put(b, container, place, value, length)
    else:
        raise Unsupported(f"it assigns to an item of {container.describe()}")


def get_attribute(b: Builder, owner: Value, name: str) -> Value:
    owner = scalars.present(b, owner)
    if handler := library.member(library.ATTRIBUTES, owner, name):
        return handler(b, owner)
    if library.member(library.METHODS, owner, name):
        return Method(owner, name)
    match owner:
        case Known(types.ModuleType() as module):
            return b.inputs.module_attribute(module, name)
        case Known(np.ufunc() as ufunc) if (ufunc, name) in library.FUNCTIONS:
            return Known((ufunc, name))
        case Known(itertools.chain) if name == "from_iterable":
            return Known(itertools.chain.from_iterable)
        case Known(np.dtype() as dtype) if name in ("type", "itemsize", "kind"):
            return known(getattr(dtype, name))
        case Host(_, sample) if (type(sample), name) in ((list, "append"), (dict, "get")):
            return Method(owner, name)
        case Host():
            value, is_getter = b.inputs.attribute(owner, name)
            return b.call(value, [owner], {}) if is_getter else value
    raise Unsupported(f"`.{name}` of {owner.describe()} is not compiled")


def call_host_method(b: Builder, method: Method, *arguments: Value) -> Value:
    owner = method.receiver
    assert isinstance(owner, Host)
    if method.name == "append" and len(arguments) == 1:
        lists.append(b, lists.extension_of(b, owner), arguments[0])
        return known(None)
    key = scalars.as_constant(b, arguments[0]) if len(arguments) in (1, 2) else None
    if method.name != "get" or type(key) not in _PLAIN_KEYS:
        raise Unsupported(f"this form of `{method.name}` is not compiled")
    if key in owner.sample:
        return get_item(b, owner, arguments[0])
    b.inputs.guard(f"{key!r} not in {owner.path}")
    b.inputs.shared_reads += 1
    return arguments[1] if arguments[1:] else known(None)
