"""Lowering of iteration over ranges, arrays, lists, tuples and generators."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, integer, op, plus, times
from autopar.analysis.ir.traversal import walk
from autopar.analysis.lowering.containers import classes, enums
from autopar.analysis.lowering.core import arrays, control, lists, nested_lists, scalars, variables
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_DIMENSIONS, MAX_TUPLE_LENGTH
from autopar.analysis.lowering.core.list_values import AnyList, ListValue, SharedStorage
from autopar.analysis.lowering.core.refusals import ContainerUse, IteratorUse, PythonObject
from autopar.analysis.lowering.core.selection import pick
from autopar.analysis.lowering.core.values import (
    Choice,
    Compound,
    Constant,
    Indexed,
    IteratorValue,
    Key,
    OptionalValue,
    PyObjectValue,
    RangeValue,
    Scalar,
    TupleValue,
    Unrolled,
    Value,
    Visit,
    known,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python.python_numbers import checked
from autopar.analysis.source import functions
from autopar.analysis.source.regions import executable_body

if TYPE_CHECKING:
    from autopar.analysis.lowering.python.loop_slices import LoopSlice

_MANY_RESIZES = 4
_RESIZED = "a list changes its length while a loop runs over it"


def _range_length(b: Builder, span: RangeValue) -> Expr:
    """How many numbers the range has, or something negative if it has none."""
    reach = checked(b, "sub", span.stop, span.start)
    backward = b.assumptions.decide(op("lt", span.step, 0))
    if backward is None:
        return b.let(
            op("neg", b.op("floordiv", checked(b, "sub", span.start, span.stop), span.step))
        )
    reach, stride = (
        checked(b, "mul", x, integer(-1)) if backward else x for x in (reach, span.step)
    )
    return plus(b.op("floordiv", checked(b, "sub", reach, integer(1)), stride), 1)


def _has_a_harmless_iter(b: Builder, value: Value) -> bool:
    """Whether calling `__iter__` has no effect, so that its result may be left unused."""
    kinds = classes.classes_of(b, value)
    return bool(kinds) and all(map(_is_harmless_in, kinds))


def _is_harmless_in(kind: type) -> bool:
    method = class_attribute(kind, "__iter__", None)
    if type(method) is not FunctionType or inspect.isgeneratorfunction(method):
        return type(method) is FunctionType
    source = functions.source_of(method)
    match executable_body(source) if source else None:
        case [
            ast.Return(
                ast.Call(ast.Name("iter"), [ast.Attribute(ast.Name(owner), name)], [])
                | ast.Call(ast.Attribute(ast.Attribute(ast.Name(owner), name), "__iter__"), [], [])
            )
        ]:
            return (owner,) == method.__code__.co_varnames and classes.is_field(kind, name)
    return False


def begun(b: Builder, iterable: Value) -> Value:
    """For a loop that runs later: an object's `__iter__` reads its attribute now."""
    inner = iterable.value if isinstance(iterable, OptionalValue) else iterable
    return source_of(b, iterable) if _has_a_harmless_iter(b, inner) else iterable


def source_of(b: Builder, iterable: Value) -> Value:
    """What a loop over the value takes its items from."""
    value = b.input_objects.unboxed(iterable)
    is_text = isinstance(value, Constant) and type(value.object) in (str, bytes)
    if isinstance(value, Choice) or (isinstance(value, Constant) and is_text):
        value = b.input_objects.as_data(value)
    if isinstance(value, Constant) and enums.members_of(value.object):
        return enums.all_of(value.object)
    if _has_a_harmless_iter(b, value):
        return classes.special(b, value, "__iter__") or value
    is_list = isinstance(value, AnyList)
    return value.iterator(b) if isinstance(value, Compound) and not is_list else value


def indexed(b: Builder, value: Value) -> Indexed:
    value = source_of(b, value)
    match value:
        case Indexed():
            return value
        case IteratorValue(direct=direct) if direct:
            return direct()
        case RangeValue(start, _, step):
            return Indexed(
                _range_length(b, value), lambda k: python_int(plus(start, times(k, step)))
            )
        case ArrayValue() | Masked():
            view = arrays.in_memory(b, value)
            return Indexed(view.shape[0], lambda k: indexing.row(b, view, k))
        case AnyList():
            return lists.indexed(b, value)
        case TupleValue(items) | Unrolled(items) if items:
            return Indexed(integer(len(items)), lambda k: pick(b, items, k))
    raise PythonObject(f"it iterates over {value.describe()}")


def length(b: Builder, value: Value) -> Expr:
    value = b.input_objects.polled(value)
    match value:
        case TupleValue():
            return integer(len(value.items))
        case Constant(str(text) | bytes(text)):
            if id(text) in b.inputs.options:
                return b.input_objects.as_data(value).length(b)
            return integer(len(text))
        case Choice(options, index):
            return scalars.as_index(b, pick(b, [known(len(option)) for option in options], index))
        case ArrayValue():
            return value.shape[0]
        case ListValue():
            return lists.length(b, value)
        case Compound():
            return value.length(b)
        case PyObjectValue() if count := classes.length(b, value):
            return count
        case RangeValue() | Masked():
            return b.op("max", indexed(b, value).length, 0)
    raise PythonObject(f"it takes the length of {value.describe()}")


def in_turn(b: Builder, iterable: Value) -> Indexed | None:
    """An iterable's items by index, for a consumer that takes them all, once each and in order."""
    iterable = source_of(b, iterable)
    if isinstance(iterable, IteratorValue) and not iterable.direct:
        return iterable.in_turn()
    return indexed(b, iterable)


def one_for_each(b: Builder, source: Value, run: Callable[..., None]) -> IteratorValue:
    """A generator with an item for each of the source's. `run` can also be given another source."""

    def unrolled() -> TupleValue:
        given, epoch = at_hand(b, source), b.epoch
        made = made_from(given)
        if b.epoch != epoch and not isinstance(source, TupleValue | Unrolled | RangeValue):
            raise IteratorUse("a generator that is unpacked writes to an array")
        return TupleValue(tuple(made))

    def made_from(given: Sequence[Value]) -> list[Value]:
        made: list[Value] = []
        run(
            lambda item: made.append(variables.storable(b, item, "item")),
            (),
            Unrolled(tuple(given)),
        )
        return made

    def by_number() -> Indexed | None:
        items = in_turn(b, source)
        return replace(items, item=lambda k: made_from([items.item(k)])[0]) if items else None

    return IteratorValue(run, unrolled, in_turn=by_number)


def each(
    b: Builder,
    iterable: Value,
    visit: Callable[[Value], None],
    carried: Sequence[Key] = (),
    part: LoopSlice | None = None,
) -> None:
    """Lowers a loop in which `visit` handles each item, and may change the `carried` variables.

    `part` picks some of the items of a list, which may grow meanwhile.
    """
    read = len(b.deferred_copies)
    try:
        _each(b, iterable, visit, carried, part)
    finally:
        for deferred in b.deferred_copies[read:]:
            deferred.end()


def _each(
    b: Builder, iterable: Value, visit: Visit, carried: Sequence[Key], part: LoopSlice | None
) -> None:
    iterable = source_of(b, iterable)
    rolled, unrolled = ("rolled", b.span.route), ("unrolled", b.span.route)
    is_short = not part and _is_a_short_range(b, iterable)
    if is_short and unrolled in b.inference.facts:
        iterable = Unrolled(tuple(at_hand(b, iterable)))
    if isinstance(iterable, TupleValue | Unrolled) and not (
        rolled in b.inference.facts and _are_alike(iterable.items) and not is_short
    ):
        for item in [arrays.materialise(b, item) for item in iterable.items]:
            resized = len(b.resized)
            visit(item)
            # Copies of a body that fills containers take long to compile, and gain nothing.
            if len(b.resized) >= resized + _MANY_RESIZES and _are_alike(iterable.items):
                b.refine_and_restart(rolled)
    elif isinstance(iterable, IteratorValue):
        iterable.run(visit, carried)
    elif ("grows", b.span.route) in b.inference.facts and isinstance(iterable, AnyList):
        _each_while_it_changes(b, iterable, visit, carried, part)
    else:
        items, resized, emitted = indexed(b, iterable), len(b.resized), len(b.body)
        items = part.among(b, items) if part else items
        shared = [each for each in items.lists if isinstance(each, SharedStorage)]
        is_watched = ("watches lengths", b.span.route) in b.inference.facts
        lengths = [(each.view, each.view.length(b)) for each in shared if is_watched]

        def require_same_lengths() -> None:
            for view, length in lengths:
                b.replay_unless(op("eq", view.length(b), length), _RESIZED)

        def step(index: Expr) -> None:
            require_same_lengths()
            outer = b.short_loops
            b.short_loops = outer | {index: unrolled} if is_short else outer
            try:
                visit(items.item(index))
            finally:
                b.short_loops = outer

        control.loop(b, items.length, carried, step)
        require_same_lengths()
        if _resizes_only_newer_lists(b, iterable, b.body[emitted:]):
            return
        is_list = isinstance(iterable, AnyList) and iterable.python_type(b) is list
        if is_list and _is_resized(b, items, resized):
            b.refine_and_restart(("grows", b.span.route))
        if _is_resized(b, replace(items, lists=tuple(shared)), resized):
            b.refine_and_restart(("watches lengths", b.span.route))
        own = tuple(each for each in items.lists if not isinstance(each, SharedStorage))
        require_fixed_length(b, replace(items, lists=own), resized)


def _is_a_short_range(b: Builder, iterable: Value) -> bool:
    """One that can be unrolled if its body needs the index as a constant, as for an axis."""
    if not isinstance(iterable, RangeValue):
        return False
    start, stop, step = map(b.assumptions.sample, (iterable.start, iterable.stop, iterable.step))
    return (
        start is not None and stop is not None and step == 1 and 0 < stop - start <= MAX_DIMENSIONS
    )


def _resizes_only_newer_lists(b: Builder, items: Value, loop: Sequence[ir.Stmt]) -> bool:
    """Whether a loop resizes only newer lists, as a search does when it fills its next frontier."""
    if not isinstance(items, ListValue) or items.data:
        return False
    statements = list(walk(loop))
    newer = b.fresh | {s.owner for s in statements if isinstance(s, ir.Allocate)}
    return not any(isinstance(s, ir.Call) for s in statements) and all(
        s.owner in newer and s.owner.key > items.owner.key
        for s in statements
        if isinstance(s, ir.Append | ir.Resize)
    )


def _are_alike(items: Sequence[Value]) -> bool:
    def form(item: Value) -> object:
        if isinstance(item, TupleValue) and None not in (parts := tuple(map(form, item.items))):
            return item.kind, parts
        return item.types if isinstance(item, Scalar) else None

    forms = set(map(form, items))
    return len(items) > 1 and len(forms) == 1 and None not in forms


def _each_while_it_changes(
    b: Builder, items: AnyList, visit: Visit, carried: Sequence[Key], part: LoopSlice | None
) -> None:
    position, finished = (
        b.hidden_key("position", python_int(part.first if part else integer(0))),
        control.JoinPoint(b.scope, None),
    )

    def step(_: Expr) -> None:
        index = scalars.as_index(b, b.env[position])
        is_left = op("lt", index, lists.length(b, items))
        control.branch(b, is_left, lambda: None, lambda: control.jump(b, finished))
        b.env[position] = python_int(plus(index, 1))
        visit(lists.item(b, items, index))

    most = part.count if part else None
    control.block(b, finished, lambda: control.loop(b, most, [*carried, position], step))


def _is_resized(b: Builder, items: Indexed, since: int) -> bool:
    return any(a.places & c.items.places for a in b.resized[since:] for c in items.lists)


def require_fixed_length(b: Builder, items: Indexed, since: int) -> None:
    if _is_resized(b, items, since):
        raise ContainerUse(_RESIZED)


def extend(b: Builder, target: AnyList, iterable: Value) -> None:
    """A list may be extended with itself, so its length is taken first."""
    source = source_of(b, iterable)
    if isinstance(source, AnyList):
        source = Indexed(lists.length(b, source), partial(lists.item, b, source))
    each(b, source, lambda item: lists.append(b, target, item))


def collect(b: Builder, iterable: Value) -> ListValue:
    result = lists.new(b, "collected")
    with nested_lists.filling(b, result):
        extend(b, result, iterable)
    return result


def search(b: Builder, iterable: Value, matches: Callable[[Value], Expr]) -> Expr:
    """Whether any item matches. No item after the first match is looked at."""
    found = control.JoinPoint(b.scope, None)

    def visit(item: Value) -> None:
        control.branch(
            b, matches(item), lambda: control.jump(b, found, python_bool(TRUE)), lambda: None
        )

    def look() -> Value:
        each(b, iterable, visit)
        return python_bool(FALSE)

    return scalars.as_scalar(b, control.block(b, found, look)).expr


def at_hand(b: Builder, iterable: Value) -> Sequence[Value]:
    """All the items, which must be few. Their number becomes part of the region's type."""
    iterable = source_of(b, iterable)
    if isinstance(iterable, IteratorValue) and iterable.unrolled:
        iterable = iterable.unrolled()
    if isinstance(iterable, TupleValue | Unrolled):
        return iterable.items
    items = indexed(b, iterable)
    count = b.assumptions.sample(items.length)
    if count is None or count > MAX_TUPLE_LENGTH:
        raise IteratorUse(f"it needs the items of {iterable.describe()} all at once")
    b.assumptions.equate(items.length, integer(count))
    return [items.item(integer(k)) for k in range(count)]


def unpack_with_rest(b: Builder, value: Value, before: int, after: int) -> Sequence[Value]:
    """The values for a target with a star: some items, a list, and some more items."""
    value = source_of(b, value)
    if isinstance(value, TupleValue | Unrolled) and len(value.items) >= before + after:
        middle = len(value.items) - after
        rest = collect(b, Unrolled(value.items[before:middle]))
        return [*value.items[:before], rest, *value.items[middle:]]
    items = indexed(b, collect(b, value) if isinstance(value, IteratorValue) else value)
    end = b.op("max", plus(items.length, -after), -after)
    b.replay_unless(op("le", before, end), "there are too few values to unpack")
    return [
        *(items.item(integer(k)) for k in range(before)),
        collect(b, Indexed(plus(end, -before), lambda k: items.item(plus(k, before)))),
        *(items.item(plus(end, k)) for k in range(after)),
    ]


def _first_few(b: Builder, stream: IteratorValue, count: int) -> ListValue:
    """An iterator's first items in a list, and never one too many, as it may be endless."""
    taken = lists.new(b, "unpacked")

    def take(item: Value) -> None:
        b.replay_unless(op("lt", lists.length(b, taken), count), "there are too many values")
        lists.append(b, taken, item)

    each(b, stream, take)
    return taken


def unpack(b: Builder, value: Value, count: int) -> Sequence[Value]:
    value = source_of(b, value)
    if isinstance(value, IteratorValue) and not value.direct:
        value = value.unrolled() if value.unrolled else _first_few(b, value, count)
    if isinstance(value, TupleValue | Unrolled):
        if len(value.items) != count:
            raise ContainerUse(f"it unpacks {len(value.items)} values into {count} names")
        return value.items
    items = indexed(b, value)
    has_count = op("eq", items.length, count)
    if b.assumptions.sample(has_count):
        b.assumptions.equate(items.length, integer(count))
    else:
        b.replay_unless(has_count, "there are too many or too few values to unpack")
    return [items.item(integer(k)) for k in range(count)]
