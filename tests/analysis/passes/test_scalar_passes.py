"""Peeling, strength reduction, induction variables, scalar replacement and range guards."""

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.passes.induction import coalesce_cells, peel, substitute_inductions
from autopar.analysis.passes.range_guard import guard_ranges
from autopar.analysis.passes.scalar_replacement import replace_scalars
from autopar.analysis.passes.strength_reduction import reduce_strength
from tests.support.lowering import floats, ints, loops, operations, outline, statements
from tests.support.passes import changed_by, is_left_alone


def verdict_in(program, position=0):
    return Dependences(program).verdict(loops(program)[position])


def largest(a):
    best = None
    for x in a:
        if best is None or x > best:
            best = x
    return best


def alternating(a):
    is_even = True
    for i in range(len(a)):
        if is_even:
            a[i] = 0.0
        is_even = not is_even


def test_peeling_splits_a_loop_where_a_flag_settles():
    before, after = changed_by(peel, largest, floats())
    assert verdict_in(before).conflict
    assert [r.form for r in verdict_in(after, -1).recurrences] == ["pick"]


def test_a_flag_that_never_settles_is_not_peeled():
    assert is_left_alone(peel, alternating, floats())


def power(a):
    return a**1.5


def inside_circle(z):
    return np.abs(z) < 2.0


def test_a_constant_power_becomes_a_square_root():
    before, after = changed_by(reduce_strength, power, floats(), exact=False)
    assert "pow" in operations(before) - operations(after)
    assert "sqrt" in operations(after)


def test_a_modulus_is_compared_by_its_square():
    before, after = changed_by(reduce_strength, inside_circle, floats() * 1j, exact=False)
    assert "hypot" in operations(before) - operations(after)


def python_power(a):
    for i in range(len(a)):
        a[i] = abs(float(a[i])) ** 1.5


def test_an_exact_power_keeps_its_bits():
    assert is_left_alone(reduce_strength, python_power, floats())


def every_other(a, out):
    j = 0
    for i in range(len(a)):
        out[j] = a[i]
        j += 2


def compact(a, out):
    j = 0
    for i in range(len(a)):
        if a[i] > 0.5:
            out[j] = a[i]
            j += 1


def test_an_induction_variable_is_computed_from_the_index():
    before, after = changed_by(substitute_inductions, every_other, floats(), floats(200))
    assert Dependences(before).carried(loops(before)[0])
    assert verdict_in(after).is_free


def test_a_counter_that_moves_conditionally_is_no_induction_variable():
    assert is_left_alone(substitute_inductions, compact, floats(), floats())


def add_row(total, row):
    for x in row:
        total += x
    return total


def sum_by_helper(m):
    total = 0.0
    for i in range(len(m)):
        total = add_row(total, m[i])
    return total


def sum_of_running_sums(m):
    total = 0.0
    for i in range(len(m)):
        total = add_row(total, m[i]) * total
    return total


def test_a_helper_accumulates_in_the_cell_of_its_caller():
    def cells(program):
        return {s.target for s in statements(program, ir.Assign) if s.target.is_cell}

    before, after = changed_by(coalesce_cells, sum_by_helper, floats(30, 30))
    assert (len(cells(before)), len(cells(after))) == (2, 1)


def test_cells_that_are_live_together_stay_apart():
    assert is_left_alone(coalesce_cells, sum_of_running_sums, floats(30, 30))


def sum_into(out, a):
    for i in range(len(a)):
        out[0] += a[i]


def prefix_sums(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]


def test_an_element_that_accumulates_is_stored_once():
    before, after = changed_by(replace_scalars, sum_into, ints(), ints())
    assert (outline(before), outline(after)) == ("for (store out)", "for (); if (store out)")


def test_the_previous_element_becomes_a_scan():
    before, after = changed_by(replace_scalars, prefix_sums, ints())
    assert verdict_in(before).conflict
    assert verdict_in(after).scans


def test_an_element_that_the_loop_may_also_read_stays_in_memory():
    a = ints()
    assert is_left_alone(replace_scalars, sum_into, a[3:], a)


def scale_and_multiply(a):
    product = 1.0
    for i in range(len(a)):
        product *= a[i]
        a[i] *= 2
    return product


def sum_of_squares(a):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * a[i]
        a[i] = 0.0
    return total


def test_a_reassociated_product_is_checked_after_its_loop():
    before, after = changed_by(guard_ranges, scale_and_multiply, floats(), exact=False)
    assert not statements(before, ir.Check)
    (check,) = statements(after, ir.Check)
    assert check.replays and after.body.index(check) > after.body.index(loops(after)[0])


def test_no_range_guard_where_the_order_is_kept_or_no_part_can_exceed_the_whole():
    assert is_left_alone(guard_ranges, scale_and_multiply, floats())
    assert is_left_alone(guard_ranges, sum_of_squares, floats(), exact=False)
