"""The run-time interface of a task region: what rewritten code calls during one execution."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autopar.analysis.source.regions import RegionStart
    from autopar.overlap.sites import OverlapSite


class OverlapRun:
    """One execution of a task region. While `on` is False, it changes nothing."""

    __slots__ = ("_began", "_site", "_windows", "has", "on", "take", "wait")

    def __init__(self, site: OverlapSite) -> None:
        self._site, self.on = site, False
        self._windows: list[Any] = []
        self._began = 0.0

    def __enter__(self) -> OverlapRun:
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        for window in self._windows:
            # A running call cannot be stopped, and Ctrl-C must not wait for it.
            window.close(waits=kind is None or issubclass(kind, Exception))
            window.site.note_end(time.perf_counter() - self._began, window.has_paid)

    async def __aenter__(self) -> OverlapRun:
        return self

    async def __aexit__(self, kind: type | None, error: object, trace: object) -> None:
        for window in reversed(self._windows):
            window.abandon()
        for window in self._windows:
            window.site.note_end((time.perf_counter() - self._began) / len(self._windows), True)
            if kind is not GeneratorExit and kind is not KeyboardInterrupt:
                await window.aclose()

    def _use(self, window: Any) -> bool:
        self.on = window is not None
        if self.on:
            self._began = self._began if self._windows else time.perf_counter()
            self._windows.append(window)
            self.has, self.take = window.has, window.take
            self.wait = getattr(window, "wait", None)
        return self.on

    def open(self, variables: dict[str, object]) -> bool:
        """Opens a window for a loop whose items are not at hand yet, or that has none."""
        if self._use(self._site.open(variables)):
            self._windows[-1].unread = itertools.repeat(None)
        return self.on

    def feed(self, items: Iterable[object]) -> Iterable[object]:
        self._windows[-1].unread = iter(items)
        return self._windows[-1].items()  # type: ignore[no-any-return]

    def over(self, items: Iterable[object], variables: dict[str, object]) -> Iterable[object]:
        """Opens a window over a loop's items, and returns what the loop must iterate instead."""
        if not self._use(self._site.open(variables, items=items)):
            return items
        from autopar.overlap.sources import split

        readable, shown = split(items)
        return shown(self.feed(readable))

    def advance(self) -> bool:
        if self.on:
            self._windows[-1].advance()
        return True

    def needs_plan(self, first: int) -> bool:
        """For straight-line code: True if no task node from `first` on has been planned."""
        return not (self.on and self._windows[-1].plan.steps[-1].task_node.number >= first)

    def plan_from(self, first: int, variables: dict[str, object]) -> None:
        if self._use(self._site.open(variables, first=first)):
            self._windows[-1].unread = iter([None])
            self._windows[-1].advance()

    def admits(self, start: RegionStart) -> bool:
        """True if a kernel may run these statements, as no step in them is running ahead."""
        if not self.on:
            return True
        return not any(
            step.task_node.statement is start.statements[0]
            or (step.task_node.statement in start.statements and not step.task_node.is_awaited)
            for step in self._windows[-1].plan.steps
        )
