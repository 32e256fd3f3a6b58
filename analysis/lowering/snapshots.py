"""Lets compiled code read memory later than CPython does, provided that nothing writes it between.

`itertools.product` copies its inputs first, for one, and a loop nest reads them as it goes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.aliasing import Aliasing, touches
from autopar.analysis.lowering.values import Unsupported
from autopar.analysis.traversal import assigned

if TYPE_CHECKING:
    from autopar.analysis.lowering.builder import Builder


class Snapshot:
    """Stands for a copy that CPython makes now, and that is dropped when a loop over it ends."""

    def __init__(self, b: Builder, what: str) -> None:
        self._b, self._what, self._depth = b, what, b.loop_depth
        self._owners: set[ir.Expr] = set()
        self._writes = slice(len(b.written), None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        b, emitted = self._b, len(self._b.body)
        yield
        self._owners.update(touch.owner for touch in touches(b.body[emitted:]) if not touch.writes)
        self._writes = slice(self._writes.start, None)
        b.snapshots.append(self)

    def end(self) -> None:
        if self._b.loop_depth == self._depth:
            self._writes = slice(self._writes.start, len(self._b.written))

    def verify(self, aliasing: Aliasing, defined: set[ir.Var]) -> None:
        # The owners from a pass that was lowered again are no longer in the program.
        read, written = (
            [owner for owner in set(owners) if owner.variables <= defined]
            for owners in (self._owners, self._b.written[self._writes])
        )
        if any(aliasing.may_overlap(one, other) for one in read for other in written):
            raise Unsupported(f"it changes what {self._what} has already read")


def verify(b: Builder, body: ir.Body) -> None:
    if b.snapshots:
        aliasing = Aliasing(ir.Program(tuple(b.inputs.native.values()), (), body, b.exact))
        defined = assigned(body) | b.assumptions.samples.keys()
        for snapshot in dict.fromkeys(b.snapshots):
            snapshot.verify(aliasing, defined)
