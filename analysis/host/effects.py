"""Effect summary: what of a region's work other code can see, and what it can fail to see."""

from __future__ import annotations

from typing import NamedTuple

from autopar.analysis.source.regions import LoopId
from autopar.analysis.source.scopes import Names


class Effects(NamedTuple):
    written: tuple[int, ...] = ()  # the positions, among the kernel's inputs, of the user's arrays
    writes_back: bool = False  # to containers or attributes
    prints: bool = False
    variables: Names = frozenset()  # those it assigns that a handler or another function can read
    loops: tuple[LoopId, ...] = ()  # the outermost loop statements
    # An outermost loop has one of those effects as it goes. Its statement is None if it has none.
    progressing: tuple[LoopId | None, ...] = ()
    polling: tuple[LoopId | None, ...] = ()  # these read again and again what other code can change
    may_wait: bool = False  # and one of them may end sooner or later because of that
    recursion_polls: bool = False  # a recursive function reads such a thing
    is_open_ended: bool = False  # it has loops or recursion of the user's, not just NumPy's
    delays_write_back: bool = False  # from before one of those until after it

    @property
    def is_pure(self) -> bool:
        return not (self.written or self.writes_back or self.prints or self.progressing)

    @property
    def polls(self) -> bool:
        return bool(self.polling) or self.recursion_polls
