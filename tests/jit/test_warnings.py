"""NumPy's floating-point warnings: the same text, from the same line, as often and in order."""

import warnings

import numpy as np
import pytest
from compare import difference

from autopar import autopar
from autopar.api.decorator import program_of
from tests.support.agreement import kernel_calls


def shown(fn, arguments, action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter(action)
        try:
            results = [fn(*arguments) for _ in range(3)]
        except RuntimeWarning as error:
            results = str(error)
    return [(str(w.message), w.filename, w.lineno) for w in seen], results, arguments


def agree(fn, make_args, action="default"):
    fast = autopar(parallel="always")(fn)
    want = shown(fn, make_args(), action)
    assert action in ("ignore", "error") or want[0]
    found = difference(want, shown(fast, make_args(), action), 0, fn.__name__)
    assert not found, found
    return fast


def ratios(a, b):
    return a / b * 2 + np.sqrt(a - 1)


def chosen(a, b):
    return np.where(b != 0, a / b, 0)


def mended(a, b):
    r = a / b
    r[b == 0] = 0
    return r


def unused(a, b):
    r = a / b  # noqa: F841
    return a + b


def at_the_edge(a, b):
    r = a / b
    return r[1:] + 1


def in_place(a, b):
    for _ in range(4):
        a /= b
        a -= a * 0.5


def scalars(a, b):
    total = 0.0
    for i in range(len(a)):
        t = a[i] / b[i]
        if b[i]:
            total += t
    return total


def narrowed(a, b):
    return (a * 1e300).astype(np.float32) + 1


def summed(a, b):
    return (a * 1e306).sum() + b.sum()


def blows_up(a, b):
    for _ in range(400):
        b[1:] = a[1:] - a[:-1]
        a[:] = a * 10 + b


CASES = [ratios, chosen, mended, unused, at_the_edge, in_place, scalars, narrowed, summed, blows_up]


def vectors():
    a, b = np.arange(1000.0) % 7 + 0.5, np.ones(1000)
    b[0] = 0
    return a, b


@pytest.mark.parametrize("fn", CASES)
def test_each_warning_is_shown_once(fn):
    agree(fn, vectors)


@pytest.mark.parametrize("action", ["always", "error", "ignore"])
@pytest.mark.parametrize("fn", [ratios, in_place, scalars])
def test_other_filters(fn, action):
    agree(fn, vectors, action)


@pytest.mark.parametrize("action", ["default", "ignore"])
@pytest.mark.parametrize("fn", [chosen, scalars])
def test_a_warning_that_is_hidden_costs_no_trip_to_cpython(fn, action):
    fast = autopar(parallel="always", threads=3)(fn)

    def trips():
        return sum(v.python_calls for site in program_of(fast).sites for v in site.specialisations)

    with warnings.catch_warnings(record=True):
        warnings.simplefilter(action)
        earlier = trips()
        fast(*vectors())
        before, calls = trips(), kernel_calls(fast) + kernel_calls(fast, at_heads=True)
        for _ in range(5):
            fast(*vectors())
    assert trips() == before
    assert action != "ignore" or before == earlier
    assert kernel_calls(fast) + kernel_calls(fast, at_heads=True) >= calls + 5


def hashed(keys):
    h = np.int64(17)
    for key in keys:
        h = h * 1_000_003 + key
    return h


def test_integers_that_wrap_warn_once_and_stay_compiled():
    fast = agree(hashed, lambda: (np.arange(5000),))
    assert sum(v.python_calls for site in program_of(fast).sites for v in site.specialisations) < 5


def silenced(a, b):
    out = np.zeros(3)
    for k in range(3):
        with np.errstate(divide="ignore"):
            out[k] = (a / b).min() + np.isnan(b / b).sum()
    return out


def test_errstate_inside_a_loop_silences_only_what_it_names():
    agree(silenced, vectors)


def test_a_literal_that_float32_cannot_hold():
    def count(a):
        total = 0
        for i in range(len(a)):
            total += a[i] < 1e300
        return total

    agree(count, lambda: (np.ones(50, np.float32),))


def compares(a):
    return np.where(a > 1, a * 2, a + 1)


def test_data_with_nans_warns_of_nothing_and_stays_compiled():
    fast, a = autopar(parallel="always")(compares), np.array([np.nan, 1, 2, np.inf] * 100)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            np.testing.assert_array_equal(fast(a), compares(a))
    assert kernel_calls(fast) == 4


def test_loose_arithmetic_drops_them():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isinf(autopar(parallel="always", exact=False)(ratios)(np.ones(9), np.zeros(9))[0])
