"""Fork-safe locks: a forked child never inherits one in a held state."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")

compiler_lock = threading.RLock()
"""The one lock under which autopar compiles. A signal handler may ask for it again.

A fork waits for it, or the child would inherit half-imported modules, and ISL or LLVM in the middle
of a change. With a lock for each of those, a fork could take them in another order than a compile.
"""

generator_lock = threading.RLock()
"""Held around the locks of NumPy's generators, so that a fork waits for those."""

# A fork takes the last first. Both are here, as a hook that came during a fork would run by half.
for _lock in (generator_lock, compiler_lock):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class ProcessLock:
    """A reentrant lock for `with lock():`, of which a forked child gets a new one.

    A fork does not wait for it, so it suits state that is whole between any two statements.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._by_process.setdefault(os.getpid(), threading.RLock())


class cached_property(Generic[_Value]):
    """As in `functools`, less the lock that all instances share there under Python 3.11."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        value: _Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
