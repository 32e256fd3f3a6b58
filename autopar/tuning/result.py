"""Autotuning results: what `tune` reports, as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import field
from typing import Literal, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass

Outcome: TypeAlias = Literal[
    "timed", "no change", "refused", "wrong", "failed", "crashed", "timed out"
]

# The program is serial and has no race. Only the search's own request for threads would make one.
REPAIRS_HEADING = "Loops whose iterations share data, and how the search kept them right:"


@dataclass(frozen=True)
class Trial:
    """One schedule that was tried."""

    region: str
    generation: int
    origin: str  # "default", "serial", "similar", "mutation" or "crossover"
    changes: tuple[str, ...]  # how it departs from the default: a line for each loop
    outcome: Outcome
    speedup: float | None  # over the default, by a short timing
    elapsed: float  # the seconds from the start of tuning to its end
    detail: str  # what was refused, or went wrong


@dataclass(frozen=True)
class Repair:
    """A conflict that the search met on asking for threads without a proof, and what was done."""

    file: str
    line: int
    array: str
    cell: tuple[int, ...]
    iterations: tuple[int | None, int | None]
    lines: tuple[int, int]  # of the two accesses
    remedy: str

    def __str__(self) -> str:
        cell = f"[{', '.join(map(str, self.cell))}]" if self.cell else ""
        first, second = (
            f"{'other code' if number is None else f'iteration {number}'} (line {line})"
            for number, line in zip(self.iterations, self.lines, strict=True)
        )
        return f"line {self.line}: {first} and {second} meet in {self.array}{cell}; {self.remedy}"


@dataclass(frozen=True)
class TuneResult:
    """The outcome of a call of `tune`. Print it for the summary."""

    speedup: float  # of the compiled code, against the default; 1.0 if that was kept
    seconds: float
    changes: tuple[str, ...]  # those of the winners
    trials: tuple[Trial, ...] = field(repr=False)
    repairs: tuple[Repair, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)  # such as why a region was not tuned

    def __str__(self) -> str:
        outcomes = Counter(trial.outcome for trial in self.trials if trial.outcome != "timed")
        others = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        effort = f"{len(self.trials)} trial{'s' * (len(self.trials) != 1)} in {self.seconds:.1f} s"
        effort += f" ({others})" if others else ""
        verdict = "No new schedule was clearly faster than the default"
        if self.changes:
            verdict = f"The compiled code is now {self.speedup:.2f}x as fast as by default"
        lines = [f"{verdict}, after {effort}.", *(f"    {change}" for change in self.changes)]
        if self.repairs:
            lines += [REPAIRS_HEADING, *(f"    {r}" for r in self.repairs)]
        return "\n".join([*lines, *self.notes])
