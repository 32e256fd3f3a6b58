"""The parallel-for statement of the IR, and the records that it is made of."""

from __future__ import annotations

from typing import ClassVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO, constant
from autopar.analysis.ir.nodes import Array, Body, Effect, Expr, StatementSignature, Var
from autopar.analysis.ir.traversal import fields_of
from autopar.analysis.ir.types import ScalarType


@dataclass(frozen=True)
class Atomics:
    """A store to one of these arrays combines its value with the element's, in one step."""

    operations: dict[Array, str]


@dataclass(frozen=True)
class Owners:
    """An access to an element of another owner goes to scratch memory instead."""

    axes: dict[Array, int]
    index: Var
    is_own: Expr  # for an element with `index` on that axis


@dataclass(frozen=True)
class Shadows:
    """A chunk fails before it shares an element with another, unless both only read it."""

    of: dict[Array, Array]  # a zeroed byte for each element
    is_watching: Expr


@dataclass(frozen=True)
class LaunchOptions:
    """How a launch departs from the usual."""

    chunks: Expr | None = None  # their number, if the work is not to decide it
    is_alone: Expr = FALSE  # the chunks run in order, on this thread
    accesses: Atomics | Owners | Shadows | None = None
    # If given, a failure does not end the region. This cell gets the first failing `place`.
    failure: Var | None = None
    place: Expr = ZERO
    # Conditional appends keep their branch: else each would wait for the cache miss before it.
    appends_rarely: bool = False

    @property
    def needed_in_chunks(self) -> frozenset[Var]:
        exprs = [self.place]
        if isinstance(self.accesses, Shadows):
            exprs += [part for shadow in self.accesses.of.values() for part in shadow.parts]
            exprs.append(self.accesses.is_watching)
        elif isinstance(self.accesses, Owners):
            return self.place.variables | self.accesses.is_own.variables - {self.accesses.index}
        return frozenset[Var]().union(*(expr.variables for expr in exprs))


DEFAULT_LAUNCH = LaunchOptions()


@dataclass(frozen=True)
class ScanPlan:
    """`summary` and then `advance` turn the cells' values before a chunk into those after it.

    Either may exit to `give_up`, and the chunk then has to run to find them.
    """

    cells: tuple[Var, ...]
    summary: Body
    results: dict[Var, Var]  # the summary's cells, and their names in `advance`
    advance: Body
    give_up: ir.Label
    is_done: Expr  # after `advance`: that running the chunk would change nothing else
    # Of the chunks that are not done, only the last need be run: it overrides what the others find.
    may_put_off: bool
    is_exact: bool  # the summary gives the very bits that running the chunk would
    is_cheap: bool

    signature: ClassVar = StatementSignature(Effect.NONE, bodies=("summary", "advance"))


@dataclass(frozen=True)
class Balance:
    """After `steps`, `so_far` is the work before iteration `position`, up to a constant."""

    position: Var
    steps: Body
    so_far: Expr
    guard: Expr  # unless it holds, the steps must not run

    signature: ClassVar = StatementSignature(Effect.NONE, bodies=("steps",))


@dataclass(frozen=True)
class PrivateList:
    """A list that the loop appends to. Each chunk fills `own`, and hands that over in order."""

    owner: Expr
    own: Var
    item_size: int


class OrderedSection(ir.Block):
    """A part of a chunk's opening that runs after the same part of the chunk before it."""


@dataclass(frozen=True)
class Chunks:
    """The plan of a parallel loop. A chunk runs `body`, which counts from `low` up to `high`."""

    threaded_bit: int | None
    guard: Expr  # unless it holds, the loop runs as one chunk
    work: Expr
    is_open_ended: bool  # the work may be far above its estimate
    low: Var
    high: Var
    is_last: Var
    opening: Body  # makes the chunk's private arrays
    private: tuple[Var, ...]  # their owners
    reduced_elements: Expr | None  # how many elements of arrays `merge` combines
    body: Body
    results: dict[Var, Var]  # the cells that a chunk hands over, and their names in `merge`
    merge: Body
    cells: tuple[Var, ...]  # those that `merge` updates
    private_lists: tuple[PrivateList, ...]
    scan: ScanPlan | None
    # In a search, the chunk exits here if the loop may end in it. The loop then resumes there.
    hit: ir.Label | None
    balance: Balance | None = None  # without one, the chunks are equally long
    options: LaunchOptions = DEFAULT_LAUNCH
    is_nested: bool = False  # in a serial loop
    serial: Body = ()  # the loop from `low` to `high`, for use on the spot
    outline: Body = ()  # `opening` and `body` as they were before their inner loops were versioned
    doubts: tuple[Var, ...] = ()  # of `cells`, those that ask for the loop to be run again in order

    signature: ClassVar = StatementSignature(
        Effect.NONE, bodies=("opening", "body", "merge", "serial"), parts=("scan", "balance")
    )

    @classmethod
    def bare(
        cls, threaded_bit: int | None, low: Var, high: Var, body: Body, options: LaunchOptions
    ) -> Chunks:
        """For chunks that have nothing of their own, and whose number the options give."""
        return cls(
            threaded_bit=threaded_bit,
            guard=TRUE,
            work=constant(ScalarType.F64, 0),
            is_open_ended=False,
            low=low,
            high=high,
            is_last=Var("is_last", ScalarType.BOOL),
            opening=(),
            private=(),
            reduced_elements=None,
            body=body,
            results={},
            merge=(),
            cells=(),
            private_lists=(),
            scan=None,
            hit=None,
            options=options,
        )

    @property
    def is_ordered(self) -> bool:
        """Whether each chunk merges its own results, when the one before it has."""
        has_ordered_section = any(
            isinstance(statement, OrderedSection) for statement in self.opening
        )
        return has_ordered_section or bool(
            self.scan or self.private_lists or self.hit or self.reduced_elements
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ParallelFor(ir.For):
    """A loop whose range is cut into chunks that threads run.

    `body` is its meaning as a serial loop, which analyses read. Only `chunks` becomes code. The
    two, and `chunks.serial`, are alternatives, so they may assign the same variables.
    """

    chunks: Chunks

    signature: ClassVar = StatementSignature(
        Effect.NONE, ("start", "stop"), defines=("index",), bodies=("body",), parts=("chunks",)
    )

    @classmethod
    def of(cls, loop: ir.For, chunks: Chunks) -> ParallelFor:
        return cls(**fields_of(loop), chunks=chunks)
