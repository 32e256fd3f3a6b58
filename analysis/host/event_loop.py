"""Event-loop queries for a compiled `asyncio.gather`."""

from __future__ import annotations

import sys
from contextvars import ContextVar

was_alone: ContextVar[bool] = ContextVar("was_alone")
"""What `is_alone` said on the loop's own thread, for a compile on another."""


def is_alone() -> bool:
    """Whether nothing else could run, or cancel this task, before it resumed from a gather."""
    asyncio = sys.modules["asyncio"]
    loop = asyncio._get_running_loop()
    if not isinstance(loop, asyncio.selector_events.BaseSelectorEventLoop):
        return False
    task = asyncio.current_task()
    return not (
        loop._ready
        or not all(timer.cancelled() for timer in loop._scheduled)
        or len(loop._selector.get_map()) > 1  # the loop's own pipe, for waking it
        or loop.get_task_factory()
        or (task and task.cancelling())
    )
