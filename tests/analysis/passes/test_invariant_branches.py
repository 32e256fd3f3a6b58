"""Branches that do the same in every iteration leave their loop."""

import math

from autopar.analysis import ir
from autopar.analysis.passes.invariant_branches import hoist_branches
from tests.support.lowering import floats, statements
from tests.support.passes import changed_by


def normalised(a, shape, count):
    last = 0.0
    for i in range(count):
        if shape > 1:
            last = math.exp(shape) + math.sin(shape)
        a[i] -= math.lgamma(shape)
    return last


def test_only_a_branch_whose_variables_are_its_own_is_hoisted():
    _, after = changed_by(hoist_branches, normalised, floats(), 2.5, 3)
    (loop,) = statements(after, ir.For)
    assert [type(s) for s in loop.body if isinstance(s, ir.If | ir.Block)] == [ir.If]
