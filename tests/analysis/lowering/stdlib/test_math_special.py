"""The functions that CPython computes itself keep their bits, and leave extremes to CPython."""

import cmath
import math

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same


def reals(count=3000):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=count) * 10.0 ** rng.integers(-6, 3, count)
    return [*numbers.clip(-170.5, 170.5).tolist(), *map(float, range(1, 40)), -2.5, 0.25]


def on_reals(numbers):
    return [
        (
            *(math.gamma(x), math.lgamma(x), math.lgamma(x * x), math.remainder(x, 0.5)),
            *(math.ldexp(x, int(x) * 5 - 900), math.nextafter(x, 1.0), math.ulp(x), *math.frexp(x)),
        )
        for x in numbers
    ]


def test_math():
    assert_native(on_reals, lambda: (reals(),))


def on_complex(numbers):
    return [
        (
            *(cmath.sqrt(z), cmath.log(z + 5), cmath.log(z - 5, 3), cmath.log10(z + 1e-3)),
            *(cmath.sin(z), cmath.cos(z), cmath.tan(z), cmath.sinh(z), cmath.cosh(z)),
            *(cmath.tanh(z), cmath.asin(z), cmath.acos(z), cmath.atan(z), cmath.asinh(z)),
            *(cmath.acosh(z), cmath.atanh(z), *cmath.polar(z), cmath.isclose(z, z + 1e-9)),
            *(z**0.5, (z + 7) ** -3, 2 ** (z / 9), (z + 7) ** (z / 99), z**11, cmath.isinf(z)),
        )
        for z in numbers
    ]


def test_cmath_and_powers():
    parts = [-2.0, -0.0, 0.0, 0.5, 3.0]
    on_axes = [complex(x, y) for x in parts for y in parts]
    assert_native(on_complex, lambda: ([*map(complex, reals(900), reals(1000)[7:]), *on_axes],))


def at_extremes(numbers):
    return [(math.lgamma(x), math.gamma(x), cmath.log(x), complex(x) ** -1.5) for x in numbers]


@pytest.mark.parametrize("x", [0.0, -3.0, 200.0, 1e-300, math.inf, math.nan])
def test_extremes_and_errors(x):
    assert_same(at_extremes, lambda: ([1.5, 2.5, x],), expect="same")
