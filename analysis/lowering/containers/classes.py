"""Member lookup on the user's classes: methods, properties, operators and plain fields.

Each class is guarded as a whole where it is first met: see `Inputs.watch`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from types import FunctionType, MemberDescriptorType, WrapperDescriptorType
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.host import class_guards
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, cast, negate, op
from autopar.analysis.ir.types import PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import MixedTypes, PythonObject
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Compound,
    Constant,
    OptionalValue,
    PyObjectValue,
    Scalar,
    Value,
    python_bool,
)

_COMPARISONS = {  # and their reflections
    "__lt__": "__gt__",
    "__gt__": "__lt__",
    "__le__": "__ge__",
    "__ge__": "__le__",
    "__eq__": "__eq__",
    "__ne__": "__ne__",
}
_TUPLES_BEHAVIOUR = frozenset(
    {*vars(tuple), "__init__", "__setattr__", "__bool__", "__reversed__", "__array__"}
    | {"__radd__", "__iadd__", "__imul__"}
)
# What a named tuple may define, and still act as a tuple does.
_NAMED_TUPLES_OWN = frozenset(
    {"__repr__", "__str__", "__getnewargs__", "__format__", "__class_getitem__", "__replace__"}
    | {"__new__", "__doc__"}
)


def _lookup(kind: type, name: str) -> Any:
    return class_attribute(kind, name, UNBOUND)


def _guarded_lookup(b: Builder, kind: type, name: str) -> Any:
    """What the class defines under a name, which later calls must find there too."""
    b.inputs.watch(kind)
    return _lookup(kind, name)


def defines(b: Builder, kind: type, name: str, expected: object) -> bool:
    return _guarded_lookup(b, kind, name) is expected


def guard_presence(b: Builder, kind: type, name: str) -> None:
    """`Inputs.watch` lets a class gain and lose plain data."""
    is_there = class_guards.has_member(kind, name)
    b.inputs.guard(f"{b.inputs.call_source(class_guards.has_member, kind, name)} is {is_there}")


def is_named_tuple(kind: type) -> bool:
    """Whether a class is a named tuple that indexes, compares and iterates as tuples do."""
    if kind is tuple or not issubclass(kind, tuple) or not hasattr(kind, "_fields"):
        return False
    own = {name for base in kind.__mro__[:-2] for name in vars(base)}
    return own.isdisjoint(_TUPLES_BEHAVIOUR - _NAMED_TUPLES_OWN) and _has_standard_fields(kind)


def _has_standard_fields(kind: Any) -> bool:
    """Whether its constructor and its fields are still those that `namedtuple` made."""
    maker = getattr(_lookup(kind, "__new__"), "__func__", None)
    fields = [_lookup(kind, name) for name in kind._fields]
    return "_tuple_new" in getattr(maker, "__globals__", ()) and all(
        type(field).__name__ == "_tuplegetter" and field.__reduce__()[1][0] == position
        for position, field in enumerate(fields)
    )


def overrides(kind: type, name: str) -> bool:
    """Whether a named tuple has a method of its own in place of the library's."""
    namespace = getattr(_lookup(kind, name), "__globals__", {})
    return is_named_tuple(kind) and namespace.get("__name__", "collections") != "collections"


def is_plain(kind: type) -> bool:
    """Whether reading an attribute of an instance runs no code of the class's."""
    hook = _lookup(kind, "__getattribute__")
    return isinstance(hook, WrapperDescriptorType) and _lookup(kind, "__getattr__") is UNBOUND


def is_field(kind: type, name: str) -> bool:
    """Whether the attribute is plain data, of the instance or else of its class."""
    if not is_plain(kind):
        raise PythonObject(f"`.{name}` of a {kind.__name__} is computed by its class")
    found = _lookup(kind, name)
    return isinstance(found, MemberDescriptorType) or not hasattr(type(found), "__get__")


def member(b: Builder, kind: type, receiver: Value | None, name: str) -> Value:
    """An attribute that the class defines, of an instance or with None of the class itself."""
    found, inputs = _guarded_lookup(b, kind, name), b.inputs

    def fixed(function: object) -> Value:
        return inputs.fetch(inputs.constant(function), function, name)

    if found is not UNBOUND and not hasattr(type(found), "__get__"):
        if found is None:  # which is also what stands for one that has been deleted
            guard_presence(b, kind, name)
        return inputs.fetch(inputs.call_source(class_attribute, kind, name, None), found, name)
    if found is vars(object)["__class__"] and receiver and class_of(b, receiver) is kind:
        return Constant(kind)
    if type(found) is FunctionType:
        return Bound(fixed(found), receiver) if receiver else fixed(found)
    if type(found) is property and receiver:
        return b.call(fixed(found.fget), [receiver], {})
    if type(found) in (staticmethod, classmethod):
        function = fixed(found.__func__)
        return function if type(found) is staticmethod else Bound(function, Constant(kind))
    raise PythonObject(f"`.{name}` of a {kind.__name__} is not compiled")


def sets_by_property(b: Builder, kind: type, receiver: Value, name: str, value: Value) -> bool:
    """Calls the setter if there is one. Otherwise makes sure that the assignment is a plain one."""
    if not isinstance(_guarded_lookup(b, kind, "__setattr__"), WrapperDescriptorType):
        raise PythonObject(f"it assigns to `.{name}` of a {kind.__name__}, which its class watches")
    found = _guarded_lookup(b, kind, name)
    if type(found) is property and found.fset:
        setter = b.inputs.fetch(f"{b.inputs.constant(found)}.fset", found.fset, name)
        b.call(setter, [receiver, value], {})
        return True
    has_slot = isinstance(found, MemberDescriptorType) and "__slots__" in vars(found.__objclass__)
    if not (has_slot or (kind.__dictoffset__ and not hasattr(type(found), "__get__"))):
        raise PythonObject(f"it assigns to `.{name}` of a {kind.__name__}, which is no plain field")
    return False


def class_of(b: Builder, value: Value) -> type | None:
    if not isinstance(value, PyObjectValue | Instance):
        return None
    kind = type(value.sample) if isinstance(value, PyObjectValue) else value.python_type(b)
    b.inputs.watch(kind)
    return kind


def classes_of(b: Builder, value: Value) -> tuple[type, ...]:
    """Like `class_of`, for a value that may be of several."""
    if not isinstance(value, Instance):
        return tuple(filter(None, [class_of(b, value)]))
    kinds = tuple(kind for _, kind in value.possible_types(b))
    for kind in kinds:
        b.inputs.watch(kind)
    return kinds


def special_method(b: Builder, receiver: Value, name: str) -> Value | None:
    """A special method, if the receiver's class defines it in Python."""
    kinds = classes_of(b, receiver)
    have_it = [type(_lookup(kind, name)) is FunctionType for kind in kinds]
    if not any(have_it):
        return None
    if not all(have_it):
        raise MixedTypes(f"it needs `{name}` of {receiver.describe()}, and not each has that")
    if isinstance(receiver, Instance):
        return receiver.method(b, name)
    return member(b, kinds[0], receiver, name)


def special(b: Builder, receiver: Value, name: str, *arguments: Value) -> Value | None:
    """Calls a special method, if the receiver's class defines it in Python."""
    method = special_method(b, receiver, name)
    result = method and b.call(method, arguments, {})
    if isinstance(result, PyObjectValue) and result.sample is NotImplemented:
        raise PythonObject(f"`{name}` of {receiver.describe()} gives NotImplemented")
    return result


def has_method(b: Builder, receiver: Value, name: str) -> bool:
    """True too where its class is not known."""
    kinds = classes_of(b, receiver)
    return not kinds or any(_lookup(kind, name) is not UNBOUND for kind in kinds)


def identity(b: Builder, value: Value) -> Expr:
    if isinstance(value, Instance):
        return value.identity(b)
    assert isinstance(value, PyObjectValue)
    address = b.inputs.derive(id, Path(value.path), is_quick=True)
    return scalars.as_index(b, b.inputs.converted(address, 0, "identity"))


def special_name(action: Callable[..., Any], prefix: str = "") -> str:
    return f"__{prefix}{action.__name__.rstrip('_')}__"


def operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    name, kinds = special_name(action), (classes_of(b, left), classes_of(b, right))
    reflected = _COMPARISONS.get(name) or special_name(action, "r")
    for own, other in product(*kinds):
        differs = name in _COMPARISONS or _lookup(other, reflected) is not _lookup(own, reflected)
        if other is not own and issubclass(other, own) and differs:
            return None  # the subclass would be asked first
    if isinstance(left, Scalar) and set(left.types) <= PYTHON_KINDS.keys() and kinds[1]:
        is_number = any(issubclass(kind, tuple(PYTHON_KINDS)) for kind in kinds[1])
        return None if is_number else special(b, right, reflected, left)
    if kinds[0] and name in _COMPARISONS and _inherit(kinds[0], name):
        if name != "__ne__":
            return special(b, right, reflected, left)
        equal = special(b, left, "__eq__", right)
        return equal and python_bool(negate(_as_bool(equal, "__eq__")))
    return special(b, left, name, right)


def _inherit(kinds: Sequence[type], name: str) -> bool:
    return all(_lookup(kind, name) is vars(object)[name] for kind in kinds)


def _as_bool(result: Value, name: str) -> Expr:
    if not (isinstance(result, Scalar) and result.types == (bool,)):
        raise PythonObject(f"`{name}` gives {result.describe()}")
    return cast(result.expr, ScalarType.BOOL)


def compares_by_identity(b: Builder, *operands: Value) -> bool:
    """Whether `==` is `is` for them, as they are None or have no equality of their own."""
    inner = (value.value if isinstance(value, OptionalValue) else value for value in operands)
    kinds = [classes_of(b, value) for value in inner if value is not NONE]
    return bool(kinds) and all(
        each and _inherit(each, "__eq__") and _inherit(each, "__ne__") for each in kinds
    )


def hashes_by_identity(b: Builder, value: Value) -> bool:
    return compares_by_identity(b, value) and _inherit(classes_of(b, value), "__hash__")


def length(b: Builder, sized: Value) -> Expr | None:
    if result := special(b, sized, "__len__"):
        count = scalars.as_index(b, result)
        b.replay_unless(op("le", 0, count), "`__len__` gives a negative number")
        return count
    return None


def truth(b: Builder, value: Value) -> Expr | None:
    kinds = classes_of(b, value)
    if kinds and not (has_method(b, value, "__bool__") or has_method(b, value, "__len__")):
        return TRUE
    if isinstance(value, Instance) and len(kinds) > 1:
        return _as_bool(value.by_class(b, lambda one: python_bool(one.truth(b))), "__bool__")
    if has_method(b, value, "__bool__"):
        result = special(b, value, "__bool__")
        return _as_bool(result, "__bool__") if result else None
    count = length(b, value)
    return count and op("lt", 0, count)


@dataclass(frozen=True)
class Instance(Compound):
    """An object whose class may define operations of its own."""

    is_boxed = True

    def python_type(self, b: Builder) -> type:
        raise NotImplementedError

    def possible_types(self, b: Builder) -> list[tuple[Expr, type]]:
        """Each class that it may have, with the condition under which it has it."""
        return [(TRUE, self.python_type(b))]

    def by_class(self, b: Builder, use: Callable[[Any], Value | None]) -> Value:
        """Lowers `use` of it once for each class that it may have."""
        return use(self) or NONE

    def method(self, b: Builder, name: str) -> Value:
        """One that each of those classes has, whatever the instance itself holds."""
        return member(b, self.python_type(b), self, name)

    def contains(self, b: Builder, item: Value) -> Expr:
        found = special(b, self, "__contains__", item)
        return _as_bool(found, "__contains__") if found else super().contains(b, item)

    def identity(self, b: Builder) -> Expr:
        self.refuse("asks for the identity of")

    def length(self, b: Builder) -> Expr:
        return length(b, self) or super().length(b)

    def truth(self, b: Builder) -> Expr:
        return truth(b, self) or self.refuse("tests the truth of")

    def get_item(self, b: Builder, key: Value) -> Value:
        return special(b, self, "__getitem__", key) or super().get_item(b, key)

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        if not special(b, self, "__setitem__", key, value):
            super().set_item(b, key, value)


def is_unbound_method(kind: type, name: str) -> bool:
    return type(_lookup(kind, name)) in (staticmethod, classmethod)
