"""Times functions in which nothing compiles, and one whose only compilable loop cannot pay."""

import asyncio
import gc
import importlib.util
import json
import time

from autopar import autopar

WARM_SECONDS = 0.3
TIMED_SECONDS = 0.6

WORDS = [f"word{k % 97}" for k in range(2000)]
CELLS = [0.0] * 1_000_000


class Account:
    def __init__(self):
        self.history = {}

    def record(self, key):
        self.history[key] = repr(key)
        return self


ACCOUNT = Account()


def strings():
    lines = []
    for word in WORDS:
        line = word.title().center(12)
        if line.isspace():
            lines.extend(sorted(letter * 2 for letter in line))
        lines.append(line.encode())
    return len(lines)


def dicts():
    seen = {}
    for word in WORDS:
        key = frozenset(word)
        seen[key] = seen.get(key, 0) + 1
    return len(seen)


def objects():
    for word in WORDS:
        ACCOUNT.record(word).record(None)


def shout(word):
    if word is None:
        return sum(k * k for k in range(100))
    return repr(word).upper()


def wrap(word):
    return shout(word) + shout(word)


def helpers():
    for word in WORDS:
        wrap(word)


def descend(depth):
    return descend(depth - 1) if depth and repr(depth) else None


def recursion():
    return descend(800)


def titles():
    for word in WORDS:
        yield word.title() + repr(word)


def generator():
    return len(list(titles()))


async def fetch(word):
    await asyncio.sleep(0)
    return repr(word) + word


async def coroutine():
    for word in WORDS:
        await fetch(word)


def one_call():
    return repr(ACCOUNT).upper()


def three_cells():
    cells = CELLS
    for step in range(2000):
        repr(step)
        for k in range(3):
            cells[step + k] += 1.0


def finish(result):
    """Drives a coroutine with no event loop, whose own time would hide the overhead."""
    if asyncio.iscoroutine(result):
        for _ in result.__await__():
            pass


def best_seconds(functions, duration):
    """The least processor time of a call of each. They take turns, so they share the noise."""
    repeats = 200 if functions[0] is one_call else 1
    best, end = [float("inf")] * len(functions), time.monotonic() + duration
    while time.monotonic() < end:
        for k, function in enumerate(functions):
            start = time.thread_time()
            for _ in range(repeats):
                finish(function())
            best[k] = min(best[k], (time.thread_time() - start) / repeats)
    return best


def measure(plain, copy):
    functions = [plain, autopar(getattr(copy, plain.__name__))]
    finish(functions[1]())
    best_seconds(functions, WARM_SECONDS)
    return best_seconds(functions, TIMED_SECONDS)


if __name__ == "__main__":
    # A second copy, so that the two sides do not share the interpreter's inline caches.
    spec = importlib.util.spec_from_file_location("copy_of_probe", __file__)
    copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    gc.disable()
    kinds = strings, dicts, objects, helpers, recursion, generator, coroutine, one_call, three_cells
    print(json.dumps({kind.__name__: measure(kind, copy) for kind in kinds}))
