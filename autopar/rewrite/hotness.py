"""Hotness counting: adds up estimated work until some code is worth compiling."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import Any

from autopar.base import compiler_state
from autopar.rewrite.static_cost import CONTAINERS, WORD_BITS

_LEAST_STEPS_AN_ENTRY = 20
_BITS_OF_GROWTH = 3
_SECONDS_BETWEEN_ESTIMATES = 10e-3


def enough_steps() -> float:
    """The steps at which code is hot. It is higher until the compiler has been loaded."""
    return 50e3 if compiler_state.is_loaded else 300e3


class HotnessCounter:
    """Adds up the work of entries into some code. Estimating is slow, so it is done sparingly."""

    def __init__(self) -> None:
        self.entries = 0
        self.estimate = self.steps = 0.0
        self._scale = -1
        self._interval = _SECONDS_BETWEEN_ESTIMATES
        self._due = 0.0

    def wants_estimate(self, inputs: Iterable[Any]) -> bool:
        """Whether to estimate again: when an input has grown much, or after a growing interval."""
        scale, now = 0, time.perf_counter()
        array = getattr(sys.modules.get("numpy"), "ndarray", None)
        for value in inputs:
            kind = type(value)
            if kind is int:
                scale += min(value.bit_length(), WORD_BITS)
            elif kind is array or kind in CONTAINERS:
                scale += (value.size if kind is array else len(value)).bit_length()
        if scale > self._scale:
            self._scale = scale + _BITS_OF_GROWTH
            return True
        if now > self._due:
            self._interval *= 2
            self._due = now + self._interval
            return True
        return False

    def add_entry(self) -> bool:
        """Counts one more entry, as large as the last estimate, and says if the code is hot."""
        self.entries += 1
        self.steps += max(self.estimate, _LEAST_STEPS_AN_ENTRY)
        return self.steps >= enough_steps()
