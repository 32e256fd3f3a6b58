"""What a compiled `asyncio.gather` must know of the running event loop."""

from __future__ import annotations

import sys
from contextvars import ContextVar

was_alone: ContextVar[bool] = ContextVar("was_alone")
"""What `is_alone` said on the loop's own thread, for a compile on another."""


def is_alone() -> bool:
    """Whether the loop has nothing else ready, which would run before the gathered coroutines."""
    loop = sys.modules["asyncio"]._get_running_loop()
    return bool(loop) and not getattr(loop, "_ready", True) and loop.get_task_factory() is None
