"""Measures overlapped requests, the event loop's delays, and a loop that holds the GIL."""

import argparse
import asyncio
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autopar import autopar, explain, independent
from benchmarks.harness.machine import describe_machine, print_machine

REQUESTS, LATENCY_SECONDS, LIMIT = 200, 0.05, 32
BEAT_SECONDS, KERNEL_SECONDS = 0.01, 2.0
CALLS, WORDS_A_CALL = 64, 250_000


async def serve():
    from aiohttp import web

    async def reply(request):
        await asyncio.sleep(LATENCY_SECONDS)
        return web.Response(text=request.match_info["number"])

    application = web.Application()
    application.add_routes([web.get("/{number}", reply)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


def command_for(part):
    return [sys.executable, "-m", "benchmarks.concurrency", "--part", part]


@contextlib.contextmanager
def server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command_for("serve"), text=True, **pipes) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


async def unmarked(session, url, events):
    events.append(("sent", url))
    async with session.get(url) as response:
        text = await response.text()
    events.append(("answered", url))
    return text


marked = independent(unmarked)


@autopar(concurrency=LIMIT)
async def in_a_loop(fetch, session, urls, events):
    texts = []
    for url in urls:
        texts.append(await fetch(session, url, events))
    return texts


async def by_hand(fetch, session, urls, events):
    gate = asyncio.Semaphore(LIMIT)

    async def limited(url):
        async with gate:
            return await fetch(session, url, events)

    return await asyncio.gather(*map(limited, urls))


async def requests():
    import aiohttp

    with server() as address:
        urls = [f"{address}/{number}" for number in range(REQUESTS)]
        async with aiohttp.ClientSession() as session:

            async def timed(function):
                started = time.perf_counter()
                texts = await function(marked, session, urls, [])
                assert texts == [str(number) for number in range(REQUESTS)]
                return time.perf_counter() - started

            await timed(by_hand)  # opens the connections
            rounds = [(await timed(in_a_loop), await timed(by_hand)) for _ in range(4)]
            events = []
            await in_a_loop(unmarked, session, urls[:20], events)
    assert events == [(what, url) for url in urls[:20] for what in ("sent", "answered")]
    ours, theirs = zip(*rounds, strict=True)
    return {
        "gather under a semaphore, s": min(theirs),
        "the plain loop under @autopar, s": min(ours),
        "times as long as gather": min(ours) / min(theirs),
        "times as long, on its first call": ours[0] / min(theirs),
    }


@independent
async def integral(steps):
    total = 0.0
    for k in range(steps):
        total += math.exp(-k / steps) * math.sin(k / steps)
    return total / steps


@autopar
async def awaited(steps):
    return await integral(steps)


async def longest_delay(work):
    """How late a heartbeat ever was while the work ran, and how long that took."""
    delays = []

    async def beat():
        while True:
            due = time.perf_counter() + BEAT_SECONDS
            await asyncio.sleep(BEAT_SECONDS)
            delays.append(time.perf_counter() - due)

    heart = asyncio.create_task(beat())
    await asyncio.sleep(2 * BEAT_SECONDS)
    started = time.perf_counter()
    await work
    seconds = time.perf_counter() - started
    await asyncio.sleep(2 * BEAT_SECONDS)
    heart.cancel()
    return max(delays), seconds


async def heartbeat():
    cold, compiling = await longest_delay(awaited(10**7))
    _, seconds = await longest_delay(awaited(10**8))
    warm, running = await longest_delay(awaited(int(10**8 * KERNEL_SECONDS / seconds)))
    return {
        "a cold compile, s": compiling,
        "longest delay of a heartbeat in it, ms": cold * 1e3,
        "an awaited kernel, s": running,
        "longest delay of a heartbeat beside it, ms": warm * 1e3,
    }


@independent
def vocabulary(seed):
    return len({repr(seed * k % 9973).encode().title() for k in range(WORDS_A_CALL)})


@autopar
def vocabularies(count):
    return [vocabulary(seed) for seed in range(count)]


async def gil():
    def timed(function):
        started = time.perf_counter()
        return function(CALLS), time.perf_counter() - started

    plain, ours = vocabularies.__wrapped__, vocabularies
    results, seconds = zip(*map(timed, (plain, ours, ours, plain, ours)), strict=True)
    assert all(result == results[0] for result in results)
    assert "processes" in str(explain(vocabularies))
    base = min(seconds[0], seconds[3])
    return {
        "a loop that holds the GIL, plain, s": base,
        "speed-up": base / min(seconds[2], seconds[4]),
        "speed-up of its first call, which starts the workers": base / seconds[1],
    }


PARTS = {"requests": requests, "heartbeat": heartbeat, "gil": gil}


def measure(part):
    """In a fresh process with an empty cache."""
    with tempfile.TemporaryDirectory(prefix="autopar-cache-") as cache:
        environment = os.environ | {"AUTOPAR_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return json.loads(subprocess.check_output(command_for(part), env=environment))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.concurrency", description=__doc__)
    parser.add_argument("-k", nargs="+", choices=PARTS, default=list(PARTS), help="only these")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--part", choices=[*PARTS, "serve"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part == "serve":
        asyncio.run(serve())
    elif options.part:
        print(json.dumps(asyncio.run(PARTS[options.part]())))
    else:
        figures = {"machine": describe_machine("aiohttp", "loky")}
        print_machine(figures["machine"])
        for part in options.k:
            figures[part] = measure(part)
            for title, value in figures[part].items():
                print(f"{part:12}{title:56}{value:8.2f}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
