"""Iterator fusion: the builtins and `itertools` that wrap iterators, and `functools.reduce`.

An iterator that can go straight to any item stays `Indexed`, so that a loop over it is a plain
counted one. Any other is an `IteratorValue`, which emits its own loops around its consumer.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    minus,
    negate,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.lowering.core import arrays, control, lists, scalars, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import IteratorUse
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, method
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Indexed,
    IteratorValue,
    Key,
    OptionalValue,
    TupleValue,
    Unrolled,
    Value,
    Visit,
    known,
    numpy_scalar,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.python import iteration, operators
from autopar.analysis.lowering.python.python_numbers import checked
from autopar.analysis.lowering.stdlib.counters import Counter

_NO = known(False)


def source_of(b: Builder, iterable: Value) -> Value:
    """The iterator that `iter` would give, or the tuple itself."""
    iterable = iteration.source_of(b, iterable)
    if isinstance(iterable, TupleValue | Unrolled | IteratorValue):
        return arrays.materialise(b, iterable)
    return iteration.indexed(b, iterable)


def _is_opaque(iterable: Value) -> bool:
    return isinstance(iterable, IteratorValue) and not iterable.direct


def when(b: Builder, condition: Expr, lower: Callable[[], None]) -> None:
    control.branch(b, condition, lower, lambda: None)


def _stoppable(b: Builder, lower: Callable[[Callable[[], NoReturn]], None]) -> None:
    """Lowers code that is given a way to jump to its own end."""
    end = control.JoinPoint(b.scope, None)
    control.block(b, end, lambda: lower(lambda: control.jump(b, end)))


def numbered(
    b: Builder, stream: Value, visit: Callable[[Expr, Value], None], carried: Sequence[Key]
) -> Value:
    """Visits each item with its position, and gives how many there were."""
    count = b.hidden_key("count", known(0))

    def step(item: Value) -> None:
        position = scalars.as_index(b, b.env[count])
        b.env[count] = python_int(plus(position, 1))
        visit(position, item)

    iteration.each(b, stream, step, [*carried, count])
    return b.env[count]


def _mapped(b: Builder, iterable: Value, change: Callable[[Value], Value]) -> IteratorValue:
    source = source_of(b, iterable)

    def run(visit: Visit, carried: Sequence[Key], items: Value = source) -> None:
        iteration.each(b, items, lambda item: visit(change(item)), carried)

    return iteration.one_for_each(b, source, run)


@function(iter)
@method(AnyList, "__iter__")
def _iter(b: Builder, iterable: Value, /) -> Value:
    source = source_of(b, iterable)
    return Unrolled(source.items) if isinstance(source, TupleValue) else source


@function(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = known(0)) -> Value:
    first, iterable = scalars.as_index(b, start), source_of(b, iterable)

    def pair(position: Expr, item: Value) -> Value:
        return TupleValue((python_int(checked(b, "add", first, position)), item))

    def paired(items: Indexed) -> Indexed:
        return Indexed(items.length, lambda k: pair(k, items.item(k)), items.lists)

    if isinstance(iterable, TupleValue | Unrolled):
        return Unrolled(tuple(pair(plus(k), item) for k, item in enumerate(iterable.items)))
    if isinstance(iterable, IteratorValue) and (not iterable.direct or iterable.is_endless):

        def run(visit: Visit, carried: Sequence[Key]) -> None:
            numbered(b, iterable, lambda position, item: visit(pair(position, item)), carried)

        return IteratorValue(
            run, in_turn=lambda: paired(items) if (items := iterable.in_turn()) else None
        )
    return paired(iteration.indexed(b, iterable))


@function(zip)
def _zip(b: Builder, first: Value, /, *others: Value, strict: Value = _NO) -> Value:
    iterables = [source_of(b, iterable) for iterable in (first, *others)]
    is_strict = bool(scalars.as_constant(b, strict))
    at_hand = [i.items for i in iterables if isinstance(i, TupleValue | Unrolled)]
    if len(at_hand) > len(others) and len(set(map(len, at_hand))) == 1:
        return Unrolled(tuple(map(TupleValue, zip(*at_hand, strict=True))))
    if any(map(_is_opaque, iterables)):
        return _zip_in_turn(b, iterables, is_strict) or _zip_with_stream(b, iterables, is_strict)
    sources = [iteration.indexed(b, iterable) for iterable in iterables]
    pairs = zip(iterables, sources, strict=True)
    ending = [
        s for i, s in pairs if is_strict or not (isinstance(i, IteratorValue) and i.is_endless)
    ]
    if not ending:
        raise IteratorUse("it zips iterators that are all endless")
    length = ending[0].length
    for source in ending[1:]:
        if is_strict:
            elementwise.require_equal(b, op("max", length, 0), op("max", source.length, 0))
        else:
            length = b.op("min", length, source.length)
    return _side_by_side(length, sources)


def _side_by_side(length: Expr, sources: Sequence[Indexed]) -> Indexed:
    held = tuple(items for source in sources for items in source.lists)
    return Indexed(length, lambda k: TupleValue(tuple(source.item(k) for source in sources)), held)


def _zip_in_turn(b: Builder, iterables: Sequence[Value], is_strict: bool) -> IteratorValue | None:
    """One counted loop, if the generators are equally long and nothing else is shorter."""
    sources = [source for i in iterables if (source := iteration.in_turn(b, i))]
    if len(sources) < len(iterables):
        return None
    pairs = list(zip(sources, map(_is_opaque, iterables), strict=True))
    length = next(source.length for source, is_opaque in pairs if is_opaque)
    fits = all_of(op("eq" if is_strict or o else "le", length, s.length) for s, o in pairs)
    if not b.assumptions.decide(fits):
        if not is_strict:
            return None
        b.replay_unless(fits, "the arguments of `zip` differ in length")
    rows = _side_by_side(length, sources)
    return IteratorValue(
        lambda visit, keys: iteration.each(b, rows, visit, keys), in_turn=lambda: rows
    )


def _zip_with_stream(b: Builder, iterables: Sequence[Value], is_strict: bool) -> IteratorValue:
    """The stream drives the loop, and is asked for just as many items as `zip` would take."""
    place, *more = (k for k, iterable in enumerate(iterables) if _is_opaque(iterable))
    stream = iterables[place]
    assert isinstance(stream, IteratorValue)
    others = [i for k, i in enumerate(iterables) if k != place]
    sources = [] if more else [iteration.indexed(b, other) for other in others]
    if more or is_strict:
        raise IteratorUse("it zips generators whose lengths it cannot compare")

    def have(some: Sequence[Indexed], position: Expr) -> Expr:
        return all_of(op("lt", position, source.length) for source in some)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        resized, epoch = len(b.resized), b.epoch

        def whole(stop: Callable[[], NoReturn]) -> None:
            def stop_unless(some: Sequence[Indexed], position: Expr) -> None:
                when(b, negate(have(some, position)), stop)

            def step(position: Expr, item: Value) -> None:
                stop_unless(sources[place:], position)
                items = [source.item(position) for source in sources]
                visit(TupleValue((*items[:place], item, *items[place:])))
                stop_unless(sources[:place], plus(position, 1))

            def watched(position: Expr, item: Value) -> None:
                nonlocal epoch
                if place and b.epoch != epoch:
                    raise IteratorUse("a generator writes while it is zipped with something else")
                try:
                    step(position, item)
                finally:
                    epoch = b.epoch

            stop_unless(sources[:place], ZERO)
            numbered(b, stream, watched, carried)

        _stoppable(b, whole)
        for source in sources:
            iteration.require_fixed_length(b, source, resized)

    return IteratorValue(run)


@function(np.fromiter)
def _fromiter(b: Builder, iter: Value, dtype: Value, count: Value = known(-1)) -> Value:
    kind, limit = scalars.as_kind(b, dtype), scalars.as_index(b, count)
    items = iteration.in_turn(b, iter)
    if items:
        available = b.op("max", items.length, 0)
        b.replay_unless(op("le", limit, available), "the iterator is too short")
        result = arrays.allocate(b, kind, [b.let(select(op("lt", limit, 0), available, limit))])

        def store(position: Value) -> None:
            index = scalars.as_index(b, position)
            arrays.store(b, result, [index], scalars.as_element(b, items.item(index), kind))

        iteration.each(b, Indexed(result.shape[0], python_int, items.lists), store)
        return result
    if isinstance(iter, IteratorValue) and iter.is_endless:
        raise IteratorUse("`np.fromiter` is given an endless iterator")
    is_all = b.assumptions.decide(op("lt", limit, 0))
    source = iter if is_all else _islice(b, iter, count)
    elements = _mapped(b, source, lambda item: numpy_scalar(scalars.as_element(b, item, kind)))
    collected = lists.to_array(b, iteration.collect(b, elements), kind)
    b.replay_unless(op("le", limit, collected.shape[0]), "the iterator is too short")
    return collected


@function(map)
def _map(b: Builder, callee: Value, first: Value, /, *others: Value) -> Value:
    b.visitor.require_callable(b, callee)
    if others:
        return _starmap(b, callee, _zip(b, first, *others))
    return _mapped(b, first, lambda item: b.call(callee, [item], {}))


@function(itertools.starmap)
def _starmap(b: Builder, callee: Value, iterable: Value, /) -> Value:
    return _mapped(b, iterable, lambda row: b.call(callee, iteration.at_hand(b, row), {}))


def _holds(b: Builder, predicate: Value, item: Value) -> Expr:
    return operators.truth(b, item if predicate is NONE else b.call(predicate, [item], {}))


def _filter(wanted: bool, b: Builder, predicate: Value, iterable: Value, /) -> Value:
    source = source_of(b, iterable)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def offer(item: Value) -> None:
            item = variables.storable(b, item, "item")
            holds = _holds(b, predicate, item)
            when(b, holds if wanted else negate(holds), lambda: visit(item))

        iteration.each(b, source, offer, carried)

    return IteratorValue(run)


FUNCTIONS[filter] = functools.partial(_filter, True)
FUNCTIONS[itertools.filterfalse] = functools.partial(_filter, False)


@function(itertools.compress)
def _compress(b: Builder, data: Value, selectors: Value) -> Value:
    pairs = _zip(b, data, selectors)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def offer(pair: Value) -> None:
            item, selector = iteration.unpack(b, arrays.materialise(b, pair), 2)
            when(b, operators.truth(b, selector), lambda: visit(item))

        iteration.each(b, pairs, offer, carried)

    return IteratorValue(run)


@function(itertools.takewhile)
def _takewhile(b: Builder, predicate: Value, iterable: Value, /) -> Value:
    source = source_of(b, iterable)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def offer(stop: Callable[[], NoReturn], item: Value) -> None:
            item = variables.storable(b, item, "item")
            when(b, negate(operators.truth(b, b.call(predicate, [item], {}))), stop)
            visit(item)

        _stoppable(b, lambda stop: iteration.each(b, source, lambda x: offer(stop, x), carried))

    return IteratorValue(run)


@function(itertools.dropwhile)
def _dropwhile(b: Builder, predicate: Value, iterable: Value, /) -> Value:
    source = source_of(b, iterable)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        dropping = b.hidden_key("dropping", known(True))

        def offer(item: Value) -> None:
            item = variables.storable(b, item, "item")

            def ask() -> None:
                b.env[dropping] = python_bool(operators.truth(b, b.call(predicate, [item], {})))

            when(b, operators.truth(b, b.env[dropping]), ask)
            when(b, negate(operators.truth(b, b.env[dropping])), lambda: visit(item))

        iteration.each(b, source, offer, [*carried, dropping])

    return IteratorValue(run)


@function(itertools.chain)
def _chain(b: Builder, /, *iterables: Value) -> Value:
    parts = [arrays.materialise(b, iterable) for iterable in iterables]

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        for part in parts:
            iteration.each(b, part, visit, carried)

    return IteratorValue(run)


@function(itertools.chain.from_iterable)
def _flattened(b: Builder, iterables: Value, /) -> Value:
    source = source_of(b, iterables)
    return IteratorValue(
        lambda visit, carried: iteration.each(
            b, source, lambda part: iteration.each(b, part, visit, carried), carried
        )
    )


@function(itertools.islice)
def _islice(b: Builder, iterable: Value, /, *bounds: Value) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise IteratorUse(f"`islice` is given {len(bounds)} bounds")
    given = (NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3]
    start, stop, step = (None if n is NONE else scalars.as_index(b, n) for n in given)
    first, stride, iterable = start or ZERO, step or ONE, source_of(b, iterable)
    is_usual = [op("le", 0, first), op("lt", 0, stride), op("le", first, stop or first)]
    b.replay_unless(all_of(is_usual), "the bounds of `islice` are unusual")
    is_endless = isinstance(iterable, IteratorValue) and iterable.is_endless and not stop
    if not (_is_opaque(iterable) or is_endless):
        items = iteration.indexed(b, iterable)
        end = b.op("max", op("min", items.length, stop) if stop else items.length, first)
        length = plus(b.op("floordiv", minus(end, plus(first, 1)), stride), 1)
        return Indexed(length, lambda k: items.item(plus(first, times(k, stride))), items.lists)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def whole(leave: Callable[[], NoReturn]) -> None:
            def offer(position: Expr, item: Value) -> None:
                item, ahead = arrays.materialise(b, item), minus(position, first)
                is_due = op("eq", b.op("mod", ahead, stride), 0)
                is_reached = op("le", 0, ahead) if start else TRUE
                when(b, op("and", is_reached, is_due), lambda: visit(item))
                when(b, op("le", stop, plus(position, 1)) if stop else FALSE, leave)

            when(b, op("le", stop, 0) if stop else FALSE, leave)
            numbered(b, iterable, offer, carried)

        _stoppable(b, whole)

    return IteratorValue(run)


def with_previous(
    b: Builder,
    iterable: Value,
    start: Value,
    advance: Callable[[Value, Value], Value],
    then: Callable[[Value], None],
    carried: Sequence[Key],
) -> Value:
    """Carries a state, which is `start` or else the first item. Gives its last value."""
    state = b.hidden_key("state", start)

    def step(item: Value) -> None:
        item, before = variables.storable(b, item, "item"), b.env[state]
        if isinstance(before, OptionalValue) and before.absent is UNBOUND:
            held = before.value
            after = control.branch(b, before.present, lambda: advance(held, item), lambda: item)
        else:
            after = item if before is UNBOUND else advance(before, item)
        b.env[state] = after
        then(after)

    iteration.each(b, iterable, step, [*carried, state])
    return b.env[state]


def _split(b: Builder, items: Indexed) -> tuple[Value, Indexed]:
    """The first item, which must exist, and the others. Loops need no flag for those."""
    return variables.storable(b, items.item(ZERO), "item"), remainder(items)


def _applying(b: Builder, callee: Value) -> Callable[[Value, Value], Value]:
    return lambda total, item: variables.storable(b, b.call(callee, [total, item], {}), "total")


@function(functools.reduce)
def _reduce(b: Builder, callee: Value, iterable: Value, initial: Value = UNBOUND, /) -> Value:
    start, iterable = variables.storable(b, initial, "total"), source_of(b, iterable)
    if start is UNBOUND and not isinstance(iterable, TupleValue | Unrolled | IteratorValue):
        items = iteration.indexed(b, iterable)
        b.require(op("lt", 0, items.length), functools.reduce, NONE, known(()))
        start, iterable = _split(b, items)
    total = with_previous(b, iterable, start, _applying(b, callee), lambda _: None, ())
    if total is UNBOUND:
        b.fail(functools.reduce, NONE, known(()))
    if isinstance(total, OptionalValue) and total.absent is UNBOUND:
        b.require(total.present, functools.reduce, NONE, known(()))
        return total.value
    return total


@function(itertools.accumulate)
def _accumulate(b: Builder, iterable: Value, func: Value = NONE, *, initial: Value = NONE) -> Value:
    source, start = source_of(b, iterable), variables.storable(b, initial, "total")
    advance = _applying(b, known(operator.add) if func is NONE else func)
    if isinstance(start, OptionalValue):
        raise IteratorUse("the `initial` of `accumulate` may or may not be None")

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        def after(first: Value, rest: Value) -> None:
            visit(first)
            with_previous(b, rest, first, advance, visit, carried)

        if start is not NONE:
            after(start, source)
        elif isinstance(source, TupleValue | Unrolled | IteratorValue):
            with_previous(b, source, UNBOUND, advance, visit, carried)
        else:
            items, resized = iteration.indexed(b, source), len(b.resized)
            when(b, op("lt", 0, items.length), lambda: after(*_split(b, items)))
            iteration.require_fixed_length(b, items, resized)

    return IteratorValue(run)


def remainder(items: Indexed) -> Indexed:
    """What is left once the first item, if there is one, has been taken."""
    return Indexed(minus(items.length, 1), lambda k: items.item(plus(k, 1)), items.lists)


@function(next)
def _next(b: Builder, iterator: Value, default: Value | None = None, /) -> Value:
    if isinstance(iterator, Counter):
        return iterator.advance(b)
    if not isinstance(iterator, IteratorValue | Indexed | Unrolled):
        raise IteratorUse(f"it takes the next item of {iterator.describe()}")
    found = control.JoinPoint(b.scope, None)
    fallback = default and arrays.materialise(b, default)

    def look() -> Value:
        iteration.each(
            b, iterator, lambda item: control.jump(b, found, variables.storable(b, item, "item"))
        )
        if fallback is None:
            # A generator or coroutine on the way out turns StopIteration into RuntimeError.
            b.replay_unless(FALSE, "`next` finds no item")
            raise PathEnded
        return fallback

    return control.block(b, found, look)
