"""On-stack replacement: the site at a loop's head, which runs the loop in time slices.

A region that would keep its effects back for too long, or in which an iteration fails, leaves its
loop to CPython and arms the site at the head. At each visit, a kernel runs some iterations and
commits them. CPython runs only the iterations that a kernel cannot, and signal handlers run
between.

The head of a long loop is also visited every few milliseconds while there is no kernel. That times
the iterations, and lets a kernel from the helper take over in mid-loop.
"""

from __future__ import annotations

import ast
import itertools
import math
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.source.regions import CONTINUE, EXIT, RegionStart, loop_id
from autopar.analysis.source.scopes import Loop, NestedScope, children_of
from autopar.base import overhead
from autopar.jit import helper
from autopar.jit.cursors import Cursor, cursors_over
from autopar.jit.failure_forecast import FailureForecast
from autopar.jit.profiling import STRIKES
from autopar.jit.promotion import HOT, Heat
from autopar.jit.region_site import RegionSite
from autopar.jit.specialisation import Specialisation
from autopar.jit.stopwatch import Pace
from autopar.rewrite.site_protocols import as_one_run

if TYPE_CHECKING:
    from autopar.jit.function import RewrittenFunction

_MOST_ITERATIONS = (1 << 31) - 1
_FEWEST_AFTER_A_FAILURE = 64
_GROWTH = 8
_MOST_EXTRAPOLATED = 30  # times as long as a loop has been timed
# In nanoseconds.
_FIRST_SLICE = _LONGEST_WITHOUT_A_VISIT = 50e6
_LOSS_TOLERATED, _MOST_CREDIT = 10e6, 500e6
_FIRST_LOOK = 0.5e6  # after which a stored kernel is looked for
_TRIAL = 0.5e6  # of CPython, after the first failure and at each doubling of their number
_SHORT = 2e3  # of an iteration
_BACK_OFF = 10  # how many times as long as a loss CPython then runs
_MAKE_AN_ITERATOR = frozenset(
    {"enumerate", "zip", "reversed", "tqdm", "trange", "count", "repeat", "product", "iterrows"}
    | {"permutations", "combinations", "combinations_with_replacement"}
)


class _Probe:
    """Passes an iterable on as `HeadSite` does."""

    def open(self, iterable: object) -> int:
        return self._visited_runs(iterable)

    def _visited_runs(self, iterable: object) -> int:
        return sys.getrefcount(iterable)


_REFERENCES_TO_A_NEW_ONE = _Probe().open(object())


@dataclass(slots=True)
class HeadVisit:
    """One arrival at a loop's head, through which a specialisation reports on its slice."""

    site: HeadSite
    done: int | None = None  # the iterations that a kernel committed; None if CPython is to run one
    cursor: Cursor | None = None
    for_cpython: int = 0  # how many iterations CPython is to run, once that has been decided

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

    __slots__ = ("due",)  # which is read at each iteration

    def __init__(self, start: RegionStart, rewritten: RewrittenFunction) -> None:
        super().__init__(start, rewritten)
        loop = start.statements[0]
        self.is_armed = self._is_watched = False
        self.pace = Pace()
        self._is_timed = rewritten.unit.is_timed
        self._balance, self._strikes, self._ahead = 0.0, 0, 0
        self._excluded = self._rests_until = 0
        self.kernel_time = self.saved = 0.0
        self.iterations = 0  # that its kernels have run
        # For a `for` loop, the pending visit of each frame, by id. For a `while` loop, a bool.
        self.due: Any = {} if isinstance(loop, ast.For) else False
        self.is_due: Callable[[], bool] = itertools.repeat(True).__next__
        self._may_end_early = _may_end_early(loop)
        self._is_new = isinstance(loop, ast.For) and _makes_an_iterator(loop.iter)
        # Several calls may be in the loop at once and mix these up, which only costs time.
        self._most, self._since_cpython, self._for_cpython = _MOST_ITERATIONS, 0, 0
        self._failing: tuple[int, bool] | None = None  # among the next so many; and if the last
        self._gain, self._ceiling = 0.0, _MOST_ITERATIONS
        self._forecast, self._failures = FailureForecast(), 0
        if loop_id(loop) in rewritten.unit.sliced_loops:
            self.arm()

    def arm(self) -> None:
        self.is_armed = self.live
        if self.due is False:
            self.due = self.live
        if self.rewritten.live:
            self.rewritten.switch_to_plain_where_idle()

    def watch(self, is_watched: bool) -> None:
        """For the run of the loop that is about to begin."""
        self._is_watched = is_watched and not (self._is_retired or self.loop_refusal)
        self.pace.begin()
        if isinstance(self.due, bool):
            self.due = self.is_armed or self._is_watched
            self.is_due = itertools.repeat(True).__next__

    def is_at_work(self, is_brief: bool) -> bool:
        return self.is_armed

    def heat(self) -> Heat:
        # Of a loop that is seldom long, the region before it is the one to compile.
        total = self.pace.total if self.is_armed else self.pace.in_this_run
        ahead = self._ahead * self.pace.each
        if self._may_end_early or not self.pace.is_confirmed:
            ahead = min(ahead, self.pace.in_this_run)
        elif self.pace.in_this_run > HOT:
            # The statements inside it need the budget if it is refused. Its pace may yet quicken.
            overhead.expect(min(ahead, _MOST_EXTRAPOLATED * self.pace.in_this_run), id(self))
        return Heat(total, self.pace.in_this_run, ahead)

    def signature_of(self, inputs: Sequence[object]) -> str:
        return super().signature_of(inputs[:-3])

    def note_kernel(self) -> None:
        self.arm()
        if self.pace.each:
            # Each slice pays for conversions, so one that is known to gain starts with a long one.
            plain = _FIRST_SLICE * max(self.stored_speedup, 1) ** 2
            self._most = min(max(int(plain / self.pace.each), 1), self._ceiling)

    def note_refusal(self, refusal: Specialisation) -> None:
        if not self._last:
            self.retire()

    def open(self, iterable: Any) -> Any:
        runs = (self.is_armed or self._is_watched) and self._visited_runs(iterable)
        return itertools.chain.from_iterable(runs) if runs else iterable

    def runs(self, iterable: Any) -> Iterator[Iterable[Any]]:
        """For an unswitched loop: what `open` would chain together."""
        runs = (self.is_armed or self._is_watched) and self._visited_runs(iterable)
        return runs or as_one_run(iterable)

    def _visited_runs(self, iterable: Any) -> Iterator[Iterable[Any]] | None:
        self.pace.begin()
        # A call that goes by such a name may yet return an iterator that others hold.
        is_new = self._is_new and sys.getrefcount(iterable) <= _REFERENCES_TO_A_NEW_ONE
        bars: list[Any] = []
        cursors = cursors_over(iterable, bars, is_new=is_new)
        if cursors is None:
            return None
        self._failing, self._for_cpython = None, self._for_cpython // 2
        frame, cleanup = id(sys._getframe(2)), list[object]()
        runs = self._runs(cursors, bars, frame, cleanup)
        # In C: a signal handler's exception would be lost in a finaliser that calls anything.
        cleanup.append(weakref.ref(runs, partial(self.due.pop, frame)))
        return runs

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
                    del first  # which the loop may be the last to hold
                    count = visit.done or visit.for_cpython or self._leave_to_cpython()
                    for bar in bars:
                        bar.update(visit.done or 1)
                    taken = 1
                    if visit.done is None:
                        run, taken = cursor.run_of(count)
                        yield _counted(run, bars)
                    cursor.advance(count, taken=taken)
        except RuntimeError as error:  # of a dict that has changed, which is the loop's own error
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise
        finally:
            for bar in bars:
                bar.close()

    def resume(self, *inputs: object) -> Any:
        """Runs a slice, as `enter` runs a region. It exits by `continue` unless the loop ended."""
        due = self.due  # which another thread may have cleared since the loop read it
        visit = HeadVisit(self) if due is True else (due or {}).pop(id(sys._getframe(1)), None)
        if visit is None:
            return None
        cursor, most, outcome = visit.cursor, self._most, None
        if self._failing:
            among, is_exact = self._failing
            most = min(most, among - 1 if is_exact else among // 2)
        else:
            most = min(most, self._forecast.most(self._since_cpython))
        began = time.perf_counter_ns()
        self.pace.note_visit(began)
        if most and not self._is_resting(began):
            ahead = cursor.remaining if cursor else 0
            self._excluded, self._ahead = 0, ahead
            place = (cursor.description, cursor.position) if cursor else (None, 0)
            self.may_promote = self.is_armed or self.pace.in_this_run > _FIRST_LOOK
            outcome = self.enter(*inputs, *place, min(most, ahead or most), visit)
            self._settle(time.perf_counter_ns() - began - self._excluded, visit.done or 0)
        if outcome is None and cursor:
            visit.for_cpython = self._leave_to_cpython()
        elif outcome is None and self._is_only_waiting():
            self.due = False  # first, as the other thread may set it at any moment
            self.pace.pause(time.perf_counter_ns())
            if not helper.wake_later(self._resume_visits, self._priority()):
                self._resume_visits()
        elif outcome is None:
            waiting = itertools.repeat(False, self._leave_to_cpython() - 1)
            self.is_due = itertools.chain(waiting, itertools.repeat(True)).__next__
        return outcome

    def _is_only_waiting(self) -> bool:
        """Then a `while` loop need not count its iterations, which slows a short one."""
        return self.is_compiling and not (self._last or self.waits) and self.pace.each < _SHORT

    def _priority(self) -> float:
        return math.inf if self.promoter.is_awaiting else self.pace.in_this_run

    def _resume_visits(self) -> None:
        self.due = self.is_armed or self._is_watched

    def _is_resting(self, now: int) -> bool:
        return now < self._rests_until

    def _exclude(self, nanoseconds: int) -> None:
        self._excluded += nanoseconds  # a compile is no reason to stay in CPython

    def _settle(self, nanoseconds: int, iterations: int) -> None:
        """Weighs a visit against CPython's measured pace, and gives up on kernels that lose."""
        self._gain -= nanoseconds
        self._forecast.note_rollback(nanoseconds if self._failing and not iterations else 0)
        self.kernel_time += nanoseconds * bool(iterations)
        if not (self._is_timed and self._last and self.pace.each):
            return
        plain = iterations * self.pace.each
        self.saved += plain - nanoseconds
        saving = min(plain - nanoseconds, math.inf if self.pace.is_confirmed else nanoseconds)
        overhead.credit(overhead.SHARE_OF_A_SAVING * max(saving, 0))
        self._balance = min(self._balance + plain - nanoseconds, _MOST_CREDIT)
        if self.saved > 0 and iterations:
            self.note_time(self.kernel_time + self.saved, 1 + self.saved / self.kernel_time)
        if self._balance < -_LOSS_TOLERATED:
            loss, self._balance, self._strikes = -self._balance, 0, self._strikes + 1
            overhead.charge("losing", loss)
            self._rests_until = time.perf_counter_ns() + int(_BACK_OFF * loss)
            if self._strikes >= STRIKES:
                self.lose(nanoseconds / plain if plain else 0)

    def note_commit(self, count: int, plain_nanoseconds: float) -> None:
        self.iterations += count
        self._since_cpython += count
        self._gain += count * self.pace.each or plain_nanoseconds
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
        now = time.perf_counter_ns()
        if self._is_retired:
            return sys.maxsize
        if self._is_resting(now) or not (self._last or self.waits):
            return self.pace.next_run(now)
        count = 1 if self._gain > 0 else min(2 * self._for_cpython or 1, sys.maxsize)
        if not self.waits:  # a kernel for other inputs may be on its way
            count = min(count, max(self.pace.iterations_in(_LONGEST_WITHOUT_A_VISIT), 1))
        self._for_cpython = count  # which another thread may halve to zero at any moment
        self._most = min(max(2 * self._since_cpython, _FEWEST_AFTER_A_FAILURE), self._ceiling)
        self._forecast.note_gap(self._since_cpython)
        self._failing, self._since_cpython, self._gain = None, 0, 0.0
        self._failures += 1
        # The pace may rest on a first iteration that was nothing like the rest, as one that plots.
        if self._is_timed and self.pace.each and self._failures.bit_count() == 1:
            count = max(count, self.pace.iterations_in(_TRIAL))
            self.pace.note_run(now, count)
            return count
        self.pace.note_run(now, count if count > _FEWEST_AFTER_A_FAILURE else 0)
        return count

    def _is_ruled_out(self) -> bool:
        return False

    def _cover_later_sites(self) -> None:
        pass

    def retire(self) -> None:
        self.is_armed = self._is_watched = False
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


def _may_end_early(node: ast.AST, *, is_inner: bool = False) -> bool:
    """Whether a loop has a `break` of its own, or a `return`."""
    return any(
        isinstance(child, ast.Return)
        or (isinstance(child, ast.Break) and not is_inner)
        or _may_end_early(child, is_inner=is_inner or isinstance(child, Loop))
        for child in children_of(node)
        if not isinstance(child, ast.expr | NestedScope)
    )


def _makes_an_iterator(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in _MAKE_AN_ITERATOR
    return False
