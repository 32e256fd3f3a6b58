"""The account, blockers and hints of `autopar explain`, with compiling in the background."""

import sys

import pytest

from autopar.reports import activity
from autopar.reports.profiler import Frame
from tests.reports.test_explain_command import explained

PARTS = ("kernels", "cpython", "libraries", "waiting", "own")
# Each loop ends by the clock, so that it is hot on any machine.
PROGRAM = """
import time
import numpy as np
from scipy import linalg, optimize
from scipy.linalg import hilbert
from autopar import autopar

def density(x):
    return hilbert(2)[0, 0] + np.linalg.cond(x * np.eye(2))

@autopar
def blocked(until):
    total = 0.0
    while time.monotonic() < until:
        total += linalg.bandwidth(np.eye(2))[0] + density(1.5) + np.exp(0.5)
        if total < -1e300:
            raise ValueError(" ".join(["never"]))
    return total

def fetch(k):
    time.sleep(0.05)
    return k

@autopar
def waits():
    return [fetch(k) for k in range(6)]

def slow(x):
    until = time.monotonic() + 0.05
    while time.monotonic() < until:
        pass
    return x - 1

blocked(time.monotonic() + 0.4)
waits()
optimize.newton(slow, 5.0)
"""


@pytest.fixture(autouse=True)
def in_the_background(monkeypatch):
    monkeypatch.delenv("AUTOPAR_COMPILE", raising=False)


def test_a_whole_program(sandbox):
    sandbox.write("job.py", PROGRAM)
    printed, _, document = explained(sandbox, "job.py")
    account, advice = document["account"], {a["function"]: a for a in document["advice"]}

    assert printed.lstrip().startswith("Wall time: ")
    assert sum(account[part] for part in PARTS) == pytest.approx(account["seconds"], rel=0.1)
    assert min(account["waiting"], account["libraries"], account["cpython"]) > 0
    assert account["gain"] == -account["own"]
    assert {blocker["reason"].split("`")[1] for blocker in advice["blocked"]["blockers"]} == {
        *("time.monotonic", "scipy.linalg.bandwidth", "scipy.linalg.hilbert"),
        "np.linalg.cond",
    }
    assert not advice["blocked"]["opportunities"]
    assert "`@independent` on `fetch` would pay" in advice["waits"]["opportunities"][0]
    assert advice["slow"]["code"] == "unwatched"
    assert "cold" not in {item["code"] for item in document["advice"]}


def test_a_verdict_that_the_program_did_not_wait_for(sandbox):
    sandbox.write(
        "job.py",
        """
        import time
        from fractions import Fraction
        from autopar import autopar
        from autopar.jit import helper
        helper.claim = lambda *_, **__: False  # its turn never comes
        @autopar
        def double(items):
            total = 0
            for item in items:
                total += item * 2
        until = time.monotonic() + 0.5
        while time.monotonic() < until:
            double([Fraction(1, 3)] * 20_000)
        """,
    )
    _, _, document = explained(sandbox, "job.py")

    assert document["functions"][0]["advice"][0]["cause"]["text"] == "item * 2"


def test_inexactness_is_offered_where_it_is_all_that_is_missing(sandbox):
    sandbox.write(
        "job.py",
        """
        import time
        import numpy as np
        from autopar import autopar
        from autopar.base import overhead
        from autopar.jit import helper
        helper._NICENESS = 0  # or other tests would starve it
        overhead.credit(1e12)  # or they might leave no budget for starting it
        @autopar
        def decay(a):
            for _ in range(50):
                a = np.exp(-a) * np.cos(a[:, ::-1])
        until = time.monotonic() + 0.4
        while time.monotonic() < until or helper.is_busy():
            decay(np.ones((100, 100)))
        """,
    )
    printed, _, _ = explained(sandbox, "job.py")

    assert "`exact=False` would pay here" in printed


def test_a_long_report_is_folded(sandbox):
    one = "@autopar\ndef f{0}(a):\n    for x in a:\n        print(x)  # number {0}\nf{0}([])\n"
    sandbox.write("job.py", "from autopar import autopar\n" + "".join(map(one.format, range(30))))
    folded, _, document = explained(sandbox, "job.py")
    whole, _, _ = explained(sandbox, "--all", "job.py")

    assert len(folded.splitlines()) < 60
    assert "--all shows every loop" in folded
    assert whole.count("# number") == len(document["functions"]) == 30


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["<string>", activity.__file__, __file__], "autopar"),
        ([pytest.__file__, activity.__file__, __file__], "autopar"),
        ([pytest.__file__, __file__, activity.__file__], "libraries"),
        ([__file__, pytest.__file__, activity.__file__], "cpython"),
    ],
)
def test_a_library_works_for_whoever_called_it(files, expected):
    code = sys._getframe().f_code
    stack = [Frame(code, {}, file, (1, 0), (1, 0), "RESUME") for file in files]

    assert activity.activity_of(stack) == expected
