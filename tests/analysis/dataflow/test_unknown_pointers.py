"""A pointer that was loaded from memory may alias anything."""

import pytest

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import UNKNOWN, Aliasing
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir.algebra import TRUE, ZERO, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.dead_code import remove_dead_code
from tests.support.hand_built import SIZE, SPAN, allocation, finish, loaded, program, vector


@pytest.fixture
def table():
    return vector("table", "input", ScalarType.POINTER)


def test_a_loaded_pointer_may_overlap_anything(table):
    given, made, chosen = (
        vector("given", "input"),
        vector("made"),
        ir.Var("either", ScalarType.POINTER),
    )
    array, fetching = loaded(table, ZERO)
    choice = select(ir.Var("flag", ScalarType.BOOL, "input"), array.owner, given.owner)
    aliasing = Aliasing(
        program((table, given), allocation(made), *fetching, ir.Assign(chosen, choice, SPAN))
    )
    for owner in (array.owner, chosen, ir.Var("never_seen", ScalarType.POINTER)):
        assert UNKNOWN in aliasing.origins(owner)
        assert aliasing.may_be_null(owner)
        assert all(aliasing.may_overlap(owner, other.owner) for other in (table, given, made))
    assert not aliasing.may_overlap(given.owner, made.owner)
    assert not aliasing.held_by(array.data)


def test_a_store_through_a_loaded_pointer_is_kept_and_may_write_any_input(table):
    array, fetching = loaded(table, ZERO)
    store = ir.Store(array, (ZERO,), SIZE, SPAN)
    whole = program((table, vector("given", "input")), *fetching, store, finish())
    assert store in remove_dead_code(whole).body
    assert written_inputs(whole) == list(whole.inputs)


@pytest.mark.parametrize("is_read", [True, False])
def test_a_load_through_a_loaded_pointer_keeps_other_stores(table, is_read):
    made, item = vector("made"), ir.Var("item", ScalarType.I64)
    array, fetching = loaded(table, ZERO)
    store = ir.Store(made, (ZERO,), SIZE, SPAN)
    load = ir.Assign(item, ir.Load(array, (ZERO,)) if is_read else SIZE, SPAN)
    whole = program((table,), allocation(made), store, *fetching, load, finish(item))
    assert (store in remove_dead_code(whole).body) == is_read


@pytest.mark.parametrize("is_loaded", [True, False])
def test_memory_behind_a_loaded_pointer_is_not_private_to_an_iteration(table, is_loaded):
    index = ir.Var("i", ScalarType.I64)
    array, fetching = loaded(table, index)
    opening = fetching if is_loaded else (allocation(array),)
    loop = ir.For(index, ZERO, SIZE, (*opening, ir.Store(array, (ZERO,), index, SPAN)), SPAN)
    verdict = Dependences(program((table,), loop, finish())).verdict(loop)
    assert (verdict.is_free and verdict.guard == TRUE) != is_loaded


@pytest.mark.parametrize("is_loaded", [True, False])
def test_no_time_tiles_over_a_loaded_pointer(table, is_loaded):
    given, (array, fetching) = vector("given", "input"), loaded(table, ZERO)

    def sweep(source, target):
        index, item = ir.Var("i", ScalarType.I64), ir.Var("item", ScalarType.I64)
        load = ir.Assign(item, ir.Load(source, (index,)), SPAN)
        return ir.For(index, ZERO, SIZE, (load, ir.Store(target, (index,), item, SPAN)), SPAN)

    steps = ir.For(
        ir.Var("t", ScalarType.I64), ZERO, SIZE, (sweep(given, array), sweep(array, given)), SPAN
    )
    opening = fetching if is_loaded else (allocation(array),)
    dependences = Dependences(program((table, given), *opening, steps, finish()))
    assert (skewed_body_of(steps, dependences) is None) == is_loaded
