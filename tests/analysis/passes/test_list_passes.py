"""Appends become stores at known places, and a list's memory becomes an array's."""

import numpy as np

from autopar.analysis import ir
from autopar.analysis.passes.append_to_store import reserve_grids, reserve_lists, reserve_rows
from autopar.analysis.passes.copy_elision import elide_copies
from tests.support.lowering import floats, loops, outline, statements
from tests.support.passes import changed_by, is_left_alone


def doubled(a):
    return [2 * x for x in a]


def filtered(a):
    return [x for x in a if x > 0.5]


def test_one_append_an_iteration_becomes_a_store():
    before, after = changed_by(reserve_lists, doubled, floats())
    assert outline(before).endswith("for (append)")
    assert outline(after).endswith("resize; for (store list)")


def test_a_conditional_append_stays():
    assert is_left_alone(reserve_lists, filtered, floats())


def rectangle(n):
    return [i * j for i in range(n) for j in range(n)]


def triangle(n):
    return [i * j for i in range(n) for j in range(i)]


def test_a_rectangular_nest_reserves_its_list_once():
    before, after = changed_by(reserve_grids, rectangle, 30)
    assert outline(before).endswith("for (for (append))")
    assert outline(after).endswith("resize; for (for (store list))")


def test_a_triangular_nest_is_no_grid():
    assert is_left_alone(reserve_grids, triangle, 30)


def row_medians(m, out):
    for i in range(len(m)):
        row = [2 * x for x in m[i]]
        out[i] = row[len(row) // 2]


def test_a_list_that_each_iteration_makes_is_reserved():
    before, after = changed_by(reserve_rows, row_medians, floats(30, 30), floats(30))
    assert statements(before, ir.Append) and not statements(after, ir.Append)


def test_a_list_from_outside_any_loop_is_left_for_later():
    assert is_left_alone(reserve_rows, doubled, floats())


def as_array(a):
    found = []
    for x in a:
        if x > 0.5:
            found.append(x)
    return np.array(found)


def as_array_and_list(a):
    found = []
    for x in a:
        if x > 0.5:
            found.append(x)
    return np.array(found), found


def test_an_array_takes_over_the_memory_of_a_list_that_dies():
    before, after = changed_by(elide_copies, as_array, floats())
    assert (len(loops(before)), len(loops(after))) == (2, 1)
    assert not statements(after, ir.Store)


def test_a_list_that_lives_on_is_copied():
    assert is_left_alone(elide_copies, as_array_and_list, floats())
