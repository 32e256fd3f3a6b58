"""Progress bar of a search. It appears only on a terminal or in a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from autopar.tuning.result import Trial


class Progress:
    def __init__(self, budget: float, *, quiet: bool) -> None:
        console = Console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.completed:.0f}/{task.total:.0f} s {task.fields[news]}"),
            console=console,
            # A thread that redraws it would disturb the timing.
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=quiet or not (console.is_terminal or console.is_jupyter),
        )
        self._task = self._bar.add_task("Tuning", total=budget, news="")

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._bar.disable:
            yield
            return
        with self._bar:
            yield

    def show(self, trial: Trial, count: int, best: float) -> None:
        self._bar.update(
            self._task,
            description=f"Tuning {trial.region}",
            completed=trial.elapsed,
            news=f"  generation {trial.generation}, {count} trials, best {best:.2f}x",
            refresh=True,
        )
