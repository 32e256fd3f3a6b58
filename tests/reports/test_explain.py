"""`explain` tells what became of each loop, once, in the user's own lines."""

import html
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

from autopar import autopar, explain
from tests.support.fake_sites import load_module

SOURCE = """
import numpy as np

def squares(a):
    out = np.empty_like(a)
    for i in range(len(a)):
        out[i] = a[i] * a[i]
    return out

def chase(a):
    for i in range(2, len(a)):
        a[i] = np.sin(a[i - 2])

def relax(grid, steps):
    for _ in range(steps):
        for i in range(len(grid)):
            grid[i] = np.sin(grid[i])
        grid[0] = grid[-1]

def smooth(now, after, steps):
    for _ in range(steps):
        for i in range(1, len(now) - 1):
            after[i] = now[0] + now[i + 1]
        now, after = after, now

def median(a):
    print(len(a))
    ordered = np.partition(a, len(a) // 2)
    return ordered[len(a) // 2]

def logged(rows, log):
    for row in rows:
        log.write("row")
        for j in range(len(row)):
            row[j] += 1.0

def twice(a, b):
    return squares(a), squares(b)

def two_passes(a):
    b, c = np.empty_like(a), np.empty_like(a)
    for i in range(len(a)):
        b[i] = a[i] + 1.0
    for k in range(len(a)):
        c[k] = b[k] * 2.0
    return b, c

def row_sums(grid):
    out = np.empty(len(grid))
    for y in range(len(grid)):
        total = 0
        for x in range(grid.shape[1]):
            total += grid[y, x]
        out[y] = total
    return out

def columns_first(grid):
    for x in range(grid.shape[1]):
        for y in range(grid.shape[0]):
            grid[y, x] *= 2.0

def three_taps(a, out):
    for i in range(len(out)):
        for tap in range(3):
            out[i] += a[i + tap]

def energy(grid):
    return np.sum(grid * grid)

def mixed(rows):
    lengths = [len(row) for row in rows]
    while rows:
        for item in rows.pop():
            print("<script>[bold]é\x1b[31m", item)
    return lengths

def blend(a, b):
    inner = a * a + (b + 1)
    return 2 * np.sqrt(inner)

def centred(a):
    mean = a.mean()
    if mean > 0:
        for i in range(len(a)):
            a[i] -= mean

def scalar(x):
    return x * x + 1

async def drain(stream):
    async for item in stream:
        print(item)
"""


@pytest.fixture
def module(tmp_path):
    return load_module(tmp_path, SOURCE)


def line_of(text, after="import"):
    start = SOURCE.index(text, SOURCE.index(after))
    return SOURCE.count("\n", 0, start) + 1


def report_after(function, *arguments, **options):
    decorated = autopar(**{"parallel": "always", "threads": 2, **options})(function)
    decorated(*arguments)
    return explain(decorated)


def regions_of(report):
    return [r for r in report.to_dict()["regions"] if r["loops"][0]["kind"] != "expression"]


def test_before_any_call_it_lists_what_the_source_shows(module):
    comprehension, nest = explain(autopar(module.mixed)).to_dict()["regions"]

    assert comprehension["lines"] == [line_of("lengths =")] * 2
    assert nest["lines"] == [line_of("while rows"), line_of("<script>")]
    assert [loop["depth"] for loop in nest["loops"]] == [0, 1]
    for region in (comprehension, nest):
        assert (region["target"], region["reason"]) == ("python", "not run yet")
        assert (region["parallel"], region["calls"], region["seconds"]) == (False, 0, 0.0)


def test_a_parallel_map(module):
    report = report_after(module.squares, np.arange(1000.0))
    [region] = report.to_dict()["regions"]

    assert (region["function"], region["file"]) == ("squares", module.__file__)
    assert region["lines"] == [line_of("for i"), line_of("out[i] =")]
    assert (region["pattern"], region["target"], region["parallel"]) == ("map", "cpu", True)
    assert region["calls"] == 1
    assert region["seconds"] > 0
    assert re.search(
        r"0 map +cpu +\d+ \| +for i .*\n.*\^ parallel; .*100% of the time", str(report)
    )


def test_a_serial_loop_names_the_two_accesses(module):
    report = report_after(module.chase, np.arange(100.0), exact=False)
    [region] = report.to_dict()["regions"]
    conflict = region["loops"][0]["conflict"]

    assert (region["target"], region["parallel"]) == ("cpu", False)
    assert region["reason"]
    assert {access["text"] for access in conflict} == {"a[i]", "a[i - 2]"}
    assert {(a["file"], a["line"]) for a in conflict} == {(module.__file__, line_of("a[i - 2]"))}
    assert f"line {line_of('a[i - 2]')}: a[i - 2]" in str(report)
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


def test_a_swap_is_told_by_its_statements(module):
    [region] = regions_of(report_after(module.smooth, np.ones(100), np.zeros(100), 4))
    write, read = region["loops"][0]["conflict"]

    assert write["text"] == "now, after = after, now"
    assert line_of("def smooth") + 1 < read["line"] < write["line"]


def test_of_the_statements_in_cpython_only_array_work_is_listed(module):
    [region] = report_after(module.median, np.ones(9)).to_dict()["regions"]

    assert (region["lines"][0], region["target"]) == (line_of("np.partition"), "python")
    assert "np.partition" in region["reason"]


def test_a_nest_is_parallel_if_its_inner_loop_is(module):
    [region] = report_after(module.relax, np.ones(1000), 3, exact=False).to_dict()["regions"]

    assert region["parallel"]
    assert [(loop["depth"], loop["parallel"]) for loop in region["loops"]] == [
        (0, False),
        (1, True),
    ]


def test_a_loop_in_cpython_is_apart_from_the_native_loop_inside_it(module, tmp_path):
    with open(tmp_path / "log", "w") as log:
        outer, inner = regions_of(report_after(module.logged, np.ones((3, 100)), log))

    assert (outer["target"], outer["seconds"], len(outer["loops"])) == ("python", 0.0, 1)
    assert outer["reason"]
    assert outer["loops"][0]["cause"]["line"] == line_of("log.write")
    assert (inner["target"], inner["calls"]) == ("cpu", 3)


def test_the_kernels_for_two_types_make_one_entry(module):
    decorated = autopar(module.squares, parallel="always")
    for dtype in (np.float64, np.int32, np.float64):
        decorated(np.arange(100, dtype=dtype))
    [region] = explain(decorated).to_dict()["regions"]

    assert (region["calls"], len(region["loops"])) == (3, 1)


def test_an_entry_counts_the_calls_that_its_kernel_could_not_take(module):
    decorated = autopar(module.squares, parallel="always")
    decorated(np.arange(100.0))
    decorated(np.arange(100).astype(object))
    [region] = regions_of(explain(decorated))

    assert (region["target"], region["calls"], region["python_calls"]) == ("cpu", 1, 1)
    assert f"1 call ran in CPython: {region['python_reason'][:20]}" in str(explain(decorated))


def test_a_helper_inlined_twice_is_shown_once(module):
    report = report_after(module.twice, np.ones(100), np.ones(50))
    [region] = report.to_dict()["regions"]

    assert (region["function"], region["calls"]) == ("squares", 2)
    assert str(report).count("def squares(a):") == 1


def test_a_fused_loop_says_where_its_work_went(module):
    report = report_after(module.two_passes, np.ones(1000))
    first, second = report.to_dict()["regions"]

    assert second["loops"][0]["fused_into"]["line"] == first["lines"][0]
    assert (second["target"], second["parallel"], second["seconds"]) == ("cpu", True, 0.0)
    assert f"fused into the loop at line {first['lines'][0]}" in str(report)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("row_sums", lambda: [np.ones((40, 30))]),
        ("columns_first", lambda: [np.ones((40, 30))]),
        ("three_taps", lambda: [np.ones(102), np.zeros(100)]),
    ],
    ids=["peeled", "interchanged", "unrolled"],
)
def test_a_nest_keeps_the_shape_of_its_source(module, name, arguments):
    [region] = report_after(getattr(module, name), *arguments()).to_dict()["regions"]

    assert region["lines"][0] == line_of("for ", after=f"def {name}")
    assert [(loop["depth"], loop["target"]) for loop in region["loops"]] == [(0, "cpu"), (1, "cpu")]
    assert (region["calls"], region["parallel"]) == (1, True)


def test_an_array_expression_is_one_loop_whatever_its_axes(module):
    report = report_after(module.energy, np.ones((60, 60))[::2, ::2], exact=False)
    [region] = report.to_dict()["regions"]

    assert [loop["kind"] for loop in region["loops"]] == ["expression"]
    assert (region["pattern"], region["target"]) == ("reduction", "cpu")


@pytest.mark.parametrize(
    ("options", "words"),
    [({"threads": 1}, "only one thread"), ({"parallel": "never"}, 'parallel="never"')],
)
def test_a_loop_that_could_be_parallel_says_why_it_was_not(module, options, words):
    [region] = regions_of(report_after(module.squares, np.ones(3_000_000), **options))

    assert (region["target"], region["parallel"]) == ("cpu", False)
    assert words in region["reason"]


def test_small_work_says_so(module):
    # strict=True compiles at any size, but leaves the choice of threads to the cost.
    [region] = regions_of(report_after(module.squares, np.ones(5), parallel="auto", strict=True))

    assert (region["target"], region["parallel"]) == ("cpu", False)
    assert "too small" in region["reason"]


def test_a_nest_that_is_compiled_late_is_still_one_entry(module):
    decorated = autopar(module.row_sums)
    decorated(np.ones((3, 3)))
    [early] = regions_of(explain(decorated))
    decorated(np.ones((3000, 1000)))
    [late] = regions_of(explain(decorated))

    assert (early["target"], early["calls"], len(early["loops"])) == ("python", 1, 2)
    assert (late["target"], late["calls"], late["python_calls"]) == ("cpu", 1, 1)
    assert [loop["target"] for loop in late["loops"]] == ["cpu", "cpu"]


def test_scalar_code_has_no_entry(module):
    report = report_after(module.scalar, 2.0)

    assert report.to_dict()["regions"] == []
    assert "No loop or array computation" in str(report)


def test_an_async_loop_is_listed_too(module):
    [region] = explain(autopar(module.drain)).to_dict()["regions"]

    assert region["reason"] == "not run yet"


def test_a_report_is_a_snapshot(module):
    decorated = autopar(module.squares, parallel="always")
    decorated(np.ones(10))
    report = explain(decorated)
    decorated(np.ones(10))

    assert report.to_dict()["regions"][0]["calls"] == 1


def test_what_costs_most_comes_first_with_its_remedy(module, tmp_path):
    with open(tmp_path / "log", "w") as log:
        report = report_after(module.logged, np.ones((300, 100)), log)
    advice, text = report.to_dict()["advice"][0], " ".join(str(report).split())

    assert (advice["line"], advice["outcome"]) == (line_of("for row in rows"), "CPython")
    assert (advice["is_timed"], advice["seconds"]) == (False, 0)  # it has no stopwatch
    assert advice["cause"]["text"] in advice["remedy"]
    assert text.index(f"[{advice['code']}]") < text.index("Remedy:") < text.index("def logged")
    assert sum(region["share"] for region in report.to_dict()["regions"]) == pytest.approx(1)


def test_a_running_total_is_a_scan_in_the_margin(tmp_path):
    module = load_module(tmp_path, "import numpy as np\ndef run(a):\n    return np.cumsum(a)\n")

    assert re.search(r"scan +cpu +3 \|", str(report_after(module.run, np.arange(1000))))


def test_fusion_is_counted_in_arrays_and_bytes(module):
    report = report_after(module.blend, np.ones(1000), np.ones(1000, np.float32))
    [region] = report.to_dict()["regions"]

    # a * a, b + 1 in float32, their sum, and its root. Only the doubled root is made.
    assert (region["temporaries_saved"], region["bytes_saved"]) == (4, 28_000)
    assert [quote["line"] for quote in region["absorbed"]] == [line_of("inner =")]
    assert "saves 4 temporary arrays (28 kB)" in str(report)


def test_a_loop_names_those_that_it_waits_for(module):
    report = report_after(module.centred, np.ones(1000), exact=False)
    total, scaled = (region["loops"][0] for region in report.to_dict()["regions"])

    assert (total["color"], total["after"], scaled["color"]) == (0, [], 1)
    assert [quote["line"] for quote in scaled["after"]] == [total["line"]]
    assert f"after line {total['line']}" in report.source("plan")


def test_a_narrow_terminal_has_notes_in_the_place_of_the_margin(module):
    console = Console(file=io.StringIO(), width=70)
    console.print(report_after(module.squares, np.ones(100)))
    lines = console.file.getvalue().splitlines()

    assert any(line.endswith("^ map, color 0, cpu, parallel") for line in lines)
    assert max(map(len, lines)) <= 70


def test_a_function_without_source_says_so():
    report = explain(autopar(eval("lambda items: [x for x in items]")))

    assert report.to_dict()["regions"] == []
    assert "source is not available" in str(report)


def test_a_disabled_function_says_so(module, monkeypatch):
    monkeypatch.setenv("AUTOPAR_DISABLE", "1")
    report = report_after(module.squares, np.ones(10))

    assert [region["reason"] for region in regions_of(report)] == ["AUTOPAR_DISABLE is set"]
    assert "AUTOPAR_DISABLE" in report.to_dict()["notice"]


def test_it_needs_a_decorated_function(module):
    with pytest.raises(TypeError, match="squares is not decorated"):
        explain(module.squares)


def test_the_text_is_plain_and_fits(module, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = str(explain(autopar(module.mixed)))

    assert "\x1b" not in text
    assert "<script>[bold]é" in text
    assert f"{line_of('while rows')} |     while rows:\n" in text
    assert all(len(line) <= 120 and line == line.rstrip() for line in text.splitlines())


def test_the_page_escapes_source_and_names(module):
    decorated = autopar(module.mixed)
    module.mixed.__qualname__ = "</title>{code}<script>"
    page = explain(decorated).to_html()

    assert page.startswith("<!DOCTYPE html>")
    assert "<script" not in page
    assert html.escape("<script>[bold]é") in page
    assert "://" not in page


def test_the_generated_code(module):
    report = report_after(module.squares, np.ones(100))

    assert "define " in report.source("cpu")
    assert report.source("ir").startswith("# squares, from line ")
    assert explain(autopar(module.chase)).source("cpu") == ""
    with pytest.raises(ValueError, match="'cpu' or 'cuda' or 'ir' or 'plan', not 'ptx'"):
        report.source("ptx")


def test_importing_explain_loads_nothing_heavy():
    code = "import sys; from autopar import explain; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert not {"rich", "astor", "llvmlite", "autopar.analysis.ir"} & set(done.stdout.split())
