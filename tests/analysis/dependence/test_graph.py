"""The semantic graph: its edges, and its colors, of which each may run at once."""

import pytest

from autopar.analysis import ir
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.query import Dependences
from tests.support.lowering import floats, ints, lower


def loop_nodes(fn, *arguments):
    program = lower(fn, *arguments)
    nodes = graph.build(program.body, Dependences(program))
    return [node for node in nodes if isinstance(node.statement, ir.For)]


def diamond(a):
    top = a + 1
    left = top * 2
    right = top * 3
    return left + right


def two_readers(a):
    doubled = a * 2
    tripled = a * 3
    return doubled, tripled


def write_after_read(a):
    doubled = a * 2
    a[:] = 0.0
    return doubled


def write_after_write(a):
    a[:] = 0.0
    a[::2] = 1.0


def through_a_scalar(a):
    total = 0.0
    for x in a:
        total += x
    return a + (total * 2)


def late_but_independent(a):
    first = a + 1
    second = first * 2
    third = a * 3
    return second, third


@pytest.mark.parametrize(
    ("fn", "colors"),
    [
        (diamond, [0, 1, 1, 2]),
        (two_readers, [0, 0]),
        (write_after_read, [0, 1]),
        (write_after_write, [0, 1]),
        (through_a_scalar, [0, 1]),
        (late_but_independent, [0, 1, 0]),
    ],
)
def test_a_loop_comes_one_color_after_the_loops_that_it_needs(fn, colors):
    assert [node.color for node in loop_nodes(fn, floats())] == colors


def test_a_loop_awaits_only_its_nearest_predecessors():
    top, left, right, bottom = loop_nodes(diamond, floats())
    assert left.awaited_loops == right.awaited_loops == [top.statement.span]
    assert set(bottom.awaited_loops) == {left.statement.span, right.statement.span}


def fill_both(a, b):
    a[:] = 1.0
    b[:] = 2.0


def test_arguments_that_overlap_are_written_in_turn():
    a = floats()
    assert [node.color for node in loop_nodes(fill_both, a, floats())] == [0, 0]
    assert [node.color for node in loop_nodes(fill_both, a[:60], a[40:])] == [0, 1]


def two_gathers(a, keys):
    x = y = 0.0
    for key in keys:
        x += a[key]
    for key in keys:
        y += a[key + 1]
    return x, y


def test_loops_that_may_raise_keep_their_order_though_they_share_no_data():
    first, second = loop_nodes(two_gathers, floats(), ints())
    assert first.raises and second.raises
    assert (first in second.predecessors, first in second.producers) == (True, False)
    assert (first.color, second.color) == (0, 1)


def three_uses_of_memory(n, x, a, keys):
    for _ in range(n):
        x = x * x
    a[:] = x
    for i in range(len(keys)):
        a[keys[i]] = 0.0


def test_a_node_says_how_it_uses_memory():
    nodes = loop_nodes(three_uses_of_memory, 100, 0.5, floats(), ints())
    assert [node.memory_use.name for node in nodes] == ["PURE", "REGULAR", "INDIRECT"]


def a_map(a, b, keys):
    for i in range(len(a)):
        b[i] = a[i] * 2


def a_stencil(a, b, keys):
    for i in range(1, len(a) - 1):
        b[i] = a[i - 1] + a[i + 1]


def a_window(a, b, keys):
    for i in range(len(a) - 40):
        largest = 0.0
        for j in range(40):
            largest = max(largest, a[i + j])
        b[i] = largest


def a_map_and_a_reduction(a, b, keys):
    count = 0
    for i in range(len(a)):
        b[i] = a[i] * 2
        count += 1 if a[i] > 0.5 else 0
    return count


def a_scan(a, b, keys):
    count = 0
    for i in range(len(a)):
        count += 1 if a[i] > 0.5 else 0
        keys[i] = count


def a_filter(a, b, keys):
    return [x for x in a if x > 0.5]


def a_scatter(a, b, keys):
    for i in range(len(a)):
        b[keys[i]] = a[i]


def a_recurrence(a, b, keys):
    for i in range(2, len(a)):
        a[i] = a[i - 1] * a[i - 2]


@pytest.mark.parametrize(
    ("fn", "patterns", "is_serial"),
    [
        (a_map, ("map",), False),
        (a_stencil, ("stencil",), False),
        (a_window, ("sliding window",), False),
        (a_map_and_a_reduction, ("map", "reduction"), False),
        (a_scan, ("scan",), False),
        (a_filter, ("filter",), False),
        (a_scatter, ("scatter",), True),
        (a_recurrence, ("recurrence",), True),
    ],
)
def test_a_node_carries_its_verdict_and_its_patterns(fn, patterns, is_serial):
    (node,) = loop_nodes(fn, floats(), floats(), ints())
    assert (node.patterns, bool(node.verdict.conflict)) == (patterns, is_serial)


def test_loops_are_grouped_by_color():
    top, left, right, bottom = nodes = loop_nodes(diamond, floats())
    assert graph.loops_by_color(nodes) == [[top], [left, right], [bottom]]
