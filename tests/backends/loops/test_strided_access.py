"""Two cures for inner loops that stride across memory: staged copies, and outer vectorisation."""

from autopar.analysis import ir
from autopar.backends.loops.outer_vectorise import vectorise_outer
from autopar.backends.loops.stage_array import pack, transpose
from autopar.backends.schedule.loop_kinds import LoopKind
from tests.support.lowering import floats, loops, outline, source_line, statements
from tests.support.passes import changed_by, is_left_alone


def distances(a, b, out):
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = abs(a[i, 0] - b[j, 0]) + abs(a[i, 1] - b[j, 1])


def test_an_array_that_is_reread_across_its_rows_is_packed_if_the_work_is_large():
    before, after = changed_by(pack, distances, floats(30, 30), floats(30, 30), floats(30, 30))
    nest = outline(before)
    assert outline(after) == f"if (new b; for (for (store b)); {nest}) else ({nest})"


def test_an_array_that_the_nest_may_write_is_not_packed():
    b = floats(30, 30)
    assert is_left_alone(pack, distances, floats(30, 30), b, b[:], pack=True)


def sweep_columns(q, weights):
    for k in range(q.shape[1]):
        for j in range(k):
            for i in range(1, len(q)):
                q[i, j] += weights[k] * q[i, k] * q[i - 1, j]


def test_a_matrix_that_is_written_by_columns_is_transposed_and_copied_back():
    before, after = changed_by(transpose, sweep_columns, floats(30, 30), floats(30), swap=False)
    (choice,) = (s for s in after.body if isinstance(s, ir.If))
    assert outline(choice.otherwise) == outline(before)
    owners = [store.array.owner for store in statements(choice.then, ir.Store)]
    assert [owner.role for owner in (owners[0], owners[-1])] == ["plain", "input"]


def test_a_matrix_with_another_view_is_not_transposed():
    q = floats(30, 30)
    assert is_left_alone(transpose, sweep_columns, q, q[0], swap=False, transpose=True)


def column_sums(m, out):
    for j in range(m.shape[1]):
        total = 0.0
        for i in range(len(m)):
            total += m[i, j]
        out[j] = total


def chained_column_sums(m, out):
    for j in range(1, m.shape[1]):
        total = out[j - 1]
        for i in range(len(m)):
            total += m[i, j]
        out[j] = total


def test_a_strip_of_the_outer_loop_moves_innermost():
    _, after = changed_by(vectorise_outer, column_sums, floats(30, 30), floats(30))
    assert loops(after)[0].plan is LoopKind.STRIPS
    (down,) = (loop for loop in loops(after) if source_line(loop.span).startswith("for i"))
    assert [source_line(loop.span)[:5] for loop in loops(down)] == ["for j"]


def test_dependent_columns_are_not_put_in_vector_lanes():
    assert is_left_alone(
        vectorise_outer, chained_column_sums, floats(30, 30), floats(30), sink=True
    )
