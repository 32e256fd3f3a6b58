"""The type lattice: layouts flatten values to machine scalars, and widen where paths join."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import field, replace
from itertools import islice
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.ir import Array, Const, Expr, Var, next_serial
from autopar.analysis.ir.algebra import FALSE, TRUE, constant, dense_strides, integer, op, select
from autopar.analysis.ir.types import TAGGED_TYPES, ScalarType
from autopar.analysis.lowering.core import scalars, text_storage, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, Nesting
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Characters,
    Choice,
    Closure,
    Compound,
    ConflictingValue,
    Constant,
    OptionalValue,
    Origin,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
    parts_in,
)

_MAX_LITERALS = 8
NO_STORE = constant(ScalarType.POINTER, 0)
_LONG_AGO = frozenset({object()})  # a birth that is never fresh; see `Origin`


class Layout(ABC):
    @abstractmethod
    def kinds(self) -> list[ScalarType]: ...

    @abstractmethod
    def flatten(self, b: Builder, value: Any) -> list[Expr]:
        """The fields for a value that this layout covers."""

    @abstractmethod
    def rebuild(self, fields: Iterator[Expr]) -> Value: ...


@dataclass(frozen=True)
class Fixed(Layout):
    value: Value

    def kinds(self) -> list[ScalarType]:
        return []

    def flatten(self, b: Builder, value: Value) -> list[Expr]:
        return []

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return self.value


@dataclass(frozen=True)
class OriginLayout:
    """The last field of a value that may carry the number of an object; see `identities`."""

    is_known: bool = False
    is_numbered: bool = False
    maker: Hashable = field(default=None, compare=False)
    born: int = field(default=0, compare=False)
    has_maker: bool = False  # a constant has none, so that it ties no others together
    births: frozenset[object] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, origin: Origin | None) -> OriginLayout:
        if origin is None:
            return cls()
        # An input keeps its number however old it is.
        born = next_serial() if origin.born is None else origin.born
        is_numbered, has_maker = origin.number is not None, origin.maker is not None
        return cls(True, is_numbered, origin.maker, born, has_maker, origin.births)

    def kinds(self) -> list[ScalarType]:
        return [ScalarType.I64] * self.is_numbered

    def flatten(self, b: Builder, origin: Origin | None) -> list[Expr]:
        return [b.input_objects.identities.number_of(origin)] if self.is_numbered else []

    def rebuild(self, fields: Iterator[Expr]) -> Origin | None:
        number = next(fields) if self.is_numbered else None
        return (
            Origin(self.maker, number, born=self.born, births=self.births)
            if self.is_known
            else None
        )

    def widened(self, b: Builder, other: OriginLayout) -> OriginLayout:
        if not (self.is_known and other.is_known):
            return self if self.is_known else other
        b.input_objects.identities.unify(self.maker, other.maker)
        return replace(
            self if self.has_maker else other,
            is_numbered=self.is_numbered or other.is_numbered,
            born=min(self.born, other.born),
            births=None if self.births is None else self.births.union(other.births or ()),
        )

    def aged(self, births: frozenset[object] = _LONG_AGO) -> OriginLayout:
        """For an instance that has come through memory, round a loop or out of a recursive call."""
        return self if self.births is None else replace(self, births=births)


@dataclass(frozen=True)
class ScalarLayout(Layout):
    types: tuple[type, ...]
    kind: ScalarType
    literals: tuple[Any, ...] | None = field(compare=False)
    origin: OriginLayout = OriginLayout()

    def kinds(self) -> list[ScalarType]:
        return [self.kind] + [scalars.TAG_KIND] * (len(self.types) > 1) + self.origin.kinds()

    def flatten(self, b: Builder, value: Scalar) -> list[Expr]:
        tag = [scalars.tag_of(value)] * (len(self.types) > 1)
        return [
            scalars.embed(b, value.expr, self.kind),
            *tag,
            *self.origin.flatten(b, value.origin),
        ]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        expr, tag = next(fields), next(fields) if len(self.types) > 1 else None
        return Scalar(expr, self.types, tag, self.literals, origin=self.origin.rebuild(fields))

    def suits(self, kind: ScalarType) -> bool:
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
class OptionalLayout(Layout):
    inner: Layout
    absent: Value

    def kinds(self) -> list[ScalarType]:
        return [ScalarType.BOOL, *self.inner.kinds()]

    def flatten(self, b: Builder, value: Value) -> list[Expr]:
        if value is self.absent:
            return [FALSE, *(constant(kind, 0) for kind in self.inner.kinds())]
        if isinstance(value, OptionalValue) and value.absent is self.absent:
            with b.only_if(value.present):
                return [value.present, *self.inner.flatten(b, value.value)]
        return [TRUE, *self.inner.flatten(b, value)]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return OptionalValue(next(fields), self.inner.rebuild(fields), self.absent)


@dataclass(frozen=True)
class TupleLayout(Layout):
    items: tuple[Layout, ...]
    kind: type = tuple
    origin: OriginLayout = OriginLayout()

    def kinds(self) -> list[ScalarType]:
        return [kind for item in self.items for kind in item.kinds()] + self.origin.kinds()

    def flatten(self, b: Builder, value: TupleValue | PyObjectValue) -> list[Expr]:
        unboxed = b.input_objects.unboxed(value)
        assert isinstance(unboxed, TupleValue)
        pairs = zip(self.items, unboxed.items, strict=True)
        fields = [expr for layout, item in pairs for expr in layout.flatten(b, item)]
        return fields + self.origin.flatten(b, unboxed.origin)

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        items = tuple(item.rebuild(fields) for item in self.items)
        return TupleValue(items, self.kind, origin=self.origin.rebuild(fields))


@dataclass(frozen=True)
class CompoundLayout(Layout):
    form: Compound  # with no parts
    parts: tuple[Layout, ...]
    origin: OriginLayout = OriginLayout()

    def kinds(self) -> list[ScalarType]:
        return TupleLayout(self.parts).kinds() + self.origin.kinds()

    def flatten(self, b: Builder, value: Value) -> list[Expr]:
        value = b.input_objects.copy_if_any(value)
        has_form = isinstance(value, Compound) and replace(value, parts=()) == self.form
        compound = (
            value if has_form and isinstance(value, Compound) else self.form.converted(b, value)
        )
        assert compound
        fields = TupleLayout(self.parts).flatten(b, TupleValue(compound.parts))
        return fields + self.origin.flatten(b, compound.origin)

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        parts = tuple(part.rebuild(fields) for part in self.parts)
        return replace(self.form, parts=parts, origin=self.origin.rebuild(fields))


@dataclass(frozen=True)
class ChoiceLayout(Layout):
    options: tuple[str, ...]

    def kinds(self) -> list[ScalarType]:
        return [ScalarType.I64]

    def flatten(self, b: Builder, value: Constant | Choice) -> list[Expr]:
        if isinstance(value, Constant):
            return [integer(self.options.index(value.object))]
        if value.options == self.options:
            return [value.index]
        index: Expr = integer(0)
        for position, option in enumerate(value.options):
            is_chosen = op("eq", value.index, position)
            index = b.let(select(is_chosen, integer(self.options.index(option)), index))
        return [index]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return Choice(self.options, next(fields))


@dataclass(frozen=True)
class CharactersLayout(Layout):
    """In a container's record it has no field for its buffer, which is the container's `store`."""

    is_stored: bool = False
    store: Expr = field(default=NO_STORE, compare=False)
    is_addressed: bool = field(default=True, compare=False)

    def kinds(self) -> list[ScalarType]:
        return [ScalarType.POINTER] * (not self.is_stored) + [ScalarType.I64] * 2

    def flatten(self, b: Builder, value: Characters) -> list[Expr]:
        if not self.is_stored:
            return [value.owner, value.start, value.length]
        start = text_storage.kept_in(b, self.store, value, is_addressed=self.is_addressed)
        return [start, select(b.condition, value.length, integer(0))]

    def rebuild(self, fields: Iterator[Expr]) -> Value:
        return Characters(self.store if self.is_stored else next(fields), *islice(fields, 2))


@dataclass(frozen=True)
class ViewLayout(Layout):
    """Whatever is None here differs from path to path, and takes a field."""

    name: str = field(compare=False)
    kind: ScalarType
    order: tuple[int, ...]
    shape: tuple[Expr | None, ...]
    whole: Expr | None
    is_dense: bool
    has_unit_stride: bool

    def _free_strides(self) -> list[int]:
        return [] if self.is_dense else sorted(self.order[: -1 if self.has_unit_stride else None])

    def kinds(self) -> list[ScalarType]:
        sizes = self.shape.count(None) + len(self._free_strides())
        return (
            [ScalarType.POINTER] * 2
            + [ScalarType.I64] * sizes
            + [ScalarType.BOOL] * (self.whole is None)
        )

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

    def kinds(self) -> list[ScalarType]:
        inner = self.items.inner
        nested = [ScalarType.POINTER, *ListLayout(inner.places, inner).kinds()] if inner else []
        return [ScalarType.POINTER] * (1 + self.items.has_characters) + nested

    def flatten(self, b: Builder, value: ListValue | PyObjectValue) -> list[Expr]:
        items = b.input_objects.copy_if_any(value)
        assert isinstance(items, ListValue)
        nested = (
            [items.extents, *self.flatten(b, items.data)] if items.extents and items.data else []
        )
        return [items.owner, *filter(None, [items.characters]), *nested]

    def rebuild(self, fields: Iterator[Expr]) -> ListValue:
        owner, inner = next(fields), self.items.inner
        characters = next(fields) if self.items.has_characters else None
        if inner is None:
            return ListValue(owner, self.items, characters=characters)
        extents, data = next(fields), ListLayout(inner.places, inner).rebuild(fields)
        return ListValue(owner, self.items, extents, data, characters)


def layout_of(b: Builder, value: Value, horizon: int) -> Layout:
    """`horizon` is the serial of the first variable that is out of scope where paths meet."""
    value = b.input_objects.copy_if_any(value)
    match value:
        case Scalar():
            literals = (value.expr.value,) if isinstance(value.expr, Const) else value.literals
            return ScalarLayout(
                value.types, value.expr.kind, literals, OriginLayout.of(value.origin)
            )
        case OptionalValue():
            return OptionalLayout(layout_of(b, value.value, horizon), value.absent)
        case TupleValue():
            items = tuple(layout_of(b, item, horizon) for item in value.items)
            return TupleLayout(items, value.kind, OriginLayout.of(value.origin))
        case Compound():
            parts = tuple(layout_of(b, part, horizon) for part in value.parts)
            form = replace(value, parts=(), origin=None)
            return CompoundLayout(form, parts, OriginLayout.of(value.origin))
        case Choice():
            return ChoiceLayout(value.options)
        case Characters():
            return CharactersLayout()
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
    if isinstance(value, Constant | PyObjectValue | ConflictingValue) or (
        isinstance(value, Closure) and not value.defaults
    ):
        return Fixed(value)
    return Fixed(ConflictingValue(f"it holds {value.describe()} that depends on the path taken"))


def with_origins(layout: Layout, change: Callable[[Layout, OriginLayout], OriginLayout]) -> Layout:
    """The layout, with the origins of its tuples and compounds changed."""
    match layout:
        case OptionalLayout(inner):
            return replace(layout, inner=with_origins(inner, change))
        case TupleLayout(items, kind, origin):
            items = tuple(with_origins(item, change) for item in items)
            return TupleLayout(items, kind, change(layout, origin))
        case CompoundLayout(form, parts, origin):
            parts = tuple(with_origins(part, change) for part in parts)
            return CompoundLayout(form, parts, change(layout, origin))
    return layout


def aged(layout: Layout, births: frozenset[object] = _LONG_AGO) -> Layout:
    return with_origins(layout, lambda _, origin: origin.aged(births))


def widen(b: Builder, first: Layout, second: Layout) -> Layout:
    """A layout that covers both."""
    for absent in (UNBOUND, NONE):
        inner = [_without(layout, absent) for layout in (first, second)]
        if inner[0] is not first or inner[1] is not second:
            rest = [layout for layout in inner if layout]
            if not rest:
                return first
            joined = widen(b, rest[0], rest[-1])
            return joined if _is_unusable(joined) else OptionalLayout(joined, absent)
    match first, second:
        case ScalarLayout(), ScalarLayout():
            return replace(first.widened(second), origin=first.origin.widened(b, second.origin))
        case TupleLayout(xs, kind), TupleLayout(ys) if (len(xs), kind) == (len(ys), second.kind):
            items = tuple(widen(b, x, y) for x, y in zip(xs, ys, strict=True))
            origin = first.origin.widened(b, second.origin)
            return next(filter(_is_unusable, items), TupleLayout(items, kind, origin))
        case CompoundLayout(form, xs), CompoundLayout(other, ys) if form == other:
            parts = tuple(widen(b, x, y) for x, y in zip(xs, ys, strict=True))
            origin = first.origin.widened(b, second.origin)
            return next(filter(_is_unusable, parts), CompoundLayout(form, parts, origin))
        case CompoundLayout(form), CompoundLayout(other) if both := form.joined(other):
            number = ScalarLayout((int,), ScalarType.I64, None)
            origin = first.origin.widened(b, second.origin)
            return CompoundLayout(replace(both, parts=()), (number,) * len(both.parts), origin)
        case ViewLayout(), ViewLayout() if (first.kind, first.order) == (second.kind, second.order):
            return first.widened(second, b.assumptions)
        case CharactersLayout(), CharactersLayout():
            return first
        case ListLayout(), ListLayout():
            return _widen_lists(b, first, second)
        case Fixed(Constant() as x), Fixed(Constant() as y) if _same_constant(x.object, y.object):
            return first
    if first == second or _is_unusable(first):
        return first
    if _is_unusable(second):
        return second
    if _strings(first) and _strings(second):
        return ChoiceLayout(tuple(sorted({*_strings(first), *_strings(second)})))
    for one, other_layout in ((first, second), (second, first)):
        if isinstance(one, CompoundLayout) and isinstance(other_layout, ListLayout):
            _keep_rows_apart(b, one)
        if alike := _in_the_form_of(b, one, other_layout):
            return widen(b, one, alike)
    b.heap.wish_to_meet(example_of(first), example_of(second))
    either, otherwise = example_of(first).describe(), example_of(second).describe()
    otherwise = "one that is laid out in another way" if otherwise == either else otherwise
    return Fixed(ConflictingValue(f"it may be {either} or {otherwise}"))


def _keep_rows_apart(b: Builder, row: CompoundLayout) -> None:
    """A variable goes on to other lists after one is put in a container, so that must be a copy."""
    container = row.parts[0] if row.parts else None
    if isinstance(container, ListLayout) and container.items.nesting:
        facts = {("keeps rows", place) for place in container.places}
        if not facts <= b.inference.facts:
            b.inference.facts |= facts
            b.inference.nestings.update(dict.fromkeys(container.places, Nesting.SINK))
            raise Retry


def _strings(layout: Layout) -> tuple[str, ...]:
    match layout:
        case Fixed(Constant(text)) if type(text) is str:
            return (text,)
    return layout.options if isinstance(layout, ChoiceLayout) else ()


def _is_input_string(layout: Layout) -> bool:
    value = layout.value if isinstance(layout, Fixed) else None
    return isinstance(value, PyObjectValue) and type(value.sample) is str


def _in_the_form_of(b: Builder, model: Layout, other: Layout) -> Layout | None:
    """The layout that an input or a string takes when it shares a variable with the model."""
    is_boxed = isinstance(other, CompoundLayout) and other.form.is_boxed
    is_open = isinstance(model, CompoundLayout) and model.form.takes_other_forms
    is_taken = is_open and isinstance(other, TupleLayout | CompoundLayout)
    if not (is_boxed or is_taken or isinstance(other, Fixed | ChoiceLayout)):
        return None
    value = other.rebuild(Var("part", kind) for kind in other.kinds())
    with b.nested():
        if isinstance(value, PyObjectValue):
            b.input_objects.copy_in(value)
            unboxed = b.input_objects.unboxed(value) if isinstance(model, TupleLayout) else None
            if isinstance(unboxed, TupleValue):
                return layout_of(b, unboxed, 0)
            if _is_input_string(other) and (_strings(model) or _is_input_string(model)):
                return layout_of(b, b.input_objects.unboxed(value), 0)
        converted = model.form.converted(b, value) if isinstance(model, CompoundLayout) else None
        return layout_of(b, converted, 0) if converted else None


def _same_constant(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) is str and first == second)


def _without(layout: Layout, absent: Value) -> Layout | None:
    if isinstance(layout, Fixed) and layout.value is absent:
        return None
    return (
        layout.inner if isinstance(layout, OptionalLayout) and layout.absent is absent else layout
    )


def _is_unusable(layout: Layout) -> bool:
    return isinstance(layout, Fixed) and isinstance(layout.value, ConflictingValue)


def example_of(layout: Layout) -> Value:
    """A value of the layout, for its form alone."""
    return layout.rebuild(constant(kind, 0) for kind in layout.kinds())


def _widen_lists(b: Builder, first: ListLayout, second: ListLayout) -> Layout:
    if second.places <= first.places:
        return first
    joined = _joined(b, first.items, second.items)
    return joined if isinstance(joined, Layout) else ListLayout(joined.places, joined)


def _joined(b: Builder, first: ItemType, second: ItemType) -> ItemType | Layout:
    """The type of a list that may be either, or else an unusable layout."""
    places, mine, other = first.places | second.places, first.layout, second.layout
    if first.nesting != second.nesting:
        nesting = max(filter(None, (first.nesting, second.nesting)))
        b.inference.nestings.update(dict.fromkeys(places, nesting))
        raise Retry
    if mine != other:
        layout = widen(b, mine, other) if mine and other else mine or other
        assert layout
        if _is_unusable(layout):
            return layout
        b.inference.item_layouts.update(dict.fromkeys(places, layout))
        raise Retry
    if mine and other:
        widen(b, mine, other)  # which unifies the origins of their items
    inner = _joined(b, first.inner, second.inner) if first.inner and second.inner else None
    # The lists that it joins cannot see a first item that comes later, so that must start over.
    if isinstance(inner, Layout):
        return inner
    return ItemType(places, mine, True, first.nesting, inner, first.has_characters)


def as_stored(layout: Layout, store: Expr = NO_STORE, *, is_addressed: bool = True) -> Layout:
    """The layout of a container's records. What they hold may have been made at any time."""

    def stored(part: Layout) -> Layout:
        match part:
            case CharactersLayout():
                return CharactersLayout(True, store, is_addressed)
            case OptionalLayout(inner):
                return replace(part, inner=stored(inner))
            case TupleLayout(items, _, origin):
                return replace(part, items=tuple(map(stored, items)), origin=old(origin))
            case CompoundLayout(_, parts, origin):
                return replace(part, parts=tuple(map(stored, parts)), origin=old(origin))
            case ScalarLayout(origin=origin) if origin.born:
                return replace(part, origin=old(origin))
        return part

    def old(origin: OriginLayout) -> OriginLayout:
        return (replace(origin, born=0) if origin.born else origin).aged()

    return stored(layout)


def holds_characters(layout: Layout | None) -> bool:
    match layout:
        case OptionalLayout(inner):
            return holds_characters(inner)
        case TupleLayout(parts) | CompoundLayout(_, parts):
            return any(map(holds_characters, parts))
    return isinstance(layout, CharactersLayout)


def is_plain_data(layout: Layout) -> bool:
    """Whether a layout is made of numbers and constants alone, with no reference to memory."""
    match layout:
        case OptionalLayout():
            return is_plain_data(layout.inner)
        case TupleLayout():
            return all(map(is_plain_data, layout.items))
        case CompoundLayout():
            return all(map(is_plain_data, layout.parts))
        case Fixed():
            return isinstance(layout.value, Constant)
    return isinstance(layout, ScalarLayout | ChoiceLayout | CharactersLayout)


def holds_boxed(layout: Layout) -> bool:
    return any(isinstance(p, Compound) and p.is_boxed for p in parts_in(example_of(layout)))
