"""Combinatoric iterators as loop nests: products, combinations, windows and array indices."""

from __future__ import annotations

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, all_of, integer, minus, op, plus
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import (
    arrays,
    control,
    scalars,
    syntactic_uses,
    variables,
    views,
)
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.deferred_reads import DeferredCopy
from autopar.analysis.lowering.core.refusals import IteratorUse, TooLarge
from autopar.analysis.lowering.core.registry import FUNCTIONS, attribute, function
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Compound,
    Indexed,
    IteratorValue,
    Key,
    Scalar,
    TupleValue,
    Value,
    Visit,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, indexing, reshaping
from autopar.analysis.lowering.python import exceptions, iteration, operators
from autopar.analysis.lowering.python.python_numbers import checked
from autopar.analysis.lowering.stdlib import iterators
from autopar.analysis.lowering.stdlib.counters import Counter

_DEEPEST_NEST = 12
_ENDLESS = integer(ScalarType.I64.most)


def _pool(b: Builder, iterable: Value, name: str) -> Indexed:
    """The items of something that the named iterator copies before it begins."""
    iterable = iteration.source_of(b, iterable)
    if isinstance(iterable, IteratorValue) and (iterable.is_endless or not iterable.direct):
        iterable = iteration.collect(b, iterable)
    items, deferred = iteration.indexed(b, iterable), DeferredCopy(b, f"`{name}`")

    def item(index: Expr) -> Value:
        with deferred.reading():
            return items.item(index)

    return Indexed(b.op("max", items.length, 0), item, items.lists)


def _depth(b: Builder, count: Value) -> int:
    depth = scalars.as_constant(b, count)
    if type(depth) is not int or not 0 <= depth <= _DEEPEST_NEST:
        raise TooLarge(f"it needs loops that nest {depth!r} deep")
    return depth


def _positions(length: Expr, start: Expr = ZERO, like: Indexed | None = None) -> Indexed:
    return Indexed(length, lambda k: python_int(plus(start, k)), like.lists if like else ())


def _grid(
    b: Builder, axes: Sequence[Indexed], join: Callable[[Sequence[Value]], Value]
) -> IteratorValue:
    """A loop for each axis, none of negative length; or, to go straight to an item, one in all."""

    def run(visit: Visit, carried: Sequence[Key], chosen: tuple[Value, ...] = ()) -> None:
        if len(chosen) == len(axes):
            visit(join(chosen))
        else:
            iteration.each(
                b, axes[len(chosen)], lambda x: run(visit, carried, (*chosen, x)), carried
            )

    def item(index: Expr) -> Value:
        chosen = []
        for axis in reversed(axes[1:]):
            chosen.append(axis.item(b.op("remainder", index, axis.length)))
            index = b.op("quotient", index, axis.length)
        return join([*(axis.item(index) for axis in axes[:1]), *reversed(chosen)])

    def direct() -> Indexed:
        size: Expr = ONE
        for axis in axes:
            size = checked(b, "mul", size, axis.length)
        return Indexed(size, item, tuple(held for axis in axes for held in axis.lists))

    return IteratorValue(run, direct=direct)


def _as_tuple(items: Sequence[Value]) -> Value:
    return TupleValue(tuple(items))


@function(itertools.product)
def _product(b: Builder, /, *iterables: Value, repeat: Value = known(1)) -> Value:
    pools = [_pool(b, iterable, "product") for iterable in iterables] * _depth(b, repeat)
    _depth(b, known(len(pools)))
    return _grid(b, pools, _as_tuple)


def _selections(name: str, b: Builder, iterable: Value, r: Value = NONE) -> Value:
    pool = _pool(b, iterable, name)
    is_ordered = name != "permutations"
    depth = _depth(b, python_int(pool.length) if r is NONE and not is_ordered else r)

    def candidates(taken: Indices) -> Indexed:
        if not is_ordered:
            return _positions(pool.length, like=pool)
        gap = int(name == "combinations")
        start = plus(taken[-1], gap) if taken else ZERO
        stop = minus(pool.length, gap * (depth - 1 - len(taken)))
        return _positions(minus(stop, start), start, pool)

    def run(visit: Visit, carried: Sequence[Key], taken: Indices = ()) -> None:
        def offer(position: Value) -> None:
            index = scalars.as_index(b, position)
            is_free = all_of(op("ne", index, other) for other in taken if not is_ordered)
            iterators.when(b, is_free, lambda: run(visit, carried, (*taken, index)))

        if len(taken) == depth:
            visit(_as_tuple([pool.item(index) for index in taken]))
        else:
            iteration.each(b, candidates(taken), offer, carried)

    return IteratorValue(run)


for _name in ("combinations", "combinations_with_replacement", "permutations"):
    FUNCTIONS[getattr(itertools, _name)] = functools.partial(_selections, _name)


@function(itertools.pairwise)
def _pairwise(b: Builder, iterable: Value, /) -> Value:
    iterable = iteration.source_of(b, iterable)
    if isinstance(iterable, IteratorValue) and (iterable.is_endless or not iterable.direct):

        def run(visit: Visit, carried: Sequence[Key]) -> None:
            def advance(before: Value, after: Value) -> Value:
                visit(TupleValue((before, after)))
                return after

            iterators.with_previous(b, iterable, UNBOUND, advance, lambda _: None, carried)

        return IteratorValue(run)
    pool = _pool(b, iterable, "pairwise")
    return Indexed(
        minus(pool.length, 1),
        lambda k: TupleValue((pool.item(k), pool.item(plus(k, 1)))),
        pool.lists,
    )


@function(itertools.zip_longest)
def _zip_longest(b: Builder, first: Value, /, *others: Value, fillvalue: Value = NONE) -> Value:
    if any(isinstance(i, IteratorValue) and i.is_endless for i in (first, *others)):
        raise IteratorUse("`zip_longest` is given an endless iterator")
    sources = [iteration.indexed(b, iterable) for iterable in (first, *others)]
    length = functools.reduce(functools.partial(b.op, "max"), (s.length for s in sources))
    filler = variables.storable(b, fillvalue, "fillvalue")

    def item_of(source: Indexed, k: Expr) -> Value:
        return control.branch(b, op("lt", k, source.length), lambda: source.item(k), lambda: filler)

    held = tuple(items for source in sources for items in source.lists)
    return Indexed(length, lambda k: _as_tuple([item_of(s, k) for s in sources]), held)


def _endless(b: Builder, item: Callable[[Expr], Value]) -> IteratorValue:
    def run(visit: Visit, carried: Sequence[Key]) -> None:
        count = b.hidden_key("count", known(0))

        def step(_: Expr) -> None:
            position = scalars.as_index(b, b.env[count])
            b.env[count] = python_int(plus(position, 1))
            visit(item(position))

        control.loop(b, None, [*carried, count], step)

    return IteratorValue(run, direct=lambda: Indexed(_ENDLESS, item), is_endless=True)


@function(itertools.count)
def _count(b: Builder, start: Value = known(0), step: Value = known(1)) -> Value:
    first, stride = scalars.as_scalar(b, start), scalars.as_scalar(b, step)
    if first.types == stride.types == (int,):
        x, dx = scalars.as_index(b, first), scalars.as_index(b, stride)
        items = _endless(b, lambda k: python_int(checked(b, "add", x, checked(b, "mul", k, dx))))
        return replace(items, stored=cache(lambda: Counter.starting(b, x, dx)))
    if not {*first.types, *stride.types} <= {int, float}:
        raise IteratorUse("`count` is compiled for Python's ints and floats")

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        current = b.hidden_key("count", first)

        def advance(_: Expr) -> None:
            item = b.env[current]
            b.env[current] = operators.binary(b, operator.add, item, stride)
            visit(item)

        control.loop(b, None, [*carried, current], advance)

    return IteratorValue(run, is_endless=True)


@function(itertools.repeat)
def _repeat(b: Builder, object: Value, times: Value | None = None) -> Value:
    item = variables.storable(b, object, "item")
    if times is None:
        return _endless(b, lambda _: item)
    return Indexed(b.op("max", scalars.as_index(b, times), 0), lambda _: item)


@function(itertools.cycle)
def _cycle(b: Builder, iterable: Value, /) -> Value:
    if isinstance(iterable, IteratorValue):
        raise IteratorUse("it cycles through a generator")
    pool = _pool(b, iterable, "cycle")
    b.replay_unless(op("lt", 0, pool.length), "it cycles through nothing")
    return _endless(b, lambda k: pool.item(b.op("remainder", k, pool.length)))


@function(np.ndindex)
def _ndindex(b: Builder, /, *shape: Value) -> Value:
    given = shape[0].items if len(shape) == 1 and isinstance(shape[0], TupleValue) else shape
    if not all(map(scalars.is_integer, given)):
        raise IteratorUse("`np.ndindex` is compiled for integers only")
    lengths = [scalars.as_index(b, length) for length in given]
    b.replay_unless(all_of(op("le", 0, n) for n in lengths), "a length is negative")
    return _grid(b, [_positions(length) for length in lengths], _as_tuple)


def _elements(
    b: Builder, array: ArrayValue, join: Callable[[Value, Scalar], Value]
) -> IteratorValue:
    view = arrays.in_memory(b, array)

    def item(place: Sequence[Value]) -> Value:
        indices = [scalars.as_index(b, index) for index in place]
        return join(_as_tuple(place), numpy_scalar(views.element(b, view, indices)))

    return _grid(b, [_positions(length) for length in view.shape], item)


@function(np.ndenumerate)
def _ndenumerate(b: Builder, arr: Value) -> Value:
    return _elements(b, elementwise.as_array(b, arr), lambda *pair: _as_tuple(pair))


@attribute(ArrayValue, "flat")
def _flat(b: Builder, array: ArrayValue) -> Value:
    if isinstance(syntactic_uses.parents(b.span.source.node).get(b.span.node), ast.Subscript):
        return _Flat((arrays.in_memory(b, array),))
    return _elements(b, array, lambda _, element: element)


@dataclass(frozen=True)
class _Flat(Compound):
    """`array.flat`, where it is indexed at once."""

    def _place(self, b: Builder, key: Value) -> tuple[View, Value]:
        (view,) = self.parts
        assert isinstance(view, View)
        if not scalars.is_integer(key):
            raise IteratorUse(f"`.flat` is indexed with {key.describe()}")
        size = arrays.size_of(view)
        index = b.op("wrap", scalars.as_index(b, key), size)
        b.replay_unless(op("within", index, size), "an index of `.flat` is out of bounds")
        if views.is_dense(b, view, range(view.ndim)):
            return arrays.in_memory(b, reshaping.in_a_row(b, view)), python_int(index)
        places = _grid(b, [_positions(length) for length in view.shape], _as_tuple)
        return view, iteration.indexed(b, places).item(index)

    def get_item(self, b: Builder, key: Value) -> Value:
        return indexing.get(b, *self._place(b, key))

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        view, place = self._place(b, key)
        with exceptions.replaying(b):  # `.flat` has messages of its own
            indexing.put(b, view, place, scalars.as_scalar(b, value))
