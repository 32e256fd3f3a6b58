"""Printing, logging and progress bars inside compiled loops."""

import contextlib
import io
import logging
import sys
import time

import numpy as np
import pytest
from tqdm import tqdm, trange
from tqdm.auto import trange as auto_range

from autopar import autopar
from autopar.analysis.host.tqdm_meter import Meter
from tests.support.agreement import assert_same, kernel_calls

log = logging.getLogger(__name__)


def grid():
    return np.random.default_rng(2).normal(size=(40, 9))


def outliers(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[i] += x[i, j]
            if x[i, j] > 1.5:
                print("at", (i, j), x[i, j], None, i > j, np.uint64(2**63 - 1) + np.uint64(i), 1j)
                print(f"{i:3d}: {x[i, j]:.3f} {j!r}", np.float32(x[i, j]), sep="|", end=";")
                print("%5d %-8.2f|%+.1e %s %r %05x %%" % (x[i, j], i, j, x[i, j], "a", i))  # noqa: UP031
                print(f"{i} {x[i, j]:>7.2f} {j!r}" + str(i), file=sys.stdout)


def test_a_rare_print_keeps_its_order():
    assert_same(outliers, lambda: (grid(), np.zeros(40)), exact=True)


@pytest.mark.parametrize("exact", [False, True])
def test_what_is_printed_before_an_error(exact):
    assert_same(outliers, lambda: (grid(), np.zeros(25)), expect="same", exact=exact)


def named_rows(x, names):
    for i, name in enumerate(names):
        if x[i, 0] > 0.5:
            print(name, x[i, :3], f"{name:>6}", x[i, : i % 4] > 0, x[i].astype(np.float32))
        x[i] = 0


def test_vectors_and_strings_are_printed_as_they_were():
    assert_same(named_rows, lambda: (grid(), [f"row{k}" for k in range(40)]), expect="compiled")


def first_above(x):
    for i in range(len(x)):
        if x[i] > 1:
            print("near", i)
        if x[i] > 2:
            print("found", i)
            return i


def test_nothing_is_printed_past_an_exit():
    assert_same(first_above, lambda: (grid().ravel(),), expect="compiled")


def with_progress(x, seen):
    for step in range(6):
        for i in range(len(x)):
            x[i] += 1
        if step % 2 == 0:
            print("step", step, file=seen)


def test_progress_is_printed_as_the_loop_goes(short_slices, monkeypatch):
    x, states = np.zeros(5000), []

    class Watcher(io.StringIO):
        def write(self, text):
            states.append(x[0])

    monkeypatch.setattr(sys, "stdout", Watcher())
    fast = autopar(parallel="always")(with_progress)
    fast(x, None)
    assert sorted(set(states)) == [1, 3, 5]
    assert kernel_calls(fast, at_heads=True) == 6


def logged(x):
    total = 0.0
    for i in range(len(x)):
        log.debug("item %d is %s", i, x[i])
        if log.isEnabledFor(logging.DEBUG):
            log.info(f"so far {total}")
        if x[i] > 100:
            log.warning("%d is large", i)
        total += x[i]
    return total


def test_logging_costs_nothing_until_it_is_enabled(caplog):
    assert_same(logged, lambda: (grid().ravel(),), exact=False)
    fast = autopar(parallel="always")(logged)
    fast(np.array([1.0, 200.0]))
    assert caplog.messages == ["1 is large"]
    with caplog.at_level(logging.DEBUG):
        fast(np.ones(1))
    assert caplog.messages[1:] == ["item 0 is 1.0", "so far 0.0"]


def with_bar(x):
    out = np.zeros(len(x))
    for i, row in enumerate(tqdm(x, desc="rows")):
        out[i] = row.sum()
    return out


def with_ranges(x):
    first = [x[i, 0] for i in trange(len(x))]
    return first, sum(x[i, 1] for i in auto_range(len(x), unit="row"))


def with_updates(x):
    with tqdm(total=len(x)) as bar:
        for i in range(len(x)):
            x[i, 0] *= 2
            bar.update()


@pytest.mark.parametrize("fn", [with_bar, with_ranges, with_updates])
def test_a_bar_ends_complete(fn):
    assert_same(fn, lambda: (grid(),))
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        autopar(parallel="always")(fn)(grid())
    assert "40/40" in shown.getvalue().split("\r")[-1]


def test_a_bar_advances_while_the_kernel_runs():
    shown = io.StringIO()
    meter = Meter((tqdm, {"file": shown, "mininterval": 0}))
    meter.total[0], meter.marks[:3] = 10, 1
    for _ in range(3000):
        if "3/10" in shown.getvalue():
            break
        time.sleep(0.01)
    assert "3/10" in shown.getvalue()
