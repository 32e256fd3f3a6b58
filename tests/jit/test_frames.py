"""Variables that no later line names: a callee may read them, and they keep objects alive."""

# ruff: noqa: F841

import sys
import weakref

import numpy as np
import pytest

from autopar import autopar, explain


def regions_of(fn):
    return explain(fn).to_dict()["regions"]


def assert_alike(fn, make):
    decorated = autopar(parallel="always")(fn)
    for _ in range(2):
        assert repr(decorated(*make())) == repr(fn(*make()))
    assert any(region["target"] == "cpu" for region in regions_of(decorated))


class Reader:
    def __init__(self, *names):
        self.names = names

    def __call__(self):
        found = sys._getframe(1).f_locals
        return [found.get(name, "missing") for name in self.names]

    update = __call__


def called(a, reader):
    best, doubled = 0.0, a * 2
    for i in range(len(a)):
        x = doubled[i] + 1
        best = max(best, x)
        if x < 3:
            small = i
        if x < 0:
            never = i
    return reader(), len(a)


def through_a_method(a, reader):
    for i in range(len(a)):
        row = a[: i + 1] * 2
        a[i] = row[0]
    return reader.update(), len(a)


def in_the_next_round(a, reader):
    seen = []
    for _ in range(3):
        seen.append(reader())
        for i in range(len(a)):
            x = a[i] = a[i] + 1
    return seen


@pytest.mark.parametrize("fn", [called, through_a_method])
def test_a_callee_reads_the_frame(fn):
    reader = Reader("best", "doubled", "i", "x", "small", "never", "row")
    assert_alike(fn, lambda: (np.arange(9.0), reader))


def test_a_callee_reads_what_the_last_round_left():
    fast = autopar(parallel="always")(in_the_next_round)
    want = in_the_next_round(np.arange(9.0), Reader("i", "x"))
    assert fast(np.arange(9.0), Reader("i", "x")) == want
    assert any(region["target"] == "cpu" for region in regions_of(fast))


def test_a_value_that_cannot_leave_a_kernel_does_not_prevent_it():
    def f(a, reader):
        total = 0
        for i in range(len(a)):
            if a[i] > 3:
                part = (i, i)
                total += part[1]
            else:
                part = i
                total += part
        return reader(), total

    assert_alike(f, lambda: (np.arange(9), Reader("i")))


def test_a_compiled_call_exposes_nothing():
    def f(points, measure, log):
        out = np.empty(len(points))
        for _ in range(2):
            log.write("")
            for i in range(len(points)):
                apart = points - points[i]
                out[i] = measure(apart * apart)
        return out

    fast = autopar(parallel="always", threads=2)(f)
    assert fast(np.arange(50.0), np.max, sys.stdout)[[0, 24, 49]].tolist() == [49**2, 25**2, 49**2]
    assert any(loop["parallel"] for region in regions_of(fast) for loop in region["loops"])


def test_a_debugger_sees_the_numbers_after_an_exception():
    def f(a, table):
        total = 0
        for x in a:
            total += x
        mean = total // len(a)
        with memoryview(b""):
            return table[mean]

    with pytest.raises(KeyError) as caught:
        autopar(parallel="always")(f)(np.arange(9), {})
    assert caught.traceback[-1].locals["total"] == 36


def cleared(make, log, _flag):
    raw = make()
    with Watching(raw, log):
        total = 0.0
        for i in range(len(raw)):
            total += raw[i]
        raw = None
    return total, log


def overwritten(make, log, _flag):
    raw = make()
    with Watching(raw, log):
        total = 0.0
        for i in range(9):
            raw = np.arange(i + 1.0)
            total += raw[i]
    return total, log


def cleared_perhaps(make, log, flag):
    raw = make()
    with Watching(raw, log):
        total = 0
        for i in range(9):
            total += i
            if i == flag:
                raw = None
    return total, log


def kept_under_another_name(make, log, _flag):
    raw = make()
    with Watching(raw, log):
        total = 0.0
        for i in range(len(raw)):
            total += raw[i]
        kept = raw
        raw = None
    return total, log


class Watching:
    def __init__(self, thing, log):
        self._reference, self._log = weakref.ref(thing), log

    def __enter__(self):
        pass

    def __exit__(self, *_):
        self._log.append(self._reference() is None)


@pytest.mark.parametrize("flag", [3, -1])
@pytest.mark.parametrize("fn", [cleared, overwritten, cleared_perhaps, kept_under_another_name])
def test_an_object_lives_as_long_as_a_variable_holds_it(fn, flag):
    assert_alike(fn, lambda: (lambda: np.frombuffer(bytes(80)).copy(), [], flag))


def test_memory_is_freed_before_the_next_stage():
    def f(n):
        raw = np.frombuffer(bytearray(8 * n))
        total = 0.0
        for i in range(n):
            total += raw[i]
        raw = None
        out = np.empty(n)
        for i in range(n):
            out[i] = total + i
        return out

    fast = autopar(parallel="always")(f)
    assert fast(5).tolist() == [0, 1, 2, 3, 4]
    first, second = (r["lines"] for r in regions_of(fast) if r["target"] == "cpu")
    assert first[1] < f.__code__.co_firstlineno + 5 < second[0]
