"""What a site does as the world changes between calls, and what it keeps hold of."""

import gc
import math
import os
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pytest

from autopar import autopar, explain

SCALE = 2


def weight(x, offset=1):
    return x * SCALE + offset


def weighted(a):
    return sum(weight(x) for x in a)


def region_of(fn):
    (region,) = explain(fn).to_dict()["regions"]
    return region


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys.modules[__name__], "SCALE", 0.5),
        (sys.modules[__name__], "weight", math.sqrt),
        (sys.modules[__name__], "sum", max),
        (weight, "__defaults__", (7.5,)),
        (weight, "__code__", (lambda x, offset=0: x - offset).__code__),
    ],
)
def test_a_change_between_calls_is_seen(monkeypatch, owner, name, value):
    fast, a = autopar(parallel="always")(weighted), np.array([1, 4, 9])
    assert fast(a) == weighted(a)
    monkeypatch.setattr(owner, name, value, raising=False)
    assert repr(fast(a)) == repr(weighted(a))


def test_an_attribute_may_change_its_type_or_go():
    @autopar(parallel="always")
    def scaled(settings, n):
        return [k * settings.step for k in range(n)]

    for step in (2, 0.5, np.float32(3), "ab"):
        assert repr(scaled(types.SimpleNamespace(step=step), 2)) == repr([0 * step, 1 * step])
    with pytest.raises(AttributeError):
        scaled(types.SimpleNamespace(), 2)


def flipped(a, mask):
    for i in range(len(a)):
        a[i] ^= mask


def test_a_large_integer_gets_a_kernel_of_its_own():
    fast, a = autopar(parallel="always")(flipped), np.zeros(4, np.int64)
    fast(a, 5)
    fast(a, 1 << 40)
    assert a.tolist() == [5 + (1 << 40)] * 4
    assert (region_of(fast)["calls"], region_of(fast)["python_calls"]) == (2, 0)


def test_inputs_that_keep_changing_in_kind_end_in_cpython():
    @autopar(parallel="always")
    def count(n, word):
        return sum(k for k in range(n) if word == "3")

    assert [count(4, str(k)) for k in range(20)] == [6 * (k == 3) for k in range(20)]


def test_a_region_that_always_replays_reports_why():
    @autopar(parallel="always")
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    assert [factorial(30) for _ in range(5)] == [math.factorial(30)] * 5
    region = region_of(factorial)
    assert region["calls"] >= 5 and region["python_calls"] >= 5
    assert "64 bits" in region["python_reason"]


def test_small_work_is_compiled_once_it_has_added_up():
    @autopar
    def squares(xs):
        total = 0.0
        for x in xs:
            total += x * x * x - 17.25 * x + math.sqrt(x)
        return total

    xs = np.ones(500)
    squares(xs)
    assert region_of(squares)["target"] == "python"
    assert {squares(xs) for _ in range(2000)} == {-7625.0}
    assert region_of(squares)["target"] == "cpu"


def running_totals(a, log):
    out, total = np.empty(len(a)), 0.0
    for i, x in enumerate(a):
        total += 1 / float(x)
        out[i] = total
    log.append(total)
    return out, out[1:], a[::2], [float(x) for x in out]


def test_many_calls_leak_nothing():
    fast, good, bad = autopar(parallel="always")(running_totals), np.ones(50), np.zeros(50)

    def call_often():
        for _ in range(500):
            fast(good, [])
            with pytest.raises(ZeroDivisionError):
                fast(bad, [])
        gc.collect()

    call_often()
    references = sys.getrefcount(good), sys.getrefcount(good.dtype)
    tracemalloc.start()
    try:
        call_often()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 16_000
    assert (sys.getrefcount(good), sys.getrefcount(good.dtype)) == references


def prints_too(a, log):
    for x in a:
        print(x, end="")


@pytest.mark.parametrize("fn", [running_totals, prints_too])
def test_the_first_call_lets_go_of_its_inputs_at_once(fn):
    fast, a = autopar(parallel="always")(fn), np.ones(5)
    alive = weakref.ref(a)
    gc.disable()
    try:
        fast(a, [])
        del a
        assert alive() is None
    finally:
        gc.enable()


def test_threads_may_make_their_first_calls_at_once():
    fast, results = autopar(parallel="always")(weighted), {}
    barrier = threading.Barrier(4)

    def call(dtype):
        barrier.wait()
        results[dtype] = {fast(np.ones(3000, dtype)) for _ in range(50)}

    threads = [threading.Thread(target=call, args=(d,)) for d in ("f8", "i8", "i4", "f4")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(results.values()) == [{9000}] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_and_compiles():
    fast = autopar(parallel="always")(weighted)
    fast(np.ones(3000))
    if (child := os.fork()) == 0:
        try:
            os._exit(int(not fast(np.ones(3000)) == fast(np.ones(3000, "i8")) == 9000))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
