"""The simplifier keeps the statements that it leaves alone, but never lets one stand twice."""

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir.algebra import integer
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.simplify import simplify
from tests.support.lowering import floats, loops, lower, statements


def cleared(a):
    for i in range(len(a)):
        a[i] = 0.0


def settled(program):
    return simplify(simplify(program))


def test_an_unchanged_loop_is_the_same_object():
    program = settled(lower(cleared, floats()))
    assert loops(simplify(program))[0] is loops(program)[0]


def test_a_repeated_loop_is_copied():
    program = settled(lower(cleared, floats()))
    twice = list(walk(simplify(replace(program, body=(*loops(program), *program.body))).body))
    assert len(statements(twice, ir.Store)) > 1
    assert len(set(twice)) == len(twice)


def test_a_settled_loop_takes_a_value_that_has_become_known():
    program = lower(cleared, floats())
    (loop,), cell = loops(program), ir.Var("stop", ScalarType.I64, "cell")
    stop, span = ir.Var("stop", ScalarType.I64), loop.span

    def with_stop(value, loop):
        body = ir.Assign(cell, value, span), ir.Assign(stop, cell, span), loop
        return replace(program, body=body)

    (loop,) = loops(settled(replace(program, body=(replace(loop, stop=stop),))))
    assert loops(simplify(with_stop(integer(7), loop)))[0].stop == integer(7)
