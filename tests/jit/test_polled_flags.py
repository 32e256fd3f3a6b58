"""A compiled loop sees a flag that another thread sets."""

import threading
import types

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import kernel_calls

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


def until_it_is_tested(state, a):
    steps, x = 0, 0.5
    while steps < PATIENCE << 6:
        x = 3.9 * x * (1 - x)
        steps += 1
        a[0] = x
        if steps % 1000 == 0 and state.error:
            break
    return steps >> 6


def until_it_is_copied(state, a):
    a[0] = 1
    str(a)
    x = 0.5
    for step in range(PATIENCE << 6):
        x = 3.9 * x * (1 - x)
        stop = state.error is not None
        if stop and x > 0:
            return step >> 6
    return PATIENCE + x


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


def until_a_list_has_an_item(state, a):
    steps, errors = 0, state.errors
    while steps < PATIENCE and not errors:
        a += 1
        steps += 1
    return steps


def until_a_dict_has_grown(state, a):
    for step in range(PATIENCE):
        a += 1
        if len(state.settings) > 0:
            return step
    return PATIENCE


def until_any_item(state, a):
    steps = 0
    while steps < PATIENCE and not any(state.errors):
        a += 1
        steps += 1
    return steps


def until_all_elements(state, a):
    steps = 0
    while steps < PATIENCE and not state.elements.all():
        a += 1
        steps += 1
    return steps


@pytest.mark.parametrize(
    "fn",
    [
        until_a_list_has_an_item,
        until_a_dict_has_grown,
        until_any_item,
        until_all_elements,
        until_a_global,
        until_an_attribute,
        until_a_helper_says,
        until_an_item,
        until_an_element,
        until_it_is_tested,
        until_it_is_copied,
        until_a_cell,
    ],
)
def test_a_loop_sees_a_flag_that_another_thread_sets(fn, monkeypatch):
    state = types.SimpleNamespace(
        error=None, errors=[], settings={}, items=[False], elements=np.zeros(9), stop=lambda: None
    )
    fast, a, returned = autopar(parallel="always")(fn), np.zeros(64), threading.Event()

    def set_every_flag():
        while not (kernel_calls(fast, at_heads=True) or returned.wait(0.001)):
            pass
        monkeypatch.setitem(globals(), "RUNNING", False)
        state.error = state.settings["done"] = state.items[0] = state.elements[:] = True
        state.errors.append(1)
        state.stop()

    setter = threading.Thread(target=set_every_flag)
    setter.start()
    try:
        assert fast(state, a) < PATIENCE
    finally:
        returned.set()
        setter.join()


def explore(state, depth):
    if state.stop or depth == 0:
        return 1
    return explore(state, depth - 1) + explore(state, depth - 1) % 1_000_003 + depth % 2


def test_recursion_sees_a_flag_that_another_thread_sets():
    state, fast = types.SimpleNamespace(stop=False), autopar(parallel="always")(explore)
    assert fast(state, 12) == explore(state, 12)
    assert kernel_calls(fast)
    setter = threading.Timer(0.2, setattr, [state, "stop", True])
    setter.start()
    assert fast(state, 60) > 0  # which would otherwise take years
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
