"""Complex arithmetic, bit for bit as in CPython, NumPy's scalars and NumPy's arrays.

All three use the textbook formulas, but each rounds in its own places, and a C compiler may fuse a
product with a sum. So each formula is tried against the real thing, once, before it is relied on.
"""

from __future__ import annotations

import cmath
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache
from typing import Any, TypeVar

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import constant, is_infinite, is_nan, op, parts_of, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Builder

T = TypeVar("T")
_ORDINARY = [complex(math.tan(k), math.tan(k * k + 0.5)) for k in range(1, 25)]
_SPECIAL = [complex(*parts) for parts in itertools.product((-0.0, 0.0, 1.5, math.inf), repeat=2)]


def require_known(b: Builder, is_as_known: Callable[[], bool]) -> None:
    if b.exact and not is_as_known():
        b.refuse_if_exact("complex arithmetic, which is rounded in another way on this machine")


def by_squaring(multiply: Callable[[T, T], T], one: T, base: T, exponent: int) -> T:
    """From the lowest bit up, as CPython goes. Even a product by one can change a zero's sign."""
    result = one
    for bit in range(exponent.bit_length()):
        base = multiply(base, base) if bit else base
        result = multiply(result, base) if exponent >> bit & 1 else result
    return result


def scalar_power(b: Builder, z: Expr, exponent: int) -> Expr:
    """NumPy's, for a small exponent."""
    one = constant(z.kind, 1)
    if exponent == 0:
        return one
    power = _as_numpy_raises(lambda p, q: b.op("mul", p, q), one, z, exponent)
    return b.let(select(op("eq", z, 0), constant(z.kind, 0), power))


def _as_numpy_raises(multiply: Callable[[T, T], T], one: T, z: T, exponent: int) -> T:
    if exponent > 3:
        return by_squaring(multiply, one, z, exponent)
    return z if exponent == 1 else multiply(z, _as_numpy_raises(multiply, one, z, exponent - 1))


def quotient(b: Builder, x: Expr, y: Expr) -> Expr:
    """NumPy's form of Smith's method, which multiplies by a reciprocal where CPython divides."""
    (p, q), (r, s) = parts_of(x), parts_of(y)
    is_flat, is_zero = op("le", op("abs", s), op("abs", r)), op("eq", y, 0)

    def either(if_flat: Expr, otherwise: Expr) -> Expr:
        return b.let(select(is_flat, if_flat, otherwise))

    large, small, first, second = either(r, s), either(s, r), either(p, q), either(q, p)
    ratio = b.op("div", small, b.let(select(is_zero, constant(r.kind, 1), large)))
    divisor = select(is_zero, constant(r.kind, 0), b.op("add", large, b.op("mul", small, ratio)))
    scale, turned = b.op("div", 1, b.let(divisor)), b.op("mul", first, ratio)
    real = b.op("add", first, b.op("mul", second, ratio))
    imaginary = b.op("sub", either(second, turned), either(turned, second))
    parts = (select(is_zero, p, real), select(is_zero, q, imaginary))
    return b.op("complex", *(b.op("mul", b.let(part), scale) for part in parts))


def array_product(b: Builder, x: Expr, y: Expr) -> Expr:
    """The product as in NumPy's vector loop. If that is fused, the order of the factors matters."""
    if not _are_arrays_fused():
        return b.op("mul", x, y)
    (p, q), (r, s) = parts_of(x), parts_of(y)
    real = b.op("fma", p, r, op("neg", b.op("mul", q, s)))
    return b.op("complex", real, b.op("fma", p, s, b.op("mul", q, r)))


def array_modulus(b: Builder, z: Expr) -> Expr:
    """The modulus as in NumPy's vector loop, which does not call `hypot`."""
    p, q = (b.op("abs", part) for part in parts_of(z))
    is_flat = op("lt", q, p)
    large, small = b.let(select(is_flat, p, q)), b.let(select(is_flat, q, p))
    is_plain = op("and", op("lt", 0, large), op("lt", small, math.inf))
    divisor = b.let(select(is_plain, large, constant(p.kind, 1)))
    ratio = b.op("div", small, divisor)
    square = (
        b.op("fma", ratio, ratio, 1)
        if _are_arrays_fused()
        else b.op("add", b.op("mul", ratio, ratio), 1)
    )
    size = b.op("mul", b.op("sqrt", square), large)
    is_endless = op("and", is_nan(size), is_infinite(z))
    return b.let(select(is_endless, constant(p.kind, math.inf), size))


@cache
def is_python_as_known() -> bool:
    """Python 3.14, for one, has other rules for infinities and for a real operand."""

    def divided(x: complex, y: complex) -> complex:
        first, second, divisor = _smith(x, y)
        return complex(first / divisor, second / divisor)

    numbers: list[Any] = [*_ORDINARY[:8], *_SPECIAL, -0.0, 2.5]
    pairs = [(x, y) for x in numbers for y in numbers if complex in (type(x), type(y))]
    return _agree(
        [
            *((x * y, _product(x, y)) for x, y in pairs),
            *((x + y, complex(x.real + y.real, x.imag + y.imag)) for x, y in pairs),
            *((x / y, divided(x, y)) for x, y in pairs if y),
            *((z**n, by_squaring(_product, 1 + 0j, z, n)) for z in _ORDINARY for n in (2, 3, 7)),
            *((z**2, by_squaring(_product, 1 + 0j, z, 2)) for z in _SPECIAL if cmath.isfinite(z)),
        ]
    )


@cache
def are_scalars_as_known() -> bool:
    """NumPy's operators on scalars, and its division of arrays."""
    found: list[tuple[Any, Any]] = []
    for kind in (ScalarType.C64, ScalarType.C128):
        numbers = np.array(_ORDINARY, kind.dtype)
        one, quotients = kind.dtype.type(1), numbers / numbers[::-1]
        for x, y, in_array in zip(numbers, numbers[::-1], quotients, strict=True):
            first, second, divisor = _smith(x, y)
            scaled = complex(first * (1 / divisor), second * (1 / divisor))
            found += [(x * y, _product(x, y)), (x / y, scaled), (in_array, scaled)]
            found += [(x**n, _as_numpy_raises(_product, one, x, n)) for n in (2, 3, 7)]
            found.append((abs(x), np.hypot(x.real, x.imag)))
    return _agree(found)


def are_arrays_as_known() -> bool:
    return _are_arrays_fused() is not None


@cache
def _are_arrays_fused() -> bool | None:
    def fused(x: Any, y: Any, z: Any) -> Any:
        return type(x)(Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)))

    def results(multiply_add: Callable[[Any, Any, Any], Any]) -> Iterable[tuple[Any, Any]]:
        for kind in (ScalarType.C64, ScalarType.C128):
            z = np.array(_ORDINARY, kind.dtype)
            for other, products in ((np.roll(z, 1), z * np.roll(z, 1)), (z, np.square(z))):
                for x, y, got in zip(z, other, products, strict=True):
                    real = multiply_add(x.real, y.real, -(x.imag * y.imag))
                    yield got, complex(real, multiply_add(x.real, y.imag, x.imag * y.real))
            for x, got in zip(z, np.abs(z), strict=True):
                small, large = sorted((abs(x.real), abs(x.imag)))
                yield got, np.sqrt(multiply_add(small / large, small / large, 1)) * large

    if _agree(results(fused)):
        return True
    return False if _agree(results(lambda x, y, z: x * y + z)) else None


@cache
def is_polar_as_known() -> bool:
    """Whether complex exponentials are made of the C library's `exp`, `cos` and `sin`."""
    numbers = [complex(math.sin(k) * 5, math.tan(k)) for k in range(200)]
    sizes = [math.exp(z.real) for z in numbers]
    wanted = [
        complex(size * math.cos(z.imag), size * math.sin(z.imag))
        for size, z in zip(sizes, numbers, strict=True)
    ]
    rectangular = map(cmath.rect, sizes, map(operator.attrgetter("imag"), numbers))
    found = [*map(cmath.exp, numbers), *np.exp(numbers), *rectangular]
    return _agree(zip(found, wanted * 3, strict=True))


def _product(x: Any, y: Any) -> Any:
    product = complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
    return type(x)(product) if isinstance(x, np.generic) else product


def _smith(x: Any, y: Any) -> tuple[Any, Any, Any]:
    """The parts of a quotient, and what they have yet to be divided by."""
    if abs(y.real) >= abs(y.imag):
        ratio = y.imag / y.real
        return x.real + x.imag * ratio, x.imag - x.real * ratio, y.real + y.imag * ratio
    ratio = y.real / y.imag
    return x.real * ratio + x.imag, x.imag * ratio - x.real, y.real * ratio + y.imag


def _agree(pairs: Iterable[tuple[Any, Any]]) -> bool:
    # Unlike `==`, the text tells zeros apart and takes one NaN for another.
    return all(repr(complex(one)) == repr(complex(other)) for one, other in pairs)
