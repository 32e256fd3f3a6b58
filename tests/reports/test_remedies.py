"""Loops of the corpus that are not parallel become so, once the report's remedy is applied."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.analysis.common.reasons import Code
from autopar.reports.remedies import HELP
from tests.end_to_end.test_corpus import FILE_OF
from tests.support import ROOT
from tests.support.agreement import assert_same, observe
from tests.support.fake_sites import load_module


@dataclass
class Remedy:
    case: str
    code: str
    words: str  # of the remedy, which the edits follow
    edits: dict = field(default_factory=dict)
    arguments: object = None  # turns the case's arguments into those to pass
    options: dict = None
    spoiled: dict = field(default_factory=dict)  # edits without which it needs no remedy


REMEDIES = [
    Remedy(
        "arithmetic:congruential_stream",
        "carried-variable",
        "Compute `state` from the loop's index",
        {"(state * 2_147_483_629 + 2_147_483_587)": "(i * 2_147_483_629 + 2_147_483_587)"},
    ),
    Remedy(
        "dependences:reads_the_next_element",
        "shared-element",
        "Write the results to a second array",
        {
            "def reads_the_next_element(a):": "def reads_the_next_element(a, out):",
            "a[i] = 0.5 * a[i + 1] - a[i]": "out[i] = 0.5 * a[i + 1] - a[i]",
        },
        lambda a: (a, np.zeros_like(a)),
    ),
    Remedy(
        "aliasing:doubled_into[shifted]",
        "may-overlap",
        "Read from a copy",
        arguments=lambda src, dst: (src.copy(), dst),
    ),
    Remedy(
        "arithmetic:sum_of_fourth_powers",
        "big-integer",
        "or use a float",
        {"total += k * k * k * k": "total += float(k) * k * k * k"},
        options={"exact": False},
    ),
    Remedy(
        "inputs:position_weighted_total[Decimal]",
        "python-object",
        "put what `x[i] * (i + 1)` uses into numbers",
        arguments=lambda x: (np.array(x, float),),
        options={"exact": False},
    ),
    Remedy(
        "inputs:scaled_in_place[big-endian]",
        "python-object",
        "arrays of a plain dtype",
        arguments=lambda x, factor: (x.astype(float), factor),
    ),
    Remedy(
        "inputs:two_passes",
        "python-object",
        "into numbers, lists or arrays",
        arguments=lambda sources: ([list(sources[0])],),
        options={"exact": False},
    ),
    Remedy(
        "aliasing:rows_that_are_one_list",
        "container",
        "Use an array",
        {"grid = [[0] * width] * height": "grid = np.zeros((height, width), int)"},
        spoiled={"grid[i][j] += i + j": "grid[i][j] += i + j; del grid[i][width::2]"},
    ),
    Remedy(
        "aliasing:doubled_into[frozen dst]",
        "read-only",
        "Pass a copy of `dst`",
        arguments=lambda src, dst: (src, dst.copy()),
    ),
    Remedy(
        "awaits:results_keep_their_order",
        "unmarked-call",
        "Mark `slow_square` `@independent`",
        {"async def slow_square": "import autopar\n@autopar.independent\nasync def slow_square"},
    ),
    Remedy(
        "errors:error_caught_in_each_iteration",
        "replayed",
        "Deal with that case before the loop reaches `int(x[i] * 10)`",
        arguments=lambda x: (np.nan_to_num(x, posinf=0, neginf=0),),
    ),
    Remedy(
        "reductions:alternating_product",
        "exact-order",
        "Set `exact=False`",
        options={"exact": False},
    ),
]


def case_in(folder, name, edits):
    text = FILE_OF[name].read_text("utf-8")
    for old, new in edits.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return next(c for c in load_module(folder, text).CASES if c.name == name.partition(":")[2])


@pytest.mark.parametrize("remedy", REMEDIES, ids=lambda remedy: remedy.case)
def test_the_remedy_makes_the_loop_parallel(tmp_path, remedy):
    case = case_in(tmp_path, remedy.case, remedy.spoiled)
    make = partial(case.make, False)
    decorated = autopar(case.fn, parallel="always", threads=2, **case.options)
    observe(decorated, make)
    before = explain(decorated).to_dict()
    advice = next(item for item in before["advice"] if item["code"] == remedy.code)
    assert remedy.words in advice["remedy"]

    case = case_in(tmp_path, remedy.case, remedy.edits)
    convert = remedy.arguments or (lambda *given: given)
    options = case.options if remedy.options is None else remedy.options
    after = assert_same(case.fn, lambda: convert(*make()), threads=2, rtol=1e-6, **options)
    loops = (loop for region in after["regions"] for loop in region["loops"])
    assert [loop["parallel"] for loop in loops if loop["text"] == advice["text"]] == [True]


def test_every_code_has_its_help_and_no_refusal_lacks_a_code():
    assert set(HELP) == set(Code) - {Code.NONE}
    sources = (p for folder in ("analysis", "autopar") for p in (ROOT / folder).rglob("*.py"))
    assert [p.name for p in sources if "raise Unsupported(" in p.read_text("utf-8")] == []
