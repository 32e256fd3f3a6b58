"""Available loads: the values that memory is known to hold, for redundant load elimination."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, op

Read = ir.Load | ir.ListField


class KnownMemory:
    """Grouped by owner, so that a write costs no time for each element known of other arrays."""

    def __init__(self) -> None:
        self._elements: dict[Expr, dict[ir.Load, Expr]] = {}
        # Every allocation leaves one of these, and a store of an element never changes it.
        self._heads: dict[ir.ListField, Expr] = {}

    def __bool__(self) -> bool:
        return bool(self._elements or self._heads)

    def copy(self) -> KnownMemory:
        twin = KnownMemory()
        twin._elements = dict(self._elements)  # a group is replaced, never changed
        twin._heads = dict(self._heads)
        return twin

    def get(self, read: Read) -> Expr | None:
        if isinstance(read, ir.ListField):
            return self._heads.get(read)
        group = self._elements.get(read.array.owner)
        return group.get(read) if group else None

    def __setitem__(self, read: Read, value: Expr) -> None:
        if isinstance(read, ir.ListField):
            self._heads[read] = value
        else:
            owner = read.array.owner
            self._elements[owner] = {**self._elements.get(owner, {}), read: value}

    def forget(self, written: Expr, aliasing: Aliasing, *, resizes: bool) -> None:
        """Drops what any write to this owner's memory may change."""
        for owner in [o for o in self._elements if aliasing.may_overlap(written, o)]:
            del self._elements[owner]
        if resizes:
            heads = self._heads.items()
            self._heads = {h: v for h, v in heads if not aliasing.may_overlap(written, h.owner)}

    def store(self, place: ir.Load, value: Expr, aliasing: Aliasing) -> None:
        """Other elements of the same array stay known."""
        owner = place.array.owner
        kept = {r: v for r, v in self._elements.get(owner, {}).items() if _are_apart(place, r)}
        self.forget(owner, aliasing, resizes=False)
        self._elements[owner] = kept | {place: value}


def _are_apart(written: ir.Load, read: ir.Load) -> bool:
    pairs = zip(written.indices, read.indices, strict=True)
    return written.array == read.array and any(op("ne", x, y) == TRUE for x, y in pairs)
