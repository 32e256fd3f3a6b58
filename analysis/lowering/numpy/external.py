"""Lowering of calls to the inner loops of ufuncs and gufuncs. The very loop gives the very bits."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.fp_errors import CAN_READ_FLAGS
from autopar.analysis.host import inner_loops, loop_self_check
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import (
    ONE,
    TRUE,
    ZERO,
    cast,
    constant,
    integer,
    linear_terms,
    minus,
    op,
    plus,
    times,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, fp_checks, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, LazyArray, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import ExactBits, LeftToLibrary, NumpyForm
from autopar.analysis.lowering.core.signals import Retry

# In simple instructions.
_COSTS = {row.numpy: row.cost for row in TABLE.values() if row.in_libm}
_UFUNC_COST, _SPECIAL_COST, _GUFUNC_COST = 40, 150, 200
_BLOCK = 32  # of a stack's items, in one call
# SciPy's loops that may warn or raise, for which they take the GIL: some of Boost's distributions,
# and those that truncate a float where they want an integer.
_MAY_USE_PYTHON = ("_", "nc", "chndtr", "chdtriv", "stdtr", "fdtr", "pdtrik", "sph_harm")
_TRUNCATING = ("bdtr", "expn", "kn", "nbdtr", "pdtri", "smirnov", "yn")


class Operand(NamedTuple):
    """Of a gufunc. `core` has a letter for each of its last axes; the others are looped over.

    A kind stands for a result that is one number.
    """

    value: View | Expr | ScalarType
    core: str = ""


def symbol_for(b: Builder, ufunc: np.ufunc, kinds: Sequence[ScalarType]) -> str:
    if b.inputs.has_device_arrays:
        raise LeftToLibrary(f"`{ufunc.__name__}` is left to CuPy")
    symbol = inner_loops.symbol_of(ufunc, [kind.dtype for kind in kinds])
    if not (symbol and CAN_READ_FLAGS):
        raise NumpyForm(f"the inner loop of `{ufunc.__name__}` cannot be called")
    if inner_loops.library_of(ufunc) == "special":
        _require_quiet(b, ufunc, kinds)
    return symbol


def _require_quiet(b: Builder, ufunc: np.ufunc, kinds: Sequence[ScalarType]) -> None:
    name, version = ufunc.__name__, sys.modules["scipy"].__version__
    has_integer_loop = any("l" in types or "i" in types for types in ufunc.types)
    truncates = name.startswith(_TRUNCATING) and has_integer_loop
    if name.startswith(_MAY_USE_PYTHON) or (truncates and not any(k.is_integer for k in kinds)):
        raise NumpyForm(f"the inner loop of `{name}` may call back into Python")
    is_quiet = inner_loops.is_special_quiet(version)
    b.inputs.guard(f"{b.inputs.call_source(inner_loops.is_special_quiet, version)} is {is_quiet}")
    if not is_quiet:
        raise NumpyForm("scipy.special.errstate asks for errors to be reported")


def require_known(is_as_known: bool, what: str) -> None:
    if not is_as_known:
        raise ExactBits(f"this NumPy computes {what} in a way that is not known")


def on_numbers(
    b: Builder,
    ufunc: np.ufunc,
    operands: Sequence[Expr],
    kinds: Sequence[ScalarType],
    directions: Mapping[int, int],
) -> tuple[Expr, ...]:
    """Results of these kinds. `directions` has the signs of strides that are not forward."""
    every = [*(operand.kind for operand in operands), *kinds]
    symbol, name = symbol_for(b, ufunc, every), ufunc.__name__
    dtypes = tuple(kind.dtype for kind in every)
    require_known(loop_self_check.is_elementwise(symbol, ufunc, dtypes), f"`{name}`")
    if ufunc is np.power and every[0].is_float:
        require_known(loop_self_check.are_powers_as_known(symbol, dtypes[0]), "powers")
    is_special = inner_loops.library_of(ufunc) == "special"
    call = ir.ExternalCall(
        symbol=symbol,
        inputs=tuple(operands),
        results=tuple(Var(name, kind) for kind in kinds),
        lengths=(ONE,),
        steps=tuple(integer(kind.size * directions.get(k, 1)) for k, kind in enumerate(every)),
        status=Var("status", ScalarType.I64),
        cursor=Var("cursor", ScalarType.I64),
        cost=_SPECIAL_COST if is_special else _COSTS.get(name, _UFUNC_COST),
        is_alone=TRUE,
        span=b.span,
    )
    b.emit(call)
    fp_checks.watch_status(b, call.status, name)
    return call.results


def can_sum(b: Builder, kind: ScalarType) -> bool:
    symbol = inner_loops.symbol_of(np.add, [kind.dtype] * 3)
    is_local = CAN_READ_FLAGS and not (b.inputs.takes_device_arrays or b.is_remote)
    return bool(symbol and is_local and loop_self_check.is_sum_as_known(symbol, kind.dtype))


def summed(b: Builder, line: View) -> Expr:
    """What `np.sum` gives for a vector."""
    terms, total = views.flattened(line), Var("total", line.kind)
    call = ir.ExternalCall(
        symbol=symbol_for(b, np.add, [line.kind] * 3),
        inputs=(constant(line.kind, 0), terms),
        results=(total,),
        lengths=terms.shape,
        steps=(ZERO, *terms.strides, ZERO),
        status=Var("status", ScalarType.I64),
        cursor=Var("cursor", ScalarType.I64),
        sections=(_section(line),),
        cost=_UFUNC_COST,
        extents=terms.shape,
        accumulates=True,
        is_alone=TRUE,
        span=b.span,
    )
    b.emit(call)
    fp_checks.watch_status(b, call.status)
    return total


def as_numpy_has_it(b: Builder, array: ArrayValue) -> View:
    """The array in memory, with the strides that it has in NumPy, on which BLAS's bits depend."""
    if isinstance(array, LazyArray) and array.is_part and b.exact and array.kind.is_inexact:
        if b.inference.eager:
            raise ExactBits(f"the strides of {array.describe()} are not known")
        b.inference.eager = True
        raise Retry
    view = arrays.in_memory(b, array)
    if view.base.owner not in b.inputs.allocated:
        for part in (cast(view.base.data, ScalarType.I64), *view.base.strides):
            if not _is_a_multiple(part, view.kind.part.size):
                is_aligned = op("eq", op("and", part, view.kind.part.size - 1), 0)
                views.insist(b, is_aligned, "an array is not aligned")
    return view


def _is_a_multiple(number: Expr, size: int) -> bool:
    terms, offset = linear_terms(number)
    return not any(n % size for n in (offset, *(factor for _, factor in terms)))


def on_arrays(
    b: Builder,
    ufunc: np.ufunc,
    operands: Sequence[Operand],
    watch: Callable[[Expr], None],
    *,
    extents: Sequence[Expr],
    is_alone: Expr = TRUE,
) -> tuple[Expr, ...]:
    """Runs a gufunc, whose outputs must be new, and gives those results that are numbers.

    The arrays have the same outer shape. `watch` checks the status.
    """
    first, core = operands[0]
    assert isinstance(first, View)
    outer = first.shape[: first.ndim - len(core)]
    if not outer:
        return _call(b, ufunc, operands, None, watch, extents, is_alone)

    # Each block of a stack has outputs of its own, so that the blocks are a parallel loop.
    def visit(indices: Indices) -> None:
        start = times(indices[-1], _BLOCK)
        count = op("min", minus(outer[-1], start), _BLOCK)
        parts = [
            Operand(_part(v, indices[:-1], start, count) if isinstance(v, View) else v, core)
            for v, core in operands
        ]
        targets = [v for v, _ in parts[ufunc.nin :] if isinstance(v, View)]
        made = [arrays.allocate(b, v.kind, v.shape, views.memory_order(v.ranks)) for v in targets]
        outputs = map(Operand, made, (core for _, core in parts[ufunc.nin :]))
        _call(b, ufunc, [*parts[: ufunc.nin], *outputs], count, watch, extents, is_alone)
        for target, block in zip(targets, made, strict=True):
            arrays.fill(b, target, partial(views.element, b, block))

    blocks = op("floordiv", plus(outer[-1], _BLOCK - 1), _BLOCK)
    arrays.each_index(b, (*outer[:-1], blocks), range(len(outer)), visit)
    return ()


def _call(
    b: Builder,
    ufunc: np.ufunc,
    operands: Sequence[Operand],
    count: Expr | None,
    watch: Callable[[Expr], None],
    extents: Sequence[Expr],
    is_alone: Expr,
) -> tuple[Expr, ...]:
    """With a `count`, each array has one outer axis of that length."""
    lengths: dict[str, Expr] = {}
    flat = [views.flattened(v) if isinstance(v, View) else v for v, _ in operands]
    along, within = list[Expr](), list[Expr]()
    for each, (_, core) in zip(flat, operands, strict=True):
        strides = each.strides if isinstance(each, ir.Array) else (ZERO,) * (1 + len(core))
        along.append(strides[0] if count else ZERO)
        within += strides[len(strides) - len(core) :]
        if isinstance(each, ir.Array) and core:
            lengths.update(zip(core, each.shape[-len(core) :], strict=True))
    call = ir.ExternalCall(
        symbol=symbol_for(b, ufunc, [v if isinstance(v, ScalarType) else v.kind for v in flat]),
        inputs=tuple(v for v in flat[: ufunc.nin] if not isinstance(v, ScalarType)),
        outputs=tuple(v for v in flat[ufunc.nin :] if isinstance(v, ir.Array)),
        results=tuple(Var(ufunc.__name__, v) for v in flat if isinstance(v, ScalarType)),
        lengths=(count or ONE, *lengths.values()),
        steps=(*along, *within),
        status=Var("status", ScalarType.I64),
        cursor=Var("cursor", ScalarType.I64),
        sections=tuple(_section(v) for v, _ in operands[: ufunc.nin] if isinstance(v, View)),
        cost=_GUFUNC_COST,
        extents=(count or ONE, *extents),
        is_alone=is_alone,
        span=b.span,
    )
    b.emit(call)
    watch(call.status)
    return call.results


def _part(view: View, indices: Indices, start: Expr, count: Expr) -> View:
    shape = (count, *view.shape[len(indices) + 1 :])
    axes = [*map(Axis, indices), Axis(start, 0), *(Axis(ZERO, k) for k in range(1, len(shape)))]
    part = views.rearranged(view, axes, shape)
    assert isinstance(part, View)
    return part


def _section(view: View) -> tuple[ir.Array, tuple[Expr, ...]]:
    return view.base, tuple(a.offset if a.source is None else integer(-1) for a in view.axes)
