"""Equal pure expressions are one object, and statements keep their summaries."""

import gc
import math
import weakref
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir.algebra import TRUE
from autopar.analysis.ir.traversal import assigned, is_same, map_bodies, rewrite, used
from autopar.analysis.ir.types import ScalarType
from tests.support.hand_built import SPAN

F64 = ScalarType.F64


def test_equal_structure_gives_the_same_object():
    x = ir.Var("x", ScalarType.I64)
    assert ir.Op("neg", x.kind, (x,)) is ir.Op("neg", x.kind, (x,))
    assert ir.Affine(((x, 2),), 1) is ir.Affine(((x, 2),), 1) is not ir.Affine(((x, 2),), 0)
    assert ir.Const(F64, math.nan) is ir.Const(F64, float("nan"))
    assert x != replace(x)


def test_constants_with_other_bits_stay_apart():
    values = 0.0, -0.0, math.nan, -math.nan, 1.0
    assert len({ir.Const(F64, value) for value in values}) == len(values)
    assert ir.Const(F64, 1.0) != ir.Const(ScalarType.F32, 1.0)


def test_the_table_keeps_nothing_alive():
    x = ir.Var("x", F64)
    watched = weakref.ref(x), weakref.ref(ir.Op("neg", F64, (ir.Op("abs", F64, (x,)),)))
    del x
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_a_summary_goes_when_its_statement_changes():
    x, y, z = (ir.Var(name, F64) for name in "xyz")
    branch = ir.If(TRUE, (ir.Assign(x, z, SPAN),), (), SPAN)
    assert (assigned([branch]), used([branch])) == ({x}, {z})
    assert is_same(branch, replace(branch))
    assert rewrite((branch,), lambda s: (s,))[0] is branch
    changed = map_bodies(branch, lambda _: (ir.Assign(y, x, SPAN),))
    assert (assigned([changed]), used([changed])) == ({y}, {x})
