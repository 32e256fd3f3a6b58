"""Past a limit a function falls back with the reason, and nothing grows without bound."""

import gc
import runpy
import sys
import weakref

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.analysis.source import functions
from autopar.api.decorator import program_of
from autopar.jit import function, registry, specialise
from tests.support.agreement import assert_same
from tests.support.fake_sites import load_module


def in_a_loop(*lines):
    body = "".join(f"        {line}\n" for line in lines)
    return f"def f(a):\n    t = 0.0\n    for i in range(len(a)):\n{body}    return t\n"


def nested(header, depth):
    return in_a_loop(*(" " * k + header for k in range(depth)), " " * depth + "t += a[i]")


def helpers(depth, calls):
    """Each helper calls the one before it so many times. No call reaches them."""
    lines = (f"def h{k + 1}(x): return {' + '.join([f'h{k}(x)'] * calls)}\n" for k in range(depth))
    loop = in_a_loop(f"if a[i] < 0: t += h{depth}(a[i])")
    return f"def h0(x): return x + 1\n{''.join(lines)}{loop}"


def one_array():
    return (np.arange(3.0),)


PAST_A_LIMIT = {
    "over 1,000 statements": in_a_loop(*["t += a[i]"] * 5000),
    "over 50,000 nodes": in_a_loop(f"t += len([{'i, ' * 50_000}])"),
    "expressions over 100 deep": in_a_loop("t += " + " + ".join(["a[i]"] * 900)),
    "nests loops over 12 deep": nested("for _ in range(1):", 18),
    "`with` over 16 deep": nested("with memoryview(a):", 18),
    "nest more than 24 deep": helpers(40, 1),
    "makes over 500 calls": helpers(22, 2),
    "assigns to items in over 300 places": in_a_loop(*["a[i] = a[i - 1] + 1"] * 301),
    "writes to arrays in over 300 places": "def step(a, i): a[i] = a[i - 1]; a[i] += 1\n"
    + in_a_loop(*["step(a, i)"] * 151),
    "`big` has over 1,000": "def big(x):\n" + "    x += 1\n" * 1001 + in_a_loop("big(a[i])"),
}


@pytest.mark.parametrize("reason", PAST_A_LIMIT)
def test_past_a_limit_it_falls_back_with_the_reason(tmp_path, reason):
    report = assert_same(load_module(tmp_path, PAST_A_LIMIT[reason]).f, one_array, expect="same")
    assert reason in str(report)
    assert all(region["target"] == "python" for region in report["regions"])


def test_too_many_writes_in_the_text_are_refused_before_any_lowering(tmp_path):
    module = load_module(tmp_path, in_a_loop(*["a[i] = a[i - 1] + 1"] * 301))
    assert functions.source_of(module.f) is None


@pytest.mark.parametrize("text", [nested("for _ in range(len(a) - 2):", 11), helpers(23, 1)])
def test_at_a_limit_it_compiles(tmp_path, text):
    assert_same(load_module(tmp_path, text).f, one_array, expect="compiled")


def test_a_long_run_of_statements_is_not_lowered_once_for_each(tmp_path):
    module = load_module(tmp_path, in_a_loop(*["t += a[i]"] * 32, "repr(t)"))
    fast = autopar(module.f, parallel="always")
    assert fast(np.arange(3.0)) == 96
    assert sum(len(site.specialisations) for site in program_of(fast).sites) < 8
    # The statements that one site spoke for are compiled once their types give them work.
    rows = np.ones((2, 100))
    assert (fast(rows) == 64).all()
    assert "cpu" in [region["target"] for region in explain(fast).to_dict()["regions"]]


@pytest.mark.parametrize(
    "text",
    [
        "# coding: cp1252\r\ndef f(a):\r\n\tt = len('é€')\r\n\tfor é in a: t += é\r\n\treturn t",
        "\ufeff\x0c\ndef f(a):\n\x0c    t = 2  # \u2028\x85\n    for é in a: t += é\n    return t",
        "def f(a):\r    t = 2\r    for é in a: \\\r t += é\r    return t\r",
    ],
)
def test_source_compiles_however_it_is_saved(tmp_path, text):
    module = load_module(tmp_path, text.encode("cp1252" if "cp1252" in text else "utf-8"))
    report = assert_same(module.f, one_array, expect="compiled")
    assert report["regions"][0]["loops"][0]["text"].startswith("for é in a")


def test_a_helper_edited_after_import_is_not_compiled_in_its_place(tmp_path):
    text = "def helper(x): return x + 1\n" + in_a_loop("t += helper(a[i])")
    module = load_module(tmp_path, text)
    with open(module.__file__, "w") as file:
        file.write(text.replace("x + 1", "x + 2"))
    report = assert_same(module.f, one_array, expect="same")
    assert "`helper` has no source" in report["regions"][0]["reason"]


CHANGING = """
from autopar import autopar
def scaled(setting, function, a):
    t = 0.0
    for i in range(len(a)):
        t += function(a[i]) * setting.scale
    return t
def make(k):
    return autopar(lambda a: sum(x * k for x in a))
"""


def growth(step):
    """How many more blocks of memory are in use after 2,000 steps, once as many have run.

    The lesser of two tries counts, as the clock decides when a site retires and is rewritten.
    """
    used = []
    for start in 0, 2000, 4000:
        for k in range(start, start + 2000):
            step(k)
        gc.collect()
        used.append(sys.getallocatedblocks())
    return min(used[1] - used[0], used[2] - used[1])


def test_new_classes_and_functions_stop_causing_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(function, "MOST_HELPERS", 8)
    fast, a = autopar(load_module(tmp_path, CHANGING).scaled), np.ones(2)

    def step(k):
        setting = type("Setting", (), {"scale": 2})()
        assert fast(setting, eval(f"lambda x: x + {k}"), a) == 4 * (k + 1)

    assert growth(step) < 500
    assert max(len(site.specialisations) for site in program_of(fast).sites) == (
        specialise.MOST_SPECIALISATIONS + 1
    )
    assert "changed in kind 16 times" in str(explain(fast))


def test_fresh_closures_share_everything(tmp_path):
    module, a = load_module(tmp_path, CHANGING), np.ones(2)
    assert growth(lambda k: module.make(k)(a)) < 500


def test_functions_made_by_eval_are_forgotten(monkeypatch):
    monkeypatch.setattr(functions, "_MOST_SOURCES_KEPT", 16)
    monkeypatch.setattr(functions, "_sources", {})
    assert growth(lambda k: autopar(eval(f"lambda x: x + {k}", {}))(1)) < 500


def test_old_loadings_of_a_file_make_way_and_are_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "MOST_COPIES", 2)
    path = tmp_path / "job.py"
    path.write_text(
        "from autopar import autopar\nclass Data: pass\ndata = Data()\n"
        "@autopar(parallel='always')\ndef f(n): return sum(k for k in range(n))\nf(3)"
    )
    first = runpy.run_path(path)
    function, data = first["f"], weakref.ref(first["data"])
    newest = [runpy.run_path(path) for _ in range(2)][-1]["f"]
    assert (function(4), newest(4)) == (6, 6)
    assert "made way for newer functions" in explain(function).to_dict()["notice"]
    assert explain(newest).to_dict()["regions"][0]["target"] == "cpu"
    del first, function
    gc.collect()
    assert data() is None


def test_sites_that_do_nothing_leave_the_code_though_others_have_never_run(tmp_path):
    module = load_module(
        tmp_path,
        """
        def shout(word):
            return repr(word) if word else sum(k * k for k in range(9))
        def f(words):
            for word in words:
                if shout(word) == "never":
                    return sum(k * k for k in range(len(word)))
        """,
    )
    fast, words = autopar(module.f), ["word"] * 20_000
    fast(words)
    files = []
    sys.setprofile(
        lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename)
    )
    try:
        fast(words)
    finally:
        sys.setprofile(None)
    assert files.count(module.__file__) == 20_001
    assert len(files) < 20_050
    assert fast.__code__ is not module.f.__code__
