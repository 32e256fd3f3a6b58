"""Codecs: how the host turns the values of one attribute into columns of numbers, and back.

A value that does not suit its codec raises an error, which counts as a failed guard.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import bulk, marshal, revival
from autopar.analysis.host.heap.row_index import NO_ROW
from autopar.analysis.host.marshal import Objects, Table
from autopar.analysis.host.pools import PLACE_MASK, gathered
from autopar.analysis.ir.types import ScalarType

if TYPE_CHECKING:
    from autopar.analysis.host.heap.graph import Graph
    from autopar.analysis.host.heap.update import Update

Kinds: TypeAlias = tuple[ScalarType, ...]
Columns: TypeAlias = Sequence[Table]
# For each row: the table and the row that it refers to, and whether it refers to any.
Link: TypeAlias = tuple[Table | int, Table, Table | bool]

_INDEX: Kinds = (ScalarType.I64,)


class Codec:
    @property
    def kinds(self) -> Kinds:
        """Those of its columns, which are the fields of the layout that it stands for."""
        return _INDEX

    @property
    def targets(self) -> tuple[int, ...]:
        """The tables whose objects the values may hold."""
        return ()

    def is_a_reference_to(self, table: int) -> bool:
        """Whether a value may itself be one of the table's objects."""
        return False

    def follow(self, graph: Graph, values: Objects) -> None:
        """Gives those objects rows. It passes over the values that do not suit it."""

    def encode(self, graph: Graph, values: Objects) -> Columns:
        raise NotImplementedError

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        raise NotImplementedError

    def links(self, columns: Columns) -> Iterator[Link]:
        return iter(())


def _indices(numbers: Iterator[int], count: int) -> Table:
    return np.fromiter(numbers, np.int64, count)


@dataclass(frozen=True)
class Numbers(Codec):
    encoding: marshal.Encoding

    @property
    def kinds(self) -> Kinds:
        tag = (ScalarType.U8,) * (len(self.encoding.types) > 1)
        return (self.encoding.kind, *tag, *_INDEX * self.encoding.has_nans)

    def encode(self, graph: Graph, values: Objects) -> Columns:
        columns = marshal.encoded(values, self.encoding, len(values))
        if not self.encoding.has_nans:
            return columns
        first = graph.keep(marshal.nans_in(values, columns, self.encoding))
        return marshal.numbered(columns, self.encoding, first)

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        return marshal.decoded(self.encoding, columns, update.pools)


@dataclass(frozen=True)
class OneOf(Codec):
    """None, interned strings or members of an enumeration. A constant takes no column."""

    options: tuple[Any, ...]
    is_constant: bool = False

    @property
    def kinds(self) -> Kinds:
        return () if self.is_constant else _INDEX

    def _objects(self) -> list[Any]:
        return [sys.intern(option) if type(option) is str else option for option in self.options]

    def encode(self, graph: Graph, values: Objects) -> Columns:
        options = self._objects()
        position = {id(option): k for k, option in enumerate(options)}
        chosen = _indices(map(position.__getitem__, map(id, values)), len(values))
        return [] if self.is_constant else [chosen]

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        options = self._objects()
        return options * count if self.is_constant else bulk.picked(options, columns[0])


@dataclass(frozen=True)
class Handles(Codec):
    """Objects that a kernel only passes on. None is not among them."""

    def encode(self, graph: Graph, values: Objects) -> Columns:
        if type(None) in marshal.types_in(values):
            raise TypeError("one is None")
        return [(graph.keep(values) & PLACE_MASK) + np.arange(len(values))]

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        return bulk.picked(update.graph.kept, columns[0])


@dataclass(frozen=True)
class References(Codec):
    """With several tables, the first column tells which."""

    tables: tuple[int, ...]

    @property
    def kinds(self) -> Kinds:
        return _INDEX * min(len(self.tables), 2)

    @property
    def targets(self) -> tuple[int, ...]:
        return self.tables

    def is_a_reference_to(self, table: int) -> bool:
        return table in self.tables

    def follow(self, graph: Graph, values: Objects) -> None:
        for number in self.tables:
            graph.add(number, values)

    def encode(self, graph: Graph, values: Objects) -> Columns:
        found = np.array([graph.tables[number].index.rows_of(values) for number in self.tables])
        rows = found.max(axis=0) if len(found) > 1 else found[0]
        if (rows == NO_ROW).any():
            raise TypeError("they are of other types")
        return [np.array(self.tables)[found.argmax(axis=0)], rows] if len(found) > 1 else [rows]

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        if len(self.tables) == 1:
            return bulk.picked(update.objects[self.tables[0]], columns[0])
        pairs = zip(columns[0].tolist(), columns[1].tolist(), strict=True)
        return [update.objects[tag][row] for tag, row in pairs]

    def links(self, columns: Columns) -> Iterator[Link]:
        yield (columns[0] if len(self.tables) > 1 else self.tables[0]), columns[-1], True


@dataclass(frozen=True)
class Optional(Codec):
    inner: Codec

    @property
    def kinds(self) -> Kinds:
        return (ScalarType.BOOL, *self.inner.kinds)

    @property
    def targets(self) -> tuple[int, ...]:
        return self.inner.targets

    def is_a_reference_to(self, table: int) -> bool:
        return self.inner.is_a_reference_to(table)

    def follow(self, graph: Graph, values: Objects) -> None:
        self.inner.follow(graph, values)

    def encode(self, graph: Graph, values: Objects) -> Columns:
        return encode_others(self.inner, graph, values, None)

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        places = np.flatnonzero(columns[0])
        found = self.inner.decode(update, [column[places] for column in columns[1:]], len(places))
        values = [None] * count
        for place, value in zip(places.tolist(), found, strict=True):
            values[place] = value
        return values

    def links(self, columns: Columns) -> Iterator[Link]:
        for tags, rows, is_there in self.inner.links(columns[1:]):
            yield tags, rows, columns[0] & is_there


def encode_others(codec: Codec, graph: Graph, values: Objects, absent: object) -> Columns:
    """Which values are not `absent`, and then their columns, with zeros for the rest."""
    columns = [marshal.addresses(values) != id(absent)]
    if columns[0].all():
        return [*columns, *codec.encode(graph, values)]
    for column in codec.encode(graph, list(compress(values, columns[0].tobytes()))):
        columns.append(np.zeros(len(values), column.dtype))
        columns[-1][columns[0]] = column
    return columns


@dataclass(frozen=True)
class _ByValue(Codec):
    """Its parts' columns, and a last one with the numbers that `identities` describes."""

    kind: type
    parts: tuple[Codec, ...]
    is_numbered: bool

    @property
    def kinds(self) -> Kinds:
        return (*(kind for part in self.parts for kind in part.kinds), *_INDEX * self.is_numbered)

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(number for part in self.parts for number in part.targets)

    def _taken_apart(self, graph: Graph, values: Objects) -> Iterator[Objects]:
        raise NotImplementedError

    def _built(self, parts: Sequence[list[Any]], count: int) -> list[Any]:
        raise NotImplementedError

    def _shared_out(self, columns: Columns) -> Iterator[tuple[Codec, Columns]]:
        rest = iter(columns)
        return ((part, list(islice(rest, len(part.kinds)))) for part in self.parts)

    def encode(self, graph: Graph, values: Objects) -> Columns:
        if not values:
            return [np.empty(0, kind.dtype) for kind in self.kinds]
        marshal.require_types(values, frozenset({self.kind} if self.is_numbered else ()))
        pairs = zip(self.parts, self._taken_apart(graph, values), strict=True)
        columns = [column for part, found in pairs for column in part.encode(graph, found)]
        return [*columns, graph.keep(values) + np.arange(len(values))]

    def decode(self, update: Update, columns: Columns, count: int) -> list[Any]:
        def copies_at(places: Table | slice) -> list[Any]:
            chosen = [column[places] for column in columns]
            length = len(chosen[0]) if chosen else count
            parts = [part.decode(update, own, length) for part, own in self._shared_out(chosen)]
            return self._built(parts, length)

        if not self.is_numbered:
            return copies_at(slice(None))
        return gathered(copies_at, columns[-1], update.pools, update.serials)

    def links(self, columns: Columns) -> Iterator[Link]:
        for part, own in self._shared_out(columns):
            yield from part.links(own)


@dataclass(frozen=True)
class Tuples(_ByValue):
    def follow(self, graph: Graph, values: Objects) -> None:
        if self.targets:
            kind: Any = self.kind
            tuples = [v for v in values if type(v) is kind and len(v) == len(self.parts)]
            for part, found in zip(self.parts, self._taken_apart(graph, tuples), strict=True):
                part.follow(graph, found)

    def _taken_apart(self, graph: Graph, values: Objects) -> Iterator[Objects]:
        marshal.require_length(values, len(self.parts))
        return iter([list(map(itemgetter(k), values)) for k in range(len(self.parts))])

    def _built(self, parts: Sequence[list[Any]], count: int) -> list[Any]:
        tuples = bulk.tuples_of(*parts) if parts else [()] * count
        return tuples if self.kind is tuple else [tuple.__new__(self.kind, t) for t in tuples]


@dataclass(frozen=True)
class Records(_ByValue):
    """Objects that no code changes. Those that the region is given have rows in `table` too."""

    names: tuple[str, ...]
    table: int | None

    @property
    def targets(self) -> tuple[int, ...]:
        return (*super().targets, *([] if self.table is None else [self.table]))

    def follow(self, graph: Graph, values: Objects) -> None:
        if self.table is not None:
            graph.add(self.table, values)

    def _taken_apart(self, graph: Graph, values: Objects) -> Iterator[Objects]:
        if self.table is None:
            raise TypeError("there are objects where the region only puts its own")
        (rows,) = References((self.table,)).encode(graph, values)
        return (bulk.picked(graph.tables[self.table].values[name], rows) for name in self.names)

    def _built(self, parts: Sequence[list[Any]], count: int) -> list[Any]:
        build = revival.reviver(self.kind, self.names)
        return list(map(build, *parts)) if parts else [build() for _ in range(count)]
