"""Interchange and collapsing of loop nests."""

import numpy as np

from autopar.analysis.passes.collapse import collapse
from autopar.analysis.passes.interchange import (
    accumulate_in_place,
    interchange,
    move_parallel_loops_out,
    move_serial_loops_in,
)
from tests.support.lowering import floats, loops, outline, source_line
from tests.support.passes import changed_by, is_left_alone


def order(program):
    """The source's index of each loop, outermost first."""
    return "".join(source_line(loop.span).split()[1] for loop in loops(program))


def by_columns(m):
    for j in range(m.shape[1]):
        for i in range(len(m)):
            m[i, j] *= 2


def by_columns_with_a_skew(m):
    for j in range(1, m.shape[1]):
        for i in range(len(m) - 1):
            m[i, j] += m[i + 1, j - 1]


def test_interchange_puts_the_unit_stride_innermost():
    assert list(map(order, changed_by(interchange, by_columns, floats(30, 30)))) == ["ji", "ij"]
    assert is_left_alone(interchange, by_columns, floats(30, 30).T)


def test_an_interchange_that_reverses_a_dependence_is_refused_even_on_request():
    assert is_left_alone(interchange, by_columns_with_a_skew, floats(30, 30), swap=True)


def product(a, b, c):
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def test_a_product_accumulates_in_its_result():
    before, after = changed_by(accumulate_in_place, product, *(floats(30, 30) for _ in "abc"))
    assert outline(before) == "for (for (for (); store c))"
    assert outline(after) == "for (for (store c)); for (for (for (store c)))"


def test_a_result_that_is_also_an_operand_gets_only_finished_totals():
    a = floats(30, 30)
    assert is_left_alone(accumulate_in_place, product, a, floats(30, 30), a)


def levels(u):
    for k in range(1, u.shape[2]):
        for i in range(u.shape[0]):
            for j in range(u.shape[1]):
                u[i, j, k] += u[i, j, k - 1]


def coupled_levels(u):
    for k in range(1, u.shape[2]):
        for i in range(u.shape[0] - 1):
            for j in range(u.shape[1]):
                u[i, j, k] += u[i + 1, j, k - 1]


def test_a_parallel_loop_moves_outside_a_serial_one():
    programs = changed_by(move_parallel_loops_out, levels, floats(20, 20, 20))
    assert list(map(order, programs)) == ["kij", "ikj"]


def test_a_loop_that_is_parallel_only_within_a_step_stays_inside():
    assert is_left_alone(move_parallel_loops_out, coupled_levels, floats(20, 20, 20))


def particles(x, steps):
    for t in range(steps):
        for i in range(len(x)):
            x[i] = np.sqrt(x[i] + t)


def stencil_steps(m):
    for t in range(1, len(m)):
        for i in range(m.shape[1] - 1):
            m[t, i] = m[t - 1, i + 1]


def test_for_a_gpu_each_thread_takes_all_the_steps():
    programs = changed_by(move_serial_loops_in, particles, floats(), 50)
    assert list(map(order, programs)) == ["ti", "it"]


def test_steps_that_read_their_neighbours_stay_outside():
    assert is_left_alone(move_serial_loops_in, stencil_steps, floats(30, 30))


def doubled(m):
    m *= 2


def test_a_nest_over_contiguous_memory_collapses():
    programs = changed_by(collapse, doubled, floats(30, 30))
    assert list(map(outline, programs)) == ["for (for (store m))", "for (store m)"]


def test_a_nest_over_rows_with_gaps_does_not_collapse():
    assert is_left_alone(collapse, doubled, floats(30, 40)[:, :30])
