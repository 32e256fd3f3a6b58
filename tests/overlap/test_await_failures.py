"""Errors and cancellation among overlapped awaits leave what they leave in CPython."""

import asyncio
import traceback

import pytest

from autopar import autopar, independent
from tests.support.agreement import assert_same
from tests.support.traffic import echo, fetch


@independent
async def failing(k):
    for _ in range(20 - 2 * k):
        await asyncio.sleep(0)
    if k in (3, 6):
        raise (KeyError if k == 3 else ValueError)(k)
    if k > 6:
        await asyncio.sleep(60)
    return k


async def catches(n):
    seen, tasks = [], len(asyncio.all_tasks())
    try:
        for k in range(n):
            value = await failing(k)
            print(value)
            seen.append(value)
    except KeyError:
        return seen, k, value, len(asyncio.all_tasks()) - tasks


async def catches_in_line():
    tasks = len(asyncio.all_tasks())
    try:
        first = await failing(1)
        second = await failing(3)
        third = await failing(6)
        return second, third, await failing(9)
    except KeyError:
        return first, len(asyncio.all_tasks()) - tasks


async def raises(n):
    return [await failing(k) for k in range(n)]


async def bad_argument(n):
    for k in range(n):
        print(await echo(6 // (3 - k)))


def test_the_earliest_error_is_raised_and_no_task_is_left():
    assert_same(catches, lambda: (10,))
    assert_same(catches_in_line, tuple)
    assert_same(raises, lambda: (10,))
    assert_same(bad_argument, lambda: (10,))
    with pytest.raises(KeyError) as caught:
        asyncio.run(autopar(raises)(10))
    frames = [f.name for f in traceback.extract_tb(caught.tb) if f.filename == __file__]
    assert frames[1] == "raises" and frames[-1] == "failing"


def test_cancellation_waits_for_every_call_to_clean_up():
    cleaned = []

    @independent
    async def slow(k):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(k)

    @autopar(concurrency=4)
    async def loop():
        for k in range(10):
            await slow(k)

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await loop()
        return len(asyncio.all_tasks())

    assert asyncio.run(main()) == 1
    assert sorted(cleaned) == [0, 1, 2, 3]


def test_a_failure_skips_the_update_that_follows_it():
    async def numbered(keys):
        out, count = [], 0
        for key in keys:
            try:
                await fetch(key)
                out.append(await echo(count))
                count += 1
            except KeyError:
                pass
        return out

    async def parsed(keys):
        out, count = [], 0
        for key in keys:
            try:
                int(key)
                count += 1
                out.append(await echo(count))
            except ValueError:
                pass
        return out

    for function in (numbered, parsed):
        assert_same(function, lambda: (["1", "bad", "2", "3"],), expect="same")


@pytest.mark.parametrize("delay", [1, 2, 5])
def test_a_loop_goes_on_after_it_catches_a_cancellation(delay):
    @independent
    async def slow(thing):
        for _ in range(10):
            await asyncio.sleep(0)
        return thing

    @autopar
    async def stubborn():
        out = []
        for k in range(3):
            try:
                first = await slow(k)
            except BaseException:
                first = -1
            out.append(await slow(first))
        return out

    async def cancel_it():
        task = asyncio.create_task(stubborn())
        for _ in range(delay):
            await asyncio.sleep(0)
        task.cancel()
        return await asyncio.wait_for(task, 30)

    assert asyncio.run(cancel_it()) == [-1, 1, 2]


@pytest.mark.parametrize("delay", range(1, 16))
def test_no_call_is_made_twice_after_a_caught_cancellation(delay):
    made = []

    @independent
    async def step(name):
        made.append(name)
        await asyncio.sleep(0)

    @autopar
    async def stubborn():
        for k in range(6):
            try:  # noqa: SIM105
                await step(f"first {k}")
            except asyncio.CancelledError:
                pass
            await step(f"second {k}")

    async def cancel_it():
        task = asyncio.create_task(stubborn())
        for _ in range(delay):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_it())
    assert made and len(made) == len(set(made))


@pytest.mark.parametrize("exact", [None, True, False])
def test_a_handler_finds_an_iterator_where_the_failure_left_it(exact):
    async def resumed(keys):
        keys = iter(keys)
        try:
            for _, key in enumerate(keys):
                await fetch(key)
        except KeyError:
            return list(keys)

    async def not_resumed(keys):
        try:
            for _, key in enumerate(keys):
                await fetch(key)
        except KeyError:
            return key

    assert_same(resumed, lambda: ([1, "bad", 2, 3],), expect="same", exact=exact)
    assert_same(not_resumed, lambda: ([1, "bad", 2, 3],), exact=exact)
