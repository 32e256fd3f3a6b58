"""Failure prediction: ends slices short of where the next iteration for CPython is likely to be.

A slice that fails is rolled back, and run again up to that iteration. Where such iterations keep
coming, as under `if t > next_output`, all the work would so be done twice.
"""

from __future__ import annotations

import sys

_COSTLY = 1e6  # nanoseconds; less is not worth the extra slices
_PARTS = 8


class FailureForecast:
    """Expects the next failure after about as many iterations as the last one."""

    def __init__(self) -> None:
        self._gap, self._is_needed = 0, False

    def note_rollback(self, nanoseconds: int) -> None:
        self._is_needed |= nanoseconds > _COSTLY

    def note_gap(self, iterations: int) -> None:
        self._gap = iterations or self._gap

    def most(self, done: int) -> int:
        """The longest next slice, after so many iterations without a failure."""
        if not (self._is_needed and self._gap):
            return sys.maxsize
        step = self._gap // _PARTS
        return max(self._gap - step - done, step, (done - self._gap) // 2, 1)
