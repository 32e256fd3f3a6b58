"""Directives: what the plans of indirect loops ask of a back end, beyond the IR."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import integer
from autopar.analysis.ir.types import ScalarType

NO_FAILURE = integer(ScalarType.I64.most)


class Directive(ir.Annotation):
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

    @property
    def defines(self) -> tuple[Var, ...]:
        return (self.is_on,)


@dataclass(frozen=True)
class PersistentBuffer(Directive):
    """Where `is_wanted` holds, `buffer` begins the block as it last ended it, in any call.

    Its first word is not the block's to use.
    """

    number: int  # that of the adaptive choice
    buffer: Var
    is_wanted: Expr


@dataclass(frozen=True)
class LibraryCall(Directive):
    """The block stands for a call of the C library. It assigns each argument, then the result."""

    name: str


@dataclass(frozen=True)
class Epoch(Directive):
    """The block assigns one variable. It gets a positive number that is new for this `number`."""

    number: int


class Rethrow(Directive):
    """Ends the region with the last failure that a launch caught."""


MOST_SHADOWED_CHUNKS = 32
