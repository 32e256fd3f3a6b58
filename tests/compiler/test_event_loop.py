"""Which work leaves the event loop, and which never lets another task in."""

import asyncio
import math
import threading

import pytest

from autopar import autopar, independent
from autopar.compiler import driver
from tests.support.agreement import kernel_calls


async def unmarked(steps):
    total = 0.0
    for k in range(steps):
        total += math.sqrt(k) / (k + 1.5)
    return total


integral = independent(unmarked)


async def awaits_a_helper(steps):
    return await integral(steps)


async def awaits_an_unmarked_helper(steps):
    return await unmarked(steps)


def lets_others_in(function, argument):
    async def main():
        turns = []
        asyncio.get_running_loop().call_soon(turns.append, 1)
        await function(argument)
        return bool(turns)

    return asyncio.run(main())


@pytest.mark.parametrize("function", [integral, awaits_a_helper], ids=["whole", "helper"])
def test_long_awaited_work_compiles_and_runs_off_the_loop(function, monkeypatch):
    threads, find = [], driver.find
    monkeypatch.setattr(
        driver, "find", lambda job: threads.append(threading.current_thread()) or find(job)
    )
    decorated = autopar(function, threads=3)
    assert lets_others_in(decorated, 5_000_000)
    assert threads and threading.current_thread() not in threads
    assert lets_others_in(decorated, 5_000_000)
    assert asyncio.run(decorated(1000)) == pytest.approx(asyncio.run(function(1000)))


def test_short_work_suspends_only_for_its_compile():
    decorated = autopar(awaits_a_helper, parallel="always")
    asyncio.run(decorated(10))
    assert not lets_others_in(decorated, 10)


@pytest.mark.parametrize("exact", [None, False])
@pytest.mark.parametrize("function", [unmarked, awaits_an_unmarked_helper])
def test_unmarked_work_never_suspends(function, exact):
    decorated = autopar(function, exact=exact, threads=2)
    assert not lets_others_in(decorated, 5_000_000)
    assert not lets_others_in(decorated, 5_000_000)
    assert kernel_calls(decorated) == 2


async def deposit(totals, steps):
    totals["sum"] += 1
    await integral(steps)
    totals["sum"] += 1


def test_tasks_lose_no_update_while_a_marked_coroutine_computes():
    decorated, totals = autopar(deposit), {"sum": 0}

    async def main():
        await asyncio.gather(*[decorated(totals, 3_000_000) for _ in range(5)])

    asyncio.run(main())
    assert totals["sum"] == 10


async def gathers(steps):
    return await asyncio.gather(*[unmarked(steps + k) for k in range(4)])


async def under_a_timeout(fn):
    async with asyncio.timeout(1e-6):
        await fn(20_000)


async def cancelled_before(fn):
    asyncio.current_task().cancel()
    await fn(20_000)


@pytest.mark.parametrize(
    ("caller", "error"),
    [(under_a_timeout, TimeoutError), (cancelled_before, asyncio.CancelledError)],
)
def test_a_gather_lets_timers_and_cancellation_in(caller, error):
    decorated = autopar(parallel="always")(gathers)
    before = kernel_calls(decorated)
    assert asyncio.run(decorated(20_000)) == asyncio.run(gathers(20_000))
    assert kernel_calls(decorated) == before + 1

    async def main(fn):
        with pytest.raises(error):
            await caller(fn)

    asyncio.run(main(gathers))
    asyncio.run(main(decorated))


@pytest.mark.usefixtures("in_background")
def test_a_loop_of_io_loads_no_compiler(sandbox):
    printed = sandbox.output(
        """
        import asyncio, sys
        from autopar import autopar, independent

        @autopar
        async def main():
            texts = []
            for k in range(50):
                texts.append(shout(await fetch(k)))
            print(texts[-1], "autopar.jit.specialise" in sys.modules)

        @independent
        async def fetch(k):
            await asyncio.sleep(0)
            return f"page {k}"

        def shout(text):
            return text.upper()

        asyncio.run(main())
        """
    )
    assert printed == "PAGE 49 False\n"


@independent
async def page(k):
    await asyncio.sleep(0)
    return k


def test_strict_accepts_a_loop_whose_calls_overlap():
    @autopar(strict=True)
    async def pages():
        return [await page(k) for k in range(3)]

    assert asyncio.run(pages()) == [0, 1, 2]
