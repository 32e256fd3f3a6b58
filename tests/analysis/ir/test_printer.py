"""The IR's text keys the disk cache: equal programs must print alike, and others must not."""

import re
from dataclasses import replace

import numpy as np
import pytest

from autopar.analysis import ir
from autopar.analysis.ir.algebra import ZERO, op, plus, times
from autopar.analysis.ir.printer import program_text
from tests.support.hand_built import (
    SPAN,
    allocation,
    assign,
    branch,
    finish,
    for_loop,
    program,
    store,
    variable,
    vector,
)
from tests.support.lowering import floats, lower


def test_a_program_prints_as_indented_text():
    a, i, item, found = vector("a"), variable("i"), variable("item"), variable("found", "cell")
    done = ir.Label("done")
    hit = (assign(found, i), ir.Exit(done, SPAN))
    search = for_loop(
        i,
        assign(item, ir.Load(a, (i,))),
        ir.Check(op("ne", item, 7), 1, (i,), False, SPAN),
        branch(op("lt", item, ZERO), hit, (store(a, i, plus(times(2, item), 1)),)),
    )

    text = program_text(program((), allocation(a), ir.Block(done, (search,), SPAN), finish()))

    assert [line.removesuffix("  # 0") for line in text.splitlines()] == [
        "exact",
        "array a.5: int64[100] strides (8) at a.1 in a.0",
        "a.0, a.1 = allocate(800)",
        "block done.2:",
        "    for i.3 in range(0, 100):",
        "        item.4: int64 = a.5[i.3]",
        "        check ne(item.4, 7) else raise 1(i.3)",
        "        if lt(item.4, 0):",
        "            $found.6: int64 = i.3",
        "            exit done.2",
        "        else:",
        "            a.5[i.3] = (2 * item.4 + 1)",
        "finish 0()",
    ]


def test_variables_of_one_name_are_told_apart():
    text = program_text(program((), finish(variable("x"), variable("x"))))
    assert re.findall(r"x\.\d+", text) == ["x.0", "x.1"]


def test_a_check_says_what_its_failure_does():
    raising = ir.Check(op("lt", variable("i"), 1), 1, (), False, SPAN)
    checks = raising, replace(raising, replays=True), replace(raising, resumable=True)
    assert re.findall(r"else (\w+)", program_text(program((), *checks))) == [
        "raise",
        "replay",
        "warn",
    ]


def scale(a, b):
    for i in range(len(a)):
        a[i] = 2 * b[i]


def test_the_text_depends_on_neither_sizes_nor_earlier_compiles():
    small, large = (program_text(lower(scale, floats(n), floats(n))) for n in (100, 5000))
    assert small == large


def test_the_text_depends_on_dtypes_strides_and_aliasing():
    a, b = floats(), floats()
    calls = [(a, b), (a, b.astype(np.float32)), (a, floats(200)[::2]), (a, a)]
    assert len({program_text(lower(scale, *arguments)) for arguments in calls}) == len(calls)


@pytest.mark.parametrize("mode", ["exact", "reads_fp_flags", "is_journaled", "is_coarse"])
def test_the_text_depends_on_each_mode(mode):
    on, off = (replace(program((), finish()), **{mode: flag}) for flag in (True, False))
    assert program_text(on) != program_text(off)
