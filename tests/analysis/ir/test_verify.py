"""The verifier accepts what keeps the IR's rules, and names each rule that is broken."""

import pytest

from autopar.analysis import ir
from autopar.analysis.ir.algebra import ONE, TRUE, ZERO, op, plus
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.ir.verify import InvalidProgram, verify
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

a, i, n, total = vector("a", "input"), variable("i"), variable("n"), variable("total", "cell")
x, done = variable("x", "input", ScalarType.F64), ir.Label("done")
load, leave = ir.Load(a, (ZERO,)), ir.Exit(done, SPAN)

# The complaint, a body that earns it, and the nearest one that does not.
RULES = {
    "plain variable assigned twice": (
        "n is assigned twice",
        [assign(n, ZERO), assign(n, ONE)],
        [assign(total, ZERO), assign(total, ONE)],
    ),
    "index shared by two loops": (
        "i is assigned twice",
        [for_loop(i), for_loop(i)],
        [for_loop(i), for_loop(n)],
    ),
    "use before definition": (
        "n is used out of scope",
        [store(a, ZERO, n), assign(n, ONE)],
        [assign(n, ONE), store(a, ZERO, n)],
    ),
    "use after its branch": (
        "n is used out of scope",
        [branch(TRUE, (assign(n, ONE),)), finish(n)],
        [branch(TRUE, (assign(n, ONE), finish(n)))],
    ),
    "index after its loop": (
        "i is used out of scope",
        [for_loop(i), finish(i)],
        [for_loop(i, finish(i))],
    ),
    "cell in an expression": (
        "read inside an expression",
        [assign(total, plus(total, 1))],
        [assign(n, total), assign(total, plus(n, 1))],
    ),
    "load in a store": (
        "read inside an expression",
        [store(a, ONE, load)],
        [assign(n, load), store(a, ONE, n)],
    ),
    "assignment of another type": ("n is given another", [assign(n, x)], [assign(n, ONE)]),
    "store of another type": ("a is given another", [store(a, ZERO, x)], [store(a, ZERO, ONE)]),
    "operands of two types": (
        "operands of mixed",
        [finish(op("add", x, ONE))],
        [finish(op("add", x, 1))],
    ),
    "float in an affine form": (
        "operands of mixed",
        [finish(plus(x, 1))],
        [assign(n, ONE), finish(plus(n, 1))],
    ),
    "number as a condition": ("no bool", [branch(ONE, ())], [branch(TRUE, ())]),
    "exit outside its block": (
        "exit to done from outside",
        [ir.Block(done, (), SPAN), leave],
        [ir.Block(done, (for_loop(i, leave),), SPAN)],
    ),
}


@pytest.mark.parametrize(("complaint", "broken", "mended"), RULES.values(), ids=RULES)
def test_a_rule_is_enforced(complaint, broken, mended):
    verify(program((a,), *mended))
    with pytest.raises(InvalidProgram, match=complaint):
        verify(program((a,), *broken))
