"""The strategy that is planned for a loop whose indices come from its data."""

import pytest

from autopar.analysis.ir.parallel import Atomics, Owners, ParallelFor, Shadows
from tests.support.lowering import floats, ints, statements
from tests.support.passes import planned


def strategy_in(plan):
    return plan.notes[0].patterns[1:]


def accesses_in(plan):
    return {type(loop.chunks.options.accesses) for loop in statements(plan, ParallelFor)}


def scatter_add(keys, weights, totals):
    for i in range(len(keys)):
        totals[keys[i]] += weights[i]


@pytest.mark.parametrize(("scatter", "accesses"), [("atomics", Atomics), ("owners", Owners)])
def test_a_schedule_chooses_how_integers_are_scattered(scatter, accesses):
    plan = planned(scatter_add, ints(), ints(), ints(), scatter=scatter)
    assert strategy_in(plan) == (scatter,)
    assert accesses in accesses_in(plan)


def test_exact_floats_go_to_their_owners_even_if_atomics_are_asked_for():
    plan = planned(scatter_add, ints(), floats(), floats(), scatter="atomics")
    assert strategy_in(plan) == ("owners",)
    assert Atomics not in accesses_in(plan)


def relax_edges(sources, targets, x):
    for e in range(len(sources)):
        mean = (x[sources[e]] + x[targets[e]]) / 2
        x[sources[e]] = mean
        x[targets[e]] = mean


def test_indices_that_can_be_inspected_get_a_level_schedule():
    assert strategy_in(planned(relax_edges, ints(), ints(), floats())) == ("colors",)


def first_visits(keys, first):
    for i in range(len(keys)):
        if first[keys[i]] < 0:
            first[keys[i]] = i


def test_a_test_and_set_gets_reservations():
    assert strategy_in(planned(first_visits, ints(), ints())) == ("claims",)


def chase(starts, following):
    for i in range(len(starts)):
        place = following[starts[i]]
        following[place] = following[place] + 1


def test_indices_that_the_loop_itself_writes_are_speculated_on():
    plan = planned(chase, ints(), ints())
    assert strategy_in(plan) == ("speculation",)
    assert Shadows in accesses_in(plan)


def scatter_until_taken(keys, out):
    for key in keys:
        if out[key] > 0.9:
            break
        out[key] *= 2


def test_no_strategy_suits_a_loop_that_may_end_early():
    assert not statements(planned(scatter_until_taken, ints(), floats()), ParallelFor)
