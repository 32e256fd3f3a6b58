"""Offloading: compiles and runs kernels on an executor thread, to keep the event loop free."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from autopar.analysis.host import event_loop

_SECONDS_TO_STOP = 1  # a kernel that takes longer has never been started


def is_in_task() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.current_task() is not None
    except RuntimeError:  # no loop is running
        return False


async def compile_off_loop(compile_it: Callable[[], Any]) -> Any:
    """Compiles on another thread. If cancelled, the compile goes on, for the next call to use."""
    import asyncio

    context = copy_context()
    context.run(event_loop.was_alone.set, event_loop.is_alone())
    try:
        future = asyncio.get_running_loop().run_in_executor(None, context.run, compile_it)
    except RuntimeError:  # the executor has been shut down
        return compile_it()
    return await future


async def run_off_loop(run: Callable[[], Any], control: Any) -> Any:
    """Calls a kernel on another thread. Cancellation stops it, and waits until it has stopped."""
    # Imported here, as only a program that already uses asyncio gets this far.
    import asyncio

    from asyncio_extras import call_in_executor

    has_ended = threading.Event()

    def run_to_its_end() -> Any:
        try:
            return run()
        finally:
            has_ended.set()

    try:
        future = call_in_executor(copy_context().run, run_to_its_end)
    except RuntimeError:  # the executor has been shut down
        return run()
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            control[0] = 1  # a deadline in the past
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future], timeout=0.01)
        raise
    except BaseException:
        # The coroutine is being closed, and must not be rolled back under a running kernel.
        control[0] = 1
        has_ended.wait(_SECONDS_TO_STOP)
        raise
