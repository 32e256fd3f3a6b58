"""Region sites: the inline cache of guarded specialisations at the start of each region."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.source.regions import RegionStart
from autopar.base import compiler_state
from autopar.base.signal_handlers import passing_on_their_errors
from autopar.compiler import offloading
from autopar.jit.fallback import Fallback
from autopar.rewrite.async_cost import AsyncCost
from autopar.rewrite.hotness import HotnessCounter
from autopar.rewrite.site_protocols import pickle_as_null_site
from autopar.rewrite.static_cost import HUGE, STEPS_A_SECOND, steps_in

if TYPE_CHECKING:
    from autopar.jit.function import RewrittenFunction
    from autopar.jit.specialisation import Specialisation

# In a function with fewer, each site looks for itself, which makes for a fuller report.
_MANY_SITES = 24
_ENTRIES_WITH_NO_WORK = 200
_NANOSECONDS_OF_LOSS_TOLERATED = 20e6


class RegionSite:
    """The entry to one region: a chain of specialisations, whose guards are tried in order.

    Rewritten code calls `enter` with the region's inputs. It returns None if CPython is to run the
    first statement. Otherwise it returns the region's outcome or, where the statements await, an
    awaitable of that.
    """

    def __init__(self, start: RegionStart, rewritten: RewrittenFunction) -> None:
        self.start, self.rewritten = start, rewritten
        self.live = True
        self.specialisations: list[Specialisation] = []
        self.enter: Callable[..., Any] = partial(self._extend, 0)
        # What compiling would have saved so far, less what entering has wasted.
        self.nanoseconds_to_gain = 0.0
        self.fallback = Fallback()  # for the specialisation that is made next
        self.covered = 0  # how many statements were lowered for its latest specialisation
        self._covering_site: RegionSite | None = (
            None  # one that has lowered this one's statements too
        )
        self._is_retired = self._has_shown_work = False
        self._hotness = HotnessCounter()
        if rewritten.unit.is_automatic and rewritten.options.parallel != "always":
            self.enter = self._count_hotness

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_null_site(self)

    @property
    def is_promising(self) -> bool:
        """True if the region has compiled for some inputs, or has work but is not yet hot."""
        is_waiting = self.is_cold and self._has_shown_work
        return is_waiting or any(specialisation.count for specialisation in self.specialisations)

    @property
    def has_compiled_in_vain(self) -> bool:
        kernels = sum(bool(specialisation.kernel) for specialisation in self.specialisations)
        return kernels > 1 and self.nanoseconds_to_gain < 0

    @property
    def is_cold(self) -> bool:
        """True if the region has run, but with too little work to load the compiler."""
        return bool(self._hotness.entries) and not self.specialisations

    def _count_hotness(self, *inputs: object) -> Any:
        """`enter` for undecorated code, which is specialised only once it is hot."""
        start, hotness = self.start, self._hotness
        try:
            if hotness.wants_estimate(inputs):
                values = dict(zip(start.inputs, inputs, strict=True))
                namespace = self.rewritten.function.__globals__
                hotness.estimate = steps_in(start.statements, values, namespace, unknown=1)
                self._has_shown_work |= hotness.estimate > 0
            is_hot = hotness.add_entry()
            if hotness.entries >= _ENTRIES_WITH_NO_WORK and not self._has_shown_work:
                self.retire()
        except RecursionError:
            return None
        return self._extend(0, *inputs) if is_hot else None

    def _extend(self, position: int, *inputs: object) -> Any:
        """Handles a cache miss: no specialisation before `position` accepts these inputs."""
        if self._is_ruled_out():
            return None
        if (
            self.start.may_suspend
            or self.rewritten.root_function.__code__.co_flags & inspect.CO_COROUTINE
        ):
            with suppress(RecursionError):
                cost = AsyncCost(self.start, self.rewritten.function, inputs)
                is_free = self.start.may_suspend and offloading.is_in_task()
                if is_free and cost.awaits_long_work(is_marked=self.rewritten.is_independent):
                    return self._extend_off_loop(position, inputs)
                if self._would_hold_up_the_loop(cost, inputs):
                    return None
        specialisation = self._specialisation_at(position, inputs)
        try:
            return specialisation.enter(*inputs) if specialisation else None
        except BaseException:
            from autopar.compiler.tracebacks import hide_own_frames  # which loads NumPy

            hide_own_frames()
            raise

    def _specialisation_at(self, position: int, inputs: Sequence[object]) -> Specialisation | None:
        with compiler_lock:
            if len(self.specialisations) == position and self.live:
                try:
                    with passing_on_their_errors():
                        self._add_specialisation(inputs)
                except RecursionError:  # the user's own statements may still fit on the stack
                    return None
            return self.specialisations[position] if position < len(self.specialisations) else None

    async def _extend_off_loop(self, position: int, inputs: Sequence[object]) -> Any:
        specialisation = await offloading.compile_off_loop(
            partial(self._specialisation_at, position, inputs)
        )
        outcome = specialisation.enter(*inputs) if specialisation else None
        return outcome if outcome is None or type(outcome) is dict else await outcome

    def _would_hold_up_the_loop(self, cost: AsyncCost, inputs: Sequence[object]) -> bool:
        """True if this is I/O code that should not block its event loop on the compiler."""
        options, first = self.rewritten.options, self.start.statements[0]
        if options.parallel == "always" or options.strict:
            return False
        if compiler_state.is_loaded and compiler_lock.acquire(blocking=False):
            compiler_lock.release()
            return False
        if isinstance(first, ast.While) and not cost.does_io([first]):
            return False
        if not (
            any(
                site.task_region.is_awaited and site.is_promising
                for site in self.rewritten.unit.overlaps
            )
            or cost.does_io(self.start.source.node.body)
        ):
            return False
        if not cost.does_io([first]):
            unknown = HUGE if isinstance(first, ast.For | ast.While) else 1
            self._hotness.estimate = self._steps_of_first(inputs, unknown)
        if self._hotness.add_entry():
            return False
        if not self.specialisations:  # guessing is too slow to do at every entry
            self.enter = self._pass if cost.does_io([first]) else self._count_hotness_in_task
        return True

    def _steps_of_first(self, inputs: Sequence[object], unknown: float) -> float:
        values = dict(zip(self.start.inputs, inputs, strict=True))
        return steps_in(
            self.start.statements[:1], values, self.rewritten.function.__globals__, unknown
        )

    def _count_hotness_in_task(self, *inputs: object) -> Any:
        is_due = self._hotness.wants_estimate(inputs) or self._hotness.add_entry()
        return self._extend(0, *inputs) if is_due else None

    def _pass(self, *inputs: object) -> Any:
        """`enter` for a statement that did I/O, while nothing else has loaded the compiler."""
        self._hotness.entries += 1
        is_due = compiler_state.is_loaded and self._hotness.entries.bit_count() == 1
        if self._hotness.entries >= _ENTRIES_WITH_NO_WORK and not is_due:
            self.retire()
        return self._extend(0, *inputs) if is_due else None

    def _is_ruled_out(self) -> bool:
        """True if an earlier site already lowered these statements and found them too cheap."""
        covering = self._covering_site
        if covering is None or not covering.specialisations or not covering._covers(self):
            return False
        latest = covering.specialisations[-1]
        if latest.may_have_loops and (latest.kernel or covering._is_retired or not latest.count):
            return False
        if covering._is_retired:
            self.retire()
        self._hotness.entries += latest.may_have_loops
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

    def _add_specialisation(self, inputs: Sequence[object]) -> None:
        try:
            # Imported at the first entry, so that decorating a function loads no compiler.
            from autopar.jit.specialise import specialise_for
        except RecursionError:
            raise
        except Exception as error:  # a module of the user's may hide one that the compiler needs
            self.retire()
            self.rewritten.warn("load its compiler for", error)
            return
        self.covered = 0
        specialisation = specialise_for(self, inputs)
        specialisation.plain_seconds = self._steps_of_first(inputs, unknown=1) / STEPS_A_SECOND
        specialisation.chain_to(partial(self._extend, len(self.specialisations) + 1))
        if self.specialisations:
            self.specialisations[-1].chain_to(specialisation.enter)
        else:
            self.enter = specialisation.enter
        self.specialisations.append(specialisation)
        self._cover_later_sites()

    def spend(self, nanoseconds: float) -> None:
        """Accounts for wasted time, and retires the site once it has lost too much in all."""
        self.nanoseconds_to_gain -= nanoseconds
        if self.nanoseconds_to_gain < -_NANOSECONDS_OF_LOSS_TOLERATED:
            self.retire()

    def forget(self) -> None:
        """Drops the specialisations. Calls that are under way keep theirs."""
        if self.specialisations and self.live and not self._is_retired:
            self.enter, self.specialisations = partial(self._extend, 0), []

    def retire(self) -> None:
        """Leaves the statements to CPython from now on."""
        self.enter, self._is_retired = self.rewritten.note_idle_entry, True
        self.rewritten.retire(self)

    def close(self) -> None:
        """Frees the specialisations, for good."""
        self.live, self.enter, self.specialisations = False, self.rewritten.note_idle_entry, []


def _position(site: RegionSite) -> tuple[int, int]:
    first = site.start.statements[0]
    return first.lineno, first.col_offset


def _end_of(statement: ast.stmt) -> tuple[int, int]:
    return statement.end_lineno or statement.lineno, statement.end_col_offset or 0
