"""Interrupts, errors and asyncio on a cluster: no task is left behind."""

import asyncio
import gc
import math
import os
import signal
from functools import partial

import numpy as np
import pytest

from autopar import independent
from tests.support.cluster_programs import RATES, on_cluster, once_a_kernel_runs, paths, seeded
from tests.support.clusters import (
    assert_nothing_is_left,
    distributed,
    regions_of,
    running_kernels,
    targets_of,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("client")

FOR_EVER = 1 << 60


def sweep(rates, steps):
    out = np.empty(len(rates))
    for k in range(len(rates)):
        x = 0.3
        for _ in range(steps):
            x = rates[k] * x * (1 - x)
        out[k] = x
    return out


def test_ctrl_c_leaves_no_task_behind(client):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    decorated = on_cluster(sweep)
    watcher = once_a_kernel_runs(client, lambda _: os.kill(os.getpid(), signal.SIGUSR1))
    try:
        with pytest.raises(KeyboardInterrupt):
            decorated(RATES, FOR_EVER)
    finally:
        watcher.join()
        signal.signal(signal.SIGUSR1, previous)
    assert_nothing_is_left(client)
    assert np.array_equal(decorated(RATES, 50), sweep(RATES, 50))


def test_an_error_stops_later_tasks_that_would_never_end(client):
    def climbs(steps):
        out = np.zeros(len(steps))
        for k in range(len(steps)):
            x = math.sqrt(steps[k])
            while x < 1e300:
                x += math.sin(x) + 2
            out[k] = x
        return out

    with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative"):
        on_cluster(climbs)(np.arange(-1.0, 63.0))
    assert_nothing_is_left(client)


@pytest.mark.parametrize("is_released", [False, True])
def test_cancelling_a_queued_fetch_spares_all_others(client, is_released, caplog):
    from autopar.targets.cluster.client import Connection

    with distributed.Client(client.scheduler.address) as own:
        own._gather_semaphore = gate = asyncio.Semaphore(0)
        connection = Connection()
        remotes = [connection.submit("call", abs, number) for number in (-1, -2)]
        cancelled, kept = map(connection.outcome_of, remotes)
        wait_until(lambda: len(own._gather_keys or ()) == 2)
        cancelled.cancel()
        if is_released:
            remotes[0].release()
            wait_until(lambda: remotes[0].key not in client.cluster.scheduler.tasks)
        own.sync(asyncio.sleep, 0.05)
        own.loop.add_callback(gate.release)
        assert kept.result(30) == 2
        assert own.submit(abs, -3).result(30) == 3
    gc.collect()
    assert "never retrieved" not in caplog.text


@independent
async def awaited_sweep(rates, steps):
    return sweep(rates, steps)


async def awaited_paths(n, rng):
    return paths(n, rng)


@independent
async def marked_paths(n, rng):
    return paths(n, rng)


async def with_client(kind, client, work):
    if kind == "sync":
        return await work()
    async with distributed.Client(client.scheduler.address, asynchronous=True):
        return await work()


@pytest.mark.parametrize("kind", ["sync", "asynchronous"])
def test_awaiting_leaves_the_loop_free_and_cancelling_stops_every_task(kind, client):
    decorated = on_cluster(awaited_sweep)

    async def work():
        task = asyncio.create_task(decorated(RATES, FOR_EVER))
        look = partial(client.run, running_kernels)
        await asyncio.to_thread(wait_until, lambda: any(look().values()))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not any((await asyncio.to_thread(look)).values())
        return await decorated(RATES, 100)

    assert np.array_equal(asyncio.run(with_client(kind, client, work)), sweep(RATES, 100))
    assert_nothing_is_left(client)


def test_tasks_that_share_a_generator_draw_in_the_order_that_they_began(client):
    def gathered(fn):
        async def work():
            rng = np.random.default_rng(1)

            async def plain_draw():
                return rng.random()

            return await asyncio.gather(fn(900, rng), plain_draw(), fn(700, rng), plain_draw())

        return asyncio.run(work())

    decorated = on_cluster(awaited_paths, exact=False)
    assert gathered(decorated) == pytest.approx(gathered(awaited_paths), rel=1e-12)
    assert targets_of(decorated) == {"cluster"}


def test_monte_carlo_is_awaited_with_an_asynchronous_client(client):
    decorated = on_cluster(marked_paths, exact=False, threads=3)
    got = asyncio.run(with_client("asynchronous", client, lambda: decorated(*seeded(900)())))
    assert got == pytest.approx(paths(*seeded(900)()), rel=1e-12)
    assert targets_of(decorated) == {"cluster"}


def test_a_call_that_would_block_the_asynchronous_client_runs_here(client):
    decorated = on_cluster(sweep, threads=3)

    async def work():
        return decorated(RATES, 100)

    assert np.array_equal(asyncio.run(with_client("asynchronous", client, work)), sweep(RATES, 100))
    assert "holds up the event loop" in regions_of(decorated)[0]["reason"]
