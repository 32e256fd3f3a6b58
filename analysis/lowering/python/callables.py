"""First-class functions: `functools.partial`, the `operator` module and callable objects."""

from __future__ import annotations

import functools
import inspect
import operator
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, FunctionType
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.algebra import negate
from autopar.analysis.lowering.containers import classes, dicts
from autopar.analysis.lowering.core import scalars, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import FUNCTIONS, function
from autopar.analysis.lowering.core.values import (
    Bound,
    Constant,
    OptionalValue,
    PyObjectValue,
    TupleValue,
    Value,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.python import operators, subscripts

_MOST_KEYWORDS = 64
_BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift"
# By the type of a callable object: what gives its `Adapter`.
WRAPPERS: dict[type, Callable[[Builder, PyObjectValue], Value]] = {}


@dataclass(frozen=True, eq=False)
class Adapter(Value):
    """A function that lowers its own calls."""

    lower: Callable[[Sequence[Value], Mapping[str, Value], bool], Value]

    def describe(self) -> str:
        return "a function made here"


def unwrapped(b: Builder, callee: Value) -> Value:
    """What calling an input object comes down to; anything else is returned as it is."""
    if isinstance(callee, OptionalValue) and isinstance(callee.value, classes.Instance):
        callee = scalars.present(b, callee)
    if isinstance(callee, classes.Instance):
        return classes.special_method(b, callee, "__call__") or callee
    if not isinstance(callee, PyObjectValue):
        return callee
    path, sample, fetch = callee.path, callee.sample, b.inputs.fetch
    if type(sample) is functools.partial:
        arguments = fetch(f"{path}.args", sample.args, "argument")
        keywords = keywords_in(b, fetch(f"{path}.keywords", sample.keywords, "keywords"))
        if isinstance(arguments, TupleValue) and not any(map(_is_placeholder, sample.args)):
            inner = fetch(f"{path}.func", sample.func, "function")
            return _partial(b, inner, *arguments.items, **keywords)
    if type(sample) in (operator.itemgetter, operator.attrgetter):
        keys = fetch(f"{path}.__reduce__()[1]", sample.__reduce__()[1], "key")
        if isinstance(keys, TupleValue):
            return FUNCTIONS[type(sample)](b, *keys.items)
    if type(sample) is BuiltinMethodType and type(sample.__self__) in (list, dict, set, deque):
        b.inputs.guard(f"{path}.__name__ == {sample.__name__!r}")
        receiver = fetch(f"{path}.__self__", sample.__self__, "items")
        return subscripts.get_attribute(b, receiver, sample.__name__)
    if adapter := WRAPPERS.get(type(sample)):
        return adapter(b, callee)
    method = inspect.getattr_static(type(sample), "__call__", None)
    if type(method) is FunctionType:
        return Bound(fetch(f"type({path}).__call__", method, "__call__"), callee)
    return callee


def _is_placeholder(argument: object) -> bool:
    return argument is getattr(functools, "Placeholder", _is_placeholder)


def keywords_in(b: Builder, mapping: Value) -> dict[str, Value]:
    """What `**mapping` passes."""
    mapping = b.input_objects.copy_if_any(mapping)
    if isinstance(mapping, dicts.DictValue):
        return mapping.items
    if isinstance(mapping, PyObjectValue) and type(mapping.sample) is dict:
        names = tuple(mapping.sample)
        if len(names) <= _MOST_KEYWORDS and all(type(name) is str for name in names):
            b.inputs.guard(f"tuple({mapping.path}) == {names!r}")
            return {name: subscripts.get_item(b, mapping, Constant(name)) for name in names}
    raise OpaqueCall(f"it unpacks {mapping.describe()} with `**`")


@function(functools.partial)
def _partial(b: Builder, callee: Value, /, *arguments: Value, **keywords: Value) -> Value:
    b.visitor.require_callable(b, callee)
    given = [variables.storable(b, argument, "argument") for argument in arguments]
    named = {name: variables.storable(b, value, name) for name, value in keywords.items()}
    return Adapter(
        lambda more, more_named, is_awaited: b.call(
            callee, [*given, *more], {**named, **more_named}, is_awaited=is_awaited
        )
    )


def _getter(get: Callable[[Value, Value], Value], keys: Sequence[Value]) -> Adapter:
    def lower(arguments: Sequence[Value], keywords: Mapping[str, Value], is_awaited: bool) -> Value:
        if len(arguments) != 1 or keywords or is_awaited:
            raise OpaqueCall("a getter takes one argument")
        found = tuple(get(arguments[0], key) for key in keys)
        return TupleValue(found) if len(found) > 1 else found[0]

    return Adapter(lower)


@function(operator.itemgetter)
def _itemgetter(b: Builder, first: Value, /, *others: Value) -> Value:
    keys = [variables.storable(b, key, "key") for key in (first, *others)]
    return _getter(functools.partial(subscripts.get_item, b), keys)


@function(operator.attrgetter)
def _attrgetter(b: Builder, first: Value, /, *others: Value) -> Value:
    def get(owner: Value, key: Value) -> Value:
        for name in scalars.as_constant(b, key).split("."):
            owner = subscripts.get_attribute(b, owner, name)
        return owner

    if not all(type(scalars.as_constant(b, key)) is str for key in (first, *others)):
        raise OpaqueCall("the name of an attribute is no string")
    return _getter(get, (first, *others))


def _binary(action: Callable[..., Any], b: Builder, left: Value, right: Value, /) -> Value:
    return operators.binary(b, action, left, right)


def _in_place(action: Callable[..., Any], b: Builder, left: Value, right: Value, /) -> Value:
    return operators.in_place(b, action, variables.storable(b, left, "operand"), right)


def _unary(action: Callable[..., Any], b: Builder, operand: Value, /) -> Value:
    return operators.unary(b, action, operand)


for _name in (*_BINARY.split(), "lt", "le", "gt", "ge", "eq", "ne"):
    FUNCTIONS[getattr(operator, _name)] = functools.partial(_binary, getattr(operator, _name))
for _name in _BINARY.split():
    FUNCTIONS[getattr(operator, f"i{_name.rstrip('_')}")] = functools.partial(
        _in_place, getattr(operator, _name)
    )
for _action in (operator.neg, operator.pos, operator.invert):
    FUNCTIONS[_action] = functools.partial(_unary, _action)
FUNCTIONS.update(
    {
        operator.abs: functools.partial(_unary, abs),
        operator.getitem: lambda b, container, key, /: subscripts.get_item(b, container, key),
        operator.index: lambda b, number, /: python_int(scalars.as_index(b, number)),
        operator.truth: lambda b, value, /: python_bool(operators.truth(b, value)),
        operator.not_: lambda b, value, /: python_bool(negate(operators.truth(b, value))),
        operator.contains: lambda b, items, item, /: python_bool(
            operators.contains(b, items, item)
        ),
    }
)
