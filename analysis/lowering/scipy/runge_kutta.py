"""A model of `solve_ivp` with an embedded Runge-Kutta pair, RK45 or RK23.

The step control is that of Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I",
II.4. Each product is the call of BLAS that SciPy makes, on operands that are laid out as its are.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.numpy.models import expect

TABLEAU = ("A", "B", "C", "E", "P", "error_estimator_order")
_LEAST_RTOL = 100 * 2.0**-52
_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0


@helper
def _root_mean_square(x: Any) -> Any:
    return np.sqrt(np.dot(x, x)) / len(x) ** 0.5


@helper
def _first_step(
    slope_at: Any, t: Any, y: Any, slope: Any, span: Any, scale: Any, order: Any
) -> Any:
    """From the sizes of the state, of its slope, and of how that changes over a trial step."""
    size, speed = _root_mean_square(y / scale), _root_mean_square(slope / scale)
    trial = np.float64(1e-6) if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed
    trial = min(trial, abs(span))
    h = trial * np.sign(span)
    bend = _root_mean_square((slope_at(t + h, y + h * slope) - slope) / scale) / trial
    if speed <= 1e-15 and bend <= 1e-15:
        step = max(np.float64(1e-6), trial * 1e-3)
    else:
        step = (0.01 / max(speed, bend)) ** (1 / (order + 1))
    return min(100 * trial, step, abs(span))


@helper
def _check_times(wanted: Any, start: Any, end: Any) -> None:
    expect(len(wanted) > 0)
    sign = np.sign(end - start)
    expect(sign * wanted[0] >= sign * start and sign * wanted[-1] <= sign * end)
    for k in range(1, len(wanted)):
        expect(sign * wanted[k] > sign * wanted[k - 1])


@helper
def _interpolated(slopes: Any, weights: Any, y: Any, h: Any, fractions: Any) -> Any:
    """The states at some fractions of a step, one in each column."""
    powers = np.empty((weights.shape[1], len(fractions)))
    for k in range(len(fractions)):
        powers[0, k] = fractions[k]
        for degree in range(1, len(powers)):
            powers[degree, k] = powers[degree - 1, k] * fractions[k]
    return h * np.dot(np.dot(slopes.T, weights), powers) + y[:, None]


@helper
def integrate(
    slope_at: Any, start: Any, end: Any, y: Any, wanted: Any, tableau: Any, limits: Any
) -> Any:
    """Gives the times, the states in columns, and how many slopes it took.

    The times are Python's floats and the limits NumPy's, but that `atol` may be an array.
    """
    mixes, ends, nodes, errors, weights, order = tableau
    rtol, atol, longest, first = limits
    span = np.float64(end - start)
    expect(len(y) > 0 and np.isfinite(y).all() and np.isfinite(span) and span != 0)
    expect(rtol >= _LEAST_RTOL and longest > 0)
    if wanted is not None:
        _check_times(wanted, start, end)
    slope = slope_at(start, y)
    t, sign, stages = np.float64(start), np.sign(span), len(ends)
    if first is None:
        size = _first_step(slope_at, t, y, slope, span, atol + np.abs(y) * rtol, order)
        size, calls = min(size, longest), 2
    else:
        expect(0 < first <= abs(span))
        size, calls = first, 1
    slopes = np.empty((stages + 1, len(y)))
    if wanted is None:
        record = [t, *y]  # each time, and then its state
    else:
        table, done = np.empty((len(y), len(wanted))), 0
    shortest, was_rejected = np.float64(0), False
    while sign * t < sign * end:
        if not was_rejected:
            shortest = 10 * np.abs(np.nextafter(t, sign * np.inf) - t)
            size = longest if size > longest else shortest if size < shortest else size
        expect(size >= shortest)
        later = t + size * sign
        is_cut = sign * (later - end) > 0
        later = np.float64(end) if is_cut else later
        h = later - t
        slopes[0] = slope
        state, last = y, slope
        for stage in range(1, stages + 1):  # one loop, so that the user's function is inlined once
            if stage < stages:
                state = y + np.dot(slopes[:stage].T, mixes[stage, :stage]) * h
                time = t + nodes[stage] * h
            else:
                state = y + h * np.dot(slopes[:stage].T, ends)
                time = float(t + h) if is_cut and t == start else t + h
            last = slope_at(time, state)
            slopes[stage] = last
        calls += stages
        scale = atol + np.maximum(np.abs(y), np.abs(state)) * rtol
        error = _root_mean_square(np.dot(slopes.T, errors) * h / scale)
        factor = np.float64(_GREATEST_FACTOR)
        if error != 0:
            factor = _SAFETY * error ** (-1 / (order + 1))
        if not error < 1:
            size, was_rejected = np.abs(h) * max(np.float64(_LEAST_FACTOR), factor), True
            continue
        size = np.abs(h) * min(np.float64(1.0 if was_rejected else _GREATEST_FACTOR), factor)
        if wanted is None:
            record.append(later)
            record.extend(state)
        else:
            reached = done
            while reached < len(wanted) and sign * wanted[reached] <= sign * later:
                reached += 1
            if reached > done:
                fractions = (wanted[done:reached] - t) / h
                table[:, done:reached] = _interpolated(slopes, weights, y, h, fractions)
            done = reached
        t, y, slope, was_rejected = later, state, last, False
    if wanted is None:
        rows = np.array(record).reshape(-1, 1 + len(y))
        return rows[:, 0].copy(), rows[:, 1:].copy().T, calls
    return wanted.copy(), table, calls
