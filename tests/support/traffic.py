"""Coroutines to await, and a record of how many of their calls are in flight."""

import asyncio

from autopar import independent


class Traffic:
    def __init__(self):
        self.now = self.peak = 0
        self.started = []

    async def visit(self, key):
        self.started.append(key)
        self.now += 1
        self.peak = max(self.peak, self.now)
        try:
            for _ in range(12 - ord(str(key)[-1]) % 5 * 2):
                await asyncio.sleep(0)
        finally:
            self.now -= 1


TRAFFIC = Traffic()


async def unmarked(key):
    await TRAFFIC.visit(key)
    if key == "bad":
        raise KeyError(key)
    return {"key": key, "text": str(key)}


fetch = independent(unmarked)


@independent
async def echo(thing):
    await TRAFFIC.visit("echo")
    return repr(thing)
