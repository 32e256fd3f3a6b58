"""The dependence query's verdict on small loops, and the evidence that comes with it."""

import random

import numpy as np
import pytest

from autopar.analysis.common.reasons import Code
from autopar.analysis.dependence.array_reductions import verdict_with_array_reductions
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.indirect import indirect_loop_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir.algebra import TRUE
from tests.support.lowering import floats, ints, loops, lower, source_line


def outer_loop(fn, *arguments, exact=True):
    program = lower(fn, *arguments, exact=exact)
    return loops(program)[0], Dependences(program)


def verdict_of(fn, *arguments, exact=True):
    loop, dependences = outer_loop(fn, *arguments, exact=exact)
    return dependences.verdict(loop)


def evidence(verdict):
    conflict = verdict.conflict
    return conflict.reason.code, source_line(conflict.first), source_line(conflict.second)


def in_place(a):
    for i in range(len(a)):
        a[i] = a[i] * 2


def odd_from_even(a):
    for i in range(len(a) // 2):
        a[2 * i + 1] = a[2 * i]


def even_from_next_even(a):
    for i in range(len(a) // 2 - 1):
        a[2 * i] = a[2 * i + 2]


def row_from_shifted_row(m):
    for i in range(m.shape[1] - 1):
        m[0, i] = m[1, i + 1]


def test_a_gap_of_whole_steps_is_a_dependence():
    assert verdict_of(even_from_next_even, floats()).conflict


def upper_from_lower(m):
    for i in range(len(m)):
        for j in range(i):
            m[j, i] = m[i, j]


def along_each_row(m):
    for i in range(len(m)):
        for j in range(1, m.shape[1]):
            m[i, j] += m[i, j - 1]


def with_own_scratch(m):
    for i in range(len(m)):
        row = m[i] * 2
        m[i] = row[::-1]


@pytest.mark.parametrize(
    ("fn", "argument"),
    [
        (in_place, floats()),
        (odd_from_even, floats()),
        (row_from_shifted_row, floats(30, 30)),
        (upper_from_lower, floats(30, 30)),
        (along_each_row, floats(30, 30)),
        (with_own_scratch, floats(30, 30)),
    ],
)
def test_independent_iterations_are_proved_so(fn, argument):
    verdict = verdict_of(fn, argument)
    assert verdict.is_free
    assert verdict.guard == TRUE


def test_each_loop_of_a_nest_has_its_own_verdict():
    program = lower(along_each_row, floats(30, 30))
    assert [Dependences(program).verdict(loop).is_free for loop in loops(program)] == [True, False]


def flow_dependence(a):
    for i in range(1, len(a)):
        before = a[i - 1]
        a[i] = before * before


def anti_dependence(a):
    for i in range(len(a) - 1):
        after = a[i + 1]
        a[i] = after


def output_dependence(a):
    for i in range(len(a) - 1):
        a[i] = 1.0
        a[i + 1] = 2.0


@pytest.mark.parametrize(
    ("fn", "write", "other", "verb"),
    [
        (flow_dependence, "a[i] = before * before", "before = a[i - 1]", "reads"),
        (anti_dependence, "a[i] = after", "after = a[i + 1]", "reads"),
        (output_dependence, "a[i] = 1.0", "a[i + 1] = 2.0", "writes"),
    ],
)
def test_a_dependence_through_memory_names_both_accesses(fn, write, other, verb):
    verdict = verdict_of(fn, floats())
    assert evidence(verdict) == (Code.SHARED_ELEMENT, write, other)
    assert verdict.conflict.reason.endswith(verb)


def shifted_by(a, n, k):
    for i in range(n):
        a[i + k] = a[i] * 2


def test_an_unknown_distance_becomes_a_guard_on_the_inputs():
    verdict = verdict_of(shifted_by, floats(), 40, 50)
    assert verdict.is_free
    assert {"n", "k"} <= {variable.name for variable in verdict.guard.variables}


def copy_previous(a, b):
    for i in range(1, len(a)):
        a[i] = b[i - 1]


def test_the_verdict_depends_on_whether_the_arguments_overlap():
    a = floats()
    apart, overlapping = (verdict_of(copy_previous, a, b) for b in (floats(), a[:]))
    assert apart.is_free and apart.guard == TRUE
    assert overlapping.conflict or overlapping.guard != TRUE


def total(a):
    result = 0.0
    for x in a:
        result += x
    return result


def best_place(a):
    best, place = -1.0, -1
    for i in range(len(a)):
        if a[i] > best:
            best, place = a[i], i
    return place


def last_positive(a):
    place = -1
    for i in range(len(a)):
        if a[i] > 0:
            place = i
    return place


def running_total(a):
    result = 0.0
    for i in range(len(a)):
        result += a[i]
        a[i] = result


def smoothed(a):
    level = 0.0
    for i in range(len(a)):
        level = 0.9 * level + a[i]
        a[i] = level


@pytest.mark.parametrize(
    ("fn", "form", "cells", "is_scan"),
    [
        (total, "associative", ["result"], False),
        (best_place, "pick", ["best", "place"], False),
        (last_positive, "last", ["place"], False),
        (running_total, "associative", ["result"], True),
        (smoothed, "linear", ["level"], True),
    ],
)
def test_a_carried_scalar_is_classified(fn, form, cells, is_scan):
    verdict = verdict_of(fn, floats(), exact=False)
    assert not verdict.conflict
    found = [(r.form, [cell.name for cell in r.cells], r.is_scan) for r in verdict.recurrences]
    assert (form, cells, is_scan) in found


def count_large(a):
    count = 0
    for x in a:
        count += 1 if x > 0.5 else 0
    return count


def test_only_a_float_sum_is_serial_for_the_sake_of_its_bits():
    assert evidence(verdict_of(total, floats())) == (Code.EXACT_ORDER, "result += x", "result += x")
    assert [r.operation for r in verdict_of(count_large, floats()).recurrences] == ["add"]


def logistic(n, x):
    for _ in range(n):
        x = 3.7 * x * (1 - x)
    return x


def test_a_nonlinear_recurrence_names_its_variable():
    verdict = verdict_of(logistic, 100, 0.3, exact=False)
    assert evidence(verdict)[:2] == (Code.CARRIED_VARIABLE, "x = 3.7 * x * (1 - x)")
    assert "`x`" in verdict.conflict.reason


def first_large(a):
    for i in range(len(a)):
        if a[i] > 0.9:
            return i
    return -1


def clear_until_large(a):
    for i in range(len(a)):
        if a[i] > 0.9:
            break
        a[i] = 0.0


def test_a_search_is_parallel_unless_it_writes_on_the_way():
    search = verdict_of(first_large, floats())
    assert search.is_search and not search.conflict
    assert evidence(verdict_of(clear_until_large, floats()))[::2] == (Code.EARLY_EXIT, "a[i] = 0.0")


def large_ones(a):
    found = []
    for x in a:
        if x > 0.5:
            found.append(x)
    return found


def records(a):
    found = [0.0]
    for x in a:
        if x > found[-1]:
            found.append(x)
    return found


def test_a_list_may_grow_in_parallel_unless_the_loop_reads_it():
    assert len(verdict_of(large_ones, floats()).appended) == 1
    assert verdict_of(records, floats()).conflict.reason.code is Code.CHANGING_LIST


def through_scratch(m, scratch):
    for i in range(len(m)):
        for j in range(m.shape[1]):
            scratch[j] = m[i, j] * 2
        for j in range(m.shape[1]):
            m[i, j] = scratch[m.shape[1] - 1 - j]


def through_stale_scratch(m, scratch):
    for i in range(len(m)):
        for j in range(i % 2, m.shape[1]):
            scratch[j] = m[i, j] * 2
        for j in range(m.shape[1]):
            m[i, j] = scratch[m.shape[1] - 1 - j]


def test_scratch_is_privatised_only_if_each_iteration_overwrites_it():
    arguments = floats(30, 30), floats(30)
    assert [array.name for array in verdict_of(through_scratch, *arguments).private] == ["scratch"]
    assert evidence(verdict_of(through_stale_scratch, *arguments))[0] is Code.SHARED_ELEMENT


def noise(a):
    for i in range(len(a)):
        a[i] = random.random()


def test_a_shared_generator_is_a_dependence():
    assert verdict_of(noise, floats()).conflict.reason.code is Code.SHARED_GENERATOR


def histogram(keys, counts):
    for key in keys:
        counts[key] += 1


def ranks(keys, counts):
    for i in range(len(keys)):
        counts[keys[i]] += 1
        keys[i] = counts[keys[i]]


def test_an_array_is_a_reduction_only_if_nothing_else_reads_it():
    loop, dependences = outer_loop(histogram, ints(), ints())
    verdict, reductions = verdict_with_array_reductions(loop, dependences)
    assert dependences.verdict(loop).conflict and not verdict.conflict
    assert [(r.array.name, r.operation) for r in reductions] == [("counts", "add")]

    verdict, reductions = verdict_with_array_reductions(*outer_loop(ranks, ints(), ints()))
    assert verdict.conflict and not reductions


def test_a_loop_is_indirect_only_if_the_data_chooses_its_indices():
    indirect = indirect_loop_of(*outer_loop(ranks, ints(), ints()))
    assert [array.name for array in indirect.arrays] == ["counts"]
    assert not indirect.rest.conflict
    assert indirect_loop_of(*outer_loop(flow_dependence, floats())) is None


def jacobi(a, b, steps):
    for _ in range(steps):
        b[2:-2] = a[:-4] + a[4:]
        a[1:-1] = b[:-2] + b[2:]


def mirror(a, b, steps):
    for _ in range(steps):
        b[:] = a[::-1]
        a[:] = b + 1


def test_the_skew_of_a_time_loop_follows_from_its_dependence_distances():
    skewed = skewed_body_of(*outer_loop(jacobi, floats(), floats(), 50))
    assert (len(skewed.sweeps), skewed.lag) == (2, 4)
    assert not skewed.are_positions_independent


def test_distances_that_are_not_constant_allow_no_skew():
    assert skewed_body_of(*outer_loop(mirror, np.zeros(100), np.zeros(100), 50)) is None
