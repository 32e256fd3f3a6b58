"""Exceptions out of compiled code: their type, text and line, and the state that they leave."""

import asyncio
import math

import numpy as np
import pytest

from autopar import autopar
from autopar.base.errors import NotCompiledError
from tests.support.agreement import assert_same


def names_like_the_generated_ones(xs):
    v90 = a7 = 0.0
    for x in xs:
        v90, a7 = v90 + 1 / x, x
    print(end="")
    return v90, a7


def test_a_variable_may_have_any_name():
    assert_same(names_like_the_generated_ones, lambda: ([1.0, 0.0],), expect="compiled")


def fill_roots(out, a):
    for i in range(len(a)):
        out[i] = math.sqrt(a[i])


def with_one_negative(n):
    a = np.ones(n)
    a[n // 3] = -1
    return a


def test_exact_leaves_no_write_past_the_error():
    n = 300_000
    assert_same(fill_roots, lambda: (np.zeros(n), with_one_negative(n)), expect="same", exact=True)


def roots_under_a_handler(out, a):
    total = 0.0
    try:
        for i in range(len(a)):
            out[i] = math.sqrt(a[i])
            total += 1
    except ValueError as error:
        return i, total, str(error)
    return None


def test_a_handler_sees_the_state_at_the_error():
    assert_same(roots_under_a_handler, lambda: (np.zeros(90), with_one_negative(90)), expect="same")


def marks_large_products(out, n):
    product = 1
    for k in range(1, n):
        product *= k
        if product == 0:
            out[k] += 1
    return product


def test_a_replay_leaves_a_read_only_input_alone():
    def arguments():
        out = np.zeros(30)
        out.flags.writeable = False
        return out, 30

    assert_same(marks_large_products, arguments, expect="same")


class TooLarge(Exception):
    pass


def check(x, limit=3):
    if x > limit:
        raise TooLarge(f"{x:.1f} is over {limit!r}", x)
    return x


def checked_total(a):
    return sum(check(x) for x in a)


def test_an_error_of_the_users_own_in_a_helper():
    assert_same(checked_total, lambda: (np.arange(9.0),), expect="compiled")


def first_over_each(a, limits):
    return sum(next(x for x in a if x > limit) for limit in limits)


def test_stop_iteration_inside_a_generator_expression():
    assert_same(first_over_each, lambda: (np.arange(3.0), np.arange(5.0)), expect="same")


def last_positive(a):
    for x in a:
        if x > 0:
            found = x
    return found


def test_a_variable_that_never_got_a_value():
    assert_same(last_positive, lambda: (-np.ones(4),), expect="compiled")


def ratios(a, b):
    out = np.zeros(len(a))
    with np.errstate(divide="raise"):
        for i in range(len(a)):
            out[i] = a[i] / b[i]
    return out


def test_errstate_raise_is_honoured():
    assert_same(ratios, lambda: (np.ones(4), np.arange(4.0)), expect="same")


def labelled_wrongly(a):
    total = 0.0
    for x in a:
        _label = f"{x:d}"
        total += x
    return total


def test_an_unused_f_string_still_raises():
    assert_same(labelled_wrongly, lambda: (np.ones(4),), expect="same")


async def reciprocal_total(xs):
    v90 = 0.0
    for x in xs:
        v90 += 1 / x
    return v90


async def awaits_a_failure(xs):
    v91 = await reciprocal_total(xs)
    await asyncio.sleep(0)
    return v91


@pytest.mark.parametrize("last", [1.0, 0.0])
def test_awaited_work_that_has_left_the_event_loop(last):
    assert_same(awaits_a_failure, lambda: ([1.0] * 50 + [last],), expect="compiled")


def test_strict_names_what_keeps_a_loop_in_cpython():
    @autopar(strict=True)
    def shout(a):
        for x in a:
            input(x)

    with pytest.raises(NotCompiledError, match="input"):
        shout(np.ones(2))
