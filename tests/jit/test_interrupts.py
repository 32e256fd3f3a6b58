"""Signals and cancellation: every shape of long kernel stops, and handlers see a true state."""

import _thread
import asyncio
import contextlib
import math
import random
import signal
import threading
import time
import types

import numpy as np
import pytest

from autopar import autopar, explain, independent
from autopar.analysis.host.rng_state import Lease
from tests.support.agreement import kernel_calls

FOR_EVER = 1 << 60


@contextlib.contextmanager
def ctrl_c_soon():
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@contextlib.contextmanager
def ticking(handler):
    previous = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def ctrl_c_when(condition):
    """A handler runs between slices, so it can wait for some progress."""
    raised = []

    def interrupt():
        if condition() and not raised:
            raised.append(True)
            raise KeyboardInterrupt

    return ticking(interrupt)


def reduction(n):
    return sum(math.sin(k) for k in range(n))


def recurrence(n):
    x = 0.3
    for _ in range(n):
        x = 3.9 * x * (1 - x)
    return x


def search(n):
    return any(math.sin(k) > 2 for k in range(n))


def while_in_a_map(n):
    out = np.zeros(64)
    for i in range(64):
        x = 0.0
        while x < n:
            x += math.sin(x) + 2
        out[i] = x
    return out


def many_short_launches(n):
    a = np.zeros(256)
    for _ in range(n):
        a = np.sin(a) + 1
    return a


def sparse_filter(n):
    return [k for k in range(n) if math.sin(k) > 2]


def jumps_back(n):
    k = 0
    while True:
        k ^= 1
        if k < 2 and n > 100:
            continue
        return k


def branching(n):
    return 1 if n < 2 else branching(n * 3 // 4) ^ branching(n * 2 // 3)


def nested_calls(n):
    return 0 if n < 2 else nested_calls(nested_calls(n * 3 // 4) + n * 2 // 3)


@pytest.mark.parametrize(
    "fn",
    [
        *(reduction, recurrence, search, while_in_a_map, many_short_launches, sparse_filter),
        *(jumps_back, branching, nested_calls),
    ],
)
def test_ctrl_c_stops_a_kernel(fn):
    fast = autopar(parallel="always")(fn)
    fast(2)
    with pytest.raises(KeyboardInterrupt), ctrl_c_soon():
        fast((1 << 31) - 1)
    np.testing.assert_allclose(fast(3), fn(3))


def step_many_times(a, n):
    steps = 0
    for _ in range(n):
        for i in range(len(a)):
            a[i] += 1
        steps += 1
    return steps


def steps_with_finally(a, n, seen):
    steps = 0
    try:
        for _ in range(n):
            for i in range(len(a)):
                a[i] += 1
            steps += 1
    finally:
        seen.append(steps)


def test_finally_sees_arrays_and_variables_from_one_moment():
    fast, a, seen = autopar(parallel="always")(steps_with_finally), np.zeros(1000), []
    fast(a.copy(), 2, [])
    with pytest.raises(KeyboardInterrupt), ctrl_c_when(a.any):
        fast(a, 1 << 30, seen)
    assert 0 < seen[0] <= a.min() <= a.max() <= seen[0] + 1


def steps_until_interrupted(a, n):
    steps = 0
    try:
        while steps < n:
            for i in range(len(a)):
                a[i] += 1
            steps += 1
    except KeyboardInterrupt:
        pass
    return steps


def helper_until_interrupted(a, n):
    try:
        step_many_times(a, n)
    except KeyboardInterrupt:
        return int(a.min())
    return n


@pytest.mark.parametrize("fn", [steps_until_interrupted, helper_until_interrupted])
def test_a_handler_for_ctrl_c_keeps_the_progress(fn):
    fast, a = autopar(parallel="always")(fn), np.zeros(1000)
    fast(a.copy(), 2)
    with ctrl_c_when(a.any):
        steps = fast(a, 1 << 30)
    assert 0 < steps <= a.min() <= a.max() <= steps + 1
    assert "cpu" in {region["target"] for region in explain(fast).to_dict()["regions"]}


def simulate(state, rng, n):
    for _ in range(n):
        state.u += 1
        state.history.append(rng.integers(0, 1 << 40))
        state.tally[state.steps % 3] += 1
        state.steps += 1
        if state.steps % 1000 == 0:
            print(state.steps)


def test_a_handler_sees_everything_from_one_moment(capsys):
    state = types.SimpleNamespace(u=np.zeros(9000), history=[], tally={0: 0, 1: 0, 2: 0}, steps=0)
    fast, rng, looks = autopar(parallel="always")(simulate), np.random.default_rng(0), []

    def look():
        counts = (state.u[0], state.u[-1], len(state.history), sum(state.tally.values()))
        looks.append((state.steps, *counts))
        state.tally[len(looks) + 10] = 0
        return len({steps for steps, *_ in looks}) > 3

    with pytest.raises(KeyboardInterrupt), ctrl_c_when(look):
        fast(state, rng, 1 << 30)
    assert all(0 <= count - steps <= 1 for steps, *counts in looks for count in counts)
    assert len(state.tally) == 3 + len(looks)
    plain = np.random.default_rng(0)
    assert state.history == list(plain.integers(0, 1 << 40, len(state.history)))
    assert rng.random() == plain.random()
    assert len(capsys.readouterr().out.split()) == state.steps // 1000
    assert kernel_calls(fast, at_heads=True)


def best_so_far():
    best, x = 0.0, 0.3
    try:
        while True:
            x = 3.9 * x * (1 - x)
            best = max(best, x)
    except TimeoutError:
        return best


def test_a_search_that_a_timeout_ends_keeps_its_best():
    fast = autopar(best_so_far)

    def time_out():
        if kernel_calls(fast, at_heads=True) > 2:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise TimeoutError

    with ticking(time_out):
        assert fast() > 0.97


@pytest.mark.parametrize("error", [TimeoutError, ValueError, ImportError])
def test_an_error_from_a_handler_is_not_lost_in_the_compiler(error, monkeypatch):
    def interrupted(job):
        with contextlib.suppress(Exception):
            signal.raise_signal(signal.SIGUSR1)

    def fail(*_):
        raise error

    monkeypatch.setattr("autopar.compiler.driver.find", interrupted)
    previous = signal.signal(signal.SIGUSR1, fail)
    try:
        with pytest.raises(error):
            autopar(parallel="always", threads=5)(recurrence)(10)
        assert signal.getsignal(signal.SIGUSR1) is fail
    finally:
        signal.signal(signal.SIGUSR1, previous)


def total_of(items):
    total = 0
    for item in items:
        total += item
    return total


def test_an_error_from_a_handler_is_no_failed_guard(monkeypatch):
    def fail(*_):
        raise TimeoutError

    fast = autopar(parallel="always")(total_of)
    fast([1, 2])
    monkeypatch.setattr(
        "autopar.analysis.host.list_access.numbers_in",
        lambda *_: signal.raise_signal(signal.SIGUSR1),
    )
    previous = signal.signal(signal.SIGUSR1, fail)
    try:
        with pytest.raises(TimeoutError):
            fast([1, 2])
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_simulated_interrupt_stops_a_loop_that_writes():
    fast, a = autopar(parallel="always")(step_many_times), np.zeros(1000)

    def interrupt():
        while not kernel_calls(fast, at_heads=True):
            time.sleep(0.001)
        _thread.interrupt_main()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fast(a, 1 << 30)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < a.min() == a.max()


@independent
async def advance(a, n):
    return step_many_times(a, n)


async def advance_with_finally(a, n, seen):
    try:
        await advance(a, n)
    finally:
        seen.append(a.copy())


def test_cancelling_a_marked_coroutine_keeps_whole_steps():
    fast, a, seen = autopar(parallel="always")(advance_with_finally), np.zeros(1000), []

    async def main():
        task = asyncio.create_task(fast(a, FOR_EVER, seen))
        while not a.any():  # only a free event loop gets to look
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert seen[0].min() == seen[0].max() == a.max()


def draws_from_two_generators(n):
    total = 0.0
    for _ in range(n):
        total += random.random() * np.random.random()
    return total


def test_a_handler_waits_until_every_generator_has_its_state_back(monkeypatch):
    def states():
        return random.getstate(), np.random.get_state()[2]

    def hand_back(lease, *, validates, original=Lease.hand_back):
        original(lease, validates=validates)
        signal.raise_signal(signal.SIGUSR1)

    seen = []
    monkeypatch.setattr(Lease, "hand_back", hand_back)
    previous = signal.signal(signal.SIGUSR1, lambda *_: seen.append(states()))
    try:
        autopar(draws_from_two_generators, parallel="always")(10)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == [states()]
