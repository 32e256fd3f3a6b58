"""What the analyses make of IR that is built by hand: new statements, and untraced pointers."""

import ast
import dataclasses
import re
import typing

import pytest

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import UNKNOWN, Aliasing, memory_accesses_of
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import traversal
from autopar.analysis.ir.algebra import TRUE, ZERO, integer, select
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.dead_code import remove_dead_code
from autopar.analysis.passes.simplify import simplify
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.llvm.builder import Module

SPAN = ir.Span(0, None, ast.parse("pass").body[0], None)
SIZE = integer(100)


def vector(name, role="plain", kind=ScalarType.I64):
    owner, data = ir.Var(name, ScalarType.POINTER, role), ir.Var(name, ScalarType.POINTER, role)
    return ir.Array(name, kind, owner, data, (SIZE,), (integer(8),))


def allocation(array):
    return ir.Allocate(array.owner, array.data, integer(800), False, SPAN)


def program(arrays, *body):
    inputs = tuple(
        ir.ArrayInput(a, ir.Var("writeable", ScalarType.BOOL, "input"), ()) for a in arrays
    )
    return ir.Program(inputs, (), body, True)


def loaded(table, index):
    """An array whose address comes from a table, and the statements that fetch it."""
    array = vector("loaded")
    return array, (
        ir.Assign(array.owner, ir.Load(table, (index,)), SPAN),
        ir.Assign(array.data, ir.ListField(array.owner, ScalarType.POINTER), SPAN),
    )


def finish(*scalars):
    return ir.RegionExit(0, scalars, (), SPAN)


@pytest.fixture
def table():
    return vector("table", "input", ScalarType.POINTER)


@pytest.mark.parametrize("kind", [*typing.get_args(ir.Stmt), ir.Return, ir.RecursiveFunction])
def test_a_signature_names_every_field_that_holds_code(kind):
    signature = kind.signature
    named = {*signature.evaluates, *signature.defines, *signature.reads, *signature.bodies}
    holds_code = re.compile(r"\b(Expr|Var|Array|ReturnedArray|Body)\b").search
    holding = {field.name for field in dataclasses.fields(kind) if holds_code(field.type)}
    # A routine only describes these cells. Its calls and returns use them.
    described = {"parameters", "results", "integers"} if kind is ir.RecursiveFunction else set()
    assert named == holding - described


@dataclasses.dataclass(frozen=True, eq=False)
class Novel:
    span: ir.Span

    signature: typing.ClassVar = ir.StatementSignature(ir.Effect.VISIBLE)


@pytest.mark.parametrize(
    "use",
    [
        lambda s: list(memory_accesses_of(s)),
        cost_of,
        lambda s: exposed((s,)),
        lambda s: traversal.falls_through((s,)),
        lambda s: program_text(program((), s)),
        lambda s: simplify(program((), s)),
        lambda s: remove_dead_code(program((), s)),
    ],
)
def test_a_new_statement_is_not_ignored(use):
    with pytest.raises(AssertionError, match="unreachable"):
        use(Novel(SPAN))


def test_rebuilding_keeps_a_new_field():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Likely(ir.If):
        odds: float = 0.5

    flag, other = (ir.Var("flag", ScalarType.BOOL, "input") for _ in range(2))
    (copy,) = traversal.copied((Likely(flag, (finish(),), (), SPAN, 0.9),), {flag: other})
    assert (type(copy), copy.condition, copy.odds) == (Likely, other, 0.9)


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


def test_llvm_is_not_told_that_a_loaded_pointer_is_apart(table):
    given, (array, fetching) = vector("given", "input"), loaded(table, ZERO)
    stores = (ir.Store(target, (ZERO,), SIZE, SPAN) for target in (given, array))
    whole, module = program((table, given), *fetching, *stores, finish()), Module()
    unit = CodegenUnit(module, whole, Dependences(whole))
    tags = [unit.scopes_of(a.owner) for a in (table, given, array)]

    def scopes(tag, role):
        number = re.search(rf"!{role} (!\d+)", tag)
        return set(re.search(rf"^{number[1]} = !{{(.*)}}", module.text(), re.M)[1].split(", "))

    def is_apart(one, other):
        return bool(one and other) and scopes(one, "alias.scope") <= scopes(other, "noalias")

    assert is_apart(tags[0], tags[1])
    assert not any(is_apart(tags[2], tag) or is_apart(tag, tags[2]) for tag in tags[:2])
