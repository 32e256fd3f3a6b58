"""Broadcasting, and elementwise operations as lazy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, cast, op, select
from autopar.analysis.ir.types import NUMPY_KINDS, SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, lists, scalars, syntactic_uses, views
from autopar.analysis.lowering.core.array_values import (
    ArrayValue,
    Axis,
    Indices,
    LazyArray,
    Masked,
    View,
    recipe_of,
)
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import ExactBits, MixedTypes, NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import (
    RangeValue,
    Scalar,
    Value,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim, opened
from autopar.analysis.lowering.numpy import complex_arrays, loop_layouts, ufuncs

Operand = ArrayValue | Masked | Expr
# Masks are often there to keep these from the numbers at which they are not defined.
_PARTIAL = frozenset({np.divide, np.reciprocal, np.sqrt, np.power, np.log, np.log2, np.log10})


def is_array(value: Value) -> bool:
    return isinstance(value, ArrayValue | Masked)


def as_array(b: Builder, value: Value) -> ArrayValue:
    """What `np.asarray` gives, for anything but a number."""
    value = scalars.present(b, value)
    if isinstance(value, Masked):
        return arrays.gather(b, value)
    if isinstance(value, RangeValue):
        bounds = map(python_int, (value.start, value.stop, value.step))
        numbers = as_array(b, FUNCTIONS[np.arange](b, *bounds))
        views.insist(b, op("lt", 0, numbers.shape[0]), "an empty range becomes an array")
        return numbers
    return value if isinstance(value, ArrayValue) else lists.to_array(b, value)


def as_operand(b: Builder, value: Value) -> ArrayValue | Masked | Scalar:
    value = opened(scalars.present(b, value))
    return value if isinstance(value, Masked | Scalar) else as_array(b, value)


def as_strong(b: Builder, value: Value) -> ArrayValue | Scalar:
    """The operand as a function sees it that starts by making an array of it."""
    value = opened(scalars.present(b, value))
    if not isinstance(value, Scalar):
        return as_array(b, value)
    kinds = {SCALAR_KINDS[option] for option in value.types}
    if len(kinds) > 1:
        raise MixedTypes("the dtype of the result depends on which type a number has")
    return numpy_scalar(b.let(cast(value.expr, kinds.pop())))


def at_least_1d(b: Builder, value: Value) -> ArrayValue:
    array = as_strong(b, value)
    if isinstance(array, ArrayValue):
        return array
    return views.lazy_array(b, array.expr.kind, (ONE,), (0,), lambda _: array.expr)


def as_mask(b: Builder, where: Value, shape: Sequence[Expr]) -> ArrayValue:
    mask = at_least_1d(b, where)
    if mask.kind is not ScalarType.BOOL:
        raise NumpyForm(f"`where` is {mask.describe()}")
    return broadcast(b, mask, shape)


def promoted(operands: Sequence[ArrayValue | Masked | Scalar]) -> ScalarType:
    """The dtype that NumPy gives a mixture of these. Python's numbers adapt to the rest."""
    options = [o.types if isinstance(o, Scalar) else (kind_of(o).dtype.type,) for o in operands]
    dtypes = {
        np.result_type(*(types[k % len(types)](0) for types in options))
        for k in range(max(map(len, options)))
    }
    if len(dtypes) > 1:
        raise MixedTypes("the dtype of the result depends on which type a number has")
    return NUMPY_KINDS[dtypes.pop().type]


def require_equal(b: Builder, first: Expr, second: Expr) -> None:
    if first is second:
        return
    assumptions = b.assumptions
    is_equal = op("eq", assumptions.canonical(first), assumptions.canonical(second))
    if assumptions.sample(is_equal):
        assumptions.equate(first, second)
    else:
        b.replay_unless(is_equal, "the shapes of two arrays differ")


def _stretches(b: Builder, length: Expr, other: Expr) -> bool:
    """Whether an axis is taken to be of length one, and to stretch to meet the other."""
    if length == ONE:
        return True
    if b.assumptions.sample(length) != 1 or b.assumptions.sample(other) == 1:
        return False
    b.assumptions.equate(length, ONE)
    return True


def common_shape(b: Builder, operands: Sequence[ArrayValue]) -> tuple[Expr, ...]:
    shape: list[Expr] = [ONE] * max(operand.ndim for operand in operands)
    for operand in operands:
        for axis, length in enumerate(operand.shape, len(shape) - operand.ndim):
            if _stretches(b, shape[axis], length):
                shape[axis] = length
    return tuple(shape)


def broadcast(b: Builder, array: ArrayValue, shape: Sequence[Expr]) -> ArrayValue:
    added = len(shape) - array.ndim
    if added < 0:
        raise NumpyForm(f"it puts {array.describe()} where fewer dimensions are expected")
    axes = []
    for axis, length in enumerate(array.shape, added):
        if length != shape[axis] and _stretches(b, length, shape[axis]):
            axes.append(Axis(ZERO))
        else:
            require_equal(b, length, shape[axis])
            axes.append(Axis(ZERO, axis))
    if isinstance(array, LazyArray) and (added or Axis(ZERO) in axes):
        array = arrays.in_memory(b, array)  # or each element would be computed many times
    return views.rearranged(array, axes, shape)


def combine(
    b: Builder, kind: ScalarType, compute: Callable[..., Expr], operands: Sequence[Operand]
) -> ArrayValue | Masked:
    """The array of `compute` on the elements of the operands, of which some may be numbers."""
    masks = [operand.mask for operand in operands if isinstance(operand, Masked)]
    if (
        masks
        and not any(isinstance(o, ArrayValue) for o in operands)
        and len(set(map(recipe_of, masks))) == 1
    ):
        inner = combine(
            b, kind, compute, [o.source if isinstance(o, Masked) else o for o in operands]
        )
        assert isinstance(inner, ArrayValue)
        return Masked(inner, masks[0])
    gathered = [arrays.gather(b, o) if isinstance(o, Masked) else o for o in operands]
    shape = common_shape(b, [o for o in gathered if isinstance(o, ArrayValue)])
    sources = [
        broadcast(b, o, shape) if isinstance(o, ArrayValue) and o.shape != shape else o
        for o in gathered
    ]
    order = views.memory_order(*(o.ranks for o in sources if isinstance(o, ArrayValue)))
    span = b.span

    def at(indices: Indices) -> Expr:
        elements = [o if isinstance(o, Expr) else views.element(b, o, indices) for o in sources]
        with b.at_span(span):
            return compute(*elements)

    return views.lazy_array(b, kind, shape, views.ranks_of(order), at)


def kind_of(array: ArrayValue | Masked) -> ScalarType:
    return array.source.kind if isinstance(array, Masked) else array.kind


def _approximate_in_float32(b: Builder) -> None:
    """Among float64 digits, a last bit of float32 that is not NumPy's would look like an error.

    Outside a loop, little is lost by leaving the operation to NumPy, which vectorises it too.
    """
    if not b.loop_depth:
        if b.inference.widens_float32:
            raise ExactBits("its float32 result is widened, so it must have NumPy's last bit")
        b.has_approximate_float32 = True


def _watch_widening(b: Builder, source: ScalarType, target: ScalarType) -> None:
    if b.has_approximate_float32 and source is ScalarType.F32 and target is ScalarType.F64:
        b.inference.widens_float32 = True
        raise Retry


def _loop_for(
    ufunc: np.ufunc, operands: Sequence[ArrayValue | Masked | Scalar], output: int = 0
) -> ufuncs.Loop:
    options = [o.types if isinstance(o, Scalar) else (kind_of(o).dtype.type,) for o in operands]
    loops = {
        ufuncs.resolve(ufunc, [types[k % len(types)] for types in options], output)
        for k in range(max(map(len, options)))
    }
    if len(loops) > 1:
        raise MixedTypes("the dtype of the result depends on which type a number has")
    return loops.pop()


def _with_selections_ready(
    b: Builder, loop: ufuncs.Loop, operands: list[ArrayValue | Masked | Scalar]
) -> list[ArrayValue | Masked | Scalar]:
    """A selection is computed at the places that its mask leaves out too, unless it is gathered.

    That is too costly for a library's loop, unless it saves scattering the results again. There
    the operands count as one, so that they raise no floating-point flag.
    """
    if not any(isinstance(operand, Masked) for operand in operands):
        return operands
    if loop.calls_out(b, [o.expr if isinstance(o, Scalar) else None for o in operands]):
        if not syntactic_uses.is_assigned_to_items(b):
            return [arrays.gather(b, o) if isinstance(o, Masked) else o for o in operands]
    elif not (b.traps_fp and loop.result.is_inexact and loop.ufunc in _PARTIAL):
        return operands
    return [
        replace(o, source=_or_one(b, o.source, o.mask)) if isinstance(o, Masked) else o
        for o in operands
    ]


def _or_one(b: Builder, array: ArrayValue, mask: ArrayValue) -> ArrayValue:
    """The one is an input, or LLVM would move the next operation inside the choice."""
    given = b.inputs.converted(b.inputs.derive(int, 1, is_quick=True), 0, "one")
    one = b.let(cast(scalars.as_scalar(b, given).expr, array.kind))

    def choose(element: Expr, is_set: Expr) -> Expr:
        return b.let(select(op("ne", is_set, op("eq", one, 0)), element, one))

    return as_array(b, combine(b, array.kind, choose, [array, mask]))


def apply(b: Builder, ufunc: np.ufunc, values: Sequence[Value], output: int = 0) -> Value:
    """`output` says which of a ufunc's several results is wanted."""
    operands = [as_operand(b, value) for value in values]
    numbers = [operand for operand in operands if isinstance(operand, Scalar)]
    if len(numbers) == len(operands):
        return scalars.for_each_type(
            b, lambda *each: ufuncs.on_scalars(b, ufunc, *each, output=output), *numbers
        )
    loop = complex_arrays.vetted(b, _loop_for(ufunc, operands, output), operands)
    loop = loop_layouts.vetted(b, loop, operands)
    operands = _with_selections_ready(b, loop, operands)
    if loop.result is ScalarType.F32 and ufunc in ufuncs.APPROXIMATE and not b.exact:
        _approximate_in_float32(b)
    for operand, kind in zip(operands, loop.operands, strict=True):
        if not isinstance(operand, Scalar):
            _watch_widening(b, kind_of(operand), kind)

    def converted(position: int, number: Scalar) -> Expr:
        return scalars.for_each_type(
            b, lambda n: numpy_scalar(loop.convert(b, position, n)), number
        ).expr

    def compute(*elements: Expr) -> Expr:
        return loop.apply(b, *(loop.convert(b, k, numpy_scalar(e)) for k, e in enumerate(elements)))

    ready = [converted(k, o) if isinstance(o, Scalar) else o for k, o in enumerate(operands)]
    result = combine(b, loop.result, compute, ready)
    if isinstance(result, LazyArray):
        recipe = (ufunc, output, b.epoch, *map(recipe_of, operands))
        result = replace(result, recipe=recipe, is_magnitude=ufunc in (np.absolute, np.fabs))
    # An integer power can raise, and must do so now, whatever becomes of its elements.
    may_raise = ufunc is np.power and loop.result.is_integer and not numbers
    return arrays.in_memory(b, result) if may_raise else result


def converted(b: Builder, array: ArrayValue | Masked, kind: ScalarType) -> ArrayValue | Masked:
    if kind_of(array) is kind:
        return array
    _watch_widening(b, kind_of(array), kind)
    return combine(b, kind, lambda element: scalars.convert_element(b, element, kind), [array])


def filled(b: Builder, value: Value, like: ArrayValue) -> ArrayValue:
    """The value as it would be assigned to all of `like`: converted, and broadcast."""
    value = scalars.present(b, value)
    if isinstance(value, Scalar | ZeroDim):
        number = scalars.as_element(b, value, like.kind)
        return views.lazy_array(b, like.kind, like.shape, like.ranks, lambda _: number)
    array = as_array(b, value) if is_array(value) else lists.to_array(b, value, like.kind)
    result = converted(b, broadcast(b, array, like.shape), like.kind)
    assert isinstance(result, ArrayValue)
    return result


def require_same_kind(result: Value, kind: ScalarType) -> None:
    source = kind_of(result) if isinstance(result, ArrayValue | Masked) else None
    if source is None or not np.can_cast(source.dtype, kind.dtype, "same_kind"):
        raise NumpyForm(f"the result cannot be cast to {kind.value} in place")


def apply_into(b: Builder, ufunc: np.ufunc, values: Sequence[Value], out: View) -> View:
    operands = [as_operand(b, value) for value in values]
    result = apply(b, ufunc, operands)
    require_same_kind(result, out.kind)
    loop_layouts.require_apart(b, _loop_for(ufunc, operands), operands, out)
    complex_arrays.require_apart(b, ufunc, values, out)
    arrays.assign(b, out, filled(b, result, out))
    return out


def apply_where(
    b: Builder, ufunc: np.ufunc, values: Sequence[Value], out: View, where: Value
) -> View:
    """Where the mask is false the operands count as one, so that nothing there fails or warns."""
    mask = as_mask(b, where, out.shape)

    def harmless(operand: ArrayValue | Masked | Scalar) -> Value:
        if isinstance(operand, Scalar):
            return operand
        if kind_of(operand).is_complex:
            raise NumpyForm("`where` is not compiled for complex numbers")
        return _or_one(b, broadcast(b, arrays.in_memory(b, operand), out.shape), mask)

    operands = [as_operand(b, arrays.materialise(b, value)) for value in values]
    loop_layouts.require_apart(b, _loop_for(ufunc, operands), operands, out)
    result = apply(b, ufunc, list(map(harmless, operands)))
    require_same_kind(result, out.kind)
    arrays.assign(b, out, filled(b, result, out), mask)
    return out
