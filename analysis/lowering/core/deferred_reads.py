"""Deferred reads: memory is read later than in CPython, provided that nothing writes it between.

`itertools.product` copies its inputs first, for one, and a loop nest reads them as it goes.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import ANYWHERE, Aliasing
from autopar.analysis.ir.traversal import assigned
from autopar.analysis.lowering.core.refusals import ContainerUse

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.builder import Builder


class DeferredCopy:
    """Stands for a copy that CPython makes now, and that is dropped when a loop over it ends."""

    def __init__(self, b: Builder, what: str) -> None:
        self._b, self._what, self._depth = b, what, b.loop_depth
        self._owners: set[ir.Expr] = set()
        self._early: set[ir.Expr] = set()  # what making the copy writes
        self._aside = Counter[ir.Expr](), Counter[ir.Expr]()
        self._born = ir.next_serial()
        self._writes = slice(len(b.written), None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around code that CPython runs early, and that must therefore write nothing shared."""
        b, read, written = self._b, len(self._b.loaded), len(self._b.written)
        self._aside = Counter(), Counter()
        yield
        self._owners.update(Counter(b.loaded[read:]) - self._aside[0])
        self._early.update(Counter(b.written[written:]) - self._aside[1])
        self._writes = slice(self._writes.start, None)
        b.deferred_copies.append(self)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside `reading`, around code that CPython runs no earlier."""
        b, read, written = self._b, len(self._b.loaded), len(self._b.written)
        try:
            yield
        finally:
            self._aside[0].update(b.loaded[read:])
            self._aside[1].update(b.written[written:])

    def end(self) -> None:
        if self._b.loop_depth == self._depth:
            self._writes = slice(self._writes.start, len(self._b.written))

    def verify(self, aliasing: Aliasing, defined: set[ir.Var]) -> None:
        def meet(some: Iterable[ir.Expr], others: Iterable[ir.Expr]) -> bool:
            # The owners from a pass that was lowered again are no longer in the program.
            current = ([o for o in set(each) if o.variables <= defined] for each in (some, others))
            return any(aliasing.may_overlap(*pair) for pair in itertools.product(*current))

        late_reads, late_writes = self._aside
        writes = Counter(self._b.written[self._writes])
        # An array made for one argument is not yet there to be read by an earlier coroutine.
        fresh = [o for o in self._early if aliasing.is_allocated(o) and o.key[0] > self._born]
        shared = self._early.difference(fresh)
        if meet(self._owners.difference(fresh), writes) or meet(shared, late_reads + late_writes):
            raise ContainerUse(f"it changes what {self._what} has already read")


def verify(b: Builder, body: ir.Body) -> None:
    if b.deferred_copies:
        aliasing = Aliasing(ir.Program(tuple(b.inputs.native.values()), (), body, b.exact))
        defined = assigned(body) | b.assumptions.samples.keys() | {ANYWHERE}
        for deferred in dict.fromkeys(b.deferred_copies):
            deferred.verify(aliasing, defined)
