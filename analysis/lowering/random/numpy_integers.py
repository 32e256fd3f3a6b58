"""Lowering of NumPy's bounded random integers, choices, shuffles and permutations."""

from __future__ import annotations

from functools import partial

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import TRUE, ZERO, cast, constant, minus, op, plus, product, times
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, NumpyRandomState, RngValue
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Scalar,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, indexing
from autopar.analysis.lowering.random import emit, shuffle, weighted
from autopar.analysis.lowering.random.emit import POSITION, draw, method, needs
from autopar.analysis.lowering.random.numpy_distributions import BOTH, Sampler, parameter, sample
from autopar.analysis.lowering.random.shuffle import Pick

_NO, _YES = known(False), known(True)
_INT, _INT64 = Constant(int), Constant(np.int64)
# Generator samples by Floyd's method, unless it takes a large share of a large population.
_LARGE_POPULATION, _SHARES = 10_000, {True: 50, False: 20}


def _method_of(source: RngValue) -> str:
    return "masked" if isinstance(source, NumpyRandomState) else "lemire"


@method(NumpyGenerator, "integers")
def _integers(
    b: Builder,
    source: RngValue,
    /,
    low: Value,
    high: Value = NONE,
    size: Value = NONE,
    dtype: Value = _INT64,
    endpoint: Value = _NO,
) -> Value:
    kind, excess = scalars.as_kind(b, dtype), int(not scalars.as_constant(b, endpoint))
    if not (kind.is_integer or kind is ScalarType.BOOL):
        raise RandomForm(f"it draws integers of {kind.value}")
    low, high = (known(0), low) if high is NONE else (low, high)
    action = (
        "bit"
        if kind is ScalarType.BOOL
        else _method_of(source) + f"_{8 * kind.size}" * (kind.size < 4)
    )
    first = parameter(b, low, ScalarType.I64)
    # A bound such as 2**64 is no machine integer, but the last value is one.
    is_vast = isinstance(high, Constant) and type(high.object) is int
    if isinstance(high, Constant) and is_vast and 0 < high.object - excess <= kind.most:
        end: Expr | ArrayValue = constant(ScalarType.I64, high.object - excess)
    else:
        end = parameter(b, high, ScalarType.I64)
    are_numbers = isinstance(first, Expr) and isinstance(end, Expr)
    if kind.size < 4 and not are_numbers:
        raise RandomForm(f"it draws integers of {kind.value} between arrays of bounds")

    def between(s: Sampler, least: Expr, bound: Expr) -> Expr:
        last = bound if is_vast else op("sub", bound, excess)
        if not is_vast:
            s.needs(op("lt" if excess else "le", least, bound))
            s.needs(op("le", last, kind.most) if kind.size < 8 else TRUE)
        s.needs(op("le", kind.least, least) if kind is not ScalarType.I64 else TRUE)
        if s.is_checking:
            return constant(kind, 0)
        is_natural = isinstance(least, Const) and least.value >= 0 and not is_vast
        span = last if least == ZERO else op("sub", last, least)
        most = span.value if isinstance(span, Const) else ScalarType.I64.most - 1 + (not excess)
        is_bounded = (is_natural or isinstance(span, Const)) and most >= 0
        offset = draw(b, source, action, span, limits=(0, most) if is_bounded else None)
        return cast(offset if least == ZERO else op("add", least, offset), kind)

    if kind.size < 4:
        draw(b, source, "drop_narrow")
    result = sample(b, source, between, [first, end], size)
    if isinstance(result, View):
        return result
    given = scalars.as_constant(b, dtype)
    return Scalar(result, (given,)) if given is int or given is bool else numpy_scalar(result)


@method(NumpyRandomState, "randint")
def _randint(
    b: Builder,
    source: RngValue,
    /,
    low: Value,
    high: Value = NONE,
    size: Value = NONE,
    dtype: Value = _INT,
) -> Value:
    return _integers(b, source, low, high, size, dtype)


def _picker(b: Builder, source: RngValue, action: str) -> shuffle.Picker:
    return partial(draw, b, source, action, limits=POSITION)


@method(BOTH, "shuffle")
def _shuffle(b: Builder, source: RngValue, /, x: Value) -> Value:
    items = arrays.materialise(b, scalars.present(b, x))
    if isinstance(items, View):
        # NumPy draws nothing to shuffle empty rows, though it does to permute them.
        needs(b, *(op("lt", 0, length) for length in items.shape[1:]))
    shuffle.shuffle(b, items, _picker(b, source, "masked"))
    return NONE


@method(BOTH, "permutation")
def _permutation(b: Builder, source: RngValue, /, x: Value) -> View:
    if isinstance(x, Scalar):
        if not scalars.is_integer(x) or np.uint64 in x.types:
            raise RandomForm(f"it permutes {x.describe()}")
        items = shuffle.positions(b, b.op("max", scalars.as_index(b, x), 0))
    else:
        array = elementwise.as_array(b, x)
        if not views.is_in_c_order(array):
            raise RandomForm("it permutes the rows of an array that is not in C order")
        items = arrays.copy(b, array, range(array.ndim))
    shuffle.shuffle(b, items, _picker(b, source, "masked"))
    return items


@method(NumpyGenerator, "choice")
def _choice(
    b: Builder,
    source: RngValue,
    /,
    a: Value,
    size: Value = NONE,
    replace: Value = _YES,
    p: Value = NONE,
    *,
    shuffle: Value = _YES,
) -> Value:
    a = scalars.present(b, a)
    items = None if isinstance(a, Scalar) else arrays.in_memory(b, elementwise.as_array(b, a))
    if items and items.ndim > 1 and isinstance(source, NumpyRandomState):
        raise RandomForm("RandomState chooses from one dimension only")
    count = items.shape[0] if items else scalars.as_index(b, a)
    shape = [] if size is NONE else emit.shape_of(b, size)
    needs(b, op("lt", 0, count))
    if scalars.as_constant(b, replace):
        pick = (
            weighted.with_replacement(b, source, count, shape, p)
            if p is not NONE
            else lambda _: draw(
                b, source, _method_of(source), minus(count, 1), limits=(0, ScalarType.I64.most)
            )
        )
    elif p is NONE:
        needs(b, op("le", product(shape), count), op("le", count, POSITION[1]))
        is_shuffled = bool(scalars.as_constant(b, shuffle))
        pick = _in_order(b, _distinct(b, source, count, shape, is_shuffled=is_shuffled), shape)
    else:
        pick = _in_order(b, weighted.distinct(b, source, count, b.let(product(shape)), p), shape)
    if not items:
        return (
            arrays.fill(b, arrays.allocate(b, ScalarType.I64, shape), pick)
            if shape
            else python_int(pick(()))
        )
    if not shape:
        item = indexing.row(b, items, pick(()))
        return arrays.copy(b, item, range(item.ndim)) if isinstance(item, ArrayValue) else item
    result, drawn_axes = arrays.allocate(b, items.kind, [*shape, *items.shape[1:]]), len(shape)

    def take(outer: Indices) -> None:
        row = pick(outer[:drawn_axes])

        def copy(inner: Indices) -> None:
            arrays.store(b, result, inner, views.element(b, items, [row, *inner[drawn_axes:]]))

        arrays.each_index(b, result.shape, range(drawn_axes, result.ndim), copy, fixed=outer)

    arrays.each_index(b, result.shape, range(drawn_axes), take)
    return result


@method(NumpyRandomState, "choice")
def _legacy_choice(
    b: Builder,
    source: RngValue,
    /,
    a: Value,
    size: Value = NONE,
    replace: Value = _YES,
    p: Value = NONE,
) -> Value:
    return _choice(b, source, a, size, replace, p)


def _distinct(
    b: Builder, source: RngValue, count: Expr, shape: list[Expr], *, is_shuffled: bool
) -> View:
    wanted, pick = b.let(product(shape)), _picker(b, source, "lemire")
    left_out = minus(count, wanted)
    if isinstance(source, NumpyRandomState):
        chosen = _permutation(b, source, python_int(count))
    else:
        chosen = arrays.allocate(b, ScalarType.I64, [wanted], name="chosen")

        def from_the_tail() -> None:
            everything = shuffle.positions(b, count)
            shuffle.shuffle(b, everything, pick, kept=op("max", left_out, 1))
            arrays.fill(b, chosen, lambda i: views.element(b, everything, [plus(left_out, i[0])]))

        def by_floyd() -> None:
            arrays.fill(b, chosen, lambda i: pick(plus(left_out, i[0])))
            _resolve_repeats(b, chosen, left_out)
            if is_shuffled:
                shuffle.shuffle(b, chosen, pick)

        least = _LARGE_POPULATION // _SHARES[is_shuffled]
        is_dense = op(
            "and",
            op("and", op("lt", _LARGE_POPULATION, count), op("lt", least, wanted)),
            op("lt", op("floordiv", count, _SHARES[is_shuffled]), wanted),
        )
        decided = b.assumptions.decide(is_dense)
        is_dense = is_dense if decided is None else constant(ScalarType.BOOL, decided)
        epoch = b.epoch
        control.branch(b, is_dense, from_the_tail, by_floyd)
        b.epoch = epoch  # only arrays of its own have changed
    return chosen


def _in_order(b: Builder, chosen: View, shape: list[Expr]) -> Pick:
    def at(indices: Indices) -> Expr:
        flat: Expr = ZERO
        for index, length in zip(indices, shape, strict=True):
            flat = plus(times(flat, length), index)
        return views.element(b, chosen, [flat])

    return at


def _resolve_repeats(b: Builder, chosen: View, left_out: Expr) -> None:
    """A draw that has come before gives way to the greatest position that it could have been."""
    taken = shuffle.Taken(b, chosen.shape[0])

    def resolve(k: Expr) -> None:
        def take_the_greatest() -> None:
            taken.add(plus(left_out, k))
            arrays.store(b, chosen, [k], plus(left_out, k))

        control.branch(b, taken.add(views.element(b, chosen, [k])), lambda: None, take_the_greatest)

    shuffle.repeat(b, chosen.shape[0], resolve)
