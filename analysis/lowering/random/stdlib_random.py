"""Lowering of the methods of `random.Random`, and so of the functions of the `random` module."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable
from contextlib import suppress

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, between, cast, minus, op, plus, select, times
from autopar.analysis.ir.types import EXACT_IN_A_FLOAT, PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList, ListValue
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import RngValue, StdlibRandom
from autopar.analysis.lowering.core.values import (
    NONE,
    Indexed,
    PyObjectValue,
    RangeValue,
    TupleValue,
    Value,
    known,
    python_float,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.python import iteration, operators, subscripts
from autopar.analysis.lowering.random import shuffle
from autopar.analysis.lowering.random.emit import draw, is_positive, method, needs

_ZERO, _ONE = known(0.0), known(1.0)
_SMALL_SET, _SMALL_SAMPLE = 21, 5  # by which `sample` chooses between a list and a set


def _real(b: Builder, value: Value) -> Expr:
    """A parameter for which arithmetic with a float gives a plain float."""
    number = scalars.as_scalar(b, value)
    if not set(number.types) <= PYTHON_KINDS.keys():
        raise RandomForm(f"a parameter of a random draw is {number.describe()}")
    return scalars.as_float(b, number)


def _shifted(b: Builder, start: Value, first: Value, second: Value) -> Value:
    """`start + first * second`, with the types that Python gives it."""
    return operators.binary(
        b, operator.add, start, operators.binary(b, operator.mul, first, second)
    )


def _exponential(b: Builder, source: RngValue) -> Expr:
    return b.op("neg", op("libm_log", op("sub", 1.0, draw(b, source, "unit"))))


def _finite(b: Builder, result: Expr) -> Value:
    """Python raises OverflowError where libm gives infinity."""
    named = b.let(result)
    needs(b, op("lt", named, float("inf")))
    return python_float(named)


@method(StdlibRandom, "random")
def _random(b: Builder, source: RngValue, /) -> Value:
    return python_float(draw(b, source, "unit"))


@method(StdlibRandom, "uniform")
def _uniform(builder: Builder, source: RngValue, /, a: Value, b: Value) -> Value:
    width = operators.binary(builder, operator.sub, b, a)
    return _shifted(builder, a, width, _random(builder, source))


@method(StdlibRandom, "gauss")
def _gauss(b: Builder, source: RngValue, /, mu: Value = _ZERO, sigma: Value = _ONE) -> Value:
    return _shifted(b, mu, python_float(draw(b, source, "gauss")), sigma)


@method(StdlibRandom, "normalvariate")
def _normalvariate(
    b: Builder, source: RngValue, /, mu: Value = _ZERO, sigma: Value = _ONE
) -> Value:
    return _shifted(b, mu, python_float(draw(b, source, "normalvariate")), sigma)


@method(StdlibRandom, "lognormvariate")
def _lognormvariate(b: Builder, source: RngValue, /, mu: Value, sigma: Value) -> Value:
    return _finite(b, op("libm_exp", scalars.as_float(b, _normalvariate(b, source, mu, sigma))))


@method(StdlibRandom, "expovariate")
def _expovariate(b: Builder, source: RngValue, /, lambd: Value) -> Value:
    rate = scalars.as_scalar(b, lambd)
    needs(b, op("ne", rate.expr, 0))
    return operators.binary(b, operator.truediv, python_float(_exponential(b, source)), rate)


@method(StdlibRandom, "gammavariate")
def _gammavariate(b: Builder, source: RngValue, /, alpha: Value, beta: Value) -> Value:
    shape, scale = _real(b, alpha), _real(b, beta)
    needs(b, between(1e-9, shape, 1e15), is_positive(scale))
    return python_float(b.op("mul", draw(b, source, "gammavariate", shape), scale))


@method(StdlibRandom, "betavariate")
def _betavariate(b: Builder, source: RngValue, /, alpha: Value, beta: Value) -> Value:
    first = scalars.as_float(b, _gammavariate(b, source, alpha, _ONE))

    def share() -> Value:
        second = scalars.as_float(b, _gammavariate(b, source, beta, _ONE))
        return python_float(b.op("div", first, op("add", first, second)))

    return control.branch(b, op("ne", first, 0), share, lambda: _ZERO)


@method(StdlibRandom, "paretovariate")
def _paretovariate(b: Builder, source: RngValue, /, alpha: Value) -> Value:
    shape = _real(b, alpha)
    needs(b, is_positive(shape))
    base = op("sub", 1.0, draw(b, source, "unit"))
    return _finite(b, op("libm_pow", base, op("div", -1.0, shape)))


@method(StdlibRandom, "weibullvariate")
def _weibullvariate(b: Builder, source: RngValue, /, alpha: Value, beta: Value) -> Value:
    shape = _real(b, beta)
    needs(b, is_positive(shape))
    power = _finite(b, op("libm_pow", _exponential(b, source), op("div", 1.0, shape)))
    return operators.binary(b, operator.mul, alpha, power)


@method(StdlibRandom, "triangular")
def _triangular(
    b: Builder, source: RngValue, /, low: Value = _ZERO, high: Value = _ONE, mode: Value = NONE
) -> Value:
    first, last = _real(b, low), _real(b, high)
    peak = None if mode is NONE else _real(b, mode)
    # Small ints then give the same bits as the floats that equal them.
    needs(b, *(between(-1e15, x, 1e15) for x in (first, last, peak) if x), op("ne", first, last))
    u = draw(b, source, "unit")
    share = b.op("div", op("sub", peak, first), op("sub", last, first)) if peak else None
    c = share or scalars.as_float(b, known(0.5))
    is_late = b.op("lt", c, u)
    area = b.let(select(is_late, op("mul", op("sub", 1.0, u), op("sub", 1.0, c)), op("mul", u, c)))
    start, end = (b.let(select(is_late, x, y)) for x, y in ((last, first), (first, last)))
    needs(b, op("le", 0, area))
    return python_float(b.op("add", start, op("mul", op("sub", end, start), op("sqrt", area))))


def _below(b: Builder, source: RngValue, count: Expr) -> Expr:
    return draw(b, source, "below", count, limits=(0, ScalarType.I64.most - 1))


@method(StdlibRandom, "getrandbits")
def _getrandbits(b: Builder, source: RngValue, k: Value, /) -> Value:
    count = scalars.as_index(b, k)
    needs(b, between(0, count, 63))
    return python_int(draw(b, source, "bits", count, limits=(0, ScalarType.I64.most)))


@method(StdlibRandom, "randrange")
def _randrange(
    b: Builder, source: RngValue, /, start: Value, stop: Value = NONE, step: Value | None = None
) -> Value:
    if stop is NONE and step:
        raise RandomForm("`randrange` has a step but no stop")
    first, end = (ZERO, start) if stop is NONE else (scalars.as_index(b, start), stop)
    stride = scalars.as_index(b, step) if step else ONE
    needs(b, op("ne", stride, 0))
    count = iteration.indexed(b, RangeValue(first, scalars.as_index(b, end), stride)).length
    needs(b, op("lt", 0, count))
    return python_int(b.let(plus(first, times(_below(b, source, count), stride))))


@method(StdlibRandom, "randint")
def _randint(builder: Builder, source: RngValue, /, a: Value, b: Value) -> Value:
    stop = operators.binary(builder, operator.add, b, known(1))
    return _randrange(builder, source, a, stop)


def _sequence(b: Builder, items: Value) -> tuple[Expr, Callable[[Expr], Value]]:
    """The length of a sequence, and its item at any position."""
    items = arrays.materialise(b, scalars.present(b, items))
    if isinstance(items, PyObjectValue) and type(items.sample) is dict:
        raise RandomForm("it draws from a dict")
    count = iteration.length(b, items)
    return count, lambda position: subscripts.get_item(b, items, python_int(position))


def _without_its_list(b: Builder, items: Value) -> Value:
    """In `choice([-1, 1])` the list need never be made."""
    match b.span.node:
        case ast.Call(_, [ast.List() as display]) if isinstance(items, ListValue):
            with suppress(ValueError, TypeError):
                written = ast.literal_eval(display)
                if written and all(type(item) in (int, float) for item in written):
                    return known(tuple(written))
    return items


@method(StdlibRandom, "choice")
def _choice(b: Builder, source: RngValue, /, seq: Value) -> Value:
    if isinstance(seq, ArrayValue | Masked) and sys.version_info < (3, 11, 2):
        raise RandomForm("this Python's `choice` tests the truth of an array")
    count, item = _sequence(b, _without_its_list(b, seq))
    needs(b, op("lt", 0, count))
    return item(_below(b, source, count))


@method(StdlibRandom, "shuffle")
def _shuffle(b: Builder, source: RngValue, /, x: Value) -> Value:
    items = arrays.materialise(b, scalars.present(b, x))
    if isinstance(items, View) and items.ndim > 1:
        raise RandomForm("`random.shuffle` overwrites rows of an array")
    shuffle.shuffle(b, items, lambda last: _below(b, source, plus(last, 1)))
    return NONE


@method(StdlibRandom, "choices")
def _choices(
    b: Builder,
    source: RngValue,
    /,
    population: Value,
    weights: Value = NONE,
    *,
    cum_weights: Value = NONE,
    k: Value = known(1),
) -> Value:
    count, item = _sequence(b, population)
    needs(b, between(1, count, EXACT_IN_A_FLOAT))
    totals = _totals(b, weights, cum_weights, count)
    scale = (
        views.element(b, totals, [minus(count, 1)])
        if totals
        else b.let(cast(count, ScalarType.F64))
    )
    needs(b, is_positive(scale))

    def choose(_: Expr) -> Value:
        point = b.op("mul", draw(b, source, "unit"), scale)
        if totals is None:
            return item(b.read(cast(point, ScalarType.I64)))
        last = minus(count, 1)
        return item(shuffle.bisect_right(b, lambda at: views.element(b, totals, [at]), last, point))

    return iteration.collect(b, Indexed(scalars.as_index(b, k), choose))


def _totals(b: Builder, weights: Value, cum_weights: Value, count: Expr) -> View | None:
    given = [value for value in (weights, cum_weights) if value is not NONE]
    if not given:
        return None
    array = elementwise.as_array(b, given[0]) if len(given) == 1 else None
    if array is None or array.ndim != 1 or array.kind not in (ScalarType.I64, ScalarType.F64):
        raise RandomForm("the weights of `choices` are not one sequence of ints or floats")
    elementwise.require_equal(b, array.shape[0], count)
    numbers = arrays.in_memory(b, elementwise.converted(b, array, ScalarType.F64))
    totals = numbers if weights is NONE else shuffle.running_totals(b, numbers)

    def is_exact(k: Expr) -> None:
        """Ints add up as floats do, for as long as a float can hold them."""
        for view in dict.fromkeys((numbers, totals)):
            needs(b, op("lt", op("abs", views.element(b, view, [k])), 2.0**53))

    shuffle.repeat(b, count, is_exact)
    return totals


@method(StdlibRandom, "sample")
def _sample(b: Builder, source: RngValue, /, population: Value, k: Value) -> Value:
    is_listed = isinstance(population, PyObjectValue) and type(population.sample) in (list, tuple)
    if not (is_listed or isinstance(population, AnyList | TupleValue | RangeValue)):
        raise RandomForm(f"it samples from {population.describe()}")
    (count, item), wanted = _sequence(b, population), scalars.as_index(b, k)
    needs(b, between(0, wanted, 1 << 31), op("le", wanted, count))
    chosen = arrays.allocate(b, ScalarType.I64, [wanted], name="chosen")

    def from_a_pool() -> None:
        pool = shuffle.positions(b, count)

        def take(done: Expr) -> None:
            position = _below(b, source, minus(count, done))
            arrays.store(b, chosen, [done], views.element(b, pool, [position]))
            arrays.store(b, pool, [position], views.element(b, pool, [minus(count, plus(done, 1))]))

        shuffle.repeat(b, wanted, take)

    def by_rejection() -> None:
        taken = shuffle.Taken(b, wanted)

        def take(done: Expr) -> None:
            found = control.JoinPoint(b.scope, None)

            def attempt(_: Expr) -> None:
                position = _below(b, source, count)
                arrays.store(b, chosen, [done], position)
                control.branch(b, taken.add(position), lambda: control.jump(b, found), lambda: None)

            control.block(b, found, lambda: control.loop(b, None, [], attempt, from_numpy=True))

        shuffle.repeat(b, wanted, take)

    # The least power of four that is at least three times the sample.
    power = op("shl", 1, op("and", plus(op("bit_length", times(wanted, 3)), 1), -2))
    set_size = plus(_SMALL_SET, select(op("lt", _SMALL_SAMPLE, wanted), power, ZERO))
    control.branch(b, op("le", count, set_size), from_a_pool, by_rejection)
    return iteration.collect(b, Indexed(wanted, lambda k: item(views.element(b, chosen, [k]))))
