"""Lowering of enum members, each represented by its ordinal."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, integer, minus, op
from autopar.analysis.ir.types import PYTHON_KINDS
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.core import scalars, selection
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import ADOPTERS, Inputs, Path
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.values import Scalar, Unrolled, Value, known, python_int
from autopar.analysis.lowering.python.python_numbers import COMPARISONS

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_MOST_MEMBERS = 64
# The special attributes that a class may define and still compute as its bases do.
_HARMLESS = frozenset(
    {"__doc__", "__module__", "__new__", "__new_member__", "__init__", "__annotations__"}
    | {"__str__", "__repr__", "__format__", "__dict__", "__weakref__", "__reduce_ex__"}
    | {"__firstlineno__", "__static_attributes__"}
)


def members_of(kind: Any) -> tuple[enum.Enum, ...]:
    """Nothing unless it is an enumeration that compiles."""
    is_enumeration = type(kind) is enum.EnumType and not issubclass(kind, enum.Flag)
    if not is_enumeration:
        return ()
    bases = [base for base in kind.__mro__ if base.__module__ != "enum"]
    names = {name for base in bases if base not in (int, object) for name in vars(base)}
    is_plain = all(not name.startswith("__") or name in _HARMLESS for name in names)
    members: tuple[Any, ...] = tuple(kind)
    if issubclass(kind, int):
        is_plain &= all(
            type(m._value_) is int and m._value_ == m and abs(m._value_) < 1 << 62 for m in members
        )
    return members if is_plain and len(members) <= _MOST_MEMBERS else ()


def _position(member: enum.Enum) -> int:
    return type(member)._member_names_.index(member._name_)


@dataclass(frozen=True)
class Member(classes.Instance):
    """The part is its position."""

    kind: type

    @classmethod
    def of(cls, member: enum.Enum) -> Member:
        return cls((known(_position(member)),), type(member))

    @property
    def options(self) -> tuple[enum.Enum, ...]:
        return members_of(self.kind)

    def describe(self) -> str:
        return f"a member of `{self.kind.__name__}`"

    def python_type(self, b: Builder) -> type:
        return self.kind

    def identity(self, b: Builder) -> Expr:
        """Negative, unlike any address, and apart from those of other enumerations."""
        name = b.inputs.constant(self.kind)
        first = _MOST_MEMBERS * list(b.inputs.constants).index(name)
        return minus(integer(-1 - first), self.integer(0))

    def truth(self, b: Builder) -> Expr:
        number = self.as_number(b)
        return op("ne", number.expr, 0) if number else TRUE

    def as_number(self, b: Builder) -> Scalar | None:
        if not issubclass(self.kind, int):
            return None
        values = [member._value_ for member in self.options]
        if values == list(range(values[0], values[0] + len(values))):
            return python_int(minus(self.integer(0), -values[0]))
        return scalars.as_scalar(b, self._each(b, lambda member: known(member._value_)))

    def _each(self, b: Builder, compute: Callable[[enum.Enum], Value]) -> Value:
        return selection.pick(b, list(map(compute, self.options)), self.integer(0))

    def attribute(self, b: Builder, name: str) -> Value:
        inputs = b.inputs

        def fetch(member: enum.Enum, field: str = name) -> Value:
            return inputs.fetch(f"{inputs.constant(member)}.{field}", getattr(member, field), name)

        if name in ("name", "value") and classes.defines(b, self.kind, name, vars(enum.Enum)[name]):
            return self._each(b, lambda member: fetch(member, f"_{name}_"))
        if classes.is_field(self.kind, name) and all(name in vars(m) for m in self.options):
            return self._each(b, fetch)
        return classes.member(b, self.kind, self, name)

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"{boxer.b.inputs.constant(self.options)}[{number(self.integer(0))}]"


def of_class(kind: Any, name: str) -> Member:
    if name not in kind.__members__:
        raise PythonObject(f"`.{name}` of `{kind.__name__}` is not compiled")
    return Member.of(kind.__members__[name])


def all_of(kind: object) -> Unrolled:
    return Unrolled(tuple(map(Member.of, members_of(kind))))


def as_operands(b: Builder, action: Callable[..., Any], *operands: Value) -> list[Value]:
    """With each member of an IntEnum as its number, wherever that gives the same result.

    In arithmetic, NumPy takes such a member for an int64, and an int for whatever suits.
    """
    numbers = [v.as_number(b) or v if isinstance(v, Member) else v for v in operands]
    are_pythons = all(isinstance(n, Scalar) and {*n.types} <= PYTHON_KINDS.keys() for n in numbers)
    return numbers if are_pythons or action in COMPARISONS else list(operands)


def _adopt(inputs: Inputs, path: Path, sample: object) -> Value | None:
    if not members_of(type(sample)):
        return None
    position = inputs.derive(_position, path, is_quick=True)
    return Member((inputs.converted(position, 0, "member"),), type(sample))


ADOPTERS.append(_adopt)
