"""`solve_ivp`, with the solver's steps compiled around the user's function."""

import numpy as np
from scipy.integrate import solve_ivp

from autopar.analysis.lowering.scipy import runge_kutta
from autopar.analysis.lowering.scipy.solve_ivp import _model_agrees
from tests.support.agreement import assert_native
from tests.support.frames import Twins


def forced(t, y, rate):
    return rate * (np.cos(t) - y) - y[::-1] ** 3 / 9 + t**2 / 50


def at_times(y0, start, end, times, rate):
    return solve_ivp(forced, (start, end), y0, t_eval=times, args=(rate,), rtol=1e-5, max_step=2)


def test_the_solution_at_given_times_has_scipys_bits():
    twins, rng = Twins(at_times), np.random.default_rng(0)
    for _ in range(3):
        y0, rate = rng.normal(size=17), rng.uniform(0.5, 30)
        for end, count in ((5.0, 40), (9.0, 2), (-0.05, 5), (1e-9, 1)):
            arguments = y0, 0.0, end, np.linspace(0, end, count), rate
            assert twins.agree(lambda arguments=arguments: arguments) >= 1


def pendulum(t, state):
    angle, speed = state
    return [speed, -np.sin(angle) / (1 + t)]


def swings(angles):
    found = []
    for angle in angles:
        solution = solve_ivp(pendulum, [0, 4], [angle, 0], "RK23", atol=[1e-6, 1e-4], first_step=1)
        found.append((solution.y[0, -1], len(solution["t"]), solution.nfev, solution.success))
    return found, solution


def test_a_loop_of_integrations_is_one_kernel():
    assert_native(swings, lambda: (np.linspace(0, 3, 6),))


def growth(y0, end, times):
    return solve_ivp(lambda t, y: y * y, (0, end), y0, t_eval=times)


def test_unusual_cases_are_left_to_scipy():
    twins, one, times = Twins(growth), np.ones(1), np.arange(2)
    unusual = [
        (one, 2.0, times),  # the steps become too small
        (one, 0.0, times[:1]),
        (one, 0.5, times),
        (one, 0.5, times[:0]),
        (one, 0.5, times * 0),
        (one * np.nan, 0.5, times[:1]),
    ]
    for arguments in unusual:
        twins.agree(lambda arguments=arguments: arguments)
        twins.agree(lambda: (one / 9, 2.0, times))  # so that the kernel is not given up


def test_a_solver_that_takes_other_steps_is_noticed(monkeypatch):
    assert _model_agrees.__wrapped__(solve_ivp, "RK45")
    monkeypatch.setattr(runge_kutta, "_SAFETY", 0.8)
    assert not _model_agrees.__wrapped__(solve_ivp, "RK45")
