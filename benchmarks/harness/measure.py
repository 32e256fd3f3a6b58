"""Checks and times one kernel under every contender."""

import copy
import math
import time
from dataclasses import dataclass, field

import numpy as np

# Long enough for the last contender's idle workers to stop spinning.
PAUSE_SECONDS = 0.03
# A contender that is not this much faster than CPython could take minutes on the full input.
LEAST_GAIN_FOR_FULL_INPUT = 3.0
TOLERANCE = 1e-9


@dataclass
class Measurement:
    """One contender on one kernel."""

    seconds: float = math.inf  # the best time for the full input
    first_call_seconds: float = math.nan  # on the small input, compiling included
    scaled: bool = False  # timed on the small input and multiplied by the known work
    errors: list[str] = field(default_factory=list)


def measure(kernel, contenders, *, reference, rounds):
    """A Measurement for "python" and for each of `contenders`, a dictionary of functions.

    Results on the small input are checked against plain Python. On the full input they are
    checked against the contender named `reference`, which has itself passed the first check.
    """
    small, full = kernel.make(kernel.small_size), kernel.make(kernel.size)
    want_small, plain_seconds = _call(kernel.plain, small)
    results = {"python": Measurement(first_call_seconds=plain_seconds, scaled=True)}
    for name, function in contenders.items():
        results[name] = _warm_up(function, small, want_small, plain_seconds)

    want_full, _ = _call(contenders[reference], full)
    functions = {"python": kernel.plain, **contenders}
    order = list(functions)
    for _ in range(rounds):
        for name in order:
            result = results[name]
            got, seconds = _call(functions[name], small if result.scaled else full)
            if result.scaled:
                seconds *= kernel.scale
                _check(result, want_small, got, "plain Python on the small input")
            else:
                _check(result, want_full, got, f"{reference} on the full input")
            result.seconds = min(result.seconds, seconds)
        # No contender is always the one that runs first, or straight after CPython's long turn.
        order = order[1:] + order[:1]
    return results


def _warm_up(function, small, want, plain_seconds):
    result, times = Measurement(), []
    for _ in range(3):
        got, seconds = _call(function, small)
        _check(result, want, got, "plain Python on the small input")
        times.append(seconds)
    result.first_call_seconds = times[0]
    result.scaled = min(times) * LEAST_GAIN_FOR_FULL_INPUT > plain_seconds
    return result


def _call(function, arguments):
    """The result and the arguments afterwards, and the seconds that the call took."""
    arguments = copy.deepcopy(arguments)
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    return (result, arguments), seconds


def _check(result, want, got, against):
    error = f"differs from {against}"
    if not agree(want, got) and error not in result.errors:
        result.errors.append(error)


def agree(want, got, tolerance=TOLERANCE):
    """Same shapes and dtypes, equal integers, and floats as close as regrouping leaves them."""
    if isinstance(want, np.random.Generator):
        return want.bit_generator.state == got.bit_generator.state
    if isinstance(want, tuple):
        if not isinstance(got, tuple) or len(want) != len(got):
            return False
        return all(agree(w, g, tolerance) for w, g in zip(want, got, strict=True))
    want, got = np.asarray(want), np.asarray(got)
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return False
    if np.array_equal(want, got):
        return True
    if want.dtype.kind not in "fc" or not tolerance:
        return False
    return np.allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).mean())
