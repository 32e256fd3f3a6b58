"""Names, runs, starts, inputs and visibility."""

import ast
import textwrap

import pytest

from autopar.analysis.source.functions import source_of
from autopar.analysis.source.regions import LONGEST_WINDOW, plan_regions
from autopar.analysis.source.scopes import assigned_names, read_names
from tests.support.fake_sites import Declining, decorating_with

load = decorating_with(Declining)

PRELUDE = """
import inspect, math, sys
import numpy as np
def peek(): return sys._getframe(1).f_locals
def peek_indirectly(): return peek()
def harmless(): return np.stack([])
def f(a, b, n):
"""


@pytest.fixture
def starts(load):
    """The starts in a function body, by the first line of their first statement."""

    def plan(body):
        f = load(PRELUDE + textwrap.indent(textwrap.dedent(body), "    ")).f
        found = plan_regions(source_of(f), f, f).starts
        return {ast.unparse(node).splitlines()[0]: start for node, start in found.items()}

    return plan


@pytest.mark.parametrize(
    ("text", "assigned", "read"),
    [
        ("a, *b = c[d] = e", "a b", "c d e"),
        ("a += b", "a", "a b"),
        ("[w for v in x if (w := v * k)]", "w", "x k w"),
        ("[v for v in v]", "", "v"),
        ("def g(p, q=d):\n    t = p\n    return t + u", "g", "d u"),
        ("def g():\n    nonlocal u\n    global v\n    u = v", "g", "u"),
        ("lambda p: (t := p + u)", "", "u"),
        ("import a.b, c as d", "a d", ""),
        ("try: pass\nexcept E as e: del x", "e x", "E x"),
        ("match s:\n    case [a, *b] | {1: a, **b}: pass", "a b", "s"),
    ],
)
def test_names(text, assigned, read):
    body = ast.parse(text).body
    assert assigned_names(body) == set(assigned.split())
    assert read_names(body) == set(read.split())


def test_scalar_statements_get_a_start_only_ahead_of_a_loop(starts):
    found = starts("""
        rows, cols = a.shape
        half = len(a) // 2 + int(n)
        for i in range(half):
            angle = math.sin(i * math.pi) / cols
            print(angle)
            b[i] = angle
        c = a * half
    """)
    ahead, *rest = found
    assert ahead == "rows, cols = a.shape"
    assert rest == ["for i in range(half):", "b[i] = angle", "c = a * half"]
    assert [start.in_loop for start in found.values()] == [False, False, True, False]


def test_a_run_ends_at_what_cannot_compile_but_a_loop_always_starts(starts):
    found = starts("""
        x = a * b
        global G
        y = 0
        if n:
            del y
        for i in a:
            with b: yield
        G = a * b
        z = a + b
    """)
    assert {line: len(start.statements) for line, start in found.items()} == {
        "x = a * b": 2,
        "for i in a:": 3,
        "G = a * b": 2,
        "z = a + b": 1,
    }


def test_windows_are_capped_and_numbered_in_order(starts):
    found = list(starts("".join(f"x{k} = a * {k}\n" for k in range(70))).values())
    assert [start.first for start in found] == list(range(70))
    assert [len(found[k].statements) for k in (0, 69)] == [LONGEST_WINDOW, 1]


def test_inputs_are_read_before_assignment_and_may_be_bound(starts):
    loop = starts("""
        total = scratch = 0
        if n:
            perhaps = 1
        for i in range(n):
            scratch = a[i]
            total += scratch + perhaps
            last = i
        return last
    """)["for i in range(n):"]
    assert loop.inputs == ("a", "n", "perhaps", "total")
    assert loop.maybe_unbound == {"perhaps"}
    assert loop.visible_after == ({"last"}, set())


def test_visibility_follows_each_way_out(starts):
    start = starts("""
        try:
            for i in range(n):
                print(again)
                again = later = final = dead = a * b
                again = 0
                print(i)
            print(later)
        finally:
            print(final)
    """)["again = later = final = dead = a * b"]
    watched = {"again", "later", "final", "dead"}
    assert start.handled
    assert start.visible_after[0] & watched == {"later", "final"}
    assert start.visible_on_continue & watched == {"again", "later", "final"}
    assert start.visible_on_break & watched == {"later", "final"}
    assert start.visible_on_return & watched == {"final"}


@pytest.mark.parametrize(
    ("later", "visible", "captured"),
    [
        ("t = 0; print(t)", False, False),
        ("harmless(); np.stack(a); stack = []; stack.pop()", False, False),
        ("print(locals())", True, False),
        ("b(n)", True, False),
        ("a.plot(n)", True, False),
        ("t = 0; b(n)", False, False),
        ("a.sum(); np.add.at(a, 0, 1); math.sqrt(n); f'{n}'.strip()", False, False),
        ("g = lambda: 0; g()", False, False),
        ("g = lambda: 0; g = b; g()", True, False),
        ("peek_indirectly()", True, False),
        ("inspect.stack()", True, False),
        ("a.query('x > 1')", True, False),
        ("a.select('x > @t')", True, False),
        ("t = 0; sum(t * v for v in a); [t for v in a]", False, False),
        ("t = 0; b.keep(t * v for v in a)", True, True),
        ("t = 0; sum = b; sum(t * v for v in a)", True, True),
        ("t = 0; [lambda: t for v in a]", True, True),
    ],
)
def test_what_can_observe_a_variable(starts, later, visible, captured):
    start = starts(f"t = a * b\n{later}")["t = a * b"]
    assert ("t" in start.visible_after[0]) == visible
    assert ("t" in start.captured) == captured


def test_a_helper_defined_after_planning_is_examined(load):
    module = load("import sys\ndef f(a):\n    t = a * a\n    late()\ndef g(): sys._getframe(1)")
    start, *_ = plan_regions(source_of(module.f), module.f, module.f).starts.values()
    module.late = module.g
    assert "t" in start.visible_after[0]


@pytest.mark.parametrize(
    ("statement", "expressions"),
    [
        ("x = a * b + 1", []),
        ("return [v for v in a]", []),
        ("a.x = a * b + 1", ["a * b + 1"]),
        ("a.append(np.exp(b) * 2)", ["np.exp(b) * 2"]),
        ("print(a * b, sum(v for v in a))", ["sum((v for v in a))"]),
        ("yield [v * v + 1 for v in a]", ["[v * v + 1 for v in a]"]),
        ("if (a * b).sum(): pass", ["(a * b).sum()"]),
        ("print((w := a) * b + 1)", []),
        ("print(late * b + 1); late = 1", []),
    ],
)
def test_expression_starts(starts, statement, expressions):
    found = {text: start for text, start in starts(statement).items() if start.is_expression}
    assert list(found) == expressions
    assert all(ast.unparse(found[text].statements[0]) == f"return {text}" for text in found)
