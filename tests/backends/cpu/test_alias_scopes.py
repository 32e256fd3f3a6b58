"""The alias metadata that LLVM is given."""

import re

import pytest

from autopar.analysis import ir
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir.algebra import ZERO
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import recursion
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.llvm.builder import Module
from tests.support.hand_built import SIZE, SPAN, finish, loaded, program, vector


@pytest.fixture
def table():
    return vector("table", "input", ScalarType.POINTER)


def test_llvm_is_not_told_that_a_loaded_pointer_is_apart(table):
    given, (array, fetching) = vector("given", "input"), loaded(table, ZERO)
    stores = (ir.Store(target, (ZERO,), SIZE, SPAN) for target in (given, array))
    whole, module = program((table, given), *fetching, *stores, finish()), Module()
    unit = CodegenUnit(module, whole, Dependences(whole), recursion.write)
    tags = [unit.alias_scopes.of(a.owner) for a in (table, given, array)]

    def scopes(tag, role):
        number = re.search(rf"!{role} (!\d+)", tag)
        return set(re.search(rf"^{number[1]} = !{{(.*)}}", module.text(), re.M)[1].split(", "))

    def is_apart(one, other):
        return bool(one and other) and scopes(one, "alias.scope") <= scopes(other, "noalias")

    assert is_apart(tags[0], tags[1])
    assert not any(is_apart(tags[2], tag) or is_apart(tag, tags[2]) for tag in tags[:2])
