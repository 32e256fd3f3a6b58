"""A new kind of statement, or a new field, is never silently ignored."""

import dataclasses
import re
import typing

import pytest

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses_of
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.ir import traversal
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.dead_code import remove_dead_code
from autopar.analysis.passes.simplify import simplify
from tests.support.hand_built import SPAN, finish, program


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
    @dataclass(frozen=True, eq=False)
    class Likely(ir.If):
        odds: float = 0.5

    flag, other = (ir.Var("flag", ScalarType.BOOL, "input") for _ in range(2))
    (copy,) = traversal.copied((Likely(flag, (finish(),), (), SPAN, 0.9),), {flag: other})
    assert (type(copy), copy.condition, copy.odds) == (Likely, other, 0.9)
