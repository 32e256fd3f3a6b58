"""Fetch, compute, store: one plain loop, against a slow server that this script starts.

Needs aiohttp.
"""

import asyncio
import os
import sys
import time

import aiohttp
import numpy as np
from aiohttp import web

from autopar import autopar, explain, independent

# By default, calls run in CPython until a helper process has compiled them. This script times its
# first few calls, so it has the first one wait for the kernel.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")


@independent
async def fetch(session, url):
    async with session.get(url) as response:
        response.raise_for_status()
        return await response.read()


def worst_fall(body):
    prices = np.frombuffer(body)
    return float((np.maximum.accumulate(prices) - prices).max())


async def store(ledger, url, fall):
    """Not marked, so the ledger is written in the order of the loop."""
    await asyncio.sleep(0.001)
    ledger.append((url, fall))


@autopar(concurrency=16)
async def pipeline(session, urls):
    ledger = []
    for url in urls:
        body = await fetch(session, url)
        fall = worst_fall(body)
        await store(ledger, url, fall)
    return ledger


async def prices(request):
    await asyncio.sleep(0.05)
    steps = np.random.default_rng(int(request.match_info["number"])).normal(size=1000)
    return web.Response(body=steps.cumsum().tobytes())


async def timed(function, *arguments):
    start = time.perf_counter()
    result = await function(*arguments)
    return result, time.perf_counter() - start


async def main():
    application = web.Application()
    application.add_routes([web.get("/prices/{number}", prices)])
    server = web.AppRunner(application)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    urls = [f"http://127.0.0.1:{server.addresses[0][1]}/prices/{k}" for k in range(48)]
    try:
        async with aiohttp.ClientSession() as session:
            expected, plain_seconds = await timed(pipeline.__wrapped__, session, urls)
            ledger, seconds = await timed(pipeline, session, urls)
    finally:
        await server.cleanup()
    report = explain(pipeline)
    overlapped = any(region["target"] == "asyncio" for region in report.to_dict()["regions"])

    print(report, end="\n\n")
    print(f"plain Python:  {plain_seconds * 1e3:.1f} ms")
    print(f"with autopar:  {seconds * 1e3:.1f} ms")
    print(f"speed-up:      {plain_seconds / seconds:.1f}x")
    print(f"same result:   {'yes' if ledger == expected else 'NO'}")
    print(f"overlapped:    {'yes' if overlapped else 'no'}")
    return 0 if ledger == expected else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
