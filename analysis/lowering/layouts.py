"""How values from different paths, or the items of a list, share one row of machine scalars."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from autopar.analysis.algebra import FALSE, TRUE, constant, dense_strides, integer, op
from autopar.analysis.assumptions import Assumptions
from autopar.analysis.ir import Array, Const, Expr
from autopar.analysis.kinds import TAGGED_TYPES, Kind
from autopar.analysis.lowering import scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.values import (
    NONE,
    UNBOUND,
    Closure,
    Host,
    ItemType,
    Known,
    ListValue,
    Maybe,
    Retry,
    Scalar,
    TupleValue,
    Unusable,
    Value,
    View,
)

_MAX_LITERALS = 8


class Layout(ABC):
    @abstractmethod
    def kinds(self) -> list[Kind]: ...

    @abstractmethod
    def flatten(self, b: Builder, value: Any) -> list[Expr]:
        """The fields for a value that this layout covers."""

    @abstractmethod
    def rebuild(self, fields: Iterator[Expr]) -> Value: ...


@dataclass(frozen=True)
class Fixed(Layout):
    value: Value

    def kinds(self) -> list[Kind]:
        return []

    def flatten(self, b: Builder, value: Value) -> list[Expr]:
        return []

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return self.value


@dataclass(frozen=True)
class ScalarLayout(Layout):
    types: tuple[type, ...]
    kind: Kind
    literals: tuple[Any, ...] | None = field(compare=False)

    def kinds(self) -> list[Kind]:
        return [self.kind] + [scalars.TAG_KIND] * (len(self.types) > 1)

    def flatten(self, b: Builder, value: Scalar) -> list[Expr]:
        tag = [scalars.tag_of(value)] * (len(self.types) > 1)
        return [scalars.embed(b, value.expr, self.kind), *tag]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        expr = next(fields)
        return Scalar(
            expr, self.types, next(fields) if len(self.types) > 1 else None, self.literals
        )

    def suits(self, kind: Kind) -> bool:
        return self.literals is not None and all(scalars.represents(kind, n) for n in self.literals)

    def widened(self, other: ScalarLayout) -> ScalarLayout:
        types = tuple(sorted({*self.types, *other.types}, key=TAGGED_TYPES.index))
        kind = scalars.common_kind(self.kind, other.kind)
        if self.literals is None or other.literals is None:
            # A literal such as the 0 that starts a total takes the kind of what it meets.
            kind = (
                other.kind
                if self.suits(other.kind)
                else self.kind
                if other.suits(self.kind)
                else kind
            )
            return ScalarLayout(types, kind, None)
        literals = self.literals + tuple(n for n in other.literals if n not in self.literals)
        return ScalarLayout(types, kind, literals if len(literals) <= _MAX_LITERALS else None)


@dataclass(frozen=True)
class MaybeLayout(Layout):
    inner: Layout
    absent: Value

    def kinds(self) -> list[Kind]:
        return [Kind.BOOL, *self.inner.kinds()]

    def flatten(self, b: Builder, value: Value) -> list[Expr]:
        if value is self.absent:
            return [FALSE, *(constant(kind, 0) for kind in self.inner.kinds())]
        if isinstance(value, Maybe) and value.absent is self.absent:
            with b.only_if(value.present):
                return [value.present, *self.inner.flatten(b, value.value)]
        return [TRUE, *self.inner.flatten(b, value)]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return Maybe(next(fields), self.inner.rebuild(fields), self.absent)


@dataclass(frozen=True)
class TupleLayout(Layout):
    items: tuple[Layout, ...]

    def kinds(self) -> list[Kind]:
        return [kind for item in self.items for kind in item.kinds()]

    def flatten(self, b: Builder, value: TupleValue) -> list[Expr]:
        pairs = zip(self.items, value.items, strict=True)
        return [expr for layout, item in pairs for expr in layout.flatten(b, item)]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return TupleValue(tuple(item.rebuild(fields) for item in self.items))


@dataclass(frozen=True)
class ViewLayout(Layout):
    """Whatever is None here differs from path to path, and takes a field."""

    name: str = field(compare=False)
    kind: Kind
    order: tuple[int, ...]
    shape: tuple[Expr | None, ...]
    whole: Expr | None
    is_dense: bool
    has_unit_stride: bool

    def _free_strides(self) -> list[int]:
        return [] if self.is_dense else sorted(self.order[: -1 if self.has_unit_stride else None])

    def kinds(self) -> list[Kind]:
        sizes = self.shape.count(None) + len(self._free_strides())
        return [Kind.POINTER] * 2 + [Kind.I64] * sizes + [Kind.BOOL] * (self.whole is None)

    def flatten(self, b: Builder, value: View) -> list[Expr]:
        array = views.flattened(value)
        lengths = [n for n, fixed in zip(array.shape, self.shape, strict=True) if fixed is None]
        strides = [array.strides[axis] for axis in self._free_strides()]
        return [array.owner, array.data, *lengths, *strides, *[value.whole] * (self.whole is None)]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        owner, data = next(fields), next(fields)
        shape = tuple(fixed or next(fields) for fixed in self.shape)
        strides = list(dense_strides(self.kind, shape, self.order))
        for axis in self._free_strides():
            strides[axis] = next(fields)
        array = Array(self.name, self.kind, owner, data, shape, tuple(strides))
        return views.view_of(array, views.ranks_of(self.order), self.whole or next(fields))

    def widened(self, other: ViewLayout, assumptions: Assumptions) -> ViewLayout:
        def common(x: Expr | None, y: Expr | None) -> Expr | None:
            if x is None or y is None:
                return None
            if assumptions.sample(op("eq", x, y)):
                assumptions.equate(x, y)
            x, y = assumptions.canonical(x), assumptions.canonical(y)
            return x if x == y else None

        return replace(
            self,
            shape=tuple(map(common, self.shape, other.shape)),
            whole=self.whole if self.whole == other.whole else None,
            is_dense=self.is_dense and other.is_dense,
            has_unit_stride=self.has_unit_stride and other.has_unit_stride,
        )


@dataclass(frozen=True)
class ListLayout(Layout):
    places: frozenset[Any]
    items: ItemType = field(compare=False)

    def kinds(self) -> list[Kind]:
        return [Kind.POINTER]

    def flatten(self, b: Builder, value: ListValue) -> list[Expr]:
        return [value.owner]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return ListValue(next(fields), self.items)


def layout_of(b: Builder, value: Value, horizon: int) -> Layout:
    """`horizon` is the serial of the first variable that is out of scope where paths meet."""
    match value:
        case Scalar():
            literals = (value.expr.value,) if isinstance(value.expr, Const) else value.literals
            return ScalarLayout(value.types, value.expr.kind, literals)
        case Maybe():
            return MaybeLayout(layout_of(b, value.value, horizon), value.absent)
        case TupleValue():
            return TupleLayout(tuple(layout_of(b, item, horizon) for item in value.items))
        case ListValue():
            return ListLayout(value.items.places, value.items)
        case View():
            order = views.memory_order(value.ranks)
            lengths = map(b.assumptions.canonical, value.shape)
            return ViewLayout(
                value.base.name,
                value.kind,
                order,
                tuple(length if length.key[0] < horizon else None for length in lengths),
                value.whole if isinstance(value.whole, Const) else None,
                views.is_dense(b, value, order),
                views.flattened(value).strides[order[-1]] == integer(value.kind.size),
            )
    if isinstance(value, Known | Host | Unusable) or (
        isinstance(value, Closure) and not value.defaults
    ):
        return Fixed(value)
    return Fixed(Unusable(f"it holds {value.describe()} that depends on the path taken"))


def widen(b: Builder, first: Layout, second: Layout) -> Layout:
    """A layout that covers both."""
    for absent in (UNBOUND, NONE):
        inner = [_without(layout, absent) for layout in (first, second)]
        if inner[0] is not first or inner[1] is not second:
            rest = [layout for layout in inner if layout]
            if not rest:
                return first
            joined = widen(b, rest[0], rest[-1])
            return joined if _is_unusable(joined) else MaybeLayout(joined, absent)
    match first, second:
        case ScalarLayout(), ScalarLayout():
            return first.widened(second)
        case TupleLayout(), TupleLayout() if len(first.items) == len(second.items):
            items = tuple(widen(b, x, y) for x, y in zip(first.items, second.items, strict=True))
            return next(filter(_is_unusable, items), TupleLayout(items))
        case ViewLayout(), ViewLayout() if (first.kind, first.order) == (second.kind, second.order):
            return first.widened(second, b.assumptions)
        case ListLayout(), ListLayout():
            return _widen_lists(b, first, second)
        case Fixed(Known() as x), Fixed(Known() as y) if _same_constant(x.object, y.object):
            return first
    if first == second or _is_unusable(first):
        return first
    if _is_unusable(second):
        return second
    return Fixed(Unusable(f"it may be {_describe(first)} or {_describe(second)}"))


def _same_constant(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) is str and first == second)


def _without(layout: Layout, absent: Value) -> Layout | None:
    if isinstance(layout, Fixed) and layout.value is absent:
        return None
    return layout.inner if isinstance(layout, MaybeLayout) and layout.absent is absent else layout


def _is_unusable(layout: Layout) -> bool:
    return isinstance(layout, Fixed) and isinstance(layout.value, Unusable)


def _describe(layout: Layout) -> str:
    return layout.rebuild(constant(kind, 0) for kind in layout.kinds()).describe()


def _widen_lists(b: Builder, first: ListLayout, second: ListLayout) -> Layout:
    if second.places <= first.places:
        return first
    places = first.places | second.places
    mine, other = first.items.layout, second.items.layout
    if mine != other:
        layout = widen(b, mine, other) if mine and other else mine or other
        assert layout
        if _is_unusable(layout):
            return layout
        b.lessons.item_layouts.update(dict.fromkeys(places, layout))
        raise Retry
    # The lists that it joins cannot see a first item that comes later, so that must start over.
    return ListLayout(places, ItemType(places, mine, was_read=True))


def is_plain_data(layout: Layout) -> bool:
    """Whether it is made of numbers and constants alone, with no reference to memory."""
    match layout:
        case MaybeLayout():
            return is_plain_data(layout.inner)
        case TupleLayout():
            return all(map(is_plain_data, layout.items))
        case Fixed():
            return isinstance(layout.value, Known)
    return isinstance(layout, ScalarLayout)
