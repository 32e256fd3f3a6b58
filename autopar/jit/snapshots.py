"""Snapshots for `explain`: dormant helpers that reach the verdicts for which a run had no time.

Lowering needs live objects, which are gone when the report is written. So a hot site that has had
to wait is forked. The fork sleeps until the program has ended, and takes no core from it.
"""

from __future__ import annotations

import ast
import math
import mmap
import os
import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic, sleep  # the program may patch the module
from typing import TYPE_CHECKING, NamedTuple

from autopar.analysis.source.scopes import Loop, walk_scope
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.jit import helper, promotion
from autopar.jit.promotion import Heat, Promoter

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

_MOST, _MOST_MEGABYTES = 16, 3000
_PATIENCE, _POLL, _LONGEST_WAIT, _WAIT_FOR_THE_HELPER = 0.1, 0.05, 20.0, 3.0  # seconds
_ASLEEP, _WANTED, _DISMISSED = range(3)


class _Snapshot(NamedTuple):
    number: int
    pipe: helper.Pipe
    done: Callable[[bytes], None]


class Snapshots:
    def __init__(self) -> None:
        self._orders, self._process = mmap.mmap(-1, _MOST), os.getpid()  # the forks share the map
        self._due: dict[ast.stmt, float] = {}  # when each statement is to have its snapshot
        self._covered: set[ast.AST] = set()  # those that have had one, and all that they hold
        self._taken: dict[Promoter, _Snapshot] = {}

    def note_waiting(self, site: RegionSite, inputs: Sequence[object], heat: Heat) -> None:
        """Takes one snapshot for each nest, of its outermost statement if that comes in time."""
        now, statement, promoter = monotonic(), site.start.statements[0], site.promoter
        if statement in self._covered or os.getpid() != self._process:
            return
        if statement not in self._due:
            depth = _depth_of(site)
            is_a_part = depth and not isinstance(statement, Loop)
            delay = math.inf if is_a_part else _PATIENCE * (1 + depth) - heat.total / 1e9
            self._due[statement] = now + delay
        if now < self._due[statement]:
            return
        for decided in [other for other in self._taken if other.has_verdict]:
            self._dismiss(decided)
        free = set(range(_MOST)) - {snapshot.number for snapshot in self._taken.values()}
        # At worst, each fork comes to hold a copy of every page.
        has_room = (len(self._taken) + 1) * helper.resident_megabytes() < _MOST_MEGABYTES
        if free and has_room and helper.is_available():
            self._covered.update(walk_scope([statement]))
            number, (task, done) = min(free), promoter.request(inputs, heat)
            self._orders[number] = _ASLEEP
            try:
                pipe = helper.forked(partial(self._on_order, number, task), niceness=0)
            except Exception:  # an audit hook may forbid forks with any error
                reraise_if_from_handler()
            else:
                self._taken[promoter] = _Snapshot(number, pipe, done)

    def finish(self) -> None:
        """Waits for the verdicts that are still missing, which later runs then have too."""
        deadline = monotonic() + _LONGEST_WAIT
        wanted = [each for promoter, each in self._taken.items() if not promoter.has_verdict]
        for snapshot in wanted:
            self._orders[snapshot.number] = _WANTED
        for snapshot in wanted:
            if reply := helper.reply_in(b"".join(_parts(snapshot.pipe, deadline))):
                snapshot.done(reply)
        deadline = monotonic() + _WAIT_FOR_THE_HELPER * (not wanted)
        while helper.is_busy() and monotonic() < deadline:
            sleep(_POLL)

    def close(self) -> None:
        for promoter in list(self._taken) if os.getpid() == self._process else ():
            self._dismiss(promoter)

    def _dismiss(self, promoter: Promoter) -> None:
        snapshot = self._taken.pop(promoter)
        self._orders[snapshot.number] = _DISMISSED
        snapshot.pipe.close()

    def _on_order(self, number: int, task: Callable[[], bytes]) -> bytes:
        while self._orders[number] == _ASLEEP:
            sleep(_POLL)
        return task() if self._orders[number] == _WANTED else b""


@contextmanager
def taking_snapshots() -> Iterator[Snapshots]:
    snapshots = Snapshots()
    promotion.watchers.append(snapshots.note_waiting)
    try:
        yield snapshots
    finally:
        promotion.watchers.remove(snapshots.note_waiting)
        snapshots.close()


def _depth_of(site: RegionSite) -> int:
    loops = (node for node in walk_scope(site.start.source.node.body) if isinstance(node, Loop))
    return sum(site.start.statements[0] in walk_scope(loop.body) for loop in loops)


def _parts(pipe: helper.Pipe, deadline: float) -> Iterator[bytes]:
    watch = select.poll()
    watch.register(pipe.number, select.POLLIN)
    with suppress(OSError):
        while watch.poll(max(deadline - monotonic(), 0) * 1000):
            if not (part := pipe.read()):
                return
            yield part
