"""Time slicing: how much of a loop one transaction takes on, and when it is stopped.

Work is estimated from the inputs, and turned into time by the pace that the last run kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autopar.analysis.host.effects import Effects

# In nanoseconds. A slice is urgent if somebody may be waiting for its output, or it for a flag.
_URGENT_SLICE, _SLICE, _REMOTE_SLICE = 30e6, 200e6, 2e9
_LONGEST_URGENT_SLICE, _LONGEST_SLICE = 250e6, 2e9
_FIRST_LIMIT = 80e6  # for a whole region whose work is not known
_LONGEST_ITERATION = 1e9
_FIRST_PACE = 0.25  # for one simple instruction
_DOUBT = 8  # by how much a guess may be too low
_OVERHEADS_A_SLICE = 20
_ITERATIONS_A_THREAD = 8


@dataclass(slots=True)
class Budget:
    """The work and the time limit of one transaction."""

    inputs: Sequence[Any]
    work: float
    expected: float  # nanoseconds
    time_limit: float = 0
    needs_abort: bool = False  # nothing else would bound the wait of a signal or a flag
    count: int = 0  # of a slice's iterations


class TimeSlicer:
    """Sizes one kernel's transactions, from its work estimate and its measured speed."""

    def __init__(
        self, work: Callable[..., float], effects: Effects, *, is_guess: bool, is_remote: bool
    ) -> None:
        self._work, self._effects, self._is_guess = work, effects, is_guess
        self._slice = _REMOTE_SLICE if is_remote else _SLICE
        self._is_remote = is_remote
        self._pace = _FIRST_PACE
        self._is_hurried = False  # signals keep coming
        self.threads = 1  # that its outermost loop may use
        # Its outermost loop regroups floats, whose bits must not depend on the clock.
        self.is_bit_stable = False

    @property
    def is_untried_guess(self) -> bool:
        return self._is_guess and self._pace == _FIRST_PACE

    @property
    def _has_time_limits(self) -> bool:
        return not (self.is_bit_stable or self._is_remote)

    def loops_to_slice(self, *, is_contended: bool) -> tuple[Any, ...]:
        return self._effects.progressing + self._effects.polling * is_contended

    def _target(self, is_contended: bool) -> tuple[float, bool]:
        effects = self._effects
        is_urgent = effects.prints or self._is_hurried or (is_contended and bool(effects.polling))
        is_urgent = is_urgent and not (self.is_bit_stable or self._is_remote)
        return (_URGENT_SLICE if is_urgent else self._slice), is_urgent

    def unlimited(self, inputs: Sequence[Any]) -> Budget:
        work = self._work(*inputs)
        return Budget(inputs, work, work * self._pace)

    def whole(self, inputs: Sequence[Any], *, is_contended: bool) -> Budget | None:
        """The budget for the whole region, or None if that would delay its effects too long."""
        budget = self.unlimited(inputs)
        is_long = self.is_untried_guess or budget.expected > _URGENT_SLICE
        if is_contended and is_long and self._effects.delays_write_back:
            return None
        if not self.loops_to_slice(is_contended=is_contended):
            budget.needs_abort = self._is_guess or budget.expected > _LONGEST_ITERATION
            budget.needs_abort &= self._effects.is_open_ended
            return budget
        target, is_urgent = self._target(is_contended)
        if budget.expected > 2 * target:
            return None
        if self._has_time_limits and self._is_guess:
            budget.time_limit = max(_FIRST_LIMIT, 0 if is_urgent else 2 * budget.expected)
        elif self._has_time_limits:
            budget.time_limit = (3 if is_urgent else 5) * target
        budget.needs_abort = self._is_guess or (is_urgent and _DOUBT * budget.expected > target)
        return budget

    def hurry(self, budget: Budget) -> None:
        """Sets a deadline on work that has no loop to slice, but must stop to see a flag."""
        if self._has_time_limits:
            budget.time_limit, budget.needs_abort = _FIRST_LIMIT, True

    def slice(
        self, inputs: Sequence[Any], position: int, overhead: float, *, is_contended: bool
    ) -> Budget | None:
        """The budget for at most `inputs[position]` iterations. None if even one is too long."""
        inputs, most = list(inputs), inputs[position]

        def work(count: int) -> float:
            inputs[position] = count
            return self._work(*inputs)

        fixed, (target, is_urgent) = work(0), self._target(is_contended)
        patience = self._patience(is_contended)
        if patience and (work(1) - fixed) * self._pace > patience:
            self._pace /= 1 + self._is_guess  # the next iteration may be nothing like the last
            return None
        if not self.is_bit_stable:
            longest = _LONGEST_URGENT_SLICE if is_urgent else _LONGEST_SLICE
            overhead += fixed * self._pace
            target = max(target, min(_OVERHEADS_A_SLICE * overhead, longest))
        is_new_guess = self.is_untried_guess and not self.is_bit_stable
        wanted, count = target / self._pace / (_DOUBT if is_new_guess else 1), most
        while count > 1 and (amount := work(count) - fixed) > 1.1 * wanted:
            count = max(int(count * wanted / amount), 1)
        fewest = 1 if self.threads == 1 or is_urgent else self.threads * _ITERATIONS_A_THREAD
        fewest = min(64 if self.is_bit_stable else fewest, most)
        limit = 3 * target + 2 * fixed * self._pace
        if count <= fewest or not self._has_time_limits:
            count, limit = max(count, fewest), patience and max(patience, limit)
        total = work(count)
        needs_abort = self._is_guess or total * self._pace > 2 * target
        return Budget(inputs, total, total * self._pace, limit, needs_abort, count)

    def _patience(self, is_contended: bool) -> float:
        """How long one iteration may take, before the loops inside it are sliced instead."""
        if self._effects.may_wait and is_contended:
            return _FIRST_LIMIT
        # Those might not use the threads.
        has_no_limit = not self._has_time_limits or self.threads > 1
        return 0 if has_no_limit and not self._effects.prints else _LONGEST_ITERATION

    def record(self, budget: Budget, nanoseconds: float) -> None:
        # A short or remote run says more of the fixed costs than of the pace, so never slows that.
        if budget.work and not self.is_bit_stable:
            pace = max(nanoseconds / budget.work, self._pace / _DOUBT)
            is_telling = nanoseconds > 1e6 and not self._is_remote
            self._pace = pace if is_telling else min(pace, max(self._pace, _FIRST_PACE))

    def record_stop(self, budget: Budget, nanoseconds: float, *, was_signalled: bool) -> None:
        self._is_hurried |= was_signalled
        pace = nanoseconds / max(budget.work, 1)
        self._pace = max(self._pace, pace * (2 if was_signalled else _DOUBT))
