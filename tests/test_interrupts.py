"""Signals and cancellation: every shape of long kernel stops, and handlers see a true state."""

import asyncio
import contextlib
import math
import signal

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


@pytest.mark.parametrize(
    "fn",
    [reduction, recurrence, search, while_in_a_map, many_short_launches, sparse_filter, jumps_back],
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
