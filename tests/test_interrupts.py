"""Signals and cancellation: every shape of long kernel stops, and handlers see a true state."""

import asyncio
import contextlib
import math
import signal
import threading
import types

import numpy as np
import pytest

from autopar import autopar, explain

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
    with pytest.raises(KeyboardInterrupt), ctrl_c_soon():
        fast(a, 1 << 30, seen)
    assert seen[0] <= a.min() <= a.max() <= seen[0] + 1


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
    with ctrl_c_soon():
        steps = fast(a, 1 << 30)
    assert 0 < steps <= a.min() <= a.max() <= steps + 1
    assert "cpu" in {region["target"] for region in explain(fast).to_dict()["regions"]}


async def advance(a, n):
    return step_many_times(a, n)


async def advance_with_finally(a, n, seen):
    try:
        await advance(a, n)
    finally:
        seen.append(a.copy())


def test_cancelling_stops_the_kernel_and_undoes_it_for_a_handler():
    fast, a, seen = autopar(parallel="always")(advance_with_finally), np.zeros(1000), []

    async def main():
        task = asyncio.create_task(fast(a, FOR_EVER, seen))
        while not a.any():  # only a free event loop gets to look
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert not seen[0].any()
    assert not a.any()


RUNNING = True
# So that a loop that misses its flag fails the test, where it would otherwise hang it.
PATIENCE = 1 << 26


def until_a_global(state, a):
    steps = 0
    while RUNNING and steps < PATIENCE:
        for i in range(len(a)):
            a[i] += 1
        steps += 1
    return steps


def until_an_attribute(state, a):
    for step in range(PATIENCE):
        a += 1
        if step < 0 or state.error is not None:
            return step
    return PATIENCE


def is_done(state):
    return state.settings.get("done", False)


def until_a_helper_says(state, a):
    steps = 0
    while not (is_done(state) or steps == PATIENCE):
        a += 1
        steps += 1
    return steps


def until_an_item(state, a):
    steps = 0
    while steps < PATIENCE and not state.items[0]:
        a += 1
        steps += 1
    return steps


def until_an_element(state, a):
    steps = 0
    while steps < PATIENCE and not state.elements[0]:
        a += 1
        steps += 1
    return steps


def until_a_cell(state, a):
    done, steps = False, 0

    def stop():
        nonlocal done
        done = True

    state.stop = stop
    while not done and steps < PATIENCE:
        a += 1
        steps += 1
    return steps


@pytest.mark.parametrize(
    "fn",
    [
        until_a_global,
        until_an_attribute,
        until_a_helper_says,
        until_an_item,
        until_an_element,
        until_a_cell,
    ],
)
def test_a_loop_sees_a_flag_that_another_thread_sets(fn, monkeypatch):
    state = types.SimpleNamespace(
        error=None, settings={}, items=[False], elements=np.zeros(1), stop=lambda: None
    )
    fast, a, returned = autopar(parallel="always")(fn), np.zeros(64), threading.Event()

    def set_every_flag():
        while not (a.any() or returned.wait(0.001)):
            pass
        monkeypatch.setitem(globals(), "RUNNING", False)
        state.error = state.settings["done"] = state.items[0] = state.elements[0] = True
        state.stop()

    setter = threading.Thread(target=set_every_flag)
    setter.start()
    try:
        assert fast(state, a) < PATIENCE
    finally:
        returned.set()
        setter.join()


def test_a_test_that_the_loop_itself_decides_is_no_flag():
    @autopar(strict=True)
    def drain(state, level):
        steps = 0
        while level[0] > state.floor and (state.limit is None or steps < state.limit):
            level[0] -= 1
            steps += 1
        return steps

    assert drain(types.SimpleNamespace(floor=2, limit=None), np.array([9])) == 7
