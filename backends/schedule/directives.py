"""What the plans of irregular loops ask of a back end, beyond the IR's own statements."""

from __future__ import annotations

from dataclasses import dataclass

from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import FALSE, ZERO, integer
from autopar.analysis.ir.types import ScalarType

NO_FAILURE = integer(ScalarType.I64.most)


class Directive:
    """The plan of a block."""


@dataclass(frozen=True)
class AdaptiveChoice(Directive):
    """Sets `is_on` if threads have been the faster way through the block, or are due for a try.

    Both ways must give the same bits. If the block sets `lost`, the attempt was in vain or will not
    recur, and the next is put off for twice as long as the last was.
    """

    number: int
    is_eligible: Expr
    work: Expr
    is_on: Var
    lost: Var
    is_forced: bool  # time plays no part
    is_costly_at_first: bool  # so that a loop which runs once or twice should not try


@dataclass(frozen=True)
class PersistentBuffer(Directive):
    """Where `is_wanted` holds, `buffer` begins the block as it last ended it, in any call.

    Its first word is not the block's to use.
    """

    number: int  # that of the trial
    buffer: Var
    is_wanted: Expr


@dataclass(frozen=True)
class LibraryCall(Directive):
    """The block stands for a call of the C library. It assigns each argument, then the result."""

    name: str


@dataclass(frozen=True)
class Epoch(Directive):
    """The block assigns one variable. It gets a positive number that the trial has never given."""

    number: int


class Rethrow(Directive):
    """Ends the region with the last failure that a launch caught."""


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
    """A block fails before it shares an element with another, unless both only read it."""

    of: dict[Array, Array]  # a zeroed byte for each element
    is_watching: Expr


MOST_SHADOWED_BLOCKS = 32


@dataclass(frozen=True)
class LaunchOptions:
    """How a launch departs from the usual."""

    blocks: Expr | None = None  # their number, if the work is not to decide it
    is_alone: Expr = FALSE  # the blocks run in order, on this thread
    accesses: Atomics | Owners | Shadows | None = None
    # If given, a failure does not end the region. This cell gets the first failing `place`.
    failure: Var | None = None
    place: Expr = ZERO
    # Conditional appends keep their branch: else each would wait for the cache miss before it.
    appends_rarely: bool = False

    @property
    def needed_in_blocks(self) -> frozenset[Var]:
        exprs = [self.place]
        if isinstance(self.accesses, Shadows):
            exprs += [part for shadow in self.accesses.of.values() for part in shadow.parts]
            exprs.append(self.accesses.is_watching)
        elif isinstance(self.accesses, Owners):
            return self.place.variables | self.accesses.is_own.variables - {self.accesses.index}
        return frozenset[Var]().union(*(expr.variables for expr in exprs))


DEFAULT_LAUNCH = LaunchOptions()
