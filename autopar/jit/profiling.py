"""The profiling tier: times a region in CPython and as a kernel, and keeps whichever is faster."""

from __future__ import annotations

from itertools import takewhile
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.reasons import Code
from autopar.base import overhead
from autopar.jit.promotion import Heat
from autopar.jit.stopwatch import Stopwatch

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

# In nanoseconds.
_FIRST_INTERVAL, _LONGEST_INTERVAL = 1_000_000, 20_000_000
_LONGEST_INTERVAL_WHILE_PLAIN = 200_000_000
_TIMER = 700  # for one run
_ENTRY = 1500  # of a kernel's entry, outside its own timer: its inputs, and taking its outcome
_SHORTEST_REGION = 8e3  # of one run in CPython; entering a kernel would take much of that
_FREQUENT = 100e3  # a statement that takes less is slowed by its timer
_EPOCH = 8e6
_LONG_LOOP = 20e6
FEW_RUNS, _FIRST_RUNS_WATCHED = 8, 3
_RUNS_TO_TELL = 500
_MOST_STAMPS = 2 * _RUNS_TO_TELL
_FIRST_PATIENCE = 20  # how many times as long as a trial a kernel runs before that trial
_UNMEASURED_SPEEDUP = 20
STRIKES = 2


class RegionProfile:
    """`enter` stands in front of a site's specialisations."""

    def __init__(self, site: RegionSite) -> None:
        self._site, self.stopwatch = site, Stopwatch()
        self._review_at, self._interval, self._reviews = 0, _FIRST_INTERVAL, 0
        self.tries_kernels = False  # at every entry, and not only after a review
        self._spent = self._hits = 0  # in the specialisations, since the last review
        self.kernel_time = 0.0  # in all, with guards and conversions
        self.saved = 0.0  # by the kernels, as far as that has been measured
        self._race = _Race(site, self)

    @property
    def is_frequent(self) -> bool:
        watch = self.stopwatch
        return watch.is_reentered or (watch.runs > FEW_RUNS and watch.mean < _FREQUENT)

    @property
    def is_due_for_a_recount(self) -> bool:
        """Ever less often, the function asks anew which of its sites are at work."""
        return self._reviews > 1 and self._reviews.bit_count() == 1

    def enter(self, *inputs: object) -> Any:
        began = perf_counter_ns()
        try:
            is_due = began >= self._review_at or len(self.stopwatch.stamps) > _MOST_STAMPS
            is_offered = is_due and self._review(began)
            if is_offered or self.tries_kernels:
                began = perf_counter_ns()
                outcome = self._site.chain(*inputs)
                now = perf_counter_ns()
                self._spent += now - began
                if outcome is not None:
                    self._hits += 1
                    return outcome
                began = now
        except BaseException as error:
            # A kernel's error, whose traceback has the user's frames alone.
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise
        self.stopwatch.stamps.append(-began)
        return None

    def exclude(self, nanoseconds: int) -> None:
        """Takes a compile or a fork out of the time of the entry during which it happens."""
        self._spent -= nanoseconds

    def note_kernel(self) -> None:
        self.tries_kernels, self._interval, self._review_at = True, _FIRST_INTERVAL, 0
        self._race.start()

    def review_soon(self) -> None:
        self._review_at = 0

    def heat(self) -> Heat:
        """Of the statements that the region may take in, unless the first is hardly any of that."""
        within_reach = takewhile(lambda site: not site.loop_refusal, self._site.following())
        watch, others = self.stopwatch, [site.stopwatch for site in within_reach]
        running = watch.running_for(perf_counter_ns())
        own, rest = watch.total + running, sum(other.total for other in others)
        if own * 4 * (1 + len(others)) < rest:
            return Heat(own, watch.mean)
        return Heat(own + rest, max(running, watch.mean + sum(other.mean for other in others)))

    def covered(self) -> list[RegionProfile]:
        """Those of the statements that its kernels take in."""
        count = max(each.count for each in self._site.specialisations)
        return [self, *(site.profile for site in self._site.following(count) if site.profile)]

    def join_trial(self) -> None:
        """Or a loser would be measured against the losers that it hides."""
        if self._race.has_begun and self.stopwatch.mean < _FIRST_INTERVAL:
            self._race.begin_trial(is_leading=False)
        self.stopwatch.restart()

    def collect(self) -> None:
        spent, hits, self._spent, self._hits = max(self._spent, 0), self._hits, 0, 0
        before = self.stopwatch.total
        overhead.charge("profiling", _TIMER * len(self.stopwatch.stamps) / 2)
        self.stopwatch.collect()
        if hits:
            self.stopwatch.add(spent, hits)
            self.kernel_time += spent
        self._race.add(spent, hits, self.stopwatch.total - before)

    def _review(self, now: int) -> bool:
        """Whether this entry goes to the specialisations, and so may start a compile."""
        try:
            with overhead.charged("profiling"):
                is_offered = self._site.may_promote = self._reviewed(now)
        except RecursionError:  # the user's own statements may still fit on the stack
            return False
        return is_offered

    def _reviewed(self, now: int) -> bool:
        site, watch = self._site, self.stopwatch
        has_kernel = any(each.kernel for each in site.specialisations)
        self._reviews += 1
        if has_kernel:
            self._interval = min(self._interval * 9 // 8, _LONGEST_INTERVAL)
        else:  # a function may have dozens of such sites
            self._interval = min(self._interval * 2, _LONGEST_INTERVAL_WHILE_PLAIN)
        self._review_at = now + self._interval
        self.collect()
        if has_kernel and not watch.is_reentered and not self._race.goes_on():
            self.tries_kernels = False
            return False
        self.tries_kernels = has_kernel or site.waits
        if not has_kernel:
            if watch.runs >= _RUNS_TO_TELL and self.heat().each < _SHORTEST_REGION:
                site.give_up(Code.SMALL_WORK("one run of it takes too little time for a kernel"))
                return False
            if watch.recent_entries >= _RUNS_TO_TELL:
                watch.restart()  # so that a slow start is forgotten
        is_growing = watch.last > max(3 * watch.before_last, _LONG_LOOP / 20)
        is_long = self._reviews <= _FIRST_RUNS_WATCHED or watch.last > _LONG_LOOP or is_growing
        site.watch_loop(is_long)
        if is_long and site.head:
            self.review_soon()  # so that the next run is judged anew
        return True


def _spent_on_pauses() -> float:
    return overhead.spent() - overhead.by_activity["profiling"]


class _Race:
    """Compares epochs of a site's kernels with trials of its statements in CPython."""

    def __init__(self, site: RegionSite, profile: RegionProfile) -> None:
        self._site, self._profile = site, profile
        self._spent = self._hits = self._missed = 0  # in this epoch
        self._plain: float | None = None  # for one entry
        self._is_fresh = self.has_begun = False  # whether `_plain` is from just before this epoch
        self._trial_began: float | None = None  # as the overhead spent by then
        self._speedup = self._since_trial = 0.0
        self._patience, self._strikes = _FIRST_PATIENCE, 0

    def add(self, spent: int, hits: int, missed: int) -> None:
        self._spent, self._hits = self._spent + spent, self._hits + hits
        self._missed += missed

    def start(self) -> None:
        """As the first kernel arrives. What CPython has run so far is the first trial.

        A short statement gets a new one, as its time may be that of a compile inside it.
        """
        if not self.has_begun:
            self.has_begun, watch = True, self._profile.stopwatch
            self._measure_plain()
            if watch.runs > FEW_RUNS and watch.mean < _EPOCH / 2:
                self.begin_trial()

    def goes_on(self) -> bool:
        """False during a trial, and once the kernels have lost."""
        if self._trial_began is not None:
            return self._has_trial_ended(self._trial_began)
        if self._spent < _EPOCH:
            return True
        hits, plain, is_fresh = self._hits, self._plain, self._is_fresh
        spent = self._spent + hits * _ENTRY
        tolerated = self._missed / 30
        self._spent = self._hits = self._missed = 0
        self._is_fresh, self._since_trial = False, self._since_trial + spent
        if plain is not None:
            self._profile.saved += hits * plain - spent
            overhead.credit(overhead.SHARE_OF_A_SAVING * max(hits * plain - spent, 0))
            if spent - hits * plain > tolerated:
                return self._after_a_loss(spent, hits * plain, is_fresh)
            if is_fresh:
                self._strikes, self._speedup = 0, hits * plain / spent
        site = self._site
        speedup = self._speedup or site.stored_speedup or self._presumed_speedup(spent, hits)
        site.note_time(self._profile.kernel_time * speedup, self._speedup)
        if self._since_trial < self._patience * max(speedup * spent / max(hits, 1), _EPOCH / 2):
            return True
        self._patience *= 2
        return self.begin_trial()

    def _presumed_speedup(self, spent: int, hits: int) -> float:
        """With no measurement, kernels that are short or that convert their inputs are in doubt."""
        converts = any(each.converts for each in self._site.specialisations)
        return 1 if converts or spent < hits * _FREQUENT else _UNMEASURED_SPEEDUP

    def _after_a_loss(self, spent: int, plain: float, is_fresh: bool) -> bool:
        """The calls may have grown since CPython was timed, so only a fresh time counts."""
        if is_fresh:
            self._strikes += 1
            overhead.charge("losing", spent - plain)
        if self._strikes < STRIKES:
            return self.begin_trial()
        self._site.lose(spent / plain if plain else 0)
        return False

    def begin_trial(self, *, is_leading: bool = True) -> bool:
        self._trial_began = _spent_on_pauses()
        self._profile.tries_kernels = False
        self._profile.stopwatch.restart()
        for profile in self._profile.covered()[1:] if is_leading else ():
            profile.join_trial()
        return False

    def _has_trial_ended(self, began: float) -> bool:
        watches = [profile.stopwatch for profile in self._profile.covered()]
        for watch in watches:
            watch.collect()
        length = sum(watch.recent_total for watch in watches)
        if length < _EPOCH / 2:
            return False
        if _spent_on_pauses() - began > length / 10:  # a compile inside has made it look slow
            return self.begin_trial()
        self._trial_began, self._since_trial = None, 0
        self._measure_plain()
        return True

    def _measure_plain(self) -> None:
        self._spent = self._hits = self._missed = 0
        if self._profile.stopwatch.runs:
            means = (each.stopwatch.mean for each in self._profile.covered())
            self._plain = sum(max(mean - _TIMER / 2, mean / 2) for mean in means)
            self._is_fresh = True
