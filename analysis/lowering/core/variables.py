"""Name resolution: loads and stores of variables, and the form in which values are stored."""

from __future__ import annotations

from autopar.analysis.lowering.core import arrays, control
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import IteratorUse, MixedTypes, VariableUse
from autopar.analysis.lowering.core.values import (
    UNBOUND,
    AnyIterator,
    ConflictingValue,
    Constant,
    IteratorValue,
    OptionalValue,
    StoredIterator,
    TupleValue,
    Value,
    known,
)


def load(b: Builder, name: str) -> Value:
    scope: InlinedScope | None = b.scope
    while scope and name not in scope.names:
        scope = scope.parent
    if scope is None:
        function = b.scope.function
        if b.scope.is_prelude:
            return known({**function.sample.__builtins__, **function.sample.__globals__}[name])
        if name in function.sample.__code__.co_freevars:
            if name in b.rebound_cells:
                raise VariableUse(f"a closure reads `{name}`, which the same code assigns")
            return b.inputs.cell(function, name)
        assigned = b.input_objects.globals.assigned(function.sample.__globals__, name)
        return assigned or b.inputs.global_name(function, name)
    return load_from(b, scope, name)


def load_from(b: Builder, scope: InlinedScope, name: str) -> Value:
    value = control.value_of(b, b.env, (scope, name))
    b.unbound_reads += value is UNBOUND or getattr(value, "absent", None) is UNBOUND
    if value is UNBOUND:
        raise VariableUse(f"`{name}` has no value yet")
    if isinstance(value, ConflictingValue):
        raise MixedTypes(f"`{name}` has no one type: {value.reason}")
    if isinstance(value, StoredIterator):
        if (value.loop_depth, value.resized) != (b.loop_depth, len(b.resized)):
            raise IteratorUse(f"the iterator in `{name}` is not used up at once")
        b.env[scope, name] = ConflictingValue("it is an iterator that has been used before")
        return value.iterator
    if isinstance(value, OptionalValue) and value.absent is UNBOUND:
        if scope is b.scope and name not in scope.source.code.co_freevars:
            b.require(value.present, _read_unbound, Constant(name))
        else:
            b.replay_unless(value.present, f"`{name}` has no value")
        return value.value
    return value


def store(b: Builder, name: str, value: Value) -> None:
    scope = b.scope
    while name not in scope.names and scope.parent:
        scope = scope.parent
    function = scope.function.sample
    if scope is b.scope and name not in scope.names and name not in function.__code__.co_freevars:
        return b.input_objects.globals.assign(function.__globals__, name, value)
    is_allowed = scope is b.scope or (name in scope.nonlocals and (scope, name) in b.env)
    if name not in scope.names or not is_allowed:
        raise VariableUse(f"it assigns to `{name}`, which belongs to another scope")
    b.env[scope, name] = for_variable(b, value, name)


def for_variable(b: Builder, value: Value, name: str) -> Value:
    if isinstance(value, IteratorValue) and value.stored:
        return value.stored()
    if isinstance(value, AnyIterator):
        return StoredIterator(value, b.loop_depth, len(b.resized))
    return storable(b, value, name)


def storable(b: Builder, value: Value, name: str) -> Value:
    """The value in a form that can be used at any later time, and any number of times."""
    if _holds_iterator(value):
        raise IteratorUse(f"an iterator is kept in `{name}`")
    return arrays.materialise(b, value, name)


def _holds_iterator(value: Value) -> bool:
    if isinstance(value, TupleValue):
        return any(map(_holds_iterator, value.items))
    return isinstance(value, AnyIterator)


def _read_unbound(name: str) -> None:
    raise UnboundLocalError(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )
