"""Profiling by time stamps: how long a statement takes in CPython.

A site appends the negated time as it hands its statement to CPython, and the rewritten code appends
the time at which that ends. Both are calls of C functions. The stamps are paired up later.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import MutableSequence
from time import perf_counter_ns

_BETWEEN_VISITS, _REMEMBERED = 4e6, 50e6  # nanoseconds
_SWAMPED = 1e6  # the time of a shorter run is largely that of the visit before it
_GROWTH = 8


class Stopwatch:
    """Times are in nanoseconds. Of nested runs, as in a recursion, only the outermost counts."""

    def __init__(self) -> None:
        self.stamps: MutableSequence[int] = []
        self.total = self.last = self.before_last = 0
        self.runs = self._assumed = 0
        self.is_reentered = False
        self.mean = 0.0  # of an entry since `restart`, or else of those before it
        self.recent_total = self.recent_entries = 0
        self._opened: list[int] = []
        self._made_at = self._paused_at = perf_counter_ns()

    def collect(self) -> None:
        stamps, opened = list(self.stamps), self._opened
        if isinstance(self.stamps, list):
            del self.stamps[: len(stamps)]
        total = runs = 0
        for stamp in stamps:
            if stamp < 0:
                self.is_reentered |= bool(opened)
                opened.append(stamp)
            elif opened:
                began = opened.pop()
                if not opened:
                    self.before_last, self.last = self.last, stamp + began
                    total, runs = total + self.last, runs + 1
        self.total, self.runs = self.total + total, self.runs + runs
        self.add(total, runs)

    def add(self, nanoseconds: int, entries: int) -> None:
        """Counts towards the mean, as the time of a kernel that ran the statement does too."""
        self.recent_total += nanoseconds
        self.recent_entries += entries
        if self.recent_entries:
            self.mean = self.recent_total / self.recent_entries

    def running_for(self, now: int) -> int:
        return now + self._opened[0] if self._opened else 0

    def restart(self) -> None:
        self.collect()
        self.recent_total = self.recent_entries = 0

    def abandon(self, now: int) -> None:
        """For runs whose ends will not be stamped."""
        self.collect()
        self.total += self.running_for(now)
        self._opened.clear()
        self._paused_at = now

    def resume(self, now: int) -> None:
        """After `abandon`. The statement is taken to have had its usual share of the time."""
        self.stamps.clear()
        share = self.total / max(self._paused_at - self._made_at, self.total, 1)
        assumed = int(share * (now - self._paused_at))
        self.total, self._assumed = self.total + assumed, self._assumed + assumed

    @property
    def share(self) -> float:
        """Of the time since its function was rewritten."""
        now = perf_counter_ns()
        return (self.total + self.running_for(now)) / max(now - self._made_at, 1)

    @property
    def measured(self) -> int:
        """For reports: `total`, without what `resume` has assumed."""
        return self.total - self._assumed

    def stop(self, now: int) -> None:
        self.abandon(now)
        self.stamps = deque(maxlen=0)


class Pace:
    """The nanoseconds that CPython takes for iterations, from the times between visits."""

    def __init__(self) -> None:
        self.total = self.in_this_run = self.each = 0.0
        self._recent = self._recent_count = 0.0
        self.iterations = self._left_at = self._count = self._last_count = 0
        self._is_paused = False

    @property
    def is_confirmed(self) -> bool:
        """A first iteration may take a thousand times the rest, as when it touches new pages."""
        return self.iterations > 1

    def begin(self) -> None:
        self.in_this_run, self._count, self._last_count, self._is_paused = 0.0, 0, 0, False

    def pause(self, now: int) -> None:
        """The time until the next visit counts, though its iterations are not known."""
        self._left_at, self._count, self._is_paused = now, 0, True

    def note_run(self, now: int, count: int) -> None:
        self._left_at, self._count = now, count

    def note_visit(self, now: int) -> None:
        taken = now - self._left_at
        if self._count or self._is_paused:
            self.total, self.in_this_run = self.total + taken, self.in_this_run + taken
            self._is_paused = False
        if self._count:
            kept = 0.5 if self._recent > _REMEMBERED else 1
            kept *= self._recent > _SWAMPED and _GROWTH * taken > self._count * self.each
            self.iterations += self._count
            self._recent = kept * self._recent + taken
            self._recent_count = kept * self._recent_count + self._count
            self.each, self._last_count, self._count = (
                self._recent / self._recent_count,
                self._count,
                0,
            )

    def iterations_in(self, nanoseconds: float) -> int:
        return int(nanoseconds / self.each) if self.each else sys.maxsize

    def next_run(self, now: int) -> int:
        """How many iterations CPython is to run before the next visit."""
        interval = min(max(self.in_this_run / _GROWTH, _BETWEEN_VISITS), _REMEMBERED)
        count = max(min(self.iterations_in(interval), _GROWTH * self._last_count), 1)
        self.note_run(now, count)
        return count
