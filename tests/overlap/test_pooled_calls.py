"""Loops over an `@independent` function that cannot be compiled use threads or processes."""

import dataclasses
import decimal
import itertools
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autopar import autopar, explain, independent
from autopar.overlap.lookahead import Window
from tests.support.agreement import assert_same

SCALE = 1


def hold_the_gil(seconds=0.04):
    """By the processor's clock, so that a loaded machine does not make it shorter."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sorted(ascii(k) for k in range(3000))


def pattern_of(report):
    return report["regions"][0]["pattern"]


def on_processes(function, make_args):
    """A loaded machine may blur what is measured, so the choice gets a few tries."""
    for _ in range(3):
        report = assert_same(function, make_args, expect="same", threads=2)
        if "processes" in pattern_of(report):
            return
    raise AssertionError(report)


@independent
def blocking(k):
    time.sleep(0.01)
    if k == 7:
        raise KeyError(k)
    return repr(k)


def test_calls_that_release_the_gil_run_on_threads():
    def listed(n):
        return [blocking(a + b) for a in range(n) for b in range(3)]

    def looped(n):
        texts = {}
        for k in range(n):
            text = blocking(k)
            print(text)
            texts[k] = blocking(int(text) % 5)
        return texts, k, text

    for function in (listed, looped):
        report = assert_same(function, lambda: (5,), threads=2)
        assert "threads" in pattern_of(report)


def test_a_handler_sees_the_state_at_the_failing_call():
    def total(n):
        seen = []
        try:
            for k in range(n):
                seen.append(blocking(k))
        except KeyError:
            return seen, k

    assert_same(total, lambda: (12,), threads=2)


@dataclasses.dataclass
class Box:
    content: object


@independent(processes=True)
def busy(k, thing=None):
    hold_the_gil()
    print("made", k)
    if k == 5:
        raise ValueError(k)
    return Box((k * SCALE, thing))


def test_calls_that_hold_the_gil_run_in_processes_as_if_here(monkeypatch):
    def boxes(things):
        made = [busy(k, thing) for k, thing in enumerate(things)]
        return made, [box.content[1] is thing for box, thing in zip(made, things, strict=True)]

    on_processes(boxes, lambda: ([[k] for k in range(5)],))
    monkeypatch.setitem(globals(), "SCALE", 10)
    assert autopar(boxes, threads=2)([[]] * 5)[0][-1] == Box((40, []))


def test_an_error_in_a_worker_shows_its_own_line():
    def failing(n):
        for k in range(n):
            busy(k)

    on_processes(failing, lambda: (8,))
    with pytest.raises(ValueError, match="5") as caught:
        autopar(failing, threads=2, parallel="always")(8)
    assert traceback.extract_tb(caught.tb)[-1].line == "raise ValueError(k)"


@independent(processes=True)
def fills(out, k):
    hold_the_gil()
    out[k] = k


@independent(processes=True)
def fills_unseen(out, k):
    hold_the_gil()
    np.put(out, k, k)


@independent(processes=True)
def views(rows, k):
    hold_the_gil()
    return rows[k : k + 1]


@independent(processes=True)
def locks(lock, k):
    hold_the_gil()
    return k


@independent
def gives_a_generator(_, k):
    hold_the_gil()
    return (j for j in range(k))


@pytest.mark.parametrize("callee", [fills, fills_unseen, views, gives_a_generator])
def test_nothing_is_lost_with_a_copy(callee):
    def each(out):
        results = [callee(out, k) for k in range(5)]
        out[:] += 1
        return [None if result is None else list(result) for result in results]

    assert_same(each, lambda: (np.zeros(5),), expect="same", threads=2)


def test_an_argument_that_cannot_be_pickled_stays_here():
    @autopar(threads=2, parallel="always")
    def each(lock):
        return [locks(lock, k) for k in range(5)]

    assert each(threading.Lock()) == [0, 1, 2, 3, 4]
    assert "processes" not in pattern_of(explain(each).to_dict())


@independent
def draws(k):
    time.sleep(0.001)
    return random.random() + np.random.random()


@independent
def quick(k):
    return k.__repr__()


@pytest.mark.parametrize(
    ("callee", "options", "words"),
    [
        (draws, {}, "one random stream"),
        (quick, {"parallel": "auto"}, "too quick"),
        (blocking, {"parallel": "never"}, "one thread"),
    ],
    ids=["draws", "quick", "never"],
)
def test_calls_that_keep_their_turn_say_why(callee, options, words):
    def each(n):
        return [callee(k % 7) for k in range(n)]

    count = 3000 if callee is quick else 5
    settings = {"expect": "same", "threads": 2, **options}
    # On a loaded machine even quick calls may take long.
    reports = (assert_same(each, lambda: (count,), **settings) for _ in range(3))
    assert any(words in report["regions"][0]["reason"] for report in reports)


def test_a_search_makes_no_call_past_its_end():
    made = []

    @independent
    def probe(k):
        made.append(k)
        time.sleep(0.001)
        return k == 2

    assert autopar(lambda: any(probe(k) for k in range(50)), parallel="always")()
    assert made == [0, 1, 2]


class Walker:
    def step(self):
        time.sleep(0.002)
        return random.random()


@independent
def draws_in_a_method(k):
    return Walker().step() if k else 0


@independent
def draws_unseen(k):
    value = eval("np.random.random()")
    time.sleep(0.002)
    return value


@pytest.mark.parametrize("callee", [draws_in_a_method, draws_unseen])
def test_draws_keep_their_turn_wherever_they_are_made(callee):
    def each(n):
        return [callee(k) for k in range(n)]

    report = assert_same(each, lambda: (30,), expect="same", threads=2)
    assert "one random stream" in report["regions"][0]["reason"]


def test_calls_that_a_worker_would_get_wrong_come_back(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    @independent
    def draws_later(k):
        hold_the_gil()
        return eval("__import__('random').random()") if k > 2 else 0

    @independent(processes=True)
    def bucket(k):
        hold_the_gil()
        return hash(f"word {k % 2}")

    def each(callee):
        return [callee(k) for k in range(6)]

    for callee in (draws_later, bucket):
        assert_same(each, lambda callee=callee: (callee,), expect="same", threads=2)


def test_workers_compute_with_the_settings_of_the_caller():
    @independent(processes=True)
    def third(k):
        hold_the_gil()
        try:
            warnings.warn("careful", stacklevel=1)
        except UserWarning:
            return decimal.Decimal(k) / 3, str(np.array([k / 3])), len(str(10**5000))

    def each(n):
        with warnings.catch_warnings(action="error", category=UserWarning):
            return [third(k) for k in range(n)]

    digits = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        with decimal.localcontext(prec=50), np.printoptions(precision=2):
            on_processes(each, lambda: (5,))
    finally:
        sys.set_int_max_str_digits(digits)


def test_threads_compute_with_the_thread_local_settings_of_the_caller(monkeypatch):
    own, library = threading.local(), threading.local()
    monkeypatch.setattr(np, "settings", library, raising=False)
    monkeypatch.setattr("autopar.overlap.thread_settings._in_libraries", {})

    @independent
    def scaled(k):
        time.sleep(0.01)
        return k * own.scale + np.settings.table["offset"]

    def each(n):
        return [scaled(k) for k in range(n)]

    own.scale, library.table = [3], {"offset": [1]}
    report = assert_same(each, lambda: (4,), expect="same", threads=2)
    assert "thread-local" in report["regions"][0]["reason"]
    own.scale, library.table = 3, {"offset": 1}
    assert "threads" in pattern_of(assert_same(each, lambda: (12,), threads=2))


def test_calls_are_made_once_when_no_further_thread_can_start(monkeypatch):
    made = []

    class Exhausted(ThreadPoolExecutor):
        def submit(self, *arguments):
            super().submit(*arguments)
            raise RuntimeError("can't start new thread")

    @independent
    def note(k):
        made.append(k)
        return repr(k)

    with Exhausted(1) as pool:
        monkeypatch.setattr("autopar.overlap.executors._executors", {"threads": pool})
        texts = autopar(lambda: [note(k) for k in range(5)], threads=2, parallel="always")()
    assert texts == list("01234") and sorted(made) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "place",
    ["analysis.concurrency.task_graph.plan_task_region", "overlap.lookahead.Window.evaluate"],
)
def test_an_error_from_a_signal_handler_is_not_swallowed(place, monkeypatch):
    def time_out(number, frame):
        raise TimeoutError

    monkeypatch.setattr(f"autopar.{place}", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            autopar(lambda: [blocking(k) for k in range(3)], threads=2, parallel="always")()
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("moment", [1, 3, 6, 9])
def test_a_loop_that_catches_a_signal_goes_on_with_every_item(moment, monkeypatch):
    made, count, evaluate = [], itertools.count(), Window.evaluate

    def interrupted(window, job):
        is_waiting = any(frame.name == "has" for frame in traceback.extract_stack())
        if is_waiting and next(count) == moment:
            raise KeyboardInterrupt
        return evaluate(window, job)

    @independent
    def note(k):
        made.append(k)
        time.sleep(0.002)
        return k

    @autopar(threads=2, parallel="always")
    def stubborn():
        seen, interruptions = [], 0
        for k in range(20):
            try:
                seen.append(note(note(k) + 100) - 100)
            except KeyboardInterrupt:
                seen.append(k)
                interruptions += 1
        return seen, interruptions

    monkeypatch.setattr(Window, "evaluate", interrupted)
    assert stubborn() == (list(range(20)), 1)
    assert len(made) == len(set(made))
