"""The exceptions that steer lowering itself: the end of a path, and a restart."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


class PathEnded(Exception):
    """Control has left the statements being lowered, so that what follows is unreachable."""


class Retry(Exception):
    """The inference state has gained a fact that was needed earlier, so lowering restarts."""
