"""`try`, `with`, `match`, `del` and `asyncio.gather` inside compiled code."""

import asyncio
import contextlib
import math

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_same


def numbers():
    return np.random.default_rng(3).integers(-3, 9, 60)


class TooLarge(ValueError):
    pass


def checked_root(v):
    if v > 7:
        raise TooLarge(f"{v} is too large")
    return math.sqrt(v)


def caught(x):
    out, failures = np.zeros(len(x)), 0
    for i in range(len(x)):
        stage = 0
        try:
            try:
                out[i] = checked_root(x[i])
                stage = 1
                out[i] += 1 / int(x[i]) + x[i + 2]
            except IndexError:
                out[i] = -5
                continue
        except (ZeroDivisionError, TooLarge):
            out[i] += stage + 10
        except ValueError as error:  # noqa: F841
            failures += 1
        else:
            out[i] *= 2
    return out, failures


def suppressed(x):
    total = passes = 0
    for v in x:
        try:
            with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
                total += 100 // int(v)
        finally:
            passes += 1
    return total, passes


def looked_up(x):
    counts, stack, total = {0: 1}, [1, 2], 0
    for v in x.tolist():
        try:
            counts[v] += stack.pop()
        except KeyError:
            counts[v] = 1
        except IndexError:
            stack.append(v)
        total += len(stack)
    return counts, total


def test_missing_keys_and_items():
    report = assert_same(looked_up, lambda: (numbers(),), expect="compiled")
    assert {region["python_calls"] for region in report["regions"]} == {0}


def matched(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        scratch = x[i] * 2
        match x[i], i % 2:
            case (0 | 1, _):
                out[i] = 1
            case (v, 1) if v > 4:
                out[i] = v
            case (-1, parity):
                out[i] = parity + scratch
            case _:
                match "fast":
                    case None | "slow":
                        out[i] = 7
                    case str():
                        out[i] = 8
        del scratch
    return out


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("fn", [caught, suppressed, matched])
def test_compiled_whole(fn, exact):
    report = assert_same(fn, lambda: (numbers(),), exact=exact)
    assert {region["python_calls"] for region in report["regions"]} == {0}


def stops_in_an_opaque_handler(x, out):
    for i in range(len(x)):
        try:
            out[i] = int(x[i])
        except ValueError as error:
            return str(error)


def writes_part_of_a_slice(x, out):
    for i in range(len(x) - 3):
        try:
            out[i : i + 3] = x[np.arange(3) * i]
        except IndexError:
            out[i] += 1


def escapes_through_finally(x, out):
    for i in range(len(x)):
        try:
            out[i] = 1 / (i - 9)
        finally:
            print(i)


@pytest.mark.parametrize(
    "fn", [stops_in_an_opaque_handler, writes_part_of_a_slice, escapes_through_finally]
)
def test_left_to_cpython_when_it_raises(fn):
    x = np.arange(60.0)
    x[20] = np.nan
    assert_same(fn, lambda: (x, np.zeros(60)), expect="same")


def reciprocals(x):
    try:
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = 1 / int(x[i])
    except ZeroDivisionError:
        return "failed"
    return out


def keeps_a_variable(x):
    try:
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = 1 / int(x[i])
    except ZeroDivisionError:
        return out


def appends_first(x, log):
    try:
        for i in range(len(x)):
            log.append(1 / int(x[i]))
    except ZeroDivisionError:
        return "failed"


def test_an_error_is_replayed_only_if_a_handler_could_tell():
    report = assert_same(reciprocals, lambda: (numbers(),), expect="compiled")
    assert [region["python_calls"] for region in report["regions"]] == [0]
    assert_same(keeps_a_variable, lambda: (numbers(),), expect="same")
    assert_same(appends_first, lambda: (numbers(), []), expect="same")


def translated(x):
    for v in x:
        try:
            math.log(v)
        except ValueError:
            raise TooLarge(v)  # noqa: B904


def test_an_error_in_a_handler_has_its_context():
    with pytest.raises(TooLarge) as raised:
        autopar(parallel="always")(translated)(numbers())
    assert type(raised.value.__context__) is ValueError


def deleted_then_read(n):
    for i in range(n):
        last = i
        del last
    return last  # noqa: F821


def test_a_deleted_variable_is_gone():
    assert_same(deleted_then_read, lambda: (5,), expect="same")


async def integral(k, out):
    out[k] = total = sum(1 / (j - k + 20) for j in range(30))
    return total


async def length(x):
    return np.sqrt(x * x).sum(), x * 2


async def gathered(n, out):
    return await asyncio.gather(*[integral(k, out) for k in range(n)])


async def gathered_from_a_list(n, out):
    pending = [integral(k, out) for k in range(n)]
    return await asyncio.gather(*pending)


async def gathered_from_a_loop(n, out):
    pending = []
    for k in range(n):
        pending.append(integral(k, out))
    results = await asyncio.gather(*pending, return_exceptions=False)
    return results


async def gathered_as_tasks(n, out):
    tasks = [asyncio.create_task(integral(k, out)) for k in range(n)]
    return max(await asyncio.gather(*tasks))


@pytest.mark.parametrize(
    "fn", [gathered_as_tasks, gathered, gathered_from_a_list, gathered_from_a_loop]
)
def test_gather(fn):
    report = assert_same(fn, lambda: (15, np.zeros(30)), exact=True)
    assert {region["calls"] for region in report["regions"]} == {2}
    # The coroutines after one that fails still run.
    assert_same(fn, lambda: (25, np.zeros(30)), exact=True, expect="same")


async def gathered_pair(x):
    (size, doubled), area = await asyncio.gather(length(x + 1), integral(3, x))
    return size, doubled, area


async def store(out, k, value):
    out[k + 1] = value + 1


async def made_before_they_run(out):
    await asyncio.gather(*[store(out, k, out[k]) for k in range(len(out) - 1)])


async def after_another_task(out):
    task = asyncio.create_task(store(out, 0, 50))
    results = await asyncio.gather(length(out), length(out))
    await task
    return results


async def jittered(rng, base):
    return base + 2 * rng.random()


async def drawing_twice(out):
    rng = np.random.default_rng(0)
    return await asyncio.gather(*[jittered(rng, rng.random()) for _ in out])


async def counting(out):
    made = 0

    def number():
        nonlocal made
        made += 1
        return made

    return await asyncio.gather(*[report(number(), lambda: made) for _ in out])


async def report(number, so_far):
    return number, so_far()


@pytest.mark.parametrize(
    "fn", [drawing_twice, counting, gathered_pair, made_before_they_run, after_another_task]
)
def test_gather_keeps_its_order(fn):
    assert_same(fn, lambda: (np.ones(9),), expect="same")


def share(n):
    if n < 2:
        return 1 // n
    try:
        return share(n - 1) + share(n - 2)
    except ZeroDivisionError:
        return n


def descend(n):
    if n % 5 == 0:
        print("at", n)
    return 1 / (n + 3) if n < 0 else descend(n - 1) + descend(n - 3)


def recursing(n):
    total = 0
    for k in range(1, n):
        try:
            total += descend(k)
        except ZeroDivisionError:
            total -= 1
    return total


@pytest.mark.parametrize("fn", [share, descend, recursing])
def test_a_handler_around_a_recursive_call(fn):
    assert_same(fn, lambda: (11,), expect="same")
