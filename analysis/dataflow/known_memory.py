"""Available loads: the values that memory is known to hold, for redundant load elimination."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, op

Read = ir.Load | ir.ListField


def _owner(read: Read) -> Expr:
    return read.owner if isinstance(read, ir.ListField) else read.array.owner


class KnownMemory:
    """Grouped by owner, so that a write costs no time for each element known of other arrays."""

    def __init__(self) -> None:
        self._groups: dict[Expr, dict[Read, Expr]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def copy(self) -> KnownMemory:
        twin = KnownMemory()
        twin._groups = dict(self._groups)  # a group is replaced, never changed
        return twin

    def get(self, read: Read) -> Expr | None:
        return self._groups.get(_owner(read), {}).get(read)

    def __setitem__(self, read: Read, value: Expr) -> None:
        self._groups[_owner(read)] = {**self._groups.get(_owner(read), {}), read: value}

    def forget(self, write: MemoryAccess, aliasing: Aliasing) -> None:
        """Drops what the write may change."""
        for owner, group in list(self._groups.items()):
            if owner == write.owner or aliasing.may_overlap(write.owner, owner):
                kept = {r: v for r, v in group.items() if not _changes(write, r, aliasing)}
                if kept:
                    self._groups[owner] = kept
                else:
                    del self._groups[owner]


def _changes(write: MemoryAccess, read: Read, aliasing: Aliasing) -> bool:
    if isinstance(read, ir.ListField):
        return write.array is None and aliasing.may_overlap(write.owner, read.owner)
    if write.array == read.array:
        pairs = zip(write.indices, read.indices, strict=True)
        return not any(op("ne", x, y) == TRUE for x, y in pairs)
    return aliasing.may_overlap(write.owner, read.array.owner)
