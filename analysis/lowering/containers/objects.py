"""Lowering of object construction, and of attribute access on input objects."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import partial
from types import FunctionType, WrapperDescriptorType
from typing import TYPE_CHECKING

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.containers.assignments import assigned_value
from autopar.analysis.lowering.containers.input_objects import ITEMS, ORDER
from autopar.analysis.lowering.core import registry, variables
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import MixedTypes, PythonObject
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Compound,
    ConflictingValue,
    Origin,
    PyObjectValue,
    Record,
    TupleValue,
    Value,
    parts_in,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number


_UNFINISHED = ConflictingValue("it is still being made")


def _holder_of(b: Builder, owner: PyObjectValue, name: str) -> PyObjectValue:
    """One value for all the objects of a class that share the `__dict__` with this attribute."""
    owner = b.input_objects.canonical(owner)
    kind = type(owner.sample)
    twins = [
        pyobject for pyobject in b.input_objects.pyobjects.values() if type(pyobject.sample) is kind
    ]
    if len(twins) == 1 or not (kind.__dictoffset__ and classes.is_plain(kind)):
        return owner
    first = next(pyobject for pyobject in twins if vars(pyobject.sample) is vars(owner.sample))
    if first is owner or hasattr(type(inspect.getattr_static(kind, name, None)), "__get__"):
        return owner
    b.inputs.guard(f"{owner.path}.__dict__ is {first.path}.__dict__")
    return first


def pyobject_attribute(b: Builder, owner: PyObjectValue, name: str) -> Value:
    owner, assignments = _holder_of(b, owner, name), b.input_objects.assignments
    b.input_objects.touch(name, owner.path)
    if assigned := assigned_value(b, assignments.note_read(assignments.variable(owner, name))):
        return assigned
    value, is_getter = b.inputs.attribute(owner, name)
    return b.call(value, [owner], {}) if is_getter else value


def set_pyobject_attribute(b: Builder, owner: PyObjectValue, name: str, value: Value) -> None:
    owner, inputs = _holder_of(b, owner, name), b.inputs
    if isinstance(owner.sample, FunctionType) or not classes.is_plain(type(owner.sample)):
        raise PythonObject(f"it assigns to `.{name}` of {owner.describe()}")
    if classes.sets_by_property(b, type(owner.sample), owner, name, value):
        return
    has_it = classes.has_own(owner.sample, name)
    inputs.guard(f"{inputs.constant(classes.has_own)}({owner.path}, {name!r}) is {has_it}")
    initial = inputs.attribute(owner, name)[0] if has_it else UNBOUND
    b.input_objects.touch(name, owner.path, writes=True)
    if not has_it:
        b.input_objects.touch(ORDER, owner.path, writes=True)
    key = b.input_objects.assignments.variable(owner, name)
    b.input_objects.assignments.assign(owner, key, f"{owner.path}.{name}", initial, value)


def pyobject_item(b: Builder, owner: PyObjectValue, name: str | int) -> Value | None:
    """The item of a dict of settings, or None if it has no such key."""
    owner, inputs = b.input_objects.canonical(owner), b.inputs
    b.input_objects.touch(ITEMS, owner.path)
    if name not in owner.sample:
        inputs.guard(f"{name!r} not in {owner.path}")
        inputs.shared_reads += 1
        return None
    key = b.input_objects.assignments.variable(owner, repr(name), is_item=True)
    assigned = assigned_value(b, b.input_objects.assignments.note_read(key))
    return assigned or inputs.fetch(f"{owner.path}[{name!r}]", owner.sample[name], "item")


def set_pyobject_item(b: Builder, owner: PyObjectValue, name: str | int, value: Value) -> None:
    """The dict must have the key."""
    owner = b.input_objects.canonical(owner)
    place = f"{owner.path}[{name!r}]"
    initial = b.inputs.fetch(place, owner.sample[name], "item")
    b.input_objects.touch(ITEMS, owner.path, writes=True)
    key = b.input_objects.assignments.variable(owner, repr(name), is_item=True)
    b.input_objects.assignments.assign(owner, key, place, initial, value)


def revived(kind: type, names: Sequence[str], values: Sequence[object]) -> object:
    thing: object = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(thing, name, value)
    return thing


def _is_frozen(kind: type) -> bool:
    return bool(getattr(vars(kind).get("__dataclass_params__"), "frozen", False))


@dataclass(frozen=True)
class Object(Record, classes.Instance):
    kind: type

    @property
    def is_mutable(self) -> bool:
        return not _is_frozen(self.kind)

    def describe(self) -> str:
        return f"a {self.kind.__name__}"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def attribute(self, b: Builder, name: str) -> Value:
        return self.items.get(name) or classes.member(b, self.kind, self, name)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        if (
            self.is_mutable
            or not isinstance(other, PyObjectValue)
            or type(other.sample) is not self.kind
        ):
            return None
        parts = tuple(pyobject_attribute(b, other, name) for name in self.names)
        return Object(
            parts, self.names, self.kind, origin=Origin.of_input(other.path, other.sample)
        )

    def source(self, boxer: Boxer, number: Number) -> str:
        values, constant = boxer.source(TupleValue(self.parts), number), boxer.b.inputs.constant
        return f"{constant(revived)}({constant(self.kind)}, {self.names!r}, {values})"


@dataclass(frozen=True)
class _PartialObject(classes.Instance):
    """An object inside its `__init__`, whose attributes are variables of a scope of their own."""

    kind: type
    scope: InlinedScope = field(compare=False)

    def describe(self) -> str:
        return f"a {self.kind.__name__} that is still being made"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def unboxed(self, b: Builder) -> Value:
        if not self.scope.is_shared:
            raise PythonObject(f"a {self.kind.__name__} gives itself away while it is being made")
        return self

    def attribute(self, b: Builder, name: str) -> Value:
        return assigned_value(b, (self.scope, name)) or classes.member(b, self.kind, self, name)

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        if not classes.sets_by_property(b, self.kind, self, name, value):
            b.env[self.scope, name] = variables.storable(b, value, name)


def _bound(
    b: Builder, kind: type, maker: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value]:
    """The arguments of a constructor that the standard library wrote, with its defaults."""
    function, inputs = getattr(kind, maker), b.inputs
    inputs.guard_signature(function)
    signature = inspect.signature(function)
    try:
        given = signature.bind(NONE, *arguments, **keywords).arguments
    except TypeError as mismatch:
        raise PythonObject(f"the arguments do not suit `{kind.__name__}`: {mismatch}") from None
    values = {}
    for name, parameter in list(signature.parameters.items())[1:]:
        declared = getattr(kind, "__dataclass_fields__", {}).get(name)
        factory = getattr(declared, "default_factory", dataclasses.MISSING)
        has_factory = type(parameter.default).__module__ == "dataclasses"
        default = factory if has_factory else parameter.default
        value = given.get(name) or inputs.fetch(inputs.constant(default), default, name)
        is_made = has_factory and name not in given
        values[name] = variables.storable(b, b.call(value, [], {}) if is_made else value, name)
    return values


def _named_tuple(kind: type, b: Builder, /, *arguments: Value, **keywords: Value) -> Value:
    return TupleValue(tuple(_bound(b, kind, "__new__", arguments, keywords).values()), kind)


def _construct(kind: type, b: Builder, /, *arguments: Value, **keywords: Value) -> Value:
    scope = InlinedScope(b.scope.source, b.scope.function, frozenset(), None, None, is_shared=True)
    partial_object, initialiser = (
        _PartialObject((_UNFINISHED,), kind, scope),
        inspect.getattr_static(kind, "__init__"),
    )
    if dataclasses.is_dataclass(kind) and initialiser.__code__.co_filename == "<string>":
        values = _bound(b, kind, "__init__", arguments, keywords)
        if list(values) != [declared.name for declared in dataclasses.fields(kind)]:
            raise PythonObject(f"the fields of `{kind.__name__}` are not its arguments")
        for name, value in values.items():
            if _is_frozen(kind) and classes.is_field(kind, name):
                b.env[scope, name] = value
            else:
                partial_object.set_attribute(b, name, value)
        if "__post_init__" in initialiser.__code__.co_names:
            b.call(classes.member(b, kind, partial_object, "__post_init__"), [], {})
    elif (
        b.call(classes.member(b, kind, partial_object, "__init__"), arguments, keywords) is not NONE
    ):
        raise PythonObject(f"`__init__` of a {kind.__name__} returns a value")
    fields = {key[1]: value for key, value in b.env.items() if key[0] is scope}
    for value in fields.values():
        if isinstance(value, ConflictingValue) or getattr(value, "absent", None) is UNBOUND:
            raise MixedTypes(f"the attributes of a {kind.__name__} depend on the path taken")
    if any(
        isinstance(part, _PartialObject) for value in fields.values() for part in parts_in(value)
    ):
        raise PythonObject(f"a {kind.__name__} refers to itself")
    b.env = {key: value for key, value in b.env.items() if key[0] is not scope}
    scope.is_shared = False
    return b.input_objects.note_made(Object(tuple(fields.values()), tuple(fields), kind))


def _constructor_of(kind: object) -> registry.Handler | None:
    if not isinstance(kind, type) or type(kind) not in (type, ABCMeta) or inspect.isabstract(kind):
        return None
    if classes.is_named_tuple(kind):
        return partial(_named_tuple, kind)
    hooks = [inspect.getattr_static(kind, name, None) for name in ("__init__", "__del__")]
    allocator = inspect.getattr_static(kind, "__new__")
    is_ordinary = allocator is vars(object)["__new__"] and classes.is_plain(kind) and not hooks[1]
    is_watched = not isinstance(inspect.getattr_static(kind, "__setattr__"), WrapperDescriptorType)
    if is_ordinary and type(hooks[0]) is FunctionType and (_is_frozen(kind) or not is_watched):
        return partial(_construct, kind)
    return None


registry.FINDERS.append(_constructor_of)


@registry.method(TupleValue, "_replace")
def _replace(b: Builder, original: TupleValue, /, **changes: Value) -> Value:
    names: tuple[str, ...] = getattr(original.kind, "_fields", ())
    if not names or not changes.keys() <= set(names):
        raise PythonObject("this form of `_replace` is not compiled")
    items = (changes.get(name, item) for name, item in zip(names, original.items, strict=True))
    return TupleValue(tuple(items), original.kind)


def tuple_attribute(b: Builder, owner: TupleValue, name: str) -> Value:
    names: tuple[str, ...] = getattr(owner.kind, "_fields", ())
    if name in names:
        return owner.items[names.index(name)]
    return classes.member(b, owner.kind, owner, name)
