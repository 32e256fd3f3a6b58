"""The sum of one run of `np.einsum`'s innermost loop, in exactly NumPy's order.

Contiguous runs of one or two operands go through the lanes of a 128-bit vector, four vectors at a
time. Any other run is added up one product after another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import ZERO, constant, integer, minus, op, plus, select, times
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import numpy_scalar

_VECTOR_BYTES, _UNROLLED = 16, 4
_LONGEST_WRITTEN_OUT = 16

_T = TypeVar("_T")
_Add = Callable[[_T, _T], _T]


def _with_block(added: _Add[_T], lanes: list[_T], block: Sequence[_T], in_pairs: bool) -> list[_T]:
    """The lanes after four vectors: of a lone operand added in pairs, of products last to first."""
    columns = [block[lane :: len(lanes)] for lane in range(len(lanes))]
    addends = [[_in_a_tree(added, each)] if in_pairs else each[::-1] for each in columns]
    return [reduce(added, each, lane) for each, lane in zip(addends, lanes, strict=True)]


def _in_a_tree(added: _Add[_T], numbers: Sequence[_T]) -> _T:
    while len(numbers) > 1:
        numbers = list(map(added, numbers[::2], numbers[1::2]))
    return numbers[0]


def _written_out(added: _Add[_T], lanes: list[_T], terms: Sequence[_T], in_pairs: bool) -> _T:
    size = len(lanes) * _UNROLLED
    whole = len(terms) // size * size
    for start in range(0, whole, size):
        lanes = _with_block(added, lanes, terms[start : start + size], in_pairs)
    rests = (terms[whole + lane :: len(lanes)] for lane in range(len(lanes)))
    return _in_a_tree(added, [reduce(added, *pair) for pair in zip(rests, lanes, strict=True)])


@cache
def is_as_known() -> bool:
    """Whether this NumPy has vectors of that size, and rounds each product before it adds it."""

    def holds(dtype: type[np.floating[Any]]) -> bool:
        x, y = np.tan(np.arange(2 * 6 * 43.0)).astype(dtype).reshape(2, 6, 43)
        zero, zeros = dtype(0), [dtype(0)] * (_VECTOR_BYTES // x.itemsize)
        sums = [_written_out(add, zeros, list(row), True) for row in x]
        dots = [_written_out(add, zeros, list(row), False) for row in x * y]
        pairs = (
            (np.einsum("ij->i", x), sums),
            (np.einsum("ij,i->i", x, y[:, 0]), y[:, 0] * sums),
            (np.einsum("ij,ij->i", x, y), dots),
            (np.einsum("j,j", x[0], y[0]), dots[0]),
            (np.einsum("ij,ij->j", x, y), reduce(add, x * y, zero)),
            (np.einsum("ij,i->j", x, y[:, 0]), reduce(add, x * y[:, :1], zero)),
            (np.einsum("ij,ij->i", x[:, ::2], y[:, ::2]), reduce(add, (x * y).T[::2], zero)),
            (np.einsum("ij,ij,ij->i", x, y, x), reduce(add, (x * y * x).T, zero)),
        )
        return all(np.array_equal(*pair) for pair in pairs)

    return holds(np.float64) and holds(np.float32)


def _has_stride(b: Builder, view: View, along: int, stride: int) -> bool:
    found = b.assumptions.canonical(views.flattened(view).strides[along])
    return views.expect(b, op("eq", found, stride), False)


def is_contiguous(b: Builder, view: View, along: int) -> bool:
    return _has_stride(b, view, along, view.kind.size)


def total(b: Builder, factors: Sequence[View], fixed: Indices, along: int) -> Expr:
    """The sum of the products along one axis, at `fixed` indices of the others."""
    kind, count = factors[0].kind, b.assumptions.canonical(factors[0].shape[along])

    def term(operands: Sequence[View], k: Expr) -> Expr:
        indices = [*fixed[:along], k, *fixed[along + 1 :]]
        return reduce(partial(b.op, "mul"), [views.element(b, each, indices) for each in operands])

    moving = [each for each in factors if not _has_stride(b, each, along, 0)]
    if len(factors) > 2 or not moving or not all(is_contiguous(b, f, along) for f in moving):
        (found,) = _repeated(
            b, count, [constant(kind, 0)], lambda k, x: [b.op("add", x[0], term(factors, k))]
        )
        return found
    found = _in_lanes(b, kind, count, partial(term, moving), in_pairs=len(moving) == 1)
    still = [each for each in factors if each not in moving]
    return b.op("mul", term(still, ZERO), found) if still else found


def _repeated(
    b: Builder, count: Expr, first: list[Expr], step: Callable[[Expr, list[Expr]], list[Expr]]
) -> list[Expr]:
    keys = [b.hidden_key("lane", numpy_scalar(each)) for each in first]

    def now() -> list[Expr]:
        return [scalars.as_scalar(b, b.env[key]).expr for key in keys]

    def visit(indices: Indices) -> None:
        b.env.update(zip(keys, map(numpy_scalar, step(indices[0], now())), strict=True))

    arrays.each_index(b, [count], [0], visit, keys)
    return now()


def _in_lanes(
    b: Builder, kind: ScalarType, count: Expr, term: Callable[[Expr], Expr], *, in_pairs: bool
) -> Expr:
    zero, width = constant(kind, 0), _VECTOR_BYTES // kind.size
    added, size = partial(b.op, "add"), width * _UNROLLED
    lanes: list[Expr] = [zero] * width
    if isinstance(count, Const) and count.value <= _LONGEST_WRITTEN_OUT:
        return _written_out(added, lanes, [term(integer(k)) for k in range(count.value)], in_pairs)

    def block(number: Expr, lanes: list[Expr]) -> list[Expr]:
        terms = [term(plus(times(number, size), k)) for k in range(size)]
        return _with_block(added, lanes, terms, in_pairs)

    blocks = b.op("floordiv", count, size)
    lanes, done = _repeated(b, blocks, lanes, block), times(blocks, size)

    def vector(number: Expr, lanes: list[Expr]) -> list[Expr]:
        places = [plus(done, times(number, width), k) for k in range(width)]
        terms = [term(op("min", place, minus(count, 1))) for place in places]
        kept = (select(op("lt", p, count), t, zero) for p, t in zip(places, terms, strict=True))
        return list(map(added, lanes, map(b.let, kept)))

    vectors = b.op("floordiv", plus(minus(count, done), width - 1), width)
    return _in_a_tree(added, _repeated(b, vectors, lanes, vector))
