"""Call-site interception: swaps the user's helpers for rewritten clones, which have sites."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter  # the program may patch the module
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from autopar.analysis.source.regions import HelperCall
from autopar.base import overhead
from autopar.jit.callbacks import takes_clones
from autopar.jit.helper import wake_later
from autopar.jit.region_site import RegionSite
from autopar.rewrite.site_protocols import pickle_as_null_site

if TYPE_CHECKING:
    from autopar.jit.function import RewrittenFunction
    from autopar.overlap.sites import OverlapSite

PATIENCE = 100
"""How many calls a site follows between two reviews of whether that is any use."""

# Following a call takes about a microsecond, so quick calls are not followed for long in the mere
# hope that a branch which has not run yet will hold work.
_REVIEWS_IN_HOPE = 20
_QUICK_CALL_SECONDS = 100e-6
_NANOSECONDS_TO_FOLLOW = 2000

_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class CallSite:
    """One call in rewritten code. It swaps the callee for a private, rewritten clone."""

    def __init__(self, call: HelperCall, rewritten: RewrittenFunction) -> None:
        self.live, self.is_asleep = True, False
        self._call = call
        self._rewritten = rewritten
        self._callees: set[RewrittenFunction] = set()
        self._calls_left = PATIENCE
        self._hope_left, self._unpaid_reviews = _REVIEWS_IN_HOPE, 0
        self._reviewed_at = perf_counter()
        self.has_run = self._is_retired = False

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_null_site(self)

    def follow(self, callee: object) -> object:
        """Something to call that does what `callee` does."""
        if self._is_retired:
            self._rewritten.note_idle_entry()
            return callee
        if self.is_asleep:
            return callee
        self.has_run = True
        try:
            callee = _swapped(callee, self._clone)
            self._calls_left -= 1
            if self._calls_left <= 0:
                self._review()
        except RecursionError:  # the user's own call may still fit on the stack
            pass
        return callee

    def bind(self, callee: Any, /, *arguments: object, **keywords: object) -> Callable[[], object]:
        """A call that may be a driver's, with clones for its callbacks. It adds no frame."""
        with suppress(RecursionError):
            if not self._is_retired and takes_clones(callee, keywords):
                arguments = (*(_swapped(a, self._callback) for a in arguments[:1]), *arguments[1:])
                keywords = {name: _swapped(a, self._callback) for name, a in keywords.items()}
        callee = self.follow(callee)
        return partial(operator.call, callee, *arguments, **keywords)

    @property
    def reaches_kernels(self) -> bool:
        """Whether anything in the functions that it has called can be compiled."""
        return any(not isinstance(s, CallSite) and s.is_promising for s in self._sites_ahead())

    def retire(self) -> None:
        self._is_retired, self.is_asleep = True, False
        self._rewritten.retire(self)

    def close(self) -> None:
        self.live, self._is_retired, self._callees = False, True, set()

    def _clone(self, function: FunctionType) -> FunctionType:
        handled = self._call.handled
        if function.__code__.co_flags & _RUNS_LATER and not self._call.awaited:
            handled = True  # whoever resumes it may do so under a handler
        helper = self._rewritten.unit.helper(function, handled)
        if helper is None:
            return function
        self._callees.add(helper)
        return helper.clone(function)

    def _callback(self, function: FunctionType) -> FunctionType:
        """A driver may catch errors. It calls many times, so the clone's code is kept current."""
        helper = self._rewritten.unit.helper(function, True)
        if helper is None:
            return function
        self._callees.add(helper)
        clone = helper.decorate(function)
        clone.__dict__ = function.__dict__  # where `solve_ivp` finds whether an event is terminal
        return clone

    def _review(self) -> None:
        self._calls_left = PATIENCE
        then, self._reviewed_at = self._reviewed_at, perf_counter()
        ahead = list(self._sites_ahead())
        is_quick = self._reviewed_at - then < PATIENCE * _QUICK_CALL_SECONDS
        if promising := [s for s in ahead if not isinstance(s, CallSite) and s.is_promising]:
            if is_quick and self._rewritten.unit.is_timed and not self._rewritten.unit.waits:
                self._pay_or_sleep(promising)
            return
        self._hope_left -= is_quick
        if not ahead or self._hope_left <= 0:
            self.retire()

    def _pay_or_sleep(self, promising: Sequence[RegionSite | OverlapSite]) -> None:
        """Until a kernel pays for following these calls, the budget has to."""
        regions = [site for site in promising if isinstance(site, RegionSite)]
        kernels = (each.kernel for site in regions for each in site.specialisations)
        if len(regions) < len(promising) or any(kernels):
            return
        overhead.charge("profiling", PATIENCE * _NANOSECONDS_TO_FOLLOW)
        self._unpaid_reviews += 1
        # Even a budget that another loop's kernel has widened is not for one call site to use up.
        has_had_its_turn = self._unpaid_reviews % _REVIEWS_IN_HOPE == 0
        if has_had_its_turn or all(s.is_asleep for s in regions) or not overhead.affords(0):
            self.is_asleep, self.live = True, False
            if not wake_later(self._wake, math.inf):
                self._wake()

    def _wake(self) -> None:
        self.is_asleep, self.live = False, not self._is_retired

    def _sites_ahead(self) -> Iterator[RegionSite | CallSite | OverlapSite]:
        """The live regions that this call reaches, and the calls whose callees are not yet known.

        A search, so that recursive helpers do not keep one another awake.
        """
        pending, seen = list(self._callees), set()
        while pending:
            helper = pending.pop()
            if helper in seen:
                continue
            seen.add(helper)
            for site in helper.live_sites():
                if isinstance(site, CallSite) and site.has_run:
                    pending += site._callees
                else:
                    yield site


def _swapped(thing: object, clone: Callable[[FunctionType], FunctionType]) -> object:
    if type(thing) is FunctionType:
        return clone(thing)
    if type(thing) is MethodType and type(thing.__func__) is FunctionType:
        return MethodType(clone(thing.__func__), thing.__self__)
    return thing
