"""An assumption becomes a guard, so it may mention only the inputs."""

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same
from tests.support.lowering import floats, lower


def shifted_products(a, b):
    c = a * b
    for k in range(2):
        c[k:] += a[k:] * b[k:]
    return c


def shifted_rows(a, b):
    c = a + b
    for k in range(3):
        c[: len(c) - k] -= a[k:] * b[k:]
    return c


@pytest.mark.parametrize("function", [shifted_products, shifted_rows])
@pytest.mark.parametrize("shape", [(1000,), (30, 20)])
def test_equal_lengths_may_be_sliced_by_a_loop_variable(function, shape):
    program = lower(function, floats(*shape), floats(*shape))
    assert all(v.role == "input" for each in program.assumptions for v in each.variables)
    assert_same(function, lambda: (floats(*shape), np.sqrt(floats(*shape))), expect="compiled")


def both_sides(a, b):
    for side in range(2):
        b[side : side - 1 or None] += a[1 - side or None : -side or None]
        b[: side - 1 or None : -1] *= 2


def test_a_slices_bound_may_be_none_in_some_iterations():
    assert_native(both_sides, lambda: (floats(), floats()))
