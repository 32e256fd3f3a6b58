"""Abstract values: what a Python expression stands for while it is being lowered."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ZERO, constant, op
from autopar.analysis.ir.types import SCALAR_KINDS
from autopar.analysis.lowering.core.refusals import NeededLater, PythonObject

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number
    from autopar.analysis.lowering.core.builder import Builder, InlinedScope
    from autopar.analysis.lowering.core.list_values import ListValue


class Value:
    def describe(self) -> str:
        return "this value"


@dataclass(frozen=True, eq=False)
class Constant(Value):
    """An object that is the same at every call: None, a string, a module, a library function."""

    object: Any

    def describe(self) -> str:
        name = getattr(self.object, "__name__", None)
        return f"`{name}`" if name else f"a {type(self.object).__name__}"


@dataclass(frozen=True, eq=False)
class PyObjectValue(Value):
    """An input that stays a Python object. `sample` is the one that this call was given."""

    path: str
    sample: Any

    def describe(self) -> str:
        dtype = (
            getattr(self.sample, "dtype", None) if type(self.sample).__name__ == "ndarray" else None
        )
        if dtype is not None:
            return f"a {self.sample.ndim}-d array of {dtype}"
        return f"an object of type {type(self.sample).__name__}"


@dataclass(frozen=True, eq=False)
class Origin:
    """Which object a value stands for, where code could tell it from an equal one.

    `maker` names one of the places that it may come from. `number` is as in `identities`, or with
    a `pool`, which is source for a sequence of input objects, its place in that.
    """

    maker: Hashable
    number: Expr | None = None
    pool: str | None = None
    born: int | None = None  # a serial from no later than when it was made, if the region made it
    # For an instance that later code could change: a token for each construction it may come from.
    births: frozenset[object] | None = None

    @classmethod
    def of_input(cls, path: str, sample: object) -> Origin:
        return cls(id(sample), ZERO, f"({path},)")


@dataclass(frozen=True)
class Scalar(Value):
    """A number. If its type is one of several, `tag` says which, and `expr` holds it exactly.

    `literals` are the constants that it is likely to be one of; they only guide the choice of a
    kind for it where paths meet.
    """

    expr: Expr
    types: tuple[type, ...]
    tag: Expr | None = None
    literals: tuple[Any, ...] | None = field(default=None, compare=False)
    origin: Origin | None = field(default=None, compare=False, kw_only=True)

    @property
    def type(self) -> type:
        (only,) = self.types
        return only

    def describe(self) -> str:
        return f"a number of type {' or '.join(t.__name__ for t in self.types)}"


@dataclass(frozen=True)
class OptionalValue(Value):
    """`value` where `present` holds, and otherwise `absent`: NONE or UNBOUND."""

    present: Expr
    value: Value
    absent: Value


@dataclass(frozen=True)
class ConflictingValue(Value):
    """What a variable holds after paths that gave it values with nothing in common."""

    reason: str


@dataclass(frozen=True)
class Unread(Value):
    """What a variable held when the region began."""

    position: int


@dataclass(frozen=True)
class TupleValue(Value):
    items: tuple[Value, ...]
    kind: type = tuple  # or a named tuple's class
    origin: Origin | None = field(default=None, compare=False, kw_only=True)

    def describe(self) -> str:
        return "a tuple"


@dataclass(frozen=True)
class Choice(Value):
    """One of a few constant strings."""

    options: tuple[str, ...]
    index: Expr

    def describe(self) -> str:
        return "one of several strings"


@dataclass(frozen=True)
class Compound(Value):
    """A value that lowers the operations on itself, and by default refuses each.

    `parts` holds all that may differ from path to path. Two compounds that are equal without their
    parts can share a variable or a list.
    """

    parts: tuple[Value, ...]
    origin: Origin | None = field(default=None, compare=False, kw_only=True)
    is_boxed: ClassVar[bool] = False  # an object that may take another form to share a variable
    changes_in_place: ClassVar[bool] = False  # under `|=` and the like, so `|` cannot stand in
    takes_other_forms: ClassVar[bool] = False  # whether `converted` is for more than those
    has_identity: ClassVar[bool] = False  # though it is held by value; see `identities`

    def refuse(self, doing: str) -> NoReturn:
        raise PythonObject(f"it {doing} {self.describe()}")

    def integer(self, position: int) -> Expr:
        part = self.parts[position]
        assert isinstance(part, Scalar)
        return part.expr

    def unboxed(self, b: Builder) -> Value:
        """This value in a form whose items and attributes compiled code can reach."""
        return self

    def as_number(self, b: Builder) -> Scalar | None:
        """The int that it is too, if its class derives from `int`."""
        return None

    @property
    def is_immutable(self) -> bool:
        """Whether `+=` and the like make a new value, as they do of a number."""
        return False

    def is_like_nan(self) -> Expr:
        """Whether it is unequal to itself, though a container would find it by identity."""
        return FALSE

    def operated(self, b: Builder, action: Callable[..., Any]) -> Value | None:
        """What a unary operator makes of it, if that is compiled."""
        return None

    def updated(self, b: Builder, action: Callable[..., Any], operand: Value) -> bool:
        """Applies `|=` or the like to it in place, if that is compiled."""
        return False

    def in_any_order(self, b: Builder) -> Value | None:
        """Its items, for a use that does not depend on their order."""
        return None

    def length(self, b: Builder) -> Expr:
        self.refuse("takes the length of")

    def truth(self, b: Builder) -> Expr:
        return op("lt", 0, self.length(b))

    def iterator(self, b: Builder) -> Value:
        self.refuse("iterates over")

    @property
    def is_reversible(self) -> bool:
        """Whether `reversed` gives what its iterator does, from the other end."""
        return True

    def contains(self, b: Builder, item: Value) -> Expr:
        self.refuse(f"looks for {item.describe()} in")

    def get_item(self, b: Builder, key: Value) -> Value:
        raise PythonObject(f"it indexes {self.describe()} with {key.describe()}")

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        self.refuse("assigns to an item of")

    def delete_item(self, b: Builder, key: Value) -> None:
        self.refuse("deletes an item of")

    def attribute(self, b: Builder, name: str) -> Value:
        raise PythonObject(f"`.{name}` of {self.describe()} is not compiled")

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        self.refuse(f"assigns to `.{name}` of")

    def converted(self, b: Builder, other: Value) -> Compound | None:
        """A value of another sort in the form of this one, if that keeps its meaning."""
        return None

    def as_item(self, b: Builder) -> Value | None:
        """The form in which a container holds it, if that is another."""
        return None

    def joined(self, other: Compound) -> Compound | None:
        """A form into which values of both these forms can be converted. Its parts are ints."""
        return None

    def source(self, boxer: Boxer, number: Number) -> str:
        """Python source that builds the object, with `number` giving that of each scalar."""
        raise NeededLater(f"{self.describe()} is needed after the compiled code")


@dataclass(frozen=True)
class Record(Compound):
    """A dict or an object that is held by value, as its fields never change."""

    names: tuple[str, ...]

    @property
    def is_mutable(self) -> bool:
        """Whether later code could tell one such object with two names from two equal ones."""
        return True

    @property
    def items(self) -> dict[str, Value]:
        return dict(zip(self.names, self.parts, strict=True))


@dataclass(frozen=True)
class SliceValue(Value):
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True)
class RangeValue(Value):
    start: Expr
    stop: Expr
    step: Expr

    def describe(self) -> str:
        return "a range"


@dataclass(frozen=True)
class Characters(Value):
    """A run of code points in a buffer; see `text_storage`."""

    owner: Expr
    start: Expr
    length: Expr

    def describe(self) -> str:
        return "a string that it made"


# A fact for the inference state: that lists can hold new strings, and formatting makes them.
MAKES_TEXT = "makes text"


@dataclass(frozen=True)
class Formatted(Value):
    """An f-string. Each part is a value, its conversion (`!r` is 114), and its format."""

    parts: tuple[tuple[Value, int, str], ...]
    can_be_made: bool = False  # by a kernel, and not only by the host afterwards

    def describe(self) -> str:
        return "an f-string"


class AnyIterator(Value):
    """A value that is used up by iterating over it."""


@dataclass(frozen=True, eq=False)
class Indexed(AnyIterator):
    """An iterator that can go straight to any item. A negative `length` stands for zero."""

    length: Expr
    item: Callable[[Expr], Value]
    lists: tuple[ListValue, ...] = ()  # which must keep their length while it is in use

    def describe(self) -> str:
        return "an iterator"


@dataclass(frozen=True, eq=False)
class Unrolled(AnyIterator):
    """An iterator over a few items that are all at hand."""

    items: tuple[Value, ...]

    def describe(self) -> str:
        return "an iterator"


Key: TypeAlias = tuple["InlinedScope", str]


Visit: TypeAlias = Callable[[Value], None]


@dataclass(frozen=True, eq=False)
class IteratorValue(AnyIterator):
    """A generator. `run` emits its loops around a consumer that updates some keys."""

    run: Callable[[Visit, Sequence[Key]], None]
    unrolled: Callable[[], TupleValue] | None = None  # computes all the items, if they are few
    direct: Callable[[], Indexed] | None = None  # the same items, if making them has no effect
    is_endless: bool = False
    # The same items, of which each must be made just once, and in order.
    in_turn: Callable[[], Indexed | None] = field(default=lambda: None)
    stored: Callable[[], Value] | None = None  # a form for a variable, with its state in memory

    def describe(self) -> str:
        return "a generator"


@dataclass(frozen=True, eq=False)
class AsyncIteratorValue(AnyIterator):
    items: IteratorValue

    def describe(self) -> str:
        return "an async generator"


@dataclass(frozen=True, eq=False)
class StoredIterator(Value):
    """An iterator in a variable. It may be taken out once, and in no deeper loop."""

    iterator: Value
    loop_depth: int
    resized: int  # how many times a list had been resized

    def describe(self) -> str:
        return "an iterator"


@dataclass(frozen=True, eq=False)
class Closure(Value):
    """A function or lambda defined inside the region."""

    name: str
    arguments: ast.arguments
    body: Sequence[ast.stmt]
    scope: InlinedScope
    defaults: dict[str, Value]

    def describe(self) -> str:
        return "a function defined here"


@dataclass(frozen=True)
class Method(Value):
    receiver: Value
    name: str

    def describe(self) -> str:
        return f"the method `{self.name}` of {self.receiver.describe()}"


@dataclass(frozen=True)
class Bound(Value):
    """One of the user's functions with its first argument given."""

    function: Value
    receiver: Value


NONE = Constant(None)
UNBOUND = ConflictingValue("it has no value")
DEAD = ConflictingValue("its value was not kept")


def known(thing: Any) -> Value:
    """The value of a constant."""
    kind = SCALAR_KINDS.get(type(thing))
    if kind and (type(thing) is not int or kind.least <= thing <= kind.most):
        return Scalar(constant(kind, thing), (type(thing),))
    if type(thing) is tuple:
        return TupleValue(tuple(map(known, thing)))
    return NONE if thing is None else Constant(thing)


def origin_of(value: Value) -> Origin | None:
    return value.origin if isinstance(value, Scalar | TupleValue | Compound) else None


def parts_in(value: Value) -> Iterator[Value]:
    """The value, and all that it holds other than in a list's memory."""
    yield value
    match value:
        case TupleValue(parts) | Compound(parts) | Unrolled(parts):
            pass
        case OptionalValue(_, inner) | Method(inner) | Bound(_, inner):
            parts = (inner,)
        case Indexed():
            parts = value.lists
        case Closure():
            parts = tuple(value.defaults.values())
        case _:
            parts = ()
    for part in parts:
        yield from parts_in(part)


def python_int(expr: Expr) -> Scalar:
    return Scalar(expr, (int,))


def python_bool(expr: Expr) -> Scalar:
    return Scalar(expr, (bool,))


def python_float(expr: Expr) -> Scalar:
    return Scalar(expr, (float,))


def numpy_scalar(expr: Expr) -> Scalar:
    return Scalar(expr, (expr.kind.dtype.type,))
