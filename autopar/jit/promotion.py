"""Tier-up: gets a hot region its kernel, from the store or from the helper, within the budget."""

from __future__ import annotations

import atexit
import marshal
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.common.reasons import Code, Reason
from autopar.base import errors, overhead
from autopar.base.signal_handlers import passing_on_their_errors
from autopar.jit import helper, verdicts
from autopar.jit.specialisation import Specialisation, StoredRefusal
from autopar.jit.verdicts import Verdict

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

# In nanoseconds.
HOT = 20e6
_LOADING, _LOADING_THE_RUNTIME, _LOADING_NUMPY = 5e6, 45e6, 80e6
_TO_FIND_ANOTHER = 30e6  # by rewriting and timing the next function
_COMPILING = 1e9  # where no helper can say
_LONG_STAGE, _PREEMPTING = 200e6, 3  # what is left of a loop; and how many times the running job's
_LONG_COMPILE, _MUCH_LONGER = 2e9, 1.5
_SURE_GAIN, _SURE_LOSS = 10, 3  # a region's time in CPython over its conversions', and the reverse
_SHORT_REGION, _DOUBT = (
    100e3,
    4,
)  # one that converts its inputs often loses, so its loading counts more

# They are told of each hot site that has no verdict yet. See `snapshots`.
watchers: list[Callable[[RegionSite, Sequence[object], Heat], None]] = []
_is_runtime_loaded = False
_latest: _Job | None = None
_blockers: dict[verdicts.Position, Verdict] = {}  # of the refusals so far


class Heat(NamedTuple):
    """What has been measured of a region in CPython, in nanoseconds."""

    total: float
    each: float  # of one run
    ahead: float = 0  # the rest of the loop that is running
    is_promising: bool = False  # it goes over a table's rows, where a kernel gains much


class _Job(NamedTuple):
    """The statement for which the helper was started."""

    key: str
    signature: str
    file: str
    lines: range
    at_stake: float
    began: int

    def is_apart_from(self, running: Heat) -> bool:
        """Whether it is neither inside nor around the statement that is running."""
        if running.each > perf_counter_ns() - self.began:
            return False
        frame: FrameType | None = sys._getframe()
        while frame and not (
            frame.f_code.co_filename == self.file and frame.f_lineno in self.lines
        ):
            frame = frame.f_back
        return frame is None


class Promoter:
    """One site's verdicts, and its dealings with the helper."""

    def __init__(self, site: RegionSite) -> None:
        self._site, self._key = site, verdicts.key_of(site)
        self.history = verdicts.load(self._key)
        self._used: set[bytes] = set()  # the kernels that have been loaded, or found stale
        self._refused: dict[str, StoredRefusal] = {}  # by signature
        self._hot_at, self._requests = HOT, 0
        self._noted = 0.0
        self._reply: Verdict | None = None
        self.is_awaiting = False  # the helper is compiling it
        self.is_waiting = False  # it is hot, and its kernel may yet come

    def stored_kernel(self, inputs: Sequence[object]) -> Specialisation | None:
        """One that has not been tried yet, whatever loading it costs."""
        signature = self._site.signature_of(inputs)
        return next(filter(None, (self._loaded(v, inputs) for v in self._kernels(signature))), None)

    def advance(self, inputs: Sequence[object], heat: Heat) -> Specialisation | None:
        """The next step for inputs that no specialisation takes. It may give a new one."""
        self._take_reply()
        self.is_waiting = is_hot = heat.total >= self._hot_at
        if is_hot:
            self._tell_watchers(inputs, heat)
        if self.is_awaiting and helper.is_busy():
            return None
        self.is_awaiting = False
        if not (is_hot or self.history.verdicts):
            return None
        site, signature = self._site, self._site.signature_of(inputs)
        verdict = self._current(signature)
        if verdict and verdict.code == Code.COMPILING.value:
            # Unless this run is longer, the helper is better spent on the statements inside.
            self.is_waiting &= heat.total + heat.ahead > _MUCH_LONGER * verdict.nanoseconds
            if self.is_waiting and helper.is_available():
                self.history = self.history._replace(verdicts=())
                verdicts.store(self._key, self.history)
        elif verdict and verdict.kind == "refusal":
            self.is_waiting = False
            self.refuse(verdict)
        elif kernels := self._kernels(signature):
            self.note_time(heat.total + heat.ahead)
            saving, spent = self._expected_saving(kernels[0], inputs, heat), overhead.spent()
            is_affordable = self._affords_loading(kernels[0], inputs, heat)
            if is_affordable and (loaded := self.stored_kernel(inputs)):
                # Or the first kernel would leave no budget with which to find the others.
                overhead.credit(
                    min(
                        saving,
                        overhead.spent()
                        - spent
                        + _TO_FIND_ANOTHER
                        + saving * overhead.SHARE_OF_A_SAVING,
                    )
                )
                self.is_waiting, self._hot_at = False, heat.total + HOT * 2**self._requests
                return loaded
        elif is_hot and not (self._refused or watchers) and (known := _blocker_in(site)):
            # No helper need find that again. Other inputs may take another path, and get one.
            self.is_waiting = False
            known = known._replace(signature=signature, debug_info=b"", is_lasting=False)
            self.history = self.history.with_verdict(known)
            self.refuse(known)
        elif is_hot and (verdict or not helper.is_available()):
            if overhead.affords(
                verdict.nanoseconds if verdict else _COMPILING,
                ahead=heat.ahead,
                is_for_a_kernel=True,
            ):
                self.is_waiting, self._hot_at = False, 2 * heat.total
                return site.specialised(inputs, is_hot=True)
        elif is_hot:
            self._ask_the_helper(inputs, heat)
        return None

    def anticipate(self, inputs: Sequence[object], heat: Heat) -> bool:
        """For a hot statement that no kernel can take over now. False if it is to ask again."""
        self._tell_watchers(inputs, heat)
        if self.is_awaiting or self.has_verdict or _blocker_in(self._site):
            helper.withdraw(self)
            return True
        return not helper.is_available() or self._ask_the_helper(inputs, heat)

    def _tell_watchers(self, inputs: Sequence[object], heat: Heat) -> None:
        for watcher in () if self.has_verdict else watchers:
            watcher(self._site, inputs, heat)

    def _ask_the_helper(self, inputs: Sequence[object], heat: Heat) -> bool:
        """Whether it was this site's turn."""
        global _latest
        at_stake, is_long = heat.total + heat.ahead, heat.ahead > _LONG_STAGE
        job = _latest if is_long and helper.is_busy() else None
        if job and heat.ahead > _PREEMPTING * job.at_stake and job.is_apart_from(heat):
            helper.cancel()  # so that a small stage which is over does not hold up a large one
        is_promising = heat.is_promising or is_long
        if not helper.claim(self, heat.each, ahead=heat.ahead, is_promising=is_promising):
            return False
        helper.withdraw(self)
        self.history = verdicts.load(self._key)  # another process may have been quicker
        signature, start = self._site.signature_of(inputs), self._site.start
        if not (self._current(signature) or self._kernels(signature)):
            self.is_awaiting, self._requests = True, self._requests + 1
            first = start.statements[0]
            lines = range(first.lineno, (first.end_lineno or first.lineno) + 1)
            file, now = start.source.filename, perf_counter_ns()
            _latest = _Job(self._key, signature, file, lines, at_stake, now)
            helper.start(*self.request(inputs, heat))
        return True

    def request(
        self, inputs: Sequence[object], heat: Heat
    ) -> tuple[Callable[[], bytes], Callable[[bytes], None]]:
        """The task for a helper, and what is to be done with its reply."""
        signature = self._site.signature_of(inputs)
        return partial(self._compile, inputs, signature, heat), partial(self._receive, signature)

    @property
    def has_verdict(self) -> bool:
        return bool(self._reply or self._site.specialisations) or any(
            verdict.is_current for verdict in self.history.verdicts
        )

    def unused_verdict(self) -> Verdict | None:
        """For reports: the latest one, which may have come after the site's last entry."""
        known = (self._reply, *verdicts.load(self._key).verdicts)
        return next((verdict for verdict in known if verdict and verdict.is_current), None)

    def keep_compiled(self, kernel: Verdict, nanoseconds: float) -> None:
        """Stores a kernel that this process has made, for so much estimated work."""
        self._used.add(kernel.host)
        self.history = self.history._replace(nanoseconds=max(self.history.nanoseconds, nanoseconds))
        self._keep(kernel)

    def _keep(self, verdict: Verdict) -> None:
        self.history = self.history.with_verdict(verdict)
        verdicts.store(self._key, self.history)

    def note_time(self, nanoseconds: float, speedup: float = 0) -> None:
        """Tells later processes how much is at stake. It writes once for each doubling."""
        if speedup and not self.history.speedup:  # on which loading the kernel again may depend
            nanoseconds, self._noted = max(nanoseconds, self._noted), 0
        if nanoseconds > max(2 * self._noted, HOT) and self.history.verdicts:
            self._noted, speedup = nanoseconds, speedup or self.history.speedup
            self.history = self.history._replace(nanoseconds=nanoseconds, speedup=speedup)
            verdicts.store(self._key, self.history)

    def note_loss(self, signature: str, reason: Reason) -> None:
        files = verdicts.users_files()
        self._keep(Verdict("refusal", signature, reason.code.value, str(reason), files=files))

    def refuse(self, verdict: Verdict) -> None:
        helper.withdraw(self)
        if verdict.signature not in self._refused:
            _blockers.update(dict.fromkeys(verdict.blockers, verdict))
            self._refused[verdict.signature] = StoredRefusal(self._site, verdict)
            self._site.specialisations.append(self._refused[verdict.signature])
        self._site.note_refusal(self._refused[verdict.signature])

    def _current(self, signature: str) -> Verdict | None:
        found = (
            v for v in self.history.verdicts if v.kind != "kernel" and v.signature == signature
        )
        return next((verdict for verdict in found if verdict.is_current), None)

    def _kernels(self, signature: str) -> list[Verdict]:
        kernels = (v for v in self.history.verdicts if v.kind == "kernel")
        return [v for v in kernels if v.signature == signature and v.host not in self._used]

    def _affords_loading(self, kernel: Verdict, inputs: Sequence[object], heat: Heat) -> bool:
        needs_numpy = "numpy" not in sys.modules
        cost = (
            _LOADING
            + _LOADING_THE_RUNTIME * (not _is_runtime_loaded)
            + _LOADING_NUMPY * needs_numpy
        )
        at_stake = max(heat.total + heat.ahead, self._earlier_time(kernel, inputs, heat))
        # After a fork that the budget has paid for, so little more is never worth saving.
        is_paid_for = self._requests > 0 and cost == _LOADING
        if is_paid_for or self._expected_saving(kernel, inputs, heat) > cost:
            return True
        if kernel.converts and heat.each < _SHORT_REGION and heat.total and not heat.ahead:
            cost *= _DOUBT
        return 2 * at_stake > cost and overhead.affords(
            cost, ahead=at_stake - heat.total, is_for_a_kernel=True
        )

    def _earlier_time(self, kernel: Verdict, inputs: Sequence[object], heat: Heat) -> float:
        """The last process may have had far more work than this one."""
        is_as_large = verdicts.scale_of(inputs) + 1 >= kernel.scale
        return self.history.nanoseconds if is_as_large or heat.total > HOT / 4 else 0

    def _expected_saving(self, kernel: Verdict, inputs: Sequence[object], heat: Heat) -> float:
        """Of a kernel that an earlier process made."""
        at_stake = max(self._earlier_time(kernel, inputs, heat), heat.ahead)
        is_sure = not kernel.converts or _is_sure_to_gain(kernel, heat)
        saving = at_stake * (1 - 1 / (self.history.speedup or (math.inf if is_sure else 1)))
        return 0 if self._requests else max(saving, 0)

    def _loaded(self, verdict: Verdict, inputs: Sequence[object]) -> Specialisation | None:
        global _is_runtime_loaded
        self._used.add(verdict.host)
        with overhead.charged_in_bulk("loading"), compiler_lock:
            try:
                with passing_on_their_errors():
                    from autopar.jit.compiled import relocated

                    _is_runtime_loaded = True
                    return relocated(self._site, verdict, inputs)
            except RecursionError:
                self._used.discard(verdict.host)
            except Exception as error:  # a module of the user's may hide one that is needed
                self._site.rewritten.warn("load a kernel for", error)
        return None

    def _compile(self, inputs: Sequence[object], signature: str, heat: Heat) -> bytes:
        """Runs in the helper."""
        try:
            from autopar.jit.specialise import verdict_for

            verdict = verdict_for(self._site, inputs, signature)
        except Exception as error:  # a module of the user's may hide one that the compiler needs
            name, text = self._site.start.source.code.co_qualname, f"autopar has a fault: {error!r}"
            warning = errors.CompilerFault.__name__, f"autopar could not compile {name}: {error!r}"
            fault = Verdict("refusal", signature, Code.FAULT.value, text, warnings=(warning,))
            return marshal.dumps(tuple(fault))
        verdict = self._weighed(verdict, heat) if verdict.converts else verdict
        history = verdicts.load(self._key)
        # A kernel for the flag's other value stays.
        history = history.with_verdict(verdict) if verdict.is_lasting else history
        at_stake = max(history.nanoseconds, heat.total + heat.ahead)
        verdicts.store(self._key, history._replace(nanoseconds=at_stake))
        return marshal.dumps(tuple(verdict))

    def _weighed(self, kernel: Verdict, heat: Heat) -> Verdict:
        """Settles the clear cases of a kernel that converts, as one is costly to load and try."""
        if _is_sure_to_gain(kernel, heat):
            return kernel._replace(converts=False)
        if self._site.start.is_head or not 0 < _SURE_LOSS * heat.each < kernel.nanoseconds:
            return kernel
        text = "passing it its inputs would take longer than its work"
        files = verdicts.users_files()
        return Verdict("refusal", kernel.signature, Code.CONVERSION.value, text, files=files)

    def _receive(self, signature: str, reply: bytes) -> None:
        """Runs on another thread."""
        if reply:
            verdict = self._reply = Verdict(*marshal.loads(reply))
            _blockers.update(dict.fromkeys(verdict.blockers, verdict))
        elif helper.is_available():
            text = "the process that compiled it did not finish"
            self._reply = Verdict("refusal", signature, Code.TOO_LARGE.value, text)
        if self._site.profile:
            self._site.profile.review_soon()

    def _take_reply(self) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        self.is_awaiting, self.history = False, self.history.with_verdict(reply)
        self._used.discard(reply.host if self._requests < 3 else b"")
        for category, message in reply.warnings:
            if category == errors.CompilerFault.__name__:
                self._site.warn_of_fault(message)
            else:
                warnings.warn(message, errors.ScheduleWarning, stacklevel=2)


def _is_sure_to_gain(kernel: Verdict, heat: Heat) -> bool:
    return _SURE_GAIN * kernel.nanoseconds < heat.each + heat.ahead - HOT


@atexit.register
def _note_unfinished() -> None:
    """Or a compile that takes longer than the program would hold up all others in every run."""
    job = _latest
    if job and helper.is_busy() and (taken := perf_counter_ns() - job.began) > _LONG_COMPILE:
        text, files = "its compile takes longer than the program runs", verdicts.users_files()
        note = Verdict("refusal", job.signature, Code.COMPILING.value, text, files=files)
        if not (history := verdicts.load(job.key)).verdicts:
            verdicts.store(job.key, history.with_verdict(note._replace(nanoseconds=taken)))


def _blocker_in(site: RegionSite) -> Verdict | None:
    """The refusal of another region, for a call that this one's first statement leads to."""
    first, file = site.start.statements[0], site.start.source.filename
    begin, end = (first.lineno, first.col_offset), (first.end_lineno, first.end_col_offset)
    inside = (v for at, v in list(_blockers.items()) if at[0] == file and begin <= at[1:] < end)
    return next(inside, None)
