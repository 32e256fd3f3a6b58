"""A FastAPI endpoint whose look-ups overlap, and whose kernel runs off the event loop.

Needs fastapi and httpx. Run it as it is for a comparison, or serve it:

    uvicorn --app-dir examples fastapi_endpoint:app --host 127.0.0.1
"""

import asyncio
import math
import os
import sys
import time

import httpx
from fastapi import FastAPI

from autopar import autopar, explain, independent

# By default, requests run in CPython until a helper process has compiled them. The comparison times
# the first few, so it has the first one wait for the kernel.
if __name__ == "__main__":
    os.environ.setdefault("AUTOPAR_COMPILE", "wait")

app = FastAPI()


@independent
async def look_up(table, symbol):
    """Stands in for a query to a database."""
    await asyncio.sleep(0.05)
    return {"spot": 100.0, "rate": 0.03, "volatility": 0.2}[table] * (1 + len(symbol) / 100)


@independent
async def call_price(spot, strike, rate, volatility, panels):
    """A one-year option's price, by integrating its payoff over the normal density.

    The mark lets other requests go on while it computes.
    """
    total, width = 0.0, 16.0 / panels
    for k in range(panels):
        shock = -8.0 + (k + 0.5) * width
        final = spot * math.exp(rate - volatility**2 / 2 + volatility * shock)
        total += max(final - strike, 0.0) * math.exp(-shock * shock / 2)
    return total * width * math.exp(-rate) / math.sqrt(2 * math.pi)


@app.get("/price/{symbol}")
@autopar
async def price(symbol: str, strike: float = 100.0):
    spot = await look_up("spot", symbol)
    rate = await look_up("rate", symbol)
    volatility = await look_up("volatility", symbol)
    value = await call_price(spot, strike, rate, volatility, 1_000_000)
    return {"symbol": symbol, "price": value}


app.get("/plain/{symbol}")(price.__wrapped__)


async def timed(client, path):
    start = time.perf_counter()
    response = await client.get(path, params={"strike": 105})
    return response.raise_for_status().json(), time.perf_counter() - start


async def main():
    transport = httpx.ASGITransport(app)  # calls the application directly, with no socket
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        expected, plain_seconds = await timed(client, "/plain/ACME")
        runs = [await timed(client, "/price/ACME") for _ in range(4)]
    first_seconds, *later_seconds = (seconds for _, seconds in runs)
    same = all(answer == expected for answer, _ in runs)
    targets = {region["target"] for region in explain(price).to_dict()["regions"]}

    print(f"plain Python:  {plain_seconds * 1e3:.1f} ms")
    print(f"first request: {first_seconds * 1e3:.1f} ms (compiles, while other requests go on)")
    print(f"later ones:    {min(later_seconds) * 1e3:.1f} ms")
    print(f"speed-up:      {plain_seconds / min(later_seconds):.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"overlapped:    {'yes' if 'asyncio' in targets else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
