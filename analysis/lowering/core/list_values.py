"""Abstract values for lists, and the types of their items."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.lowering.core.values import Compound, Value

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.builder import Builder
    from autopar.analysis.lowering.core.layouts import Layout


class Nesting(enum.IntEnum):
    """How a list keeps the lists inside its items. Each way allows more than the one before."""

    SINK = 1  # end to end, never to be read
    GRID = 2  # end to end, all of one length
    RAGGED = 3  # anywhere, with a table of their extents


@dataclass(eq=False)
class ItemType:
    """What the lists made at some places hold. `layout` is None until something is put in."""

    places: frozenset[Hashable]
    layout: Layout | None
    was_read: bool = False
    nesting: Nesting | None = None
    inner: ItemType | None = None  # what the lists inside the items hold
    has_characters: bool = False  # see `ListValue`


class AnyList(Value):
    """A list, or a sequence with like operations. `lists` has the primitives."""

    def python_type(self, b: Builder) -> type:
        return list

    def describe(self) -> str:
        return "a list"


@dataclass(frozen=True)
class ListValue(AnyList):
    """A list with memory of its own. If its items hold lists, `data` has the items of those."""

    owner: Expr
    items: ItemType
    extents: Expr | None = None
    data: ListValue | None = None
    characters: Expr | None = None  # the buffer for its new strings; see `text_storage`


@dataclass(eq=False)
class RowPool:
    """The extents and data that several containers share, so that a row can be in any of them."""

    extents: Expr
    data: ListValue
    longest: Expr  # a counter: the greatest length that any of the containers has had
    given: Hashable = None  # the input whose rows come first


@dataclass(frozen=True)
class ListView(AnyList, Compound, ABC):
    """A list whose items lie in something else. Indices are in bounds."""

    @abstractmethod
    def item(self, b: Builder, index: Expr) -> Value: ...

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        self.refuse("assigns to an item of")

    def append(self, b: Builder, value: Value) -> None:
        self.refuse("lengthens")

    def shorten(self, b: Builder, count: Expr) -> None:
        self.refuse("shortens")

    def copy_in(self, b: Builder) -> None:
        """If it lies in an input, starts over with a copy of that."""

    def identified(self, b: Builder) -> Value:
        """With its origin, for a copy that is to stand for it."""
        return self

    def storage(self) -> tuple[ListValue, ...]:
        """The lists that are resized whenever this one is."""
        return ()


@dataclass(frozen=True, kw_only=True)
class SharedStorage(ListValue):
    """Stands for the memory of many lists, so that a loop can watch the length of just `view`."""

    view: ListView
