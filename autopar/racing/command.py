"""The `autopar check` command: race detection in each call of Numba's parallel code."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from autopar.analysis.common.lock import ProcessLock
from autopar.analysis.source.functions import is_installed
from autopar.racing import messages
from autopar.racing.numba_guard import taken_over
from autopar.racing.numba_rules import ParallelLoop, is_dispatcher, parallel_loops
from autopar.racing.watched_calls import CallWatcher, WatchOutcome
from autopar.racing.witnesses import Race


@dataclass
class Finding:
    """What is known of one loop. Closures of one def share theirs."""

    loop: ParallelLoop
    races: dict[object, Race] = field(default_factory=dict)
    longest: int | None = None  # the most iterations of a watched run
    obstacle: str = ""

    @property
    def why_unchecked(self) -> str:
        """Why the loop cannot be called clean, though no race was seen."""
        if obstacle := self.loop.obstacle or self.obstacle:
            return obstacle
        if self.longest is None:
            return "no call in this process reached it"
        return "it never ran more than one iteration" if self.longest < 2 else ""


class Checker:
    """Checks jitted calls, and writes out each race at once, as the program may not survive it."""

    def __init__(self, output: TextIO) -> None:
        self._output, self._lock = output, ProcessLock()
        self._findings: dict[tuple[str, int], Finding] = {}
        self._jitted: list[Any] = []
        self._has_raced = mmap.mmap(-1, 1)  # which a forked child shares
        self._watchers: dict[tuple[Any, ...], tuple[list[ParallelLoop], CallWatcher | None]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Patches Numba's dispatcher class, so that each call of a jitted function is checked."""
        from numba.core import config
        from numba.core.registry import CPUDispatcher

        kind: Any = CPUDispatcher
        initialise, call = kind.__init__, kind.__call__

        def noting(jitted: Any, *arguments: Any, **keywords: Any) -> None:
            # The program may have set Numba's variables in the belief that it was not yet imported.
            config.reload_config()  # type: ignore[no-untyped-call]
            initialise(jitted, *arguments, **keywords)
            if not is_installed(jitted.py_func.__code__.co_filename):
                self._jitted.append(jitted)

        def checking(jitted: Any, /, *arguments: Any, **keywords: Any) -> Any:
            with _on_one_thread(self.check(jitted, arguments, keywords)):
                return call(jitted, *arguments, **keywords)

        kind.__init__, kind.__call__ = noting, checking
        try:
            yield
        finally:
            del kind.__init__, kind.__call__

    def check(self, jitted: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
        """Whether a call would race, found without making it."""
        passed = [jitted, *filter(is_dispatcher, (*arguments, *keywords.values()))]
        with self._lock():
            key = tuple(passed)
            if key not in self._watchers:
                loops = list(dict.fromkeys(x for each in passed for x in parallel_loops(each)))
                self._watchers[key] = loops, CallWatcher(jitted, loops) if loops else None
            loops, watcher = self._watchers[key]
            if watcher is None:
                return False
            try:
                outcome = watcher.watch(arguments, keywords)
            except Exception as error:
                outcome = WatchOutcome(obstacle=f"autopar has a fault: {error!r}")
            for loop in loops:
                self._note(loop, outcome)
            return bool(outcome.races)

    def _finding(self, loop: ParallelLoop) -> Finding:
        key = loop.function.__code__.co_filename, loop.line
        return self._findings.setdefault(key, Finding(loop))

    def _note(self, loop: ParallelLoop, outcome: WatchOutcome) -> None:
        finding = self._finding(loop)
        finding.obstacle = finding.obstacle or outcome.obstacle
        for span, length in outcome.lengths.items():
            if span.node is loop.node:
                finding.longest = max(finding.longest or 0, length)
        for race in outcome.races:
            names = frozenset((race.first.name, race.second.name))
            if race.loop.node is loop.node and names not in finding.races:
                finding.races[names], self._has_raced[0] = race, 1
                self._write(messages.describe(race))

    @property
    def findings(self) -> list[Finding]:
        """A finding for each parallel loop of the program's own, and any other that ran."""
        for jitted in self._jitted:
            for loop in parallel_loops(jitted):
                self._finding(loop)
        return [self._findings[key] for key in sorted(self._findings)]

    def summarise(self) -> bool:
        """Writes out what is left to say, and gives whether any loop raced."""
        counts = dict.fromkeys(("with races", "clean", "not checked", "serial", "repaired"), 0)
        for finding in self.findings:
            verdict, remark = _verdict(finding)
            counts[verdict] += 1
            if remark:
                code = finding.loop.function.__code__
                where = messages.place(code.co_filename, finding.loop.line)
                self._write(f"{where}: the loop in {code.co_qualname} {remark}")
        total = sum(counts.values())
        parts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
        if total:
            self._write(f"{total} prange loop{'s' * (total != 1)}: {parts}.")
        else:
            self._write("No function with parallel=True has a prange loop, so none was checked.")
        if self._has_raced[0]:
            self._write("With @autopar above @njit, a function gives the serial answer as it is.")
        return bool(self._has_raced[0])

    def _write(self, text: str) -> None:
        if not self._output.closed:
            print(text, file=self._output, flush=True)


def _verdict(finding: Finding) -> tuple[str, str]:
    loop = finding.loop
    if finding.races:
        return "with races", ""
    if loop.exit:
        return "serial", f"cannot race: Numba runs it in order, because of line {loop.exit.lineno}"
    if loop.function in taken_over and finding.longest is None and not finding.obstacle:
        return "repaired", "cannot race: it runs under @autopar"
    return (
        ("not checked", f"was not checked: {finding.why_unchecked}")
        if finding.why_unchecked
        else ("clean", "")
    )


@contextmanager
def _on_one_thread(is_needed: bool) -> Iterator[None]:
    """Limits Numba to one thread, so that a race cannot derail the rest of the program."""
    numba = sys.modules["numba"]
    threads = numba.get_num_threads() if is_needed else None
    if threads:
        numba.set_num_threads(1)
    try:
        yield
    finally:
        if threads:
            numba.set_num_threads(threads)
