"""How the chunks of a loop share a random number generator, and when they cannot."""

import numpy as np
import pytest

from autopar.analysis import ir
from autopar.analysis.ir.parallel import OrderedSection, ParallelFor
from autopar.analysis.ir.traversal import assigned
from tests.support.lowering import floats, statements
from tests.support.passes import planned


def uniform(a, rng):
    for i in range(len(a)):
        a[i] = rng.random()


def normal(a, rng):
    for i in range(len(a)):
        a[i] = rng.standard_normal()


def reseeded(a, rng):
    for i in range(len(a)):
        np.random.seed(i)
        a[i] = np.random.random()


def rejection(a, rng):
    for i in range(len(a)):
        x = rng.random()
        while x > 0.5:
            x = rng.random()
        a[i] = x


def random_logistic(a, rng):
    x = 0.5
    for i in range(len(a)):
        x = rng.random() * x * (1 - x)
        a[i] = x


def arguments(engine=np.random.PCG64):
    return floats(), np.random.Generator(engine(0))


@pytest.mark.parametrize(
    ("fn", "engine", "pattern", "takes_turns"),
    [
        (uniform, np.random.PCG64, "jump-ahead draws", False),
        (reseeded, np.random.PCG64, "reseeded draws", False),
        (normal, np.random.PCG64, "stitched draws", True),
        (uniform, np.random.MT19937, "draws in turn", True),
        (rejection, np.random.PCG64, "draws skipped in turn", True),
    ],
)
def test_the_draws_and_the_engine_choose_the_method(fn, engine, pattern, takes_turns):
    plan = planned(fn, *arguments(engine))
    (loop,) = statements(plan, ParallelFor)
    assert pattern in plan.notes[0].patterns
    assert bool(statements(loop.chunks.opening, OrderedSection)) == takes_turns


def test_a_loop_that_jumps_ahead_draws_from_a_copy_of_the_state():
    (loop,) = statements(planned(uniform, *arguments()), ParallelFor)
    draws = statements(loop.chunks.body, ir.RngOp)
    assert draws and all(draw.state.variables & assigned(loop.chunks.opening) for draw in draws)


def test_a_loop_that_is_serial_anyway_keeps_its_draws():
    assert not statements(planned(random_logistic, *arguments()), ParallelFor)
