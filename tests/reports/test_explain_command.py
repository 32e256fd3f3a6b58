"""What else `autopar explain` takes: code with no decorator, one function, and `--verify`."""

import json
from importlib import resources

import jsonschema
import numpy as np
import pytest

from autopar.reports.verify.compare import differences

SCHEMA = json.loads(resources.files("autopar.reports.render").joinpath("schema.json").read_text())

PLAIN = """
import asyncio, math, re
import numpy as np

open("ran", "w").close()

def smooth(grid, out):
    for y in range(1, len(grid) - 1):
        for x in range(1, len(grid) - 1):
            out[y, x] = (grid[y - 1, x] + grid[y + 1, x]) / 2

class Model:
    def energy(self, xs):
        return sum(math.exp(-x * x) + x for x in xs)

def price(spot, rate):
    return np.exp(-rate * 2) * spot + np.sqrt(spot)

def parse(lines):
    total = 0
    for line in lines:
        total += int(re.sub("a", "", line)) * 2 + 1

async def crawl(urls, fetch):
    return [await fetch(url) for url in urls]

def greet(names):
    for name in names:
        print("hello " + name)
"""


def explained(sandbox, *words, status=0):
    """What it prints, and its JSON, which must be just what the schema describes."""
    code, printed, errors = sandbox.autopar("explain", "--json", "report.json", *words)
    assert code == status, errors
    document = json.loads((sandbox.folder / "report.json").read_text())
    closed = {
        name: {**part, "additionalProperties": False} for name, part in SCHEMA["$defs"].items()
    }
    jsonschema.validate(document, {**SCHEMA, "$defs": closed})
    return printed, errors, document


def test_a_file_with_no_decorator_is_read_and_not_run(sandbox):
    sandbox.write("job.py", PLAIN)
    printed, _, document = explained(sandbox, "--html", "page.html", "job.py", "5")
    found = {candidate["function"]: candidate for candidate in document["candidates"]}

    assert not (sandbox.folder / "ran").exists()
    assert list(found) == ["smooth", "price", "Model.energy", "crawl", "parse"]
    assert (found["smooth"]["line"], found["smooth"]["pattern"]) == (8, "stencil, 2 loops deep")
    assert "`re.sub` on line 22" in found["parse"]["obstacle"]
    assert "`fetch` @independent" in found["crawl"]["step"]
    assert "job.py:8, in smooth" in printed
    assert "job.py:8, in smooth" in (sandbox.folder / "page.html").read_text()


def test_a_folder_is_read_but_for_what_is_decorated_broken_or_installed(sandbox):
    decorated = PLAIN.replace(
        "def smooth", "import autopar as ap\n@ap.autopar(exact=True)\ndef smooth"
    )
    sandbox.write("project/deep/model.py", decorated.encode("utf-8-sig").replace(b"\n", b"\r\n"))
    sandbox.write("project/broken.py", "def broken(:")
    sandbox.write("project/env/pyvenv.cfg", "")
    sandbox.write("project/env/library.py", PLAIN)
    _, errors, document = explained(sandbox, "project")

    assert {candidate["file"] for candidate in document["candidates"]} == {"project/deep/model.py"}
    assert len(document["candidates"]) == 4
    assert errors.count("\n") == 1
    assert "broken.py, line 1: SyntaxError" in errors


def test_a_script_is_run_if_a_module_that_it_imports_has_the_decorator(sandbox):
    sandbox.write("job.py", "from tools import solver\nprint('ran')")
    sandbox.write("tools/solver.py", "from . import core")
    sandbox.write("tools/core.py", "import autopar\n@autopar.autopar\ndef step(): pass")
    printed, _, document = explained(sandbox, "job.py")

    assert printed.startswith("ran\n")
    assert [function["function"] for function in document["functions"]] == ["step"]


def test_one_function_is_surveyed_or_called(sandbox):
    sandbox.write("model.py", PLAIN)
    _, _, survey = explained(sandbox, "model:Model.energy")
    call = "model.py:smooth(np.ones((900, 900)), out=np.zeros((900, 900)))"
    printed, _, report = explained(sandbox, "--dump", "plan", call)

    assert [candidate["function"] for candidate in survey["candidates"]] == ["Model.energy"]
    assert [region["target"] for region in report["functions"][0]["regions"]] == ["cpu"]
    assert "--- plan of smooth ---" in printed


def test_time_in_cpython_and_in_awaits_is_measured(sandbox):
    sandbox.write(
        "job.py",
        """
        import asyncio, time
        from autopar import autopar
        async def fetch(k):
            await asyncio.sleep(0.05)
        @autopar
        def dawdle():
            for _ in range(4):
                time.sleep(0.05)
        @autopar
        async def crawl():
            for k in range(4):
                await fetch(k)
        dawdle()
        asyncio.run(crawl())
        """,
    )
    _, _, document = explained(sandbox, "job.py")
    advice = [function["advice"][0] for function in document["functions"]]

    assert [item["code"] for item in advice] == ["opaque-call", "unmarked-call"]
    assert all(item["seconds"] > 0 and not item["is_estimate"] for item in advice)


def test_verify_compares_copies_of_the_largest_inputs(sandbox):
    sandbox.write(
        "job.py",
        """
        import asyncio, os, random, sys
        import numpy as np
        from autopar import autopar
        rng, LOG = np.random.default_rng(1), []
        def noise(n):
            LOG.append(n)
            return rng.random(n) + random.random()
        class Field:
            def __init__(self, n): self.values = np.zeros(n)
            @autopar(parallel="always")
            def shake(self, n, *more, gain=1.0):
                print("shaking", n)
                self.values[:n] += gain * noise(n)
        @autopar(parallel="always", exact=False)
        async def total(a):
            result = 0.0
            for x in a: result += x
            return result
        @autopar
        def clock():
            yield os.urandom(8)
        @autopar
        def peek(n):
            for _ in range(n): pass
            is_plain = sys._getframe().f_code is peek.__wrapped__.__code__
            return np.arange(3) * (is_plain and n > 5)
        Field(500).shake(500, 1, gain=2.0)
        asyncio.run(total(np.random.default_rng(0).random(100_000)))
        list(clock())
        """
        + "peek(1), peek(50), peek(2)",
    )
    printed, _, document = explained(sandbox, "--verify", "--all", "job.py", status=1)
    checks = {check["function"]: check for check in document["checks"]}

    assert {name: check["verdict"] for name, check in checks.items()} == {
        "Field.shake": "same",
        "total": "rounding",
        "clock": "unrepeatable",
        "peek": "different",
    }
    assert 0 < checks["total"]["error"] < 1e-12
    assert checks["peek"]["difference"] == "result[1]: 1 plain, 0 decorated"
    assert printed.count("shaking") == 2  # once when it ran, and once in the listing
    assert "x as fast" in printed


def test_verify_claims_nothing_of_inputs_that_are_used_up(sandbox):
    sandbox.write(
        "job.py",
        """
        import asyncio, io, logging, sys, types
        from autopar import autopar
        @autopar
        def first(items): return next(items, None)
        @autopar
        def second(items): return LOG and next(items, None)
        @autopar
        def log(file): file.write("once")
        @autopar
        def ask(): return input()
        @autopar
        async def fetch(session): pass
        async def main():
            await fetch(types.SimpleNamespace(loop=asyncio.get_running_loop()))
        asyncio.run(main())
        LOG = logging.getLogger("job")
        LOG.addHandler(logging.FileHandler("other.txt"))
        first(k for k in range(7)), second(iter([1, 2]))
        log(file := open("log.txt", "w", buffering=1))
        sys.stdin = io.StringIO("yes\\n" * 50)
        ask()
        """,
    )
    printed, errors, _ = explained(sandbox, "--verify", "job.py")

    assert not errors
    assert "EventLoop in `session` (SimpleNamespace) cannot be copied" in printed
    assert "first: no verdict, as `items` (generator) cannot be copied" in printed
    assert "second: the same result" in printed
    assert "ask: the same exception" in printed
    assert "both raised EOFError" in printed
    assert (sandbox.folder / "log.txt").read_text() == "once"


def test_threads_that_outlive_the_program_are_named_and_left_in_peace(sandbox):
    sandbox.write(
        "job.py",
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from autopar import autopar
        @autopar
        def double(n): return 2 * n
        (pool := ThreadPoolExecutor()).submit(double, 1).result()
        threading.Thread(target=threading.main_thread().join, name="late").start()
        """,
    )
    printed, _, document = explained(sandbox, "--verify", "job.py")

    assert "ended with late still running" in printed
    assert document["checks"] == []


def test_helpers_of_decorated_functions_need_no_decorator(sandbox):
    callers = "from autopar import autopar\n@autopar\ndef run(): step()\ndef step(): smooth()\n"
    sandbox.write("project/model.py", f"{PLAIN}{callers}fast = autopar(exact=True)(price)")
    _, _, folder = explained(sandbox, "project")
    _, _, named = explained(sandbox, "project/model.py:smooth")

    assert [c["function"] for c in folder["candidates"]] == ["Model.energy", "crawl", "parse"]
    assert [c["function"] for c in named["candidates"]] == ["smooth"]


@pytest.mark.parametrize("file", ["tools/random.py", "tools/model.v2.py"])
def test_a_file_is_loaded_whatever_its_name(sandbox, file):
    sandbox.write(file, "def double(n): print('twice', 2 * n)")
    printed, _, _ = explained(sandbox, f"{file}:double(4)")

    assert printed.startswith("twice 8")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("project --html page.html", "--html must come before project"),
        ("project/job.py --json=out.json", "--json must come before"),
        ("project/job.py:price --verify", "--verify must come before"),
        ("--json - project", "need a file"),
        ("work.ipynb", "is a notebook"),
        ("project other", "a folder takes no arguments"),
        ("--dump ir project/job.py:price", "--dump needs a call"),
    ],
)
def test_words_that_would_be_ignored_are_refused(sandbox, words, complaint):
    sandbox.write("project/job.py", PLAIN)
    status, _, errors = sandbox.autopar("explain", *words.split())

    assert status == 2
    assert complaint in errors


class Point:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize(
    ("plain", "fast", "place"),
    [
        (np.array([1.0, np.nan]), np.array([1.0, np.nan]), None),
        (np.array([1.0, np.nan]), np.array([1.0, 2.0]), "r[1]"),
        (np.zeros(2), np.zeros(2, np.float32), "r"),
        ({"a": [1, (2, 3)]}, {"a": [1, (2, 4)]}, "r['a'][1][1]"),
        ({"a": 1, "b": 1}, {"b": 1, "a": 1}, "a key of r"),
        (1, 1.0, "r"),
        (Point(1), Point(1), None),
        (Point(1), Point(2), "the state of r"),
        (np.random.default_rng(1), np.random.default_rng(1), None),
        (np.random.default_rng(1), np.random.default_rng(2), "the state of"),
    ],
)
def test_a_difference_is_told_by_its_place(plain, fast, place):
    found = next(differences(plain, fast, "r"), None)

    assert found is None if place is None else found.place.startswith(place)
    assert found is None or found.error > found.tolerance
