"""Assignment to globals."""

import sys

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_same, kernel_calls

this = sys.modules[__name__]
calls = clock = limit = field = spare = best = index = None


def fresh_globals():
    for name in ("late", "later"):
        vars(this).pop(name, None)
    vars(this).update(calls=0, clock=0, limit=5, best=None, index=None)
    vars(this).update(field=np.arange(9.0), spare=np.zeros(9))
    return np.arange(1.0, 21.0)


def state():
    wanted = ("calls", "clock", "limit", "field", "spare", "best", "index", "late", "later")
    return repr([(name, value) for name, value in vars(this).items() if name in wanted])


def relax(rate):
    global field, spare, clock
    spare[1:-1] = field[1:-1] + rate * (field[2:] + field[:-2])
    field, spare = spare, field
    field *= 0.5
    clock += rate


def count(x):
    global calls, best
    calls += 1
    if best is None or x > best:
        best = x
    return calls


def depth(n):
    global calls
    calls += 1
    return 0 if n < 2 else depth(n - 1) + depth(n - 2) + 1


def in_helpers(xs):
    total = 0
    for x in xs:
        total += calls + clock
        relax(0.25)
        total += count(x % 7) + this.calls
        this.calls += 2
    return total + depth(6)


def in_place(xs):
    global calls, index, field, late, later
    for index in range(len(xs)):
        calls += index
        field = field + xs[index]
        if index > 3:
            late = index
        if index > 1:
            later = 0.5
    return field


def widen():
    global limit, calls
    limit += calls < 7
    calls += 1


def moving_bounds(xs):
    global calls
    i = 0
    while i < limit:
        widen()
        i += 1
    while calls < 40:
        widen()
        calls += 1
    return i


def failing(xs):
    for i in range(30):
        count(float(i))
        xs[i] = calls


def through_the_dict(xs, names=globals()):  # noqa: B008
    total = 0
    for x in xs:
        count(x)
        total += names["calls"]
    return total


@pytest.mark.parametrize("fn", [in_helpers, in_place, moving_bounds, failing, through_the_dict])
def test_the_globals_end_as_in_cpython(fn):
    states = []

    def make_args():
        states.append(state())
        return (fresh_globals(),)

    if fn in (failing, through_the_dict):
        assert_same(fn, make_args, expect="same")
    else:
        assert_native(fn, make_args)
    assert states[1] == states[2] == state()


def test_numba_keeps_the_value_that_it_compiled_in():
    numba = pytest.importorskip("numba")
    fresh_globals()
    frozen = numba.njit(lambda: limit)

    def raising(n):
        global limit
        total = 0
        for _ in range(n):
            limit += 1
            total += frozen()
        return total

    assert frozen() == 5
    assert autopar(parallel="always")(raising)(4) == 20


def scale(times):
    global field
    for _ in range(times):
        field *= 2


def test_an_update_in_place_keeps_the_array():
    fresh_globals()
    before, decorated = field, autopar(parallel="always")(scale)
    decorated(3)
    assert field is before
    assert (field[1], kernel_calls(decorated)) == (8, 1)
