"""Progress polling: shows on a tqdm bar how far a running kernel has got."""

from __future__ import annotations

import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from autopar.analysis.common.lock import ProcessLock

MOST_MARKS = 1 << 22
_SECONDS_BETWEEN_LOOKS = 0.1


class Meter:
    """Made at each entry of a region, which sets `total` and then one of `marks` for each item.

    No bar appears until there is progress to show. If the region is given up, so that the meter is
    dropped, the bar is wiped and CPython draws its own.
    """

    def __init__(self, style: tuple[Any, dict[str, Any]] | None) -> None:
        """`style` is the bar's class and its options. With None, nothing is ever shown."""
        self.marks, self.total = np.zeros(MOST_MARKS, np.uint8), np.zeros(1, np.int64)
        if style:
            self._display = _Display(*style, self.marks, self.total)
            weakref.finalize(self, self._display.abandon)

    def finish(self, count: int, /, **options: Any) -> None:
        self._display.finish(count, options)


class _Display:
    def __init__(
        self,
        make: Any,
        options: dict[str, Any],
        marks: np.ndarray[Any, Any],
        total: np.ndarray[Any, Any],
    ) -> None:
        self._make, self._marks, self._total = make, marks, total
        self._bar: Any = None
        self._started, self._ended, self._lock = time.time(), threading.Event(), ProcessLock()
        with suppress(RuntimeError):  # there is no thread to be had
            threading.Thread(target=self._watch, args=(options,), daemon=True).start()

    def _watch(self, options: dict[str, Any]) -> None:
        # Options that the bar rejects are reported by `finish`, on the user's own thread.
        with suppress(Exception):
            while not self._ended.wait(_SECONDS_BETWEEN_LOOKS):
                total = int(self._total[0])
                done = int(np.count_nonzero(self._marks[:total]))
                with self._lock():
                    if done and not self._ended.is_set():
                        self._advance(done, {**options, "total": total})

    def _advance(self, done: int, options: dict[str, Any]) -> None:
        if self._bar is None:
            self._bar, self._shown = self._make(**options), 0
            self._bar.start_t = self._bar.last_print_t = self._started
        self._bar.update(done - self._shown)
        self._shown = done

    def finish(self, count: int, options: dict[str, Any]) -> None:
        with self._lock():
            self.abandon()
            self._advance(count, options)
            bar, self._bar = self._bar, None
            bar.close()

    def abandon(self) -> None:
        with self._lock():
            self._ended.set()
            if self._bar is not None:
                self._bar.leave = False
                self._bar.close()
                self._bar = None
