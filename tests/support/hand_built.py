"""Shorthands for IR that a test builds by hand."""

import ast

from autopar.analysis import ir
from autopar.analysis.ir.algebra import ZERO, integer
from autopar.analysis.ir.types import ScalarType

SPAN = ir.Span(0, None, ast.parse("pass").body[0], None)
SIZE = integer(100)


def variable(name, role="plain", kind=ScalarType.I64):
    return ir.Var(name, kind, role)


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


def assign(target, value):
    return ir.Assign(target, value, SPAN)


def store(array, index, value):
    return ir.Store(array, (index,), value, SPAN)


def for_loop(index, *body):
    return ir.For(index, ZERO, SIZE, body, SPAN)


def branch(condition, then, otherwise=()):
    return ir.If(condition, then, otherwise, SPAN)


def finish(*scalars):
    return ir.RegionExit(0, scalars, (), SPAN)


def loaded(table, index):
    """An array whose address comes from a table, and the statements that fetch it."""
    array = vector("loaded")
    return array, (
        assign(array.owner, ir.Load(table, (index,))),
        assign(array.data, ir.ListField(array.owner, ScalarType.POINTER)),
    )
