"""Region sites: the inline cache of guarded specialisations at the start of each region."""

from __future__ import annotations

import ast
import math
import warnings
from collections.abc import Callable, MutableSequence, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.device_arrays import is_on_device
from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.source.regions import RegionStart
from autopar.base import overhead
from autopar.base.errors import CompilerFault
from autopar.base.signal_handlers import passing_on_their_errors
from autopar.compiler import offloading
from autopar.jit import helper, verdicts
from autopar.jit.comprehension_pace import paced
from autopar.jit.fallback import Fallback
from autopar.jit.profiling import RegionProfile
from autopar.jit.promotion import HOT, Heat, Promoter
from autopar.jit.specialisation import MOST_SPECIALISATIONS, Specialisation, observers
from autopar.jit.stopwatch import Stopwatch
from autopar.jit.table_use import table_use
from autopar.rewrite.site_protocols import pickle_as_null_site

if TYPE_CHECKING:
    from autopar.jit.function import RewrittenFunction
    from autopar.jit.loop_heads import HeadSite

# In a function with fewer, each site looks for itself, which makes for a fuller report.
_MANY_SITES = 24
_SHARE_WORTH_TIMING = 0.1
_SOON_AGAIN, _TIGHT = 200e6, 3e3  # nanoseconds of a run, and of an iteration
_NANOSECONDS_OF_LOSS_TOLERATED = 20e6


class RegionSite:
    """The entry to one region: a chain of specialisations, whose guards are tried in order.

    Rewritten code calls `enter` with the region's inputs. It returns None if CPython is to run the
    first statement. Otherwise it returns the region's outcome or, where the statements await, an
    awaitable of that.
    """

    def __init__(self, start: RegionStart, rewritten: RewrittenFunction) -> None:
        self.start, self.rewritten = start, rewritten
        self.live, self.is_asleep = True, False
        self.paces = False  # whether its comprehension is to be timed as it goes
        self.head: HeadSite | None = None  # of its first statement, if that is a loop
        self.specialisations: list[Specialisation] = []  # those in the chain, and stored refusals
        self.chain: Callable[..., Any] = partial(self._miss, None)
        self._first: Specialisation | None = None
        self._last: Specialisation | None = None
        self.may_promote = False  # whether the next miss may start a compile
        # What compiling would have saved so far, less what entering has wasted, by the estimates.
        self.nanoseconds_to_gain = 0.0
        self.fallback = Fallback()  # for the specialisation that is made next
        self.covered = 0  # how many statements were lowered for its latest specialisation
        self.why_retired: Reason | None = None  # if the clock decided that
        self.preparing_time = 0  # the nanoseconds spent here on compiling, forking and loading
        self._covering_site: RegionSite | None = None  # one that has lowered its statements too
        self._is_retired = self._has_device_arrays = self._was_just_woken = False
        self._promoter: Promoter | None = None
        self._signature = ""  # of the inputs for which its latest kernel was made
        self._following: list[RegionSite] | None = None
        is_profiled = rewritten.unit.is_timed and not start.is_head
        self.profile = RegionProfile(self) if is_profiled else None
        self.stopwatch = self.profile.stopwatch if self.profile else Stopwatch()
        self.stamps: MutableSequence[int] | None = self.stopwatch.stamps if is_profiled else None
        self.enter: Callable[..., Any] = self.profile.enter if self.profile else self.chain

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_null_site(self)

    @property
    def waits(self) -> bool:
        """Whether a miss compiles at once, on the caller's thread."""
        # CPython is far slower with CuPy's arrays, and the tuner needs the kernels that it times.
        return self.rewritten.unit.waits or self._has_device_arrays or bool(observers)

    @property
    def is_promising(self) -> bool:
        """True if the region has compiled for some inputs, or has run and has no verdict yet."""
        is_undecided = self.has_run and not (self.specialisations or self._is_retired)
        return is_undecided or any(each.count for each in self.specialisations)

    @property
    def has_run(self) -> bool:
        return self._promoter is not None or bool(self.specialisations)

    @property
    def is_compiling(self) -> bool:
        """True if it is hot, and is waiting for the helper or for the budget."""
        return bool(self._promoter and self._promoter.is_waiting) and not self._is_retired

    def is_at_work(self, is_brief: bool) -> bool:
        """Whether the code around it must stay rewritten. That takes more where it `is_brief`."""
        if self.is_asleep:
            return False
        if not is_brief or self._last or self.is_compiling or self._was_just_woken:
            return True
        return not self.specialisations and self.stopwatch.share > _SHARE_WORTH_TIMING

    @property
    def has_compiled_in_vain(self) -> bool:
        kernels = sum(bool(specialisation.kernel) for specialisation in self.specialisations)
        return kernels > 1 and self.nanoseconds_to_gain < 0

    @property
    def promoter(self) -> Promoter:
        if self._promoter is None:
            with overhead.charged("profiling"), passing_on_their_errors():
                self._promoter = Promoter(self)
        return self._promoter

    @property
    def stored_speedup(self) -> float:
        return self._promoter.history.speedup if self._promoter else 0

    def following(self, count: int | None = None) -> list[RegionSite]:
        """The sites of the later statements that the region may take in, or of its first few."""
        if self._following is None:
            self._following = self.rewritten.sites_at(self.start.statements[1:])
        end = self.start.first + (len(self.start.statements) if count is None else count)
        return [site for site in self._following if site.start.first < end]

    def signature_of(self, inputs: Sequence[object]) -> str:
        return f"{verdicts.signature_of(inputs)} {self.fallback}"

    def heat(self) -> Heat:
        assert self.profile
        return self.profile.heat()

    def _miss(self, last: Specialisation | None, *inputs: object) -> Any:
        """Handles inputs that no specialisation up to `last` accepts."""
        if self.may_promote and not self._promoter:
            self._has_device_arrays = any(map(is_on_device, inputs))
        if not self.waits:
            if not self.may_promote:
                return None
        elif self._is_ruled_out():
            return None
        elif self.start.may_suspend and self._may_compile_off_loop(inputs):
            return self._miss_off_loop(last, inputs)
        try:
            specialisation = self._after(last, inputs)
            return specialisation.enter(*inputs) if specialisation else None
        except BaseException:
            from autopar.compiler.tracebacks import hide_own_frames

            hide_own_frames()
            raise

    def _after(
        self, last: Specialisation | None, inputs: Sequence[object]
    ) -> Specialisation | None:
        """The specialisation that follows `last` in the chain, if there is one by now."""
        began, waits, self.may_promote = perf_counter_ns(), self.waits, False
        if not compiler_lock.acquire(blocking=waits):
            return None
        try:
            if self._last is last and self.live and not self._is_retired:
                # The user's own statements may still fit on the stack.
                with suppress(RecursionError):
                    self._add(
                        self._stored_or_new(inputs) if waits else self._advanced(inputs), inputs
                    )
            return last.successor if last else self._first
        finally:
            compiler_lock.release()
            taken = perf_counter_ns() - began
            self.preparing_time += taken
            self._exclude(taken)

    def _exclude(self, nanoseconds: int) -> None:
        if self.profile:
            self.profile.exclude(nanoseconds)

    def _advanced(self, inputs: Sequence[object]) -> Specialisation | None:
        if len(self.specialisations) > MOST_SPECIALISATIONS:
            return None
        if self.head and (refusal := self.head.loop_refusal):
            self.note_refusal(refusal)
            return None
        heat, self._was_just_woken = self.heat(), False
        least, part = table_use(self.start, inputs, self.rewritten.function.__globals__)
        if part and heat.total > HOT:
            text, code = f"`{part}` is left to pandas", Code.LIBRARY.value
            self.promoter.refuse(verdicts.Verdict("refusal", self.signature_of(inputs), code, text))
            return None
        if least:
            heat = Heat(heat.total + least, max(heat.each, least), least, is_promising=True)
        with overhead.charged("profiling"):
            promoter = self.promoter
            found = promoter.advance(inputs, heat)
        if self.profile and not (found or self._last or self._is_retired):
            # A tight loop suffers from its sites. One that has come round again can be woken later.
            is_tight = self.head and 0 < self.head.pace.each < _TIGHT and self.stopwatch.runs > 1
            longest = _SOON_AGAIN if is_tight else helper.LONG_ENOUGH_TO_GO_FIRST
            is_short = self.profile.is_frequent or 0 < heat.each < longest
            if is_short and (promoter.is_waiting or not overhead.affords(0)):
                self._sleep(math.inf if promoter.is_awaiting else heat.each)
            elif promoter.is_waiting:
                self.profile.review_soon()
            if not self.is_asleep and self.profile.is_due_for_a_recount:
                self.rewritten.switch_to_plain_where_idle()
        return found

    def _stored_or_new(self, inputs: Sequence[object]) -> Specialisation | None:
        stored = self.promoter.stored_kernel(inputs) if self._stores_kernels else None
        return stored or self.specialised(inputs, is_hot=False)

    @property
    def _stores_kernels(self) -> bool:
        return self.rewritten.unit.stores_kernels and not observers

    def specialised(self, inputs: Sequence[object], *, is_hot: bool) -> Specialisation | None:
        """Compiles on this thread. Unless it `is_hot`, only if the estimated work is worth that."""
        with overhead.charged_in_bulk("compiling"), passing_on_their_errors():
            try:
                from autopar.jit.specialise import kernel_verdict, specialise_for
            except RecursionError:
                raise
            except Exception as error:  # a module of the user's may hide one that is needed
                self.retire()
                self.rewritten.warn("load its compiler for", error)
                return None
            self.covered = 0
            specialisation = specialise_for(self, inputs, is_hot=is_hot)
            if self._stores_kernels and (
                verdict := kernel_verdict(specialisation, inputs, self.signature_of(inputs))
            ):
                self.promoter.keep_compiled(verdict, specialisation.estimated_nanoseconds)
        return specialisation

    def _add(self, specialisation: Specialisation | None, inputs: Sequence[object]) -> None:
        if specialisation is None:
            return
        specialisation.chain_to(partial(self._miss, specialisation))
        if self._last:
            self._last.chain_to(specialisation.enter)
            self._last.successor = specialisation
        else:
            self.chain, self._first = specialisation.enter, specialisation
            self.enter = self.profile.enter if self.profile else self.chain
        self._last = specialisation
        self.specialisations.append(specialisation)
        if specialisation.kernel:
            self._signature = self.signature_of(inputs)
            self.note_kernel()
        self._cover_later_sites()

    def note_kernel(self) -> None:
        if self.profile:
            self.profile.note_kernel()

    def _may_compile_off_loop(self, inputs: Sequence[object]) -> bool:
        from autopar.rewrite.suspension import SuspensionAnalysis

        with suppress(RecursionError):
            analysis = SuspensionAnalysis(self.start, self.rewritten.function, inputs)
            is_marked = self.rewritten.is_independent
            return offloading.is_in_task() and analysis.awaits_marked_work(is_marked=is_marked)
        return False

    async def _miss_off_loop(self, last: Specialisation | None, inputs: Sequence[object]) -> Any:
        specialisation = await offloading.compile_off_loop(partial(self._after, last, inputs))
        outcome = specialisation.enter(*inputs) if specialisation else None
        return outcome if outcome is None or type(outcome) is dict else await outcome

    def _is_ruled_out(self) -> bool:
        """True if an earlier site already lowered these statements and found them too cheap."""
        covering = self._covering_site
        if covering is None or not covering._last or not covering._covers(self):
            return False
        latest = covering._last
        if latest.may_have_loops and (latest.kernel or covering._is_retired or not latest.count):
            return False
        if covering._is_retired:
            self.retire()
        if latest.may_have_loops:
            self.why_retired = latest.reason or Code.COLD(
                "it has too little work to be worth compiling"
            )
        return True

    def _cover_later_sites(self) -> None:
        """Points the sites inside this region at it, so that each does not lower the rest anew."""
        sites = [site for site in self.rewritten.live_sites() if isinstance(site, RegionSite)]
        sites = [site for site in sites if not site.start.is_head]
        for site in filter(self._covers, sites) if len(sites) >= _MANY_SITES else ():
            site._covering_site = self

    def _covers(self, other: RegionSite) -> bool:
        statements = self.start.statements[: self.covered]
        return bool(statements) and _position(self) < _position(other) < _end_of(statements[-1])

    def watch_loop(self, is_long: bool) -> None:
        """Has the head of its loop time the next run of that loop as it goes, or not."""
        self.paces = is_long and not (self.waits or self.specialisations)
        if self.head and not self.waits:
            self.head.watch(is_long and not self.loop_refusal)

    def paced(self, iterable: object, *inputs: object) -> Any:
        """The first iterable of the comprehension in its statement."""
        return paced(iterable, partial(self._anticipate, inputs))

    def _anticipate(self, inputs: Sequence[object], heat: Heat) -> bool:
        if heat.total < HOT or not compiler_lock.acquire(blocking=False):
            return False
        try:
            with overhead.charged("profiling"), suppress(RecursionError):
                return self._is_retired or self.promoter.anticipate(inputs, heat)
            return True
        finally:
            compiler_lock.release()

    @property
    def loop_refusal(self) -> Specialisation | None:
        """One that holds for its loop whether that is entered before its head or at it."""
        return next((each for each in self.specialisations if each.rules_out_the_loop), None)

    def note_refusal(self, refusal: Specialisation) -> None:
        """A site that is seldom entered stays, as other inputs may compile."""
        is_frequent = self.profile and self.profile.is_frequent
        if (is_frequent or refusal.reason.code is Code.SLOWER) and not self._last:
            self.retire()

    def note_time(self, nanoseconds: float, speedup: float) -> None:
        if self._promoter:
            self._promoter.note_time(nanoseconds, speedup)

    def lose(self, ratio: float) -> None:
        """Retires a site whose kernels took `ratio` times as long as CPython, or never ran."""
        text = f"its kernel took {ratio:.1f} times as long as CPython"
        reason = Code.SLOWER(text if ratio else "trying its kernel only cost time")
        if self.rewritten.unit.stores_kernels:
            self.promoter.note_loss(self._signature, reason)
        self.give_up(reason)

    def give_up(self, reason: Reason) -> None:
        self.why_retired = reason
        self.retire()

    def warn_of_fault(self, message: str) -> None:
        """Warns once for a function, however many of its regions meet the fault."""
        if message not in self.rewritten.faults:
            self.rewritten.faults.add(message)
            filename, line = self.start.source.code.co_filename, self.start.statements[0].lineno
            warnings.warn_explicit(message, CompilerFault, filename, line)

    def spend(self, nanoseconds: float) -> None:
        """Accounts for wasted time, and retires the site once it has lost too much in all."""
        self.nanoseconds_to_gain -= nanoseconds
        if self.nanoseconds_to_gain < -_NANOSECONDS_OF_LOSS_TOLERATED:
            self.retire()

    def _sleep(self, priority: float) -> None:
        """Stops timing until the helper is free, and the budget has room for it."""
        self.is_asleep, self.live = True, False
        self.watch_loop(False)  # no review will come to end that
        self.stopwatch.abandon(perf_counter_ns())
        with overhead.charged("profiling"):
            self.rewritten.switch_to_plain_where_idle()
        if not helper.wake_later(self._wake, priority):
            self._wake()

    def _wake(self) -> None:
        with compiler_lock, overhead.charged("profiling"):
            if self.is_asleep and self.profile:
                self.stopwatch.resume(perf_counter_ns())
                self.is_asleep, self.live, self._was_just_woken = False, not self._is_retired, True
                self.profile.review_soon()
                self.rewritten.switch_to_plain_where_idle()
                helper.after_a_nap(self._sleep_if_unreached)

    def _sleep_if_unreached(self) -> None:
        """Or a branch that is seldom taken would keep its function rewritten."""
        with compiler_lock:
            if self._was_just_woken and self.live and not self._is_retired:
                self._sleep(0)

    def forget(self) -> None:
        """Drops the specialisations. Calls that are under way keep theirs."""
        if (self.live or self.is_asleep) and not self._is_retired:
            self.chain, self._last, self.specialisations = partial(self._miss, None), None, []
            self._first = None
            self.enter, self._promoter = self.profile.enter if self.profile else self.chain, None
            if self.profile:
                self.profile.review_soon()

    def retire(self) -> None:
        """Leaves the statements to CPython from now on."""
        self.enter, self._is_retired = self.rewritten.note_idle_entry, True
        self.is_asleep = self.paces = False
        helper.withdraw(self._promoter)
        self.stopwatch.stop(perf_counter_ns())
        self.stamps = None if self.stamps is None else self.stopwatch.stamps
        self.rewritten.retire(self)

    def close(self) -> None:
        """Frees the specialisations, for good."""
        self.live, self.enter, self.specialisations = False, self.rewritten.note_idle_entry, []
        self.chain, self._last, self.is_asleep, self._following = self.enter, None, False, []
        self._first, self.paces = None, False
        helper.withdraw(self._promoter)


def _position(site: RegionSite) -> tuple[int, int]:
    first = site.start.statements[0]
    return first.lineno, first.col_offset


def _end_of(statement: ast.stmt) -> tuple[int, int]:
    return statement.end_lineno or statement.lineno, statement.end_col_offset or 0
