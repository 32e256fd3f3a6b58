"""Compare-and-swap over many Python objects at once, which the GIL makes atomic.

A thread that ran between a validation and the write-back would lose its updates. So under
`guarded`, writers only queue their calls and watch what those will overwrite. `finish` validates,
and then compares and writes inside one call that runs no bytecode, and gives no thread a turn.
"""

from __future__ import annotations

import operator
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from itertools import chain, starmap
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass


class CommitConflict(Exception):
    """Other code has changed what the region read. Nothing has been written."""


@dataclass
class _Commit:
    is_valid: Callable[[], bool]
    checks: list[Iterable[bool]] = field(default_factory=list)
    writes: list[Iterable[object]] = field(default_factory=list)
    last_writes: list[Iterable[object]] = field(default_factory=list)


class _CommitState(threading.local):
    commit: _Commit | None = None


_state = _CommitState()
_CHANGED = (AttributeError, LookupError, RuntimeError)


@contextmanager
def guarded(is_valid: Callable[[], bool]) -> Iterator[None]:
    """Around a write-back that other threads may interleave with. May raise `CommitConflict`."""
    outer, _state.commit = _state.commit, _Commit(is_valid)
    try:
        yield
        finish()
    finally:
        _state.commit = outer


def is_guarded() -> bool:
    return _state.commit is not None


def write(action: Callable[..., object], *operands: Any) -> None:
    """The action must be written in C, as must those of `write_each` and `watch`."""
    if _state.commit:
        _state.commit.writes.append(starmap(action, [operands]))
    else:
        action(*operands)


def write_each(action: Callable[..., object], *operands: Iterable[Any]) -> None:
    if _state.commit:
        _state.commit.writes.append(map(action, *operands))
    else:
        deque(map(action, *operands), 0)


def write_last(action: Callable[..., object], *operands: Any) -> None:
    """For an action that is written in Python, and so ends the atomic step."""
    if _state.commit:
        _state.commit.last_writes.append(starmap(action, [operands]))
    else:
        action(*operands)


def require(holds: Iterable[bool]) -> None:
    """Lazy tests, written in C, that must all be true at the end."""
    if _state.commit:
        _state.commit.checks.append(holds)


def watch(fetch: Callable[..., object], *operands: Sequence[Any]) -> None:
    """Each call of `fetch` must still give the same object, or the same length, at the end."""
    if _state.commit:
        try:
            seen = list(map(fetch, *operands))
        except _CHANGED:
            raise CommitConflict from None
        is_same = operator.eq if fetch is len else operator.is_
        _state.commit.checks.append(map(is_same, map(fetch, *operands), seen))


def watch_items(items: Collection[Any], count: int | None = None) -> None:
    """All of them and their number, or else the first few."""
    if _state.commit:
        seen = list(items)[:count]
        _state.commit.checks.append(map(operator.is_, chain.from_iterable([items]), seen))
        is_enough = operator.eq if count is None else operator.ge
        _state.commit.checks.append(map(is_enough, map(len, [items]), [len(seen)]))


def finish() -> None:
    """A write-back calls it itself, ahead of any output."""
    commit, _state.commit = _state.commit, None
    if commit is None:
        return
    if not commit.is_valid():
        raise CommitConflict
    has_begun: list[bool] = []
    writes = chain(map(has_begun.append, [True]), *commit.writes, *commit.last_writes)
    try:
        all(chain(*commit.checks, map(deque, [writes], [0])))
    except _CHANGED:
        if has_begun:
            raise
    if not has_begun:
        raise CommitConflict
