"""The passes that remove temporary arrays, and trips through memory."""

import numpy as np

from autopar.analysis.passes.contraction import contract_arrays
from autopar.analysis.passes.double_buffers import double_buffer
from autopar.analysis.passes.forward_substitution import split_updates, substitute_temporaries
from autopar.analysis.passes.fusion import fuse
from autopar.analysis.passes.zero_fill import fill_zeros
from tests.support.lowering import floats, ints, loops, outline
from tests.support.passes import changed_by, is_left_alone


def outlines(programs):
    return tuple(map(outline, programs))


def overwritten(a):
    out = np.zeros(len(a))
    for i in range(len(a)):
        out[i] = a[i]
    return out


def with_a_margin(a):
    out = np.zeros(len(a))
    for i in range(1, len(a)):
        out[i] = a[i]
    return out


def scattered(keys):
    out = np.zeros(1000)
    for key in keys:
        out[key] = 1.0
    return out


def test_zeros_that_are_overwritten_are_never_written():
    assert outlines(changed_by(fill_zeros, overwritten, floats())) == (
        "zeros array; for (store array)",
        "new array; for (store array)",
    )


def test_zeros_that_may_be_read_are_written_by_a_loop():
    _, after = changed_by(fill_zeros, with_a_margin, floats())
    assert outline(after) == "new array; for (store array); for (store array)"


def test_an_array_with_scattered_writes_keeps_its_zeroed_pages():
    assert is_left_alone(fill_zeros, scattered, ints())


def differences(a):
    doubled = a * 2
    return doubled[1:] - doubled[:-1]


def read_after_its_source_changes(a):
    doubled = a * 2
    a[:] = 0.0
    return doubled[1:] - doubled[:-1]


def test_a_temporary_is_computed_where_it_is_read():
    assert outlines(changed_by(substitute_temporaries, differences, floats())) == (
        "new doubled; for (store doubled); new result; for (store result)",
        "new result; for (store result)",
    )


def test_a_temporary_whose_source_is_overwritten_stays():
    assert is_left_alone(substitute_temporaries, read_after_its_source_changes, floats())


def from_a_copy(a):
    old = a.copy()
    a[1:-1] = old[:-2] + old[2:]


def from_a_copy_that_lives_on(a):
    old = a.copy()
    a[1:-1] = old[:-2] + old[2:]
    a[0] = old[5]


def test_an_update_from_a_copy_goes_through_a_temporary():
    before, after = changed_by(split_updates, from_a_copy, floats())
    assert (len(loops(before)), len(loops(after))) == (2, 3)
    assert outline(after).endswith("for (store a)")


def test_an_update_is_not_split_if_the_copy_is_needed_anyway():
    assert is_left_alone(split_updates, from_a_copy_that_lives_on, floats())


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[:-2] + u[2:])


def diffuse_and_watch(u, view, steps):
    for t in range(steps):
        u[1:-1] = 0.5 * (u[:-2] + u[2:])
        view[0] = t


def test_a_time_loop_swaps_two_buffers_instead_of_copying_back():
    def time_step(program):
        (steps,) = (loop for loop in loops(program) if not loop.from_numpy and loops(loop))
        return outline(steps)

    before, after = map(time_step, changed_by(double_buffer, diffuse, floats(), 50))
    assert (before.count("new"), before.count("for")) == (1, 2)
    assert (after.count("new"), after.count("for")) == (0, 1)


def test_a_grid_with_another_view_is_not_double_buffered():
    u = floats()
    assert is_left_alone(double_buffer, diffuse_and_watch, u, u[5:], 50)


def two_maps(a, b):
    for i in range(len(a) - 1):
        a[i] *= 2
    for i in range(len(a) - 1):
        b[i] = a[i]


def reading_ahead(a, b):
    for i in range(len(a) - 1):
        a[i] *= 2
    for i in range(len(a) - 1):
        b[i] = a[i + 1]


def test_loops_over_one_range_are_fused():
    before, after = changed_by(fuse, two_maps, floats(), floats())
    assert outlines((before, after)) == ("for (store a); for (store b)", "for (store a; store b)")
    assert len(loops(after)[0].fused) == 1


def test_loops_are_not_fused_across_a_backward_dependence():
    assert is_left_alone(fuse, reading_ahead, floats(), floats())


def test_a_schedule_can_keep_loops_apart():
    assert is_left_alone(fuse, two_maps, floats(), floats(), fuse=False)


def normalised_rows(m):
    weights = np.sqrt(m - m.max(axis=1, keepdims=True) + 2)
    return weights / weights.sum(axis=1, keepdims=True)


def normalised_and_raw(m):
    weights = np.sqrt(m)
    return weights / weights.sum(axis=1, keepdims=True), weights


def test_a_temporary_contracts_to_the_row_that_an_iteration_uses():
    before, after = changed_by(contract_arrays, normalised_rows, floats(30, 30), exact=False)
    assert "new weights" not in outline(loops(before)[0])
    assert "new weights" in outline(loops(after)[0])


def test_an_array_that_is_returned_is_not_contracted():
    assert is_left_alone(contract_arrays, normalised_and_raw, floats(30, 30), exact=False)
