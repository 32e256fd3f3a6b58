"""The passes that see one call's inputs: simplification, check hoisting and unrolling."""

from dataclasses import replace

import numpy as np
import pytest

from autopar.analysis import ir, pipeline
from autopar.analysis.ir.algebra import ONE, ZERO, integer, op, plus
from autopar.analysis.passes.count_ranges import drop_count_checks
from autopar.analysis.passes.dead_code import remove_dead_code
from autopar.analysis.passes.simplify import simplify
from tests.support.hand_built import (
    SPAN,
    allocation,
    assign,
    branch,
    finish,
    for_loop,
    program,
    store,
    variable,
    vector,
)
from tests.support.lowering import floats, loops, lower, lowered, outline, statements

a, i, n, item = vector("a", "input"), variable("i"), variable("n", "input"), variable("item")


def check(condition, resumable=False):
    return ir.Check(condition, 1, (), False, SPAN, resumable)


def simplified(*body):
    return remove_dead_code(simplify(program((a,), *body)))


def test_constants_propagate_through_cells_and_decide_branches():
    cell = variable("cell", "cell")
    choice = branch(op("lt", item, 5), (finish(plus(item, 1)),), (finish(ZERO),))
    (end,) = simplified(assign(cell, ONE), assign(item, cell), choice).body
    assert end.scalars == (integer(2),)


def test_a_check_that_the_range_of_its_loop_proves_is_removed():
    for limit, kept in ((100, 0), (99, 1)):
        loop = for_loop(i, check(op("lt", i, limit)), store(a, i, i))
        assert len(statements(simplified(loop, finish()), ir.Check)) == kept


def test_a_check_proves_a_weaker_one_unless_it_only_warns():
    for only_warns, kept in ((False, 1), (True, 2)):
        body = check(op("lt", n, 5), only_warns), check(op("lt", n, 9)), finish()
        assert len(statements(simplified(*body), ir.Check)) == kept


def test_a_stored_value_is_forwarded_unless_another_store_may_replace_it():
    load = assign(item, ir.Load(a, (ZERO,))), finish(item)
    assert simplified(store(a, ZERO, n), *load).body[-1].scalars == (n,)
    assert simplified(store(a, ZERO, n), store(a, n, ONE), *load).body[-1].scalars != (n,)


def test_a_store_is_dead_only_if_its_array_is_private_and_unread():
    made = vector("made")
    loop = for_loop(i, store(made, i, i), store(a, i, i))
    assert outline(remove_dead_code(program((a,), allocation(made), loop, finish()))) == (
        "for (store a)"
    )


def test_a_loop_that_may_raise_is_not_dead():
    loop = for_loop(i, assign(item, ir.Load(a, (i,))), check(op("lt", item, 5)))
    assert outline(remove_dead_code(program((a,), loop, finish()))) == "for ()"


def copy_some(a, b, n):
    for i in range(n):
        a[i] = b[i]


def test_bounds_checks_that_these_inputs_pass_become_guards():
    def checks(n, hoists_checks):
        region = lowered(copy_some, floats(), floats(), n)
        specialised = pipeline.specialise(region, exact=True, hoists_checks=hoists_checks)
        return statements(specialised, ir.Check)

    assert not checks(50, True)
    assert checks(50, False) and checks(101, True)


def test_an_input_that_is_only_written_is_marked_unread():
    inputs = lower(copy_some, floats(), floats(), 50).inputs
    arrays = (given for given in inputs if isinstance(given, ir.ArrayInput))
    assert {given.array.name: given.is_read for given in arrays} == {"a": False, "b": True}


def three_channels(image):
    for i in range(len(image)):
        for c in range(3):
            image[i, c] *= 2


def all_channels(image):
    for i in range(len(image)):
        for c in range(image.shape[1]):
            image[i, c] *= 2


def test_a_short_constant_loop_is_unrolled():
    assert outline(lower(three_channels, floats(30, 3))) == (
        "for (store image; store image; store image)"
    )


def test_a_short_axis_is_compiled_in_only_where_there_is_much_work():
    small, large = (lower(all_channels, np.empty((rows, 3))) for rows in (30, 1_000_000))
    assert (len(loops(small)), len(loops(large))) == (2, 1)


@pytest.mark.parametrize(
    ("zeroed", "step", "kept"), [(True, ONE, 0), (False, ONE, 1), (True, integer(1 << 40), 1)]
)
def test_a_count_from_zero_by_small_steps_needs_no_overflow_check(zeroed, step, kept):
    counts = vector("counts")
    loop = for_loop(
        i,
        assign(item, ir.Load(counts, (n,))),
        check(op("add_fits", item, step)),
        store(counts, n, op("add", item, step)),
    )
    whole = program((), replace(allocation(counts), zeroed=zeroed), loop, finish())
    assert len(statements(drop_count_checks(whole), ir.Check)) == kept
