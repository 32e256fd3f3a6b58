"""Which recursive functions fork their calls."""

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.reasons import Code
from autopar.backends.parallel.fork_join import Fork, FreeDead, free_dead_results
from tests.support.lowering import floats, statements
from tests.support.passes import changed_by, planned


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def nested(n):
    return n - 10 if n > 100 else nested(nested(n + 11))


def test_independent_calls_are_forked():
    plan = planned(fibonacci, 20)
    assert statements(plan, Fork) and plan.notes[0].threaded_bit is not None
    assert not statements(plan, FreeDead)


def test_a_call_that_needs_the_result_of_another_is_not():
    plan = planned(nested, 20)
    assert not statements(plan, Fork)
    assert plan.notes[0].reason.code is Code.DEPENDENT_CALLS


def pairwise(a):
    if len(a) < 2:
        return a.copy()
    return np.concatenate((pairwise(a[::2]), pairwise(a[1::2])))


def test_dead_results_are_freed_before_each_call_that_returns_an_array():
    before, after = changed_by(free_dead_results, pairwise, floats())
    calls = statements(before, ir.Call | ir.RecursiveFunction)
    assert len(statements(after, FreeDead)) == len(calls)
