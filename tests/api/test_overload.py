"""`autopar.overload`."""

import colorsys
import json
import math
import statistics
import zlib

import numpy as np
import pytest

from autopar import autopar, overload
from autopar.analysis.source import overloads
from tests.support.agreement import assert_native, assert_same, kernel_calls


@pytest.fixture(autouse=True)
def no_overloads(monkeypatch):
    for name, value in {"_table": {}, "bodies": [], "digest": ""}.items():
        monkeypatch.setattr(overloads, name, value)


STANDARD, SHIFTED = statistics.NormalDist(), statistics.NormalDist(1, 2)


def of_each_kind(xs):
    out = np.zeros(len(xs))
    for i in range(len(xs)):
        x = float(xs[i])
        out[i] = STANDARD.zscore(x) + colorsys.rgb_to_yiq(x, g=1.0, b=2.0)[0] + np.float_power(x, 2)
        out[i] += SHIFTED.cdf(x) + zlib.adler32(b"", i) + abs(x)
    return out


def test_functions_ufuncs_and_methods():
    overload(STANDARD.zscore)(lambda x: (x - 0.0) / 1.0)
    overload(np.float_power)(lambda x, y: np.float64(x * x))
    overload(zlib.adler32)(lambda data, value: value)
    overload(abs)(lambda x: abs(x))

    @overload(colorsys.rgb_to_yiq)
    def _(r, g, b):
        return (0.30 * r + 0.59 * g + 0.11 * b,)

    @overload(statistics.NormalDist.cdf)
    def _(self, x):
        return 0.5 * (1.0 + math.erf((x - self._mu) / (self._sigma * math.sqrt(2.0))))

    assert_native(of_each_kind, lambda: (np.arange(-20, 20) / 4,), expect="parallel")


def scores(distribution, xs):
    return [distribution.zscore(x) for x in xs]


def test_a_method_is_overloaded_for_its_own_object_alone():
    overload(STANDARD.zscore)(lambda x: x)
    decorated = autopar(parallel="always")(scores)
    assert (decorated(STANDARD, [3.0]), decorated(SHIFTED, [3.0])) == ([3.0], [1.0])
    assert kernel_calls(decorated) == 1


def quantiles(ps, out):
    for i in range(len(ps)):
        out[i] = STANDARD.inv_cdf(ps[i])


def test_the_target_takes_the_calls_for_which_the_body_raises():
    @overload(STANDARD.inv_cdf)
    def _(p):
        if p != 0.5:
            raise NotImplementedError
        return 0.0

    ps = [0.5] * 200 + [0.25] + [0.5] * 200 + [2.0]
    report = assert_same(quantiles, lambda: (ps, np.ones(402)), expect="same")
    assert report["regions"][0]["target"] == "cpu"


def checksums(n):
    return [zlib.crc32(b"", i) for i in range(n)]


def test_an_overload_that_is_added_or_replaced_is_noticed():
    decorated = autopar(parallel="always")(checksums)
    assert (decorated(3), kernel_calls(decorated)) == ([0, 1, 2], 0)
    overload(zlib.crc32)(lambda data, value: value)
    assert (decorated(3), kernel_calls(decorated)) == ([0, 1, 2], 1)
    overload(zlib.crc32)(lambda data, value: -value)
    assert decorated(3) == [0, -1, -2]


async def waits(): ...


@pytest.mark.parametrize(
    ("target", "body", "words"),
    [
        (3, checksums, "takes the function to stand in for, not 3"),
        (str.upper, checksums, "str.upper is a method of a type written in C"),
        ([].append, checksums, "list.append is a method of a type written in C"),
        (waits, checksums, "waits is async"),
        (zlib.crc32, waits, "the overload of crc32 cannot be async"),
        (zlib.crc32, abs, "decorates a plain function"),
        (checksums, 3, "a bare @overload is typing.overload"),
        (checksums, checksums, "checksums cannot be its own overload"),
    ],
)
def test_bad_use(target, body, words):
    with pytest.raises((TypeError, ValueError), match=words):
        overload(target)(body)
    assert not overloads.in_force()


JOB = """
import functools, os, statistics, sys, json
from autopar import autopar
from autopar.api.decorator import program_of
import taught

count = 0

@functools.cache
def square(k):
    return k * k

@autopar
def total(n):
    global count
    s = 0.0
    for i in range(n):
        s += taught.STANDARD.zscore(float(square(i % 8)))
        count += 1
        if i % 100_000 == 0:
            json.dumps(i)
    return s

print(total(400_000), count, square.cache_info().hits)
made = [each for site in program_of(total).sites for each in site.specialisations]
print(any(each.native_calls for each in made), "autopar.jit.specialise" in sys.modules)
"""
TAUGHT = """
import statistics
from autopar import overload
STANDARD = statistics.NormalDist()

@overload(STANDARD.zscore)
def _(x):
    return {}

def _(): ...
"""


def test_stored_kernels_follow_the_body_and_verify_checks_it(sandbox):
    def run(body, *words, mode="wait"):
        sandbox.write("taught.py", TAUGHT.format(body))
        settings = {"AUTOPAR_CACHE_DIR": str(sandbox.folder / "cache"), "AUTOPAR_COMPILE": mode}
        return sandbox.python("-B", *words, "job.py", **settings)

    sandbox.write("job.py", JOB)
    assert run("x") == (0, "7000000.0 400000 399992\nTrue True\n", "")
    assert run("x", mode="background") == (0, "7000000.0 400000 399992\nTrue False\n", "")

    words = "-m", "autopar", "explain", "--verify", "--json", "report.json"
    status, printed, _ = run("x + 1.0", *words)
    (check,) = json.loads((sandbox.folder / "report.json").read_text())["checks"]
    assert (status, check["verdict"], check["overloads"]) == (1, "different", ["NormalDist.zscore"])
    assert "It ran the overloads of NormalDist.zscore, so check those first." in printed
