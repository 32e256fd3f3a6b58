"""Undo logs: they restore what a kernel wrote and nothing else, within their bounds."""

import threading
import tracemalloc
import warnings

import numpy as np
import pytest

from autopar import autopar
from autopar.api.decorator import program_of
from autopar.jit.fallback import Fallback
from tests.support.agreement import assert_same, kernel_calls


def fallbacks(fast):
    specialisations = (
        v for site in program_of(fast).sites for v in site.specialisations if v.kernel
    )
    return {
        Fallback(specialisation.host.checks_each, specialisation.host.is_journaled)
        for specialisation in specialisations
        if specialisation.kernel.calls
    }


def part_of_a_row(table, row, last):
    for i in range(2, table.shape[1] - 3):
        table[row, i] += 1 + (last * last % 7 if i == 9000 else 0)


def scattered(table, row, last):
    for i in range(10_000):
        table[row + i % 2 * 2, i * 7 % 9973] += 1 + (last * last % 7 if i == 9000 else 0)


def only_some(table, row, last):
    for i in range(10_000):
        if i % 3:
            table[row, i] += 1 + (last * last % 7 if i == 9001 else 0)


def through_a_view(table, row, last):
    flat = table.reshape(-1)
    for i in range(10_000):
        flat[i * 2 + 1] += 1 + (last * last % 7 if i == 9000 else 0)


def switched_off(table, row, last):
    for i in range(10_000):
        if row > 1:
            table[0, i] = 5
        for _ in range(row - 1):
            table[2, i] = 5
        table[row, i] += 1 + (last * last % 7 if i == 9000 else 0)


def skipped(table, row, last):
    for i in range(10_000):
        table[row, i] += 1 + (last * last % 7 if i == 9000 else 0)
        if table[row, i] > 0:
            continue
        table[0, i] = 5


def returned_before(table, row, last):
    if row > 1:
        return
    for i in range(10_000):
        table[row, i] += 1
    if table[row, 0] > 0:
        table[row, 0] += last * last % 7
        return
    for i in range(10_000):
        table[0, i] = 5 + last * last % 7


@pytest.mark.parametrize(
    "fn",
    [part_of_a_row, scattered, only_some, through_a_view, switched_off, skipped, returned_before],
)
def test_a_rollback_leaves_what_another_thread_wrote_meanwhile(fn):
    fast, expected = autopar(parallel="always", threads=1)(fn), np.zeros((4, 10_000))
    fn(expected, 1, 1 << 40)
    is_free, table = expected == 0, np.zeros_like(expected)
    done = threading.Event()
    bystander = threading.Thread(target=lambda: done.wait())
    bystander.start()
    try:
        fast(table.copy(), 1, 1 << 20)
        fast(table.copy(), 1, 1 << 40)
        # Stands for the other thread, whose writes then fall between each kernel and its rollback.
        writes = []
        for specialisation in (
            v for site in program_of(fast).sites for v in site.specialisations if v.kernel
        ):

            def run(*inputs, real=specialisation.kernel.run):
                result = real(*inputs)
                writes.append(1)
                table[is_free] += 1
                return result

            specialisation.run_through(run)
        fast(table, 1, 1 << 40)
    finally:
        done.set()
        bystander.join()
    assert writes
    np.testing.assert_array_equal(table, expected + is_free * len(writes))


def counts(table, keys):
    for key in keys:
        table[key] += 1


def steps(u, n):
    for _ in range(n):
        u *= 1e200
        u += 2


def row_by_row(u, divisors):
    for i in range(len(u)):
        u[i] = u[i] * 2 + 7 // divisors[i]


@pytest.fixture
def small_logs(monkeypatch):
    monkeypatch.setattr("autopar.jit.transactions.runner.MOST_BYTES", 100_000)
    monkeypatch.setattr("autopar.jit.transactions.undo._JOURNAL_ENTRIES", 5000)


def test_a_few_writes_to_a_large_array_are_journaled(small_logs):
    keys = np.random.default_rng(0).integers(0, 100_000, 30_000)
    keys[20_000] = 100_000
    assert_same(counts, lambda: (np.zeros(100_000), keys), expect="compiled")
    fast = autopar(parallel="always")(counts)
    fast(np.zeros(100_000), keys[:1000])
    assert fallbacks(fast) == {Fallback(is_journaled=True)}


def test_a_loop_over_a_large_array_takes_slices_that_fit_the_log(small_logs):
    divisors = [1] * 100_000
    divisors[77_777] = 0
    assert_same(row_by_row, lambda: (np.ones(100_000), divisors))


@pytest.mark.parametrize("action", ["default", "error"])
def test_warnings_from_an_array_too_large_to_save(action, small_logs):
    def observed(fn):
        u = np.ones(100_000)
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter(action)
            try:
                fn(u, 3)
            except RuntimeWarning as error:
                return str(error), u[0], u[-1]
        return [(str(w.message), w.lineno) for w in shown], u[0], u[-1]

    fast = autopar(parallel="always")(steps)
    assert observed(fast) == observed(steps)
    assert action == "error" or kernel_calls(fast) == 1


def rescale(a):
    try:
        for _ in range(3):
            a *= 1.5
            a += 2
    finally:
        first = a[0]
    return first


def test_no_large_array_is_copied():
    fast, a = autopar(parallel="always")(rescale), np.ones(12_000_000)
    fast(a[:10])
    fast(a)
    tracemalloc.start()
    try:
        fast(a)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes // 20
    finally:
        tracemalloc.stop()
    assert a[-1] == rescale(np.array([rescale(np.ones(1))]))
    assert kernel_calls(fast) + kernel_calls(fast, at_heads=True) >= 3


def test_a_call_that_a_kernel_declines_is_no_rollback():
    def invert(a):
        for i in range(len(a)):
            a[i] = 1 / a[i]

    decorated = autopar(parallel="always")(invert)
    decorated(np.ones(40))
    for _ in range(3):
        decorated(np.ones(80)[::2])
    assert kernel_calls(decorated) == 4
