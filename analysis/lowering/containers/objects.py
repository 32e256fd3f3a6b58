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
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.host import class_guards, revival
from autopar.analysis.host.heap.graph import shape_of
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.containers.assignments import assigned_value
from autopar.analysis.lowering.containers.input_objects import ITEMS, ORDER
from autopar.analysis.lowering.core import registry, variables
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import (
    ContainerUse,
    MixedTypes,
    OpaqueCall,
    PythonObject,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Compound,
    ConflictingValue,
    OptionalValue,
    Origin,
    PyObjectValue,
    Record,
    TupleValue,
    Value,
    parts_in,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number


_DEEPEST_BY_VALUE = 2  # of instances inside others of their class, which soon become a tree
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
    has_it = class_guards.has_own(owner.sample, name)
    inputs.guard(f"{inputs.constant(class_guards.has_own)}({owner.path}, {name!r}) is {has_it}")
    initial = inputs.attribute(owner, name)[0] if has_it else UNBOUND
    b.input_objects.touch(name, owner.path, writes=True)
    if not has_it:
        b.input_objects.touch(ORDER, owner.path, writes=True)
        if hasattr(type(owner.sample), name):  # a variable cannot stand for it and the default
            b.heap.wish_for_rows(owner)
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


def _is_frozen(kind: type) -> bool:
    return bool(getattr(vars(kind).get("__dataclass_params__"), "frozen", False))


@dataclass(frozen=True)
class Object(Record, classes.Instance):
    """An instance that is held by value, and so takes no memory."""

    kind: type

    @property
    def is_mutable(self) -> bool:
        return not _is_frozen(self.kind)

    def describe(self) -> str:
        return f"a {self.kind.__name__}"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def attribute(self, b: Builder, name: str) -> Value:
        if name in self.names:
            return self.items[name]
        b.heap.require_inherited(self.kind, name)
        if class_attribute(self.kind, name, UNBOUND) is UNBOUND:
            b.heap.wish_for_rows(self)  # it may be given the attribute later
        return classes.member(b, self.kind, self, name)

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        if not classes.sets_by_property(b, self.kind, self, name, value):
            b.heap.wish_for_rows(self)
            super().set_attribute(b, name, value)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        if (
            self.is_mutable
            or not isinstance(other, PyObjectValue)
            or type(other.sample) is not self.kind
            or shape_of(other.sample) != self.names
        ):
            return b.heap.by_value(self, other)
        b.inputs.guard(f"{b.inputs.constant(shape_of)}({other.path}) == {self.names!r}")
        parts = tuple(pyobject_attribute(b, other, name) for name in self.names)
        return Object(
            parts, self.names, self.kind, origin=Origin.of_input(other.path, other.sample)
        )

    def source(self, boxer: Boxer, number: Number) -> str:
        kind = boxer.b.inputs.constant(self.kind)
        build = boxer.call(revival.reviver, kind, repr(self.names))
        name = boxer.names.setdefault(build, f"build{len(boxer.names)}")
        values = ", ".join(boxer.source(part, number) for part in self.parts)
        return f"{boxer.first(name, build)}({values})"


@dataclass(frozen=True)
class PartialObject(classes.Instance):
    """An object inside its `__init__`, whose attributes are variables of a scope of their own."""

    kind: type
    scope: InlinedScope = field(compare=False)
    order: list[str] = field(default_factory=list, compare=False)  # in which it gains attributes

    def describe(self) -> str:
        return f"a {self.kind.__name__} that is still being made"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def unboxed(self, b: Builder) -> Value:
        if not self.scope.is_shared:
            b.heap.wish_for_rows(self)
            raise PythonObject(f"a {self.kind.__name__} gives itself away while it is being made")
        return self

    def attribute(self, b: Builder, name: str) -> Value:
        return assigned_value(b, (self.scope, name)) or classes.member(b, self.kind, self, name)

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        if not classes.sets_by_property(b, self.kind, self, name, value):
            self.assign(b, name, variables.storable(b, value, name))

    def assign(self, b: Builder, name: str, value: Value) -> None:
        self.order.extend({name}.difference(self.order))
        held, place = [b.env.get((self.scope, own)) for own in self.order], self.order.index(name)
        if not _is_sure(held[place]) and (
            not all(map(_is_sure, held[:place])) or any(held[place + 1 :])
        ):
            raise MixedTypes(f"the attributes of a {self.kind.__name__} depend on the path taken")
        b.env[self.scope, name] = value


def _is_sure(attribute: Value | None) -> bool:
    return attribute is not None and getattr(attribute, "absent", None) is not UNBOUND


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
    if b.heap.holds("early", kind):
        row = b.heap.allocate(kind, {})
        _initialise(b, kind, row, arguments, keywords)
        return row
    scope = InlinedScope(b.scope.source, b.scope.function, frozenset(), None, None, is_shared=True)
    unfinished = PartialObject((_UNFINISHED,), kind, scope)
    try:
        _initialise(b, kind, unfinished, arguments, keywords)
        fields = _attributes_of(b, unfinished)
    except (MixedTypes, PythonObject, ContainerUse):
        if not (b.heap.has_wishes or _is_frozen(kind)):  # it may have to exist while it is made
            b.heap.wish_for_rows(unfinished)
        raise
    b.env = {key: value for key, value in b.env.items() if key[0] is not scope}
    scope.is_shared = False
    return made(b, kind, fields)


def made(b: Builder, kind: type, fields: Mapping[str, Value]) -> Value:
    """A new instance with these attributes."""
    if b.heap.holds("allocated", kind):
        return b.heap.allocate(kind, fields)
    thing = Object(tuple(fields.values()), tuple(fields), kind)
    if _nesting(thing, kind) > _DEEPEST_BY_VALUE:
        b.heap.insist(("allocated", kind))
    return b.input_objects.identities.made(thing)


def _initialise(
    b: Builder,
    kind: type,
    thing: classes.Instance,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> None:
    initialiser = inspect.getattr_static(kind, "__init__")
    if type(initialiser) is not FunctionType:
        if arguments or keywords:
            raise OpaqueCall(f"`{kind.__name__}` takes no arguments")
    elif dataclasses.is_dataclass(kind) and initialiser.__code__.co_filename == "<string>":
        values = _bound(b, kind, "__init__", arguments, keywords)
        if list(values) != [declared.name for declared in dataclasses.fields(kind)]:
            raise OpaqueCall(f"the fields of `{kind.__name__}` are not its arguments")
        for name, value in values.items():
            if (
                isinstance(thing, PartialObject)
                and _is_frozen(kind)
                and classes.is_field(kind, name)
            ):
                thing.assign(b, name, value)
            else:
                thing.set_attribute(b, name, value)
        if "__post_init__" in initialiser.__code__.co_names:
            b.call(thing.method(b, "__post_init__"), [], {})
    elif b.call(thing.method(b, "__init__"), arguments, keywords) is not NONE:
        raise OpaqueCall(f"`__init__` of a {kind.__name__} returns a value")


def _attributes_of(b: Builder, thing: PartialObject) -> dict[str, Value]:
    keys = ((thing.scope, name) for name in thing.order)
    fields = {key[1]: b.env[key] for key in keys if key in b.env}
    for value in fields.values():
        if isinstance(value, ConflictingValue) or not _is_sure(value):
            raise MixedTypes(f"the attributes of a {thing.kind.__name__} depend on the path taken")
        for part in (part for part in parts_in(value) if isinstance(part, PartialObject)):
            b.heap.wish_for_rows(part)
            raise PythonObject(f"a {part.kind.__name__} gives itself away while it is being made")
    return fields


def _nesting(value: Value, kind: type) -> int:
    inside = (value.value,) if isinstance(value, OptionalValue) else getattr(value, "parts", ())
    inside = value.items if isinstance(value, TupleValue) else inside
    deepest = max((_nesting(part, kind) for part in inside if isinstance(part, Value)), default=0)
    return deepest + (isinstance(value, Object) and value.kind is kind)


def _constructor_of(kind: object) -> registry.Handler | None:
    if not isinstance(kind, type) or type(kind) not in (type, ABCMeta) or inspect.isabstract(kind):
        return None
    if classes.is_named_tuple(kind):
        return partial(_named_tuple, kind)
    initialiser = inspect.getattr_static(kind, "__init__")
    is_bare = initialiser is vars(object)["__init__"] and class_guards.can_change(kind)
    if is_ordinary(kind) and (is_bare or type(initialiser) is FunctionType):
        return partial(_construct, kind)
    return None


def is_ordinary(kind: type) -> bool:
    """Whether its instances are made, read and freed with no code of its own."""
    is_watched = not isinstance(class_attribute(kind, "__setattr__", None), WrapperDescriptorType)
    return (
        class_attribute(kind, "__new__", None) is vars(object)["__new__"]
        and classes.is_plain(kind)
        and not class_attribute(kind, "__del__", None)
        and (_is_frozen(kind) or not is_watched)
    )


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
