"""Ufuncs that kernels leave to NumPy's and SciPy's own inner loops keep their bits and warnings."""

import warnings

import numpy as np
import pytest
from scipy import special

from autopar import autopar, explain
from autopar.analysis.host import loop_self_check
from tests.support.agreement import assert_native, assert_same, kernel_calls


def data(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(0.05, 0.95, shape).astype(dtype)


def elementary(x, y, p):
    return (
        np.exp(-x * y) * np.sin(x) + np.log(np.tanh(y) + 1),
        np.arctan2(x, y) - np.cbrt(x) ** 3 + x**y + 2.5**x + x**p,
        np.logaddexp(x, y) + np.heaviside(x - 0.5, y) + np.nextafter(x, y),
        np.exp(x[x > 0.5]).sum(),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_arrays(dtype):
    assert_native(
        elementary,
        lambda: (data(3, 1301, dtype=dtype), data(1301, dtype=dtype, seed=1), 0.5),
        expect="parallel",
    )


def strided(x):
    np.log1p(x[::2], out=x[::2])
    x **= 1.5
    return np.exp(x[::-1]), np.log(x[::3]), np.arctan((x * 3)[::-1]), x[::-1] ** 1.7


def test_a_reversed_vector_takes_the_same_path():
    assert_native(strided, lambda: (data(999),))


def reversed_rows(x):
    return np.exp(x[:, ::-1]) + 1


def shifted_in_place(x):
    np.exp(x[1:], out=x[:-1])


@pytest.mark.parametrize("function", [reversed_rows, shifted_in_place])
def test_layouts_for_which_numpy_has_other_paths(function):
    assert_same(function, lambda: (data(40, 30),), expect="same")


def to_each_power(x, powers):
    return x ** powers[:, None]


def test_a_broadcast_exponent_may_take_a_shortcut():
    assert_same(to_each_power, lambda: (data(9000), np.array([0.5, -1, 2, 3])), expect="same")


def on_numbers(x, picks):
    state, total, out = 0.5, 0.0, np.empty(len(x))
    for i in range(len(x)):
        state = np.tanh(state + np.exp(x[picks[i]]))
        total += np.log(x[i]) + np.power(x[i], 0.3) + np.sin(i)
        out[i] = np.cos(out[i - 1]) if i else 0.0
    return state, total, out


def test_numbers_in_a_serial_loop():
    assert_native(on_numbers, lambda: (data(1500), np.arange(1500)[::-1] - 700))


def test_an_index_error_between_calls():
    assert_same(on_numbers, lambda: (data(1500), np.arange(1500) + 700), expect="same")


def with_other_types(x, n, z):
    return (
        *np.frexp(x * 100),
        *np.divmod(n, 7),
        np.gcd(n, 12) + np.fmod(n, 5),
        np.ldexp(x, 3),
        np.sqrt(z) + np.log(z) + z**0.5 + z**-1 + z**1.5 + np.power(z, 3) + np.sin(z),
        z[0] ** 2.5 + z[1] ** -1,
        np.exp(n),
    )


def test_integers_complex_numbers_and_several_results():
    assert_native(with_other_types, lambda: (data(70), np.arange(-35, 35), data(70) - 0.3j))


def warning_of(x, y):
    safe = x.copy()
    safe[x > 0] = np.log(x[x > 0])
    return safe, np.log(y), np.exp(y)


@pytest.mark.parametrize("bad", [0.5, 0.0, -1.0, 1e3, np.nan])
def test_warnings(bad):
    def make():
        return data(2000) - 0.5, np.where(np.arange(2000) == 1234, bad, data(2000))

    assert_same(warning_of, make, expect="compiled" if bad in (0.5,) else "same")
    with np.errstate(all="raise", under="ignore"):
        assert_same(warning_of, make, expect="same")


def entropy(p):
    return np.where(p > 0, -p * np.log(np.abs(p)), 0.0)


def test_a_warning_that_has_been_shown_costs_no_replay():
    compiled, p = autopar(parallel="always")(entropy), data(2000)
    p[1500] = 0
    with warnings.catch_warnings(record=True, action="default") as shown:
        results = [compiled(p) for _ in range(4)]
        assert all((each == entropy(p)).all() for each in results)
    assert [str(each.message) for each in shown] == [
        "divide by zero encountered in log",
        "invalid value encountered in multiply",
    ]
    assert kernel_calls(compiled)


def overflow_before(x):
    return np.exp(-(x * 1e308 * 1e308))


def test_a_call_keeps_the_flags_of_earlier_arithmetic():
    assert_same(overflow_before, lambda: (data(100),), expect="same")


def evidence(counts, priors):
    out = np.zeros(len(priors))
    for p in range(len(priors)):
        a, b = priors[p]
        for i in range(len(counts)):
            out[p] += special.betaln(counts[i] + a, b) - special.betaln(a, b)
    return out, special.erfc(priors) * special.expit(priors), special.gammaln(counts - 3)


def make_evidence():
    return np.arange(40), data(30, 2)


def test_special_functions():
    assert_native(evidence, make_evidence, expect="parallel")


def test_special_functions_that_are_asked_to_raise():
    compiled = autopar(parallel="always")(evidence)
    compiled(*make_evidence())
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        compiled(*make_evidence())


def truncating(x):
    return special.yn(x, x) + 1


def test_a_loop_that_would_call_python_is_not_called():
    assert_same(truncating, lambda: (data(50),), expect="same")


def decayed(x):
    return np.exp(-x)


def test_a_failed_self_check_leaves_the_code_to_numpy(monkeypatch):
    monkeypatch.setattr(loop_self_check, "is_elementwise", lambda *_: False)
    compiled = autopar(parallel="always")(decayed)
    with warnings.catch_warnings(action="error"):
        assert (compiled(np.zeros(5)) == 1).all()
    assert not kernel_calls(compiled)
    assert "not known" in str(explain(compiled))


def left_to_libm(x, y, p):
    return np.exp(x), np.sin(x), np.cos(x), x**y, x**p


@pytest.mark.parametrize("p", [-1.5, 3.0])
def test_vector_lanes_round_as_the_c_library_does(p):
    def make():
        rng, count = np.random.default_rng(3), 200_000
        edges = [0.0, 5e-324, 1e-200, 0.5, 1.0, 2.0, 3.0, 700.0, 709.9, 745.0, 746.0, 1e300, np.inf]
        edges += [np.nan, *(-x for x in edges)]
        x = rng.normal(size=count) * 10.0 ** rng.integers(-2, 3, count)
        x = np.concatenate([x, np.arange(999) * np.pi / 2, np.repeat(edges, len(edges))])
        y = np.resize(rng.normal(size=999) * 3, len(x))
        y[::5], y[-(len(edges) ** 2) :] = np.round(y[::5]), np.tile(edges, len(edges))
        return x, np.where(np.isin(y, [-1, 0.5, 2]), 4, y), p

    with np.errstate(all="ignore"):
        assert_native(left_to_libm, make)
