"""`math.hypot` and `math.dist` by CPython's algorithm: a compensated sum of scaled squares.

One step of Newton's method then corrects the root. Python 3.12 keeps the errors in another way.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import reduce

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import constant, negate, op, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import control, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import python_float

_SPLITTER = 2.0**27 + 1
_ZERO, _ONE = constant(ScalarType.F64, 0), constant(ScalarType.F64, 1)
# The total, which starts at one so that it is the greater of any two terms, and its errors.
_State = tuple[Expr, ...]
_EMPTY: _State = (_ONE, _ZERO, _ZERO, _ZERO)


def halves(b: Builder, x: Expr) -> tuple[Expr, Expr]:
    """Two floats that add up to it, each with so few bits that their products are exact."""
    scaled = b.op("mul", x, _SPLITTER)
    high = b.op("sub", scaled, b.op("sub", scaled, x))
    return high, b.op("sub", x, high)


def norm(b: Builder, coordinates: Sequence[Expr]) -> Expr:
    sizes = [b.op("abs", x) for x in coordinates]
    if len(sizes) < 2:
        return sizes[0] if sizes else _ZERO
    if len(sizes) == 2 and not b.exact:
        return b.op("hypot", *coordinates)
    largest = reduce(lambda most, size: _greater(b, most, size), sizes)
    scale, state = _scale_for(b, largest), _EMPTY
    for size in sizes:
        state = _with_square(b, state, b.op("mul", size, scale), "add")
    return _root(b, state, largest, scale)


def long_norm(b: Builder, count: Expr, coordinate: Callable[[Expr], Expr]) -> Expr:
    def fold(start: _State, step: Callable[[_State, Expr], _State]) -> _State:
        keys = [b.hidden_key("norm", python_float(x)) for x in start]

        def state() -> _State:
            return tuple(scalars.as_float(b, b.env[key]) for key in keys)

        def visit(k: Expr) -> None:
            latest = step(state(), b.op("abs", coordinate(k)))
            b.env.update(zip(keys, map(python_float, latest), strict=True))

        control.loop(b, count, keys, visit, from_numpy=True)
        return state()

    (largest,) = fold((_ZERO,), lambda state, size: (_greater(b, state[0], size),))
    scale = _scale_for(b, largest)
    total = fold(
        _EMPTY, lambda state, size: _with_square(b, state, b.op("mul", size, scale), "add")
    )
    return _root(b, total, largest, scale)


def _greater(b: Builder, most: Expr, size: Expr) -> Expr:
    """NaN loses, since an infinite coordinate makes the norm infinite even beside one."""
    return b.let(select(op("or", op("lt", most, size), op("ne", most, most)), size, most))


def _scale_for(b: Builder, largest: Expr) -> Expr:
    """The power of two that brings it to between a half and one."""
    least = sys.float_info.min
    is_tiny = op("lt", largest, least)
    if b.exact:
        b.replay_unless(op("or", negate(is_tiny), op("eq", largest, 0)), "a distance is subnormal")
    power = select(is_tiny, constant(ScalarType.F64, least), b.op("binade", largest))
    return b.op("div", 0.5, b.let(power))


def _with_square(b: Builder, state: _State, x: Expr, action: str) -> _State:
    """Adds or subtracts the square of x."""
    total, *errors = state

    def note(which: int, error: Expr) -> None:
        errors[which] = b.op("add", errors[which], error)

    def signed(term: Expr) -> Expr:
        return term if action == "add" else b.op("neg", term)

    def add(which: int, term: Expr) -> None:
        nonlocal total
        before, total = total, b.op("add", total, signed(term))
        note(which, b.op("add", b.op("sub", before, total), signed(term)))

    high, low = halves(b, x)
    first, last = b.op("mul", high, high), b.op("mul", low, low)
    middle = b.op("mul", b.op("mul", 2, high), low)
    if sys.version_info >= (3, 12):
        square = b.op("mul", x, x)
        note(0, signed(b.op("add", b.op("add", b.op("sub", first, square), middle), last)))
        add(1, square)
    else:
        add(0, first)
        add(1, middle)
        note(2, last) if action == "add" else add(2, last)
    return total, *errors


def _root(b: Builder, state: _State, largest: Expr, scale: Expr) -> Expr:
    def value(total: Expr, *errors: Expr) -> Expr:
        return b.op("add", b.op("sub", total, 1), reduce(lambda x, y: b.op("add", x, y), errors))

    root = b.op("sqrt", value(*state))
    residual = value(*_with_square(b, state, root, "sub"))
    slope = b.let(select(op("eq", root, 0), _ONE, b.op("mul", 2, root)))
    size = b.op("div", b.op("add", root, b.op("div", residual, slope)), scale)
    return b.let(select(op("eq", largest, math.inf), largest, size))
