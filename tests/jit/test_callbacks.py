"""The user's functions are found where SciPy's solvers and pandas' methods call them."""

import pickle
import traceback
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize

from autopar import NotCompiledError, autopar, explain
from autopar.jit.callbacks import takes_clones
from tests.support.frames import Twins


def series(x):
    total = 0.0
    for k in range(1, 20):
        total += x * x / k
    return total


def slope(t, y):
    return [-series(float(y[0]))]


def halved(t, y):
    return y[0] - 0.5


halved.terminal = True


class Bowl:
    def height(self, point):
        return series(float(point[0]) - 1)


def integrated():
    return integrate.quad(series, 0, 1)


def solved():
    return integrate.solve_ivp(fun=slope, t_span=(0, 9), y0=[1.0], events=halved).t


def minimised():
    return optimize.minimize(Bowl().height, [3.0], options={"maxiter": 5}).x


def by_groups():
    frame = pd.DataFrame({"key": [1, 1, 2], "x": [0.5, 1.5, 2.5]})
    return frame.groupby("key")["x"].apply(lambda group: series(float(group.sum())))


@pytest.mark.parametrize("driver", [integrated, solved, minimised, by_groups])
def test_a_callback_is_compiled_and_reported(driver):
    twins, code = Twins(driver), series.__code__
    assert twins.agree(tuple) >= 2
    assert "in series" in str(explain(twins.decorated))
    assert series.__code__ is code


def spelled(x):
    for _ in range(2):
        x += len(str(x).upper())
    return x


def test_strict_sees_the_loops_of_a_callback():
    with pytest.raises(NotCompiledError):
        autopar(strict=True)(lambda: integrate.quad(spelled, 0, 1))()


def troubled(divisor):
    return integrate.quad(
        lambda x: (x > 0.3) / divisor,
        0,
        1,
        limit=1,
    )


def test_warnings_and_tracebacks_have_no_frame_of_autopars():
    def seen(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(1)
        with pytest.raises(ZeroDivisionError) as error:
            function(0)
        frames = traceback.extract_tb(error.tb)
        return [(w.filename, w.lineno) for w in caught], [(f.name, f.lineno) for f in frames]

    assert seen(autopar(troubled)) == seen(troubled)


class Pool:
    def map(self, function, items):
        return list(map(pickle.loads(pickle.dumps(function)), items))


def test_a_function_that_may_be_sent_away_is_passed_as_it_is():
    assert autopar(lambda pool: pool.map(series, [1.0]))(Pool()) == [series(1.0)]
    assert not takes_clones(optimize.differential_evolution, {"workers": 2})
    assert not takes_clones(
        optimize.basinhopping, {"minimizer_kwargs": {"options": {"workers": 2}}}
    )
    assert takes_clones(optimize.minimize, {"options": {"maxiter": np.int64(2)}})
