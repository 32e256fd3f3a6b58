"""Lowering of NumPy's reductions, over whole arrays or some of their axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    ZERO,
    all_of,
    cast,
    constant,
    dense_strides,
    integer,
    is_nan,
    minus,
    negate,
    op,
    parts_of,
    plus,
    product,
    select,
    times,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import EXACT_IN_A_FLOAT, ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import (
    ArrayValue,
    Axis,
    Indices,
    LazyArray,
    Masked,
    View,
)
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_total
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import NONE, Key, Scalar, Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, external, pairwise_sum, ufuncs

Source = ArrayValue | Masked
_NO = known(False)
# Totals of these are kept wider, which makes them at least as accurate as NumPy's pairwise sums.
_WIDER = {ScalarType.F32: ScalarType.F64, ScalarType.C64: ScalarType.C128}


@dataclass(frozen=True)
class Axes:
    """The axes that a reduction removes, or leaves with length one."""

    reduced: tuple[int, ...]
    keep: bool


def normal_axis(axis: Any, ndim: int) -> int:
    if type(axis) is bool or not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
        raise NumpyForm(f"axis {axis!r} does not suit a {ndim}-d array")
    return int(axis % ndim)


def prepare(b: Builder, value: Value, axis: Value, keepdims: Value) -> tuple[Source, Axes]:
    keep, given = bool(scalars.as_constant(b, keepdims)), scalars.as_constant(b, axis)
    if isinstance(value, Masked) and given is None and not keep:
        return value, Axes(tuple(range(value.source.ndim)), False)
    is_whole = given is None and not keep
    array = (elementwise.at_least_1d if is_whole else elementwise.as_array)(b, value)
    listed = range(array.ndim) if given is None else given if type(given) is tuple else [given]
    reduced = tuple(sorted({normal_axis(k, array.ndim) for k in listed}))
    if len(reduced) != len(listed) or not reduced:
        raise NumpyForm(f"axis={given!r} is not compiled")
    return array, Axes(reduced, keep)


def _total(b: Builder, key: Key) -> Expr:
    return scalars.as_scalar(b, b.env[key]).expr


def fold(
    b: Builder,
    source: Source,
    axes: Axes,
    name: str,
    kind: ScalarType,
    *,
    is_in_order: bool = False,
    minds_zeros: bool = False,
) -> Scalar | ArrayValue:
    """Combines the elements, cast to `kind`, with an associative operation.

    With `minds_zeros`, an extreme that may be either 0.0 or -0.0 is left to NumPy.
    """
    array, mask = (source.source, source.mask) if isinstance(source, Masked) else (source, None)
    identity = TABLE[name].identity
    assert identity
    if kind.is_inexact and name in ("add", "mul") and not is_in_order:
        b.refuse_if_exact("a sum or product whose order NumPy or BLAS chooses")
    if kind.is_complex and name in ("min", "max"):
        raise NumpyForm("it orders complex numbers")
    start = constant(kind, 0 if name == "add" else identity(kind))
    order = views.memory_order(array.ranks)
    inner = [axis for axis in order if axis in axes.reduced]
    minds_zeros = minds_zeros and b.exact and kind.is_float

    def term(indices: Indices) -> Expr:
        return scalars.convert_element(b, views.element(b, array, indices), kind)

    def total_at(fixed: Indices | None) -> Expr:
        wide = _WIDER.get(kind, kind) if name == "add" else kind
        key = b.hidden_key("total", numpy_scalar(cast(start, wide)))
        flags = [b.hidden_key("has_minus_zero", numpy_scalar(FALSE))] if minds_zeros else []

        def visit(indices: Indices) -> None:
            def add() -> None:
                number = b.let(cast(term(indices), wide))
                b.env[key] = numpy_scalar(b.op(name, _total(b, key), number))
                for flag in flags:
                    b.env[flag] = numpy_scalar(b.op("or", _total(b, flag), _is_minus_zero(number)))

            arrays.when_selected(b, mask, indices, add) if mask else add()

        arrays.each_index(b, array.shape, inner, visit, [key, *flags], fixed)
        for flag in flags:
            is_clear = op("or", op("ne", _total(b, key), 0), negate(_total(b, flag)))
            b.replay_unless(is_clear, ufuncs.TWO_ZEROS)
        return b.let(cast(_total(b, key), kind))

    if len(inner) == array.ndim and not axes.keep:
        return numpy_scalar(_watched(b, name, total_at(None)))
    shape = [ONE if axis in axes.reduced else n for axis, n in enumerate(array.shape)]
    result, spread = allocate_result(b, kind, shape, order, axes)
    if order[-1] in axes.reduced:
        arrays.fill(b, spread, lambda indices: _watched(b, name, total_at(indices)))
        return result

    # Along an outer axis, whole rows are combined, so that memory is read in order.
    def accumulate(indices: Indices) -> None:
        place = [ZERO if axis in axes.reduced else index for axis, index in enumerate(indices)]
        so_far, number = views.element(b, spread, place), term(indices)
        if minds_zeros:
            b.replay_unless(negate(_is_minus_zero(number)), ufuncs.TWO_ZEROS)
        total = b.op(name, so_far, number)
        arrays.store(b, spread, place, _watched(b, name, total))

    arrays.fill(b, spread, lambda _: start)
    arrays.each_index(b, array.shape, order, accumulate)
    return result


def _is_minus_zero(number: Expr) -> Expr:
    return op("identical", number, -0.0)


def summed(b: Builder, source: Source, axes: Axes, kind: ScalarType) -> Scalar | ArrayValue:
    """What `np.add.reduce` gives, with its very bits if those are asked for."""
    if b.exact and kind is ScalarType.F64 and not elementwise.kind_of(source).is_inexact:
        return _whole_sum(b, source, axes)
    is_known = kind.is_float or (kind.is_complex and external.can_sum(b, kind))
    is_wanted = b.exact and is_known and elementwise.kind_of(source) is kind
    if is_wanted and isinstance(source, ArrayValue) and len(axes.reduced) > 1:
        return _summed_over_several(b, source, axes) or fold(b, source, axes, "add", kind)
    axes = Axes((0,), False) if is_wanted and isinstance(source, Masked) else axes
    array = (
        pairwise_sum.prepared(b, elementwise.as_array(b, source), axes.reduced)
        if is_wanted
        else None
    )
    if array is None:
        return fold(b, source, axes, "add", kind)
    (along,), order = axes.reduced, views.memory_order(array.ranks)
    if order[-1] != along:
        return fold(b, array, axes, "add", kind, is_in_order=True)

    length, is_repeated = array.shape[along], b.loop_depth or array.ndim > 1
    is_called = kind.is_complex or (is_repeated and pairwise_sum.is_best_called(b, kind, length))
    terms = array if is_called or pairwise_sum.is_tiny(b, length) else arrays.in_memory(b, array)

    def total_at(fixed: Indices) -> Expr:
        if is_called:
            return external.summed(b, _line(b, terms, fixed, along))

        def term(k: Expr) -> Expr:
            return views.element(b, terms, [*fixed[:along], k, *fixed[along + 1 :]])

        return _watched(b, "add", pairwise_sum.total(b, kind, length, term))

    if array.ndim == 1 and not axes.keep:
        return numpy_scalar(total_at([ZERO]))
    shape = [ONE if axis == along else n for axis, n in enumerate(array.shape)]
    result, spread = allocate_result(b, kind, shape, order, axes)
    arrays.fill(b, spread, total_at)
    return result


def _line(b: Builder, array: ArrayValue, fixed: Indices, along: int) -> View:
    """A temporary's row is copied, as one that a library reads cannot be contracted or inlined."""
    axes = [Axis(ZERO, 0) if k == along else Axis(index) for k, index in enumerate(fixed)]
    line = views.rearranged(array, axes, [array.shape[along]])
    if isinstance(line, View) and (array.ndim == 1 or line.base.owner not in b.inputs.allocated):
        return line
    return arrays.copy(b, line, name="terms")


def _summed_over_several(b: Builder, array: ArrayValue, axes: Axes) -> Scalar | ArrayValue | None:
    """NumPy takes the summed axes that come last in memory as one, and the others in order."""
    if not pairwise_sum.is_orderly(array):
        return None
    view, kind, order = arrays.in_memory(b, array), array.kind, views.memory_order(array.ranks)
    kept = [axis for axis in order if axis not in axes.reduced]
    if not views.is_dense(b, view, order):
        whole = None if kept or kind.is_complex else pairwise_sum.total_with_gaps(b, view)
        if whole is None:
            return None
        return _as_result(b, numpy_scalar(_watched(b, "add", whole)), array.ndim, axes)
    if not kept:
        found = summed(b, pairwise_sum.as_a_line(view), Axes((0,), False), kind)
        assert isinstance(found, Scalar)
        return _as_result(b, found, array.ndim, axes)
    # An axis of length one would let those on either side of it join.
    are_long = all_of(op("lt", 1, view.shape[axis]) for axis in kept)
    if are_long == FALSE or b.assumptions.decide(are_long) is False:
        return None
    views.insist(b, are_long, "an array has an unusual shape")
    outer = order[: order.index(kept[-1]) + 1]
    if len(outer) < array.ndim:
        lengths = [
            *(view.shape[k] for k in outer),
            product(view.shape[k] for k in order[len(outer) :]),
        ]
        strides = dense_strides(kind, lengths, range(len(lengths)))
        merged = replace(views.flattened(view), shape=tuple(lengths), strides=strides)
        rows = views.view_of(merged, tuple(range(len(lengths))))
        runs = elementwise.as_array(b, summed(b, rows, Axes((len(outer),), False), kind))
        shape = [n if k in outer else ONE for k, n in enumerate(view.shape)]
        spread = views.rearranged(runs, [Axis(ZERO, k) for k in outer], shape)
        assert isinstance(spread, View)
        # The summed axes of length one go first, so that the innermost stays one that is kept.
        view = replace(spread, ranks=views.ranks_of([*order[len(outer) :], *outer]))
    return fold(b, view, axes, "add", kind, is_in_order=True)


def _as_result(b: Builder, total: Scalar, ndim: int, axes: Axes) -> Scalar | ArrayValue:
    if not axes.keep:
        return total
    return views.lazy_array(
        b, total.expr.kind, [ONE] * ndim, tuple(range(ndim)), lambda _: total.expr
    )


def _whole_sum(b: Builder, source: Source, axes: Axes) -> Scalar | ArrayValue:
    """Integers summed as floats. While floats hold every partial sum, no order rounds at all."""
    shape = (source.source if isinstance(source, Masked) else source).shape
    count = op("max", product(shape[axis] for axis in axes.reduced), 1)
    given = elementwise.kind_of(source)
    is_narrow = given is ScalarType.BOOL or given.size <= 2
    limit = b.read(op("floordiv", EXACT_IN_A_FLOAT, count))

    def vetted(element: Expr) -> Expr:
        number = b.let(cast(element, ScalarType.I64))
        least = op("neg", limit) if given.is_signed else ZERO
        if not is_narrow:
            is_modest = op("and", op("le", least, number), op("le", number, limit))
            b.replay_unless(is_modest, "a sum of integers may have more digits than a float")
        return number

    totals = fold(
        b, elementwise.combine(b, ScalarType.I64, vetted, [source]), axes, "add", ScalarType.I64
    )
    if isinstance(totals, Scalar):
        return numpy_scalar(b.let(cast(totals.expr, ScalarType.F64)))
    return elementwise.as_array(b, elementwise.converted(b, totals, ScalarType.F64))


def _watched(b: Builder, name: str, total: Expr) -> Expr:
    return watch_total(b, total) if name in ("add", "mul") else total


def allocate_result(
    b: Builder, kind: ScalarType, shape: Sequence[Expr], order: Sequence[int], axes: Axes
) -> tuple[View, View]:
    """The result, and a view of it that has an axis of length one for each reduced axis."""
    kept = [axis for axis in range(len(shape)) if axes.keep or axis not in axes.reduced]
    result_order = [kept.index(axis) for axis in order if axis in kept]
    result = arrays.allocate(b, kind, [shape[axis] for axis in kept], result_order, name="reduced")
    spread = views.rearranged(result, [Axis(ZERO, axis) for axis in kept], shape)
    assert isinstance(spread, View)
    return result, spread


def count_of(b: Builder, source: Source, axes: Axes) -> Expr:
    if isinstance(source, Masked):
        return scalars.as_scalar(b, fold(b, source.mask, axes, "add", ScalarType.I64)).expr
    return product(source.shape[axis] for axis in axes.reduced)


def _result_kind(
    b: Builder, function: Callable[..., Any], source: Source, dtype: Value
) -> ScalarType:
    given = {} if dtype is NONE else {"dtype": scalars.as_kind(b, dtype).dtype}
    return scalars.as_kind(
        b, known(function(np.ones(1, elementwise.kind_of(source).dtype), **given).dtype)
    )


def total(
    b: Builder,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = _NO,
    name: str = "add",
) -> Value:
    source, axes = prepare(b, a, axis, keepdims)
    kind = _result_kind(b, np.sum, source, dtype)
    if kind is ScalarType.BOOL:
        name = "or" if name == "add" else "and"
    if name == "add":
        return summed(b, source, axes, kind)
    # NumPy multiplies floats one by one.
    return fold(b, source, axes, name, kind, is_in_order=kind.is_float and len(axes.reduced) == 1)


def truth(name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    source, axes = prepare(b, a, axis, keepdims)
    flags = elementwise.combine(
        b, ScalarType.BOOL, lambda element: cast(element, ScalarType.BOOL), [source]
    )
    return fold(b, flags, axes, name, ScalarType.BOOL)


def count_nonzero(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    source, axes = prepare(b, a, axis, keepdims)
    flags = elementwise.combine(
        b, ScalarType.BOOL, lambda element: cast(element, ScalarType.BOOL), [source]
    )
    count = fold(b, flags, axes, "add", ScalarType.I64)
    # Whether a whole array's count is Python's int or NumPy's depends on NumPy's version.
    return (
        Scalar(count.expr, (type(np.count_nonzero(np.ones(1))),))
        if isinstance(count, Scalar)
        else count
    )


def _of_nothing(function: Callable[..., Any]) -> None:
    function(np.empty(0))


def extreme(name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    source, axes = prepare(b, a, axis, keepdims)
    kind = elementwise.kind_of(source)
    b.require(op("lt", 0, count_of(b, source, axes)), _of_nothing, known(getattr(np, name)))
    if kind is ScalarType.BOOL:
        return fold(b, source, axes, "or" if name == "max" else "and", kind)
    return fold(b, source, axes, name, kind, minds_zeros=not _is_magnitude(source))


def _is_magnitude(source: Source) -> bool:
    array = source.source if isinstance(source, Masked) else source
    return isinstance(array, LazyArray) and array.is_magnitude


def position_of_extreme(
    name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    _, axes = prepare(b, array, axis, keepdims)
    if array.kind.is_complex or isinstance(scalars.as_constant(b, axis), tuple):
        raise NumpyForm(f"this use of arg{name} is not compiled")
    b.require(op("lt", 0, count_of(b, array, axes)), _of_nothing, known(getattr(np, f"arg{name}")))
    identity = TABLE[name].identity
    assert identity
    nowhere = integer(ScalarType.I64.most)

    def position_at(fixed: Indices | None) -> Expr:
        starts = {"best": constant(array.kind, identity(array.kind)), "place": ZERO, "nan": nowhere}
        best, place, first_nan = (b.hidden_key(k, numpy_scalar(v)) for k, v in starts.items())

        def visit(indices: Indices) -> None:
            element, flat = views.element(b, array, indices), plus(0)
            for k in axes.reduced:
                flat = plus(times(flat, array.shape[k]), indices[k])
            pair = (element, _total(b, best))
            wins = op("lt", *(pair if name == "min" else pair[::-1]))
            b.env[best] = numpy_scalar(b.let(select(wins, *pair)))
            b.env[place] = numpy_scalar(b.let(select(wins, flat, _total(b, place))))
            if array.kind.is_float:
                nan_place = select(is_nan(element), flat, nowhere)
                b.env[first_nan] = numpy_scalar(b.op("min", _total(b, first_nan), nan_place))

        arrays.each_index(b, array.shape, axes.reduced, visit, [best, place, first_nan], fixed)
        return select(
            op("lt", _total(b, first_nan), nowhere), _total(b, first_nan), _total(b, place)
        )

    if len(axes.reduced) == array.ndim and not axes.keep:
        return numpy_scalar(position_at(None))
    shape = [ONE if k in axes.reduced else n for k, n in enumerate(array.shape)]
    result, spread = allocate_result(b, ScalarType.I64, shape, range(array.ndim), axes)
    arrays.fill(b, spread, position_at)
    return result


def _divided(b: Builder, totals: Scalar | ArrayValue, count: Expr, kind: ScalarType) -> Value:
    b.replay_unless(op("lt", 0, count), WARNS)
    if b.exact and kind is ScalarType.F32:
        b.replay_unless(op("le", count, 1 << 24), "NumPy divides by so large a count in float64")
    divisor = b.let(cast(count, kind))
    if b.exact and kind.is_complex:
        if kind is ScalarType.C64:
            b.refuse_if_exact("a mean of complex64 numbers")
        return elementwise.apply(b, np.divide, [totals, numpy_scalar(divisor)])
    if isinstance(totals, Scalar):
        return numpy_scalar(b.op("div", totals.expr, divisor))
    return elementwise.combine(b, kind, lambda element: b.op("div", element, divisor), [totals])


def _gathered_for_sums(b: Builder, value: Value) -> Value:
    """An exact sum gathers a selection anyway, and then its count needs no pass of its own."""
    if isinstance(value, Masked) and b.exact and value.source.kind.is_float:
        return arrays.gather(b, value)
    return value


def mean(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    source, axes = prepare(b, _gathered_for_sums(b, a), axis, keepdims)
    kind = _result_kind(b, np.mean, source, dtype)
    if not kind.is_inexact:
        raise NumpyForm(f"a mean in {kind.value} is not compiled")
    return _divided(b, summed(b, source, axes, kind), count_of(b, source, axes), kind)


def squared_size(b: Builder, element: Expr) -> Expr:
    squares = [b.op("mul", part, part) for part in parts_of(element)]
    return b.op("add", *squares) if len(squares) == 2 else squares[0]


def variance(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = known(0), keepdims: Value = _NO
) -> Value:
    kept = _gathered_for_sums(b, a) if isinstance(a, Masked) else arrays.materialise(b, a)
    source, axes = prepare(b, kept, axis, keepdims)
    is_whole = isinstance(source, Masked) or len(axes.reduced) == source.ndim
    centre = mean(b, source) if is_whole else mean(b, source, axis, keepdims=known(True))
    gaps = elementwise.apply(b, np.subtract, [source, centre])
    assert isinstance(gaps, ArrayValue | Masked)
    kind = elementwise.kind_of(gaps).part
    if elementwise.kind_of(gaps).is_complex:
        b.refuse_if_exact("a variance of complex numbers")
    squares = elementwise.combine(b, kind, lambda gap: squared_size(b, gap), [gaps])
    freedom = minus(count_of(b, source, axes), scalars.as_index(b, ddof))
    return _divided(b, summed(b, squares, axes, kind), freedom, kind)


def deviation(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = known(0), keepdims: Value = _NO
) -> Value:
    return elementwise.apply(b, np.sqrt, [variance(b, a, axis, ddof=ddof, keepdims=keepdims)])


def accumulate(ufunc: np.ufunc, b: Builder, a: Value, axis: Value, dtype: Value) -> Value:
    """Running results along one axis, as `ufunc.accumulate` gives them."""
    # In memory for now: whether to compute it inside the serial loop is a question of cost.
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    if axis is NONE and array.ndim > 1:
        raise NumpyForm("a running result over a flattened array is not compiled")
    along = 0 if axis is NONE else normal_axis(scalars.as_constant(b, axis), array.ndim)
    kind = _result_kind(b, ufunc.accumulate, array, dtype)
    loop = ufuncs.resolve(ufunc, [kind.dtype.type] * 2)
    order = views.memory_order(array.ranks)
    result = arrays.allocate(b, kind, array.shape, order, name="running")
    rest = [minus(n, 1) if k == along else n for k, n in enumerate(array.shape)]
    first = [op("min", n, 1) if k == along else n for k, n in enumerate(array.shape)]

    def term(indices: Indices) -> Expr:
        return scalars.convert_element(b, views.element(b, array, indices), kind)

    def step(indices: Indices) -> None:
        following = [plus(index, int(k == along)) for k, index in enumerate(indices)]
        running = loop.apply(b, views.element(b, result, indices), term(following))
        arrays.store(b, result, following, running)

    arrays.each_index(
        b, first, order, lambda indices: arrays.store(b, result, indices, term(indices))
    )
    arrays.each_index(b, rest, order, step)
    return result
