"""Expressions are built in a canonical form, and folding keeps a machine's arithmetic."""

import math

import pytest

from autopar.analysis import ir
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    cast,
    conjuncts,
    constant,
    dense_strides,
    integer,
    is_op,
    linear_terms,
    minus,
    negate,
    op,
    plus,
    select,
    subexpressions,
    substitute,
    times,
)
from autopar.analysis.ir.types import ScalarType
from tests.support.hand_built import variable

i, j = variable("i"), variable("j")
x, y = (variable(name, kind=ScalarType.F64) for name in "xy")
p, q = (variable(name, kind=ScalarType.BOOL) for name in "pq")


def test_variables_are_equal_by_identity_and_expressions_by_structure():
    assert variable("i") != i
    assert len({op("add", x, y), op("add", x, y), op("add", x, x)}) == 2


def test_zeros_of_two_signs_are_two_constants():
    assert constant(ScalarType.F64, 0.0) != constant(ScalarType.F64, -0.0)


@pytest.mark.parametrize(
    ("built", "canonical"),
    [
        (plus(i, j, 1), plus(1, j, i)),
        (minus(plus(i, j), j), i),
        (minus(i, i), ZERO),
        (times(2, plus(i, 3)), plus(i, i, 6)),
        (times(times(2, i), times(j, 3)), times(6, times(j, i))),
        (op("lt", i, plus(i, 1)), TRUE),
        (op("le", plus(i, 1), i), FALSE),
        (op("min", plus(i, 1), i), i),
        (op("max", plus(i, 1), i), plus(i, 1)),
        (op("wrap", integer(-1), j), minus(j, 1)),
        (op("and", p, TRUE), p),
        (op("or", p, TRUE), TRUE),
        (negate(negate(p)), p),
        (negate(op("lt", i, j)), op("le", j, i)),
        (negate(all_of([p, q])), any_of([negate(p), negate(q)])),
        (select(TRUE, i, j), i),
        (select(p, i, i), i),
        (select(p, q, FALSE), op("and", p, q)),
    ],
)
def test_equal_values_get_one_form(built, canonical):
    assert built == canonical


def test_an_affine_form_lists_its_terms_in_the_order_of_their_variables():
    assert linear_terms(plus(times(j, -3), 7, times(2, i))) == (((i, 2), (j, -3)), 7)


def test_identities_that_nan_or_a_negative_zero_would_break_are_not_applied():
    assert is_op(op("eq", x, x), "eq")
    assert is_op(negate(op("lt", x, y)), "not")
    assert is_op(op("add", x, 0.0), "add")
    assert is_op(op("mul", x, 0.0), "mul")


@pytest.mark.parametrize(
    ("kind", "value", "held"),
    [
        (ScalarType.U8, 256, 0),
        (ScalarType.I8, 128, -128),
        (ScalarType.I64, 2**63, -(2**63)),
        (ScalarType.F32, 0.1, 0.10000000149011612),
        (ScalarType.F32, 1e39, math.inf),
    ],
)
def test_a_constant_wraps_or_rounds_as_its_type_does(kind, value, held):
    assert constant(kind, value).value == held


def test_folded_integers_wrap_and_their_overflow_check_knows():
    largest = integer(2**63 - 1)
    assert op("add", largest, 1) == integer(-(2**63))
    assert (op("add_fits", largest, 1), op("add_fits", largest, 0)) == (FALSE, TRUE)


def test_only_a_lossless_cast_is_undone():
    narrow = variable("narrow", kind=ScalarType.I32)
    assert cast(cast(narrow, ScalarType.I64), ScalarType.I32) is narrow
    assert is_op(cast(cast(i, ScalarType.I32), ScalarType.I64), "cast")


def test_substitution_is_simultaneous_and_folds_its_result():
    assert substitute(minus(i, j), {i: j, j: i}) == minus(j, i)
    assert substitute(select(op("lt", i, j), x, y), {j: plus(i, 2)}) is x


def test_conjuncts_undo_all_of():
    assert list(conjuncts(all_of([p, TRUE, q, p]))) == [p, q]
    assert list(conjuncts(all_of([]))) == []


def test_subexpressions_come_innermost_first():
    product = op("mul", x, y)
    assert list(subexpressions(op("neg", product))) == [x, y, product, op("neg", product)]


def test_dense_strides_follow_the_order_of_the_axes():
    assert dense_strides(ScalarType.F64, (i, j), (0, 1)) == (times(8, j), integer(8))
    assert dense_strides(ScalarType.F32, (i, j), (1, 0)) == (integer(4), times(4, i))


def test_an_expression_knows_its_variables():
    expr = op("lt", plus(i, 1), times(j, j))
    assert isinstance(expr, ir.Op)
    assert (expr.variables, expr.kind) == ({i, j}, ScalarType.BOOL)
