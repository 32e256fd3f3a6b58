"""Dry run: calls a function on copies of its arguments, for `tune` and `explain --verify`."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import gc
import inspect
import io
import logging
import math
import socket
import sys
import time
from collections.abc import (
    AsyncGenerator,
    Callable,
    Coroutine,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autopar.racing.array_copies import ArrayCopies

_LIVE = (asyncio.AbstractEventLoop, socket.socket, io.IOBase, Generator, Coroutine, AsyncGenerator)
# A copy shares these, or has its own that harms nothing.
_SAFE_TO_REPEAT = (
    type,
    ModuleType,
    FunctionType,
    FrameType,
    logging.Logger,
    io.StringIO,
    io.BytesIO,
)


def call_on_copies(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    seconds: float = math.inf,
) -> None:
    """Runs a call to its end on copied arguments. A generator is closed after `seconds`."""
    end = time.monotonic() + seconds
    if isinstance(function, MethodType):
        arguments, function = (function.__self__, *arguments), function.__func__
    arguments, keywords = copies_of(arguments, keywords)
    result = function(*arguments, **keywords)
    if inspect.isgenerator(result):
        with closing(result):
            any(time.monotonic() > end for _ in result)
    else:
        run_to_the_end(_drained(result, end) if inspect.isasyncgen(result) else result)


async def _drained(items: AsyncGenerator[Any, Any], end: float) -> None:
    async with aclosing(items):
        async for _ in items:
            if time.monotonic() > end:
                break


def copies_of(
    arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    values, count = [*arguments, *keywords.values()], len(arguments)
    # `deepcopy` would pack a strided view, and part two that overlap.
    arrays = list(_arrays_in(values, set()))
    memo = dict(zip(map(id, arrays), ArrayCopies(arrays).detach(), strict=True))
    memo |= {id(thing): thing for thing in live_things_in(values)}
    values = [_copied(value, memo) for value in values]
    return values[:count], dict(zip(keywords, values[count:], strict=True))


def run_to_the_end(result: Any) -> Any:
    """What a coroutine returns, or the items of a generator. Any other result is given back."""
    if inspect.isgenerator(result):
        return list(result)
    return _run(result) if inspect.iscoroutine(result) or inspect.isasyncgen(result) else result


def live_things_in(value: object) -> Iterator[object]:
    """What a second run would use up or write to, or a discarded copy might close."""
    seen, level = set(map(id, (sys.stdout, sys.stderr))), [value]
    while level := [x for x in level if id(x) not in seen and not _is_a(x, _SAFE_TO_REPEAT)]:
        seen.update(map(id, level))
        yield from (thing for thing in level if _is_a(thing, _LIVE))
        inner = gc.get_referents(*(thing for thing in level if not _is_a(thing, _LIVE)))
        level = list({id(x): x for x in inner if gc.is_tracked(x)}.values())


def _is_a(thing: object, kinds: tuple[type, ...]) -> bool:
    """`isinstance`, without asking a proxy for its class."""
    return issubclass(type(thing), kinds)


def _arrays_in(things: Any, seen: set[int]) -> Iterator[Any]:
    for thing in things:
        if type(thing) is np.ndarray and not thing.dtype.hasobject and thing.size:
            yield thing
        elif type(thing) in (tuple, dict) and id(thing) not in seen:
            seen.add(id(thing))
            yield from _arrays_in(thing.values() if type(thing) is dict else thing, seen)


def _copied(value: Any, memo: dict[int, Any], depth: int = 0) -> Any:
    """A deep copy that shares what cannot be copied, such as a lock, but copies what holds it."""
    attempt = dict(memo)
    try:
        result = copy.deepcopy(value, attempt)
    except Exception:
        pass
    else:
        # What `deepcopy` keeps alive is filed under the id of the dict, which is about to be free.
        memo.setdefault(id(memo), []).extend(attempt.pop(id(attempt), ()))
        memo.update({key: copied for key, copied in attempt.items() if key != id(memo)})
        return result
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    parts = [*parts, *getattr(value, "__dict__", {}).values()]
    if parts and depth < 4 and not inspect.ismodule(value):
        for part in parts:
            memo[id(part)] = _copied(part, memo, depth + 1)
        return _copied(value, memo, depth=4)
    return value


def _run(awaited: Any) -> Any:
    box = []  # as `asyncio.run` may take the repr of a large result

    async def to_the_end() -> None:
        box.append(await awaited if inspect.iscoroutine(awaited) else [x async for x in awaited])

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook
        with ThreadPoolExecutor(1) as executor:
            executor.submit(contextvars.copy_context().run, asyncio.run, to_the_end()).result()
        return box[0]
    asyncio.run(to_the_end())
    return box[0]
