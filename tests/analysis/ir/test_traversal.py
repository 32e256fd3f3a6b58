"""Walking, rewriting, copying and slicing statements."""

import pytest

from autopar.analysis import ir
from autopar.analysis.ir import traversal
from autopar.analysis.ir.algebra import FALSE, ONE, TRUE, ZERO, integer, op, plus
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.verify import verify
from tests.support.hand_built import (
    SPAN,
    assign,
    branch,
    finish,
    for_loop,
    program,
    store,
    variable,
    vector,
)

a, i, j, item = vector("a", "input"), variable("i"), variable("j"), variable("item")
last, done = variable("last", "cell"), ir.Label("done")
load, keep, leave = assign(item, ir.Load(a, (i,))), assign(last, item), ir.Exit(done, SPAN)
clear = store(a, i, ZERO)
test = branch(op("lt", item, ZERO), (keep, leave), (clear,))
loop = for_loop(i, load, test)
search = ir.Block(done, (loop,), SPAN)


def test_walk_is_in_preorder():
    assert list(traversal.walk([search])) == [search, loop, load, test, keep, leave, clear]


def test_rewrite_goes_innermost_first_and_may_drop_or_add_statements():
    seen = []

    def change(s):
        seen.append(type(s))
        return {ir.Exit: (), ir.Store: (s, s)}.get(type(s), (s,))

    (changed,) = traversal.rewrite((test,), change)

    assert seen == [ir.Assign, ir.Exit, ir.Store, ir.If]
    assert (changed.then, changed.otherwise) == ((keep,), (clear, clear))
    assert test.then == (keep, leave)


def test_a_statement_reads_and_defines_only_what_its_own_line_does():
    assert traversal.reads(load) == {a.owner, a.data, i}
    assert (traversal.reads(test), traversal.targets(test)) == ({item}, ())
    assert (traversal.reads(loop), traversal.targets(loop)) == (set(), (i,))


def test_assigned_and_used_look_inside_bodies():
    assert traversal.assigned([search]) == {i, item, last}
    assert traversal.used([search]) == {a.owner, a.data, i, item}


def test_an_exit_is_open_until_its_block_closes_it():
    assert (traversal.open_exits([loop]), traversal.open_exits([search])) == ({done}, set())


@pytest.mark.parametrize(
    ("body", "falls"),
    [
        ((), True),
        ((test,), True),
        ((loop,), True),
        ((ir.Block(done, (leave,), SPAN),), True),
        ((ir.Check(FALSE, 1, (), False, SPAN, resumable=True),), True),
        ((ir.Check(FALSE, 1, (), False, SPAN),), False),
        ((branch(TRUE, (leave,), (finish(),)),), False),
        ((ir.While((), SPAN),), False),
    ],
)
def test_whether_control_falls_through(body, falls):
    assert traversal.falls_through(body) == falls


def test_a_perfect_nest_ends_at_the_first_body_of_several_statements():
    outer = for_loop(j, loop)
    assert traversal.perfect_nest(outer) == ([outer, loop], (load, test))
    assert traversal.perfect_nest(clear) == ([], (clear,))


def test_substitution_reaches_indices_and_values():
    (changed,) = traversal.substituted((store(a, plus(i, 1), i),), {i: ONE})
    assert (changed.indices, changed.value) == ((integer(2),), ONE)


def test_a_copy_has_its_own_variables_and_labels_but_shares_cells():
    (copy,) = traversal.copied((search,))
    verify(program((a,), search, copy))
    assert traversal.assigned([copy]) & traversal.assigned([search]) == {last}
    assert copy.label is not done


def test_a_copy_keeps_its_exits_to_outer_blocks():
    assert traversal.open_exits(traversal.copied((loop,))) == {done}


def test_a_slice_keeps_what_a_variable_needs_and_every_jump():
    kept = list(traversal.walk(sliced((search,), lambda _: False, [last])))
    assert [s for s in kept if not traversal.bodies(s)] == [load, keep, leave]


def test_a_slice_drops_a_loop_that_nothing_needs():
    assert sliced((for_loop(i, load), keep), lambda _: False) == ()
