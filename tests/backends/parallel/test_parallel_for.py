"""Which loops become a `ParallelFor`, and what its chunks are given for each pattern."""

from dataclasses import replace

import numpy as np
import pytest

from autopar.analysis import ir
from autopar.analysis.common.reasons import Code
from autopar.analysis.ir.algebra import TRUE
from autopar.analysis.ir.parallel import ParallelFor
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.traversal import rewrite
from autopar.analysis.ir.verify import InvalidProgram, verify
from autopar.backends.parallel.buffer_liveness import mark_live_buffers
from autopar.backends.parallel.stack_allocation import allocate_on_stack
from autopar.backends.plan import parallelise
from autopar.backends.schedule.loop_kinds import LoopKind
from tests.support.hand_built import finish, variable
from tests.support.lowering import floats, ints, loops, source_line, statements
from tests.support.passes import changed_by, planned


def chunks_of(fn, *arguments, **options):
    (loop,) = statements(planned(fn, *arguments, **options), ParallelFor)
    return loop.chunks


def why_serial(fn, *arguments, **options):
    plan = planned(fn, *arguments, **options)
    assert not statements(plan, ParallelFor)
    return plan.notes[0].reason.code


def add_indices(m):
    for i in range(len(m)):
        for j in range(m.shape[1]):
            m[i, j] += i - j


def test_only_the_outermost_independent_loop_becomes_parallel():
    before, after = changed_by(parallelise, add_indices, floats(30, 30))
    (loop,) = statements(after, ParallelFor)
    assert loop.index is loops(before)[0].index
    chunk = loops(loop.chunks.body)[0]
    assert (chunk.start, chunk.stop) == (loop.chunks.low, loop.chunks.high)
    assert loop.chunks.guard == TRUE and not (loop.chunks.merge or loop.chunks.opening)


@pytest.mark.parametrize("part", ["opening", "body", "merge", "serial"])
def test_the_walker_printer_and_verifier_see_each_part_of_a_parallel_loop(part):
    _, program = changed_by(parallelise, add_indices, floats(30, 30))
    stray = finish(variable("stray"))

    def spoilt(s):
        if isinstance(s, ParallelFor):
            return (replace(s, chunks=replace(s.chunks, **{part: (stray,)})),)
        return (s,)

    program = replace(program, body=rewrite(program.body, spoilt))

    assert stray in statements(program, ir.RegionExit)
    assert "finish 0(stray." in program_text(program)
    with pytest.raises(InvalidProgram, match="stray is used out of scope"):
        verify(program, is_planned=True)


def from_the_mirrored_row(m):
    for i in range(1, len(m)):
        for j in range(m.shape[1]):
            m[i, j] = m[i - 1, m.shape[1] - 1 - j]


def test_inside_a_serial_loop_a_parallel_one_keeps_a_serial_version():
    (loop,) = statements(planned(from_the_mirrored_row, floats(30, 30)), ParallelFor)
    assert source_line(loop.span).startswith("for j")
    assert loop.chunks.is_nested and loops(loop.chunks.serial)


def squares(a):
    for i in range(1, len(a)):
        a[i] = a[i - 2] * a[i - 2]


def fifty(a):
    for i in range(50):
        a[i] = 0.0


def test_a_serial_loop_says_why():
    assert why_serial(squares, floats()) is Code.SHARED_ELEMENT
    assert why_serial(fifty, floats(), force_parallel=False) is Code.SMALL_WORK


def shifted_by(a, n, k):
    for i in range(n):
        a[i + k] = a[i] * 2


def test_a_conditional_verdict_guards_the_chunks():
    assert chunks_of(shifted_by, floats(), 40, 50).guard != TRUE


def total(a):
    result = 0.0
    for x in a:
        result += x
    return result


def test_a_reduction_merges_the_results_of_its_chunks():
    chunks = chunks_of(total, floats(), exact=False)
    (cell,) = (cell for cell in chunks.cells if cell.name == "result")
    assert cell in {s.target for s in statements(chunks.merge, ir.Assign)}
    assert why_serial(total, floats()) is Code.EXACT_ORDER


def test_a_reassociated_sum_can_be_run_again_in_order():
    assert LoopKind.IN_ORDER in {loop.plan for loop in loops(planned(total, floats(), exact=False))}


def count_up(a, out):
    count = 0
    for i in range(len(a)):
        count += 1 if a[i] > 0.5 else 0
        out[i] = count


def smoothed(a, out):
    level = 0.0
    for i in range(len(a)):
        level = 0.9 * level + a[i]
        out[i] = level


@pytest.mark.parametrize(
    ("fn", "out", "cell", "is_exact"),
    [(count_up, ints(), "count", True), (smoothed, floats(), "level", False)],
)
def test_a_scan_summarises_each_chunk_without_writing(fn, out, cell, is_exact):
    scan = chunks_of(fn, floats(), out, exact=False).scan
    assert ([c.name for c in scan.cells], scan.is_exact) == ([cell], is_exact)
    assert loops(scan.summary) and not statements(scan.summary, ir.Store)


def large_ones(a):
    return [x for x in a if x > 0.5]


def test_each_chunk_of_a_filter_appends_to_its_own_list():
    chunks = chunks_of(large_ones, floats())
    (private,) = chunks.private_lists
    assert {s.owner for s in statements(chunks.body, ir.Append)} == {private.own}


def first_large(a):
    for i in range(len(a)):
        if a[i] > 0.9:
            return i
    return -1


def test_a_search_resumes_serially_in_the_chunk_that_hit():
    chunks = chunks_of(first_large, floats())
    assert chunks.hit in {s.label for s in statements(chunks.body, ir.Exit)}
    assert loops(chunks.serial)


def through_scratch(m, scratch):
    for i in range(len(m)):
        for j in range(m.shape[1]):
            scratch[j] = m[i, j] * 2
        for j in range(m.shape[1]):
            m[i, j] = scratch[m.shape[1] - 1 - j]


def histogram(keys, counts):
    for key in keys:
        counts[key] += 1


def test_scratch_is_privatised_and_never_merged():
    chunks = chunks_of(through_scratch, floats(30, 30), floats(30))
    assert len(chunks.private) == 1 and statements(chunks.opening, ir.Allocate)
    assert not chunks.reduced_elements


def test_the_private_copies_of_an_array_reduction_are_merged():
    chunks = chunks_of(histogram, ints(), ints())
    assert len(chunks.private) == 1 and chunks.reduced_elements
    assert {s.array.name for s in statements(chunks.merge, ir.Store)} == {"counts"}


def sparse_row_sums(starts, values, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k]
        out[i] = total


def test_compressed_rows_are_balanced_by_their_pointers():
    balance = chunks_of(sparse_row_sums, ints(), floats(), floats(99)).balance
    assert [s.value.array.name for s in statements(balance.steps, ir.Assign)] == ["starts"]
    assert chunks_of(add_indices, floats(30, 30)).balance is None


def three_arrays(a):
    first = a[::-1].copy()
    first[0] = 1.0
    second = first[::-1].copy()
    second[0] = 2.0
    return second[::-1].copy()


def small_products(a):
    kept = np.ones(3)
    for i in range(len(a)):
        kept = (np.eye(3) * a[i]) @ kept
    return kept


def test_a_small_array_that_does_not_escape_is_on_the_stack():
    _, after = changed_by(allocate_on_stack, small_products, floats())
    places = {s.owner.name: s.place for s in statements(after, ir.Allocate)}
    assert places["product"] == "arena" and "stack" in places.values()


def test_an_allocation_knows_which_earlier_ones_are_live():
    _, after = changed_by(mark_live_buffers, three_arrays, floats())
    first, second, third = statements(after, ir.Allocate)
    assert (first.roots, second.roots, third.roots) == ((), (first.owner,), (second.owner,))
