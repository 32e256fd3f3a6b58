"""Runs long awaited work off the event loop, so that other tasks go on meanwhile."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any


def is_in_task() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.current_task() is not None
    except RuntimeError:  # no loop is running
        return False


async def compile_aside(compile_it: Callable[[], Any]) -> Any:
    """Compiles on another thread. If this is cancelled, that goes on for the next call's sake."""
    import asyncio

    try:
        future = asyncio.get_running_loop().run_in_executor(None, copy_context().run, compile_it)
    except RuntimeError:  # the executor has been shut down
        return compile_it()
    return await future


async def run_aside(run: Callable[..., Any], inputs: Sequence[object]) -> Any:
    """Calls a kernel on another thread. Cancellation stops it, and waits until it has stopped."""
    # Imported here, as only a program that already uses asyncio gets this far.
    import asyncio

    import numpy as np
    from asyncio_extras import call_in_executor

    cancel_flag = np.zeros(1, np.int64)
    try:
        future = call_in_executor(copy_context().run, run, cancel_flag, *inputs)
    except RuntimeError:  # the executor has been shut down
        return run(None, *inputs)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        cancel_flag[0] = 1
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
    finally:
        cancel_flag[0] = 1
