"""The formats of the tables, on which a kernel and its host agree."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host.heap.codecs import Codec, Columns, Kinds
from autopar.analysis.ir.types import ScalarType

# A table of lists has two blocks of memory: a row for each list, and one for each of their items.
ROWS, ITEMS = 0, 1
START, LENGTH, ROOM = range(3)
# The first columns of a table of objects, where it needs them: the position in `births` of the
# attributes that an object began with, and how many it has gained since.
BIRTH, GAINED = range(2)
# The rank of an attribute is 0 while it is absent, and then tells when the object gained it.
FROM_THE_START = 255
_WORD = 8


@dataclass(frozen=True)
class Format:
    """A row of a block. The widest fields come first, so that all are aligned."""

    kinds: Kinds

    @cached_property
    def order(self) -> list[int]:
        return sorted(range(len(self.kinds)), key=lambda k: -self.kinds[k].size)

    @cached_property
    def offsets(self) -> list[int]:
        offsets, end = [0] * len(self.kinds), 0
        for k in self.order:
            offsets[k], end = end, end + self.kinds[k].size
        return offsets

    @cached_property
    def size(self) -> int:
        return max(-(-sum(kind.size for kind in self.kinds) // _WORD), 1) * _WORD

    def columns(self, memory: np.ndarray[Any, Any]) -> Columns:
        rows = memory.reshape(-1, self.size)
        return [
            rows[:, offset : offset + kind.size].view(kind.dtype)[:, 0]
            for kind, offset in zip(self.kinds, self.offsets, strict=True)
        ]


@dataclass(frozen=True)
class Field:
    """An attribute, or the items of lists. With no codec, there may be no value at all."""

    name: str
    codec: Codec | None
    is_read: bool = True  # else what the given objects hold is not looked at
    is_written: bool = False  # other than at birth
    is_ranked: bool = False  # it may be absent, and has its rank in a first column

    @property
    def kinds(self) -> Kinds:
        return (ScalarType.U8,) * self.is_ranked + (self.codec.kinds if self.codec else ())


@dataclass(frozen=True)
class TablePlan:
    kind: type  # a class, or `list`
    fields: tuple[Field, ...]
    births: tuple[tuple[str, ...], ...]
    inherited: tuple[str, ...]  # the members of the class, which no instance may hide
    shape: tuple[str, ...] | None  # the attributes that each must have, in order, if any is copied

    @cached_property
    def header(self) -> Kinds:
        is_needed = len(self.births) > 1 or any(field.is_ranked for field in self.fields)
        return (ScalarType.U8,) * 2 * is_needed

    @cached_property
    def formats(self) -> tuple[Format, ...]:
        own = Format((*self.header, *(kind for field in self.fields for kind in field.kinds)))
        return (Format((ScalarType.I64,) * 3), own) if self.kind is list else (own,)

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each field's columns are, among those of the last block."""
        places, end = {}, len(self.header)
        for field in self.fields:
            places[field.name] = slice(end, end := end + len(field.kinds))
        return places

    @property
    def is_written(self) -> bool:
        return any(field.is_written for field in self.fields)


@dataclass(frozen=True)
class RootPlan:
    """Some objects that the region reaches by other means than through a table."""

    codec: Codec
    is_dense: bool  # they have consecutive rows, so only the first is passed


@dataclass(frozen=True)
class Plan:
    tables: tuple[TablePlan, ...]
    given: tuple[int, ...]  # the tables that may have rows when the kernel starts
    roots: tuple[RootPlan, ...]
    first_kept: int  # the number of the first object in `Graph.kept`; see `identities`
