"""Times whole calls on arrays so short that the loop itself takes nanoseconds when compiled."""

import json
import timeit

import numpy as np

from autopar import autopar, explain

CALLS = 5_000


def axpy(a, x, y):
    for i in range(len(x)):
        y[i] += a * x[i]


def compiled(**options):
    function = autopar(**options)(axpy)
    function(2.0, np.ones(2_000_000), np.ones(2_000_000))
    assert any(region["target"] == "cpu" for region in explain(function).to_dict()["regions"])
    return function


def seconds_a_call(function):
    names = {"function": function, "x": np.ones(32), "y": np.ones(32)}
    return min(timeit.repeat("function(2.0, x, y)", globals=names, number=CALLS, repeat=7)) / CALLS


functions = {"python": axpy, "never": compiled(parallel="never"), "defaults": compiled()}
print(json.dumps({name: seconds_a_call(function) for name, function in functions.items()}))
