"""Tiling, time tiling, wavefronts, register tiling and unroll-and-jam."""

import pytest

from autopar.analysis import ir
from autopar.backends.loops.heuristics import tile
from autopar.backends.loops.register_tile import interleave_recurrences, tile_registers
from autopar.backends.schedule.loop_kinds import LoopKind
from tests.support.lowering import floats, loops, outline, statements
from tests.support.passes import changed_by, is_left_alone


def kinds(program):
    return {loop.plan for loop in loops(program)}


def down_the_columns(m):
    for i in range(1, len(m)):
        m[i] = m[i] / (1 + m[i - 1] * m[i - 1])


def jacobi(a, b):
    for _ in range(len(a)):
        b[1:-1] = a[:-2] + a[2:]
        a[1:-1] = b[:-2] + b[2:]


def gauss_seidel(m):
    for i in range(1, len(m)):
        for j in range(1, m.shape[1]):
            m[i, j] = m[i - 1, j] * m[i, j - 1]


def mirrored_steps(a, b):
    for _ in range(len(a)):
        b[:] = a[::-1]
        a[:] = b + 1


@pytest.mark.parametrize(
    ("fn", "arguments", "kind"),
    [
        (down_the_columns, [floats(30, 30)], LoopKind.TILES),
        (jacobi, [floats(), floats()], LoopKind.TIME_TILES),
        (gauss_seidel, [floats(30, 30)], LoopKind.PIPELINE),
    ],
)
def test_the_dependence_distances_choose_the_kind_of_tile(fn, arguments, kind):
    _, after = changed_by(tile, fn, *arguments)
    assert kinds(after) & {LoopKind.TILES, LoopKind.TIME_TILES, LoopKind.PIPELINE} == {kind}
    assert is_left_alone(tile, fn, *arguments, tiled=False)


def test_steps_that_reach_across_the_array_are_not_tiled():
    assert is_left_alone(tile, mirrored_steps, floats(), floats(), tiled=True)


def new_grid_each_step(a):
    for _ in range(len(a)):
        old = a.copy()
        a[2:-1] = old[:-3] + old[3:]


def test_time_tiles_allocate_their_buffers_once():
    _, after = changed_by(tile, new_grid_each_step, floats())
    assert statements(after, ir.Allocate)
    assert not any(statements(loop, ir.Allocate) for loop in loops(after))


def product(a, b, c):
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def test_a_product_is_tiled_for_the_cache_and_for_registers():
    _, after = changed_by(tile_registers, product, *(floats(30, 30) for _ in "abc"))
    assert [loop.index.name for loop in loops(after)[:3]] == ["tile"] * 3
    innermost = next(loop for loop in loops(after) if not loops(loop))
    assert len(statements(innermost, ir.Store)) > 1
    assert LoopKind.REMAINDER in kinds(after)


def test_a_product_into_its_own_operand_keeps_its_order():
    c = floats(30, 30)
    assert is_left_alone(tile_registers, product, c, floats(30, 30), c, unroll=2)


def matrix_vector(m, x, out):
    for i in range(len(m)):
        total = 0.0
        for j in range(len(x)):
            total += m[i, j] * x[j]
        out[i] = total


@pytest.mark.parametrize("factor", [2, 3])
def test_unroll_and_jam_shares_one_inner_loop_and_leaves_a_remainder(factor):
    arguments = floats(30, 30), floats(30), floats(30)
    _, after = changed_by(tile_registers, matrix_vector, *arguments, unroll=factor)
    assert outline(after) == f"for (for (){'; store out' * factor}); for (for (); store out)"


def logistic_rows(m):
    for i in range(len(m)):
        x = 0.5
        for j in range(m.shape[1]):
            x = m[i, j] * x * (1 - x)
            m[i, j] = x


def test_independent_recurrences_are_interleaved():
    before, after = changed_by(interleave_recurrences, logistic_rows, floats(30, 30))
    assert outline(before) == "for (for (store m))"
    assert outline(after).startswith("for (for (store m; store m")
    assert LoopKind.REMAINDER in kinds(after)


def logistic_throughout(m):
    x = 0.5
    for i in range(len(m)):
        for j in range(m.shape[1]):
            x = m[i, j] * x * (1 - x)
            m[i, j] = x + i


def test_rows_that_continue_one_recurrence_are_not_interleaved():
    assert is_left_alone(interleave_recurrences, logistic_throughout, floats(30, 30))
