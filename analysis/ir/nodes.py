"""The typed IR: one small tree for scalar loops and whole-array NumPy alike.

Every variable is a machine scalar; an array is a bundle of scalar expressions. Three rules hold,
and `verify` checks them:

- A plain variable is assigned once, and is used only later in the list that assigns it.
- A cell may be assigned anywhere, and is read only as the whole value of an `Assign`.
- Memory too is read only as the whole value of an `Assign`.

So every other expression is pure, never traps, and means the same wherever it is in scope.

A new statement needs a `signature` and a place in `Stmt`. Each match that must know of it then
fails type checking at its `assert_never`.
"""

from __future__ import annotations

import ast
import itertools
import struct
from collections.abc import Iterable
from dataclasses import field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, TypeVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.interning import InternTable
from autopar.analysis.ir.types import ScalarType

if TYPE_CHECKING:
    from autopar.analysis.source.functions import FunctionSource

_serials = itertools.count()
_BEFORE_ALL = 1 << 50

# Every region has this failure, which replays, for the use of passes.
REGROUPING_FAILURE = 0


def next_serial() -> int:
    """A number above that of every variable made so far."""
    return next(_serials)


class Expr:
    """Expressions are immutable, and equal when they have the same structure.

    The pure ones are hash-consed, so that for them equality is identity.
    """

    kind: ScalarType
    variables: frozenset[Var]
    size: int
    # Identifies the expression, and sorts it by its most recently made variable.
    key: tuple[int, str, tuple[Any, ...]]

    def _describe(self, label: str, parts: Iterable[Expr]) -> None:
        variables, size, newest, keys = _NO_VARIABLES, 1, -2 * _BEFORE_ALL, []
        for part in parts:
            if not part.variables <= variables:
                variables = variables | part.variables if variables else part.variables
                newest = max(newest, part.key[0])
            size += part.size
            keys.append(part.key)
        self.__dict__.update(variables=variables, size=size, key=(newest, label, tuple(keys)))


_NO_VARIABLES: frozenset[Var] = frozenset()
_Pure = TypeVar("_Pure", bound=Expr)
_pure = InternTable()


def _made(cls: type[_Pure], label: str, parts: Iterable[Expr], **fields: object) -> _Pure:
    expr = object.__new__(cls)
    expr.__dict__.update(fields)
    expr._describe(label, parts)
    return expr


@dataclass(frozen=True, eq=False, init=False)
class Const(Expr):
    kind: ScalarType
    value: Any

    def __new__(cls, kind: ScalarType, value: Any) -> Const:
        # Equal numbers may differ in type or in the sign of a zero, and NaNs in their bits.
        key = kind, value if type(value) is int else repr(value), value == value or _bits(value)
        found: Const | None = _pure.get(key)
        return found or _pure.add(
            key, _made(cls, f"{kind.value} {value!r}", (), kind=kind, value=value)
        )


def _bits(number: complex) -> bytes:
    return struct.pack("dd", number.real, number.imag)


@dataclass(frozen=True, eq=False)
class Var(Expr):
    name: str
    kind: ScalarType
    role: Literal["plain", "cell", "input"] = "plain"
    limits: tuple[int, int] | None = None
    is_cell: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        serial = next_serial() - (_BEFORE_ALL if self.role == "input" else 0)
        self.__dict__.update(
            size=1, key=(serial, "", ()), variables=frozenset((self,)), is_cell=self.role == "cell"
        )

    @property
    def serial(self) -> int:
        return self.key[0]


@dataclass(frozen=True, eq=False, init=False)
class Op(Expr):
    """An operation of `operations.TABLE`. Integers wrap."""

    name: str
    kind: ScalarType
    operands: tuple[Expr, ...]

    def __new__(cls, name: str, kind: ScalarType, operands: tuple[Expr, ...]) -> Op:
        key = name, kind, operands
        found: Op | None = _pure.get(key)
        return found or _pure.add(
            key,
            _made(cls, f"{name} {kind.value}", operands, name=name, kind=kind, operands=operands),
        )


@dataclass(frozen=True, eq=False, init=False)
class Affine(Expr):
    """An int64 linear form that is known, or has been checked, not to overflow."""

    terms: tuple[tuple[Expr, int], ...]
    constant: int
    kind: ScalarType = field(default=ScalarType.I64, init=False)

    def __new__(cls, terms: tuple[tuple[Expr, int], ...], constant: int) -> Affine:
        found: Affine | None = _pure.get((terms, constant))
        if found:
            return found
        label, atoms = f"sum {[factor for _, factor in terms]} {constant}", [a for a, _ in terms]
        return _pure.add(
            (terms, constant), _made(cls, label, atoms, terms=terms, constant=constant)
        )


class _Read(Expr):
    """A read of memory. It is not hash-consed, as equal ones may have different names."""

    _hash: int

    def _describe(self, label: str, parts: Iterable[Expr]) -> None:
        parts = tuple(parts)
        super()._describe(label, parts)
        self.__dict__.update(_hash=hash((label, parts)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Read) and self._hash == other._hash and self.key == other.key


@dataclass(frozen=True, eq=False)
class Array:
    """Strided memory. `owner` is the input object or the allocation that it lies in."""

    name: str  # which plays no part in equality
    kind: ScalarType
    owner: Expr
    data: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]  # in bytes
    parts: tuple[Expr, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.__dict__["parts"] = (self.owner, self.data, *self.shape, *self.strides)

    @cached_property
    def variables(self) -> frozenset[Var]:
        return _NO_VARIABLES.union(*[part.variables for part in self.parts])

    def __hash__(self) -> int:
        return hash(self.parts)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Array
            and self.parts == other.parts
            and (self.kind, len(self.shape)) == (other.kind, len(other.shape))
        )


@dataclass(frozen=True, eq=False)
class Load(_Read):
    """One element. The indices are in bounds and not negative."""

    array: Array
    indices: tuple[Expr, ...]
    kind: ScalarType = field(init=False)

    def __post_init__(self) -> None:
        self.__dict__.update(kind=self.array.kind)
        self._describe(f"load {self.kind.value}", (*self.array.parts, *self.indices))


@dataclass(frozen=True, eq=False)
class ListField(_Read):
    """The current address of a list's items, or their number."""

    owner: Expr
    kind: ScalarType

    def __post_init__(self) -> None:
        self._describe(f"peek {self.kind.value}", (self.owner,))


@dataclass(frozen=True, eq=False)
class Span:
    """A place in the user's source, and the call through which it was reached."""

    number: int
    source: FunctionSource
    node: ast.stmt | ast.expr
    caller: Span | None

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def route(self) -> tuple[ast.AST, ...]:
        """The same for this place in every attempt at lowering."""
        return (self.node, *(self.caller.route if self.caller else ()))

    @property
    def text(self) -> str:
        return ast.unparse(self.node).splitlines()[0]


@dataclass(frozen=True, eq=False)
class Label:
    name: str


class Effect(Enum):
    """What a statement does, besides giving values to its targets and running its bodies."""

    NONE = auto()  # dead if they are
    WRITE = auto()  # dead if nothing reads the memory; `alias.memory_accesses_of` says which
    VISIBLE = auto()  # never dead
    CONTROL = auto()  # decides what runs next, so even a slice of the program keeps it


@dataclass(frozen=True)
class StatementSignature:
    """A kind of statement's effect, and by name its fields in each role, for `traversal`."""

    effect: Effect
    evaluates: tuple[str, ...] = ()  # each an expression, an array, an escape or a tuple of them
    defines: tuple[str, ...] = ()  # each a variable or a tuple of them
    reads: tuple[str, ...] = ()  # each a tuple of cells
    bodies: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # each None, or a record with a signature of its own


class Annotation:
    """What a pass has decided about a statement, for later passes and the code generator."""

    @property
    def defines(self) -> tuple[Var, ...]:
        """The variables that the code generator binds for the statement's bodies."""
        return ()

    @property
    def is_proved_parallel(self) -> bool:
        """Whether the transform that made the loop vouches for its independence."""
        return False


@dataclass(frozen=True, eq=False)
class Assign:
    target: Var
    value: Expr
    span: Span

    signature: ClassVar = StatementSignature(Effect.NONE, ("value",), defines=("target",))


@dataclass(frozen=True, eq=False)
class Store:
    array: Array
    indices: tuple[Expr, ...]
    value: Expr
    span: Span

    signature: ClassVar = StatementSignature(Effect.WRITE, ("array", "indices", "value"))


@dataclass(frozen=True, eq=False)
class Allocate:
    """Makes memory for an array or a list. Allocations not among `roots` may be reused."""

    owner: Var
    data: Var
    size: Expr
    zeroed: bool
    span: Span
    roots: tuple[Expr, ...] = ()
    # Scratch is on the stack too, and is dead by the next allocation of scratch.
    place: Literal["arena", "stack", "scratch"] = "arena"

    signature: ClassVar = StatementSignature(
        Effect.NONE, ("size", "roots"), defines=("owner", "data")
    )


@dataclass(frozen=True, eq=False)
class Append:
    """Adds to a list one item, whose fields are packed with no padding."""

    owner: Expr
    fields: tuple[Expr, ...]
    span: Span

    signature: ClassVar = StatementSignature(Effect.WRITE, ("owner", "fields"))


@dataclass(frozen=True, eq=False)
class Resize:
    """Sets the length of a list whose items have `item_size` bytes."""

    owner: Expr
    length: Expr
    item_size: int
    span: Span

    signature: ClassVar = StatementSignature(Effect.WRITE, ("owner", "length"))


@dataclass(frozen=True, eq=False)
class RngOp:
    """Does one of `draws.ACTIONS` to a generator, whose record is at `state`, inside `owner`."""

    target: Var
    action: str
    engine: str
    owner: Expr
    state: Expr
    operands: tuple[Expr, ...]
    span: Span

    signature: ClassVar = StatementSignature(
        Effect.VISIBLE, ("owner", "state", "operands"), defines=("target",)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternalCall:
    """Runs the inner loop of a ufunc or gufunc, whose address `symbol` gets at load time.

    The loop's operands are `inputs`, `outputs` and `results`, in this order; `lengths` and `steps`
    are as in NumPy's C interface. It reads the arrays among the inputs, writes the outputs, which
    are allocated for it, and has no other effect. Not even the floating-point flags change:
    `status` gets a bit for each `FpError` that it met.
    """

    symbol: str
    inputs: tuple[Expr | Array, ...]
    outputs: tuple[Array, ...] = ()
    results: tuple[Var, ...] = ()
    lengths: tuple[Expr, ...]
    steps: tuple[Expr, ...]
    status: Var
    cursor: Var  # has no value: to the analyses it is the index of any element that is read
    # For each input array, the array that it is a view of, and its indices there; -1 is any index.
    sections: tuple[tuple[Array, tuple[Expr, ...]], ...] = ()
    cost: float  # in simple instructions, to which each unit of the product of `extents` adds one
    extents: tuple[Expr, ...] = ()
    accumulates: bool = False  # its result lies where its first input does, as in `ufunc.reduce`
    is_alone: Expr  # that it is too small for the library to use threads of its own
    span: Span

    signature: ClassVar = StatementSignature(
        Effect.WRITE,
        ("inputs", "outputs", "lengths", "steps", "sections", "extents", "is_alone"),
        defines=("results", "status", "cursor"),
    )

    @property
    def is_elementwise(self) -> bool:
        """Whether it is a function from numbers to numbers."""
        return not (self.outputs or self.sections)


@dataclass(frozen=True, eq=False)
class Check:
    """Ends the region unless the condition holds.

    The host then raises failure number `failure` from the operands or, if `replays`, undoes the
    region and runs it in CPython.

    A `resumable` one stands for a warning, whose kind is its operand. Where the host allows that
    kind, the failure is only noted, so later statements must not count on the condition.

    One that `ends_slice` is a side exit from a loop that was entered at its head. It may fail
    early, if it tells the host in which iteration it would have.
    """

    condition: Expr
    failure: int
    operands: tuple[Expr, ...]
    replays: bool
    span: Span
    resumable: bool = False
    ends_slice: bool = False

    signature: ClassVar = StatementSignature(Effect.VISIBLE, ("condition", "operands"))


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    then: Body
    otherwise: Body
    span: Span

    signature: ClassVar = StatementSignature(
        Effect.NONE, ("condition",), bodies=("then", "otherwise")
    )


@dataclass(frozen=True, eq=False)
class For:
    """Counts `index` up from `start` to just below `stop`. A back end may attach a `plan`."""

    index: Var
    start: Expr
    stop: Expr
    body: Body
    span: Span
    from_numpy: bool = False  # whether the plain code runs it inside NumPy
    fused: tuple[Span, ...] = ()  # the other loops whose work this one does
    plan: Annotation | None = None
    on_characters: bool = False  # it is part of one operation on a string, so too short to share

    signature: ClassVar = StatementSignature(
        Effect.NONE, ("start", "stop"), defines=("index",), bodies=("body",)
    )


@dataclass(frozen=True, eq=False)
class While:
    """Repeats until an `Exit`."""

    body: Body
    span: Span

    signature: ClassVar = StatementSignature(Effect.CONTROL, bodies=("body",))


@dataclass(frozen=True, eq=False)
class Block:
    label: Label
    body: Body
    span: Span
    plan: Annotation | None = None

    signature: ClassVar = StatementSignature(Effect.NONE, bodies=("body",))


@dataclass(frozen=True, eq=False)
class Exit:
    """Continues after the enclosing block that has this label."""

    label: Label
    span: Span

    signature: ClassVar = StatementSignature(Effect.CONTROL)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecursiveFunction(While):
    """A recursive function, called once where it stands. Every path ends in a `Return`.

    To the passes it is a loop whose body may run any number of times. Each run has its own
    variables and cells, but begins with its caller's `parameters` and hands back its `results`.
    """

    name: str
    parameters: tuple[Var, ...]
    results: tuple[Var, ...]
    integers: tuple[Var, ...]  # the parameters that are the user's own ints
    too_deep: int  # the failure for when the stack runs out
    undo: int  # another failure that replays
    plan: Annotation | None = None


@dataclass(frozen=True, eq=False)
class Call:
    """Runs the nearest function of this name around it. No `For` lies between the two."""

    name: str
    parameters: tuple[Var, ...]
    results: tuple[Var, ...]
    span: Span
    held: tuple[Expr, ...] = ()  # the pointers from outside the function that it uses
    extents: tuple[Expr, ...] = ()  # the first and the end address of each array or list passed
    writes: bool = True

    signature: ClassVar = StatementSignature(
        Effect.CONTROL, ("held", "extents"), defines=("results",), reads=("parameters",)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Return(Exit):
    """Goes back to the `Call`, or else leaves the block around the function."""

    cells: tuple[Var, ...]  # the results, and the parameters that point to the caller's memory
    held: tuple[Expr, ...]

    signature: ClassVar = StatementSignature(Effect.CONTROL, ("held",), reads=("cells",))


@dataclass(frozen=True)
class ReturnedArray:
    """An array for the host: its owner itself where `whole` holds, else a view of it."""

    array: Array
    whole: Expr
    is_users: bool = False  # as against the items of a container, which the host unpacks


@dataclass(frozen=True, eq=False)
class RegionExit:
    """Ends the region with outcome number `outcome`."""

    outcome: int
    scalars: tuple[Expr, ...]
    arrays: tuple[ReturnedArray, ...]
    span: Span

    signature: ClassVar = StatementSignature(Effect.VISIBLE, ("scalars", "arrays"))


_Simple: TypeAlias = (
    Assign | Store | Allocate | Append | Resize | RngOp | ExternalCall | Check | Call
)
Stmt: TypeAlias = _Simple | If | For | While | Block | Exit | RegionExit
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True)
class ScalarInput:
    variable: Var
    type: type


@dataclass(frozen=True)
class ArrayInput:
    """An ndarray argument. `array` holds the variables that receive its fields."""

    array: Array
    writeable: Var
    overlaps: tuple[Expr, ...]  # the owners of earlier inputs that may share its memory
    is_read: bool = True  # by the source, as a replay would run it


@dataclass(frozen=True)
class Program:
    """A region, ready to run on any inputs for which the assumptions hold."""

    inputs: tuple[ScalarInput | ArrayInput, ...]
    assumptions: tuple[Expr, ...]
    body: Body
    exact: bool
    reads_fp_flags: bool = False  # at its end, in place of checking each operation that may warn
    is_journaled: bool = False  # each store to an input first saves what it overwrites
    is_coarse: bool = False  # it repeats array operations that take far longer than a call
    decisions: Decisions = field(default_factory=Decisions, compare=False)  # one for each compile
