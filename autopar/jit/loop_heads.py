"""On-stack replacement: the site at a loop's head, which runs the loop in time slices.

A region that would keep its effects back for too long, or in which an iteration fails, leaves its
loop to CPython and arms the site at the head. At each visit, a kernel runs some iterations and
commits them. CPython runs only the iterations that a kernel cannot, and signal handlers run
between.
"""

from __future__ import annotations

import ast
import itertools
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.source.regions import CONTINUE, EXIT, RegionStart
from autopar.jit.region_site import RegionSite

if TYPE_CHECKING:
    from autopar.jit.cursors import Cursor
    from autopar.jit.function import RewrittenFunction

_MOST_ITERATIONS = (1 << 31) - 1
_FEWEST_AFTER_A_FAILURE = 64
_GROWTH = 8
_MAKE_AN_ITERATOR = frozenset(
    {"enumerate", "zip", "reversed", "tqdm", "trange", "count", "repeat", "product"}
    | {"permutations", "combinations", "combinations_with_replacement"}
)


@dataclass(slots=True)
class HeadVisit:
    """One arrival at a loop's head, through which a specialisation reports on its slice."""

    site: HeadSite
    done: int | None = None  # the iterations that a kernel committed; None if CPython is to run one
    cursor: Cursor | None = None

    def commit(self, count: int, plain_nanoseconds: float) -> None:
        self.done = count
        self.site.note_commit(count, plain_nanoseconds)

    def retry(self) -> dict[int, int]:
        """The outcome of an empty slice, after which the head is visited again."""
        self.done = 0
        return {EXIT: CONTINUE}

    def shrink(self, most: int) -> dict[int, int] | None:
        """Retries after a slice that was too large, with at most `most` iterations."""
        self.site.limit(most)
        return self.retry() if most else None

    def fail(self, count: int, iteration: int = -1) -> dict[int, int] | None:
        """Handles a slice of `count` iterations that stopped, at `iteration` if that is known."""
        is_known = 0 <= iteration < count
        if count == 1 or iteration == 0:
            return None
        self.site.note_failure(iteration + 1 if is_known else count, is_exact=is_known)
        return self.retry()


class HeadSite(RegionSite):
    """The entry at a loop's head. `open` wraps its iterable, and `resume` runs when `due`."""

    def __init__(self, start: RegionStart, rewritten: RewrittenFunction) -> None:
        super().__init__(start, rewritten)
        loop, self.enter = start.statements[0], partial(self._extend, 0)  # it is hot once armed
        self.is_armed = False
        # For a `for` loop, the pending visit of each frame, by id. For a `while` loop, a bool.
        self.due: Any = {} if isinstance(loop, ast.For) else False
        self.is_due: Callable[[], bool] = itertools.repeat(True).__next__
        self._is_new = isinstance(loop, ast.For) and _makes_an_iterator(loop.iter)
        # Several calls may be in the loop at once and mix these up, which only costs time.
        self._most, self._since_cpython, self._for_cpython = _MOST_ITERATIONS, 0, 0
        self._failing: tuple[int, bool] | None = None  # among the next so many; and if the last
        self._gain, self._ceiling = 0.0, _MOST_ITERATIONS
        if loop in rewritten.unit.sliced_loops:
            self.arm()

    def arm(self) -> None:
        self.is_armed = self.live
        if self.due is False:
            self.due = self.live

    def open(self, iterable: Any) -> Any:
        if not self.is_armed:
            return iterable
        from autopar.jit.cursors import cursors_over  # which loads NumPy

        bars: list[Any] = []
        cursors = cursors_over(iterable, bars, is_new=self._is_new)
        if cursors is None:
            return iterable
        self._failing, self._for_cpython = None, self._for_cpython // 2
        frame, cleanup = id(sys._getframe(1)), list[object]()
        runs = self._runs(cursors, bars, frame, cleanup)
        # In C: a signal handler's exception would be lost in a finaliser that calls anything.
        cleanup.append(weakref.ref(runs, partial(self.due.pop, frame)))
        return itertools.chain.from_iterable(runs)

    def _runs(
        self, cursors: Iterable[Cursor], bars: list[Any], frame: int, _keeps_alive: object
    ) -> Iterator[Iterable[Any]]:
        """Yields runs of items for CPython. A visit takes one too, being at the top of the body."""
        try:
            for cursor in cursors:
                while first := tuple(itertools.islice(cursor.items, 1)):
                    visit = HeadVisit(self, 0, cursor)
                    while visit.done == 0:
                        visit.done, self.due[frame] = None, visit
                        yield first
                    count = visit.done or self._leave_to_cpython()
                    for bar in bars:
                        bar.update(visit.done or 1)
                    if visit.done is None:
                        yield _counted(itertools.islice(cursor.items, count - 1), bars)
                    cursor.advance(count, taken=1 if visit.done else count)
        finally:
            for bar in bars:
                bar.close()

    def resume(self, *inputs: object) -> Any:
        """Runs a slice, as `enter` runs a region. It exits by `continue` unless the loop ended."""
        visit = HeadVisit(self) if self.due is True else self.due.pop(id(sys._getframe(1)), None)
        if visit is None:
            return None
        cursor, most, outcome = visit.cursor, self._most, None
        if self._failing:
            among, is_exact = self._failing
            most = min(most, among - 1 if is_exact else among // 2)
        if most:
            began = time.perf_counter_ns()
            place = (cursor.description, cursor.position) if cursor else (None, 0)
            most = min(most, cursor.remaining) if cursor else most
            outcome = self.enter(*inputs, *place, most, visit)
            self._gain -= time.perf_counter_ns() - began
        if outcome is None and not cursor:
            waiting = itertools.repeat(False, self._leave_to_cpython() - 1)
            self.is_due = itertools.chain(waiting, itertools.repeat(True)).__next__
        return outcome

    def note_commit(self, count: int, plain_nanoseconds: float) -> None:
        self._since_cpython += count
        self._gain += plain_nanoseconds
        self._ceiling = min(self._ceiling + self._ceiling // _GROWTH + 1, _MOST_ITERATIONS)
        self._most = min(self._most * _GROWTH, self._ceiling)
        if failing := self._failing:
            self._failing = (failing[0] - count, failing[1]) if count < failing[0] else None

    def limit(self, most: int) -> None:
        self._most = self._ceiling = max(most, 1)

    def note_failure(self, among: int, *, is_exact: bool) -> None:
        self._failing = among, is_exact

    def _leave_to_cpython(self) -> int:
        """How many iterations CPython is to run: exponential back-off while slices lose time."""
        self._for_cpython = 1 if self._gain > 0 else min(2 * self._for_cpython or 1, sys.maxsize)
        self._most = min(max(2 * self._since_cpython, _FEWEST_AFTER_A_FAILURE), self._ceiling)
        self._failing, self._since_cpython, self._gain = None, 0, 0.0
        return self._for_cpython

    def _is_ruled_out(self) -> bool:
        return False

    def _cover_later_sites(self) -> None:
        pass

    def _add_specialisation(self, inputs: Any) -> None:
        began = time.perf_counter_ns()
        super()._add_specialisation(inputs)
        self._gain += time.perf_counter_ns() - began  # a compile is no reason to stay in CPython

    def retire(self) -> None:
        self.is_armed = False
        if self.due is True:
            self.due = False
        super().retire()


def _counted(items: Iterator[Any], bars: list[Any]) -> Iterator[Any]:
    def updating() -> Iterator[Any]:
        for item in items:
            yield item
            for bar in bars:
                bar.update()

    return updating() if bars else items


def _makes_an_iterator(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in _MAKE_AN_ITERATOR
    return False
