"""What a Python expression stands for while it is being lowered."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from autopar.analysis.algebra import ONE, TRUE, constant
from autopar.analysis.ir import Array, Expr, Span
from autopar.analysis.kinds import SCALAR_KINDS, Kind

if TYPE_CHECKING:
    from autopar.analysis.lowering.builder import Scope
    from autopar.analysis.lowering.layouts import Layout


class Unsupported(Exception):
    """The code has to run in CPython. The message says why, in the user's terms."""

    span: Span | None = None


class PathEnded(Exception):
    """Control has left the statements being lowered, so that what follows is unreachable."""


class Retry(Exception):
    """Lowering has learnt something that it needed earlier, and must start again."""


class Value:
    def describe(self) -> str:
        return "this value"


@dataclass(frozen=True, eq=False)
class Known(Value):
    """An object that is the same at every call: None, a string, a module, a library function."""

    object: Any

    def describe(self) -> str:
        name = getattr(self.object, "__name__", None)
        return f"`{name}`" if name else f"a {type(self.object).__name__}"


@dataclass(frozen=True, eq=False)
class Host(Value):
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

    @property
    def type(self) -> type:
        (only,) = self.types
        return only

    def describe(self) -> str:
        return f"a number of type {' or '.join(t.__name__ for t in self.types)}"


@dataclass(frozen=True)
class Maybe(Value):
    """`value` where `present` holds, and otherwise `absent`: NONE or UNBOUND."""

    present: Expr
    value: Value
    absent: Value


@dataclass(frozen=True)
class Unusable(Value):
    """What a variable holds after paths that gave it values with nothing in common."""

    reason: str


@dataclass(frozen=True)
class Unread(Value):
    """What a variable held when the region began."""

    position: int


@dataclass(frozen=True)
class TupleValue(Value):
    items: tuple[Value, ...]

    def describe(self) -> str:
        return "a tuple"


@dataclass(frozen=True, eq=False)
class DictValue(Value):
    """A dict display with constant keys, which is never changed."""

    items: dict[str, Value]

    def describe(self) -> str:
        return "a dict"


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
class Formatted(Value):
    """An f-string. Each part is a value, its conversion (`!r` is 114), and its format."""

    parts: tuple[tuple[Value, int, str], ...]

    def describe(self) -> str:
        return "an f-string"


Indices: TypeAlias = Sequence[Expr]


class ArrayValue(Value):
    """`ranks` orders the axes by stride, greatest first; an axis without a stride has None."""

    kind: Kind
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def describe(self) -> str:
        return f"a {self.ndim}-d array of {self.kind.value}"


@dataclass(frozen=True)
class Axis:
    """An index into memory: `offset`, plus `step` times the view's index on `source`."""

    offset: Expr
    source: int | None = None
    step: Expr = ONE


@dataclass(frozen=True)
class View(ArrayValue):
    """An array in memory. Where `whole` holds, it is the very object that owns `base`."""

    base: Array
    axes: tuple[Axis, ...]
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]
    whole: Expr = TRUE
    kind: Kind = field(init=False)

    def __post_init__(self) -> None:
        self.__dict__.update(kind=self.base.kind)


@dataclass(frozen=True, eq=False)
class Formula(ArrayValue):
    """An array that has not been computed: `at` emits the code for one element.

    It is right only until the next write to memory, which `epoch` serves to notice.
    """

    kind: Kind
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]
    at: Callable[[Indices], Expr]
    epoch: int
    is_part: bool = False  # NumPy would have a view with gaps or reversed axes here


@dataclass(frozen=True)
class Masked(Value):
    """`source[mask]`, not yet gathered, so that its length is not yet known."""

    source: ArrayValue
    mask: ArrayValue

    def describe(self) -> str:
        return "a selection by mask"


@dataclass(eq=False)
class ItemType:
    """What the lists made at some places hold. `layout` is None until something is put in."""

    places: frozenset[Hashable]
    layout: Layout | None
    was_read: bool = False


@dataclass(frozen=True)
class ListValue(Value):
    owner: Expr
    items: ItemType

    def describe(self) -> str:
        return "a list"


@dataclass(frozen=True)
class Table(Value):
    """A read-only copy of an input list of numbers, or of rows of them.

    `types` has the type at each level of nesting, ending with that of the numbers.
    """

    view: View
    types: tuple[type, ...]

    def describe(self) -> str:
        return f"a {self.types[0].__name__} from outside the compiled code"


@dataclass(frozen=True, eq=False)
class Indexed(Value):
    """An iterator that can go straight to any item. A negative `length` stands for zero."""

    length: Expr
    item: Callable[[Expr], Value]
    lists: tuple[ListValue, ...] = ()  # which must keep their length while it is in use

    def describe(self) -> str:
        return "an iterator"


@dataclass(frozen=True, eq=False)
class Unrolled(Value):
    """An iterator over a few items that are all at hand."""

    items: tuple[Value, ...]

    def describe(self) -> str:
        return "an iterator"


Key: TypeAlias = tuple["Scope", str]


Visit: TypeAlias = Callable[[Value], None]


@dataclass(frozen=True, eq=False)
class Stream(Value):
    """A generator. `run` emits its loops around a consumer that updates some keys."""

    run: Callable[[Visit, Sequence[Key]], None]
    unrolled: Callable[[], TupleValue] | None = None  # computes all the items, if they are few
    direct: Callable[[], Indexed] | None = None  # the same items, if making them has no effect
    is_endless: bool = False
    # The same items, of which each must be made just once, and in order.
    in_turn: Callable[[], Indexed | None] = field(default=lambda: None)

    def describe(self) -> str:
        return "a generator"


@dataclass(frozen=True, eq=False)
class AsyncStream(Value):
    items: Stream

    def describe(self) -> str:
        return "an async generator"


@dataclass(frozen=True, eq=False)
class Parked(Value):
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
    scope: Scope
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


NONE = Known(None)
UNBOUND = Unusable("it has no value")
DEAD = Unusable("its value was not kept")


def known(thing: Any) -> Value:
    """The value of a constant."""
    kind = SCALAR_KINDS.get(type(thing))
    if kind and (type(thing) is not int or kind.least <= thing <= kind.most):
        return Scalar(constant(kind, thing), (type(thing),))
    if type(thing) is tuple:
        return TupleValue(tuple(map(known, thing)))
    return NONE if thing is None else Known(thing)


def python_int(expr: Expr) -> Scalar:
    return Scalar(expr, (int,))


def python_bool(expr: Expr) -> Scalar:
    return Scalar(expr, (bool,))


def python_float(expr: Expr) -> Scalar:
    return Scalar(expr, (float,))


def numpy_scalar(expr: Expr) -> Scalar:
    return Scalar(expr, (expr.kind.dtype.type,))
